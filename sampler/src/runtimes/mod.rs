//! Everything that is particular to one runtime.
//!
//! A runtime's module gives a [`Support`], which says how to recognise its processes, and a [`StackReader`] for each
//! engine that samples it. The rest of the sampler reaches them only through the matches below. They are
//! exhaustive, so a runtime or an engine that is added to `podspy_api` does not compile until it is handled here.

mod frame_budget;
pub mod go;
#[cfg(all(test, feature = "runtimes"))]
mod headers;
mod interpreter;
mod jvm;
pub mod native;
pub mod node;
mod perf;
mod php;
mod python;
mod reader;
mod ruby;
mod support;

use podspy_api::{Engine, Runtime, Settings, Target};

pub use self::php::is_fpm_master;
pub use self::python::note_on_greenlets;
pub use self::reader::{NotStarted, StackReader, StackRequest, TaskReader};
pub use self::support::{InterpreterSignature, Signature, Support};
use crate::graph::{Context, ObjectGraph};

/// What the sampler knows about a runtime before it attaches to a process.
pub fn support(runtime: Runtime) -> Option<&'static Support> {
    match runtime {
        Runtime::Ruby => Some(&ruby::SUPPORT),
        Runtime::Python => Some(&python::SUPPORT),
        Runtime::Go => Some(&go::SUPPORT),
        Runtime::Php => Some(&php::SUPPORT),
        Runtime::Node => Some(&node::SUPPORT),
        Runtime::Jvm => Some(&jvm::SUPPORT),
        Runtime::Native => Some(&native::SUPPORT),
        Runtime::Unknown(_) => None,
    }
}

/// Starts to read a process with the engine that its plan names.
pub fn attach(engine: Engine, target: &Target, settings: &Settings) -> anyhow::Result<Box<dyn StackReader>> {
    Ok(match engine {
        Engine::Ruby => Box::new(ruby::attach(target)?),
        Engine::Rbspy => Box::new(ruby::Rbspy::start(target.pid, settings)?),
        Engine::Python | Engine::PySpy => Box::new(python::attach(target)?),
        Engine::Php => Box::new(php::attach(target)?),
        Engine::Perf => Box::new(perf::attach(target, settings)?),
        Engine::GoMemory => Box::new(go::WallReader::attach(target.pid)?),
        Engine::Auto | Engine::GoPprof | Engine::Inspector | Engine::Hotspot | Engine::Unknown(_) => {
            anyhow::bail!("the engine {engine} takes no samples")
        }
    })
}

/// Finds a process's objects, for a walk of its heap.
pub fn object_graph(engine: Engine, target: &Target, context: &mut Context) -> anyhow::Result<Box<dyn ObjectGraph>> {
    match engine {
        Engine::Ruby => Ok(Box::new(ruby::object_graph(target, context)?)),
        Engine::Python | Engine::PySpy => Ok(Box::new(python::object_graph(target, context)?)),
        Engine::Auto
        | Engine::Rbspy
        | Engine::GoPprof
        | Engine::GoMemory
        | Engine::Perf
        | Engine::Php
        | Engine::Inspector
        | Engine::Hotspot
        | Engine::Unknown(_) => {
            anyhow::bail!("the engine {engine} knows no objects")
        }
    }
}
