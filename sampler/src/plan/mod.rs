//! Decides which processes a capture covers, and which engine reads each. Nothing here does any I/O.

mod fallback;
mod refusal;
pub(crate) mod scope;

use podspy_api::engine::Mode;
use podspy_api::{Code, Engine, Kind, Problem, Runtime, Settings, Target, attach};
use serde::{Deserialize, Serialize};

pub use self::fallback::{DeadEnd, Fallback, fallback};
use self::scope::{allowed_engines, is_wanted, lacks_opt_in};
use crate::process::{Process, unreadable};
use crate::runtimes;

/// A process, and the engine that is to read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub process: Process,
    pub engine: Engine,
}

/// What a capture does with each process that it wants. Each list keeps the order of the survey.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The processes whose memory the sampler reads.
    pub sampled: Vec<Assignment>,
    /// The processes that are asked for a profile of their own.
    pub asked: Vec<Assignment>,
    /// The processes whose memory a worker reads once.
    pub dumped: Vec<Assignment>,
    /// The processes that a worker attaches to.
    pub attached: Vec<Assignment>,
    /// The processes that cannot be read. The target of each carries its problem.
    pub left_out: Vec<Process>,
    /// The runtimes whose memory the capture does not read, even in a process that starts later.
    pub bystanders: Vec<Runtime>,
    /// What the reader must know of the plan itself.
    pub notes: Vec<Problem>,
}

/// Plans a capture of the surveyed `processes`. If no engine can read those that it wants, they are all left out.
///
/// # Errors
/// If the capture wants no process, or may read none that it wants. The problem names the nearest obstacle.
pub fn plan(mut processes: Vec<Process>, settings: &Settings) -> Result<Plan, Problem> {
    let mut plan = Plan { bystanders: fallback::bystanders(&processes, settings), ..Plan::default() };
    plan.notes.extend(fallback::remove_bystanders(&mut processes, &plan.bystanders, settings));
    for mut process in select(processes, settings)? {
        match decide(&process.target, settings) {
            Decision::Sample(engine) => plan.sampled.push(Assignment { process, engine }),
            Decision::Ask(engine) => plan.asked.push(Assignment { process, engine }),
            Decision::Dump(engine) => plan.dumped.push(Assignment { process, engine }),
            Decision::Attach(engine) => plan.attached.push(Assignment { process, engine }),
            Decision::LeaveOut(problem) => {
                process.target.problem = Some(problem);
                plan.left_out.push(process);
            }
            Decision::Ignore => {}
        }
    }
    Ok(plan)
}

/// The processes that a capture passes over for want of the opt-in to attach, each with its problem.
pub fn unattached(processes: &[Process], settings: &Settings) -> Vec<Target> {
    let targets = processes.iter().map(|process| &process.target).filter(|target| lacks_opt_in(target, settings));
    targets.map(|it| Target { problem: Some(why_unattached(it, settings)), ..it.clone() }).collect()
}

/// Nobody is sent to opt in for a build that would then be refused, such as OpenJ9.
fn why_unattached(target: &Target, settings: &Settings) -> Problem {
    match decide(target, &Settings { attach: Some(true), ..settings.clone() }) {
        Decision::LeaveOut(problem) if problem.code == Code::UnsupportedRuntime => problem,
        _ => attach::not_opted_in(target, settings.kind),
    }
}

/// The processes that history asks for their own profiles. The sampler finds the others by itself.
pub fn asked_by_history(processes: &[Process]) -> Vec<Assignment> {
    let engine_for = |process: &Process, kind| match decide(&process.target, &Settings { kind, ..Settings::default() })
    {
        Decision::Ask(engine) if engine.abilities().in_history.contains(&kind) => Some(engine),
        _ => None,
    };
    let assign = |process: &Process| {
        let engine = Kind::IN_HISTORY.into_iter().find_map(|kind| engine_for(process, kind))?;
        Some(Assignment { process: process.clone(), engine })
    };
    processes.iter().filter_map(assign).collect()
}

