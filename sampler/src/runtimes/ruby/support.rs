//! How to recognise Ruby, and which of its versions each engine reads.

use podspy_api::text::one_line;
use podspy_api::{Engine, Kind, Settings, Target};
use podspy_procinfo::maps::MappedFile;

use super::layout::Version;
use super::objects;
use crate::os::elf::Module;
use crate::os::memory::Memory;
use crate::runtimes::support::{InterpreterSignature, Signature, Support};

const MAX_VERSION_BYTES: usize = 16;

pub const SUPPORT: Support = Support { signature: Signature::Interpreter(&SIGNATURE), check_engine };

pub const SIGNATURE: InterpreterSignature = InterpreterSignature {
    name: "ruby",
    variants: &[],
    commands: &["ruby", "puma", "unicorn", "pitchfork", "sidekiq", "bundle", "rails", "rake", "falcon"],
    export: None,
    version: exported_version,
    // Every release defines this class after its VM, its main thread and its collector.
    set_up_variable: |_| Some("rb_cComplex"),
};

fn exported_version(memory: Memory, file: &MappedFile) -> Option<String> {
    let address = Module::open(memory, file.address)?.export("ruby_version")?;
    Some(one_line(&memory.c_string(address, MAX_VERSION_BYTES)?, MAX_VERSION_BYTES))
}

fn check_engine(engine: Engine, target: &Target, settings: &Settings) -> Result<(), String> {
    let version = version_of(target)?;
    if settings.kind == Kind::Retained {
        objects::check_version(version)?;
    }
    if engine == Engine::Ruby && version.predates_layouts() {
        return Err(format!("kind={} needs Ruby 2.7 or later", settings.kind));
    }
    Ok(())
}

/// The version that the survey found, or a clause that says why there is none.
pub fn version_of(target: &Target) -> Result<Version, &'static str> {
    let version = target.version.as_deref().and_then(Version::parse);
    version.ok_or("it does not state its version")
}
