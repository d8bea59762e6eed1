//! A process that is being sampled, and the engine that reads it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use podspy_api::text::one_line;
use podspy_api::{Code, Engine, Problem, Settings, Target};
use podspy_procinfo::proc_file::{ProcFile, number};
use podspy_procinfo::{Identity, perf, privilege};

use super::faults::Faults;
use super::inspect::Process;
use super::native_frames::NativeFrames;
use super::remotes::Remotes;
use super::watchdog::Watchdog;
use super::{detect, start_up};
use crate::os::cpu_clock::CpuClock;
use crate::os::memory::Memory;
use crate::os::platform::Platform;
use crate::runtimes::{self, NotStarted, StackReader, StackRequest, TaskReader};
use crate::sample::{Sample, SampleRequest, Stacks};

const MAX_CLOCK_AGE: Duration = Duration::from_millis(50);
/// The events and tables for native frames are let go once nobody has asked for those for this long.
const NATIVE_FRAMES_LIFETIME: Duration = Duration::from_secs(2);

pub struct AttachedProcess {
    pub identity: Identity,
    pub target: Target,
    engine: Engine,
    settings: Settings,
    /// Says that the process runs in an emulator, if it does.
    pub platform_note: Option<Problem>,
    clock: CpuClock,
    /// What the clock said last, and when.
    last_clock: Option<(u64, Instant)>,
    has_read_stacks: bool,
    statm: ProcFile,
    reader: Box<dyn StackReader>,
    remotes: Remotes,
    faults: Faults,
    /// When they were last asked for, and what finds them, unless the process has no interpreter.
    native_frames: Option<(Instant, Option<NativeFrames>)>,
    watchdog: Watchdog,
}

impl AttachedProcess {
    pub fn attach(process: &Process, engine: Engine, settings: &Settings) -> Result<Self, Problem> {
        let mut target = process.target.clone();
        let clock = CpuClock::of(target.pid).map_err(|error| unreadable(&target, error))?;
        // The plan may come from another process's survey.
        let memory = Memory { pid: target.pid };
        memory.reopen();
        let reader = runtimes::attach(engine, &target, settings).map_err(|error| match error.downcast_ref() {
            Some(NotStarted) => start_up::still_starting(&target),
            // A survey recognises Go without reading its memory, so this is the first sign.
            None if memory.is_denied() => privilege::explain(&target),
            None => failure(process.identity, &target, error),
        })?;
        if let Some(version) = reader.version() {
            target.version = Some(version);
        }
        let statm = ProcFile::new(format!("/proc/{}/statm", target.pid));
        Ok(Self {
            platform_note: detect::platform(target.pid).and_then(Platform::note),
            identity: process.identity,
            remotes: Remotes::new(target.pid),
            faults: Faults::new(target.pid),
            target,
            engine,
            settings: settings.clone(),
            clock,
            last_clock: None,
            has_read_stacks: false,
            statm,
            reader,
            native_frames: None,
            watchdog: Watchdog::new(),
        })
    }

    /// Whether a capture that wants this process read by `engine` can share these samples.
    pub fn can_serve(&self, identity: Identity, engine: Engine, settings: &Settings) -> bool {
        self.identity == identity && self.engine == engine && self.reader.can_serve(settings)
    }

    /// See [`StackReader::gives_batches`].
    pub fn gives_batches(&self) -> bool {
        self.reader.gives_batches()
    }

    /// See [`StackReader::set_rate`].
    pub fn set_rate(&mut self, rate: u32) {
        self.reader.set_rate(rate);
    }

    pub fn notes(&self) -> &[Problem] {
        self.reader.notes()
    }

    /// Says why native frames are missing under the interpreter's, if they are asked for.
    pub fn note_on_native_frames(&self) -> Option<Problem> {
        self.native_frames.as_ref()?.1.as_ref()?.note()
    }

    /// See [`StackReader::waits_left_out`].
    pub fn waits_left_out(&self) -> Option<Problem> {
        self.reader.waits_left_out()
    }

    /// See [`StackReader::tasks`].
    pub fn tasks(&self) -> Result<Option<Box<dyn TaskReader>>, Problem> {
        let tasks = self.reader.tasks();
        // A process that has gone would seem to have none.
        if !self.identity.is_current() {
            return Err(Problem::new(Code::TargetExited, format!("{} no longer runs.", self.target)));
        }
        tasks.map_err(|error| self.unreadable_tasks(error))
    }

    pub fn unreadable_tasks(&self, cause: impl Display) -> Problem {
        let message = format!("cannot read the tasks of {}: {cause}. Take kind=threads.", self.target);
        Problem::new(Code::UnsupportedRuntime, message)
    }

