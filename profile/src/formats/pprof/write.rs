//! Writes the model as pprof. The id of a location or a mapping is its handle plus 1, since pprof reserves 0.

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use prost::encoding::{
    WireType, bytes as bytes_field, encode_key, encode_varint, encoded_len_varint, message as message_field,
};

use super::wire::{self, FUNCTION_TAG, LOCATION_TAG, SAMPLE_TAG, STRING_TAG, TIMELINE_TAG};
use crate::{FrameId, Label, LabelValue, Mapping, Profile, Timeline, ValueType, runtimes};

/// Writes gzipped pprof, one field at a time, so that it needs little memory beside the profile.
pub fn write(profile: &Profile, out: impl Write) -> io::Result<()> {
    let mut fields = Fields { out: BufWriter::new(GzEncoder::new(out, Compression::fast())), buffer: Vec::new() };
    let mut sample = wire::Sample::default();
    for source in profile.samples() {
        sample.clear();
        sample.locations.extend(profile.walk(source.stack).map(|frame| u64::from(frame.0) + 1));
        sample.values.extend(source.values);
        sample.labels.extend(profile.labels(source.labels).iter().map(label));
        fields.message(SAMPLE_TAG, &sample)?;
    }
    let mut last_function = 0;
    for ((handle, frame), function) in (0..).map(FrameId).zip(profile.frames()).zip(function_ids(profile)) {
        let function = u64::from(function);
        if function > last_function {
            last_function = function;
            let (name, file) = (frame.name.0.into(), frame.file.0.into());
            fields.message(FUNCTION_TAG, &wire::Function { id: function, name, file })?;
        }
        let address = profile.address(handle);
        let mapping = address.and_then(|address| address.mapping);
        let location = wire::Location {
            id: u64::from(handle.0) + 1,
            mapping: mapping.map_or(profile.mappings.len(), |mapping| mapping.index()) as u64 + 1,
            address: address.map_or(0, |address| address.value),
            lines: vec![wire::Line { function, line: frame.line.into() }],
        };
        fields.message(LOCATION_TAG, &location)?;
    }
    for text in &profile.strings {
        fields.write(|buffer| bytes_field::encode(STRING_TAG, &text.as_bytes().to_vec(), buffer))?;
    }
    fields.out.write_all(&header(profile).encode_to_vec())?;
    if !profile.timeline.moments.is_empty() {
        fields.timeline(&profile.timeline)?;
    }
    fields.out.into_inner()?.finish()?.flush()
}

/// The id of each frame's function. They have no gaps, because `go tool pprof` numbers the functions that it adds by their count.
fn function_ids(profile: &Profile) -> Vec<u32> {
    let function_of = |&id: &FrameId| {
        let frame = profile.frame(id);
        (frame.name, frame.file)
    };
    let mut sorted: Vec<_> = (0..profile.frames.len() as u32).map(FrameId).collect();
    sorted.sort_unstable_by_key(|id| (function_of(id), *id));
    // Each entry is at first the handle of its function's first frame, and is then replaced by the id.
    let mut ids = vec![0; sorted.len()];
    for frames in sorted.chunk_by(|a, b| function_of(a) == function_of(b)) {
        for frame in frames {
            ids[frame.index()] = frames[0].0;
        }
    }
    let mut count = 0;
    for index in 0..ids.len() {
        let first = ids[index] as usize;
        count += u32::from(first == index);
        ids[index] = if first == index { count } else { ids[first] };
    }
    ids
}

struct Fields<W> {
    out: W,
    buffer: Vec<u8>,
}

impl<W: Write> Fields<W> {
    fn message(&mut self, tag: u32, message: &impl Message) -> io::Result<()> {
        self.write(|buffer| message_field::encode(tag, message, buffer))
    }

