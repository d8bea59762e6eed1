//! What the rules can find in each kind of capture, and what keeps them from it.

use podspy_api::{Code, Kind, Problem, Runtime, Target};
use podspy_profile::{Profile, may_hide_stuck_goroutines};

use super::evidence::Taken;
use super::live::Live;
use crate::result::Via;

/// The rules give no verdict on less: on a rate, and on a thread that has not moved.
pub const RATE_SECONDS: f64 = 2.0;
const STUCK_SECONDS: f64 = 3.5;
const SHOW_THEIR_COLLECTOR: [Runtime; 5] = [Runtime::Ruby, Runtime::Python, Runtime::Go, Runtime::Node, Runtime::Jvm];

pub struct Check {
    pub what: &'static str,
    /// For how long the app must be watched.
    pub seconds: f64,
    /// Why it cannot be made, however long that is.
    pub obstacle: Option<Problem>,
}

pub fn shown_by(kind: Kind, live: &Live) -> Vec<Check> {
    let check = |what, seconds, obstacle| Check { what, seconds, obstacle };
    let mut checks = Vec::new();
    match kind {
        Kind::Cpu => {
            if SHOW_THEIR_COLLECTOR.into_iter().any(|runtime| has(live, runtime)) {
                checks.push(check("garbage collection", RATE_SECONDS, None));
            }
            let unseen = |(what, cause)| check(what, 0.0, Some(Problem::new(Code::UnsupportedRuntime, cause)));
            checks.extend(blind_spots(live).map(unseen));
        }
        Kind::Wall => checks.extend(shown_by_wall(live)),
        Kind::Threads => {
            for (runtime, what) in
                [(Runtime::Node, "blocked event loops of Node.js"), (Runtime::Jvm, "deadlocks in Java")]
            {
                let dumped = live.captures.iter().filter(|taken| taken.kind == kind).flat_map(|taken| &taken.record);
                let mut targets = dumped.flat_map(|record| &record.targets);
                if targets.any(|target| target.runtime == Some(runtime) && target.problem.is_none()) {
                    checks.push(check(what, 0.0, None));
                }
            }
        }
        Kind::Goroutine => {
            checks.push(check("goroutines stuck on a mutex", STUCK_SECONDS, why_goroutines_are_unjudged(live)));
            let cause = "Go does not say for whom a goroutine waits, or how long. See where they stand in goroutine.";
            let obstacle = Problem::new(Code::UnsupportedRuntime, cause);
            checks.push(check("slow downstreams in Go", RATE_SECONDS, Some(obstacle)));
        }
        _ => {}
    }
    checks
}

/// What no capture shows of the app's runtimes, and why.
fn blind_spots(live: &Live) -> impl Iterator<Item = (&'static str, &'static str)> {
    let has_old_ruby = live.processes.iter().any(|process| process.problem.is_none() && is_old_ruby(process));
    // Beside another runtime, native programs are mostly its shells and launchers.
    let is_native = live.processes.iter().filter_map(|process| process.runtime).all(|it| it == Runtime::Native);
    let spots = [
        (
            has(live, Runtime::Php),
            "garbage collection in PHP",
            "PHP does not show when its collector runs. See gc_status() in the app.",
        ),
        (
            has(live, Runtime::Php),
            "waits for a PHP session",
            "its lock has no frame of its own. Look for session_start among the longest waits.",
        ),
        (
            has(live, Runtime::Node),
            "slow downstreams in Node.js",
            "a request that awaits something has no stack. Time its calls in the app.",
        ),
        (
            has(live, Runtime::Jvm),
            "slow downstreams in Java",
            "one dump does not say for whom a thread waits, or how long. See where they stand in threads.",
        ),
        (
            has_old_ruby,
            "garbage collection and the threads of Ruby before 2.7",
            "podspy sees only the thread that holds the GVL there. Upgrade Ruby.",
        ),
        (
            is_native && has(live, Runtime::Native),
            "waits of native code",
            "perf events see a thread only while it runs.",
        ),
    ];
    spots.into_iter().filter_map(|(applies, what, cause)| applies.then_some((what, cause)))
}

