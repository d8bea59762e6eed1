//! The counters that HotSpot keeps in a file, which say much about a JVM without asking it or reading its memory.

use crate::maps::MappedFile;
use crate::processes::read_text;

/// The value of a counter that holds text. `files` are those that the process has mapped.
pub fn counter(pid: u32, files: &[MappedFile], name: &str) -> Option<String> {
    let file = files.iter().find(|file| file.path.contains("/hsperfdata_"))?;
    value_in(&read_text(pid, &format!("root{}", file.path))?, name).map(str::to_owned)
}

/// A value follows its name after some padding.
fn value_in<'a>(counters: &'a str, name: &str) -> Option<&'a str> {
    counters.split_once(&format!("{name}\0"))?.1.split('\0').find(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_follows_the_whole_name_with_or_without_padding() {
        let counters = "x\0java.version.date\x002026\0java.version\0\0\x0021.0.10\0last\0\0";
        let values = ["java.version.date", "java.version", "last", "other"].map(|name| value_in(counters, name));
        assert_eq!(values, [Some("2026"), Some("21.0.10"), None, None]);
    }
}
