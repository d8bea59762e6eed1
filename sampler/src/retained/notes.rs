//! Words what a reader must know about a walk, and why there is none.

use std::time::Duration;

use podspy_api::text::{enumerate, one_line};
use podspy_api::{Code, Problem, Target};
use podspy_profile::amount;
use podspy_profile::retained::{NOT_HELD, NOT_WALKED, UNTOUCHED_BUFFERS};

use super::access::{self, NEGLIGIBLE_BYTES};
use super::walker::Stop;
use crate::os::platform::Platform;
use crate::process::detect;

/// A busy process always frees a few objects under the walk. A note needs this many, and this share of all.
const MIN_DANGLING: u64 = 100;
const MIN_DANGLING_SHARE: f64 = 0.02;
/// A note on growth during the walk needs this much, and half of the memory that no object explains.
const MIN_GROWTH_BYTES: u64 = 1 << 20;
/// Buffers that may be untouched get a note from this share of all objects on.
const MIN_UNPROBED_SHARE: f64 = 0.1;
pub const MAX_NAMED_ROOTS: usize = 3;
const MOVED: &str = "was cut short by a compaction of its heap";
const REMEDY_FOR_TIME: &str = "Name one process with pid, or raise the sidecar's CPU with podspy/resources.";
const REMEDY_FOR_MOVES: &str = "Capture again, or turn GC.auto_compact off.";

/// The figures of one walk.
pub struct Summary<'a> {
    pub target: &'a Target,
    pub elapsed: Duration,
    pub objects: u64,
    pub bytes: u64,
    /// The process's anonymous memory, in swap too, and the part of it that others share.
    pub anonymous_bytes: u64,
    pub shared_bytes: u64,
    /// What the process's anonymous memory grew by during the walk.
    pub grown_bytes: u64,
    /// What the process had to copy because it was read by the system call.
    pub copied_bytes: u64,
    pub stop: Option<Stop>,
    /// How many roots hold more than was counted, and the names of the largest.
    pub unfinished: (usize, Vec<String>),
    pub dangling: u64,
    pub has_skipped_swap: bool,
    /// The large buffers of which it is not known whether they were ever touched.
    pub unprobed_bytes: u64,
}

