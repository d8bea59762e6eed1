//! What the reader of a profile from Go must be told.

use podspy_api::{Code, Kind, Problem, Settings};

/// How the user writes a setting, so that a message can name it in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// As on the plugin's command line: `--kind heap`.
    Flag,
    /// As in an annotation or a query string: `kind=heap`.
    Key,
}

impl Spelling {
    fn name(self, key: &str) -> String {
        match self {
            Self::Flag => format!("--{key}"),
            Self::Key => key.to_owned(),
        }
    }

    fn setting(self, key: &str, value: &str) -> String {
        match self {
            Self::Flag => format!("--{key} {value}"),
            Self::Key => format!("{key}={value}"),
        }
    }
}

/// The notes that follow from the settings alone: that the result is a delta, and which settings had no effect.
pub fn of_settings(settings: &Settings, spelling: Spelling) -> Vec<Problem> {
    let mut notes = Vec::new();
    if let Some(delta) = settings.delta_note() {
        notes.push(Problem::new(Code::Approximate, delta));
    }
    if settings.gc && settings.seconds.is_some() {
        let message = format!(
            "Go collects no garbage for a delta, so {} had no effect. For the heap just after a collection, leave out \
             the duration.",
            spelling.name("gc")
        );
        notes.push(Problem::new(Code::Approximate, message));
    }
    if settings.rate.is_some() {
        let message = format!("Go samples at its own rate, so {} does not apply to it.", spelling.name("rate"));
        notes.push(Problem::new(Code::Approximate, message));
    }
    notes
}

/// Fails with [`Code::Idle`] if there are no samples, since Go answers an idle capture with an empty profile.
pub fn require_samples(samples: u64, settings: &Settings, spelling: Spelling) -> Result<(), Problem> {
    if samples > 0 {
        return Ok(());
    }
    let message = if settings.kind == Kind::Cpu {
        format!(
            "the app was idle: Go took no CPU sample. Capture under load or for longer, or take {} to see where it \
             waits.",
            spelling.setting("kind", "goroutine")
        )
    } else if settings.kind == Kind::Goroutineleak && settings.seconds.is_none() {
        format!(
            "Go found no leaked goroutine. It finds only those that wait for a channel or a lock which no other code \
             can reach, so take {} to see the rest.",
            spelling.setting("kind", "goroutine")
        )
    } else {
        let remedy = settings.delta_note().unwrap_or_else(|| "Capture under load, or for longer.".to_owned());
        format!("Go's {} profile is empty: nothing of the kind was recorded. {remedy}", settings.kind)
    };
    Err(Problem::new(Code::Idle, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(settings: &str, spelling: Spelling) -> Vec<String> {
        of_settings(&settings.parse().unwrap(), spelling).into_iter().map(|note| note.message).collect()
    }

    #[test]
    fn a_delta_and_an_unused_rate_are_noted_in_the_users_spelling() {
        assert!(messages("cpu", Spelling::Key).is_empty());
        assert!(messages("heap,5s", Spelling::Key)[0].contains("only what changed in 5 s"));
        assert!(messages("cpu,rate=50", Spelling::Key)[0].contains("so rate does not apply"));
        assert!(messages("cpu,rate=50", Spelling::Flag)[0].contains("so --rate does not apply"));
    }

    #[test]
    fn gc_is_said_to_have_had_no_effect_on_a_delta() {
        assert!(messages("heap,gc=true", Spelling::Key).is_empty());
        assert!(messages("heap,gc=true,5s", Spelling::Key)[1].contains("so gc had no effect"));
        assert!(messages("heap,gc=true,5s", Spelling::Flag)[1].contains("so --gc had no effect"));
    }

    #[test]
    fn an_empty_profile_is_idle_with_a_remedy_for_its_kind() {
        let check = |samples, settings: &str| require_samples(samples, &settings.parse().unwrap(), Spelling::Flag);
        assert_eq!(check(1, "cpu"), Ok(()));
        for (settings, remedy) in [("cpu", "--kind goroutine"), ("heap,5s", "leave out the duration"), ("heap", "load")]
        {
            let problem = check(0, settings).unwrap_err();
            assert!(problem.code == Code::Idle && problem.message.contains(remedy), "{problem}");
        }
    }
}