/// The processes that a capture wants, of which at least one can be profiled.
pub(crate) fn select(mut processes: Vec<Process>, settings: &Settings) -> Result<Vec<Process>, Problem> {
    // The sampler waits for a process that is still starting.
    let can_profile = |target: &Target| {
        is_wanted(target, settings) && target.problem.as_ref().is_none_or(|problem| problem.code == Code::StillStarting)
    };
    if !processes.iter().any(|process| can_profile(&process.target)) {
        let targets: Vec<_> = processes.iter().map(|process| &process.target).collect();
        return Err(refusal::explain(&targets, settings));
    }
    processes.retain(|process| is_wanted(&process.target, settings));
    Ok(processes)
}

/// What a capture does with one process.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Sample(Engine),
    Ask(Engine),
    Dump(Engine),
    Attach(Engine),
    /// The capture wants the process, but cannot read it.
    LeaveOut(Problem),
    /// The capture does not want the process.
    Ignore,
}

/// Gives a process to the best engine that can read it. Plans, history and late processes all go through here.
pub(crate) fn decide(target: &Target, settings: &Settings) -> Decision {
    if !is_wanted(target, settings) {
        return Decision::Ignore;
    }
    let Some(runtime) = target.runtime else { return Decision::Ignore };
    let Some(support) = runtimes::support(runtime) else { return Decision::Ignore };
    if let Some(problem) = &target.problem {
        return Decision::LeaveOut(problem.clone());
    }
    // The setting `engine` has no effect on the runtimes that the named engine does not read.
    let is_engine_named = runtime.engines().contains(&settings.engine);
    let is_candidate = |engine: &Engine| !is_engine_named || *engine == settings.engine;
    let mut first_obstacle = None;
    for engine in allowed_engines(runtime, settings).filter(is_candidate) {
        match ((support.check_engine)(engine, target, settings), engine.mode_for(settings.kind)) {
            (Ok(()), Mode::Sampled) => return Decision::Sample(engine),
            (Ok(()), Mode::Asked) => return Decision::Ask(engine),
            (Ok(()), Mode::Dumped) => return Decision::Dump(engine),
            (Ok(()), Mode::Attached) => return Decision::Attach(engine),
            (Err(obstacle), _) => first_obstacle = first_obstacle.or(Some(obstacle)),
        }
    }
    let obstacle =
        first_obstacle.unwrap_or_else(|| format!("engine={} cannot take kind={}", settings.engine, settings.kind));
    let is_walk = settings.kind == Kind::Retained;
    Decision::LeaveOut(if is_walk { refusal::unwalkable(target, &obstacle) } else { unreadable(target, obstacle) })
}

/// Like [`decide`], but ignores a process whose engine history does not use for this kind.
pub(crate) fn decide_for_history(target: &Target, settings: &Settings) -> Decision {
    let kind = settings.kind;
    match decide(target, settings) {
        Decision::Sample(engine)
            if Kind::IN_HISTORY.contains(&kind) && !engine.abilities().in_history.contains(&kind) =>
        {
            Decision::Ignore
        }
        decision => decision,
    }
}

#[cfg(test)]
mod tests {
    use podspy_api::Runtime;
    use podspy_procinfo::Identity;

    use super::*;

    fn process(pid: u32, runtime: Option<Runtime>, version: Option<&str>, problem: Option<Code>) -> Process {
        let target = Target {
            pid,
            container: Some("web".into()),
            runtime,
            version: version.map(str::to_owned),
            command: "app".into(),
            problem: problem.map(|code| Problem::new(code, "")),
            ignored: false,
        };
        // A plan only passes the identity on.
        Process { identity: Identity::of(std::process::id()).unwrap(), target, listeners: Vec::new() }
    }

    fn readable(pid: u32, runtime: Runtime, version: &str) -> Process {
        process(pid, Some(runtime), Some(version), None)
    }

    fn planned(processes: &[&Process], settings: &str) -> Result<Plan, Problem> {
        plan(processes.iter().copied().cloned().collect(), &settings.parse().unwrap())
    }

    fn engines(assignments: &[Assignment]) -> Vec<(u32, Engine)> {
        assignments.iter().map(|assignment| (assignment.process.target.pid, assignment.engine)).collect()
    }

