//! Reads pprof into the model.
//!
//! A sample repeats its whole stack, so a file can be many times the size of its profile, and samples come before the
//! tables that they refer to. The file is therefore read twice: for its tables, and then for one sample at a time.

use std::io::{BufRead, Cursor};
use std::ops::Range;

use prost::Message;
use rustc_hash::FxHashMap;

use super::fields::{Field, each_field, malformed};
use super::wire::{self, FUNCTION_TAG, LOCATION_TAG, SAMPLE_TAG, STRING_TAG, TIMELINE_TAG};
use crate::error::try_push;
use crate::formats::limits::Allowance;
use crate::{
    Address, Error, Frame, FrameId, Label, LabelValue, Mapping, MappingId, Moment, Profile, Reader, StackId, StrId,
    Timeline, ValueType,
};

/// Reads a profile, gzipped or not. `limit_bytes` applies after decompression.
pub fn read(file: Vec<u8>, limit_bytes: u64) -> Result<Profile, Error> {
    Reader { limit_bytes, keeps_addresses: true }.read_pprof(Cursor::new(file))
}

/// Like [`read`] followed by [`Profile::without_addresses`], in less time and memory.
pub fn read_without_addresses(file: Vec<u8>, limit_bytes: u64) -> Result<Profile, Error> {
    Reader { limit_bytes, keeps_addresses: false }.read_pprof(Cursor::new(file))
}

/// A profile that has its strings and frames, and no samples yet.
pub(crate) struct Tables {
    profile: Profile,
    allowance: Allowance,
    strings: Strings,
    /// For each location's id, where its frames are in `frames`.
    locations: FxHashMap<u64, Range<u32>>,
    /// Within a location, the outermost frame comes first.
    frames: Vec<FrameId>,
}

/// The file's tables, whose entries may refer to later ones.
#[derive(Default)]
struct Unresolved {
    header: wire::Profile,
    strings: Strings,
    /// Each function's name and file, by its id.
    functions: FxHashMap<u64, [u64; 2]>,
    locations: Vec<Location>,
    /// Each line's function and number.
    lines: Vec<(u64, u32)>,
}

struct Location {
    id: u64,
    mapping: u64,
    address: u64,
    lines: Range<u32>,
}

pub(crate) fn read_tables(content: &mut dyn BufRead, reader: Reader) -> Result<Tables, Error> {
    // The sample types are known only at the end.
    let mut profile = Profile::new(vec![ValueType::default()]);
    let mut allowance = reader.allowance();
    let mut file = Unresolved::default();
    let is_table = |tag| tag != SAMPLE_TAG && tag != TIMELINE_TAG;
    each_field(content, is_table, |field| {
        allowance.make_room(&mut profile)?;
        file.add(&field, &mut profile)
    })?;
    read_header(&file.header, &file.strings, &mut profile)?;
    let mut tables =
        Tables { profile, allowance, strings: Strings::default(), locations: <_>::default(), frames: Vec::new() };
    tables.resolve(&file, reader.keeps_addresses)?;
    Ok(Tables { strings: file.strings, ..tables })
}

impl Unresolved {
    fn add(&mut self, field: &Field<'_>, profile: &mut Profile) -> Result<(), Error> {
        match field.tag {
            STRING_TAG => try_push(&mut self.strings.0, profile.intern(&String::from_utf8_lossy(field.body))),
            FUNCTION_TAG => {
                let function = wire::Function::decode(field.body).map_err(malformed)?;
                self.functions.try_reserve(1)?;
                self.functions.insert(function.id, [function.name, function.file]);
                Ok(())
            }
            LOCATION_TAG => {
                let wire::Location { id, mapping, address, lines } = Message::decode(field.body).map_err(malformed)?;
                let first = self.lines.len() as u32;
                for line in lines.iter().rev() {
                    try_push(&mut self.lines, (line.function, line.line.try_into().unwrap_or(0)))?;
                }
                try_push(&mut self.locations, Location { id, mapping, address, lines: first..self.lines.len() as u32 })
            }
            _ => self.header.merge(field.whole).map_err(malformed),
        }
    }
}

impl Tables {
    pub fn read_samples(mut self, content: &mut dyn BufRead) -> Result<Profile, Error> {
        let mut rows = Vec::new();
        let mut timeline = Vec::new();
        let mut walked = 0;
        let mut sample = wire::Sample::default();
        let is_wanted = |tag| tag == SAMPLE_TAG || tag == TIMELINE_TAG;
        each_field(content, is_wanted, |field| {
            if field.tag == TIMELINE_TAG {
                timeline.try_reserve_exact(field.body.len())?;
                timeline.extend_from_slice(field.body);
                return Ok(());
            }
            sample.clear();
            sample.merge(field.body).map_err(malformed)?;
            try_push(&mut rows, self.add_sample(&sample, &mut walked)?)
        })?;
        let Self { mut profile, locations, frames, strings, .. } = self;
        drop((locations, frames, strings));
        if !timeline.is_empty() {
            read_timeline(Message::decode(&timeline[..]).map_err(malformed)?, &rows, &mut profile)?;
        }
        Ok(profile)
    }

