//! What `/metrics` reports.

use podspy_api::Record;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

#[derive(Default)]
pub struct Metrics {
    captures: Family<[(&'static str, String); 3], Counter>,
    samples: Counter,
}

impl Metrics {
    pub fn count(&self, record: &Record) {
        let outcome = record.error.as_ref().map_or("done".to_owned(), |error| error.code.to_string());
        let labels =
            [("kind", record.kind.to_string()), ("trigger", record.trigger.name().into()), ("outcome", outcome)];
        self.captures.get_or_create(&labels).inc();
        self.samples.inc_by(record.samples);
    }

    pub fn render(&self, running: usize, store_bytes: u64) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("podspy_sidecar");
        registry.register("captures", "Captures that ended, by `done` or the error's code", self.captures.clone());
        registry.register("samples", "Samples in those captures", self.samples.clone());
        registry.register("running_captures", "Captures in progress", ConstGauge::new(running as i64));
        registry.register("store_bytes", "Disk that the captures take", ConstGauge::new(store_bytes.cast_signed()));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
    }
}
