//! The step from a Go process's pprof to its next engine, and the words for it. Captures and history share both.
//!
//! A *miss* is the problem of a search that found no pprof. Its first sentence says what each port answered, and the
//! rest how to serve pprof.

use std::time::Duration;

use podspy_api::text::enumerate;
use podspy_api::{Code, Engine, Problem, Runtime, Settings};
use podspy_procinfo::perf;
use podspy_sampler::plan::{self, Assignment, DeadEnd, Fallback};

use super::asked::Subject;

/// A snapshot for history or a scraper may take this long. They come again and again, and other jobs wait meanwhile.
pub const UNATTENDED_TIME: Duration = Duration::from_secs(2);

/// What takes over if the subject serves no pprof.
pub fn after_pprof(subject: &Subject, settings: &Settings, bystanders: &[Runtime]) -> Result<Fallback, DeadEnd> {
    let asked = Assignment { process: subject.process.clone(), engine: subject.engine };
    plan::fallback(&asked, settings, bystanders, perf::is_asked_for())
}

/// Tells the reader of a result which way it was taken, and why.
pub fn note(miss: &Problem, fallback: Fallback) -> Problem {
    let way = match fallback {
        Fallback::Dump(_) => "read its memory",
        Fallback::Sample(_) => "sampled it by perf events",
    };
    Problem::new(Code::NoPprof, format!("{}. So podspy {way} instead.", cause_of(miss)))
}

/// Like [`note`], for a capture that has not been taken.
pub fn forecast(miss: &Problem, fallback: Fallback) -> Problem {
    let way = match fallback {
        Fallback::Dump(_) => "read its memory",
        Fallback::Sample(_) => "sample it by perf events",
    };
    Problem::new(Code::NoPprof, format!("{}. So podspy would {way} instead.", cause_of(miss)))
}

/// The problem of a process that no engine can take over.
pub fn dead_end(miss: &Problem, dead_end: &DeadEnd, settings: &Settings) -> Problem {
    let addition = match dead_end {
        DeadEnd::Unreadable(problem) => return failure(miss, problem.clone()),
        DeadEnd::PerfNotAskedFor => format!(
            "Without pprof, {} Without either, take kind=wall or kind=goroutine to see where it waits.",
            perf::not_asked_for()
        ),
        DeadEnd::Bystander => "Without pprof, take kind=goroutine for its stacks.".to_owned(),
        DeadEnd::NoOtherEngine if settings.debug.is_some() => {
            "Only pprof makes Go's text dumps. Without it, leave out debug and read the result with format=text.".into()
        }
        DeadEnd::NoOtherEngine => {
            let abilities = Engine::GoMemory.abilities();
            let kinds = abilities.kinds.iter().filter(|kind| !abilities.aliases.contains(kind));
            format!("Only pprof gives kind={}. Without it, take {}.", settings.kind, enumerate(kinds, "or"))
        }
    };
    Problem::new(miss.code, format!("{miss} {addition}"))
}

/// The problem of a process whose next engine has failed too. It has both causes if either could be mended.
pub fn failure(miss: &Problem, problem: Problem) -> Problem {
    match problem.code {
        Code::NoPrivilege | Code::UnsupportedRuntime | Code::NoPerf => {
            Problem::new(miss.code, format!("{miss} The way without pprof is closed too: {problem}"))
        }
        _ => problem,
    }
}

/// Marks a miss as one that is remembered, in the sentence that a note repeats.
pub fn remembered(miss: &Problem) -> Problem {
    let (cause, remedy) = miss.message.split_at(cause_of(miss).len());
    Problem::new(miss.code, format!("{cause} (from an earlier search){remedy} Capture it alone to search now."))
}

fn cause_of(miss: &Problem) -> &str {
    miss.message.split_once(". ").map_or(miss.message.trim_end_matches('.'), |(cause, _)| cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_has_what_the_ports_answered_and_a_failure_both_remedies() {
        let miss = Problem::new(Code::NoPprof, "pid 7 has none: 127.0.0.1:80 answers 401 Unauthorized. Serve it.");
        assert_eq!(
            note(&remembered(&miss), Fallback::Dump(Engine::GoMemory)).message,
            "pid 7 has none: 127.0.0.1:80 answers 401 Unauthorized (from an earlier search). So podspy read its memory \
             instead."
        );
        let both = failure(&miss, Problem::new(Code::NoPrivilege, "cannot read pid 7. Allow it."));
        assert!(
            both.code == Code::NoPprof && both.message.contains("Serve it.") && both.message.ends_with("Allow it.")
        );
        assert_eq!(failure(&miss, Problem::new(Code::ProfilingOff, "")).code, Code::ProfilingOff);
    }
}
