//! What the kernel says of a process's threads: how much CPU time they have used, and whether they sleep.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use podspy_api::text::one_line;
use podspy_procinfo::clock::from_ticks;
use rustix::time::{ClockId, clock_gettime};

use super::internals::Internals;

const MAX_THREADS: usize = 4096;

/// The clock of V8's samples and of libuv's loop.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It runs, or waits for a CPU.
    Runnable,
    /// It waits for events on this descriptor. That is how a loop idles, and also how `spawnSync` waits.
    Polling(u64),
    /// It waits on a futex, as `Atomics.wait` and locks do.
    Parked,
    /// It sleeps in another system call.
    Sleeping,
}

impl State {
    fn parse(syscall: &str) -> Self {
        let mut words = syscall.split(' ');
        let number = words.next().and_then(|word| word.parse::<i64>().ok());
        let first_argument = words.next().and_then(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        match (number, first_argument) {
            (Some(libc::SYS_epoll_pwait), Some(descriptor)) => Self::Polling(descriptor),
            #[cfg(target_arch = "x86_64")]
            (Some(libc::SYS_epoll_wait), Some(descriptor)) => Self::Polling(descriptor),
            (Some(libc::SYS_futex), _) => Self::Parked,
            (Some(0..), _) => Self::Sleeping,
            _ => Self::Runnable,
        }
    }
}

/// One thread, with its files held open.
pub struct Thread {
    pid: u32,
    tid: u32,
    syscall: Option<File>,
    schedstat: Option<File>,
}

impl Thread {
    pub fn open(pid: u32, tid: u32) -> Self {
        let open = |name| File::open(format!("/proc/{pid}/task/{tid}/{name}")).ok();
        Self { pid, tid, syscall: open("syscall"), schedstat: open("schedstat") }
    }

    pub fn main(internals: &Internals<'_>) -> Self {
        Self::open(internals.process.target.pid, internals.process.target.pid)
    }

    /// Returns `None` if the thread has ended, or the kernel does not say.
    pub fn state(&self) -> Option<State> {
        read(self.syscall.as_ref()?, |text| Some(State::parse(text)))
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        let nanos = self.schedstat.as_ref().and_then(|file| read(file, |text| text.split(' ').next()?.parse().ok()));
        // A kernel without the scheduler's statistics has no such file, or only zeros in it.
        nanos.filter(|&nanos| nanos > 0).map(Duration::from_nanos).or_else(|| {
            let process = procfs::process::Process::new(self.pid.cast_signed()).ok()?;
            let stat = process.task_from_tid(self.tid.cast_signed()).ok()?.stat().ok()?;
            Some(from_ticks(stat.utime + stat.stime))
        })
    }
}

fn read<T>(file: &File, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut bytes = [0; 256];
    let length = file.read_at(&mut bytes, 0).ok()?;
    parse(std::str::from_utf8(&bytes[..length]).ok()?)
}

/// The CPU time of a process and of each of its threads, at one moment.
#[derive(Default)]
pub struct Clocks {
    /// It includes the threads that have ended, and is exact only to some hundredths of a second.
    pub process: Duration,
    /// The name and the CPU time of each thread, by its id.
    pub threads: BTreeMap<u32, (String, Duration)>,
}

impl Clocks {
    pub fn read(pid: u32) -> Self {
        let stat = procfs::process::Process::new(pid.cast_signed()).and_then(|process| process.stat());
        let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().take(MAX_THREADS);
        let threads = entries.filter_map(|entry| {
            let tid = entry.file_name().to_str()?.parse().ok()?;
            let name = fs::read(entry.path().join("comm")).ok()?;
            let name = one_line(String::from_utf8_lossy(&name).trim_end(), 16);
            Some((tid, (name, Thread::open(pid, tid).cpu_time()?)))
        });
        Self { threads: threads.collect(), process: stat.map_or(Duration::ZERO, |it| from_ticks(it.utime + it.stime)) }
    }

    pub fn since(mut self, before: &Self) -> Self {
        self.process = self.process.saturating_sub(before.process);
        for (tid, (_, time)) in &mut self.threads {
            *time = time.saturating_sub(before.threads.get(tid).map_or(Duration::ZERO, |(_, time)| *time));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_call_tells_how_a_thread_waits() {
        let state = |number: i64| State::parse(&format!("{number} 0xd 0x7ffe0 0x400 0x0 0x0 0x8 0x7ffe8 0x7f00\n"));
        let states = [libc::SYS_epoll_pwait, libc::SYS_futex, libc::SYS_read].map(state);
        assert_eq!(states, [State::Polling(13), State::Parked, State::Sleeping]);
        assert_eq!(["running\n", "-1 0x7ffe8 0x7f00\n", ""].map(State::parse), [State::Runnable; 3]);
    }
}
