//! What a capture would do.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Problem, Target};

/// A capture that could be taken now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Forecast {
    /// The processes that it wants. One that it would leave out has a `problem`, and at least one has none.
    pub targets: Vec<Target>,
    /// What may yet leave it without a result.
    pub notes: Vec<Problem>,
}
