//! The conditions of a pod in trouble, which the truth tests run under.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Signal, setpriority_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::cgroup::Cgroup;
use crate::program::Program;
use crate::sampling::Sampling;
use crate::split;

const BUSY_THREADS_PER_CPU: usize = 4;
const NEIGHBOURS_PER_CPU: usize = 3;
/// By this time an interpreter is loaded, but not yet set up.
const RUN_BEFORE_HOLD: Duration = Duration::from_millis(2);
const HOLD: Duration = Duration::from_millis(1500);
/// At this niceness a thread weighs a tenth of an ordinary one, as a sidecar does beside an app that requests more.
const SIDECARS_NICENESS: i32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    None,
    /// Four copies of the program share each of two CPUs with the sampler.
    Crowded,
    /// They do, and the sampler is asked for more samples than its share of a CPU pays for.
    Overloaded,
    /// The program and the sampler share two CPUs with strangers that never sleep, and so give way only at the kernel's tick.
    Neighbours,
    /// The program and the sampler share one CPU.
    SingleCpu,
    /// They share one CPU, on which the sampler weighs little.
    Outweighed,
    /// The program has a limit of this many cores. This needs root.
    Throttled(f64),
    /// The program is held up early in its start, while history is already on.
    SlowStart,
}

impl Trouble {
    pub fn has_single_cpu(self) -> bool {
        matches!(self, Self::SingleCpu | Self::Outweighed)
    }

    /// Whether a picture of the mode of `split` may be biased in this trouble, provided that a note says so.
    pub fn excuses(self, mode: &str) -> bool {
        let lets_sampler_in = crate::kernel::lets_sampler_in();
        match self {
            Self::Overloaded => true,
            Self::SingleCpu | Self::Neighbours => !lets_sampler_in,
            Self::Outweighed => !lets_sampler_in || mode == "requests",
            Self::None | Self::Crowded | Self::Throttled(_) | Self::SlowStart => false,
        }
    }
}

/// Copies of `split` that are in trouble. The calling thread, which samples them, shares their CPUs from now on.
pub struct Scene {
    pub programs: Vec<Program>,
    neighbours: Vec<Program>,
    cgroup: Option<Cgroup>,
}

impl Scene {
    pub fn set(trouble: Trouble, runtime: &str, mode: &str) -> Self {
        let copies = match trouble {
            Trouble::None | Trouble::Throttled(_) | Trouble::SlowStart => 1,
            Trouble::Crowded | Trouble::Overloaded => BUSY_THREADS_PER_CPU * keep_to_cpus(2),
            Trouble::Neighbours => keep_to_cpus(2),
            Trouble::SingleCpu | Trouble::Outweighed => keep_to_cpus(1),
        };
        let start = if trouble == Trouble::SlowStart { start_and_hold } else { Program::spawn };
        let programs = (0..copies).map(|_| start(&mut split::command(runtime, mode))).collect();
        let mut scene = Self { programs, neighbours: Vec::new(), cgroup: None };
        match trouble {
            Trouble::Throttled(cores) => scene.throttle(cores),
            Trouble::Neighbours => {
                let spin = |_| Program::launch(Command::new("sh").args(["-c", "while :; do :; done"]));
                scene.neighbours = (0..NEIGHBOURS_PER_CPU * copies).map(spin).collect();
            }
            Trouble::Outweighed => setpriority_process(None, SIDECARS_NICENESS).unwrap(),
            Trouble::None | Trouble::Crowded | Trouble::Overloaded | Trouble::SingleCpu | Trouble::SlowStart => {}
        }
        scene
    }

    /// Lets a program that was held go on, after more than the second that a start usually takes.
    pub fn finish_slow_start(&mut self, sampling: &mut Sampling) {
        let released_at = Instant::now() + HOLD;
        sampling.until(|_| Instant::now() >= released_at);
        self.programs[0].signal(Signal::CONT);
        split::read_lines(&mut self.programs, sampling);
    }

    fn throttle(&mut self, cores: f64) {
        let pid = self.programs[0].pid();
        let cgroup = self.cgroup.insert(Cgroup::for_pod(&format!("podspy-throttled-{pid}")));
        cgroup.create_folders();
        cgroup.limit_cpu(cores);
        for (_, folder) in cgroup.folders() {
            fs::write(folder.join("cgroup.procs"), pid.to_string()).unwrap();
        }
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.programs.clear();
        self.neighbours.clear();
        for (_, folder) in self.cgroup.iter().flat_map(Cgroup::folders) {
            // Two controllers may share one folder.
            let _ = fs::remove_dir(folder);
        }
    }
}

fn start_and_hold(command: &mut Command) -> Program {
    let program = Program::launch(command);
    std::thread::sleep(RUN_BEFORE_HOLD);
    program.signal(Signal::STOP);
    program
}

/// Keeps this thread, and the programs that it starts, to at most `count` CPUs. Returns how many those are.
fn keep_to_cpus(count: usize) -> usize {
    let mut cpus = allowed_cpus();
    cpus.truncate(count);
    keep_to(&cpus);
    cpus.len()
}

pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

pub fn keep_to(cpus: &[usize]) {
    let mut chosen = CpuSet::new();
    cpus.iter().for_each(|&cpu| chosen.set(cpu));
    sched_setaffinity(None, &chosen).unwrap();
}
