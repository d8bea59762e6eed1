//! Has the kernel take samples of one running thread: its registers and the top of its stack.
//!
//! The kernel takes them in a timer's interrupt and never waits for their reader, so the thread is neither stopped nor
//! signalled. They hold the app's data. So nothing here can be printed, and a [`Record`] only borrows its bytes.

pub mod rings;
mod sys;

use std::path::Path;
use std::time::Duration;

use perf_event_open_sys::bindings as abi;
use podspy_api::Problem;
use podspy_procinfo::perf;
use rustix::io::Errno;
use rustix::process::Pid;

use self::sys::{Descriptor, Ring};

/// A sample copies at most this much of the stack, from the stack pointer outwards.
pub const STACK_BYTES: usize = 32 << 10;
/// A sample always takes the room of a whole copy in the ring. Its other fields take less than the rest of this.
pub const RECORD_BYTES: usize = STACK_BYTES + 1536;
/// The kernel follows no more frame pointers than this, which is also its default limit.
const MAX_CHAIN: u16 = 127;
const WORD_BYTES: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The thread's CPU time between two samples. It is counted only while the event is on.
    pub period: Duration,
    /// The registers to record, by perf's numbers for them.
    pub register_mask: u64,
    /// This is rounded up to a power of two. It counts as locked memory.
    pub ring_bytes: usize,
}

/// Why there is no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The thread has ended, or is not of the process.
    Gone,
    /// The kernel or a seccomp filter refused the event.
    Event(Errno),
    /// The ring could not be mapped. A smaller one may be.
    Ring(Errno),
}

impl Refusal {
    /// Names the obstacle and its remedy.
    pub fn explain(self) -> Problem {
        match self {
            Self::Gone => perf::explain(Errno::SRCH),
            Self::Event(errno) => perf::explain(errno),
            Self::Ring(errno) => perf::explain_ring(errno),
        }
    }
}

/// One sample. It holds no address of the kernel's.
pub struct Record<'a> {
    /// When it was taken, on `CLOCK_MONOTONIC`.
    pub time: Duration,
    /// Whether the thread was in the kernel. The registers are then those with which it entered.
    pub is_in_kernel: bool,
    /// The values that the mask selects, in the order of its bits. A thread that is ending or runs 32-bit code has none.
    pub registers: &'a [u64],
    /// The bytes from the stack pointer on.
    pub stack: &'a [u8],
    /// What the kernel found by following the frame pointers, innermost first. Code without those gives nonsense.
    pub return_addresses: &'a [u64],
}

/// The memory that [`Record`]s borrow. One serves any number of events.
#[derive(Default)]
pub struct Scratch {
    registers: Vec<u64>,
    stack: Vec<u8>,
    chain: Vec<u64>,
}

/// A timer on one thread's CPU time. It is off at first, and ends when it is dropped.
pub struct Event {
    descriptor: Descriptor,
    ring: Ring,
    pid: u32,
    register_count: u32,
    sees_kernel: bool,
}

impl Event {
    /// Opens an event on the thread `tid` of the process `pid`. It sees only user time if the kernel allows no more.
    ///
    /// The caller must have checked that the pod asked for perf events.
    pub fn open(pid: u32, tid: u32, options: Options) -> Result<Self, Refusal> {
        let thread = i32::try_from(tid).ok().and_then(Pid::from_raw).ok_or(Refusal::Gone)?;
        let is_of_process = || Path::new(&format!("/proc/{pid}/task/{tid}")).exists();
        if !is_of_process() {
            return Err(Refusal::Gone);
        }
        let open = |sees_kernel| {
            let attributes = attributes(options, sees_kernel);
            let opened = perf::with_capability(|| match Descriptor::open(attributes, thread) {
                // The node allows only a shorter chain, and 0 asks for as much as it allows.
                Err(Errno::OVERFLOW) => {
                    Descriptor::open(abi::perf_event_attr { sample_max_stack: 0, ..attributes }, thread)
                }
                opened => opened,
            });
            opened.map(|descriptor| (descriptor, sees_kernel))
        };
        let opened = open(true).or_else(|errno| if errno == Errno::ACCESS { open(false) } else { Err(errno) });
        // The thread may have ended since the first check, and left its id to another process.
        if !is_of_process() || matches!(opened, Err(Errno::SRCH)) {
            return Err(Refusal::Gone);
        }
        let (descriptor, sees_kernel) = opened.map_err(Refusal::Event)?;
        let ring = Ring::map(&descriptor, options.ring_bytes)
            .map_err(|errno| if is_of_process() { Refusal::Ring(errno) } else { Refusal::Gone })?;
        Ok(Self { descriptor, ring, pid, register_count: options.register_mask.count_ones(), sees_kernel })
    }

