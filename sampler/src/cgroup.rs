//! The limits of the sidecar's own container, under cgroup v1 or v2.

use std::fs;
use std::path::Path;

/// v1 shows "no limit" as a number near `i64::MAX`.
const V1_UNLIMITED: u64 = 1 << 60;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub memory_bytes: Option<u64>,
    pub cores: Option<f64>,
}

impl Limits {
    pub fn own() -> Self {
        Self::under(Path::new("/sys/fs/cgroup"))
    }

    fn under(root: &Path) -> Self {
        let number = |file: &str, position: usize| -> Option<u64> {
            fs::read_to_string(root.join(file)).ok()?.split_whitespace().nth(position)?.parse().ok()
        };
        let memory_bytes = number("memory.max", 0).or_else(|| number("memory/memory.limit_in_bytes", 0));
        let quota = number("cpu.max", 0).or_else(|| number("cpu/cpu.cfs_quota_us", 0));
        let period = number("cpu.max", 1).or_else(|| number("cpu/cpu.cfs_period_us", 0));
        Self {
            memory_bytes: memory_bytes.filter(|&bytes| bytes < V1_UNLIMITED),
            cores: quota.zip(period).map(|(quota, period)| quota as f64 / period as f64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limits(files: &[(&str, &str)]) -> Limits {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
            fs::write(root.path().join(name), format!("{text}\n")).unwrap();
        }
        Limits::under(root.path())
    }

    #[test]
    fn both_versions_give_the_same_limits() {
        let v1 = |memory, quota| {
            limits(&[
                ("memory/memory.limit_in_bytes", memory),
                ("cpu/cpu.cfs_quota_us", quota),
                ("cpu/cpu.cfs_period_us", "100000"),
            ])
        };
        let limited = Limits { memory_bytes: Some(1 << 27), cores: Some(0.5) };
        assert_eq!(v1("134217728", "50000"), limited);
        assert_eq!(limits(&[("memory.max", "134217728"), ("cpu.max", "50000 100000")]), limited);
        assert_eq!(v1("9223372036854771712", "-1"), Limits::default());
        assert_eq!(limits(&[("memory.max", "max"), ("cpu.max", "max 100000")]), Limits::default());
    }
}
