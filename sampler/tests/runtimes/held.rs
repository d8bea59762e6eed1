//! Holds a program in its start-up, as a full node, a small limit or a cold disk does.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::time::ClockId;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// The program runs for about this long at a time.
const STEP: Duration = Duration::from_micros(100);
/// On a busy machine a step can be much longer. A program that is held later than this is started again.
const MAX_OVERSHOOT: Duration = Duration::from_millis(2);
const MAX_STARTS: usize = 500;

pub struct Held {
    child: Child,
}

impl Held {
    /// Starts the command, and stops it once it has used `cpu_time`.
    pub fn after(cpu_time: Duration, command: &mut Command) -> Self {
        for _ in 0..MAX_STARTS {
            let held = Self { child: command.stdout(Stdio::null()).spawn().unwrap() };
            held.stop();
            while held.cpu_time() < cpu_time {
                held.release();
                std::thread::sleep(STEP);
                held.stop();
            }
            if held.cpu_time() < cpu_time + MAX_OVERSHOOT {
                return held;
            }
        }
        panic!("{command:?} could not be held after {cpu_time:?}");
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn release(&self) {
        kill_process(Pid::from_child(&self.child), Signal::CONT).unwrap();
    }

    fn stop(&self) {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP).unwrap();
        let (_, status) = waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "the program has ended");
    }

    /// This is exact only while the program is stopped.
    fn cpu_time(&self) -> Duration {
        ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(self.pid().cast_signed())).unwrap().now().unwrap().into()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
