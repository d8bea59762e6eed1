//! podspy's vocabulary: keys, capture settings, records and reason codes. No I/O.

pub mod archive;
pub mod debug;
pub mod history;
pub mod id;
pub mod json;
pub mod keys;
pub mod layout;
pub mod options;
pub mod problem;
pub mod quantity;
pub mod record;
pub mod request;
pub mod rules;
pub mod settings;
pub mod target;
pub mod text;
pub mod token_bucket;
pub mod visit;

pub use id::CaptureId;
pub use problem::{Code, Problem};
pub use record::{Record, State, Trigger};
pub use settings::{Engine, Kind, Settings};
pub use target::{Runtime, Target};
