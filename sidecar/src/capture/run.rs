//! One running capture: what each of its steps needs.

use std::sync::Arc;

use podspy_api::rules::Rules;
use podspy_api::{CaptureId, Record, Settings, Trigger};
use tokio_util::sync::CancellationToken;

use super::vitals::Measurement;
use crate::base::consent::Consent;
use crate::sources::Sources;
use crate::store::{Registry, Store};

pub struct Run {
    pub id: CaptureId,
    /// Their `attach` is true exactly if [`Self::consent`] is given.
    pub settings: Settings,
    pub consent: Consent,
    /// The most that one asked process may send.
    pub max_answer_bytes: u64,
    pub stop: CancellationToken,
    pub registry: Arc<Registry>,
    pub sources: Sources,
    pub measurement: Measurement,
}

impl Run {
    pub fn store(&self) -> &Store {
        &self.registry.store
    }

    pub fn is_scrape(&self) -> bool {
        self.registry.get(self.id).is_some_and(|record| record.trigger == Trigger::Scrape)
    }

    pub fn is_by_rule(&self) -> bool {
        self.registry.get(self.id).is_some_and(|record| matches!(record.trigger, Trigger::Rule { .. }))
    }

    /// The container whose exit the capture is for, if the rule `exit` has taken it.
    pub fn exited_container(&self) -> Option<String> {
        let Trigger::Rule { rule, container, .. } = self.registry.get(self.id)?.trigger else { return None };
        rule.parse::<Rules>().is_ok_and(|rules| rules.has_exit()).then_some(container)
    }

    pub fn update(&self, change: impl FnOnce(&mut Record)) {
        self.registry.update(self.id, change);
    }
}
