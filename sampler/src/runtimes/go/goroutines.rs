//! Reads a batch of goroutines, and proves of each stack that it stood still.
//!
//! A goroutine may wake, run and stop again at the same place while it is read. So its `g` is read three times, with a
//! copy of its stack between each two. The stack counts only if all three agree, both copies have the same calls, and
//! those add up. One that fails is read again at once, with the few others that did, which takes far less time.

use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::ops::Range;
use std::rc::Rc;

use anyhow::Context;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::copies::Copies;
use super::header::{Header, Layout, Status};
use super::labels::{self, Labels};
use super::list::List;
use super::states::States;
use super::traces::{Extent, Trace, Traces};
use super::unwind::{Call, MAX_STACK_BYTES, unwind};
use crate::native::pclntab::{Pages, Position, Table};
use crate::os::memory::Memory;

const MAX_ATTEMPTS: usize = 4;
const MAX_CACHED_PAGES: usize = 64;
/// The runtime starts these, but they run the app's code.
const APP_ENTRIES: [&str; 2] = ["runtime.main", "runtime.corostart"];
/// These do so at times, and count as the app's only then.
const FINALIZERS: [&str; 3] = ["runtime.runfinq", "runtime.runFinalizers", "runtime.runCleanups"];

pub struct Goroutines {
    memory: Memory,
    table: Table,
    layout: Layout,
    list: List,
    states: States,
    traces: Traces,
    headers: Copies,
    stacks: [Copies; 2],
    calls: [Vec<Call>; 2],
    copied_bytes: u64,
}

/// One of the app's goroutines.
pub struct Goroutine {
    pub status: Status,
    /// Go's own word for the status, or its reason to wait.
    pub state: Rc<str>,
    pub trace: Rc<Trace>,
    pub labels: Option<Labels>,
}

/// What a `g` said when it was first read.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Its place in the list.
    pub place: usize,
    /// This stays the same only until the goroutine runs. There is none if the runtime would not show that.
    pub fingerprint: Option<NonZeroU64>,
    address: u64,
    header: Header,
}

#[derive(PartialEq, Eq)]
enum Owner {
    App,
    Finalizers,
    Runtime,
}

impl Goroutines {
    /// A larger batch would save few system calls, and give its goroutines more time to move.
    pub const BATCH: usize = 128;

    pub fn open(memory: Memory) -> anyhow::Result<Self> {
        let mut table = Table::find(memory)?;
        let mut pages = Pages::new(memory, MAX_CACHED_PAGES);
        let [malg, allgadd, header, string] = table.runtime_functions([
            "runtime.malg",
            "runtime.allgadd",
            "runtime.goroutineheader",
            "runtime.waitReason.String",
        ]);
        let layout = Layout::find(&mut table, &mut pages, &malg.context("its runtime lacks the function malg")?)?;
        let list = allgadd.and_then(|allgadd| List::find(&mut table, memory, &layout, &allgadd));
        let states = States::find(&mut table, &mut pages, header.iter().chain(&string));
        Ok(Self {
            memory,
            list: list.context("its list of goroutines was not found")?,
            states: states.context("its reasons to wait were not found")?,
            table,
            layout,
            traces: Traces::default(),
            headers: Copies::default(),
            stacks: Default::default(),
            calls: Default::default(),
            copied_bytes: 0,
        })
    }

    pub fn version(&self) -> &str {
        self.table.version()
    }

