//! podspy's vocabulary: keys, capture settings, records and reason codes. No I/O.

pub mod archive;
pub mod compat;
pub mod debug;
pub mod downward;
pub mod engine;
pub mod forecast;
pub mod history;
pub mod id;
pub mod ignore;
pub mod json;
pub mod keys;
pub mod kind;
pub mod layout;
pub mod name;
pub mod options;
pub mod problem;
pub mod quantity;
pub mod record;
pub mod request;
pub mod rules;
pub mod runtime;
pub mod settings;
pub mod target;
pub mod text;
pub mod token_bucket;
pub mod visit;

pub use engine::{Abilities, Engine, Mode};
pub use id::CaptureId;
pub use kind::Kind;
pub use name::Name;
pub use problem::{Code, Problem};
pub use record::{Record, State, Trigger};
pub use runtime::Runtime;
pub use settings::Settings;
pub use target::Target;
