//! What `/metrics` reports.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type ByOutcome = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Clone, Default)]
pub struct Metrics {
    uploads: ByOutcome,
    exports: ByOutcome,
    pub archive_bytes: Gauge,
}

impl Metrics {
    pub fn count_upload(&self, outcome: &'static str) {
        self.uploads.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn count_export(&self, outcome: &'static str) {
        self.exports.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("podspy_collector");
        registry.register(
            "uploads",
            "Uploads, by `stored`, `repeated`, `history` or why they were refused",
            self.uploads.clone(),
        );
        registry.register(
            "exports",
            "Profiles for Pyroscope, by `sent`, `skipped`, `dropped` or `failed`",
            self.exports.clone(),
        );
        registry.register("archive_bytes", "The archive's size when it was last swept", self.archive_bytes.clone());
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
    }
}