    /// How much of the stacks has been copied so far.
    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes
    }

    /// How many places the list has, which is the most goroutines that there have been at once.
    pub fn places(&self) -> Option<usize> {
        self.list.len()
    }

    /// The goroutines at up to [`Self::BATCH`] places, but not the runtime's own, which Go's pprof leaves out too.
    pub fn entries(&mut self, places: Range<usize>) -> Option<Vec<Entry>> {
        let addresses = self.list.read(places.clone())?;
        self.read_headers(addresses.iter().copied());
        let mut entries = Vec::with_capacity(addresses.len());
        for (number, &address) in addresses.iter().enumerate() {
            let g = self.headers.get(number);
            let Some(header) = self.layout.header(address, g).filter(|it| it.status != Status::Free) else { continue };
            let fingerprint = self.fingerprint(&header, self.layout.waiting_since(g));
            if self.owner(header.start_pc) != Owner::Runtime {
                entries.push(Entry { place: places.start + number, fingerprint, address, header });
            }
        }
        Some(entries)
    }

    /// Reads the stacks of the entries. Each goroutine keeps the status that its entry has, so that one which is hard to
    /// catch counts no less than another. `found` also gets its place, and its fingerprint if it has not moved since.
    pub fn read(
        &mut self,
        entries: Vec<Entry>,
        wants_labels: bool,
        found: &mut dyn FnMut(usize, Option<NonZeroU64>, Goroutine),
    ) {
        let mut pending: Vec<_> = entries.into_iter().map(|entry| (entry, Some(entry.header))).collect();
        for attempt in 1..=MAX_ATTEMPTS {
            let mut failed = Vec::new();
            let mut rest = &pending[..];
            while let Some(part) = rest.split_off(..fitting(rest)).filter(|part| !part.is_empty()) {
                self.attempt(part, wants_labels, &mut |reader, entry, outcome| {
                    let (trace, labels) = match outcome {
                        Ok(read) => read,
                        Err((_, latest)) if attempt < MAX_ATTEMPTS => return failed.push((entry, latest)),
                        Err((extent, _)) => {
                            (reader.traces.of_start(&mut reader.table, entry.header.start_pc, extent), None)
                        }
                    };
                    if !(trace.is_all_runtime && reader.owner(entry.header.start_pc) == Owner::Finalizers) {
                        let goroutine = Goroutine { labels, ..reader.with_trace(&entry, trace) };
                        found(entry.place, entry.fingerprint.filter(|_| attempt == 1), goroutine);
                    }
                });
            }
            pending = failed;
        }
    }

    /// The entry's goroutine, whose trace is known.
    pub fn with_trace(&self, entry: &Entry, trace: Rc<Trace>) -> Goroutine {
        let status = entry.header.status;
        Goroutine { status, state: self.states.name(status).clone(), trace, labels: None }
    }

    /// Takes each entry with its latest header, and gives `done` its outcome.
    fn attempt(&mut self, part: &[Pending], wants_labels: bool, done: &mut dyn FnMut(&mut Self, Entry, Outcome)) {
        let is_alike = |entry: &Entry, now: &Header| (now.id, now.status) == (entry.header.id, entry.header.status);
        let befores: Vec<_> = part.iter().map(|(entry, latest)| latest.filter(|it| is_alike(entry, it))).collect();
        for stacks in &mut self.stacks {
            stacks.plan(befores.iter().map(|before| before.and_then(|it| it.stop).map_or((0, 0), |it| it.piece())));
        }
        self.stacks[0].read(self.memory);
        self.copied_bytes += (0..part.len()).map(|number| self.stacks[0].get(number).len() as u64).sum::<u64>();
        self.read_headers(part.iter().map(|(entry, _)| entry.address));
        let betweens = self.parse_headers(part);
        self.stacks[1].read(self.memory);
        // Labels that the goroutine still has afterwards were not freed meanwhile.
        let labels = if wants_labels { self.read_labels(&befores) } else { FxHashMap::default() };
        self.headers.read(self.memory);
        let afters = self.parse_headers(part);

        for (number, &(entry, _)) in part.iter().enumerate() {
            let after = afters[number];
            let still = befores[number].filter(|&before| [betweens[number], after] == [Some(before); 2]);
            let trace = match still {
                _ if entry.header.status == Status::Running => {
                    Ok(self.traces.of_start(&mut self.table, entry.header.start_pc, Extent::Running))
                }
                Some(header) => self.trace(&header, number),
                None => Err(Extent::Moving),
            };
            let kept =
                befores[number].filter(|it| after.is_some_and(|after| (after.id, after.labels) == (it.id, it.labels)));
            let labels = kept.and_then(|header| labels.get(&header.labels).cloned().flatten());
            done(self, entry, trace.map(|trace| (trace, labels)).map_err(|extent| (extent, after)));
        }
    }

    /// Unwinds the two copies of a stack.
    fn trace(&mut self, header: &Header, number: usize) -> Result<Rc<Trace>, Extent> {
        let stop = header.stop.ok_or(Extent::Unreadable)?;
        let [first, second] = self.stacks.each_ref().map(|stacks| stacks.get(number));
        let [calls, later_calls] = &mut self.calls;
        let extent = unwind(&mut self.table, stop, first, calls);
        // A system call may write to a buffer on the stack.
        if first != second && (unwind(&mut self.table, stop, second, later_calls) != extent || calls != later_calls) {
            return Err(Extent::Moving);
        }
        Ok(self.traces.of_calls(&mut self.table, calls, extent.ok_or(Extent::Unreadable)?))
    }

    fn read_headers(&mut self, addresses: impl Iterator<Item = u64>) {
        self.headers.plan(addresses.map(|address| (address, self.layout.bytes)));
        self.headers.read(self.memory);
    }

    fn parse_headers(&self, part: &[Pending]) -> Vec<Option<Header>> {
        part.iter()
            .zip(0..)
            .map(|((entry, _), number)| self.layout.header(entry.address, self.headers.get(number)))
            .collect()
    }

    fn read_labels(&self, headers: &[Option<Header>]) -> FxHashMap<u64, Option<Labels>> {
        let mut pages = Pages::new(self.memory, MAX_CACHED_PAGES);
        let mut sets = FxHashMap::default();
        for address in headers.iter().flatten().map(|header| header.labels).filter(|&address| address != 0) {
            sets.entry(address).or_insert_with(|| labels::read(&mut pages, self.table.release(), address));
        }
        sets
    }

    fn fingerprint(&self, header: &Header, waiting_since: u64) -> Option<NonZeroU64> {
        // A system call need not count as a run, and a switch between coroutines leaves no mark at all.
        let shows_runs = match header.status {
            Status::Free | Status::Running => false,
            Status::Waiting(_) if &**self.states.name(header.status) == "coroutine" => false,
            Status::Syscall => waiting_since != 0,
            Status::Runnable | Status::Waiting(_) => header.runs.is_some() || waiting_since != 0,
        };
        NonZeroU64::new(FxBuildHasher.hash_one((header, waiting_since))).filter(|_| shows_runs)
    }

    fn owner(&mut self, start_pc: u64) -> Owner {
        let site = self.table.site(start_pc, Position::Exact);
        match site.as_ref().map(|site| &*site.function.name).filter(|name| name.starts_with("runtime.")) {
            Some(name) if FINALIZERS.contains(&name) => Owner::Finalizers,
            Some(name) if !APP_ENTRIES.contains(&name) => Owner::Runtime,
            _ => Owner::App,
        }
    }
}

/// An entry, and the latest header of its `g`.
type Pending = (Entry, Option<Header>);
/// A goroutine's trace and labels, or else what stands for its stack and its latest header.
type Outcome = Result<(Rc<Trace>, Option<Labels>), (Extent, Option<Header>)>;

/// How many of the first goroutines have stacks that may be copied together.
fn fitting(pending: &[Pending]) -> usize {
    let mut total = 0;
    let fits = |(_, header): &&Pending| {
        total += header.and_then(|header| header.stop).map_or(0, |stop| stop.piece().1 as u64);
        total <= MAX_STACK_BYTES
    };
    pending.iter().take_while(fits).count()
}
