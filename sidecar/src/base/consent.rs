//! Whether a capture may attach to Node.js or a JVM.

use std::{env, fs};

use podspy_api::rules::{Condition, Rules};
use podspy_api::text::parse_switch;
use podspy_api::{Problem, Trigger, attach, downward, keys, layout};

use super::config;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consent {
    Given,
    Lacking,
    /// No opt-in would help. It holds the sentences that say so.
    Impossible(String),
}

/// What the pod says, whatever the capture.
#[derive(Default)]
struct Policy {
    is_annotated: bool,
    /// Why nothing may attach, as a clause that follows "because".
    prohibition: Option<String>,
}

impl Consent {
    /// `setting` is the capture's own `attach`.
    pub fn of(setting: Option<bool>, trigger: &Trigger) -> Self {
        Self::decide(setting, trigger, Policy::current())
    }

    /// Has a problem of [`attach::not_opted_in`] offer the opt-in only where that would help.
    pub fn reword(&self, problem: Problem) -> Problem {
        match self {
            Self::Impossible(remedy) => attach::with_remedy(problem, remedy),
            Self::Given | Self::Lacking => problem,
        }
    }

    fn decide(setting: Option<bool>, trigger: &Trigger, policy: Policy) -> Self {
        let never = |who| Self::Impossible(format!("{who} never attach. Take a capture with attach=true."));
        match (policy.prohibition, trigger) {
            (Some(reason), _) => Self::Impossible(format!("This sidecar may not attach, because {reason}.")),
            (None, Trigger::Scrape) => never("Scrapes"),
            (None, Trigger::Rule { rule, .. }) if !may_attach(rule) => never("The rules memory> and exit"),
            _ if setting.unwrap_or(policy.is_annotated) => Self::Given,
            _ => Self::Lacking,
        }
    }
}

/// A runtime answers with the app's own memory, so `memory>` could cause the kill that it was meant to explain.
fn may_attach(rule: &str) -> bool {
    let is_harmless = |condition| matches!(condition, Condition::Cpu(_) | Condition::Throttled(_) | Condition::Start);
    rule.parse::<Rules>().is_ok_and(|parsed| parsed.rules.iter().all(|rule| is_harmless(rule.condition)))
}

impl Policy {
    /// The annotation is read anew each time, so that removing it has effect at once.
    fn current() -> Self {
        let file = fs::read(config::pod_info_dir().join(layout::ANNOTATIONS_FILE)).unwrap_or_default();
        let own = downward::parse(&String::from_utf8_lossy(&file)).remove(keys::ATTACH);
        let value = own.or_else(|| env::var(layout::ENV_ATTACH).ok());
        Self {
            // A mistyped "false" must not fall back on a default that allows it.
            is_annotated: value.is_some_and(|value| parse_switch(keys::ATTACH, &value).unwrap_or(false)),
            prohibition: config::setting(layout::ENV_NO_ATTACH),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn annotated() -> Policy {
        Policy { is_annotated: true, prohibition: None }
    }

    #[test]
    fn the_setting_wins_over_the_annotation_and_the_chart_over_both() {
        for trigger in [Trigger::Http, Trigger::Pprof, Trigger::Annotation { by: None }] {
            assert_eq!(Consent::decide(None, &trigger, Policy::default()), Consent::Lacking);
            assert_eq!(Consent::decide(Some(true), &trigger, Policy::default()), Consent::Given);
            assert_eq!(Consent::decide(None, &trigger, annotated()), Consent::Given);
            assert_eq!(Consent::decide(Some(false), &trigger, annotated()), Consent::Lacking);
            let forbidden = Policy { prohibition: Some("the chart says so".into()), ..annotated() };
            assert!(matches!(Consent::decide(Some(true), &trigger, forbidden), Consent::Impossible(_)));
        }
    }

    #[test]
    fn scrapes_and_the_rules_of_memory_and_exits_never_attach() {
        let by = |rule: &str| Trigger::Rule { rule: rule.into(), container: String::new(), cause: String::new() };
        for trigger in [Trigger::Scrape, by("memory>90%"), by("exit"), by("a newer rule")] {
            assert!(
                matches!(Consent::decide(Some(true), &trigger, annotated()), Consent::Impossible(_)),
                "{trigger:?}"
            );
        }
        for rule in ["cpu>80% for 30s", "throttled>25% for 30s", "start"] {
            assert_eq!(Consent::decide(None, &by(rule), annotated()), Consent::Given, "{rule}");
            assert_eq!(Consent::decide(None, &by(rule), Policy::default()), Consent::Lacking, "{rule}");
        }
    }
}