    /// Takes one sample. After an error, the process must not be sampled again.
    pub fn sample(&mut self, request: SampleRequest) -> Result<Sample, Problem> {
        let resident_bytes = request.resident_threshold.and_then(|_| self.resident_bytes());
        let has_grown = resident_bytes.zip(request.resident_threshold).is_some_and(|(bytes, limit)| bytes > limit);
        let stacks = request.stacks.max(has_grown.then_some(Stacks::Running));
        // Growth looks at the memory hundreds of times a second, and mostly finds that it needs nothing else.
        let is_only_memory = stacks.is_none() && resident_bytes.is_some();
        let cpu_nanos = self.cpu_nanos(if is_only_memory { MAX_CLOCK_AGE } else { Duration::ZERO })?;
        let mut sample = Sample { cpu_nanos, resident_bytes, ..Sample::default() };
        if request.all_cpu_times {
            sample.children_cpu_nanos = self.identity.children_cpu_nanos();
        }
        if let Some(stacks) = stacks {
            self.reader
                .read(StackRequest { stacks, all_cpu_times: request.all_cpu_times }, &mut sample)
                .map_err(|error| failure(self.identity, &self.target, error.root_cause()))?;
            if !std::mem::replace(&mut self.has_read_stacks, true) {
                // A starved sampler's first read can take a second. What the threads used before their own clocks were
                // read would seem to be no thread's.
                sample.cpu_nanos = self.cpu_nanos(Duration::ZERO).unwrap_or(cpu_nanos);
            }
            self.add_native_frames(request.native_frames, &mut sample);
            self.check_reader(&sample)?;
            if stacks == Stacks::All {
                self.remotes.name(&mut sample.threads, request.is_for_history);
            }
            if has_grown {
                self.faults.count(&mut sample.threads);
                // The next sample's rise counts against these stacks, so it must hold nothing from before they were read.
                sample.resident_bytes = self.resident_bytes().or(sample.resident_bytes);
            }
        }
        Ok(sample)
    }

    fn add_native_frames(&mut self, is_requested: bool, sample: &mut Sample) {
        if !is_requested
            || !matches!(self.engine, Engine::Ruby | Engine::Python | Engine::PySpy)
            || !perf::is_asked_for()
        {
            self.native_frames.take_if(|(asked_at, _)| asked_at.elapsed() > NATIVE_FRAMES_LIFETIME);
            return;
        }
        let finder = self.native_frames.take().map_or_else(|| NativeFrames::of(self.target.pid), |(_, finder)| finder);
        if let (_, Some(finder)) = self.native_frames.insert((Instant::now(), finder)) {
            finder.add(&mut sample.threads, &mut *self.reader);
        }
    }

    /// The process's CPU time, as it was no longer than `max_age` ago. Fails once the process has exited.
    fn cpu_nanos(&mut self, max_age: Duration) -> Result<u64, Problem> {
        let now = Instant::now();
        if let Some((nanos, _)) = self.last_clock.filter(|&(_, read_at)| now - read_at < max_age) {
            return Ok(nanos);
        }
        let nanos = self.clock.read().map_err(|error| unreadable(&self.target, error))?.as_nanos() as u64;
        self.last_clock = Some((nanos, now));
        Ok(nanos)
    }

    /// Replaces a reader that keeps losing every stack. Fails if the cause is that the program has gone.
    fn check_reader(&mut self, sample: &Sample) -> Result<(), Problem> {
        if sample.has_stacks() {
            self.watchdog.note_success();
        } else if sample.dropped > 0 {
            if !self.identity.is_current() {
                return Err(Problem::new(Code::TargetExited, format!("{} no longer runs.", self.target)));
            }
            // If no new reader can be had, the old one stays, and the report counts what it drops.
            if self.watchdog.note_failure(Instant::now())
                && let Ok(reader) = runtimes::attach(self.engine, &self.target, &self.settings)
            {
                self.reader = reader;
            }
        }
        Ok(())
    }

    /// This leaves out the pages of files, which the kernel can drop, and which a forked worker shares.
    fn resident_bytes(&mut self) -> Option<u64> {
        const RESIDENT: usize = 1;
        const OF_FILES: usize = 2;
        let pages = self.statm.parse(|text| number(text, RESIDENT)?.checked_sub(number(text, OF_FILES)?))?;
        Some(pages * rustix::param::page_size() as u64)
    }
}

/// The problem of a process on which an engine has failed. Its build is blamed only if it has had time to start.
fn failure(identity: Identity, target: &Target, cause: impl Display) -> Problem {
    if start_up::is_early(identity) { start_up::still_starting(target) } else { unreadable(target, cause) }
}

/// The problem of a process whose stacks an engine cannot read.
pub fn unreadable(target: &Target, cause: impl Display) -> Problem {
    let version = target.version.as_deref().unwrap_or("unknown");
    let cause = one_line(cause.to_string().lines().next().unwrap_or_default().trim_end_matches('.'), 200);
    let message = format!(
        "cannot read the stacks of {target}, version {version}: {cause}. docs/support.md lists the builds that podspy \
         reads."
    );
    Problem::new(Code::UnsupportedRuntime, message)
}
