//! What starts a capture without a request over HTTP.

pub mod annotations;
pub mod rules;
