//! The engine `perf`: the kernel samples each busy thread by its CPU time, and this reads and unwinds the samples.
//!
//! A read does three things:
//!
//! 1. It reads the threads' clocks, which also finds new threads.
//! 2. It drains each thread's ring, and says which part of the thread's CPU time the stacks stand for ([`watch`]).
//! 3. It sets the events up for the time until the next read: which threads have one ([`rings`]), how often they
//!    sample and are read ([`pace`]), and whether they are on ([`duty`]).
//!
//! Where events are refused, each thread's CPU time gets a stack of one frame, which bears the thread's name.

mod duty;
mod pace;
mod stacks;
mod watch;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use podspy_api::{Problem, Settings, Target};
use podspy_procinfo::{Identity, perf};
use rustix::io::Errno;

use self::duty::Duty;
use self::pace::Pace;
use self::stacks::Stacks;
use self::watch::Watch;
use super::{StackReader, StackRequest};
use crate::os::perf::Refusal;
use crate::os::perf::rings::{self, Claim};
use crate::os::tasks::{Scope, Tasks};
use crate::sample::Sample;
use crate::sample::batch::{Batch, Unseen};

/// Opening an event costs as much as ten samples, so one read opens no more than this many.
const MAX_OPENED_PER_READ: usize = 16;
/// After a refusal, no event is tried for this long.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(30);
/// A larger ring only saves wake-ups, for which no thread that rests should lose its own.
const AMPLE_RING_BYTES: usize = 1 << 20;
/// A thread takes the ring of another only if it has lately used this many times as much CPU.
const EVICTION_RATIO: f64 = 4.0;

pub struct Reader {
    identity: Identity,
    tasks: Tasks,
    watches: BTreeMap<u32, Watch>,
    stacks: Stacks,
    claim: Claim,
    /// The highest rate that a recording asks for. The pace takes it up at the next read.
    rate: u32,
    pace: Pace,
    duty: Duty,
    /// When it was last read, and the process's CPU time then.
    last_read: Option<(Instant, u64)>,
    next_read: Instant,
    /// Why the last event was refused, and when.
    refusal: Option<(Problem, Instant)>,
}

pub fn attach(target: &Target, settings: &Settings) -> anyhow::Result<Reader> {
    let now = Instant::now();
    Ok(Reader {
        identity: Identity::of(target.pid).context("it has exited")?,
        tasks: Tasks::new(target.pid),
        watches: BTreeMap::new(),
        stacks: Stacks::new(target.pid),
        claim: Claim::default(),
        rate: settings.rate(),
        pace: Pace::new(settings.rate(), now),
        duty: Duty::default(),
        last_read: None,
        next_read: now,
        refusal: (!perf::is_asked_for()).then(|| (perf::not_asked_for(), now)),
    })
}

impl StackReader for Reader {
    fn read(&mut self, request: StackRequest, sample: &mut Sample) -> anyhow::Result<()> {
        let now = Instant::now();
        let mut batch =
            Batch { period: self.pace.period(), next_read: self.next_read, activities: Vec::new(), notes: Vec::new() };
        // A recording that also has an interpreter turns to this process on each of its ticks.
        if request.all_cpu_times || now + self.pace.shortest_gap() / 2 >= self.next_read {
            self.read_clocks(request, sample.cpu_nanos, now);
            let (read_at, cpu_nanos) =
                self.last_read.replace((now, sample.cpu_nanos)).unwrap_or((now, sample.cpu_nanos));
            let used_nanos = sample.cpu_nanos.saturating_sub(cpu_nanos);
            let switches = self.collect(sample, &mut batch, now - read_at, now);
            // An event outlives `exec`, and its samples would get the names of the old program.
            ensure!(sample.threads.is_empty() || self.identity.is_current(), "it runs another program now");
            self.duty.update(now - read_at, used_nanos, switches, self.pace.shortest_gap());
            self.arrange_events(now);
            self.next_read = now + self.gap(now);
            batch.next_read = self.next_read;
            batch.notes =
                self.stacks.notes().iter().chain(self.refusal.iter().map(|(note, _)| note)).cloned().collect();
        }
        sample.batch = Some(batch);
        Ok(())
    }

    fn gives_batches(&self) -> bool {
        true
    }

    fn set_rate(&mut self, rate: u32) {
        if std::mem::replace(&mut self.rate, rate) != rate {
            self.next_read = Instant::now();
        }
    }
}

impl Reader {
    fn read_clocks(&mut self, request: StackRequest, process_cpu_nanos: u64, now: Instant) {
        let mut polled = Sample::default();
        self.tasks.poll(process_cpu_nanos, &[], if request.needs_all_threads() { Scope::All } else { Scope::Likely });
        self.tasks.add_unclaimed(&[], &mut polled);
        for thread in polled.threads {
            let tid = thread.id as u32;
            match self.watches.get_mut(&tid) {
                // A clock that has gone back is of a new thread with an old id.
                Some(watch) if thread.cpu_nanos >= watch.cpu_nanos() => watch.update(thread, now),
                _ => {
                    let is_newborn = self.last_read.is_some();
                    self.watches.insert(tid, Watch::new(self.identity.pid, thread, is_newborn, now));
                }
            }
        }
    }

