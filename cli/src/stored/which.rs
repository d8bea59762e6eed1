//! The arguments that name one capture of a target.

use podspy_api::text::tidy;
use podspy_api::{CaptureId, Problem};

use super::in_pods::unknown_capture;
use crate::target::{self, Pods};

#[derive(clap::Args)]
pub struct Which {
    #[command(flatten)]
    target: target::Options,
    /// The capture [default: the newest]
    id: Option<String>,
}

impl Which {
    /// Returns the target, and the id unless the newest capture is meant.
    pub fn parse(&self) -> Result<(Pods, Option<CaptureId>), Problem> {
        let mut target = self.target.clone();
        let mut id = self.id.clone();
        // After a selector, the one word that follows is the id.
        if id.is_none() && target.selector.is_some() {
            id = target.target.take();
        }
        let pods = target.required()?.into_pods()?;
        match id.as_deref().map(tidy).filter(|id| !id.eq_ignore_ascii_case("latest")) {
            Some(id) => Ok((pods, Some(id.parse().map_err(|_| unknown_capture("an id has 10 letters and digits."))?))),
            None => Ok((pods, None)),
        }
    }

    /// Whether a capture was named, by its id or as `latest`.
    pub fn names_capture(&self) -> bool {
        self.id.is_some() || (self.target.selector.is_some() && self.target.target.is_some())
    }
}