    /// Whether it takes samples while the thread is in the kernel. If not, those are left out without a trace.
    pub fn sees_kernel(&self) -> bool {
        self.sees_kernel
    }

    pub fn ring_bytes(&self) -> usize {
        self.ring.data_bytes()
    }

    /// How many samples the ring holds. The kernel drops any more, until it is drained.
    pub fn capacity(&self) -> usize {
        self.ring_bytes() / RECORD_BYTES
    }

    /// Switches the event on or off. It keeps its place within the period.
    pub fn set_enabled(&self, is_enabled: bool) {
        // This fails only for an event whose thread has ended.
        let _ = self.descriptor.set_enabled(is_enabled);
    }

    /// Begins a new period, and forgets how much of the last had passed.
    pub fn set_period(&self, period: Duration) {
        let _ = self.descriptor.set_period(period.as_nanos() as u64);
    }

    /// How many samples wait in the ring. This makes no system call.
    pub fn waiting(&self) -> usize {
        let unread = self.ring.unread();
        (unread.end - unread.start) as usize / STACK_BYTES
    }

    /// Hands over the samples since the last call, oldest first, and returns how many those were.
    pub fn drain(&mut self, scratch: &mut Scratch, mut take: impl FnMut(Record<'_>)) -> usize {
        let unread = self.ring.unread();
        let mut position = unread.start;
        let mut count = 0;
        while position < unread.end {
            let header = self.word(position);
            let (kind, flags, bytes) = (header as u32, (header >> 32) as u16, header >> 48);
            if kind == abi::PERF_RECORD_SAMPLE
                && let Some(record) = self.parse(position, flags.into(), scratch)
            {
                take(record);
                count += 1;
            }
            position += bytes.max(WORD_BYTES);
        }
        self.ring.free_until(unread.end);
        count
    }

    /// Reads the fields that [`attributes`] asks for. Returns `None` for a sample of another process.
    fn parse<'a>(&'a self, header_at: u64, flags: u32, scratch: &'a mut Scratch) -> Option<Record<'a>> {
        let mut position = header_at;
        let mut next_word = || {
            position += WORD_BYTES;
            self.word(position)
        };
        let (pid, time, chain_length) = (next_word() as u32, next_word(), next_word());
        if pid != self.pid || chain_length > u16::MAX.into() {
            return None;
        }
        scratch.chain.clear();
        scratch.chain.extend((0..chain_length).map(|_| next_word()));
        let register_width = next_word();
        scratch.registers.clear();
        if register_width != u64::from(abi::PERF_SAMPLE_REGS_ABI_NONE) {
            scratch.registers.extend((0..self.register_count).map(|_| next_word()));
        }
        if register_width != u64::from(abi::PERF_SAMPLE_REGS_ABI_64) {
            scratch.registers.clear();
        }
        // The room for the copy comes first, and then how much of it the stack filled.
        let room = next_word();
        let stack_at = position + WORD_BYTES;
        let filled = if room == 0 { 0 } else { (self.word(stack_at + room).min(room) as usize).min(STACK_BYTES) };
        // Unwinding reads only a few words of the stack, so copying it would cost more than that does.
        let stack = self.ring.lend(stack_at, filled).unwrap_or_else(|| {
            scratch.stack.resize(filled, 0);
            self.ring.copy(stack_at, &mut scratch.stack);
            &scratch.stack
        });
        Some(Record {
            time: Duration::from_nanos(time),
            is_in_kernel: flags & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL,
            registers: &scratch.registers,
            stack,
            // The chain begins with a mark that says "user code", and then the instruction pointer.
            return_addresses: scratch.chain.get(2..).unwrap_or_default(),
        })
    }

    fn word(&self, position: u64) -> u64 {
        let mut bytes = [0; WORD_BYTES as usize];
        self.ring.copy(position, &mut bytes);
        u64::from_le_bytes(bytes)
    }
}

/// It asks for neither the instruction pointer nor the kernel's part of the call chain, which are the kernel's addresses.
fn attributes(options: Options, sees_kernel: bool) -> abi::perf_event_attr {
    let fields = abi::PERF_SAMPLE_TID
        | abi::PERF_SAMPLE_TIME
        | abi::PERF_SAMPLE_CALLCHAIN
        | abi::PERF_SAMPLE_REGS_USER
        | abi::PERF_SAMPLE_STACK_USER;
    let mut attributes = abi::perf_event_attr {
        // Virtual machines seldom have hardware counters, and this clock needs none.
        type_: abi::PERF_TYPE_SOFTWARE,
        config: abi::PERF_COUNT_SW_CPU_CLOCK.into(),
        sample_type: fields.into(),
        sample_regs_user: options.register_mask,
        sample_stack_user: STACK_BYTES as u32,
        sample_max_stack: MAX_CHAIN,
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attributes.__bindgen_anon_1.sample_period = options.period.as_nanos() as u64;
    // Nobody sleeps on the ring, and each attempt to wake a reader would cost the app an interrupt.
    attributes.__bindgen_anon_2.wakeup_watermark = u32::MAX;
    attributes.set_watermark(1);
    attributes.set_disabled(1);
    attributes.set_use_clockid(1);
    attributes.set_exclude_callchain_kernel(1);
    attributes.set_exclude_hv(1);
    attributes.set_exclude_kernel((!sees_kernel).into());
    attributes
}

#[cfg(test)]
mod tests {
    use podspy_procinfo::clock::monotonic;
    use std::hint::black_box;

    use super::*;

    const MARK: u64 = 0x5eed_c0de_1234_abcd;
    const OPTIONS: Options = Options { period: Duration::from_millis(1), register_mask: 0b111, ring_bytes: 128 << 10 };

    fn own_event() -> Event {
        Event::open(std::process::id(), rustix::thread::gettid().as_raw_pid().cast_unsigned(), OPTIONS).unwrap()
    }

    /// Uses 10 ms of CPU, with a mark on the stack.
    fn work() {
        let cpu_time =
            || Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime)).unwrap();
        let (mark, until) = ([MARK; 2], cpu_time() + Duration::from_millis(10));
        while cpu_time() < until {
            (0..10_000).for_each(|_| _ = black_box(&mark));
        }
    }

    #[test]
    fn samples_come_only_while_the_event_is_on_and_are_whole_as_the_ring_wraps() {
        let (mut event, mut scratch) = (own_event(), Scratch::default());
        work();
        assert_eq!(event.drain(&mut scratch, |_| {}), 0);
        let mut marked = 0;
        for _ in 0..1000 {
            let began = monotonic();
            event.set_enabled(true);
            work();
            event.set_enabled(false);
            let count = event.drain(&mut scratch, |record| {
                assert!((began..monotonic()).contains(&record.time));
                assert_eq!(record.registers.len(), 3);
                marked += usize::from(record.stack.windows(8).any(|word| word == MARK.to_ne_bytes()));
            });
            assert!(count <= event.capacity());
            if marked >= 20 {
                work();
                return assert_eq!(event.drain(&mut scratch, |_| {}), 0);
            }
        }
        panic!("only {marked} samples had the stack");
    }

    #[test]
    fn a_thread_of_another_process_gets_no_event() {
        let mut child = std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        for tid in [child.id(), 0, u32::MAX] {
            assert_eq!(Event::open(std::process::id(), tid, OPTIONS).err(), Some(Refusal::Gone));
        }
        child.wait().unwrap();
    }
}
