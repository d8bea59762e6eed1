//! What is shown of a profile, whatever the format.

pub mod assessment;
pub mod cost;
pub mod diff;
pub mod tree;
pub mod units;
pub mod view;
