//! Explains why a capture can cover no process.

use podspy_api::{Code, Kind, Problem, Runtime, Settings, Target, keys, runtime};
use podspy_procinfo::perf;

use super::scope::{is_wanted, lacks_opt_in};

const MAX_LISTED_PROCESSES: usize = 8;

/// Names the obstacle that is nearest to what the user asked for. `all` holds every process of the pod.
pub fn explain(all: &[&Target], settings: &Settings) -> Problem {
    let (passed_over, others): (Vec<_>, Vec<_>) = all.iter().partition(|target| target.is_passed_over(settings));
    let obstacle = if others.is_empty() && !passed_over.is_empty() {
        Problem::new(Code::NoProcess, "the app has no process running. If it is starting, try again.")
    } else {
        nearest_obstacle(&others, settings)
    };
    match how_to_name(&passed_over) {
        Some(advice) => Problem { message: format!("{obstacle} {advice}"), ..obstacle },
        None => obstacle,
    }
}

/// Says what was left out for not being the app. The example is of a process that can be profiled, if there is one.
fn how_to_name(passed_over: &[&Target]) -> Option<String> {
    let example = passed_over.iter().min_by_key(|target| target.runtime.is_none())?.container.as_ref()?;
    Some(format!(
        "Left out as not the app: {}. To profile that, name it with container={example}, or annotate the pod \
         {}=-{example}.",
        list(passed_over),
        keys::IGNORE
    ))
}

fn nearest_obstacle(all: &[&Target], settings: &Settings) -> Problem {
    let in_scope: Vec<_> = all.iter().copied().filter(|target| target.is_in_scope(settings)).collect();
    if let Some(problem) = in_scope.iter().filter(|target| is_wanted(target, settings)).find_map(|it| denial(it)) {
        return problem;
    }
    if let Some(target) = in_scope.iter().find(|target| lacks_opt_in(target, settings)) {
        return super::why_unattached(target, settings);
    }
    let usual = in_scope.iter().filter_map(|target| target.runtime).filter(|runtime| !runtime.needs_opt_in());
    if let Some(runtime) = usual.min_by_key(|runtime| runtime.is_attached()) {
        return wrong_kind(runtime, settings);
    }
    // A process that cannot even be inspected may well be the app.
    if let Some(problem) = in_scope.iter().find_map(|target| denial(target)) {
        return problem;
    }
    if let Some(runtime) = in_scope.iter().find_map(|target| target.runtime) {
        return wrong_kind(runtime, settings);
    }
    if let Some(problem) = in_scope.iter().find_map(|target| runtime::dotnet_problem(target)) {
        return problem.clone();
    }
    let message = if all.is_empty() {
        "the sidecar sees no other process. Wait until the app runs, and check that the pod has \
         shareProcessNamespace: true."
            .to_owned()
    } else if in_scope.is_empty() {
        format!(
            "no process matches {}. The pod runs: {}. Name one of those, or leave it out.",
            scope(settings),
            list(all)
        )
    } else if perf::is_asked_for() {
        format!("there is no process to profile. The pod runs: {}. If the app is starting, try again.", list(all))
    } else {
        format!(
            "there is no {} process to profile. The pod runs: {}. If the app is starting, try again. {}",
            runtime::titles("or"),
            list(all),
            runtime::how_to_opt_in()
        )
    };
    Problem::new(Code::NoProcess, message)
}

/// The problem of a process whose version has no walk of its heap.
pub fn unwalkable(target: &Target, obstacle: &str) -> Problem {
    let message = format!(
        "cannot walk the heap of {target}, version {}: {}. Take kind=growth to see which code runs as its memory grows.",
        target.version.as_deref().unwrap_or("unknown"),
        obstacle.trim_end_matches('.')
    );
    Problem::new(Code::UnsupportedRuntime, message)
}

fn denial(target: &Target) -> Option<Problem> {
    target.problem.clone().filter(|problem| problem.code == Code::NoPrivilege)
}

fn wrong_kind(runtime: Runtime, settings: &Settings) -> Problem {
    let kinds: Vec<_> = runtime.kinds().iter().map(ToString::to_string).collect();
    let asked = if settings.kind.suits(runtime) { "debug".to_owned() } else { format!("kind={}", settings.kind) };
    let advice = advice(runtime, settings.kind).unwrap_or_default();
    let runtime = if runtime == Runtime::Native { runtime.title().to_owned() } else { runtime.to_string() };
    Problem::new(Code::WrongKind, format!("{asked} is not for {runtime}, which has: {}.{advice}", kinds.join(", ")))
}

/// Names the runtime's own kind for the purpose that `asked` serves in others.
fn advice(runtime: Runtime, asked: Kind) -> Option<String> {
    const MEMORY_KINDS: [Kind; 4] = [Kind::Retained, Kind::Growth, Kind::Heap, Kind::Allocs];
    const DUMP_KINDS: [Kind; 3] = [Kind::Goroutine, Kind::Threads, Kind::Tasks];
    let first_suitable = |kinds: &[Kind]| kinds.iter().copied().find(|kind| kind.suits(runtime));
    if MEMORY_KINDS.contains(&asked) && runtime.is_attached() {
        Some(format!(
            " For memory, take kind={} with attach=true. History and memory> rules never attach, because the runtime \
             would answer with the app's own memory.",
            first_suitable(&MEMORY_KINDS)?
        ))
    } else if MEMORY_KINDS.contains(&asked) {
        Some(format!(" For memory, take kind={}.", first_suitable(&MEMORY_KINDS)?))
    } else if DUMP_KINDS.contains(&asked) {
        Some(format!(" For a dump, take kind={} with format=text.", first_suitable(&DUMP_KINDS)?))
    } else {
        None
    }
}

fn scope(settings: &Settings) -> String {
    let pid = settings.pid.map(|pid| format!("pid={pid}"));
    let container = settings.container.as_ref().map(|name| format!("container={name}"));
    [pid, container].into_iter().flatten().collect::<Vec<_>>().join(" and ")
}

fn list(targets: &[&Target]) -> String {
    let mut names: Vec<_> = targets.iter().take(MAX_LISTED_PROCESSES).map(ToString::to_string).collect();
    if targets.len() > MAX_LISTED_PROCESSES {
        names.push(format!("{} more", targets.len() - MAX_LISTED_PROCESSES));
    }
    names.join(", ")
}
