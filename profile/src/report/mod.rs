//! What is shown of a profile, whatever the format.

pub mod assessment;
pub mod breakdown;
pub mod cost;
pub mod coverage;
pub mod diff;
pub mod holders;
pub mod noise;
pub mod own_code;
pub mod selection;
pub mod stacks;
pub mod tree;
pub mod units;
pub mod view;
