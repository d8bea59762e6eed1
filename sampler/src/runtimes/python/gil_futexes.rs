//! Tells a futex on which a thread waits for a GIL from any other.

use rustc_hash::FxHashSet;

use crate::os::memory::Memory;
use crate::os::musl;
use crate::os::platform::{CLibrary, Platform};

pub struct GilFutexes {
    memory: Memory,
    platform: Platform,
    /// With musl, the futexes of the waiters as they were last listed.
    listed: FxHashSet<u64>,
}

/// Where a GIL's two condition variables are, and its size. Each counts from its header.
pub struct Parts {
    pub conditions: [u64; 2],
    pub bytes: u64,
}

impl Parts {
    /// The header is followed by a condition variable and a mutex, and then by another of each.
    pub fn on(platform: Platform) -> Self {
        const FIRST: u64 = 32;
        let pair = (Platform::CONDITION_BYTES + platform.mutex_bytes()) as u64;
        Self { conditions: [FIRST, FIRST + pair], bytes: FIRST + 2 * pair }
    }
}

impl GilFutexes {
    pub fn new(memory: Memory, platform: Platform) -> Self {
        Self { memory, platform, listed: FxHashSet::default() }
    }

    /// Is called for each sample, since a thread's next wait may have the same futex and another purpose.
    pub fn forget(&mut self) {
        self.listed.clear();
    }

    /// Whether a thread that sleeps while `futex` has this `value` waits for one of the GILs at the addresses `gils`.
    pub fn contains(&mut self, gils: &[u64], futex: u64, value: u32) -> bool {
        let Parts { conditions, bytes } = Parts::on(self.platform);
        if gils.iter().any(|&gil| (gil..gil + bytes).contains(&futex)) || self.listed.contains(&futex) {
            return true;
        }
        if self.platform.c_library == CLibrary::Glibc || value != musl::VALUE_WHILE_WAITING {
            return false;
        }
        for condition in gils.iter().flat_map(|gil| conditions.map(|offset| gil + offset)) {
            self.listed.extend(musl::futexes_of_waiters(self.memory, condition));
        }
        self.listed.contains(&futex)
    }
}

#[cfg(all(test, feature = "runtimes"))]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;
    use crate::runtimes::headers::{PLATFORMS, compiler};

    /// The arguments of the call in which a thread sleeps, once that is a futex's.
    fn futex_and_value(pid: u32, tid: u64) -> (u64, u32) {
        loop {
            let call = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).unwrap();
            let words: Vec<_> = call.split(' ').collect();
            if words[0] == libc::SYS_futex.to_string() {
                let [futex, value] = [1, 3].map(|index| u64::from_str_radix(&words[index][2..], 16).unwrap());
                return (futex, value as u32);
            }
            std::thread::yield_now();
        }
    }

    #[test]
    fn the_waiters_of_a_gil_are_told_from_those_of_another_condition_with_each_c_library() {
        for platform in PLATFORMS.into_iter().filter(|platform| !platform.is_emulated()) {
            let folder = tempfile::tempdir().unwrap();
            let program = folder.path().join("waiters");
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtimes/programs/waiters.c");
            assert!(compiler(platform).args(["-pthread", source, "-o"]).arg(&program).status().unwrap().success());
            let mut child = Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let lines = BufReader::new(child.stdout.take().unwrap()).lines();
            let numbers: Vec<u64> = lines.take(5).map(|line| line.unwrap().parse().unwrap()).collect();
            let (tids, gils) = numbers.split_at(4);

            let mut futexes = GilFutexes::new(Memory { pid: child.id() }, platform);
            let waits = tids.iter().map(|&tid| futex_and_value(child.id(), tid));
            let verdicts: Vec<_> = waits.map(|(futex, value)| futexes.contains(gils, futex, value)).collect();
            child.wait().unwrap();
            assert_eq!(verdicts, [true, true, true, false], "{platform:?}");
        }
    }
}
