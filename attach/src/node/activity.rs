//! What the kernel says of one of Node's threads: whether it sleeps, and in what.

use std::time::Duration;

use podspy_sampler::syscall::{Sleep, Syscall};

use super::internals::Internals;
use crate::clocks::ThreadClocks;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It runs, or waits for a CPU.
    Runnable,
    /// It waits for events, on this descriptor if the kernel tells. That is how a loop idles, and how `spawnSync` waits.
    Polling(Option<u64>),
    /// It waits on a futex, as `Atomics.wait` and locks do.
    Parked,
    /// It sleeps in another system call.
    Sleeping,
}

impl State {
    /// Whether it may be idle in the loop that has this descriptor.
    pub fn may_idle_on(self, descriptor: Option<u64>) -> bool {
        matches!(self, Self::Polling(polled) if polled.is_none() || polled == descriptor)
    }

    fn in_call(call: Syscall) -> Self {
        match call {
            Syscall::Running => Self::Runnable,
            Syscall::Asleep { number, arguments: [descriptor, ..] } => match number {
                libc::SYS_epoll_pwait => Self::Polling(Some(descriptor)),
                #[cfg(target_arch = "x86_64")]
                libc::SYS_epoll_wait => Self::Polling(Some(descriptor)),
                libc::SYS_futex => Self::Parked,
                _ => Self::Sleeping,
            },
        }
    }
}

pub struct Thread {
    pub tid: u32,
    sleep: Sleep,
    clocks: ThreadClocks,
}

impl Thread {
    pub fn of(pid: u32, tid: u32) -> Self {
        Self { tid, sleep: Sleep::of(pid, tid), clocks: ThreadClocks::of(pid, tid) }
    }

    pub fn main(internals: &Internals<'_>) -> Self {
        let pid = internals.process.target.pid;
        Self::of(pid, pid)
    }

    /// Returns `None` if the thread has ended, or the kernel does not say.
    pub fn state(&mut self) -> Option<State> {
        self.sleep.syscall().map(State::in_call).or_else(|| self.state_by_wait_channel())
    }

    pub fn cpu_time(&mut self) -> Option<Duration> {
        self.clocks.ran_and_waited().map(|(ran, _)| ran)
    }

    /// For the kernels on which asking for a thread's system call could freeze it.
    fn state_by_wait_channel(&mut self) -> Option<State> {
        match self.sleep.wait_channel() {
            Some(function) if function.contains("ep_poll") || function.contains("epoll") => Some(State::Polling(None)),
            Some(function) if function.contains("futex") => Some(State::Parked),
            Some(_) => Some(State::Sleeping),
            None => (self.clocks.stat()?.state == 'R').then_some(State::Runnable),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use rustix::event::epoll;

    use super::*;
    use crate::node::opening::wait_until;

    fn current() -> Thread {
        Thread::of(std::process::id(), rustix::thread::gettid().as_raw_pid().cast_unsigned())
    }

    /// Has a new thread wait, until it is seen in the state.
    fn is_seen_as(state: State, wait: fn()) -> bool {
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(current()).map(|()| wait()));
        let mut waiter = receiver.recv().unwrap();
        wait_until(Duration::from_secs(30), || waiter.state_by_wait_channel() == Some(state))
    }

    #[test]
    fn a_system_call_tells_how_a_thread_waits() {
        let state = |number| State::in_call(Syscall::Asleep { number, arguments: [13, 0, 0, 0] });
        let states = [libc::SYS_epoll_pwait, libc::SYS_futex, libc::SYS_read].map(state);
        assert_eq!(states, [State::Polling(Some(13)), State::Parked, State::Sleeping]);
    }

    #[test]
    fn the_kernels_function_tells_as_much_but_for_the_descriptor() {
        let poll = || {
            let descriptor = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
            let mut events = Vec::with_capacity(1);
            epoll::wait(descriptor, rustix::buffer::spare_capacity(&mut events), None).unwrap();
        };
        assert!(is_seen_as(State::Polling(None), poll));
        assert!(is_seen_as(State::Parked, thread::park));
        assert!(is_seen_as(State::Sleeping, || thread::sleep(Duration::from_secs(60))));
        assert_eq!(current().state_by_wait_channel(), Some(State::Runnable));
    }

    #[test]
    fn a_wait_on_an_unknown_descriptor_is_never_taken_for_a_block() {
        let states = [State::Polling(Some(13)), State::Polling(None), State::Polling(Some(17)), State::Sleeping];
        assert_eq!(states.map(|state| state.may_idle_on(Some(13))), [true, true, false, false]);
    }
}
