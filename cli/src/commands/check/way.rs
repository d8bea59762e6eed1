//! How a pod would be profiled, or why it cannot be. Whatever cannot be told in advance is a note, and never `ok`.

use podspy_api::forecast::Forecast;
use podspy_api::runtime::titles_where;
use podspy_api::text::enumerate;
use podspy_api::{Code, Engine, Problem, Runtime, Settings, Target};
use podspy_inject::Perf;

use super::finding::{Finding, Status};
use crate::clients::sidecar::Sidecar;
use crate::cluster::Pod;
use crate::reach::{NewSidecar, Reach, Way, describe_user};

pub async fn check(reach: &Reach<'_>, pod: &Pod, settings: &Settings, subject: &str) -> Vec<Finding> {
    let findings = async {
        Ok(match reach.find(pod, settings).await? {
            Way::Sidecar(sidecar, settings) => check_sidecar(&sidecar, &settings, subject).await?,
            Way::Pprof(pprof) => {
                vec![Finding::new(
                    Status::Ok,
                    subject,
                    format!("capture would use Go's own pprof, at {}.", pprof.route()),
                )]
            }
            Way::Ephemeral(new) => vec![Finding::new(Status::Note, subject, describe_ephemeral(&new, settings))],
        })
    };
    findings.await.unwrap_or_else(|problem| vec![Finding::of_problem(Status::Problem, subject, problem)])
}

async fn check_sidecar(sidecar: &Sidecar, settings: &Settings, subject: &str) -> Result<Vec<Finding>, Problem> {
    let (forecast, is_sure) = match sidecar.forecast(settings).await {
        Err(problem) if problem.code == Code::UnknownRoute => (guess(sidecar.targets().await?, settings)?, false),
        outcome => (outcome?, true),
    };
    let (left_out, taken): (Vec<_>, Vec<_>) = forecast.targets.into_iter().partition(|it| it.problem.is_some());
    let way = format!("capture would use container {}, which sees {}.", sidecar.container, enumerate(&taken, "and"));
    let is_any_asked = taken.iter().any(|target| target.runtime.is_some_and(Runtime::is_asked));
    let first = if !is_sure && (is_any_asked || settings.last.is_some()) {
        let doubt = "That sidecar is too old to say whether Go serves pprof, or what history holds.";
        Finding::new(Status::Note, subject, format!("{way} {doubt}"))
    } else {
        Finding::new(Status::Ok, subject, way)
    };
    let caveats = left_out.into_iter().filter_map(|target| target.problem).chain(forecast.notes);
    Ok([first].into_iter().chain(caveats.map(|it| Finding::of_problem(Status::Note, subject, it))).collect())
}

/// What the list of processes alone suggests, for a sidecar that cannot make a forecast.
fn guess(mut targets: Vec<Target>, settings: &Settings) -> Result<Forecast, Problem> {
    targets.retain(|target| {
        (settings.container.is_none() || target.container == settings.container)
            && settings.pid.is_none_or(|pid| pid == target.pid)
    });
    // A runtime of a newer release may have any kind.
    let suits = |runtime: Runtime| runtime.engines().is_empty() || settings.kind.suits(runtime);
    let (wanted, others): (Vec<_>, Vec<_>) = targets.into_iter().partition(|it| it.runtime.is_some_and(suits));
    if wanted.iter().any(|target| target.problem.is_none()) {
        return Ok(Forecast { targets: wanted, notes: Vec::new() });
    }
    if let (None, Some(other)) = (wanted.first(), others.iter().find(|target| target.runtime.is_some())) {
        let message = format!("--kind {} is not for {other}. Take another kind.", settings.kind);
        return Err(Problem::new(Code::WrongKind, message));
    }
    // A missing privilege is the likeliest to be about the app, and not about a helper beside it.
    let problems = wanted.into_iter().chain(others).filter_map(|target| target.problem);
    let likeliest = problems.min_by_key(|problem| problem.code != Code::NoPrivilege);
    Err(likeliest.unwrap_or_else(|| Problem::new(Code::NoProcess, "the sidecar sees no such process of the app.")))
}

/// Nothing outside a pod tells what it runs, so this gives the conditions on which the capture would succeed.
fn describe_ephemeral(new: &NewSidecar, settings: &Settings) -> String {
    let uid = new.container.uid().unwrap_or_default();
    let image = new.container.spec.image.as_deref().unwrap_or_default();
    if new.attaches_for.is_some() {
        return format!(
            "capture would add an ephemeral container of {image}, {}. The cluster accepts it, but only that container \
             can tell whether the app is Node.js or Java, has that user, and can be attached to.",
            describe_user(&new.container)
        );
    }
    let addition = format!("capture would add an ephemeral container of {image}, as UID {uid}");
    match new.container.perf() {
        Perf::NotAsked => {}
        Perf::Granted => {
            return format!(
                "{addition} with SYS_PTRACE and PERFMON, which can observe the whole node. The cluster accepts it, \
                 but only that container can tell whether the node allows perf events."
            );
        }
        Perf::Withheld(reason) => {
            return format!(
                "{addition}. It would have no PERFMON, because {reason}, so native code may get only CPU by thread."
            );
        }
    }
    let mut conditions = Vec::new();
    let user = if new.container.has_ptrace() {
        String::new()
    } else {
        format!(" that runs as UID {uid} on a node without Yama")
    };
    let sampled = titles_where("or", |runtime| runtime.is_interpreted() && settings.kind.suits(runtime));
    conditions.extend((!sampled.is_empty()).then(|| format!("{sampled}{user}")));
    let reads_go = new.is_recent && Engine::GoMemory.can_take(settings);
    if Engine::GoPprof.can_take(settings) && !(reads_go && user.is_empty()) {
        let tried = if new.misses.is_empty() { String::new() } else { format!(" on another port ({})", new.misses) };
        conditions.push(format!("Go that serves pprof{tried}"));
    }
    let is_attached = |runtime: Runtime| runtime.is_attached() && settings.kind.suits(runtime);
    let attached = titles_where("and", is_attached);
    let hint = if attached.is_empty() { String::new() } else { format!(" For {attached}, add --attach.") };
    conditions.extend(reads_go.then(|| format!("Go{user}")));
    format!(
        "{addition} {} SYS_PTRACE. The cluster accepts it, but only that container can tell what the pod runs. The \
         capture fails unless it is {}.{hint}",
        if new.container.has_ptrace() { "with" } else { "without" },
        conditions.join(", or ")
    )
}
