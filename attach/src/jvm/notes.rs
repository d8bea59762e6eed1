//! What a capture by JFR has cost the app, and what its picture is known to miss.

use std::time::Duration;

use podspy_api::{Code, Problem};
use podspy_profile::{amount, mebibytes, percent};

use super::events::PART;
use super::weights::{Coverage, NOT_SAMPLED};

/// Before this release, JFR's first start redefines classes in a way that discards all compiled code (JDK-8324241).
const FIRST_TO_KEEP_COMPILED_CODE: u32 = 23;
/// A smaller share of unsampled time changes no conclusion.
const NOTABLE_SHARE: f64 = 0.05;

pub struct Cost {
    pub release: u32,
    pub is_first_start: bool,
    pub is_beside_another: bool,
    pub start_time: Duration,
    /// The CPU time of JFR's threads and of the attach listener.
    pub cpu_time: Duration,
    /// How much the JVM grew while JFR started.
    pub grown_bytes: u64,
}

impl Cost {
    pub fn note(&self) -> Problem {
        let mut message = format!(
            "JFR took {} to start, and its threads used {} of the app's CPU time.",
            time(self.start_time),
            time(self.cpu_time)
        );
        if self.is_first_start {
            message += &format!(
                " This was its first start, which paused the app briefly and added {} of memory that stays.",
                mebibytes(self.grown_bytes)
            );
            if self.release < FIRST_TO_KEEP_COMPILED_CODE {
                message += &format!(
                    " On Java {} that also discards all compiled code, unless an agent was loaded at start-up. The app \
                     is slower until it has compiled it again, and this capture shows it so. A later one does not.",
                    self.release
                );
            }
        }
        if self.is_beside_another {
            message += " The app's own recording goes on with its own rates, and also gets any events that it lacked \
                        and this capture needed.";
        }
        Problem::new(Code::CostToApp, message)
    }
}

/// `flags` is the reply to `VM.flags`.
pub fn on_cpu(Coverage { sampled, not_sampled }: Coverage, flags: &str) -> Vec<Problem> {
    let mut notes = Vec::new();
    let share = not_sampled.div_duration_f64(sampled + not_sampled);
    if share >= NOTABLE_SHARE {
        notes.push(format!(
            "{} of the CPU time of the app's threads ({} of {}) is {NOT_SAMPLED}. JFR sees no native code, no system call and few \
             of the JVM's stubs, such as arraycopy and hashing, and it falls behind when threads wait for a CPU. The \
             code that used this time may be missing altogether.",
            percent(share), time(not_sampled), time(sampled + not_sampled)
        ));
    }
    if !sampled.is_zero() && !flags.contains("-XX:+DebugNonSafepoints") {
        notes.push(
            "the innermost frames may be wrong, since time in an inlined method goes to code near it. The outer frames \
             are right. Start the JVM with -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints to mend that."
                .to_owned(),
        );
    }
    notes.into_iter().map(|message| Problem::new(Code::Approximate, message)).collect()
}

pub fn on_allocations(samples: i64, is_throttled: bool) -> Problem {
    let method = if is_throttled {
        format!(
            "each of which stands for what its thread allocated since the one before. A thread's first sample in every \
             {} s would reach back to its start, so it counts for nothing, and threads that allocate rarely are too narrow. \
             Of virtual threads, the heaviest sample for each carrier is taken for that, which may hide one large allocation",
            PART.as_secs()
        )
    } else {
        "each of which stands for the whole buffer that its thread then took".to_owned()
    };
    let message = format!(
        "this is what was allocated during the capture, and not what is still in use. It is estimated from {samples} of \
         JFR's samples, {method}."
    );
    Problem::new(Code::Approximate, message)
}

pub fn on_waits(threshold: Duration) -> Problem {
    let message = format!(
        "this has the stacks that waited for a monitor or a lock, and not those that held it. It lacks waits under {}, \
         and those that began before the capture or had not ended by its end. For a deadlock, take kind=threads.",
        time(threshold)
    );
    Problem::new(Code::Approximate, message)
}

fn time(duration: Duration) -> String {
    amount(duration.as_nanos() as i64, "nanoseconds")
}
