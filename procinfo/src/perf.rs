//! The right to open perf events, and what stands in its way.
//!
//! `PERFMON` can observe the whole node, so it is effective only while an event is being opened.

use std::fs;

use podspy_api::{Code, Problem, keys, layout};
use procfs::process::Status;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};

const PERFMON: CapabilitySet = CapabilitySet::PERFMON;
const PARANOID: &str = "kernel.perf_event_paranoid";

/// Whether the pod or the plugin has asked for perf events. The capability may still have been withheld.
pub fn is_asked_for() -> bool {
    std::env::var_os(layout::ENV_PERF).is_some_and(|value| !value.is_empty())
}

/// Runs `open` with `PERFMON` effective on this thread, if the thread is permitted it.
pub fn with_capability<T>(open: impl FnOnce() -> T) -> T {
    struct Lowers;
    impl Drop for Lowers {
        fn drop(&mut self) {
            lower();
        }
    }
    let _lowers = Lowers;
    // If this fails, so does `open`, and `explain` says why.
    change(|sets| sets.effective |= sets.permitted & PERFMON);
    open()
}

/// Keeps `PERFMON` permitted and no more, since root starts with it effective. Call it before starting a thread.
///
/// Under `no_new_privs` a program is permitted only what its parent was. So a process that starts the sampler, or its
/// parent, can go no further than this.
pub fn lower() {
    // What is not inheritable cannot be ambient either.
    change(|sets| {
        sets.effective -= PERFMON;
        sets.inheritable -= PERFMON;
    });
}

/// Gives up `PERFMON` for good. Call it before starting a thread.
pub fn give_up() {
    lower();
    change(|sets| sets.permitted -= PERFMON);
}

fn change(edit: impl FnOnce(&mut CapabilitySets)) {
    if let Ok(mut sets) = capabilities(None) {
        edit(&mut sets);
        // The kernel lets any thread lower a capability, and raise one that is permitted.
        let _ = set_capabilities(None, sets);
    }
}

/// The problem of a capture that needs perf events where nobody has asked for them.
pub fn not_asked_for() -> Problem {
    let message = format!(
        "its CPU profile needs perf events, which are off unless you ask, since their capability PERFMON can observe \
         the whole node. Capture with kubectl podspy capture --perf, or create the pod with the annotation {}=true.",
        keys::PERF
    );
    Problem::new(Code::NoPerf, message)
}

/// Explains why `perf_event_open` failed, and what to do about it. Call it on the thread that tried.
pub fn explain(errno: Errno) -> Problem {
    if !is_asked_for() {
        return not_asked_for();
    }
    Problem::new(Code::NoPerf, format!("cannot open perf events: {}", Conditions::read().obstacle(errno)))
}

/// Explains why the ring of an open event could not be mapped.
pub fn explain_ring(errno: Errno) -> Problem {
    let obstacle = match getrlimit(Resource::Memlock).current {
        Some(limit) if errno == Errno::PERM => format!(
            "their buffers are locked memory, and the container's RLIMIT_MEMLOCK of {} KiB is used up. Raise \
             LimitMEMLOCK for the node's container runtime, or the node's kernel.perf_event_mlock_kb.",
            limit >> 10
        ),
        _ => format!("the kernel gave no buffer for them ({errno}). Give the sidecar more memory, and try again."),
    };
    Problem::new(Code::NoPerf, format!("cannot read perf events: {obstacle}"))
}

/// What decides whether this thread may open an event.
#[derive(Clone, Debug, Default)]
struct Conditions {
    is_permitted: bool,
    /// A runtime's seccomp profile goes by the bounding set, which is what the container was given.
    is_in_bounding_set: bool,
    has_seccomp_filter: bool,
    is_in_user_namespace: bool,
    /// `None` if the kernel has no perf events.
    paranoid: Option<i32>,
    withheld_because: Option<String>,
}

impl Conditions {
    fn read() -> Self {
        let status: Option<Status> = procfs::FromRead::from_file("/proc/thread-self/status").ok();
        let status = status.as_ref();
        let text = |path| fs::read_to_string(path).unwrap_or_default();
        let has_perfmon = |set: Option<u64>| set.is_some_and(|set| set & PERFMON.bits() != 0);
        Self {
            is_permitted: has_perfmon(status.map(|status| status.capprm)),
            is_in_bounding_set: has_perfmon(status.and_then(|status| status.capbnd)),
            has_seccomp_filter: status.is_some_and(|status| status.seccomp == Some(2)),
            // Only the node's own namespace maps every id.
            is_in_user_namespace: text("/proc/self/uid_map")
                .split_whitespace()
                .nth(2)
                .is_some_and(|ids| ids != "4294967295"),
            paranoid: text("/proc/sys/kernel/perf_event_paranoid").trim().parse().ok(),
            withheld_because: std::env::var(layout::ENV_NO_PERF).ok(),
        }
    }

