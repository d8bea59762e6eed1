//! Tells whether a JVM runs with `-XX:+DisableAttachMechanism`, without asking it.
//!
//! Such a JVM survives the signal, but answers it by printing all its threads into its log.

use podspy_procinfo::maps::{MappedFile, mapped_files};
use podspy_procinfo::{hotspot, processes};
use podspy_sampler::{Memory, Module};

const FLAG: &str = "DisableAttachMechanism";
/// The value of this counter begins with 1 if the JVM can be attached to.
const CAPABILITIES: &str = "sun.rt.jvmCapabilities";
/// HotSpot has about a thousand entries in each of its tables.
const MAX_ENTRIES: u64 = 8192;
const MAX_NAME_BYTES: usize = 64;

/// The flag itself is exact, but Yama may forbid reading it. The JVM may keep no counters, and options can hide in files.
pub fn is_attach_disabled(pid: u32) -> bool {
    let files = mapped_files(pid).unwrap_or_default();
    in_memory(pid, &files).or_else(|| in_counters(pid, &files)).unwrap_or_else(|| {
        let [arguments, environment] = ["cmdline", "environ"].map(|file| processes::read_text(pid, file));
        in_options(&arguments.unwrap_or_default(), &environment.unwrap_or_default())
    })
}

/// HotSpot exports tables that describe its own structures for debuggers, and one of those structures lists its flags.
fn in_memory(pid: u32, files: &[MappedFile]) -> Option<bool> {
    let memory = Memory { pid };
    memory.reopen();
    let module = Module::open(memory, files.iter().find(|file| file.name() == "libjvm.so")?.address)?;
    let exported = |name: &str| memory.word(module.export(&format!("gHotSpotVM{name}"))?);
    let word = |base: u64, offset: u64| memory.word(base.wrapping_add(offset));
    let text = |base, offset| memory.c_string(word(base, offset)?, MAX_NAME_BYTES);
    // The entries of a table that describe a flag. Its type was renamed in Java 11.
    let entries = |table: &str| -> Option<Vec<u64>> {
        let first = exported(&format!("{table}s"))?;
        let stride = exported(&format!("{table}EntryArrayStride"))?;
        let type_name = exported(&format!("{table}EntryTypeNameOffset"))?;
        let all = (0..MAX_ENTRIES).map(|index| first.wrapping_add(index.wrapping_mul(stride)));
        let all = all.take_while(|&entry| word(entry, type_name).is_some_and(|name| name != 0));
        Some(all.filter(|&entry| matches!(text(entry, type_name).as_deref(), Some("JVMFlag" | "Flag"))).collect())
    };
    let fields = entries("Struct")?;
    let field_name = exported("StructEntryFieldNameOffset")?;
    let field = |name: &str, column: &str| {
        let entry = fields.iter().find(|&&entry| text(entry, field_name).as_deref() == Some(name))?;
        word(*entry, exported(&format!("StructEntry{column}Offset"))?)
    };
    let size = word(*entries("Type")?.first()?, exported("TypeEntrySizeOffset")?)?;
    let first = memory.word(field("flags", "Address")?)?;
    let count = memory.word(field("numFlags", "Address")?)?.min(MAX_ENTRIES);
    let name = field("_name", "Offset")?;
    let mut flags = (0..count).map(|index| first.wrapping_add(index.wrapping_mul(size)));
    let flag = flags.find(|&flag| text(flag, name).as_deref() == Some(FLAG))?;
    let [value] = memory.array(word(flag, field("_addr", "Offset")?)?)?;
    Some(value != 0)
}

fn in_counters(pid: u32, files: &[MappedFile]) -> Option<bool> {
    in_capabilities(&hotspot::counter(pid, files, CAPABILITIES)?)
}

fn in_capabilities(digits: &str) -> Option<bool> {
    match digits.chars().next()? {
        '0' => Some(true),
        '1' => Some(false),
        _ => None,
    }
}

/// The last mention counts, in the order in which the JVM reads its options.
fn in_options(arguments: &str, environment: &str) -> bool {
    let variable = |name| environment.split('\0').find_map(|it| it.strip_prefix(name)).unwrap_or_default();
    let sources =
        [variable("JAVA_TOOL_OPTIONS="), variable("JDK_JAVA_OPTIONS="), arguments, variable("_JAVA_OPTIONS=")];
    let options = sources.into_iter().flat_map(|source| source.split(['\0', ' ', '\n', '\t']));
    options.filter_map(|option| option.strip_suffix(FLAG)?.strip_prefix("-XX:")).next_back() == Some("+")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_capability_is_that_of_being_attached_to() {
        assert_eq!(["1000", "0100", "", "?"].map(in_capabilities), [Some(false), Some(true), None, None]);
    }

    #[test]
    fn the_last_option_counts() {
        let disabling = "A=b\0JAVA_TOOL_OPTIONS=-Xmx1g -XX:+DisableAttachMechanism\0";
        assert!(in_options("java\0App\0", disabling));
        assert!(in_options("java\0-XX:+DisableAttachMechanism\0App\0", ""));
        assert!(!in_options("java\0-XX:-DisableAttachMechanism\0App\0", disabling));
        assert!(!in_options("java\0App\0", "UNUSED=-XX:+DisableAttachMechanism\0"));
    }
}
