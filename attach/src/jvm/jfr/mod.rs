//! Reads JFR's files, of Java 8 to 25.
//!
//! A file is a row of chunks. Each has its own types, its own pools of constants, and events that refer to those. A
//! chunk is indexed once, and a [`Value`] is then only a place in it, so memory does not grow with the events.

mod cursor;
mod metadata;
#[cfg(test)]
mod tests;
mod value;

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use self::cursor::Cursor;
use self::metadata::{Type, Types};
pub use self::value::Value;

const MAGIC: &[u8] = b"FLR\0";
const HEADER_BYTES: usize = 68;
/// The flag in the header for integers of variable length, which every JVM sets.
const COMPRESSED_INTEGERS: u8 = 1;
const METADATA_EVENT: u64 = 0;
const CONSTANTS_EVENT: u64 = 1;

const MAX_CHUNKS: usize = 16;
const MAX_CONSTANTS: usize = 400_000;
/// A real file takes a few steps for each byte. A crafted one could make each of its events read most of the others.
const STEPS_PER_BYTE: usize = 100;

/// What is wrong with a file.
pub type Damage = &'static str;

pub struct Chunk<'a> {
    bytes: &'a [u8],
    pub start_unix_nanos: i64,
    start_ticks: i64,
    ticks_per_second: f64,
    types: Types,
    /// Where each constant is, by its type and its ID.
    constants: HashMap<(u64, u64), u32>,
    /// How many of the bytes are events, and neither types nor constants.
    pub event_bytes: usize,
    steps_left: Cell<usize>,
}

pub fn parse(mut file: &[u8]) -> Result<Vec<Chunk<'_>>, Damage> {
    let mut chunks = Vec::new();
    let mut max_constants = MAX_CONSTANTS;
    while !file.is_empty() || chunks.is_empty() {
        if chunks.len() == MAX_CHUNKS {
            return Err("it has too many chunks");
        }
        let mut chunk = Chunk::open(file)?;
        chunk.index(max_constants)?;
        max_constants -= chunk.constants.len();
        file = &file[chunk.bytes.len()..];
        chunks.push(chunk);
    }
    Ok(chunks)
}

impl<'a> Chunk<'a> {
    fn open(file: &'a [u8]) -> Result<Self, Damage> {
        let header = file.get(..HEADER_BYTES).filter(|it| it.starts_with(MAGIC)).ok_or("it has no header")?;
        if !matches!(header[4..6], [0, 1 | 2]) || header[HEADER_BYTES - 1] & COMPRESSED_INTEGERS == 0 {
            return Err("its format is unknown");
        }
        let word = |offset: usize| header[offset..offset + 8].iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
        let length = u32::try_from(word(8)).ok().filter(|&length| length as usize >= HEADER_BYTES);
        let bytes = length.and_then(|length| file.get(..length as usize)).ok_or("it is cut short")?;
        let metadata = usize::try_from(word(24)).ok().map(|offset| Cursor::new(bytes, offset));
        Ok(Self {
            bytes,
            start_unix_nanos: word(32).cast_signed(),
            start_ticks: word(48).cast_signed(),
            ticks_per_second: Some(word(56) as f64).filter(|&rate| rate > 0.0).ok_or("its clock has no rate")?,
            types: metadata.and_then(Types::parse).ok_or("its types are damaged")?,
            constants: HashMap::new(),
            event_bytes: 0,
            steps_left: Cell::new(STEPS_PER_BYTE.saturating_mul(bytes.len())),
        })
    }

    fn index(&mut self, max_constants: usize) -> Result<(), Damage> {
        let mut constants = HashMap::new();
        let mut offset = HEADER_BYTES;
        while offset < self.bytes.len() {
            let (kind, body, end) = self.event_at(offset).ok_or("an event is damaged")?;
            match kind {
                CONSTANTS_EVENT => self.index_pools(body, &mut constants, max_constants)?,
                METADATA_EVENT => {}
                _ => self.event_bytes += end - offset,
            }
            offset = end;
        }
        self.constants = constants;
        Ok(())
    }

    fn index_pools(&self, mut at: Cursor<'_>, found: &mut HashMap<(u64, u64), u32>, max: usize) -> Result<(), Damage> {
        let mut read = || {
            // These are its time, its duration, the distance to the one before it, and its purpose.
            for _ in 0..3 {
                at.integer()?;
            }
            at.byte()?;
            for _ in 0..at.count()? {
                let pool = at.integer()?;
                for _ in 0..at.count()? {
                    let id = at.integer()?;
                    if found.len() >= max || found.try_reserve(1).is_err() {
                        return Some(Err("it has too many stacks and methods"));
                    }
                    found.insert((pool, id), at.offset() as u32);
                    self.skip_value(&mut at, self.types.get(pool)?, 0)?;
                }
            }
            Some(Ok(()))
        };
        read().unwrap_or(Err("its constants are damaged"))
    }

    /// The type of the event at this offset, a cursor at its first field, and its end.
    fn event_at(&self, offset: usize) -> Option<(u64, Cursor<'a>, usize)> {
        let mut at = Cursor::new(self.bytes, offset);
        let end = offset.checked_add(usize::try_from(at.integer()?).ok()?)?;
        let mut body = Cursor::new(self.bytes.get(..end)?, at.offset());
        Some((body.integer()?, body, end))
    }

    /// The events in the order of the file, which is not that of their times.
    pub fn events(&self) -> impl Iterator<Item = Value<'_>> {
        let all = std::iter::successors(self.event_at(HEADER_BYTES), |&(_, _, end)| self.event_at(end));
        let events = all.filter(|(kind, ..)| ![METADATA_EVENT, CONSTANTS_EVENT].contains(kind));
        events.filter_map(|(kind, body, _)| Some(Value::new(self, self.types.get(kind)?, body.offset())))
    }

    pub fn constants_of(&self, type_name: &str) -> impl Iterator<Item = Value<'_>> {
        let wanted = self.types.id_of(type_name);
        let keys = self.constants.keys().filter(move |(pool, _)| Some(*pool) == wanted);
        keys.filter_map(|&(pool, id)| self.constant(pool, id))
    }

    fn constant(&self, pool: u64, id: u64) -> Option<Value<'_>> {
        let kind: &Type = self.types.get(pool)?;
        Some(Value::new(self, kind, *self.constants.get(&(pool, id))? as usize))
    }

    pub fn duration(&self, ticks: i64) -> Duration {
        Duration::from_nanos((ticks as f64 * 1e9 / self.ticks_per_second).round() as u64)
    }

    /// How long after the chunk's start a time is. An earlier one counts as the start.
    pub fn since_start(&self, ticks: i64) -> Duration {
        self.duration(ticks.saturating_sub(self.start_ticks))
    }

    /// Fails if reading was given up on the way, so that what has been read is incomplete.
    pub fn verify(&self) -> Result<(), Damage> {
        if self.steps_left.get() == 0 { Err("it takes too long to read") } else { Ok(()) }
    }

    fn take_steps(&self, count: usize) -> Option<()> {
        self.steps_left.set(self.steps_left.get().saturating_sub(count));
        (self.steps_left.get() > 0).then_some(())
    }
}
