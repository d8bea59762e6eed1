//! How much anonymous memory a process has, and how much of that it shares with its parent or its children.

use std::fs;

use crate::cgroup::{self, field_in, memory_limit_bytes, working_set_bytes};

/// The anonymous memory of a process, which anyone may read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub resident_bytes: u64,
    pub swapped_bytes: u64,
}

impl Footprint {
    pub fn of(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let resident_bytes = bytes_in(&status, "RssAnon:").or_else(|| bytes_in(&status, "VmRSS:"))?;
        Some(Self { resident_bytes, swapped_bytes: bytes_in(&status, "VmSwap:").unwrap_or(0) })
    }

    pub fn total_bytes(self) -> u64 {
        self.resident_bytes + self.swapped_bytes
    }
}

/// The anonymous memory that the process has in common with others since a `fork`. Returns `None` if it may not be read.
///
/// The kernel goes through the process's page tables for this, which takes some milliseconds for each GiB.
pub fn shared_bytes(pid: u32) -> Option<u64> {
    shared_in(&fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?)
}

fn shared_in(rollup: &str) -> Option<u64> {
    let anonymous = bytes_in(rollup, "Anonymous:")?;
    let dirty = bytes_in(rollup, "Shared_Dirty:")?;
    let Some(own_share) = bytes_in(rollup, "Pss_Anon:") else { return Some(dirty.min(anonymous)) };
    // `Shared_Dirty` has files too. But the others' share is between half and all of each anonymous page that is shared.
    let others_share = anonymous.saturating_sub(own_share);
    Some(dirty.clamp(others_share, 2 * others_share).min(anonymous))
}

/// The memory that a process's container may still take, and the limit that it is left of.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub free_bytes: u64,
    pub limit_bytes: u64,
}

impl Room {
    /// A container with no limit has what the node has. Returns `None` if its cgroup cannot be read.
    pub fn of_container_of(pid: u32) -> Option<Self> {
        let cgroup = cgroup::of_process(pid)?;
        let used = working_set_bytes(cgroup.as_path())?;
        let available = bytes_in(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")?;
        let limit_bytes = memory_limit_bytes(cgroup.as_path()).unwrap_or(used + available);
        Some(Self { free_bytes: limit_bytes.saturating_sub(used).min(available), limit_bytes })
    }
}

fn bytes_in(text: &str, name: &str) -> Option<u64> {
    let line = text.lines().find(|line| line.starts_with(name))?;
    field_in(line.trim_end_matches("kB"), name).map(|kibibytes| kibibytes << 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_anonymous_memory_counts_as_shared() {
        let shared = |rest: &str| shared_in(&format!("Anonymous:   100 kB\n{rest}")).map(|bytes| bytes >> 10);
        assert_eq!(shared("Shared_Dirty: 80 kB\nPss_Anon: 60 kB"), Some(80), "a forked worker");
        assert_eq!(shared("Shared_Dirty: 500 kB\nPss_Anon: 100 kB"), Some(0), "a file in /dev/shm");
        assert_eq!(shared("Shared_Dirty: 500 kB"), Some(100), "an old kernel");
        assert_eq!(shared(""), None);
    }
}