    /// Writes a [`wire::Timeline`] one number at a time, since a copy would take as much memory as the timeline.
    fn timeline(&mut self, timeline: &Timeline) -> io::Result<()> {
        const STRIDE_TAG: u32 = 4;
        let moments = timeline.moments();
        let gap = |index: usize| {
            let before = index.checked_sub(1).map_or(0, |before| moments[before].offset_micros);
            moments[index].offset_micros.saturating_sub(before)
        };
        let row = |index: usize| u64::from(moments[index].row);
        let weight = |index: usize| moments[index].weight.cast_unsigned();
        let lists: [&dyn Fn(usize) -> u64; 3] = [&gap, &row, &weight];
        let bytes_of = |number: u64| encoded_len_varint(number) as u64;
        let lengths = lists.map(|item| (0..moments.len()).map(|index| bytes_of(item(index))).sum::<u64>());

        // Each of the four fields has a key of one byte.
        let stride = u64::from(timeline.stride());
        let length = lengths.iter().map(|&length| 1 + bytes_of(length) + length).sum::<u64>() + 1 + bytes_of(stride);
        self.key_and_number(TIMELINE_TAG, WireType::LengthDelimited, length)?;
        for ((tag, item), length) in (1..).zip(lists).zip(lengths) {
            self.key_and_number(tag, WireType::LengthDelimited, length)?;
            for index in 0..moments.len() {
                self.write(|buffer| encode_varint(item(index), buffer))?;
            }
        }
        self.key_and_number(STRIDE_TAG, WireType::Varint, stride)
    }

    fn key_and_number(&mut self, tag: u32, wire_type: WireType, number: u64) -> io::Result<()> {
        self.write(|buffer| {
            encode_key(tag, wire_type, buffer);
            encode_varint(number, buffer);
        })
    }

    fn write(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.buffer.clear();
        encode(&mut self.buffer);
        self.out.write_all(&self.buffer)
    }
}

fn label(label: &Label) -> wire::Label {
    let key = label.key.0.into();
    match label.value {
        LabelValue::Text(text) => wire::Label { key, text: text.0.into(), number: 0, unit: 0 },
        LabelValue::Number { value, unit } => wire::Label { key, text: 0, number: value, unit: unit.0.into() },
    }
}

/// Returns the fields that are not streamed. Their strings follow the profile's own in the table.
fn header(profile: &Profile) -> wire::Profile {
    let mut strings = Vec::new();
    let mut text = |text: &str| {
        strings.push(Bytes::copy_from_slice(text.as_bytes()));
        (profile.strings.len() + strings.len() - 1) as u64
    };
    let comments = profile.comments.iter().map(|comment| text(comment)).collect();
    let mut value_type = |kind: &ValueType| wire::ValueType { name: text(&kind.name), unit: text(&kind.unit) };
    let sample_types: Vec<_> = profile.sample_types.iter().map(&mut value_type).collect();
    wire::Profile {
        default_sample_type: sample_types[profile.default_column].name,
        sample_types,
        period_type: profile.period.as_ref().map(|(kind, _)| value_type(kind)),
        period: profile.period.as_ref().map_or(0, |&(_, period)| period),
        comments,
        strings,
        mappings: mappings(profile),
        time_nanos: profile.start_unix_nanos,
        duration_nanos: profile.duration_nanos,
    }
}

/// Returns the profile's mappings, and after them a blank one for the frames that have none.
fn mappings(profile: &Profile) -> Vec<wire::Mapping> {
    let all = profile.mappings.iter().copied().chain([Mapping::default()]);
    let encode = |(id, mapping): (u64, Mapping)| wire::Mapping {
        id,
        start: mapping.start,
        limit: mapping.limit,
        offset: mapping.offset,
        file: mapping.file.0.into(),
        build_id: mapping.build_id.0.into(),
        // These say that names are resolved, or `go tool pprof` would look for a binary.
        has_functions: true,
        has_filenames: true,
        has_line_numbers: true,
    };
    let mut mappings: Vec<_> = (1..).zip(all).map(encode).collect();
    // pprof takes the first for the program, and gives it the file that is named on its command line.
    let is_program = |mapping: &Mapping| runtimes::is_program(profile.string(mapping.file));
    if let Some(program) = profile.mappings.iter().position(is_program) {
        mappings[..=program].rotate_right(1);
    }
    mappings
}
