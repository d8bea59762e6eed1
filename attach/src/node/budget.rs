//! Decides whether an app can afford a recording. To start V8's CPU profiler, a thread stops and walks its whole heap.
//! To hand over its allocations, it stops and collects all of its garbage.

use std::time::Duration;

use podspy_api::{Code, Kind, Problem, Target};
use podspy_procinfo::cgroup::Usage;
use podspy_profile::{mebibytes, millicores, percent};
use serde::Deserialize;

const MIB: u64 = 1 << 20;
/// The CPU time of a start. A heap full of functions took 4.5 ms for each MiB, and one full of data under 3.
const BASE_STALL: Duration = Duration::from_millis(20);
const STALL_PER_MIB: Duration = Duration::from_millis(5);
/// A collection of small objects took 1 to 1.9 ms for each MiB.
const COLLECTION_PER_MIB: Duration = Duration::from_millis(2);
/// The longest stall for an app that has no probe. Its clients have timeouts too.
const MAX_STALL: Duration = Duration::from_secs(5);
/// The longest stall however long the probes wait. podspy itself waits only half as long again for the answer.
pub const MAX_PROBED_STALL: Duration = Duration::from_secs(10);
/// A recording and its answer take up to this much memory.
const RECORDING_BYTES: u64 = 32 * MIB;
/// A recording ends early once the container has less room than the first of these. With less than the second, in the
/// container or on the heap, it is dropped unread.
const BYTES_TO_GO_ON: u64 = 24 * MIB;
const BYTES_TO_FETCH: u64 = 16 * MIB;
/// The CPU profiler also describes every function, in nearly as much memory as the function has on the heap.
const MAX_CODE_BYTES: u64 = 96 * MIB;

/// The JavaScript heap of one thread. The limit is that of its old generation.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Heap {
    used_bytes: u64,
    limit_bytes: u64,
}

impl Heap {
    fn require_free(self, target: &Target, needed: u64) -> Result<(), Problem> {
        if self.limit_bytes.saturating_sub(self.used_bytes) >= needed {
            return Ok(());
        }
        let message = format!(
            "{target} uses {} of its heap's limit of {}, and a profile passes through that heap. Raise \
             --max-old-space-size, or take kind=threads.",
            mebibytes(self.used_bytes),
            mebibytes(self.limit_bytes)
        );
        Err(Problem::new(Code::NoHeadroom, message))
    }
}

/// What the app's container can spare.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    probe_timeout: Option<Duration>,
    cores: Option<f64>,
    /// The share of a core that the main thread gets when it wants one, if that has been seen.
    share_of_core: Option<f64>,
    free_bytes: Option<u64>,
}

impl Budget {
    pub fn of(pid: u32, probe_timeout: Option<Duration>) -> Self {
        let usage = Usage::of_process(pid).unwrap_or_default();
        // The kernel drops cached files before it kills.
        let used = usage.memory_bytes.saturating_sub(usage.cache_bytes);
        let free_bytes = usage.limits.memory_bytes.map(|limit| limit.saturating_sub(used));
        Self { probe_timeout, cores: usage.limits.cores, share_of_core: None, free_bytes }
    }

    pub fn with_share_of_core(self, share_of_core: Option<f64>) -> Self {
        Self { share_of_core, ..self }
    }

    /// Fails unless there is room for any recording at all. This can be told before the app is asked anything.
    pub fn require_room(self, target: &Target) -> Result<(), Problem> {
        self.require_memory(target, RECORDING_BYTES)
    }

    /// Fails unless the threads with these heaps can all record. The first is the main thread's.
    pub fn admit(self, target: &Target, kind: Kind, heaps: &[Heap]) -> Result<(), Problem> {
        heaps.first().map_or(Ok(()), |main| main.require_free(target, RECORDING_BYTES))?;
        self.require_short_stall(target, kind, heaps)?;
        if kind != Kind::Cpu {
            return self.require_room(target);
        }
        let code_bytes: u64 = heaps.iter().map(|heap| heap.used_bytes.min(MAX_CODE_BYTES)).sum();
        self.require_memory(target, RECORDING_BYTES + code_bytes)
    }

    pub fn require_to_go_on(self, target: &Target) -> Result<(), Problem> {
        self.require_memory(target, BYTES_TO_GO_ON)
    }

    /// A leaking app may have used up its room since the recording began.
    pub fn require_to_fetch(self, target: &Target, kind: Kind, main: Heap) -> Result<(), Problem> {
        main.require_free(target, BYTES_TO_FETCH)?;
        if kind == Kind::Allocs {
            self.require_short_stall(target, kind, &[main])?;
        }
        self.require_memory(target, BYTES_TO_FETCH)
    }

    fn require_memory(self, target: &Target, needed: u64) -> Result<(), Problem> {
        let Some(free) = self.free_bytes.filter(|&free| free < needed) else { return Ok(()) };
        let message = format!(
            "the container of {target} has {} left under its memory limit, and Node's profiler may take {}. Raise the \
             limit, or take kind=threads.",
            mebibytes(free),
            mebibytes(needed)
        );
        Err(Problem::new(Code::NoHeadroom, message))
    }

