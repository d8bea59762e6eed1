//! HTTP clients. They are given a place to speak to, which `crate::reach` finds.

mod polling;
pub mod pprof;
pub mod sidecar;
