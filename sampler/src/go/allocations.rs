//! Makes a profile of what Go's memory profiler has sampled, by the rules of Go's own pprof.

use std::rc::Rc;

use podspy_api::{Code, Kind, Problem, Target};
use podspy_profile::{CUT_SHORT, Profile, ValueType};

use super::output::Output;
use super::{Failure, Snapshot};
use crate::native::pclntab::{Position, Release, Role, Site, Table, visible_frames};
use crate::os::memory::Memory;
use crate::os::pace::Pace;
use crate::runtimes::go::{Bucket, MemoryProfiler};
use crate::sample::stack::Frame;

pub fn read(target: &Target, memory: Memory, kind: Kind, mut pace: Pace) -> Result<Snapshot, Failure> {
    let mut profiler = MemoryProfiler::open(memory)?;
    let rate = profiler.rate;
    if rate <= 0 {
        return Err(Failure::Refused(switched_off(target, profiler.is_linked)));
    }
    // Until its first collection has ended, Go reports all that it has sampled.
    let mut has_time = || {
        pace.rest();
        pace.share_of_time() < 1.0
    };
    let is_before_collection = profiler.visit(|_, bucket| bucket.published.allocated == 0 && has_time())?;

    let mut output = Output::new(empty_profile(kind, rate));
    let is_whole = profiler.visit(|table, bucket| {
        let counts = if is_before_collection { bucket.latest } else { bucket.published };
        if counts.allocated > 0 && bucket.object_bytes > 0 {
            let stack = output.stack(frames(table, &bucket).iter().rev());
            let labels =
                output.labels(|profile| vec![profile.number_label("bytes", bucket.object_bytes.cast_signed())]);
            let objects = [counts.allocated, counts.allocated.saturating_sub(counts.freed)];
            let values = objects.map(|objects| scale(objects, bucket.object_bytes, rate));
            output.add(stack, labels.unwrap_or_default(), values.as_flattened());
        }
        has_time()
    })?;

    let mut notes = Vec::from_iter(output.overflow_note());
    if !is_whole {
        let message = format!(
            "{CUT_SHORT}: the time ran out before all the sampled allocations of {target} were read, so the totals are \
             too low. Raise the sidecar's CPU with podspy/resources."
        );
        notes.push(Problem::new(Code::PartialWalk, message));
    }
    Ok(Snapshot { profile: output.profile, notes })
}

fn switched_off(target: &Target, is_linked: bool) -> Problem {
    let message = if is_linked {
        format!(
            "{target} has switched Go's memory profiler off. Do not set runtime.MemProfileRate or GODEBUG=memprofilerate to 0."
        )
    } else {
        format!(
            "{target} keeps no memory profile, because Go switches that off in a program that cannot report it. Add \
             `import _ \"net/http/pprof\"` and rebuild. It needs no port."
        )
    };
    Problem::new(Code::ProfilingOff, message)
}

fn empty_profile(kind: Kind, rate: i64) -> Profile {
    let columns =
        [("alloc_objects", "count"), ("alloc_space", "bytes"), ("inuse_objects", "count"), ("inuse_space", "bytes")];
    let mut profile = Profile::new(columns.map(|(name, unit)| ValueType::new(name, unit)).into());
    if kind == Kind::Allocs {
        profile.set_default_column("alloc_space");
    }
    profile.period = Some((ValueType::new("space", "bytes"), rate));
    profile
}

/// The objects and the bytes that the sampled objects stand for. Each byte was sampled with a chance of one in `rate`.
fn scale(objects: u64, object_bytes: u64, rate: i64) -> [i64; 2] {
    let factor = if rate == 1 { 1.0 } else { 1.0 / (1.0 - (-(object_bytes as f64) / rate as f64).exp()) };
    [objects, objects.saturating_mul(object_bytes)].map(|count| (count as f64 * factor) as i64)
}

/// The bucket's frames from the innermost on, without those of the allocator.
fn frames(table: &mut Table, bucket: &Bucket) -> Vec<Frame> {
    let release = table.release();
    // Go judges by the instruction after the call, which may stem from another inlined function than the call does.
    let is_runtime = |site: Rc<Site>| {
        let name = &site.frames[0].frame.name;
        name.starts_with("runtime.") || (release >= Release(24) && name.starts_with("internal/runtime/"))
    };
    let first = bucket.pcs.iter().position(|&pc| !table.site(pc, Position::Exact).is_some_and(is_runtime));
    let pcs = &bucket.pcs[first.unwrap_or(0)..];

    let mut frames = Vec::with_capacity(pcs.len());
    for (index, &pc) in pcs.iter().enumerate() {
        match table.site(pc, Position::Return) {
            Some(site) if site.function.role == Role::Goexit => {}
            // Go cuts a deep stack, and then restores the functions that its last frame was inlined into.
            Some(site) if index + 1 == pcs.len() && site.frames.len() > 1 && release > Release(13) => {
                frames.extend(visible_frames([&*site]).map(|source| source.frame.clone()));
            }
            Some(site) => frames.push(site.frames[0].frame.clone()),
            None => frames.push(Frame::marker("[unknown]")),
        }
    }
    frames
}
