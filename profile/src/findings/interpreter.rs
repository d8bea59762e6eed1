//! Finds time that is lost to the runtime itself: to its garbage collector, or to its global lock.

use podspy_api::Kind;

use super::cpu::is_starved;
use super::evidence::{Call, Evidence, Row, heaviest, main_own_call, seconds};
use super::words::{self, percent, time};
use crate::JVM_COLLECTOR;

/// Healthy web apps spend up to a fifth of their CPU time collecting. The share must pass this by its margin of error.
const MIN_GC_SHARE: f64 = 0.25;
/// In an app that is all but idle, the collector's share costs nobody anything.
const MIN_GC_CORES: f64 = 0.03;
const MIN_SAMPLES: f64 = 30.0;
/// So many threads of one process wait for the lock, on average. Random arrivals get there at half a core.
const MIN_WAITING_THREADS: f64 = 0.5;
/// Code is named as the cause only if it has this share, of so many samples.
const MIN_SHARE_TO_NAME: f64 = 0.2;
const MIN_SAMPLES_TO_NAME: f64 = 10.0;

const INTERPRETERS_COLLECTOR: &str = "[GC]";
const GO_COLLECTOR: [&str; 3] = ["runtime.gcBgMarkWorker", "runtime.gcAssistAlloc", "runtime.bgsweep"];
/// Go marks under this frame only with CPUs that have nothing else to do.
const GO_IDLE_MARKING: &str = "runtime.gcDrainMarkWorkerIdle";

pub fn gc_heavy(evidence: &Evidence<'_>) -> Option<String> {
    let profile = evidence.lasting(Kind::Cpu).or_else(|| evidence.lasting(Kind::Wall))?;
    let running = || evidence.rows(profile).filter(|row| matches!(row.state(), "" | "running"));
    let collecting = || running().filter(|row| is_collecting(*row));
    let total: f64 = running().map(Row::seconds).sum();
    let collected: f64 = collecting().map(Row::seconds).sum();
    // Idle marking holds nothing up, so the share is judged without it on either side.
    let idle: f64 = running().filter(|row| is_idle_marking(*row)).map(Row::seconds).sum();
    let samples: f64 = running().filter(|row| !is_idle_marking(*row)).map(Row::count).sum();
    // The kernel counts the time of a JVM's collector, so its share has no margin of error.
    let is_jvm = collecting().all(|row| row.calls().any(|call| call.name == JVM_COLLECTOR));
    let margin = if is_jvm { 0.0 } else { 1.0 / samples.sqrt() };
    let is_notable = (is_jvm || samples >= MIN_SAMPLES)
        && collected - idle >= MIN_GC_CORES * seconds(profile)
        && (collected - idle) / (total - idle) - margin >= MIN_GC_SHARE;
    if !is_notable {
        return None;
    }
    let trigger = main_own_call(collecting()).filter(|(_, share)| *share >= MIN_SHARE_TO_NAME);
    let trigger = trigger
        .map_or(String::new(), |(call, share)| format!(" {} set off {} of that.", words::call(call), percent(share)));
    let has_call = |test: fn(Call<'_>) -> bool| collecting().any(|row| row.calls().any(test));
    let remedy = if is_jvm {
        "A capture of allocs shows what to allocate less of. If the heap is nearly full, raise -Xmx or MaxRAMPercentage."
    } else if has_call(|call| call.file.ends_with(".py")) {
        "Allocate fewer containers, remove any call of gc.collect, or call gc.freeze after start-up and raise \
         gc.set_threshold."
    } else if collecting().all(|row| row.calls().count() == 1) && running().any(|row| row.calls().any(is_javascript)) {
        "A capture of allocs shows what to allocate less of. A higher --max-semi-space-size trades memory for CPU, and \
         a heap near --max-old-space-size is collected all the time."
    } else if has_call(|call| call.name == INTERPRETERS_COLLECTOR) {
        "Allocate fewer objects, remove any call of GC.start, or give the heap more room with the RUBY_GC_* variables."
    } else {
        "A capture of allocs shows what to allocate less of. A higher GOGC or GOMEMLIMIT trades memory for CPU."
    };
    Some(format!(
        "{} spent {} of its CPU time collecting garbage ({} of {}).{trigger} {remedy}",
        evidence.subject(),
        percent(collected / total),
        time(collected),
        time(total)
    ))
}

fn is_javascript(call: Call<'_>) -> bool {
    call.file.starts_with("node:") || [".js", ".mjs", ".cjs", ".ts"].iter().any(|source| call.file.ends_with(source))
}

fn is_collecting(row: Row<'_>) -> bool {
    row.calls()
        .any(|call| [INTERPRETERS_COLLECTOR, JVM_COLLECTOR].contains(&call.name) || GO_COLLECTOR.contains(&call.name))
}

fn is_idle_marking(row: Row<'_>) -> bool {
    is_collecting(row) && row.calls().any(|call| call.name == GO_IDLE_MARKING)
}

pub fn lock_contended(evidence: &Evidence<'_>) -> Option<String> {
    let wall = evidence.lasting(Kind::Wall)?;
    // Each process has a lock of its own.
    let queue_of = |row: Row<'_>| {
        let lock = ["GVL", "GIL"].into_iter().find(|&lock| row.state().strip_prefix("waiting for the ") == Some(lock));
        Some((row.thread().pid, lock?))
    };
    let (queue, waited) = heaviest(evidence.rows(wall).filter_map(|row| Some((queue_of(row)?, row.seconds()))))?;
    let samples: f64 = evidence.rows(wall).filter(|row| queue_of(*row) == Some(queue)).map(Row::count).sum();
    let waiting_threads = waited / seconds(wall);
    if waiting_threads < MIN_WAITING_THREADS || samples < MIN_SAMPLES {
        return None;
    }
    let (pid, lock) = queue;
    let holding = || {
        let may_hold = |row: &Row<'_>| row.state() == "running" || row.state().starts_with("blocked, holding");
        evidence.rows(wall).filter(|row| row.thread().pid == pid).filter(may_hold)
    };
    let is_sure = holding().map(Row::count).sum::<f64>() >= MIN_SAMPLES_TO_NAME;
    let holder = main_own_call(holding()).filter(|(_, share)| is_sure && *share >= MIN_SHARE_TO_NAME);
    let holder = holder.map_or(String::new(), |(call, _)| format!(" It is held most by {}.", words::call(call)));
    let in_state = |state| -> f64 {
        evidence.rows(wall).filter(|row| row.thread().pid == pid && row.state() == state).map(Row::seconds).sum()
    };
    let remedy = if is_starved(evidence) {
        "Its holder is short of CPU time, so mend that first."
    } else if in_state("waiting for a CPU") > in_state("running") {
        // The samples show a lack of CPU time even where the vitals cannot tell its cause.
        "Run more processes with fewer threads each. Check its CPU request and limit too, since its threads also waited \
         for a CPU for longer than they ran."
    } else {
        "Run more processes with fewer threads each, or move CPU-heavy work out of this process."
    };
    Some(format!(
        "{}, {waiting_threads:.1} threads of one process were waiting for the {lock} on average ({} in {}).{holder} \
         {remedy}",
        evidence.place(),
        time(waited),
        time(seconds(wall))
    ))
}
