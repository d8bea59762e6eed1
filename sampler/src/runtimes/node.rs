//! How to recognise Node.js.

use super::support::{Signature, Support};

pub const SUPPORT: Support = Support { signature: Signature::Executable(|_| None), check_engine: |_, _, _| Ok(()) };
