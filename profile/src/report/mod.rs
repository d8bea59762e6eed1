//! What is shown of a profile, whatever the format.

pub mod assessment;
pub mod breakdown;
pub mod cost;
pub mod diff;
pub mod own_code;
pub mod stacks;
pub mod tree;
pub mod units;
pub mod view;
