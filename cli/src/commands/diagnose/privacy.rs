//! Keeps secrets out of a diagnosis, which is made to be passed on.
//!
//! The first defence is what a report is never given: commands, arguments, the environment, labels, annotations and
//! termination messages. This file removes the app's own text from the two things that it is given.

use podspy_api::{Code, Problem};
use podspy_profile::retained::CLASS;
use podspy_profile::{Profile, ValueType, deadlock};

/// The values of these labels come from the kernel and from podspy. An app names its threads, and labels Go's samples.
const SAFE_LABELS: [&str; 5] = ["container", "pid", "tid", "state", "remote"];

pub fn without_free_text(mut profile: Profile) -> Profile {
    let is_walk = profile.sample_types().iter().any(ValueType::is_retained);
    profile.retain_labels(|key| SAFE_LABELS.contains(&key) || (is_walk && key == CLASS));
    profile.comments.clear();
    profile
}

/// With this label, the finding of a deadlock would name its threads.
pub fn without_lock_holders(mut profile: Profile) -> Profile {
    if profile.require_label(deadlock::HELD_BY).is_ok() {
        profile.retain_labels(|key| key != deadlock::HELD_BY);
    }
    profile
}

/// A failure of Go's pprof quotes the app's answer, which may be any page.
pub fn without_quotations(problem: &Problem) -> Problem {
    let quotation =
        problem.message.split_once(": \"").and_then(|(before, rest)| Some((before, rest.rsplit_once('"')?.1)));
    match quotation {
        Some((before, after)) if problem.code != Code::Forbidden => {
            Problem::new(problem.code, format!("{before}{after}"))
        }
        _ => problem.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_app_answered_is_cut_from_a_failure() {
        let failure =
            Problem::new(Code::PprofFailed, r#"pprof answered 500: "bad "DSN": pg://a:s3cret@db". Check it."#);
        assert_eq!(without_quotations(&failure).message, "pprof answered 500. Check it.");
    }
}
