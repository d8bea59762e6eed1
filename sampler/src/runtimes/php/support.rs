//! How to recognise PHP, and which of its builds are read.

use podspy_api::Target;
use podspy_api::text::one_line;
use podspy_procinfo::maps::MappedFile;

use super::layout::{Layout, registry};
use crate::os::elf::Module;
use crate::os::memory::{Fields, Memory};
use crate::runtimes::support::{InterpreterSignature, Signature, Support};

const MAX_EXTENSIONS: usize = 512;
const MAX_VERSION_BYTES: usize = 64;
/// The extension of this name is in every build, and has PHP's version as its own.
const STANDARD: &str = "standard";
/// This ends the version of a thread-safe build.
const THREAD_SAFE: &str = " ZTS";

pub const SUPPORT: Support =
    Support { signature: Signature::Interpreter(&SIGNATURE), check_engine: |_, target, _| layout_of(target).map(drop) };

pub const SIGNATURE: InterpreterSignature = InterpreterSignature {
    name: "php",
    variants: &["fpm", "cgi"],
    commands: &["php"],
    export: Some("php_module_startup"),
    version,
    // The engine registers this class once it has its globals and its list of extensions.
    set_up_variable: |_| Some("zend_ce_generator"),
};

/// Whether this is the command of FPM's master, which starts workers and runs no script itself.
pub fn is_fpm_master(command: &str) -> bool {
    command.starts_with("php-fpm: master process")
}

/// The layout of the version that the survey found, or a clause that says why there is none.
pub fn layout_of(target: &Target) -> Result<Layout, String> {
    let version = target.version.as_deref().ok_or("it does not state its version, as PHP 7.4 to 8.5 do")?;
    if version.ends_with(THREAD_SAFE) {
        return Err(
            "it is a thread-safe (ZTS) build, whose stacks podspy cannot find. Run the app on an NTS build".into()
        );
    }
    Layout::of(version).ok_or_else(|| "podspy reads PHP 7.4 to 8.5".into())
}

fn version(memory: Memory, file: &MappedFile) -> Option<String> {
    let module = Module::open(memory, file.address)?;
    let table: [u8; 32] = memory.array(module.export("module_registry")?)?;
    let count = (table.u32(registry::COUNT) as usize).min(MAX_EXTENSIONS);
    let buckets = memory.bytes(table.pointer(registry::BUCKETS)?, count * registry::BUCKET_BYTES)?;
    let version_if_standard = |bucket: &[u8]| {
        let extension: [u8; registry::MODULE_VERSION + 8] = memory.array(bucket.pointer(0)?)?;
        memory.c_string(extension.word(registry::MODULE_NAME), STANDARD.len() + 1).filter(|name| name == STANDARD)?;
        memory.c_string(extension.word(registry::MODULE_VERSION), MAX_VERSION_BYTES)
    };
    let version = buckets.chunks(registry::BUCKET_BYTES).find_map(version_if_standard)?;
    // A thread-safe build has its globals behind a thread-local pointer, and exports only their id.
    let suffix = if module.export("executor_globals_id").is_some() { THREAD_SAFE } else { "" };
    Some(one_line(&version, MAX_VERSION_BYTES) + suffix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_distributions_suffix_is_no_obstacle_but_another_release_or_thread_safety_is() {
        let obstacle = |version: &str| layout_of(&Target { version: Some(version.into()), ..Target::default() }).err();
        for version in ["7.4.3-4ubuntu2.19", "8.3.0RC1", "8.5.9"] {
            assert_eq!(obstacle(version), None, "{version}");
        }
        for version in ["7.3.33", "8.6.0", "8.10.0", "9.0.0", "8"] {
            assert!(obstacle(version).unwrap().contains("7.4 to 8.5"), "{version}");
        }
        assert!(obstacle("8.4.1 ZTS").unwrap().contains("(ZTS)"));
    }
}