    /// Adds what each thread has done to the batch. Returns how often those with an event were put on a CPU.
    fn collect(&mut self, sample: &mut Sample, batch: &mut Batch, elapsed: Duration, now: Instant) -> u64 {
        let mut switches = 0;
        let is_refused = self.refusal.is_some() && !self.has_events();
        self.watches.retain(|&tid, watch| {
            let has_ended = !self.tasks.is_known(tid);
            switches += watch.switches_with_event();
            let activity = if is_refused {
                watch.collect_by_name(elapsed)
            } else {
                watch.collect(&mut self.stacks, &mut self.pace, elapsed, has_ended, now)
            };
            if let Some(activity) = activity {
                sample.threads.push(watch.thread(activity.stacks.last().map(|last| last.stack.clone())));
                batch.activities.push(activity);
            }
            if has_ended && watch.has_event() {
                self.pace.note_ended_thread(now);
            }
            !has_ended
        });
        switches
    }

    fn arrange_events(&mut self, now: Instant) {
        self.pace.set_rate(self.rate, now);
        self.pace.adapt(now);
        let mut wanting: Vec<_> = self.watches.iter().filter(|(_, it)| it.wants_event()).map(|(&tid, _)| tid).collect();
        self.claim.set(wanting.len() + self.watches.values().filter(|watch| watch.has_event()).count());
        let (wanted_bytes, period) = (self.pace.ring_bytes(), self.pace.period());
        let ring_bytes = rings::fair_bytes(wanted_bytes, now);
        for (&tid, watch) in self.watches.iter_mut().filter(|(_, watch)| watch.has_event()) {
            if watch.has_rested(ring_bytes < wanted_bytes.min(AMPLE_RING_BYTES), now) {
                watch.close(Unseen::NotFoundYet);
            } else if watch.needs_other_ring(ring_bytes, period, now) {
                watch.close(Unseen::NotFoundYet);
                wanting.push(tid);
            } else {
                watch.adjust(period, self.duty.is_on());
            }
        }
        if !perf::is_asked_for() || self.refusal.as_ref().is_some_and(|&(_, at)| now < at + REFUSAL_PATIENCE) {
            return;
        }
        // The thread that waits may be another process's, so the room that is made for it must stay free.
        let need = rings::unmet_need(now);
        self.make_room_for(need);
        wanting.sort_by_key(|tid| Reverse(self.watches[tid].recent_nanos() as u64));
        let mut has_room = true;
        for (rank, tid) in wanting.into_iter().enumerate() {
            let may_ask = has_room && self.watches[&tid].recent_nanos() >= need / EVICTION_RATIO;
            has_room = may_ask && (rank >= MAX_OPENED_PER_READ || self.open(tid, ring_bytes, now));
            if !has_room && let Some(watch) = self.watches.get_mut(&tid) {
                watch.close(Unseen::NoRing);
            }
        }
    }

    /// Gives a thread an event. Returns whether it is worth trying another thread.
    fn open(&mut self, tid: u32, fair_bytes: usize, now: Instant) -> bool {
        // A large ring takes long to clear, which is wasted on a thread that is about to end.
        let bytes = if self.pace.do_threads_end(now) { rings::MIN_BYTES } else { fair_bytes };
        let recent_nanos = self.watches[&tid].recent_nanos();
        self.make_room_for(recent_nanos);
        let Some(watch) = self.watches.get_mut(&tid) else { return true };
        let is_new = !watch.has_had_event();
        match watch.open(bytes, self.pace.period(), self.duty.is_on(), now) {
            Ok(()) => {
                self.refusal = None;
                rings::forget_need();
                if is_new {
                    self.pace.note_new_thread(now);
                }
                true
            }
            Err(Refusal::Gone) => true,
            Err(Refusal::Ring(Errno::PERM)) if rings::are_any_open() => {
                rings::note_need(recent_nanos, now);
                false
            }
            Err(refusal) => {
                self.refusal = Some((refusal.explain(), now));
                false
            }
        }
    }

    fn make_room_for(&mut self, recent_nanos: f64) {
        if rings::has_room() {
            return;
        }
        let most_nanos = recent_nanos / EVICTION_RATIO;
        let lesser = self.watches.values_mut().filter(|watch| watch.has_event() && watch.recent_nanos() < most_nanos);
        if let Some(least) = lesser.min_by_key(|watch| watch.recent_nanos() as u64) {
            least.close(Unseen::NoRing);
        }
    }

    fn has_events(&self) -> bool {
        self.watches.values().any(Watch::has_event)
    }

    /// The time until the next read.
    fn gap(&self, now: Instant) -> Duration {
        // Without events a read is the sample. And costly events must soon be off again.
        if (self.refusal.is_some() && !self.has_events()) || self.duty.is_overspending() {
            return self.pace.shortest_gap();
        }
        self.pace.gap(self.watches.values().filter_map(Watch::capacity).min(), now)
    }
}
