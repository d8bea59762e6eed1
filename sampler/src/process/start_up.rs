//! Tells a process that is still starting from one that podspy cannot read.
//!
//! Age alone says little. An interpreter sets itself up in some milliseconds of CPU time, but on a full node, under a
//! small limit or from a cold disk those can take minutes. So the interpreter's own variables are asked first, and the
//! kernel's figures only where those cannot tell.

use std::time::Duration;

use podspy_api::{Code, Problem, Target};
use podspy_procinfo::clock::since_boot;
use podspy_procinfo::maps::MappedFile;
use podspy_procinfo::proc_file::ProcFile;
use podspy_procinfo::{Identity, processes};

use crate::os::cpu_clock::CpuClock;
use crate::os::elf::Module;
use crate::os::memory::Memory;

/// An interpreter has set itself up long before it has used this much CPU time.
const MAX_SET_UP_CPU: Duration = Duration::from_millis(100);
/// A process that is smaller than this holds no interpreter yet. Unlike CPU time, memory starts afresh at `exec`.
const MIN_INTERPRETER_BYTES: u64 = 2 << 20;
/// A process that is older than this and sleeps is idle, and not held up.
const FIRST_MOMENT: Duration = Duration::from_secs(1);
/// A process counts as native code once it has used this much CPU time, or is past its first moment.
const MIN_NATIVE_CPU: Duration = Duration::from_millis(50);

/// The problem of a process that cannot be sampled yet.
pub fn still_starting(target: &Target) -> Problem {
    let message = format!(
        "{target} was still starting, and had not set up its interpreter. Capture again once it runs. If this lasts, it \
         is stopped or short of CPU, or it loads the interpreter and never uses it."
    );
    Problem::new(Code::StillStarting, message)
}

/// Whether the interpreter in `file` has set `variable`. Returns `None` if it exports no such variable.
pub fn is_set(variable: &str, memory: Memory, file: &MappedFile, files: &[MappedFile]) -> Option<bool> {
    let is_set_in = |file: &MappedFile| Some(memory.word(Module::open(memory, file.address)?.export(variable)?)? != 0);
    // A program that uses a library's variable may get a copy of it, and then the library uses that copy too.
    Some(is_set_in(file)? || files.first().and_then(is_set_in) == Some(true))
}

/// Whether the kernel's figures say that the process cannot have got far with its program.
pub fn is_early(identity: Identity) -> bool {
    Progress::of(identity).is_some_and(Progress::is_early)
}

/// Whether it is too soon to call the process native code. It may be about to load an interpreter, or be a probe.
pub fn is_too_new_for_native(identity: Identity) -> bool {
    age(identity) < FIRST_MOMENT
        && CpuClock::of(identity.pid).and_then(CpuClock::read).is_ok_and(|it| it < MIN_NATIVE_CPU)
}

/// Whether the process is idle, and is the parent or a child of another of its name.
///
/// A forking server such as Apache loads a plug-in's interpreter in every process, and sets it up only in some.
pub fn rests_in_server(identity: Identity) -> bool {
    let stat = |pid: u32| procfs::process::Process::new(pid.cast_signed()).and_then(|process| process.stat()).ok();
    let Some(own) = stat(identity.pid).filter(|own| own.state == 'S' && age(identity) >= FIRST_MOMENT) else {
        return false;
    };
    // A server may have hundreds of children, so only the parent looks through all processes.
    let is_child = stat(own.ppid.cast_unsigned()).is_some_and(|parent| parent.comm == own.comm);
    let others = || processes::all().into_iter().filter_map(|other| stat(other.pid));
    is_child || others().any(|other| other.comm == own.comm && other.ppid == own.pid)
}

/// How long ago the process began.
pub fn age(identity: Identity) -> Duration {
    since_boot().saturating_sub(identity.start_time())
}

#[derive(Clone, Copy)]
struct Progress {
    age: Duration,
    cpu_time: Duration,
    resident_bytes: u64,
    /// A process that waits for a CPU or a disk, or is stopped, is not asleep.
    is_asleep: bool,
}

impl Progress {
    fn of(identity: Identity) -> Option<Self> {
        let (cpu_seconds, resident_bytes) = identity.usage()?;
        // The state follows the process's name, which is in brackets and may hold any character.
        let state = |stat: &[u8]| stat.rsplit(|&byte| byte == b')').next()?.get(1).copied();
        let is_asleep = ProcFile::new(format!("/proc/{}/stat", identity.pid)).parse(state)? == b'S';
        Some(Self { age: age(identity), cpu_time: Duration::from_secs_f64(cpu_seconds), resident_bytes, is_asleep })
    }

    fn is_early(self) -> bool {
        let has_barely_run = self.cpu_time < MAX_SET_UP_CPU || self.resident_bytes < MIN_INTERPRETER_BYTES;
        has_barely_run && (!self.is_asleep || self.age < FIRST_MOMENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_is_early_until_it_has_run_for_a_while_or_has_come_to_rest() {
        // Each row has the age and the CPU time in milliseconds, the resident MiB, and whether the process sleeps.
        let cases = [
            ("just begun", 20, 10, 5, true, true),
            ("starved or stopped for a minute", 60_000, 10, 5, false, true),
            ("held just after exec", 60_000, 9000, 1, false, true),
            ("an idle worker", 60_000, 10, 5, true, false),
            ("young and already busy", 500, 400, 20, false, false),
        ];
        for (case, age, cpu_time, mebibytes, is_asleep, expected) in cases {
            let [age, cpu_time] = [age, cpu_time].map(Duration::from_millis);
            let progress = Progress { age, cpu_time, resident_bytes: mebibytes << 20, is_asleep };
            assert_eq!(progress.is_early(), expected, "{case}");
        }
    }
}
