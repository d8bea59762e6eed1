//! What one pod or process gave.

use podspy_api::{Code, Problem, Record};
use serde::Serialize;
use serde_json::{Value, json};

/// The way by which a result came.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    Sidecar,
    Ephemeral,
    Pprof,
    Archive,
}

/// One result as it came: pprof, or a trace or a text dump.
pub struct Captured {
    pub bytes: Vec<u8>,
    pub via: Via,
    /// Sentences that say what was sampled and what was missed.
    pub notes: Vec<String>,
    /// There is no record when Go's pprof was asked directly.
    pub record: Option<Record>,
}

impl Captured {
    pub fn of_record(record: Record, bytes: Vec<u8>, via: Via) -> Self {
        Self { bytes, via, notes: record.summary(), record: Some(record) }
    }

    /// Whether podspy's sampler made it, in whole or in part. Otherwise its bytes may be a runtime's own.
    pub(super) fn is_sampled(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.quality.is_some())
    }

    /// Those of its notes that say that it is thin, which need not be true of several together.
    pub fn thin_notes(&self) -> Vec<String> {
        let recorded = self.record.iter().flat_map(|record| &record.notes);
        recorded.filter(|note| note.code == Code::ThinPicture).map(|note| format!("Note: {note}")).collect()
    }
}

/// A pod or a process that was asked for a result, and how that went.
pub struct Source {
    pub namespace: Option<String>,
    pub name: String,
    pub outcome: Result<Captured, Problem>,
}

impl Source {
    /// Its entry in the output of `-o json`.
    pub(super) fn describe(&self) -> Value {
        let captured = self.outcome.as_ref().ok();
        json!({
            "namespace": self.namespace,
            "name": self.name,
            "via": captured.map(|captured| captured.via),
            "record": captured.and_then(|captured| captured.record.as_ref()),
            "notes": captured.map_or(&[][..], |captured| &captured.notes),
            "error": self.outcome.as_ref().err(),
        })
    }
}
