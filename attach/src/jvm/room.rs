//! JFR ends a JVM whose disk is full or whose heap has no room for it, and the kernel one that has no memory left.

use std::fs;
use std::os::fd::OwnedFd;

use podspy_api::{Code, Problem};
use podspy_procinfo::cgroup::spare_memory_bytes;
use podspy_procinfo::footprint::Footprint;
use podspy_profile::mebibytes;
use podspy_sampler::survey::Process;
use procfs::process::LimitValue;

use super::recorder::has_run;
use super::socket::{Jvm, SHORT_WAIT};
use super::tasks;
use super::tmp::{self, Tmp};

const MIB: u64 = 1 << 20;
/// JFR is started with this much free disk, is stopped below the second figure, and may write down to the third.
const DISK_TO_START: u64 = 60 * MIB;
const DISK_TO_GO_ON: u64 = 48 * MIB;
pub const DISK_TO_WRITE: u64 = 32 * MIB;
/// JFR's first start takes up to 34 MiB for good, and the compiler's work afterwards some more for a while.
const MEMORY_TO_START_FIRST: u64 = 64 * MIB;
const MEMORY_TO_START_AGAIN: u64 = 32 * MIB;
const MEMORY_TO_GO_ON: u64 = 16 * MIB;
/// The JVM holds a whole thread dump in its memory. A thread's share is that of 150 frames.
const MEMORY_TO_DUMP: u64 = 2 * MIB;
const MEMORY_TO_DUMP_THREAD: u64 = 16 << 10;
/// JFR needs about half of this. A collector cannot use the last few percent of its heap.
const HEAP_TO_START: u64 = 16 * MIB;
const UNUSABLE_HEAP_DIVISOR: u64 = 50;
const METASPACE_TO_START: u64 = 12 * MIB;
const MAX_SEARCHED_FILES: usize = 65_536;

const INSTEAD: &str = "kind=threads needs no JFR.";

pub fn check_from_outside(process: &Process, tmp: &Tmp) -> Result<(), Problem> {
    if tmp.is_read_only() {
        return Err(tmp::unwritable(process, "it is read-only"));
    }
    let memory = if has_run(process) { MEMORY_TO_START_AGAIN } else { MEMORY_TO_START_FIRST };
    Room::of(process, tmp).require(DISK_TO_START, memory)
}

pub fn check_for_dump(process: &Process) -> Result<(), Problem> {
    let needed = MEMORY_TO_DUMP + MEMORY_TO_DUMP_THREAD * tasks::count(process) as u64;
    let Some(spare) = spare_memory_bytes(process.target.pid).filter(|&spare| spare < needed) else { return Ok(()) };
    let message = format!(
        "{} is {} under its container's memory limit, and needs {} to hold a dump of its threads. Raise the limit.",
        process.target,
        mebibytes(spare),
        mebibytes(needed)
    );
    Err(Problem::new(Code::NoHeadroom, message))
}

/// The disks and the memory that a recording uses.
pub struct Room<'a> {
    process: &'a Process,
    tmp: &'a Tmp,
    /// The folder in which JFR writes the app's own recording, if it does.
    repository: Option<OwnedFd>,
}

impl<'a> Room<'a> {
    pub fn of(process: &'a Process, tmp: &'a Tmp) -> Self {
        Self { process, tmp, repository: has_run(process).then(|| repository(process.target.pid)).flatten() }
    }

    pub fn has_repository(&self) -> bool {
        self.repository.is_some()
    }

    pub fn require_to_go_on(&self) -> Result<(), Problem> {
        self.require(DISK_TO_GO_ON, MEMORY_TO_GO_ON)
    }

    pub fn require_to_write(&self) -> Result<(), Problem> {
        self.require(DISK_TO_WRITE, 0)
    }

    fn require(&self, disk: u64, memory: u64) -> Result<(), Problem> {
        let target = &self.process.target;
        let places = [
            ("the /tmp", Some(self.tmp.free_bytes())),
            ("JFR's repository", self.repository.as_ref().map(tmp::free_bytes)),
            ("the limit on the size of files", max_file_bytes(target.pid)),
        ];
        for (place, free) in places {
            if let Some(free) = free.filter(|&free| free < disk) {
                return Err(short(format!(
                    "{place} of {target} has room for {}, and JFR ends a JVM whose disk fills up. Make room for {}.",
                    mebibytes(free),
                    mebibytes(DISK_TO_START)
                )));
            }
        }
        // What JFR writes to a /tmp in memory counts against the container.
        let memory = memory + if self.tmp.is_in_memory() { DISK_TO_WRITE } else { 0 };
        match spare_memory_bytes(target.pid).filter(|&spare| spare < memory) {
            Some(spare) => Err(short(format!(
                "{target} is {} under its container's memory limit, and JFR needs {} to be safe. Raise the limit.",
                mebibytes(spare),
                mebibytes(memory)
            ))),
            None => Ok(()),
        }
    }
}