/// The rule needs to know that the program does no work.
fn why_goroutines_are_unjudged(live: &Live) -> Option<Problem> {
    let vitals = match &live.vitals {
        Ok(vitals) => vitals,
        Err(problem) => return Some(problem.clone()),
    };
    let cause = "some wait for one, but in a program that works they may only be taking turns. Where Go serves pprof, a \
                 capture of goroutine with --debug 2 says how many minutes each has waited, and one of goroutineleak \
                 which can never wake.";
    may_hide_stuck_goroutines(vitals, &Taken::profiles(&live.captures), &Taken::targets(&live.captures))
        .then(|| Problem::new(Code::Approximate, cause))
}

fn shown_by_wall(live: &Live) -> Vec<Check> {
    let wall = live.captures.iter().find(|taken| taken.kind == Kind::Wall);
    let signs = wall.and_then(|taken| taken.profile.as_ref().ok()).map(Signs::of).unwrap_or_default();
    let silence = (!signs.has_kernel_answered).then(|| why_no_answer(live));
    let has_python = has(live, Runtime::Python);

    let mut checks = Vec::new();
    let mut add = |what, seconds, obstacle| checks.push(Check { what, seconds, obstacle });
    if has(live, Runtime::Ruby) {
        add("the GVL", RATE_SECONDS, None);
    }
    if has_python {
        add("the GIL", RATE_SECONDS, silence.clone().filter(|_| !signs.has_gil_waits));
        add("blocked event loops", RATE_SECONDS, None);
    }
    let is_only_threads = !signs.has_asyncio && !has(live, Runtime::Go);
    add(if is_only_threads { "slow downstreams" } else { "threads' slow downstreams" }, RATE_SECONDS, silence.clone());
    if signs.has_asyncio {
        let cause = "podspy sees where a task waits, but not for whom or how long. Time its calls in the app.";
        add("asyncio tasks' slow downstreams", RATE_SECONDS, Some(Problem::new(Code::UnsupportedRuntime, cause)));
        let cause = "their samples look like those of many short ones. See the hottest code.";
        add("callbacks that compute for long", RATE_SECONDS, Some(Problem::new(Code::UnsupportedRuntime, cause)));
    }
    // Ruby's locks have frames, while only the kernel knows of a wait for one of Python's.
    if has_python || has(live, Runtime::Ruby) || has(live, Runtime::Php) {
        add("stuck threads", STUCK_SECONDS, silence.filter(|_| has_python));
    }
    checks
}

/// Whether the app has a process of the runtime, of which podspy reads all that it can of that runtime.
fn has(live: &Live, runtime: Runtime) -> bool {
    let is_read = |process: &Target| process.problem.is_none() && !is_old_ruby(process);
    match live.via {
        Via::Pprof => runtime == Runtime::Go,
        _ => live.processes.iter().any(|process| process.runtime == Some(runtime) && is_read(process)),
    }
}

fn is_old_ruby(process: &Target) -> bool {
    let mut numbers = process.version.iter().flat_map(|version| version.split('.')).map_while(|it| it.parse().ok());
    process.runtime == Some(Runtime::Ruby) && numbers.next().zip(numbers.next()).is_some_and(|it| it < (2_u32, 7))
}

/// A sidecar does not report whether it may ask the kernel, so only its age is known for sure.
fn why_no_answer(live: &Live) -> Problem {
    match &live.vitals {
        Err(problem) if problem.code == Code::UnknownRoute => Problem::new(
            problem.code,
            "the sidecar is too old to tell what a thread waits for. Create the pod again for a newer one.",
        ),
        _ => Problem::new(
            Code::Approximate,
            "no sample showed such a wait. There may be none, but podspy sees none on Linux 6.12 to 6.17, or if the \
             sidecar lacks the app's UID.",
        ),
    }
}

/// What a `wall` profile shows of the app, and of how much the sampler could see.
#[derive(Default)]
struct Signs {
    /// Some sample holds what only the kernel can tell: a peer, or that a Python thread's wait has no timeout.
    has_kernel_answered: bool,
    has_gil_waits: bool,
    has_asyncio: bool,
}

impl Signs {
    fn of(wall: &Profile) -> Self {
        let mut signs = Self::default();
        for sample in wall.samples() {
            let files = || wall.walk(sample.stack).map(|frame| wall.string(wall.frame(frame).file));
            let state = wall.label(sample.labels, "state").unwrap_or_default();
            signs.has_kernel_answered |= wall.label(sample.labels, "remote").is_some()
                || (state == "blocked with no timeout" && files().any(|file| file.ends_with(".py")));
            signs.has_gil_waits |= state == "waiting for the GIL";
            signs.has_asyncio |= files().any(|file| file.contains("/asyncio/"));
        }
        signs
    }
}