    fn obstacle(&self, errno: Errno) -> String {
        // containerd's filter answers EPERM, and CRI-O's may answer ENOSYS. The kernel's own refusal is EACCES.
        let is_filtered = self.has_seccomp_filter && [Errno::PERM, Errno::NOSYS].contains(&errno);
        let Some(paranoid) = self.paranoid else {
            return "the node's kernel has none, as in a sandbox like gVisor. Run the pod on an ordinary node.".into();
        };
        if errno == Errno::MFILE || errno == Errno::NFILE {
            "each thread needs a file, and the sidecar may open no more. Capture one process, with pid=.".into()
        } else if !is_filtered && errno != Errno::ACCESS && errno != Errno::PERM {
            format!("the kernel does not take the event that podspy needs ({errno}). It must be Linux 5.8 or later.")
        } else if !self.is_in_bounding_set {
            let reason = self.withheld_because.as_deref().unwrap_or("its container was not given it");
            let demand = if is_filtered { "its seccomp profile" } else { "the node" };
            format!(
                "the sidecar has no PERFMON because {reason}, and {demand} demands it. Profile a pod that may have PERFMON."
            )
        } else if is_filtered {
            "the sidecar has PERFMON, but the container runtime's seccomp profile still refuses perf_event_open, as \
             CRI-O's did until late 2025. Upgrade the runtime, or allow that call in its default profile."
                .into()
        } else if paranoid > 2 {
            format!(
                "the node has {PARANOID}={paranoid}, with which Debian's and Ubuntu's kernels demand SYS_ADMIN. podspy \
                 never takes that. Use a node where it is 2 or less."
            )
        } else if !self.is_permitted {
            "the sidecar was given PERFMON but cannot use it, as its program has lost its file capability. Copy \
             podspy's image with a tool that keeps extended attributes, or set the chart's sidecar.runAsRoot."
                .into()
        } else if self.is_in_user_namespace {
            "PERFMON counts for nothing in a pod with its own user namespace. Create the pod without hostUsers: false."
                .into()
        } else {
            "the kernel denied them although the sidecar has PERFMON. Look for an AppArmor or SELinux denial in the \
             node's log."
                .into()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_obstacle_that_a_call_meets_is_the_one_named() {
        let pod = Conditions { has_seccomp_filter: true, paranoid: Some(2), ..Conditions::default() };
        let withheld = Conditions { withheld_because: Some("it is forbidden".into()), ..pod.clone() };
        let capable = Conditions { is_permitted: true, is_in_bounding_set: true, ..pod.clone() };
        let cases = [
            (withheld.clone(), Errno::PERM, "no PERFMON because it is forbidden, and its seccomp profile demands it"),
            (Conditions { has_seccomp_filter: false, ..withheld }, Errno::ACCESS, "and the node demands it"),
            (pod, Errno::NOSYS, "because its container was not given it"),
            (capable.clone(), Errno::PERM, "seccomp profile still refuses"),
            (Conditions { paranoid: Some(4), ..capable.clone() }, Errno::ACCESS, "perf_event_paranoid=4"),
            (Conditions { is_permitted: false, ..capable.clone() }, Errno::ACCESS, "lost its file capability"),
            (Conditions { is_in_user_namespace: true, ..capable.clone() }, Errno::ACCESS, "hostUsers: false"),
            (capable.clone(), Errno::ACCESS, "AppArmor or SELinux"),
            (capable.clone(), Errno::MFILE, "may open no more"),
            (capable.clone(), Errno::INVAL, "does not take the event"),
            (Conditions { paranoid: None, ..capable }, Errno::NOSYS, "the node's kernel has none"),
        ];
        for (conditions, errno, expected) in cases {
            let message = conditions.obstacle(errno);
            assert!(message.contains(expected), "{message}");
        }
    }

    /// Only root has the capability to begin with. For anyone else, this shows that none appears.
    #[test]
    fn the_capability_is_effective_only_inside_the_closure_and_never_once_given_up() {
        let is_effective = || capabilities(None).unwrap().effective.contains(PERFMON);
        // Capabilities belong to a thread, so no other test is affected.
        let thread = std::thread::spawn(move || {
            let is_permitted = capabilities(None).unwrap().permitted.contains(PERFMON);
            lower();
            assert!(!is_effective());
            assert_eq!(with_capability(is_effective), is_permitted);
            assert!(!is_effective());
            assert!(std::panic::catch_unwind(|| with_capability(|| panic!("on purpose"))).is_err());
            assert!(!is_effective());
            give_up();
            assert!(!with_capability(is_effective));
        });
        thread.join().unwrap();
    }
}
