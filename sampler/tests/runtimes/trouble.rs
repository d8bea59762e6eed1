//! The conditions of a pod in trouble, which the truth tests run under.

use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::cgroup::Cgroup;
use crate::program::Program;
use crate::split;

const BUSY_THREADS_PER_CPU: usize = 4;
const CPU_LIMIT: f64 = 0.4;
/// At this niceness a thread weighs a tenth of an ordinary one, as 100m does beside an app that requests a core.
const SIDECARS_NICENESS: i32 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    None,
    /// Four copies of the program share each of two CPUs with the sampler.
    Crowded,
    /// The program and the sampler share one CPU.
    SingleCpu,
    /// They share one CPU, on which the sampler weighs little.
    Outweighed,
    /// The program has a CPU limit. This needs root.
    Throttled,
}

/// Copies of `split` that are in trouble. The calling thread, which samples them, shares their CPUs from now on.
pub struct Scene {
    pub programs: Vec<Program>,
    cgroup: Option<Cgroup>,
}

impl Scene {
    pub fn set(trouble: Trouble, runtime: &str, mode: &str) -> Self {
        let copies = match trouble {
            Trouble::None | Trouble::Throttled => 1,
            Trouble::Crowded => BUSY_THREADS_PER_CPU * keep_to_cpus(2),
            Trouble::SingleCpu | Trouble::Outweighed => keep_to_cpus(1),
        };
        let programs = (0..copies).map(|_| Program::spawn(&mut split::command(runtime, mode))).collect();
        let mut scene = Self { programs, cgroup: None };
        match trouble {
            Trouble::Throttled => scene.throttle(),
            Trouble::Outweighed => rustix::process::setpriority_process(None, SIDECARS_NICENESS).unwrap(),
            Trouble::None | Trouble::Crowded | Trouble::SingleCpu => {}
        }
        scene
    }

    fn throttle(&mut self) {
        let pid = self.programs[0].pid();
        let cgroup = self.cgroup.insert(Cgroup::for_pod(&format!("podspy-throttled-{pid}")));
        cgroup.create_folders();
        cgroup.limit_cpu(CPU_LIMIT);
        for (_, folder) in cgroup.folders() {
            fs::write(folder.join("cgroup.procs"), pid.to_string()).unwrap();
        }
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        self.programs.clear();
        for (_, folder) in self.cgroup.iter().flat_map(Cgroup::folders) {
            // Two controllers may share one folder.
            let _ = fs::remove_dir(folder);
        }
    }
}

/// Keeps this thread, and the programs that it starts, to at most `count` CPUs. Returns how many those are.
fn keep_to_cpus(count: usize) -> usize {
    let allowed = sched_getaffinity(None).unwrap();
    let mut chosen = CpuSet::new();
    for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).take(count) {
        chosen.set(cpu);
    }
    sched_setaffinity(None, &chosen).unwrap();
    chosen.count() as usize
}
