//! One pod's row in `top`.

use std::time::Duration;

use jiff::Timestamp;
use podspy_api::{Code, Problem, Runtime, Settings, Target, Vitals};
use podspy_profile::{Profile, pprof};
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use crate::clients::sidecar::{Process, Sidecar};
use crate::cluster::{Cluster, Pod};
use crate::commands::hotspots::{MIN_SAMPLES, costliest};
use crate::input::MAX_PROFILE_BYTES;
use crate::reach::sidecars;
use crate::result::show;

/// One pod that hangs must not hold up the table.
const ANSWER_GRACE: Duration = Duration::from_secs(12);
/// The profile gets less, so that the vitals are shown although Go's profiler is taken.
const PROFILE_GRACE: Duration = Duration::from_secs(5);
/// An app is idle below this. A starved app gives no samples either, so those cannot tell.
const IDLE_CORES: f64 = 0.001;
const NEVER_ATTACHES: &str = "top never attaches";
const TOO_FEW: &str = "too few samples";

/// The figures are of the app's containers, and so not of a mesh's proxy. A limit is null unless each container has one.
#[derive(Serialize)]
pub struct Reading {
    pub namespace: String,
    pub pod: String,
    pub cores: f64,
    pub cpu_limit: Option<f64>,
    /// That of the container which was throttled most.
    pub throttled: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    pub restarts: Option<u32>,
    pub hottest: Hottest,
    pub containers: Vec<Vitals>,
    pub notes: Vec<Problem>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Hottest {
    /// It is a library's only if none of the app's own functions matters.
    Found {
        function: String,
        own: bool,
        share: f64,
    },
    Missing {
        why: String,
    },
}

impl Hottest {
    fn of(profile: &Profile) -> Self {
        let costliest = costliest(profile).into_iter().min_by_key(|share| !share.own);
        match (profile.sample_count(), costliest) {
            (MIN_SAMPLES.., Some(it)) => Self::Found { function: it.function, own: it.own, share: it.share },
            (MIN_SAMPLES.., None) => Self::missing("no function stands out"),
            _ => Self::missing(TOO_FEW),
        }
    }

