//! Reads the records of Go's memory profiler, which has a bucket for each stack and size that it has sampled.
//!
//! A bucket is never freed or moved. It has counts as of the last finished collection, and counts for the next three.

use std::time::Duration;

use anyhow::{Context, ensure};

use crate::native::pclntab::{Function, Pages, Table};
use crate::os::memory::{Fields, Memory, pointer};

/// The offsets of fields in a `bucket`. Its stack follows, and then four times the counts.
const NEXT: usize = 8;
const KIND: usize = 16;
const SIZE: usize = 32;
const DEPTH: usize = 40;
const HEADER_BYTES: usize = 48;
const COUNTS_BYTES: usize = 32;
const CYCLES: usize = 4;

const MEMORY_KIND: u64 = 1;
/// `GODEBUG=profstackdepth` allows 1024 frames, and Go adds a few.
const MAX_DEPTH: u64 = 1100;
const MAX_BUCKETS: u64 = 1 << 24;
/// Counts disagree for nanoseconds while they change, unless that thread is put off its CPU or throttled.
const MAX_ATTEMPTS: usize = 50;
const PAUSE: Duration = Duration::from_millis(4);
/// Neighbours in the list were mostly allocated one after the other.
const MAX_CACHED_PAGES: usize = 32;

pub struct MemoryProfiler {
    pub table: Table,
    /// Go samples one allocation in this many bytes. It is 0 if the profiler is off.
    pub rate: i64,
    /// Whether the program can report the profile. Without that, the linker switches the profiler off.
    pub is_linked: bool,
    pages: Pages,
    newest: Option<u64>,
}

/// What was sampled at one stack and of one size.
pub struct Bucket {
    /// There is an address for each frame, inlined ones too, from the innermost on.
    pub pcs: Vec<u64>,
    pub object_bytes: u64,
    /// The counts as of the last finished collection.
    pub published: Counts,
    /// The counts with all that has happened since.
    pub latest: Counts,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Counts {
    pub allocated: u64,
    pub freed: u64,
}

impl MemoryProfiler {
    pub fn open(memory: Memory) -> anyhow::Result<Self> {
        let mut table = Table::find(memory)?;
        let [stkbucket, report, old_report, samplers @ ..] = table.runtime_functions([
            "runtime.stkbucket",
            "runtime.memProfileInternal",
            "runtime.MemProfile",
            "runtime.nextSample",
            "runtime.profilealloc",
            "runtime.allocmcache",
        ]);
        let rate = samplers.iter().flatten().find_map(|function| find_rate(&mut table, memory, function));
        let variables = table.references(&stkbucket.context("its runtime lacks the function stkbucket")?, None);
        let variables = variables.into_iter().filter(|&address| table.is_variable(address));
        let is_memory_bucket = |&address: &u64| memory.word(address + KIND as u64) == Some(MEMORY_KIND);
        let values: Vec<_> = variables.filter_map(|address| memory.word(address)).collect();
        // It uses the lists of three kinds of buckets, and their hash table.
        ensure!(values.len() >= 4, "its list of sampled allocations was not found");
        Ok(Self {
            rate: rate.context("its rate of sampling allocations was not found")?,
            is_linked: report.or(old_report).is_some(),
            pages: Pages::new(memory, MAX_CACHED_PAGES),
            newest: values.into_iter().filter_map(pointer).find(is_memory_bucket),
            table,
        })
    }

    /// Gives `visit` each bucket, from the newest on, for as long as it returns true. Returns whether that was all.
    pub fn visit(&mut self, mut visit: impl FnMut(&mut Table, Bucket) -> bool) -> anyhow::Result<bool> {
        let mut next = self.newest;
        // A list that loops comes back to one of the buckets that are remembered at ever longer gaps.
        let mut remembered = None;
        for count in 1..MAX_BUCKETS {
            let Some(address) = next else { return Ok(true) };
            ensure!(next != remembered, "its list of sampled allocations has no end");
            if count.is_power_of_two() {
                remembered = next;
            }
            let (bucket, following) = self.read(address).context("its sampled allocations do not add up")?;
            if !visit(&mut self.table, bucket) {
                break;
            }
            next = following;
        }
        Ok(false)
    }

    fn read(&mut self, address: u64) -> Option<(Bucket, Option<u64>)> {
        let header: [u8; HEADER_BYTES] = self.pages.array(address)?;
        let (depth, object_bytes) = (header.word(DEPTH), header.word(SIZE));
        if header.word(KIND) != MEMORY_KIND || depth > MAX_DEPTH || object_bytes >= 1 << 48 {
            return None;
        }
        let stack = self.pages.bytes(address + HEADER_BYTES as u64, 8 * depth as usize)?;
        let counts_address = address + HEADER_BYTES as u64 + 8 * depth;
        let mut cycles: [u8; CYCLES * COUNTS_BYTES] = self.pages.array(counts_address)?;
        for _ in 0..MAX_ATTEMPTS {
            if let Some(published) = counts(&cycles, object_bytes).filter(|it| it.freed <= it.allocated) {
                // A later count that is being changed just now is off by one object at most.
                let sum = |offset| cycles.chunks(COUNTS_BYTES).fold(0_u64, |sum, it| sum.wrapping_add(it.word(offset)));
                let latest = Counts { allocated: sum(0), freed: sum(8) };
                let pcs = stack.chunks(8).map(|pc| pc.word(0)).collect();
                return Some((Bucket { pcs, object_bytes, published, latest }, header.pointer(NEXT)));
            }
            std::thread::sleep(PAUSE);
            cycles = self.pages.memory.array(counts_address)?;
        }
        None
    }
}

/// Returns `None` unless the counts of objects agree with those of their bytes, which follow them.
fn counts(cycle: &[u8], object_bytes: u64) -> Option<Counts> {
    let agrees = |offset| cycle.word(offset).wrapping_mul(object_bytes) == cycle.word(offset + 16);
    (agrees(0) && agrees(8)).then(|| Counts { allocated: cycle.word(0), freed: cycle.word(8) })
}

/// `MemProfileRate` is the only variable that `nextSample` uses, which may have been inlined into `function`.
fn find_rate(table: &mut Table, memory: Memory, function: &Function) -> Option<i64> {
    let mut variables = table.references(function, Some("runtime.nextSample"));
    variables.retain(|&address| address.is_multiple_of(8) && table.is_variable(address));
    let [address] = variables[..] else { return None };
    memory.word(address).map(u64::cast_signed)
}