    /// Returns the sample's row. `walked` counts the frames of all samples so far.
    fn add_sample(&mut self, sample: &wire::Sample, walked: &mut u64) -> Result<u32, Error> {
        let Self { profile, allowance, .. } = self;
        if sample.values.len() != profile.sample_types.len() {
            return Err(malformed("a sample does not have one value for each sample type"));
        }
        let mut stack = StackId::default();
        for id in sample.locations.iter().rev() {
            let frames = self.locations.get(id).ok_or_else(|| malformed("a sample names a missing location"))?;
            // One byte can name a location of thousands of frames.
            *walked += frames.len() as u64;
            if *walked / 2 > allowance.limit_bytes {
                return Err(Error::TooLarge { limit_bytes: allowance.limit_bytes });
            }
            for &frame in &self.frames[frames.start as usize..frames.end as usize] {
                allowance.make_room(profile)?;
                stack = profile.intern_call(stack, frame);
            }
        }
        allowance.make_room(profile)?;
        let labels = sample.labels.iter().map(|label| self.strings.label(label)).collect::<Result<_, _>>()?;
        let labels = profile.intern_labels(labels);
        Ok(profile.add_to_row(stack, labels, &sample.values))
    }

    /// Interns the frames of each location.
    fn resolve(&mut self, file: &Unresolved, keeps_addresses: bool) -> Result<(), Error> {
        let Self { profile, allowance, .. } = self;
        let mappings = if keeps_addresses { read_mappings(file, profile) } else { FxHashMap::default() };
        self.locations.try_reserve(file.locations.len())?;
        for location in &file.locations {
            let first = self.frames.len() as u32;
            let mut intern = |profile: &mut Profile, frame| {
                allowance.make_room(profile)?;
                let id = if keeps_addresses && location.address != 0 {
                    let mapping = mappings.get(&location.mapping).copied();
                    profile.intern_frame_at(frame, Address { value: location.address, mapping })
                } else {
                    profile.intern_frame(frame)
                };
                try_push(&mut self.frames, id)
            };
            for &(function, line) in &file.lines[location.lines.start as usize..location.lines.end as usize] {
                let &[name, path] =
                    file.functions.get(&function).ok_or_else(|| malformed("it names a missing function"))?;
                intern(profile, Frame { name: file.strings.get(name)?, file: file.strings.get(path)?, line })?;
            }
            if location.lines.is_empty() {
                let name = profile.intern(&format!("{:#x}", location.address));
                intern(profile, Frame { name, ..Frame::default() })?;
            }
            self.locations.insert(location.id, first..self.frames.len() as u32);
        }
        Ok(())
    }
}

fn read_header(header: &wire::Profile, strings: &Strings, profile: &mut Profile) -> Result<(), Error> {
    if header.sample_types.is_empty() {
        return Err(malformed("it has no sample type"));
    }
    let text = |index| strings.get(index).map(|id| profile.string(id).to_owned());
    let value_type =
        |kind: &wire::ValueType| Ok::<_, Error>(ValueType { name: text(kind.name)?, unit: text(kind.unit)? });
    let sample_types: Vec<_> = header.sample_types.iter().map(value_type).collect::<Result<_, _>>()?;
    let default_name = text(header.default_sample_type)?;
    let period = header.period_type.as_ref().map(value_type).transpose()?.map(|kind| (kind, header.period));
    profile.comments = header.comments.iter().map(|&index| text(index)).collect::<Result<_, _>>()?;
    profile.default_column =
        sample_types.iter().position(|kind| kind.name == default_name).unwrap_or(sample_types.len() - 1);
    profile.sample_types = sample_types;
    profile.period = period;
    profile.start_unix_nanos = header.time_nanos;
    profile.duration_nanos = header.duration_nanos;
    Ok(())
}

/// The file's string table, with each string as a handle of the profile.
#[derive(Default)]
struct Strings(Vec<StrId>);

impl Strings {
    fn get(&self, index: u64) -> Result<StrId, Error> {
        let id = usize::try_from(index).ok().and_then(|index| self.0.get(index));
        id.copied().ok_or_else(|| malformed("it names a missing string"))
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
fn read_mappings(file: &Unresolved, profile: &mut Profile) -> FxHashMap<u64, MappingId> {
    let mut mappings = FxHashMap::default();
    for mapping in &file.header.mappings {
        // The samples can be shown without these names, so a missing one does not spoil the file.
        let read = Mapping {
            file: file.strings.get(mapping.file).unwrap_or_default(),
            build_id: file.strings.get(mapping.build_id).unwrap_or_default(),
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

fn read_timeline(timeline: wire::Timeline, rows: &[u32], profile: &mut Profile) -> Result<(), Error> {
    profile.timeline.stride = timeline.stride.max(1);
    profile.timeline.moments.try_reserve_exact(timeline.samples.len().min(Timeline::CAPACITY))?;
    let mut offset_micros = 0u64;
    for ((gap, position), weight) in timeline.gaps_micros.into_iter().zip(timeline.samples).zip(timeline.weights) {
        let &row = rows.get(position as usize).ok_or_else(|| malformed("its timeline names a missing sample"))?;
        offset_micros = offset_micros.saturating_add(gap);
        let labels = profile.sample(row).labels;
        profile.timeline.push_whole(Moment { offset_micros, row, labels, weight });
    }
    Ok(())
}
