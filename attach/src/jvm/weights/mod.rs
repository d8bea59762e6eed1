//! Turns the events of each part of a capture into the samples of one profile.

mod cpu;
mod resolver;
mod tick;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use podspy_api::Kind;
use podspy_profile::{Profile, ValueType};

pub use self::cpu::{Coverage, NOT_SAMPLED};
use self::resolver::{Resolver, tid_of};
use super::builder::{Builder, class_name, is_lock};
use super::events::{
    ALLOCATION_IN_NEW_TLAB, ALLOCATION_OUTSIDE_TLAB, ALLOCATION_SAMPLE, EXECUTION_SAMPLE, Events, MONITOR_ENTER,
    NATIVE_SAMPLE, THREAD_PARK,
};
use super::jfr::{Chunk, Value};
use crate::clocks::Spent;

const MAX_THREADS: usize = 100_000;

pub struct Weights {
    kind: Kind,
    /// The time between JFR's samples of CPU.
    period: Duration,
    /// Whether JFR samples native code in the same rounds.
    has_one_period: bool,
    builder: Builder,
    /// How long the parts so far have lasted.
    pub recorded: Duration,
    pub coverage: Coverage,
    /// The sum of the allocations' weights, and that of their squares.
    allocated: (f64, f64),
}

impl Weights {
    pub fn new(kind: Kind, events: &Events) -> Self {
        let columns = match kind {
            Kind::Allocs => [("samples", "count"), ("alloc_space", "bytes")],
            Kind::Mutex => [("contentions", "count"), ("delay", "nanoseconds")],
            _ => [("samples", "count"), ("cpu", "nanoseconds")],
        };
        Self {
            kind,
            period: events.interval(EXECUTION_SAMPLE).unwrap_or_default(),
            has_one_period: events.interval(EXECUTION_SAMPLE) == events.interval(NATIVE_SAMPLE),
            builder: Builder::new(Profile::new(columns.map(|(name, unit)| ValueType::new(name, unit)).into())),
            recorded: Duration::ZERO,
            coverage: Coverage::default(),
            allocated: (0.0, 0.0),
        }
    }

    /// `spent` is what the kernel counted while these chunks were recorded.
    pub fn add(&mut self, chunks: &[Chunk<'_>], spent: &Spent) {
        let Some(first) = chunks.first() else { return };
        if self.recorded.is_zero() {
            self.builder.profile.start_unix_nanos = first.start_unix_nanos;
        }
        let span = self.recorded..self.recorded + spent.wall;
        self.recorded = span.end;
        let mut resolver = Resolver::new(&mut self.builder, first.start_unix_nanos, span);
        match self.kind {
            Kind::Allocs => add_allocations(&mut resolver, chunks, spent, &mut self.allocated),
            Kind::Mutex => add_waits(&mut resolver, chunks),
            _ => {
                let counted = self.has_one_period.then(|| tick::counted(chunks, spent)).flatten();
                let tick = tick::choose(counted, spent, self.period);
                cpu::add(&mut resolver, chunks, spent, tick, &mut self.coverage);
            }
        }
    }

    pub fn finish(mut self) -> Builder {
        let profile = &mut self.builder.profile;
        profile.duration_nanos = self.recorded.as_nanos() as i64;
        profile.period = match (self.kind, self.allocated) {
            (Kind::Cpu, _) => Some((ValueType::new("cpu", "nanoseconds"), self.period.as_nanos() as i64)),
            // A comparison takes this for the weight of one sample. The heavy samples make most of the noise.
            (Kind::Allocs, (sum, squares)) if sum > 0.0 => {
                Some((ValueType::new("space", "bytes"), (squares / sum) as i64))
            }
            _ => None,
        };
        profile.sort_timeline();
        self.builder
    }
}

fn events<'a>(chunks: &'a [Chunk<'a>]) -> impl Iterator<Item = Value<'a>> {
    chunks.iter().flat_map(Chunk::events)
}

fn class_in(event: Value<'_>, field: &str) -> Option<String> {
    Some(class_name(&event.get(field)?.text("name")?))
}

/// The samples that reach back before this part. A sample weighs what its thread has allocated since the sample before,
/// and each recording begins that count at the thread's start.
fn first_samples(chunks: &[Chunk<'_>], spent: &Spent) -> HashSet<usize> {
    let mut firsts = HashMap::new();
    let mut of_virtual_threads = Vec::new();
    let mut carriers: HashSet<_> = cpu::carriers_that_ran(spent).collect();
    for event in events(chunks).filter(|event| event.type_name() == ALLOCATION_SAMPLE) {
        let (thread, place) = (event.get("eventThread"), (event.number("startTime"), event.identity()));
        if thread.is_some_and(|thread| thread.is_true("virtual")) {
            of_virtual_threads.push((Reverse(event.number("weight")), event.identity()));
        } else if firsts.len() < MAX_THREADS {
            // The app's own pools have such names too.
            carriers.remove(&thread.and_then(tid_of).unwrap_or(0));
            let first = firsts.entry(thread.and_then(|thread| thread.number("javaThreadId"))).or_insert(place);
            *first = place.min(*first);
        }
    }
    // The count is the carrier's, which a sample does not name. So the heaviest are taken for the carriers' first.
    of_virtual_threads.sort_unstable();
    let of_carriers = of_virtual_threads.into_iter().take(carriers.len()).map(|(_, identity)| identity);
    firsts.into_values().map(|(_, identity)| identity).chain(of_carriers).collect()
}

/// Each stack ends in the class that was allocated.
fn add_allocations(resolver: &mut Resolver<'_>, chunks: &[Chunk<'_>], spent: &Spent, sums: &mut (f64, f64)) {
    let firsts = first_samples(chunks, spent);
    for event in events(chunks) {
        let bytes = match event.type_name() {
            ALLOCATION_SAMPLE if firsts.contains(&event.identity()) => Some(0),
            ALLOCATION_SAMPLE => event.number("weight"),
            ALLOCATION_IN_NEW_TLAB => event.number("tlabSize"),
            ALLOCATION_OUTSIDE_TLAB => event.number("allocationSize"),
            _ => continue,
        };
        let bytes = bytes.unwrap_or(0).max(0);
        *sums = (sums.0 + bytes as f64, sums.1 + (bytes as f64).powi(2));
        let leaf = class_in(event, "objectClass").map(|class| format!("new {class}"));
        resolver.add(event, event.get("eventThread"), leaf.as_deref(), bytes);
    }
}

/// Each stack is that of the thread which waited, and ends in the class of the lock.
fn add_waits(resolver: &mut Resolver<'_>, chunks: &[Chunk<'_>]) {
    for event in events(chunks) {
        let leaf = match event.type_name() {
            MONITOR_ENTER => {
                format!("monitor of {}", class_in(event, "monitorClass").as_deref().unwrap_or("an object"))
            }
            THREAD_PARK => match class_in(event, "parkedClass").filter(|class| is_lock(class)) {
                Some(class) => class.split('$').next().unwrap_or_default().to_owned(),
                None => continue,
            },
            _ => continue,
        };
        let delay = event.chunk.duration(event.number("duration").unwrap_or(0));
        resolver.add(event, event.get("eventThread"), Some(&leaf), nanos(delay));
    }
}

fn nanos(duration: Duration) -> i64 {
    i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX)
}
