//! Which samples are shown, by their threads' state and their labels.

use std::collections::BTreeSet;
use std::str::FromStr;

use podspy_api::text::{enumerate, quote, tidy};
use podspy_api::{Code, Problem};
use serde::{Deserialize, Serialize};

use crate::Profile;

/// So many values of a label are named when none matches.
const MAX_SUGGESTIONS: usize = 12;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// [`Profile::remove_idle`] says which threads are idle.
    pub without_idle: bool,
    /// A sample must match them all.
    pub labels: Vec<LabelFilter>,
}

/// Matches a label whose value is `pattern`, in any case. A `*` in the pattern stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelFilter {
    pub key: String,
    pub pattern: String,
}

/// Takes `KEY=PATTERN`.
impl FromStr for LabelFilter {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        match text.split_once('=').map(|(key, pattern)| (tidy(key), tidy(pattern))) {
            Some((key, pattern)) if !key.is_empty() && !pattern.is_empty() => Ok(Self::new(key, pattern)),
            _ => Err(Problem::bad_setting(format!("{} names no label and value. Write pod=web-0.", quote(text)))),
        }
    }
}

impl LabelFilter {
    pub fn new(key: &str, pattern: &str) -> Self {
        Self { key: key.to_owned(), pattern: tidy(pattern).to_owned() }
    }

    fn matches(&self, value: &str) -> bool {
        let (pattern, value) = (self.pattern.to_lowercase(), value.to_lowercase());
        let Some((head, others)) = pattern.split_once('*') else { return pattern == value };
        let (middle, tail) = others.rsplit_once('*').unwrap_or(("", others));
        let inside = value.strip_prefix(head).and_then(|rest| rest.strip_suffix(tail));
        let after_each =
            |inside| middle.split('*').try_fold(inside, |rest: &str, piece| Some(rest.split_once(piece)?.1));
        inside.and_then(after_each).is_some()
    }
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        !self.without_idle && self.labels.is_empty()
    }

    /// The PID that it names. A JFR recording can be chosen by that, and cannot be filtered.
    pub fn pid_of_recording(&self) -> Result<Option<u32>, Problem> {
        let refusal = || Problem::bad_setting("a JFR recording is given whole. Leave out every filter but one by pid.");
        match &self.labels[..] {
            _ if self.without_idle => Err(refusal()),
            [] => Ok(None),
            [only] if only.key == "pid" => only.pattern.parse().map(Some).map_err(|_| refusal()),
            _ => Err(refusal()),
        }
    }

    /// Says what is left out, a line each.
    pub fn notes(&self) -> Vec<String> {
        let idle = "Note: Idle threads are left out: those that were blocked outside the app's own code.";
        let of_labels =
            self.labels.iter().map(|it| format!("Note: Only samples with {}={} are shown.", it.key, it.pattern));
        self.without_idle.then(|| idle.to_owned()).into_iter().chain(of_labels).collect()
    }

    /// Fails if nothing is left, and then says what could have been asked for.
    pub fn apply(&self, profile: &mut Profile) -> Result<(), Problem> {
        self.apply_to_all(&mut [profile])
    }

    /// Each profile must have the labels, but it is enough that one of them has samples left.
    pub(crate) fn apply_to_all(&self, profiles: &mut [&mut Profile]) -> Result<(), Problem> {
        let is_empty =
            |profile: &Profile| profile.samples().all(|sample| sample.values.iter().all(|&value| value == 0));
        for filter in &self.labels {
            let mut values = BTreeSet::new();
            for profile in profiles.iter_mut().filter(|profile| !is_empty(profile)) {
                profile.require_label(&filter.key).map_err(|error| Problem::bad_setting(format!("{error}.")))?;
                values.extend(profile.label_values(&filter.key));
                profile.retain_labelled(&filter.key, |value| filter.matches(value));
            }
            if profiles.iter().all(|profile| is_empty(profile)) {
                let known = enumerate(values.iter().take(MAX_SUGGESTIONS).map(|value| quote(value)), "or");
                let (key, pattern) = (&filter.key, quote(&filter.pattern));
                let message = format!("no sample has the {key} {pattern}. Use {known}. A * stands for any text.");
                return Err(Problem::bad_setting(message));
            }
        }
        if self.without_idle {
            profiles.iter_mut().for_each(|profile| profile.remove_idle());
            if profiles.iter().all(|profile| is_empty(profile)) {
                let message =
                    "every thread was idle: blocked, outside the app's own code. Keep idle threads to see where.";
                return Err(Problem::new(Code::Idle, message));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::LabelFilter;

    #[test]
    fn a_pattern_is_a_whole_value_in_which_a_star_is_any_text() {
        for (pattern, value, matches) in [
            ("web-1", "web-1", true),
            ("web-1", "web-10", false),
            ("Blocked*", "blocked with no timeout", true),
            ("*gvl", "waiting for the GVL", true),
            ("puma*tp*1", "puma srv tp 001", true),
            ("a*a", "a", false),
        ] {
            assert_eq!(LabelFilter::new("key", pattern).matches(value), matches, "{pattern} {value}");
        }
    }
}
