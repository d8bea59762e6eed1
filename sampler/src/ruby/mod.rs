//! Reads the stacks of Ruby 2.7 to 4.0 from outside, with no symbols but those that the interpreter exports.

mod cache;
mod code;
mod doubt;
mod gc;
mod heap;
mod layout;
mod locate;
mod method;
mod names;
mod resolver;
mod snapshot;
mod step;
mod threads;
mod walk;

use anyhow::Context;
use podspy_api::{Code, Problem};

use self::gc::{Collector, Epoch};
use self::heap::Heap;
use self::layout::Layout;
pub use self::layout::Version;
use self::names::Names;
use self::resolver::Resolver;
pub use self::snapshot::MOST_FRAMES;
use self::snapshot::Snapshot;
use self::threads::{Sighting, Status, Threads};
use self::walk::Walker;
use crate::look::{Look, Stacks, Thread};
use crate::memory::Memory;
use crate::module::Module;
use crate::stack::{Frame, Stack};
use crate::tasks::Tasks;

/// How often new Ractors are looked for.
const LOOKS_BETWEEN_LISTS: u64 = 256;

pub struct Reader {
    threads: Threads,
    resolver: Resolver,
    collector: Option<Collector>,
    snapshot: Snapshot,
    walker: Walker,
    looks: u64,
    buffer: Vec<u8>,
    markers: Markers,
    /// What a reader of the capture should know.
    pub notes: Vec<Problem>,
}

struct Markers {
    collecting: Frame,
    waiting: Frame,
    starting: Frame,
}

impl Reader {
    pub fn attach(memory: Memory, module: &Module, version: Version) -> anyhow::Result<Self> {
        let layout =
            Layout::nearest(version).context("podspy reads Ruby up to 4.0, and a newer podspy may read this one")?;
        let heap = Heap { memory, layout };
        let unusual = "its memory is not laid out as that release's is, as with a debug build or a process that is still starting";
        let roots = locate::find(&heap, module).context(unusual)?;
        // A list may change under us, but hardly three times.
        let threads = (0..3).find_map(|_| Threads::new(heap, roots.vm)).context(unusual)?;
        let collector = (0..3).find_map(|_| Collector::find(&heap, roots.vm));
        let mut names = Names::new(heap, roots);
        let object_class = module.export("rb_cObject").and_then(|variable| memory.word(variable));
        anyhow::ensure!(object_class.and_then(|class| names.qualifier(class)).as_deref() == Some("Object#"), unusual);

        let mut notes = Vec::new();
        if layout.version != version {
            let Version { minor: (major, minor), patch } = layout.version;
            notes.push(Problem::new(Code::Approximate, format!(
                "Ruby {major}.{minor}.{} is newer than podspy knows, so it was read as {major}.{minor}.{patch}. Its threads, stacks \
                 and names passed the checks for that.",
                version.patch
            )));
        }
        if collector.is_none() {
            let message = "this Ruby's garbage collector is not one that podspy knows, so its time counts as that of the code \
                           which allocated, and sampling costs more.";
            notes.push(Problem::new(Code::Approximate, message));
        }
        let [collecting, waiting, starting] = ["[GC]", "[waiting for the GVL]", "[no Ruby code]"].map(Frame::marker);
        let markers = Markers { collecting, waiting, starting };
        let (snapshot, walker, buffer) = Default::default();
        Ok(Self {
            threads,
            resolver: Resolver::new(heap, names),
            collector,
            snapshot,
            walker,
            looks: 0,
            buffer,
            markers,
            notes,
        })
    }