/// Garbage counts as used, since only a collection could tell it from the rest. `flags` is the reply to `VM.flags`.
pub fn check_heap(jvm: &Jvm<'_>, flags: &str) -> Result<(), Problem> {
    let target = &jvm.process.target;
    let info = jvm.command("GC.heap_info", SHORT_WAIT)?;
    let (Some(limit), Some(taken)) = (flag(flags, "MaxHeapSize"), taken_heap_bytes(&info)) else {
        return Err(short(format!(
            "{target} does not say how full its heap is, and JFR can end a JVM whose heap is nearly full. Update it to \
             a current build of its release."
        )));
    };
    let (free, needed) = (limit.saturating_sub(taken), HEAP_TO_START + limit / UNUSABLE_HEAP_DIVISOR);
    if free < needed {
        return Err(short(format!(
            "the heap of {target} has {} of {} free, and JFR needs {} to be safe from an OutOfMemoryError. Raise -Xmx, \
             or try again after a collection.",
            mebibytes(free),
            mebibytes(limit),
            mebibytes(needed)
        )));
    }
    let Some(limit) = flag(flags, "MaxMetaspaceSize").filter(|_| !has_run(jvm.process)) else { return Ok(()) };
    let committed = match metaspace_bytes(&info) {
        Some(committed) => Some(committed),
        None => metaspace_bytes(&jvm.command("VM.metaspace basic", SHORT_WAIT)?),
    };
    let free = committed.map_or(0, |committed| limit.saturating_sub(committed));
    if free < METASPACE_TO_START {
        return Err(short(format!(
            "the metaspace of {target} has {} of {} free, and JFR's classes need {}. Raise -XX:MaxMetaspaceSize.",
            mebibytes(free),
            mebibytes(limit),
            mebibytes(METASPACE_TO_START)
        )));
    }
    Ok(())
}

pub fn anonymous_bytes(process: &Process) -> u64 {
    Footprint::of(process.target.pid).map_or(0, |footprint| footprint.resident_bytes)
}

fn short(message: String) -> Problem {
    Problem::new(Code::NoHeadroom, format!("{message} {INSTEAD}"))
}

/// While a recording goes to the disk, the JVM holds its newest chunk open.
fn repository(pid: u32) -> Option<OwnedFd> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().take(MAX_SEARCHED_FILES);
    let mut paths = descriptors.filter_map(|entry| fs::read_link(entry.path()).ok());
    // A chunk is named for its time, as in 2026_01_31_12_00_00.jfr. Java 8 and 11 add .part until it is complete.
    let is_chunk = |name: &str| name.starts_with("20") && (name.ends_with(".jfr") || name.ends_with(".part"));
    let chunk = paths.find(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_chunk))?;
    tmp::open_folder(pid, chunk.parent()?).ok()
}

fn max_file_bytes(pid: u32) -> Option<u64> {
    match procfs::process::Process::new(pid.cast_signed()).ok()?.limits().ok()?.max_file_size.soft_limit {
        LimitValue::Value(bytes) => Some(bytes),
        LimitValue::Unlimited => None,
    }
}

fn flag(flags: &str, name: &str) -> Option<u64> {
    flags.split_whitespace().find_map(|it| it.strip_prefix("-XX:")?.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
}

/// What is used of the heap, and the survivor space that must stay empty. Each collector has its own words for it.
fn taken_heap_bytes(info: &str) -> Option<u64> {
    let heap = info.lines().map(str::trim_start).take_while(|line| !line.starts_with("Metaspace"));
    let sizes = heap.filter_map(|line| {
        let label = if line.starts_with("to ") { "space" } else { "used" };
        // Shenandoah has the figure first.
        size_after(line, label).or_else(|| size(line.strip_suffix(" used")?.rsplit(' ').next()?))
    });
    sizes.reduce(u64::saturating_add)
}

fn metaspace_bytes(info: &str) -> Option<u64> {
    size_after(info.lines().find(|line| line.trim_start().starts_with("Metaspace "))?, "committed")
}

fn size_after(line: &str, label: &str) -> Option<u64> {
    size(line.split_whitespace().skip_while(|word| *word != label).nth(1)?)
}

fn size(word: &str) -> Option<u64> {
    let word = word.trim_end_matches(',');
    let units = [('B', 0), ('K', 10), ('M', 20), ('G', 30)];
    let (digits, shift) = units.into_iter().find_map(|(unit, shift)| Some((word.strip_suffix(unit)?, shift)))?;
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_use_of_the_heap_is_read_for_each_collector() {
        let serial = " def new generation   total 39296K, used 2097K [0x0, 0x1)\n  eden space 34944K,   6% used [0x0)\n  \
                      to   space 4352K,   0% used [0x0)\n tenured generation   total 87424K, used 100K [0x0)\n \
                      Metaspace       used 2750K, capacity 4550K, committed 4864K\n  class space    used 282K";
        for (info, kibibytes) in [
            (serial, 2097 + 4352 + 100),
            ("garbage-first heap   total reserved 131072K, committed 131072K, used 36469K [0x0, 0x1)", 36469),
            ("ZHeap            used 2M, capacity 128M, max capacity 128M\n Cache           126M (1)", 2048),
            ("Shenandoah Heap\n 128M max, 128M soft max, 128M committed, 2048K used\n 512 x 256 K regions", 2048),
        ] {
            assert_eq!(taken_heap_bytes(info), Some(kibibytes << 10), "{info}");
        }
        assert_eq!(metaspace_bytes(serial), Some(4864 << 10));
        assert_eq!(taken_heap_bytes("java.lang.IllegalArgumentException: Unknown diagnostic command"), None);
    }

    #[test]
    fn a_flag_is_found_by_its_whole_name() {
        assert_eq!(flag("-XX:SoftMaxHeapSize=1 -XX:MaxHeapSize=2 -XX:+UseG1GC", "MaxHeapSize"), Some(2));
    }
}