impl Summary<'_> {
    /// The frame for the memory that no counted object explains.
    pub fn rest_frame(&self) -> &'static str {
        if self.stop.is_some() || self.has_skipped_swap { NOT_WALKED } else { NOT_HELD }
    }

    /// Why the walk is not worth showing, if it is not.
    pub fn error(&self) -> Option<Problem> {
        if self.objects > self.dangling {
            return None;
        }
        self.stop_note().or_else(|| self.swap_note()).or_else(|| {
            let message = format!(
                "cannot walk the heap of {}: {} references led to no object, and {} to one. Capture again. If it \
                 repeats, docs/support.md lists the builds that podspy reads.",
                self.target, self.dangling, self.objects
            );
            Some(Problem::new(Code::SamplesDropped, message))
        })
    }

    pub fn notes(&self) -> Vec<Problem> {
        let notes = [
            self.stop_note(),
            self.swap_note(),
            self.dangling_note(),
            self.excess_note(),
            self.buffers_note(),
            self.growth_note(),
            self.copies_note(),
            self.sharing_note(),
            detect::platform(self.target.pid).and_then(Platform::note),
            Some(method_note()),
        ];
        notes.into_iter().flatten().collect()
    }

    fn stop_note(&self) -> Option<Problem> {
        let (cause, remedy) = match self.stop? {
            Stop::Time => ("ran out of time", REMEDY_FOR_TIME.into()),
            Stop::Memory => ("ran out of memory", "Raise the sidecar's memory with podspy/resources.".into()),
            Stop::Gone => ("ended with the process", "Capture earlier, as with a lower limit in a memory rule.".into()),
            Stop::Headroom => ("was stopped to spare the app's memory", access::remedy(self.target)),
            Stop::Moved => (MOVED, REMEDY_FOR_MOVES.into()),
        };
        let (count, largest) = &self.unfinished;
        let mut roots: Vec<_> = largest.iter().map(|name| one_line(name, 80)).collect();
        if *count > roots.len() {
            let more = count - roots.len();
            let other = if roots.is_empty() { "" } else { "other " };
            roots.push(format!("{more} {other}root{}", if more == 1 { "" } else { "s" }));
        }
        let unfinished = match count {
            0 => String::new(),
            _ => format!(" It had not finished {}, which may hold more than is shown.", enumerate(roots, "and")),
        };
        let message = format!(
            "the walk of {} {cause} after {:.1} s. It covered {} objects with {}, of the process's {}, and the rest is \
             {NOT_WALKED}.{unfinished} {remedy}",
            self.target,
            self.elapsed.as_secs_f64(),
            self.objects,
            size(self.bytes),
            size(self.anonymous_bytes),
        );
        Some(Problem::new(Code::PartialWalk, message))
    }

    fn swap_note(&self) -> Option<Problem> {
        let message = format!(
            "some objects of {} are in swap, where podspy leaves them. They and what they hold are in {NOT_WALKED}.",
            self.target
        );
        self.has_skipped_swap.then(|| Problem::new(Code::PartialWalk, message))
    }

    fn dangling_note(&self) -> Option<Problem> {
        let is_many = self.dangling >= MIN_DANGLING && self.dangling as f64 >= MIN_DANGLING_SHARE * self.objects as f64;
        let message = format!(
            "{} objects of {} were freed or moved before the walk reached them, beside {} that it counted. So holders \
             may be larger than is shown, and {} smaller. Capture again to compare.",
            self.dangling,
            self.target,
            self.objects,
            self.rest_frame()
        );
        is_many.then(|| Problem::new(Code::SamplesDropped, message))
    }

    fn excess_note(&self) -> Option<Problem> {
        let message = format!(
            "the objects of {} add up to {}, and it has only {} of anonymous memory. An object counts in full even if its \
             pages were never touched or are a file's, so podspy cannot tell how much is not held by objects.",
            self.target,
            size(self.bytes),
            size(self.anonymous_bytes)
        );
        (self.bytes > self.anonymous_bytes).then(|| Problem::new(Code::Approximate, message))
    }

    fn buffers_note(&self) -> Option<Problem> {
        (self.unprobed_bytes as f64 > MIN_UNPROBED_SHARE * self.bytes as f64).then(|| {
            let message = format!(
                "{} has {} in large buffers, and the sidecar may not ask which of its pages take memory. \
                 {UNTOUCHED_BUFFERS} {}",
                self.target,
                size(self.unprobed_bytes),
                access::remedy(self.target)
            );
            Problem::new(Code::Approximate, message)
        })
    }

    fn growth_note(&self) -> Option<Problem> {
        let rest_bytes = self.anonymous_bytes.saturating_sub(self.bytes);
        let is_much = self.grown_bytes >= MIN_GROWTH_BYTES.max(rest_bytes / 2);
        let message = format!(
            "{} grew by {} during its walk, so {} may be off by as much.",
            self.target,
            size(self.grown_bytes),
            self.rest_frame()
        );
        is_much.then(|| Problem::new(Code::Approximate, message))
    }

    fn copies_note(&self) -> Option<Problem> {
        (self.copied_bytes >= NEGLIGIBLE_BYTES).then(|| {
            let message = format!(
                "the walk made {} copy up to {} that it had shared, because the sidecar may not open its \
                 /proc/PID/mem. {}",
                self.target,
                size(self.copied_bytes),
                access::remedy(self.target)
            );
            Problem::new(Code::Approximate, message)
        })
    }

    /// It has no figure, so that it is said once for all the workers of a server.
    fn sharing_note(&self) -> Option<Problem> {
        let message = "forked processes share memory, which counts here once for each. So their sum is more than the \
                       container uses. Look at one with pid, or at each with by=pid.";
        (self.shared_bytes >= NEGLIGIBLE_BYTES).then(|| Problem::new(Code::Approximate, message))
    }
}

pub fn method_note() -> Problem {
    let message = "an object with several holders counts under the shortest path to it, so freeing one holder may free \
                   less. The app ran during the walk, which is no snapshot: what changes quickly may be miscounted.";
    Problem::new(Code::Approximate, message)
}

pub fn gone(target: &Target) -> Problem {
    let message = format!("{target} exited or ran another program before its heap was walked. Capture again.");
    Problem::new(Code::TargetExited, message)
}

pub fn no_time_for_roots(target: &Target, elapsed: Duration) -> Problem {
    let seconds = elapsed.as_secs_f64();
    let message =
        format!("the walk of {target} ran out of time after {seconds:.1} s, as it listed the roots. {REMEDY_FOR_TIME}");
    Problem::new(Code::PartialWalk, message)
}

pub fn moved(target: &Target) -> Problem {
    Problem::new(Code::PartialWalk, format!("the walk of {target} {MOVED}. {REMEDY_FOR_MOVES}"))
}

pub fn is_about_moves(problem: &Problem) -> bool {
    problem.code == Code::PartialWalk && problem.message.contains(MOVED)
}

pub fn unreadable(target: &Target, cause: &anyhow::Error) -> Problem {
    let version = target.version.as_deref().unwrap_or("unknown");
    let cause = one_line(format!("{cause:#}").trim_end_matches('.'), 300);
    let message = format!(
        "cannot walk the heap of {target}, version {version}: {cause}. docs/support.md lists the builds that podspy reads."
    );
    Problem::new(Code::UnsupportedRuntime, message)
}

pub fn too_little_memory(bytes: u64) -> Problem {
    let message = format!(
        "a walk of the heap does not fit in the {} that a job may take. Raise the sidecar's memory with podspy/resources.",
        size(bytes)
    );
    Problem::new(Code::OutOfMemory, message)
}

pub fn size(bytes: u64) -> String {
    amount(i64::try_from(bytes).unwrap_or(i64::MAX), "bytes")
}
