//! Parses what /proc says about the scheduling of one thread.

use podspy_procinfo::proc_file::number;

/// The positions of fields in a `stat` file, counted from the one after the name.
const STAT_USER_TICKS: usize = 11;
const STAT_SYSTEM_TICKS: usize = 12;
const STAT_PROCESSOR: usize = 36;

/// The file `schedstat`, which changes whenever the thread runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunCounters {
    /// While the thread stays on a CPU, this is brought up to date only at the kernel's timer ticks.
    pub cpu_nanos: u64,
    /// For how long the thread could have run and had no CPU, throttling included. A wait counts once it is over.
    pub waited_nanos: u64,
    /// How often the thread has been put on a CPU. It stays 0 on a kernel without scheduler statistics.
    pub arrivals: u64,
}

impl RunCounters {
    pub fn parse(text: &[u8]) -> Option<Self> {
        Some(Self { cpu_nanos: number(text, 0)?, waited_nanos: number(text, 1)?, arrivals: number(text, 2)? })
    }
}

/// The file `sched`, which kernels before 6.15 may be built without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sched {
    /// When `cpu_nanos` was last brought up to date, on the scheduler's clock for the thread's CPU. For a thread that
    /// is off its CPU, that is when it left.
    pub updated_at: u64,
    pub cpu_nanos: u64,
    /// How often the thread has left a CPU.
    pub departures: u64,
}

impl Sched {
    pub fn parse(text: &[u8]) -> Option<Self> {
        // The first line has the thread's name, which may hold anything but is shorter than the rule beneath it.
        let mut lines = text.split(|&byte| byte == b'\n').skip_while(|line| !line.starts_with(b"----------------"));
        let mut field = |key: &[u8]| lines.find(|line| line.starts_with(key)).and_then(digits_after_colon);
        Some(Self {
            updated_at: field(b"se.exec_start ")?,
            cpu_nanos: field(b"se.sum_exec_runtime ")?,
            departures: field(b"nr_switches ")?,
        })
    }
}

/// Times are printed as milliseconds with six decimals, so their digits alone are nanoseconds.
fn digits_after_colon(line: &[u8]) -> Option<u64> {
    let value = &line[line.iter().rposition(|&byte| byte == b':')?..];
    let mut digits = value.iter().filter(|byte| byte.is_ascii_digit());
    digits.try_fold(0u64, |number, digit| number.checked_mul(10)?.checked_add((digit - b'0').into()))
}

/// How often the thread has left a CPU, from near the end of its `status` file.
pub fn departures_in_status(status: &[u8]) -> Option<u64> {
    const KEY: &[u8] = b"_ctxt_switches:";
    let mut lines = status.rsplit(|&byte| byte == b'\n').filter(|line| line.windows(KEY.len()).any(|part| part == KEY));
    number(lines.next()?, 1)?.checked_add(number(lines.next()?, 1)?)
}

/// The file `stat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    /// Whether the thread is on a CPU or waits for one.
    pub is_runnable: bool,
    /// The CPU that it is on, waits for, or was on last.
    pub cpu: usize,
    pub cpu_ticks: u64,
    /// The part of those that it spent in the kernel.
    pub system_ticks: u64,
}

impl Stat {
    pub fn parse(text: &[u8]) -> Option<Self> {
        // The thread's name may itself hold spaces and brackets.
        let fields = &text[text.iter().rposition(|&byte| byte == b')')? + 1..];
        Some(Self {
            is_runnable: fields.starts_with(b" R"),
            cpu: number(fields, STAT_PROCESSOR)? as usize,
            cpu_ticks: number(fields, STAT_USER_TICKS)?.checked_add(number(fields, STAT_SYSTEM_TICKS)?)?,
            system_ticks: number(fields, STAT_SYSTEM_TICKS)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sched_is_read_whatever_the_thread_is_named() {
        let text = b"a\nnr_switches :9 (7, #threads: 2)\n-------------------------------------------\n\
            se.exec_start      :   277240.105146\nse.vruntime        :      -18.951448\n\
            se.sum_exec_runtime :       3.000017\nse.nr_migrations   :               4\n\
            nr_switches        :              12\nnr_voluntary_switches :            5\n";
        assert_eq!(
            Sched::parse(text),
            Some(Sched { updated_at: 277_240_105_146, cpu_nanos: 3_000_017, departures: 12 })
        );
    }

    #[test]
    fn this_kernels_files_agree_that_the_thread_which_reads_them_is_running() {
        let read = |name| std::fs::read(format!("/proc/thread-self/{name}")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
        let before = departures_in_status(&read("status")).unwrap();
        let departures = Sched::parse(&read("sched")).unwrap().departures;
        assert!(before > 0 && (before..=departures_in_status(&read("status")).unwrap()).contains(&departures));
        assert!(RunCounters::parse(&read("schedstat")).unwrap().arrivals > 0);
        assert!(Stat::parse(&read("stat")).unwrap().is_runnable);
    }
}
