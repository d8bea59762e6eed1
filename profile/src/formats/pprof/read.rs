//! Reads pprof into the model.

use bytes::Bytes;
use prost::Message;
use rustc_hash::FxHashMap;

use super::wire;
use crate::formats::gzip::unpack;
use crate::{
    Address, Error, Frame, FrameId, Label, LabelValue, Mapping, MappingId, Moment, Profile, StackId, StrId, ValueType,
};

/// Reads a profile, gzipped or not. `limit_bytes` applies after decompression.
pub fn read(file: Vec<u8>, limit_bytes: u64) -> Result<Profile, Error> {
    decode(unpack(file, limit_bytes)?, limit_bytes, Addresses::Keep)
}

/// Like [`read`] followed by [`Profile::without_addresses`], in less time and memory.
pub fn read_without_addresses(file: Vec<u8>, limit_bytes: u64) -> Result<Profile, Error> {
    decode(unpack(file, limit_bytes)?, limit_bytes, Addresses::Drop)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Addresses {
    Keep,
    Drop,
}

pub(crate) fn decode(unpacked: Vec<u8>, limit_bytes: u64, addresses: Addresses) -> Result<Profile, Error> {
    let message = wire::Profile::decode(Bytes::from(unpacked)).map_err(malformed)?;
    let mut profile = read_header(&message)?;
    let strings = Strings(message.strings.iter().map(|text| profile.intern(&String::from_utf8_lossy(text))).collect());
    let locations = read_locations(&message, &strings, addresses, &mut profile)?;

    let mut rows = Vec::with_capacity(message.samples.len());
    let mut walked = 0;
    let mut sample = wire::Sample::default();
    for encoded in message.samples {
        sample.clear();
        sample.merge(encoded).map_err(malformed)?;
        if sample.values.len() != profile.sample_types.len() {
            return Err(malformed("a sample does not have one value for each sample type"));
        }
        let mut stack = StackId::default();
        for id in sample.locations.iter().rev() {
            let frames = locations.get(id).ok_or_else(|| malformed("a sample names a missing location"))?;
            // One byte can name a location of thousands of frames.
            walked += frames.len() as u64;
            if walked / 2 > limit_bytes || (profile.stacks.len() + frames.len()) as u64 > limit_bytes / 8 {
                return Err(Error::TooLarge { limit_bytes });
            }
            stack = frames.iter().fold(stack, |callers, &frame| profile.intern_call(callers, frame));
        }
        let labels = sample.labels.iter().map(|label| strings.label(label)).collect::<Result<_, _>>()?;
        let labels = profile.intern_labels(labels);
        rows.push(profile.add_to_row(stack, labels, &sample.values));
    }
    if let Some(timeline) = message.timeline {
        read_timeline(timeline, &rows, &mut profile)?;
    }
    Ok(profile)
}

fn malformed(reason: impl std::fmt::Display) -> Error {
    Error::Malformed(format!("this is not a whole pprof profile: {reason}"))
}

fn lookup<T>(strings: &[T], index: u64) -> Result<&T, Error> {
    usize::try_from(index)
        .ok()
        .and_then(|index| strings.get(index))
        .ok_or_else(|| malformed("it names a missing string"))
}

fn read_header(message: &wire::Profile) -> Result<Profile, Error> {
    let text = |index| lookup(&message.strings, index).map(|text| String::from_utf8_lossy(text).into_owned());
    let value_type =
        |kind: &wire::ValueType| Ok::<_, Error>(ValueType { name: text(kind.name)?, unit: text(kind.unit)? });
    if message.sample_types.is_empty() {
        return Err(malformed("it has no sample type"));
    }
    let mut profile = Profile::new(message.sample_types.iter().map(value_type).collect::<Result<_, _>>()?);
    let default_name = text(message.default_sample_type)?;
    if let Some(column) = profile.sample_types.iter().position(|kind| kind.name == default_name) {
        profile.default_column = column;
    }
    profile.period = message.period_type.as_ref().map(value_type).transpose()?.map(|kind| (kind, message.period));
    profile.start_unix_nanos = message.time_nanos;
    profile.duration_nanos = message.duration_nanos;
    profile.comments = message.comments.iter().map(|&index| text(index)).collect::<Result<_, _>>()?;
    Ok(profile)
}

/// The file's string table, with each string as a handle of the profile.
struct Strings(Vec<StrId>);

impl Strings {
    fn get(&self, index: u64) -> Result<StrId, Error> {
        lookup(&self.0, index).copied()
    }

    fn label(&self, label: &wire::Label) -> Result<Label, Error> {
        let value = match label.text {
            0 => LabelValue::Number { value: label.number, unit: self.get(label.unit)? },
            text => LabelValue::Text(self.get(text)?),
        };
        Ok(Label { key: self.get(label.key)?, value })
    }
}

/// Returns the handle of each of the file's mappings, by its id.
fn read_mappings(message: &wire::Profile, strings: &Strings, profile: &mut Profile) -> FxHashMap<u64, MappingId> {
    let mut mappings = FxHashMap::default();
    for mapping in &message.mappings {
        // The samples can be shown without these names, so a missing one does not spoil the file.
        let read = Mapping {
            file: strings.get(mapping.file).unwrap_or_default(),
            build_id: strings.get(mapping.build_id).unwrap_or_default(),
            start: mapping.start,
            limit: mapping.limit,
            offset: mapping.offset,
        };
        // A blank mapping is a placeholder, such as the one that podspy writes for interpreted code.
        if read != Mapping::default() {
            mappings.insert(mapping.id, profile.intern_mapping(read));
        }
    }
    mappings
}

/// Returns the frames of each location, the outermost first.
fn read_locations(
    message: &wire::Profile,
    strings: &Strings,
    addresses: Addresses,
    profile: &mut Profile,
) -> Result<FxHashMap<u64, Vec<FrameId>>, Error> {
    let functions: FxHashMap<_, _> = message.functions.iter().map(|function| (function.id, function)).collect();
    let mappings = match addresses {
        Addresses::Keep => read_mappings(message, strings, profile),
        Addresses::Drop => FxHashMap::default(),
    };
    let mut locations = FxHashMap::default();
    for location in &message.locations {
        let intern = |profile: &mut Profile, frame| {
            if addresses == Addresses::Drop || location.address == 0 {
                return profile.intern_frame(frame);
            }
            let mapping = mappings.get(&location.mapping).copied();
            profile.intern_frame_at(frame, Address { value: location.address, mapping })
        };
        let mut frames = Vec::with_capacity(location.lines.len());
        for line in location.lines.iter().rev() {
            let function = functions.get(&line.function).ok_or_else(|| malformed("it names a missing function"))?;
            let frame = Frame {
                name: strings.get(function.name)?,
                file: strings.get(function.file)?,
                line: line.line.try_into().unwrap_or(0),
            };
            frames.push(intern(profile, frame));
        }
        if frames.is_empty() {
            let name = profile.intern(&format!("{:#x}", location.address));
            frames.push(intern(profile, Frame { name, ..Frame::default() }));
        }
        locations.insert(location.id, frames);
    }
    Ok(locations)
}

fn read_timeline(timeline: wire::Timeline, rows: &[u32], profile: &mut Profile) -> Result<(), Error> {
    profile.timeline.stride = timeline.stride.max(1);
    let mut offset_micros = 0u64;
    for ((gap, position), weight) in timeline.gaps_micros.into_iter().zip(timeline.samples).zip(timeline.weights) {
        let &row = rows.get(position as usize).ok_or_else(|| malformed("its timeline names a missing sample"))?;
        offset_micros = offset_micros.saturating_add(gap);
        let labels = profile.sample(row).labels;
        profile.timeline.push_whole(Moment { offset_micros, row, labels, weight });
    }
    Ok(())
}
