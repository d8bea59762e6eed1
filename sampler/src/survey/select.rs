//! Which processes a capture covers, or why it can cover none.

use podspy_api::{Code, Kind, Problem, Runtime, Settings, Target};

use super::Process;

const MOST_LISTED: usize = 8;

fn is_in_scope(target: &Target, settings: &Settings) -> bool {
    settings.pid.is_none_or(|pid| pid == target.pid)
        && settings.container.as_ref().is_none_or(|name| target.container.as_ref() == Some(name))
}

fn suits(runtime: Runtime, settings: &Settings) -> bool {
    settings.kind.suits(runtime) && (runtime == Runtime::Go || settings.debug.is_none())
}

/// Whether the capture wants this process, be it readable or not.
pub fn matches(target: &Target, settings: &Settings) -> bool {
    is_in_scope(target, settings) && target.runtime.is_some_and(|runtime| suits(runtime, settings))
}

/// The processes that the capture wants, of which at least one can be profiled.
pub fn select(processes: Vec<Process>, settings: &Settings) -> Result<Vec<Process>, Problem> {
    if processes.iter().any(|process| matches(&process.target, settings) && process.target.problem.is_none()) {
        return Ok(processes.into_iter().filter(|process| matches(&process.target, settings)).collect());
    }
    let all: Vec<_> = processes.iter().map(|process| &process.target).collect();
    let in_scope: Vec<_> = all.iter().copied().filter(|target| is_in_scope(target, settings)).collect();
    let unreadable = |is_candidate: &dyn Fn(&Target) -> bool| {
        let mut problems = in_scope.iter().filter(|target| is_candidate(target)).flat_map(|target| &target.problem);
        problems.find(|problem| problem.code == Code::NoPrivilege).cloned()
    };
    if let Some(problem) = unreadable(&|target| matches(target, settings)) {
        return Err(problem);
    }
    if let Some(runtime) = in_scope.iter().find_map(|target| target.runtime) {
        return Err(wrong_kind(runtime, settings));
    }
    Err(unreadable(&|_| true).unwrap_or_else(|| no_process(&all, !in_scope.is_empty(), settings)))
}

fn wrong_kind(runtime: Runtime, settings: &Settings) -> Problem {
    let kinds: Vec<_> = Kind::ALL.into_iter().filter(|kind| kind.suits(runtime)).map(Kind::name).collect();
    let asked = if settings.kind.suits(runtime) { "debug".to_owned() } else { format!("kind={}", settings.kind) };
    let instead = match settings.kind {
        Kind::Heap | Kind::Allocs => " For memory, take kind=growth.",
        Kind::Growth => " For memory, take kind=heap.",
        Kind::Goroutine | Kind::Threads => " For a dump, take kind=threads with format=text.",
        _ => "",
    };
    Problem::new(Code::WrongKind, format!("{asked} is not for {runtime}, which has: {}.{instead}", kinds.join(", ")))
}

fn no_process(all: &[&Target], is_any_in_scope: bool, settings: &Settings) -> Problem {
    let mut seen: Vec<_> = all.iter().take(MOST_LISTED).map(ToString::to_string).collect();
    if all.len() > MOST_LISTED {
        seen.push(format!("{} more", all.len() - MOST_LISTED));
    }
    let seen = seen.join(", ");
    let message = if all.is_empty() {
        "the sidecar sees no other process. Wait until the app runs, and check that the pod has shareProcessNamespace: true."
            .to_owned()
    } else if is_any_in_scope {
        format!(
            "there is no Ruby, Python or Go process to profile. The pod runs: {seen}. If the app is starting, try again."
        )
    } else {
        let scope = [
            settings.pid.map(|pid| format!("pid={pid}")),
            settings.container.as_ref().map(|name| format!("container={name}")),
        ];
        let scope: Vec<_> = scope.into_iter().flatten().collect();
        format!("no process matches {}. The pod runs: {seen}. Name one of those, or leave it out.", scope.join(" and "))
    };
    Problem::new(Code::NoProcess, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::survey::Identity;

    fn process(pid: u32, runtime: Option<Runtime>, problem: Option<Code>) -> Process {
        let problem = problem.map(|code| Problem::new(code, ""));
        let target =
            Target { pid, container: Some("web".into()), runtime, version: None, command: "app".into(), problem };
        Process { identity: Identity { pid, start_ticks: 0, stack_address: 0 }, target, listeners: Vec::new() }
    }

    #[test]
    fn a_capture_takes_what_suits_it_or_names_the_nearest_obstacle() {
        let shell = process(1, None, Some(Code::UnsupportedRuntime));
        let hidden = process(2, None, Some(Code::NoPrivilege));
        let ruby = process(3, Some(Runtime::Ruby), None);
        let closed_ruby = process(4, Some(Runtime::Ruby), Some(Code::NoPrivilege));
        let go = process(5, Some(Runtime::Go), None);
        let cases = [
            (vec![&shell, &ruby, &closed_ruby, &go], "cpu", Ok(vec![3, 4, 5])),
            (vec![&ruby, &go], "heap", Ok(vec![5])),
            (vec![&ruby, &go], "threads,debug=1", Ok(vec![5])),
            (vec![&ruby, &go], "pid=3", Ok(vec![3])),
            (vec![&ruby], "heap", Err(Code::WrongKind)),
            (vec![&ruby], "container=db", Err(Code::NoProcess)),
            (vec![&closed_ruby, &go], "wall", Err(Code::NoPrivilege)),
            (vec![&shell, &hidden], "cpu", Err(Code::NoPrivilege)),
            (vec![&shell], "cpu", Err(Code::NoProcess)),
        ];
        for (processes, settings, expected) in cases {
            let chosen = select(processes.into_iter().cloned().collect(), &settings.parse().unwrap());
            let pids = chosen
                .map(|chosen| chosen.iter().map(|process| process.target.pid).collect())
                .map_err(|problem| problem.code);
            assert_eq!(pids, expected, "{settings}");
        }
    }
}