    pub fn look(&mut self, tasks: &mut Tasks, stacks: Stacks, is_full: bool, look: &mut Look) {
        self.looks += 1;
        let wants_list = is_full || stacks == Stacks::All || self.looks.is_multiple_of(LOOKS_BETWEEN_LISTS);
        let mut listed = if wants_list { self.list(look) } else { None };
        let holders = self.threads.lock_holders();
        let mut sightings: Vec<_> =
            holders.iter().filter(|_| listed.is_none()).filter_map(|&holder| self.threads.sight(holder)).collect();
        let suspects = holders.iter().filter_map(|holder| self.threads.known.get(holder)?.tid);
        if tasks.poll(look.cpu_nanos, suspects, is_full || stacks == Stacks::All) {
            self.threads.forget_ended(|tid| tasks.is_known(tid));
            listed = self.list(look);
        }
        // Work without the lock, such as compression or a system call, is the rare case that needs the whole list.
        let tid_of = |threads: &Threads, sighting: &Sighting| threads.known.get(&sighting.address)?.tid;
        // The lock is handed to a thread before it wakes, and only then does it become runnable.
        let awake = listed
            .as_ref()
            .unwrap_or(&sightings)
            .iter()
            .filter(|sighting| sighting.status == Status::Runnable && holders.contains(&sighting.address));
        let held_by: Vec<_> = awake.filter_map(|sighting| tid_of(&self.threads, sighting)).collect();
        let mut on_cpu: Vec<_> = tasks.active().collect();
        on_cpu.retain(|tid| tasks.is_on_cpu(*tid, held_by.contains(tid)));
        if listed.is_none() && on_cpu.iter().any(|tid| !held_by.contains(tid)) {
            listed = self.list(look);
        }
        sightings = listed.unwrap_or(sightings);

        for sighting in &sightings {
            let (tid, holds_lock) = (tid_of(&self.threads, sighting), holders.contains(&sighting.address));
            let is_on_cpu = tid.is_some_and(|tid| on_cpu.contains(&tid));
            let name = self.threads.known.get(&sighting.address).and_then(|thread| thread.name.clone());
            let mut thread = tasks.claim(tid, name).unwrap_or_else(|name| Thread::without_task(sighting.address, name));
            (thread.is_on_cpu, thread.holds_lock, thread.state) =
                (is_on_cpu, holds_lock, state(sighting.status, holds_lock, is_on_cpu));
            if stacks == Stacks::All || is_on_cpu || stacks == Stacks::Running && holds_lock {
                thread.stack = self.stack(sighting, &thread, tid.and_then(|tid| tasks.turns(tid)));
                look.dropped += u64::from(thread.stack.is_none());
            }
            look.threads.push(thread);
        }
        tasks.add_unclaimed(&on_cpu, look);
    }

    fn list(&mut self, look: &mut Look) -> Option<Vec<Sighting>> {
        let listed = self.threads.list().or_else(|| self.threads.list());
        look.dropped += u64::from(listed.is_none());
        listed
    }

    /// `turns` changes whenever the thread has run.
    fn stack(&mut self, sighting: &Sighting, thread: &Thread, turns: Option<(u64, u64)>) -> Option<Stack> {
        let is_moving = thread.holds_lock || thread.is_on_cpu;
        let known = self.threads.known.get_mut(&sighting.address)?;
        if let Some((stack, _)) = known.parked.take().filter(|(_, then)| !is_moving && Some(*then) == turns) {
            known.parked = turns.map(|turns| (stack.clone(), turns));
            return Some(stack);
        }
        let (stack, is_collecting) = self
            .read(sighting, is_moving)
            .filter(|(stack, _)| stack.is_some())
            .or_else(|| self.read(sighting, true))?;
        let is_collecting = is_collecting && thread.holds_lock;
        // While objects move, their names cannot be read, but the time is still the collector's.
        let stack = stack.or_else(|| is_collecting.then(Stack::default))?;
        let leaf = if is_collecting {
            Some(&self.markers.collecting)
        } else if sighting.status == Status::Runnable && !is_moving {
            Some(&self.markers.waiting)
        } else {
            (stack.depth() == 0).then_some(&self.markers.starting)
        };
        let stack = leaf.cloned().into_iter().fold(stack, Stack::call);
        self.threads.known.get_mut(&sighting.address)?.parked =
            turns.filter(|_| !is_moving).map(|turns| (stack.clone(), turns));
        Some(stack)
    }

    /// The thread's stack unless it was torn, and whether the collector is running.
    fn read(&mut self, sighting: &Sighting, is_moving: bool) -> Option<(Option<Stack>, bool)> {
        let Heap { memory, layout } = self.resolver.heap;
        let (epoch, was_collecting) = self.epoch()?;
        self.resolver.epoch = epoch;
        let extent = &mut self.threads.known.get_mut(&sighting.address)?.extent;
        self.snapshot.take(memory, layout.common.frame_bytes as u64, sighting.context, extent)?;
        // Asked before the walk, which may outlast a short collection.
        let is_collecting = was_collecting && self.epoch().is_some_and(|(_, is_collecting)| is_collecting);
        let stack = self.walker.walk(&mut self.snapshot, &mut self.resolver, is_moving);
        // Were we held up, a collection may have freed what the copy names, or reused what the cache does.
        let is_undisturbed = self.epoch().is_some_and(|(after, _)| epoch.is_continued_by(after));
        self.resolver.settle(is_undisturbed);
        if !is_undisturbed {
            self.walker = Walker::default();
        }
        Some((stack.filter(|_| is_undisturbed), is_collecting))
    }

    fn epoch(&mut self) -> Option<(Epoch, bool)> {
        let unknown = Some((Epoch::unknown(self.looks), false));
        self.collector.map_or(unknown, |collector| collector.read(self.resolver.heap.memory, &mut self.buffer))
    }
}

fn state(status: Status, holds_lock: bool, is_on_cpu: bool) -> &'static str {
    match status {
        _ if is_on_cpu => "running",
        _ if holds_lock => "blocked, holding the GVL",
        Status::Runnable => "waiting for the GVL",
        Status::Stopped => "blocked",
        Status::StoppedForever => "blocked with no timeout",
    }
}
