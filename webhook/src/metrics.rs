//! What `/metrics` reports.

use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// How a review ended.
#[derive(Clone, Copy)]
pub struct Verdict {
    pub outcome: &'static str,
    pub reason: &'static str,
}

impl Verdict {
    pub fn new(outcome: &'static str, reason: &'static str) -> Self {
        Self { outcome, reason }
    }
}

pub struct Metrics {
    reviews: Family<[(&'static str, &'static str); 3], Counter>,
    durations: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        Self { reviews: Family::default(), durations: Histogram::new(exponential_buckets(50e-6, 4.0, 9)) }
    }

    pub fn count(&self, verdict: Verdict, is_dry_run: bool, took: Duration) {
        let dry_run = if is_dry_run { "true" } else { "false" };
        self.reviews
            .get_or_create(&[("outcome", verdict.outcome), ("reason", verdict.reason), ("dry_run", dry_run)])
            .inc();
        self.durations.observe(took.as_secs_f64());
    }

    pub fn render(&self, certificate_expiry: Option<Timestamp>) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("podspy_webhook");
        registry.register("reviews", "Admission reviews, by outcome", self.reviews.clone());
        registry.register("review_duration_seconds", "Time to answer a review", self.durations.clone());
        let expiry = ConstGauge::new(certificate_expiry.map_or(0, Timestamp::as_second));
        registry.register("certificate_expiry_timestamp_seconds", "When the served certificate expires", expiry);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
    }
}
