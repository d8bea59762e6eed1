//! Takes, at one time, every kind of capture that suits a pod's runtimes, and its vitals.

use futures_util::future::join_all;
use jiff::Timestamp;
use podspy_api::{Code, Kind, Problem, Runtime, Settings, Target, Vitals, attach};
use podspy_inject::Perf;
use tokio_util::sync::CancellationToken;

use super::evidence::Taken;
use super::{holders, tasks};
use crate::clients::pprof::Pprof;
use crate::clients::sidecar::{AppProcess, Sidecar};
use crate::cluster::Pod;
use crate::commands::capture::Progress;
use crate::interrupt;
use crate::reach::{Reach, Way};
use crate::result::{Captured, Via};
use crate::terminal::say;

pub struct Live {
    pub via: Via,
    /// The app's processes. Go's own pprof does not list any.
    pub processes: Vec<Target>,
    pub vitals: Result<Vec<Vitals>, Problem>,
    pub captures: Vec<Taken>,
}

pub struct Examiner<'a> {
    pub reach: &'a Reach<'a>,
    /// The settings of the `cpu` capture, from which those of the other kinds are made.
    pub settings: &'a Settings,
    pub progress: &'a Progress,
    pub stop: &'a CancellationToken,
}

impl Examiner<'_> {
    pub async fn examine(&self, pod: &Pod) -> Result<Live, Problem> {
        let mut containers = pod.health(Timestamp::now());
        containers.retain(|health| self.settings.container.as_ref().is_none_or(|only| *only == health.name));
        if let Some(first) = containers.first().filter(|_| !containers.iter().any(|health| health.running)) {
            let message = format!("container {} is not running ({}).", first.name, first.state);
            return Err(Problem::new(Code::NotRunning, message));
        }
        match self.reach_and_examine(pod).await {
            Err(cause) if self.settings.may_attach() && !self.stop.is_cancelled() => {
                self.do_without_attach(pod, cause).await
            }
            outcome => outcome,
        }
    }

    /// The vitals and the app's other processes can still be had where no sidecar can attach.
    async fn do_without_attach(&self, pod: &Pod, cause: Problem) -> Result<Live, Problem> {
        if !matches!(cause.code, Code::NoAttach | Code::Refused | Code::Forbidden | Code::NoHeadroom) {
            return Err(cause);
        }
        let settings = Settings { attach: None, ..self.settings.clone() };
        let mut live = Examiner { settings: &settings, ..*self }.reach_and_examine(pod).await?;
        let problems = live.processes.iter_mut().filter_map(|process| process.problem.as_mut());
        for problem in problems.filter(|problem| problem.code == Code::NoAttach) {
            problem.message.clone_from(&cause.message);
        }
        Ok(live)
    }

    async fn reach_and_examine(&self, pod: &Pod) -> Result<Live, Problem> {
        match interrupt::unless(self.stop, self.reach.find(pod, self.settings)).await? {
            Way::Sidecar(sidecar, settings) => self.through_sidecar(&sidecar, &settings).await,
            Way::Pprof(pprof) => Ok(self.through_pprof(pod, &pprof).await),
            Way::Ephemeral(new) => {
                let sidecar = interrupt::unless(self.stop, self.reach.add(pod, &new)).await?;
                self.through_sidecar(&sidecar, self.settings).await
            }
        }
    }

    async fn through_sidecar(&self, sidecar: &Sidecar, settings: &Settings) -> Result<Live, Problem> {
        let listed = interrupt::unless(self.stop, sidecar.app_processes()).await?;
        let mut processes: Vec<_> = listed.into_iter().map(|process| with_lack_of_opt_in(process, settings)).collect();
        processes.retain(|process| match &settings.container {
            Some(_) => process.container == settings.container,
            None => !process.ignored,
        });
        let has_perf = Perf::of(sidecar.pod.json(), &sidecar.container) != Perf::NotAsked;
        let runtimes: Vec<_> = processes.iter().filter_map(|process| runtime_to_capture(process, has_perf)).collect();
        let mut kinds = kinds_for(runtimes.iter().copied());
        let take = async |kind| self.take(sidecar, of_kind(settings, kind)).await;
        let mut captures = Vec::new();
        let mut before_profiler = None;
        // A process is attached to for one capture at a time. The dump costs least, and so sees the app least changed.
        if runtimes.iter().any(|runtime| runtime.is_attached()) {
            captures.push(take(Kind::Threads).await);
            // Starting the profiler takes CPU and memory, which can throttle an app that is well.
            say(format!("{}: measuring the vitals first, since profiling adds to them.", sidecar.pod.name));
            before_profiler = Some(self.watch_vitals(sidecar).await);
            kinds.retain(|&kind| kind != Kind::Threads && !self.stop.is_cancelled());
        }
        self.progress.source_began();
        captures.extend(join_all(kinds.iter().map(|&kind| take(kind))).await);
        let vitals = match before_profiler.or_else(|| vitals_of(&captures, settings).map(Ok)) {
            Some(vitals) => vitals,
            None => self.watch_vitals(sidecar).await,
        };
        follow_up(&mut captures, take).await;
        let measured = vitals.as_deref().unwrap_or_default();
        let of_memory = [holders::walk_for, holders::heap_for].map(|choose| choose(measured, &processes, settings));
        for settings in of_memory.into_iter().flatten().filter(|_| !self.stop.is_cancelled()) {
            captures.push(self.take(sidecar, settings).await);
        }
        Ok(Live {
            via: if sidecar.is_ephemeral() { Via::Ephemeral } else { Via::Sidecar },
            processes,
            vitals,
            captures,
        })
    }

    async fn take(&self, sidecar: &Sidecar, settings: Settings) -> Taken {
        match async { sidecar.wait_for_end(sidecar.start(&settings).await?, self.stop).await }.await {
            Ok(record) => Taken::new(settings.kind, Some(record.clone()), sidecar.result(record).await),
            Err(problem) => Taken::new(settings.kind, None, Err(problem)),
        }
    }

    /// Go's pprof knows nothing of throttling or of memory limits, so the vitals still need a sidecar.
    async fn through_pprof(&self, pod: &Pod, pprof: &Pprof) -> Live {
        let sidecar = interrupt::unless(self.stop, self.reach.sidecar(pod, self.settings)).await;
        self.progress.source_began();
        let kinds = kinds_for([Runtime::Go]);
        let take = async |kind| {
            let fetched = pprof.capture(&of_kind(self.settings, kind), self.stop).await;
            let captured =
                fetched.map(|(bytes, _)| Captured { bytes, via: Via::Pprof, notes: Vec::new(), record: None });
            Taken::new(kind, None, captured)
        };
        let taking = join_all(kinds.iter().map(|&kind| take(kind)));
        let (mut captures, vitals) = tokio::join!(taking, async { self.watch_vitals(&sidecar?).await });
        follow_up(&mut captures, take).await;
        // pprof is of the one container that the vitals are of, unless a sidecar has measured several.
        if vitals.as_ref().is_ok_and(|it| it.len() == 1 && holders::short_of_memory(it).next().is_some()) {
            captures.push(take(Kind::Heap).await);
        }
        Live { via: Via::Pprof, processes: Vec::new(), vitals, captures }
    }

    async fn watch_vitals(&self, sidecar: &Sidecar) -> Result<Vec<Vitals>, Problem> {
        let span = self.settings.duration().unwrap_or_default();
        interrupt::unless(self.stop, sidecar.vitals(span, self.settings.container.as_deref())).await
    }
}