    #[test]
    fn a_capture_takes_what_suits_it_or_names_the_nearest_obstacle() {
        let shell = process(1, None, None, Some(Code::UnsupportedRuntime));
        let hidden = process(2, None, None, Some(Code::NoPrivilege));
        let ruby = readable(3, Runtime::Ruby, "3.4.1");
        let closed_ruby = process(4, Some(Runtime::Ruby), None, Some(Code::NoPrivilege));
        let go = readable(5, Runtime::Go, "1.26.1");
        let starting = process(6, Some(Runtime::Ruby), None, Some(Code::StillStarting));
        let cases = [
            (vec![&shell, &ruby, &closed_ruby, &go], "cpu", Ok(vec![3, 4, 5])),
            (vec![&ruby, &go], "heap", Ok(vec![5])),
            (vec![&ruby, &go], "threads,debug=1", Ok(vec![5])),
            (vec![&ruby, &go], "pid=3", Ok(vec![3])),
            (vec![&shell, &starting], "cpu", Ok(vec![6])),
            (vec![&ruby], "heap", Err(Code::WrongKind)),
            (vec![&ruby], "container=db", Err(Code::NoProcess)),
            (vec![&closed_ruby, &go], "wall", Err(Code::NoPrivilege)),
            (vec![&shell, &hidden], "cpu", Err(Code::NoPrivilege)),
            (vec![&shell], "cpu", Err(Code::NoProcess)),
        ];
        for (processes, settings, expected) in cases {
            let pids = planned(&processes, settings).map(|plan| {
                let assigned = plan.sampled.iter().chain(&plan.asked).map(|assignment| &assignment.process);
                let mut pids: Vec<_> = assigned.chain(&plan.left_out).map(|process| process.target.pid).collect();
                pids.sort_unstable();
                pids
            });
            assert_eq!(pids.map_err(|problem| problem.code), expected, "{settings}");
        }
    }

    #[test]
    fn each_process_gets_the_best_engine_unless_the_settings_name_one_of_its_own() {
        let pod = [
            &readable(1, Runtime::Ruby, "3.4.1"),
            &readable(2, Runtime::Ruby, "2.6.10"),
            &readable(3, Runtime::Python, "3.12.0"),
            &readable(4, Runtime::Go, "1.26.1"),
        ];
        for (settings, ruby) in
            [("cpu", Engine::Ruby), ("engine=rbspy", Engine::Rbspy), ("engine=py-spy", Engine::Ruby)]
        {
            let plan = planned(&pod, settings).unwrap();
            assert_eq!(engines(&plan.sampled), [(1, ruby), (2, Engine::Rbspy), (3, Engine::Python)]);
            assert_eq!(engines(&plan.asked), [(4, Engine::GoPprof)]);
        }
    }

    #[test]
    fn a_process_that_no_engine_can_read_is_left_out_with_its_problem() {
        let old = readable(1, Runtime::Ruby, "2.6.10");
        let nameless = process(2, Some(Runtime::Ruby), None, None);
        let python = readable(3, Runtime::Python, "3.12.0");

        let plan = planned(&[&old, &nameless, &python], "growth").unwrap();
        assert_eq!(engines(&plan.sampled), [(3, Engine::Python)]);
        let problems: Vec<_> = plan.left_out.into_iter().map(|process| process.target.problem.unwrap()).collect();
        assert!(problems[0].message.contains("kind=growth needs Ruby 2.7 or later"), "{problems:?}");
        assert!(problems[1].message.contains("does not state its version"), "{problems:?}");
        assert_eq!(planned(&[&old], "growth").unwrap().left_out[0].target.problem.as_ref(), Some(&problems[0]));
    }

    #[test]
    fn a_python_of_an_unknown_version_is_refused_with_a_remedy() {
        for version in ["2.7", "3.6", "3.99.0"] {
            let mut plan = planned(&[&readable(1, Runtime::Python, version)], "cpu").unwrap();
            let problem = plan.left_out.remove(0).target.problem.unwrap();
            assert_eq!(problem.code, Code::UnsupportedRuntime);
            assert!(problem.message.contains("Run the app on one of those, or profile it with py-spy."), "{problem}");
        }
    }

    #[test]
    fn a_heap_of_an_unknown_version_is_refused_with_another_kind_to_take() {
        let mut plan = planned(&[&readable(1, Runtime::Ruby, "2.6.10")], "retained").unwrap();
        let Problem { code, message } = plan.left_out.remove(0).target.problem.unwrap();
        assert_eq!(code, Code::UnsupportedRuntime);
        assert!(
            message.starts_with("cannot walk the heap of pid 1") && message.contains("Take kind=growth"),
            "{message}"
        );
    }

