//! The system call in which a thread sleeps. The kernel tells only the process's own user.

use std::sync::LazyLock;

use podspy_procinfo::proc_file::ProcFile;
use procfs::KernelVersion;

static MAY_ASK_KERNEL: LazyLock<bool> = LazyLock::new(|| KernelVersion::current().is_ok_and(is_safe_to_ask));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syscall {
    /// The thread is awake.
    Running,
    /// Only the first few arguments are kept.
    Asleep { number: libc::c_long, arguments: [u64; 4] },
}

/// The files that tell where one thread sleeps. They stay open, for a caller that asks often.
pub struct Sleep {
    syscall: ProcFile,
    wchan: ProcFile,
}

impl Sleep {
    pub fn of(pid: u32, tid: u32) -> Self {
        let file = |name| ProcFile::new(format!("/proc/{pid}/task/{tid}/{name}"));
        Self { syscall: file("syscall"), wchan: file("wchan") }
    }

    /// Returns `None` if the kernel cannot be asked, or the thread sleeps outside any call.
    pub fn syscall(&mut self) -> Option<Syscall> {
        MAY_ASK_KERNEL.then(|| self.syscall.parse(parse))?
    }

    /// The kernel's function in which the thread sleeps. Any user with `SYS_PTRACE` may ask that, on any kernel.
    ///
    /// Returns `None` if the thread is on a run queue, or the kernel cannot tell.
    pub fn wait_channel(&mut self) -> Option<String> {
        self.wchan.parse(|text| Some(String::from_utf8_lossy(text).into_owned()).filter(|name| name != "0"))
    }

    pub fn is_on_futex(&mut self) -> bool {
        self.wait_channel().is_some_and(|function| function.contains("futex"))
    }
}

/// The file has the number of the system call, and then its arguments in hexadecimal.
fn parse(text: &[u8]) -> Option<Syscall> {
    if text.starts_with(b"running") {
        return Some(Syscall::Running);
    }
    let mut words = str::from_utf8(text).ok()?.split(' ');
    let number = words.next()?.parse().ok()?;
    let mut argument = || u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
    Some(Syscall::Asleep { number, arguments: [argument()?, argument()?, argument()?, argument()?] })
}

/// To read a thread's `syscall` file, the kernel first waits until the thread is off its run queue. Linux 6.12 to 6.17
/// may leave a sleeping thread queued, and if its cgroup is throttled, some of them then never wake that thread again.
fn is_safe_to_ask(kernel: KernelVersion) -> bool {
    !((6, 12)..(6, 18)).contains(&(kernel.major, kernel.minor))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kernel_is_asked_that_could_lose_the_thread() {
        let releases =
            ["5.15.0-1051-aws", "6.11.11", "6.12.0", "6.12.53-69.119.amzn2023", "6.17.13", "6.18.0", "7.0.1"];
        let verdicts = releases.map(|release| is_safe_to_ask(release.parse().unwrap()));
        assert_eq!(verdicts, [true, true, false, false, false, true, true]);
    }
}