/// A capture that failed at once has vitals of a moment only, which would miss a burst.
fn vitals_of(captures: &[Taken], settings: &Settings) -> Option<Vec<Vitals>> {
    let whole = settings.seconds.unwrap_or_default();
    let is_whole = |vitals: &&[Vitals]| vitals.iter().any(|container| container.seconds >= whole / 2.0);
    let has_sampled = captures.iter().any(|taken| !taken.kind.is_snapshot() && taken.failure().is_none());
    let mut timed = captures.iter().filter(|taken| !taken.kind.is_snapshot()).map(Taken::vitals);
    timed.find(|vitals| is_whole(vitals) || (has_sampled && !vitals.is_empty())).map(<[Vitals]>::to_vec)
}

/// Gives a process that would have to be attached to that problem, unless the flag or the pod has opted in.
fn with_lack_of_opt_in(AppProcess { mut target, access }: AppProcess, settings: &Settings) -> Target {
    let may_attach = settings.may_attach() || access.is_some_and(|access| access.opted_in);
    if !may_attach && target.runtime.is_some_and(Runtime::is_attached) {
        target.problem = Some(attach::not_opted_in(&target, Kind::Cpu));
    }
    target
}

/// Without the opt-in there is only what perf events show. Any other capture would fail, and leave an Event.
fn runtime_to_capture(process: &Target, has_perf: bool) -> Option<Runtime> {
    match &process.problem {
        Some(problem) if problem.code == Code::NoAttach => has_perf.then_some(Runtime::Native),
        _ => process.runtime,
    }
}

/// Call this once the pod has been watched. A second dump then shows which goroutines have not moved, and which pile up.
///
/// Tasks are taken only of an app that has some, which would otherwise be left with a failed capture and its Event.
async fn follow_up(captures: &mut Vec<Taken>, take: impl AsyncFn(Kind) -> Taken) {
    if captures.iter().any(|taken| taken.kind == Kind::Goroutine && taken.profile.is_ok()) {
        captures.extend(Some(take(Kind::Goroutine).await).filter(|second| second.profile.is_ok()));
    }
    if captures.iter().flat_map(|taken| &taken.record).flat_map(|record| &record.notes).any(tasks::are_left_out) {
        captures.push(take(Kind::Tasks).await);
    }
}

/// For each runtime: where its CPU goes, where it waits, and its stacks at one instant.
///
/// Two dumps of goroutines say where Go waits, for far less than `wall` would cost.
fn kinds_for(runtimes: impl IntoIterator<Item = Runtime>) -> Vec<Kind> {
    let mut kinds: Vec<Kind> = Vec::new();
    for runtime in runtimes {
        let waits: &[Kind] =
            if Kind::Goroutine.suits(runtime) { &[Kind::Goroutine] } else { &[Kind::Wall, Kind::Threads] };
        kinds.extend([Kind::Cpu].iter().chain(waits).filter(|kind| kind.suits(runtime)));
    }
    Kind::ALL.into_iter().filter(|kind| kinds.contains(kind)).collect()
}

fn of_kind(settings: &Settings, kind: Kind) -> Settings {
    Settings { kind, seconds: settings.seconds.filter(|_| !kind.is_snapshot()), ..settings.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_adds_its_own_kinds() {
        use Kind::*;
        assert_eq!(kinds_for([Runtime::Ruby, Runtime::Python]), [Cpu, Wall, Threads]);
        assert_eq!(kinds_for([Runtime::Go]), [Cpu, Goroutine]);
        assert_eq!(kinds_for([Runtime::Go, Runtime::Ruby]), [Cpu, Wall, Threads, Goroutine]);
        assert_eq!(kinds_for([Runtime::Node, Runtime::Jvm]), [Cpu, Threads]);
        assert_eq!(kinds_for([]), []);
    }
}