    #[test]
    fn a_process_that_is_not_the_app_is_taken_only_by_name_and_a_refusal_says_so() {
        let ruby = readable(1, Runtime::Ruby, "3.4.1");
        let mut proxy = readable(2, Runtime::Go, "1.26.1");
        proxy.target = Target { container: Some("istio-proxy".into()), ignored: true, ..proxy.target };

        assert!(planned(&[&ruby, &proxy], "cpu").unwrap().asked.is_empty());
        assert!(asked_by_history(&[ruby.clone(), proxy.clone()]).is_empty());
        for named in ["heap,container=istio-proxy", "heap,pid=2"] {
            assert_eq!(engines(&planned(&[&ruby, &proxy], named).unwrap().asked), [(2, Engine::GoPprof)]);
        }
        for (pod, code) in [(&[&ruby, &proxy][..], Code::WrongKind), (&[&proxy], Code::NoProcess)] {
            let refusal = planned(pod, "heap").unwrap_err();
            assert_eq!(refusal.code, code);
            assert!(refusal.message.contains("not the app: pid 2 (go, container istio-proxy)."), "{refusal}");
            assert!(refusal.message.contains("container=istio-proxy"), "{refusal}");
        }
    }

    #[test]
    fn history_asks_only_the_processes_that_a_capture_would_ask() {
        let closed_go = process(3, Some(Runtime::Go), None, Some(Code::NoPrivilege));
        let pod = [readable(1, Runtime::Ruby, "3.4.1"), readable(2, Runtime::Go, "1.26.1"), closed_go];
        assert_eq!(engines(&asked_by_history(&pod)), [(2, Engine::GoPprof)]);
    }

    #[test]
    fn go_is_read_from_memory_at_once_only_for_wall_or_where_the_settings_name_the_engine() {
        let go = readable(1, Runtime::Go, "1.26.1");
        for (settings, [sampled, asked, dumped]) in [
            ("goroutine", [None, Some(Engine::GoPprof), None]),
            ("heap,engine=go-memory", [None, None, Some(Engine::GoMemory)]),
            ("wall", [Some(Engine::GoMemory), None, None]),
            ("cpu,engine=perf", [Some(Engine::Perf), None, None]),
        ] {
            let plan = planned(&[&go], settings).unwrap();
            let first = |list: &[Assignment]| list.first().map(|assignment| assignment.engine);
            assert_eq!([first(&plan.sampled), first(&plan.asked), first(&plan.dumped)], [sampled, asked, dumped]);
        }
    }

    #[test]
    fn beside_an_interpreter_gos_memory_is_read_for_wall_and_threads_only_if_it_is_named() {
        let (ruby, go) = (readable(1, Runtime::Ruby, "3.4.1"), readable(2, Runtime::Go, "1.26.1"));
        let wall = planned(&[&ruby, &go], "wall").unwrap();
        assert_eq!(engines(&wall.sampled), [(1, Engine::Ruby)]);
        assert!(wall.notes[0].message.starts_with("pid 2 (go, container web) is left out"), "{:?}", wall.notes);
        assert_eq!(planned(&[&ruby], "wall").unwrap().bystanders, [Runtime::Go]);
        for named in ["wall,pid=2", "wall,engine=go-memory"] {
            assert!(engines(&planned(&[&ruby, &go], named).unwrap().sampled).contains(&(2, Engine::GoMemory)));
        }

        let after_pprof = |settings: &str| {
            let plan = planned(&[&ruby, &go], settings).unwrap();
            fallback(&plan.asked[0], &settings.parse().unwrap(), &plan.bystanders, false)
        };
        assert_eq!(after_pprof("threads"), Err(DeadEnd::Bystander));
        assert_eq!(after_pprof("threads,pid=2"), Ok(Fallback::Dump(Engine::GoMemory)));
        assert_eq!(after_pprof("goroutine"), Ok(Fallback::Dump(Engine::GoMemory)));
    }

