//! Says what is wrong with the app, by pure rules over its containers' vitals and its stacks.
//!
//! A rule that lacks evidence finds nothing. `docs/findings.md` gives each threshold and its reason.

mod cpu;
pub mod deadlock;
mod downstream;
mod event_loop;
mod evidence;
mod goroutines;
mod holder;
mod interpreter;
mod memory;
mod stuck;
mod unmoved;
pub(crate) mod words;

use podspy_api::{Finding, FindingCode, Kind, Target, Vitals};

use self::evidence::Evidence;
pub use self::holder::what_a_walk_found;
pub use self::memory::NEXT_STEP as NEXT_STEP_FOR_MEMORY;
pub use self::unmoved::MIN_SECONDS as MIN_STUCK_SECONDS;
use crate::Profile;

/// Returns the message of its finding, if it has one.
type Rule = fn(&Evidence<'_>) -> Option<String>;

const RULES: [(FindingCode, Rule); 10] = [
    (FindingCode::OomKilled, memory::oom_killed),
    (FindingCode::MemoryNearLimit, memory::near_limit),
    (FindingCode::MemoryGrowing, memory::growing),
    (FindingCode::CpuThrottled, cpu::throttled),
    (FindingCode::NodeContended, cpu::node_contended),
    (FindingCode::GcHeavy, interpreter::gc_heavy),
    (FindingCode::LockContended, interpreter::lock_contended),
    (FindingCode::LoopBlocked, event_loop::blocked),
    (FindingCode::ThreadsStuck, stuck::threads_stuck),
    (FindingCode::SlowDownstream, downstream::slow),
];

/// What is wrong with one pod, most important first. A healthy pod has no findings.
///
/// The vitals and the profiles should be of about the same time. Several thread dumps may be given, in any order.
/// `targets` are the processes that the profiles are of, as far as those are known.
pub fn findings(vitals: &[Vitals], profiles: &[(Kind, &Profile)], targets: &[Target]) -> Vec<Finding> {
    let mut ranked = Vec::new();
    for evidence in Evidence::by_container(vitals, profiles, targets) {
        let found: Vec<_> = RULES.iter().filter_map(|(code, rule)| Some((*code, rule(&evidence)?))).collect();
        let codes: Vec<_> = found.iter().map(|(code, _)| *code).collect();
        for (code, message) in found {
            let container = evidence.container.map(str::to_owned);
            ranked.push((rank(code, &codes), Finding { code, container, message }));
        }
    }
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, finding)| finding).collect()
}

/// Whether one profile of this kind can give a finding that the vitals alone do not.
pub fn shows_findings(kind: Kind) -> bool {
    matches!(kind, Kind::Cpu | Kind::Wall | Kind::Threads)
}

/// Whether goroutines queue for a mutex in a program that is too busy for the rules to tell if they are stuck.
pub fn may_hide_stuck_goroutines(vitals: &[Vitals], profiles: &[(Kind, &Profile)], targets: &[Target]) -> bool {
    Evidence::by_container(vitals, profiles, targets).iter().any(stuck::may_hide_stuck_goroutines)
}

/// What has killed or stopped the app comes first, and a cause comes before its symptoms.
///
/// `all` are the codes that were found in the same container.
fn rank(code: FindingCode, all: &[FindingCode]) -> u8 {
    use FindingCode::*;
    match code {
        OomKilled => 0,
        // Threads queue for a lock whose holder waits for the downstream.
        SlowDownstream if all.contains(&ThreadsStuck) => 1,
        ThreadsStuck => 2,
        // It is about to be killed, or it collects garbage because it has no room.
        MemoryNearLimit if all.contains(&MemoryGrowing) || all.contains(&GcHeavy) => 3,
        // A thread that is denied a CPU keeps its locks for longer.
        CpuThrottled => 4,
        NodeContended => 5,
        LoopBlocked => 6,
        // The collector holds the interpreter's lock.
        GcHeavy => 7,
        LockContended => 8,
        SlowDownstream => 9,
        // Memory that is high and steady makes nothing slow.
        MemoryNearLimit => 10,
        MemoryGrowing => 11,
        CrashLoop | NotRunning | Restarted | NotReady | Unknown => 12,
    }
}