#[cfg(test)]
mod tests {
    use podspy_profile::{StackId, ValueType};

    use super::*;

    /// The checks that cannot be made of an app with one sample, and the code of each one's obstacle.
    fn gaps(runtime: Runtime, file: &str, label: (&str, &str), is_old: bool) -> Vec<(&'static str, Code)> {
        let mut profile = Profile::new(vec![ValueType::new("wall", "nanoseconds")]);
        let frame = profile.intern_named_frame("work", file, 1);
        let stack = profile.intern_call(StackId::default(), frame);
        let labels = vec![profile.text_label(label.0, label.1)];
        let labels = profile.intern_labels(labels);
        profile.add(stack, labels, &[1]);
        let kind = if runtime == Runtime::Go { Kind::Goroutine } else { Kind::Wall };
        let process: Target =
            serde_json::from_value(serde_json::json!({"pid": 7, "runtime": runtime, "command": "app"})).unwrap();
        let live = Live {
            via: Via::Sidecar,
            processes: vec![process],
            vitals: if is_old { Err(Problem::new(Code::UnknownRoute, "it is old.")) } else { Ok(Vec::new()) },
            captures: vec![Taken { kind, record: None, profile: Ok(profile) }],
        };
        shown_by(kind, &live).into_iter().filter_map(|check| Some((check.what, check.obstacle?.code))).collect()
    }

    #[test]
    fn a_check_is_claimed_only_where_the_capture_could_show_its_fault() {
        use Code::*;
        use Runtime::*;
        let [blocked, forever] = ["blocked", "blocked with no timeout"].map(|state| ("state", state));
        let remote = ("remote", "10.0.3.7:5432");
        let of_kernel = ["the GIL", "slow downstreams", "stuck threads"];
        assert_eq!(gaps(Python, "app.py", blocked, true), of_kernel.map(|what| (what, UnknownRoute)));
        assert_eq!(gaps(Python, "app.py", blocked, false), of_kernel.map(|what| (what, Approximate)));
        assert_eq!(gaps(Python, "app.py", forever, false), []);
        assert_eq!(gaps(Ruby, "app.rb", forever, false), [("slow downstreams", Approximate)]);
        assert_eq!(gaps(Ruby, "app.rb", remote, false), []);
        let of_tasks =
            ["asyncio tasks' slow downstreams", "callbacks that compute for long"].map(|it| (it, UnsupportedRuntime));
        assert_eq!(gaps(Python, "/lib/asyncio/runners.py", remote, false), of_tasks);
        assert_eq!(gaps(Go, "main.go", blocked, false), [("slow downstreams in Go", UnsupportedRuntime)]);
    }

    /// What `cpu` of such processes has checked, and what it has not.
    fn shown_by_cpu(processes: &[(Runtime, &str)]) -> [Vec<&'static str>; 2] {
        let target = |&(runtime, version): &(Runtime, &str)| Target {
            runtime: Some(runtime),
            version: Some(version.into()),
            ..Target::default()
        };
        let processes = processes.iter().map(target).collect();
        let checks = shown_by(Kind::Cpu, &Live { via: Via::Sidecar, processes, vitals: Ok(vec![]), captures: vec![] });
        [false, true]
            .map(|is_gap| checks.iter().filter(|it| it.obstacle.is_some() == is_gap).map(|it| it.what).collect())
    }

    #[test]
    fn each_runtime_says_what_no_capture_of_it_shows() {
        use Runtime::*;
        let collector = || vec!["garbage collection"];
        assert_eq!(shown_by_cpu(&[(Ruby, "2.7.2"), (Native, "")]), [collector(), vec![]]);
        assert_eq!(shown_by_cpu(&[(Node, "24.1.0")]), [collector(), vec!["slow downstreams in Node.js"]]);
        assert_eq!(shown_by_cpu(&[(Jvm, "17.0.9")]), [collector(), vec!["slow downstreams in Java"]]);
        assert_eq!(shown_by_cpu(&[(Native, "")]), [vec![], vec!["waits of native code"]]);
        let of_php = vec!["garbage collection in PHP", "waits for a PHP session"];
        assert_eq!(shown_by_cpu(&[(Php, "8.2.1")]), [vec![], of_php]);
        let of_old_ruby = vec!["garbage collection and the threads of Ruby before 2.7"];
        assert_eq!(shown_by_cpu(&[(Ruby, "2.6.10")]), [vec![], of_old_ruby]);
    }
}