    /// The threads start one after another, so the largest heap decides.
    fn require_short_stall(self, target: &Target, kind: Kind, heaps: &[Heap]) -> Result<(), Problem> {
        let bytes = heaps.iter().map(|heap| heap.used_bytes).max().unwrap_or(0);
        let cores = self.cores.filter(|&cores| cores < 1.0);
        let share = self.share_of_core.filter(|&share| share < cores.unwrap_or(1.0));
        let (step, per_mebibyte) = match kind {
            Kind::Cpu => ("starting the CPU profiler", STALL_PER_MIB),
            _ => ("fetching its allocations", COLLECTION_PER_MIB),
        };
        let cpu_seconds = BASE_STALL.as_secs_f64() + per_mebibyte.as_secs_f64() * (bytes / MIB) as f64;
        let stall = cpu_seconds / share.or(cores).unwrap_or(1.0).max(0.001);
        let longest = if self.probe_timeout.is_some() { MAX_PROBED_STALL } else { MAX_STALL };
        if stall <= self.probe_timeout.unwrap_or(longest).min(longest).as_secs_f64() {
            return Ok(());
        }
        let limit = match (share, cores) {
            (Some(share), _) => format!(" with the {} of a core that it gets now", percent(share)),
            (None, Some(cores)) => format!(" under its CPU limit of {}", millicores(cores)),
            (None, None) => String::new(),
        };
        let (allowed, remedy) = match self.probe_timeout.filter(|_| stall <= longest.as_secs_f64()) {
            Some(timeout) => (
                format!("a probe waits only {} s", timeout.as_secs_f64()),
                format!("Raise each probe's timeoutSeconds to {}", stall.ceil()),
            ),
            None => {
                (format!("podspy allows {} s", longest.as_secs()), "Capture it while its heap is smaller".to_owned())
            }
        };
        let message = format!(
            "{target} has a heap of {}, so {step} could stop it for {stall:.1} s{limit}, and {allowed}. {remedy}, or \
             take kind=threads, which has no such stall.",
            mebibytes(bytes)
        );
        Err(Problem::new(Code::ProbeTooTight, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(budget: Budget, kind: Kind, used_mebibytes: u64) -> Option<Code> {
        let heap = Heap { used_bytes: used_mebibytes * MIB, limit_bytes: 2048 * MIB };
        budget.admit(&Target::default(), kind, &[heap]).err().map(|problem| problem.code)
    }

    #[test]
    fn a_cpu_limit_stretches_the_stall_that_a_probe_must_outlast() {
        let probed = Budget { probe_timeout: Some(Duration::from_secs(1)), ..Budget::default() };
        assert_eq!(verdict(probed, Kind::Cpu, 150), None);
        assert_eq!(verdict(probed, Kind::Cpu, 250), Some(Code::ProbeTooTight));
        assert_eq!(verdict(Budget { cores: Some(0.5), ..probed }, Kind::Cpu, 150), Some(Code::ProbeTooTight));
        assert_eq!(verdict(Budget { cores: Some(4.0), ..probed }, Kind::Cpu, 250), Some(Code::ProbeTooTight));
        assert_eq!(verdict(probed.with_share_of_core(Some(0.25)), Kind::Cpu, 50), Some(Code::ProbeTooTight));
        assert_eq!([450, 550].map(|it| verdict(probed, Kind::Allocs, it)), [None, Some(Code::ProbeTooTight)]);
        assert_eq!([900, 1100].map(|it| verdict(Budget::default(), Kind::Cpu, it)), [None, Some(Code::ProbeTooTight)]);
    }

    #[test]
    fn allocations_are_dropped_unread_if_the_heap_has_outgrown_the_probe() {
        let probed = Budget { probe_timeout: Some(Duration::from_secs(1)), ..Budget::default() };
        let grown = Heap { used_bytes: 550 * MIB, limit_bytes: 2048 * MIB };
        let is_fetched = |kind| probed.require_to_fetch(&Target::default(), kind, grown).is_ok();
        assert_eq!([Kind::Cpu, Kind::Allocs].map(is_fetched), [true, false]);
    }

    #[test]
    fn a_patient_probe_allows_no_stall_that_podspy_would_not_wait_out() {
        let patient = Budget { probe_timeout: Some(Duration::from_secs(60)), cores: Some(0.1), ..Budget::default() };
        assert_eq!([150, 400].map(|it| verdict(patient, Kind::Cpu, it)), [None, Some(Code::ProbeTooTight)]);
    }

    #[test]
    fn a_recording_needs_room_in_the_container_and_on_the_heap() {
        let with_free = |mebibytes| Budget { free_bytes: Some(mebibytes * MIB), ..Budget::default() };
        assert_eq!([20, 60].map(|it| verdict(with_free(it), Kind::Allocs, 50)), [Some(Code::NoHeadroom), None]);
        assert_eq!([60, 90].map(|it| verdict(with_free(it), Kind::Cpu, 50)), [Some(Code::NoHeadroom), None]);
        assert_eq!(verdict(Budget::default(), Kind::Allocs, 2030), Some(Code::NoHeadroom));
    }

    #[test]
    fn a_container_that_fills_up_ends_a_recording_while_it_can_still_be_fetched() {
        let (target, heap) = (&Target::default(), Heap { used_bytes: 0, limit_bytes: 2048 * MIB });
        let verdicts = [30, 20, 10].map(|mebibytes| {
            let budget = Budget { free_bytes: Some(mebibytes * MIB), ..Budget::default() };
            (budget.require_to_go_on(target).is_ok(), budget.require_to_fetch(target, Kind::Cpu, heap).is_ok())
        });
        assert_eq!(verdicts, [(true, true), (false, true), (false, false)]);
    }
}