    #[test]
    fn without_pprof_cpu_needs_perf_events_and_some_settings_have_no_other_engine() {
        let asked = Assignment { process: readable(1, Runtime::Go, "1.26.1"), engine: Engine::GoPprof };
        let after_pprof = |settings: &str, has_perf| fallback(&asked, &settings.parse().unwrap(), &[], has_perf);
        assert_eq!(after_pprof("cpu", true), Ok(Fallback::Sample(Engine::Perf)));
        assert_eq!(after_pprof("cpu", false), Err(DeadEnd::PerfNotAskedFor));
        assert_eq!(after_pprof("heap,5s,gc=true", true), Ok(Fallback::Dump(Engine::GoMemory)));
        for settings in ["goroutine,debug=2", "block", "mutex", "trace", "goroutineleak", "threadcreate"] {
            assert_eq!(after_pprof(settings, true), Err(DeadEnd::NoOtherEngine), "{settings}");
        }
    }

    #[test]
    fn node_and_a_jvm_are_attached_to_only_after_the_opt_in() {
        let (node, jvm) = (readable(1, Runtime::Node, "24.1.0"), readable(2, Runtime::Jvm, "21.0.1"));
        for settings in ["cpu", "threads", "allocs,attach=false"] {
            assert_eq!(planned(&[&node, &jvm], settings).unwrap_err().code, Code::NoAttach, "{settings}");
        }
        let attached = |settings| engines(&planned(&[&node, &jvm], settings).unwrap().attached);
        assert_eq!(attached("cpu,attach=true"), [(1, Engine::Inspector), (2, Engine::Hotspot)]);
        assert_eq!(attached("mutex,attach=true"), [(2, Engine::Hotspot)]);
        assert_eq!(attached("engine=perf,attach=true"), []);
        assert_eq!(engines(&planned(&[&node], "engine=perf").unwrap().sampled), [(1, Engine::Perf)]);
        assert!(asked_by_history(&[node.clone(), jvm.clone()]).is_empty());
        let of_memory_rule = planned(&[&node], "growth,attach=true").unwrap_err();
        assert!(
            of_memory_rule.code == Code::WrongKind && of_memory_rule.message.contains("memory> rules never attach")
        );
    }

    #[test]
    fn without_the_opt_in_a_neighbour_changes_no_plan() {
        let (node, go) = (readable(1, Runtime::Node, "24.1.0"), readable(2, Runtime::Go, "1.26.1"));
        let plan = planned(&[&node, &go], "threads").unwrap();
        assert_eq!(engines(&plan.asked), [(2, Engine::GoPprof)]);
        assert!(plan.bystanders.is_empty() && plan.left_out.is_empty() && plan.attached.is_empty(), "{plan:?}");

        let pod = [node.clone(), go];
        let passed_over = |settings: &str| unattached(&pod, &settings.parse().unwrap()).len();
        assert_eq!(["threads", "threads,attach=true", "heap", "pid=2"].map(passed_over), [1, 0, 0, 0]);
        let refusal = planned(&[&node, &readable(3, Runtime::Ruby, "3.4.1")], "heap").unwrap_err();
        assert!(refusal.message.starts_with("kind=heap is not for ruby"), "{refusal}");
    }

    #[test]
    fn a_pod_of_dotnet_is_told_the_cause_and_the_way_forward() {
        let mut dotnet = process(1, None, None, None);
        dotnet.target.problem = Some(Problem::new(Code::UnsupportedRuntime, podspy_api::runtime::WHY_NOT_DOTNET));
        let shell = process(2, None, None, Some(Code::UnsupportedRuntime));
        assert!(planned(&[&shell, &dotnet], "cpu").unwrap_err().message.contains("dotnet-trace"));
    }

    #[test]
    fn a_wrong_kind_is_answered_with_the_runtimes_own_kind_for_that_purpose() {
        let message = |runtime, settings| planned(&[&readable(1, runtime, "3.4.1")], settings).unwrap_err().message;
        assert_eq!(
            message(Runtime::Ruby, "heap"),
            "kind=heap is not for ruby, which has: cpu, wall, growth, retained, threads. For memory, take kind=retained."
        );
        assert!(message(Runtime::Ruby, "tasks").ends_with(" For a dump, take kind=threads with format=text."));
        assert!(message(Runtime::Go, "tasks").ends_with(" For a dump, take kind=goroutine with format=text."));
        assert!(message(Runtime::Go, "growth").ends_with(" For memory, take kind=heap."));
        assert!(message(Runtime::Go, "retained").ends_with(" For memory, take kind=heap."));
        assert!(message(Runtime::Python, "allocs").ends_with(" For memory, take kind=retained."));
        assert!(message(Runtime::Python, "threads,debug=1").starts_with("debug is not for python"));
    }
}
