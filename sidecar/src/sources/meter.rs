//! Measures the containers' vitals over a span that begins now.

use podspy_api::Problem;
use podspy_sampler::containers::{Detail, Readings};
use podspy_sampler::vitals::Deltas;

use super::containers::Watch;

pub struct Meter {
    watch: Watch,
    last: Option<Readings>,
}

impl Meter {
    pub fn new(watch: Watch) -> Self {
        Self { watch, last: None }
    }

    /// What the containers did since the last call that succeeded. The first only sets the start, and gives nothing.
    pub async fn advance(&mut self, detail: Detail) -> Result<Deltas, Problem> {
        let now = self.watch.read(detail).await?;
        let deltas = self.last.as_ref().map(|last| Deltas::between(last, &now));
        self.last = Some(now);
        Ok(deltas.unwrap_or_default())
    }
}
