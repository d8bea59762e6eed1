//! Weighs one process's goroutines by the time that has passed.
//!
//! Go calls a goroutine running while its thread is throttled or in the kernel's line for a CPU. So goroutines run for no
//! longer than the process has used a CPU, and wait for one in the rest.

use std::time::Duration;

use super::context::Context;
use crate::recording::builder::ProcessWriter;
use crate::sample::Group;

/// The process's CPU clock may be behind by this much for each thread that runs.
const CLOCK_LAG: Duration = Duration::from_millis(60);

#[derive(Default)]
pub struct WallOfGroups {
    /// The CPU time that no running goroutine has been given yet.
    spare_nanos: f64,
}

impl WallOfGroups {
    pub fn add(&mut self, groups: &[Group], context: &Context, writer: &mut ProcessWriter<'_>) {
        let goroutines = |group: &Group| group.count as f64 * group.scale;
        let interval = context.interval.as_nanos() as f64;
        let running: f64 = groups.iter().filter(|group| group.has_threads).map(goroutines).sum();
        self.spare_nanos += context.used_cpu_nanos as f64;
        // All or none of a sample's goroutines run, so that no group is favoured.
        let do_run = self.spare_nanos + running * CLOCK_LAG.as_nanos() as f64 >= running * interval;
        if do_run {
            self.spare_nanos -= running * interval;
        }
        for group in groups {
            let values = [group.count.cast_signed(), (goroutines(group) * interval) as i64];
            let waiting = (group.has_threads && !do_run).then(|| as_waiting(group));
            writer.add_group(waiting.as_ref().unwrap_or(group), context.elapsed, &values);
        }
    }
}

fn as_waiting(group: &Group) -> Group {
    let stack = group.stack.innermost().map(|running| running.callers.clone()).unwrap_or_default();
    Group { id: !group.id, stack, state: "runnable".into(), waits_for_cpu: true, has_threads: false, ..*group }
}
