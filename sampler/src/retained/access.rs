//! Chooses how a walk reads a process, so that it cannot get the app killed.
//!
//! /proc/PID/mem costs the process nothing, but only its own user may open that. `process_vm_readv` gives the process a
//! copy of each shared page that it reads, and brings back those that are in swap.

use std::fs::File;

use podspy_api::{Code, Problem, Target, keys};
use podspy_procinfo::footprint::{Footprint, Room, shared_bytes};
use podspy_procinfo::processes;
use podspy_profile::mebibytes;

use crate::os::memory::{FileOnly, Memory};

/// A process that shares less than this counts as sharing nothing.
pub const NEGLIGIBLE_BYTES: u64 = 1 << 20;
/// The copies must leave the container its limit divided by this.
const RESERVE_DIVISOR: u64 = 5;

pub enum Access {
    File {
        _only: FileOnly,
    },
    /// The walk may cost the app this much memory.
    SystemCall {
        cost_bytes: u64,
    },
}

impl Access {
    pub fn choose(target: &Target, may_copy: bool) -> Result<Self, Problem> {
        Memory { pid: target.pid }.reopen();
        if File::open(format!("/proc/{}/mem", target.pid)).is_ok() {
            return Ok(Self::File { _only: FileOnly::begin() });
        }
        affordable_cost(target, may_copy).map(|cost_bytes| Self::SystemCall { cost_bytes })
    }
}

/// The most that reading by the system call could cost the app from now on, if it can bear that.
pub fn affordable_cost(target: &Target, may_copy: bool) -> Result<u64, Problem> {
    let footprint = Footprint::of(target.pid).ok_or_else(|| super::notes::gone(target))?;
    let cost_bytes = shared_bytes(target.pid).unwrap_or(footprint.resident_bytes) + footprint.swapped_bytes;
    let room = Room::of_container_of(target.pid);
    if is_affordable(cost_bytes, room, may_copy) {
        Ok(cost_bytes)
    } else {
        Err(refusal(target, cost_bytes, room, may_copy))
    }
}

fn is_affordable(cost_bytes: u64, room: Option<Room>, may_copy: bool) -> bool {
    cost_bytes < NEGLIGIBLE_BYTES
        || may_copy && room.is_some_and(|room| cost_bytes + room.limit_bytes / RESERVE_DIVISOR <= room.free_bytes)
}

fn refusal(target: &Target, cost_bytes: u64, room: Option<Room>, may_copy: bool) -> Problem {
    let room = match room {
        _ if !may_copy => "is short of memory when a rule fires, so a rule's walk never does that".to_owned(),
        Some(room) => format!("has only {} of {} left", mebibytes(room.free_bytes), mebibytes(room.limit_bytes)),
        None => "does not show how much it has left".to_owned(),
    };
    let message = format!(
        "podspy did not walk the heap of {target}, as that could get it OOM-killed. The sidecar may not open its \
         /proc/PID/mem, and any other way to read it makes it copy the memory that it shares, up to {}. Its container \
         {room}. {}",
        mebibytes(cost_bytes),
        remedy(target)
    );
    Problem::new(Code::NoHeadroom, message)
}

/// How to have the file opened.
pub fn remedy(target: &Target) -> String {
    match processes::status(target.pid) {
        Some(status) if status.euid == rustix::process::geteuid().as_raw() => {
            "The process is not dumpable, as after changing its user: start it as its final user.".to_owned()
        }
        Some(status) if status.euid != 0 => {
            format!("Create the pod with the annotation {}={}:{}.", keys::USER, status.euid, status.egid)
        }
        _ => format!("Run the app as a user other than root, and name that in the annotation {}.", keys::USER),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_must_fit_with_a_fifth_of_the_limit_to_spare() {
        let room = |free: u64| Some(Room { free_bytes: free << 20, limit_bytes: 500 << 20 });
        assert!(is_affordable(80 << 20, room(180), true));
        assert!(!is_affordable(80 << 20, room(179), true));
        assert!(!is_affordable(80 << 20, None, true));
        assert!(is_affordable(4096, room(0), true) && is_affordable(0, None, true));
    }

    #[test]
    fn a_walk_that_may_not_copy_is_refused_whatever_the_room() {
        let room = Some(Room { free_bytes: 400 << 20, limit_bytes: 500 << 20 });
        assert!(!is_affordable(NEGLIGIBLE_BYTES, room, false));
        assert!(is_affordable(4096, room, false));
    }
}
