//! What a sample stands for in each kind of profile, and so what must be read to take one.

mod bias;
mod context;
mod cpu;
mod cpu_batches;
mod cpu_scaling;
mod dump;
mod growth;
mod growth_pace;
mod tasks;
mod wall;
mod wall_of_groups;

use std::time::{Duration, Instant};

use podspy_api::{Kind, Problem};
use podspy_procinfo::Identity;
use podspy_profile::{Profile, ValueType};

pub use self::context::Context;
use self::cpu::Cpu;
use self::dump::Dump;
use self::growth::Growth;
use self::tasks::Tasks;
use self::wall::Wall;
use super::builder::{ProcessWriter, ProfileBuilder};
use super::schedule::Span;
use crate::sample::{Sample, SampleRequest, Stacks};

pub enum Weighting {
    /// A stack on a CPU stands for a share of its thread's CPU time.
    Cpu(Cpu),
    /// Every stack stands for the time since its thread was last sampled.
    Wall(Wall),
    /// The running stack stands for the bytes by which resident memory has grown.
    Growth(Growth),
    /// Every stack stands for one thread.
    Threads(Dump),
    /// Every chain of awaits stands for the tasks that have it. Those are read apart from the samples.
    Tasks(Tasks),
}

impl Weighting {
    pub fn new(kind: Kind, period: Duration, span: Span, now: Instant) -> Self {
        match kind {
            Kind::Cpu => Self::Cpu(Cpu::new(period)),
            Kind::Wall => Self::Wall(Wall::default()),
            Kind::Growth => Self::Growth(match span {
                Span::Capture => Growth::for_capture(),
                Span::History { .. } => Growth::for_history(period, now),
            }),
            Kind::Threads => Self::Threads(Dump::default()),
            Kind::Tasks => Self::Tasks(Tasks::default()),
            // No engine samples these kinds, so such a recording gets no process and ends at once.
            Kind::Retained
            | Kind::Heap
            | Kind::Allocs
            | Kind::Goroutine
            | Kind::Goroutineleak
            | Kind::Block
            | Kind::Mutex
            | Kind::Threadcreate
            | Kind::Trace
            | Kind::Unknown(_) => Self::Threads(Dump::default()),
        }
    }

    /// A profile with the columns that [`Self::add`] fills.
    pub fn empty_profile(&self, period: Duration) -> Profile {
        let samples = ValueType::new("samples", "count");
        let timed = |name| {
            let time = ValueType::new(name, "nanoseconds");
            let mut profile = Profile::new(vec![samples.clone(), time.clone()]);
            profile.period = Some((time, period.as_nanos() as i64));
            profile
        };
        match self {
            Self::Cpu(_) => timed("cpu"),
            Self::Wall(_) => timed("wall"),
            Self::Growth(_) => {
                Profile::new(vec![samples, ValueType::new("peak_growth", "bytes"), ValueType::new("growth", "bytes")])
            }
            Self::Threads(_) => Profile::new(vec![ValueType::new("threads", "count")]),
            Self::Tasks(_) => Profile::new(vec![ValueType::new("tasks", "count")]),
        }
    }

    /// `interval` is the time since the tick before.
    pub fn begin_tick(&mut self, interval: Duration) {
        if let Self::Growth(growth) = self {
            growth.begin_tick(interval);
        }
    }

    /// The time between ticks from now on, if this weighting varies it.
    pub fn adapt_period(&mut self, now: Instant) -> Option<Duration> {
        match self {
            Self::Growth(growth) => growth.adapt_period(now),
            Self::Cpu(_) | Self::Wall(_) | Self::Threads(_) | Self::Tasks(_) => None,
        }
    }

    /// Takes history's new period, between two segments.
    pub fn set_period(&mut self, period: Duration) {
        match self {
            Self::Cpu(cpu) => cpu.set_period(period),
            Self::Growth(growth) => growth.set_slow_period(period),
            Self::Wall(_) | Self::Threads(_) | Self::Tasks(_) => {}
        }
    }

    /// What the next sample of a process must hold. A boundary is its first sample, or the last of a profile.
    pub fn request(&self, identity: Identity, is_boundary: bool) -> SampleRequest {
        let nothing = SampleRequest::default();
        match self {
            Self::Cpu(_) => SampleRequest { stacks: Some(Stacks::OnCpu), all_cpu_times: is_boundary, ..nothing },
            Self::Wall(_) | Self::Threads(_) => SampleRequest { stacks: Some(Stacks::All), ..nothing },
            Self::Growth(growth) => SampleRequest { resident_threshold: Some(growth.threshold(identity)), ..nothing },
            Self::Tasks(_) => nothing,
        }
    }

    pub fn add(&mut self, sample: &Sample, context: &Context, writer: &mut ProcessWriter<'_>) {
        match self {
            Self::Cpu(cpu) => cpu.add(sample, context, writer),
            Self::Wall(wall) => wall.add(sample, context, writer),
            Self::Growth(growth) => growth.add(sample, context, writer),
            Self::Threads(dump) => dump.add(sample, context, writer),
            Self::Tasks(_) => {}
        }
    }

    /// Warns if the moments of the samples were not the sampler's own choice, if tasks are missing, or of warm-up.
    pub fn notes(&self) -> Vec<Problem> {
        match self {
            Self::Cpu(cpu) => cpu.notes(),
            Self::Wall(wall) => Vec::from_iter(wall.bias_note()),
            Self::Tasks(tasks) => tasks.notes(),
            Self::Growth(growth) => Vec::from_iter(growth.note()),
            Self::Threads(_) => Vec::new(),
        }
    }

    /// Whether the process gives batches, and has used next to no CPU time while it was sampled.
    pub fn is_idle(&self, identity: Identity) -> bool {
        matches!(self, Self::Cpu(cpu) if cpu.is_idle(identity))
    }

    /// Whether a snapshot needs more ticks.
    pub fn is_unfinished(&self) -> bool {
        matches!(self, Self::Tasks(tasks) if tasks.is_unfinished())
    }

    /// Why the profile would be empty, if the samples do not tell.
    pub fn absence(&self) -> Option<Problem> {
        if let Self::Tasks(tasks) = self { tasks.absence() } else { None }
    }

    /// Makes the corrections that are due before the profile is handed over.
    pub fn correct(&mut self, builder: &mut ProfileBuilder) {
        match self {
            Self::Cpu(cpu) => cpu.correct(builder),
            Self::Growth(growth) => growth.correct(builder),
            Self::Wall(_) | Self::Threads(_) | Self::Tasks(_) => {}
        }
    }

    pub fn forget(&mut self, identity: Identity) {
        match self {
            Self::Cpu(cpu) => cpu.forget(identity),
            Self::Wall(wall) => wall.forget(identity),
            Self::Growth(growth) => growth.forget(identity),
            Self::Threads(dump) => dump.forget(identity),
            Self::Tasks(tasks) => tasks.forget(identity),
        }
    }

    pub fn begin_segment(&mut self) {
        match self {
            Self::Cpu(cpu) => cpu.begin_segment(),
            Self::Wall(wall) => *wall = Wall::default(),
            Self::Growth(growth) => growth.begin_segment(),
            Self::Threads(_) | Self::Tasks(_) => {}
        }
    }
}