    fn missing(why: impl ToString) -> Self {
        Self::Missing { why: why.to_string() }
    }
}

/// A pod without a sidecar fails with [`Code::NoProcess`].
pub async fn read(cluster: &Cluster, pod: &Pod, span: Duration) -> Result<Reading, Problem> {
    let late = |_| Problem::new(Code::Unreachable, "the sidecar did not answer in time. Try kubectl podspy check.");
    timeout(span + ANSWER_GRACE, read_in_any_time(cluster, pod, span)).await.map_err(late)?
}

async fn read_in_any_time(cluster: &Cluster, pod: &Pod, span: Duration) -> Result<Reading, Problem> {
    let now = Timestamp::now();
    let health = pod.health(now);
    if let Some(first) = health.first().filter(|_| !health.iter().any(|container| container.running)) {
        let message =
            format!("container {} is not running ({}). Try kubectl podspy diagnose.", first.name, first.state);
        return Err(Problem::new(Code::NotRunning, message));
    }
    let Some(sidecar) = sidecars::ordinary(cluster, pod).await?.into_iter().next() else {
        return Err(Problem::new(
            Code::NoProcess,
            "there is no sidecar, and top adds none. kubectl podspy diagnose does.",
        ));
    };
    let (vitals, hottest) = tokio::join!(sidecar.vitals(span, None), hottest_with_note(&sidecar, span));
    let mut reading = match vitals {
        Err(too_old) if too_old.code == Code::UnknownRoute => of_processes(&sidecar, span, too_old).await?,
        vitals => Reading::of_vitals(pod, vitals?),
    };
    reading.restarts = pod.is_readable().then(|| health.iter().map(|container| container.restarts).sum());
    let app = cluster.app_of(pod).await;
    let is_counted =
        |name: &str| reading.containers.is_empty() || reading.containers.iter().any(|it| it.container == name);
    let unseen = health.iter().filter(|it| it.running && !app.ignores(&it.name) && !is_counted(&it.name));
    let notes: Vec<_> =
        unseen.map(|it| Problem::new(Code::NoVitals, format!("container {} is not counted.", it.name))).collect();
    reading.notes.extend(notes);
    match hottest {
        Ok(_) if reading.cores < IDLE_CORES => reading.hottest = Hottest::missing("idle"),
        Ok((hottest, note)) => {
            reading.hottest = hottest;
            reading.notes.extend(note);
        }
        Err(problem) if problem.code == Code::UnknownRoute => reading.hottest = Hottest::missing("old sidecar"),
        Err(problem) if problem.code == Code::NoAttach => reading.hottest = Hottest::missing(NEVER_ATTACHES),
        Err(problem) if problem.code == Code::NoPprof => {
            reading.hottest = Hottest::missing("needs pprof or perf");
            reading.notes.push(problem);
        }
        Err(problem) => {
            reading.hottest = Hottest::missing(problem.code);
            reading.notes.push(problem);
        }
    }
    Ok(reading)
}

impl Reading {
    fn of_vitals(pod: &Pod, containers: Vec<Vitals>) -> Self {
        Self {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            cores: containers.iter().map(|vitals| vitals.cores).sum(),
            cpu_limit: containers.iter().map(|vitals| vitals.cpu_limit).sum(),
            throttled: containers.iter().filter_map(|vitals| vitals.throttled).reduce(f64::max),
            memory_bytes: Some(containers.iter().map(|vitals| vitals.memory_bytes).fold(0, u64::saturating_add)),
            memory_limit_bytes: containers.iter().try_fold(0u64, |sum, it| sum.checked_add(it.memory_limit_bytes?)),
            restarts: None,
            hottest: Hottest::missing(TOO_FEW),
            containers,
            notes: Vec::new(),
        }
    }
}

/// A sidecar from before vitals still knows each process's CPU time.
async fn of_processes(sidecar: &Sidecar, span: Duration, too_old: Problem) -> Result<Reading, Problem> {
    let before = sidecar.processes().await?;
    let began = Instant::now();
    sleep(span).await;
    let after = sidecar.processes().await?;
    let used = |now: &Process| {
        let earlier = before.iter().find(|earlier| earlier.pid == now.pid);
        (now.cpu_seconds - earlier.map_or(0.0, |earlier| earlier.cpu_seconds)).max(0.0)
    };
    let message = format!("{too_old} Until then its CPU leaves out processes that ended meanwhile.");
    Ok(Reading {
        cores: after.iter().map(used).sum::<f64>() / began.elapsed().as_secs_f64(),
        cpu_limit: None,
        memory_bytes: None,
        memory_limit_bytes: None,
        notes: vec![Problem { message, ..too_old }],
        ..Reading::of_vitals(&sidecar.pod, Vec::new())
    })
}

fn needs_attaching(process: &Target) -> bool {
    process.runtime.is_some_and(Runtime::is_attached)
}

async fn hottest_with_note(sidecar: &Sidecar, span: Duration) -> Result<(Hottest, Option<Problem>), Problem> {
    let mut processes = sidecar.targets().await?;
    processes.retain(|process| process.runtime.is_some() && !process.ignored);
    let hottest = hottest(sidecar, &processes, span).await?;
    let left_out = processes.iter().find(|it| needs_attaching(it) && matches!(hottest, Hottest::Found { .. }));
    let message = left_out.map(|process| format!("HOTTEST leaves out the code of {process}, since {NEVER_ATTACHES}."));
    Ok((hottest, message.map(|message| Problem::new(Code::NoAttach, message))))
}

/// `processes` are those of the app that have a runtime.
async fn hottest(sidecar: &Sidecar, processes: &[Target], span: Duration) -> Result<Hottest, Problem> {
    // A capture would wait a while for such a process to start.
    if processes.is_empty() {
        return Ok(Hottest::missing("no supported runtime"));
    }
    // Perf events would name only a function of the VM.
    if processes.iter().all(needs_attaching) {
        return Ok(Hottest::missing(NEVER_ATTACHES));
    }
    let settings = Settings { seconds: Some(span.as_secs_f64()), ..Settings::default() };
    // Go's profiler may be taken, or the pod starved, and nothing here tells which.
    let Ok(scraped) = timeout(span + PROFILE_GRACE, sidecar.scrape(&settings)).await else {
        return Ok(Hottest::missing("no profile in time"));
    };
    match scraped {
        Err(problem) if problem.code == Code::Idle => Ok(Hottest::missing(TOO_FEW)),
        bytes => Ok(Hottest::of(&pprof::read_without_addresses(bytes?, MAX_PROFILE_BYTES).map_err(show::problem)?)),
    }
}

#[cfg(test)]
mod tests {
    use podspy_profile::{LabelsId, StackId, ValueType};

    use super::*;

    #[test]
    fn a_pod_has_a_limit_only_if_each_of_its_containers_has() {
        let app = Vitals { cores: 0.25, cpu_limit: Some(0.5), throttled: Some(0.4), ..Vitals::default() };
        let app = Vitals { memory_bytes: 10, memory_limit_bytes: Some(20), ..app };
        let proxy = Vitals { cores: 0.5, memory_bytes: 1, memory_limit_bytes: Some(2), ..Vitals::default() };
        let sum = Reading::of_vitals(&Pod::unreadable("shop", "web"), vec![app, proxy]);
        assert_eq!((sum.cores, sum.cpu_limit, sum.throttled), (0.75, None, Some(0.4)));
        assert_eq!((sum.memory_bytes, sum.memory_limit_bytes), (Some(11), Some(22)));
    }

    #[test]
    fn the_hottest_function_is_the_apps_own_and_needs_enough_samples() {
        let hottest = |own: i64, foreign: i64| {
            let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
            for (name, file, samples) in [("main.work", "/src/main.go", own), ("runtime.gc", "runtime/mgc.go", foreign)]
            {
                let frame = profile.intern_named_frame(name, file, 1);
                let stack = profile.intern_call(StackId::default(), frame);
                profile.add(stack, LabelsId::default(), &[samples]);
            }
            Hottest::of(&profile)
        };
        assert_eq!(hottest(5, 15), Hottest::Found { function: "main.work".into(), own: true, share: 0.25 });
        assert_eq!(hottest(0, 15), Hottest::Found { function: "runtime.gc".into(), own: false, share: 1.0 });
        assert_eq!(hottest(2, 1), Hottest::missing(TOO_FEW));
    }
}
