//! The right to read another process, and what stands in its way.

use std::fs;
use std::os::unix::fs::MetadataExt;

use podspy_api::preload::Preload;
use podspy_api::{Code, Problem, Target, keys, layout};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::preload::{Library, Linking};
use crate::processes;

/// Turns on `SYS_PTRACE` if the program's file capability permits it. Call it before starting a thread.
///
/// The file is marked "permitted" and not "effective", so that it still starts where the capability is withheld.
pub fn raise() {
    if let Ok(mut sets) = capabilities(None) {
        sets.effective |= sets.permitted & CapabilitySet::SYS_PTRACE;
        // If this fails, reads fail, and `explain` says why.
        let _ = set_capabilities(None, sets);
    }
}

/// Lets the programs that this thread starts have `SYS_PTRACE` too, if it has been raised.
pub fn pass_on() {
    if let Ok(mut sets) = capabilities(None) {
        sets.inheritable |= sets.permitted & CapabilitySet::SYS_PTRACE;
        // Without the capability this fails, and those programs go without it.
        let _ = set_capabilities(None, sets);
        let _ = rustix::thread::configure_capability_in_ambient_set(CapabilitySet::SYS_PTRACE, true);
    }
}

/// What the kernel weighs when one process asks to read another.
#[derive(Clone, Debug, Default)]
struct Credentials {
    /// The real, effective and saved user ids. `gids` has the same order.
    uids: [u32; 3],
    gids: [u32; 3],
    permitted: u64,
    effective: u64,
    bounding: u64,
    is_dumpable: bool,
    /// The label that AppArmor or SELinux confines the process by.
    label: String,
}

impl Credentials {
    fn of(pid: &str) -> Option<Self> {
        let status = processes::status(pid)?;
        let label = fs::read_to_string(format!("/proc/{pid}/attr/current")).unwrap_or_default();
        Some(Self {
            uids: [status.ruid, status.euid, status.suid],
            gids: [status.rgid, status.egid, status.sgid],
            permitted: status.capprm,
            effective: status.capeff,
            bounding: status.capbnd.unwrap_or(0),
            // The kernel hands a non-dumpable process's files to root.
            is_dumpable: fs::metadata(format!("/proc/{pid}/status")).ok()?.uid() == status.euid,
            label: podspy_api::text::one_line(label.trim_end_matches(['\n', '\0']), 100),
        })
    }
}

/// Explains why reading `target` was denied, and what to do about it.
pub fn explain(target: &Target) -> Problem {
    let yama = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok().and_then(|text| text.trim().parse().ok());
    let withheld = std::env::var(layout::ENV_NO_PTRACE).ok();
    let obstacle = match (Credentials::of("self"), Credentials::of(&target.pid.to_string())) {
        (Some(own), Some(other)) => {
            obstacle(&own, &other, yama.unwrap_or(0), withheld.as_deref(), Library::of(target.pid))
        }
        _ => "its status is hidden too. Check how /proc is mounted in the sidecar.".to_owned(),
    };
    Problem::new(Code::NoPrivilege, format!("cannot read {target}: {obstacle}"))
}

/// Goes through the checks in the kernel's order, and describes the first that fails.
fn obstacle(
    own: &Credentials,
    other: &Credentials,
    yama_scope: u8,
    withheld_because: Option<&str>,
    library: Library,
) -> String {
    let ptrace = CapabilitySet::SYS_PTRACE.bits();
    if yama_scope >= 3 {
        return "the node forbids it for everyone (Yama, kernel.yama.ptrace_scope=3). Use a node with a scope of 2 or less.".into();
    }
    if own.effective & ptrace != 0 {
        return security_module_obstacle(own, other);
    }
    let (lack, grant);
    if own.bounding & ptrace != 0 {
        lack = "the sidecar was given SYS_PTRACE but cannot use it, as its program has lost its file capability"
            .to_owned();
        grant = "copy podspy's image with a tool that keeps extended attributes, or set the chart's sidecar.runAsRoot"
            .to_owned();
    } else {
        let reason = withheld_because.unwrap_or("its container was not given it");
        lack = format!("the sidecar has no SYS_PTRACE because {reason}");
        grant = format!("create the pod where it may have SYS_PTRACE, without {}=false", keys::PTRACE);
    }
    let [_, uid, _] = own.uids;
    let [_, gid, _] = own.gids;
    let [_, other_uid, _] = other.uids;
    let [_, other_gid, _] = other.gids;
    let differing = |ids: [u32; 3], own| ids.into_iter().find(|&id| id != own);
    // The webhook adds the library only where it withholds the capability, and Yama heeds it only at scope 1.
    let library_helps = yama_scope == 1 && own.bounding & ptrace == 0;
    let or_else = if library_helps && library.setting == Preload::Off {
        format!(". The node's Yama also requires that you create the pod with {}. Or", library.opt_in())
    } else {
        ", or".to_owned()
    };
    let annotate = format!("annotate it {}={other_uid}:{other_gid}", keys::USER);
    // Scope 2 is named first, since no remedy for the other obstacles would get past it.
    if yama_scope == 2 {
        format!(
            "{lack}, and the node's Yama (kernel.yama.ptrace_scope=2) demands it, even with {}. To read this process, {grant}.",
            keys::PRELOAD
        )
    } else if other.uids.contains(&0) && uid != 0 {
        format!(
            "{lack}, and the process runs as root (UID 0), not UID {uid}. Run the app as non-root{or_else} {grant}."
        )
    } else if let Some(theirs) = differing(other.uids, uid) {
        format!(
            "{lack}, and it runs as UID {uid}, not {theirs}. Set runAsUser: {other_uid} and runAsGroup: {other_gid} on the \
             pod, or {annotate}{or_else} {grant}."
        )
    } else if let Some(theirs) = differing(other.gids, gid) {
        format!(
            "{lack}, and it runs as GID {gid}, not {theirs}. Set runAsGroup: {other_gid} on the pod, or \
             {annotate}{or_else} {grant}."
        )
    } else if other.permitted & !own.effective != 0 {
        format!("{lack}, and the process holds capabilities that the sidecar lacks. Drop them, or {grant}.")
    } else if !other.is_dumpable {
        format!(
            "{lack}, and the process is not dumpable, as after changing its user. Start it as its final user (for \
             PHP-FPM, process.dumpable = yes does too), or {grant}."
        )
    } else if yama_scope == 1 && (library.linking != Linking::HasLibrary || own.label == other.label) {
        let remedy = if library_helps { library.remedy(&grant) } else { format!("To read this process, {grant}.") };
        format!("{lack}, and the node's Yama (kernel.yama.ptrace_scope=1) demands it. {remedy}")
    } else {
        security_module_obstacle(own, other)
    }
}

fn security_module_obstacle(own: &Credentials, other: &Credentials) -> String {
    if own.label == other.label {
        return "the kernel denied it although the sidecar's user and capabilities suffice. Look for a seccomp, AppArmor or \
                SELinux denial in the node's log."
            .into();
    }
    // AppArmor's labels end with a mode, such as "(enforce)".
    let (module, remedy) = if own.label.ends_with(')') {
        ("AppArmor", "Run the app under the runtime's default profile, and not privileged")
    } else {
        ("SELinux", "Set seLinuxOptions on the pod and not on the app's container")
    };
    format!("{module} confines the sidecar as \"{}\" and the process as \"{}\". {remedy}.", own.label, other.label)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTRACE: u64 = CapabilitySet::SYS_PTRACE.bits();

    fn user(uid: u32, gid: u32) -> Credentials {
        let label = "cri-containerd.apparmor.d (enforce)".into();
        Credentials { uids: [uid; 3], gids: [gid; 3], is_dumpable: true, label, ..Credentials::default() }
    }

    #[test]
    fn the_first_obstacle_that_the_kernel_meets_is_the_one_named() {
        let app = user(1000, 1000);
        let capable = Credentials { effective: PTRACE, bounding: PTRACE, ..user(7, 7) };
        let cases = [
            (user(65532, 65532), app.clone(), 1, "because it is forbidden, and it runs as UID 65532, not 1000"),
            (user(1000, 0), app.clone(), 1, "GID 0, not 1000"),
            (app.clone(), user(0, 0), 0, "runs as root"),
            (app.clone(), Credentials { permitted: 1 << 10, ..app.clone() }, 0, "holds capabilities"),
            (app.clone(), Credentials { is_dumpable: false, ..app.clone() }, 1, "not dumpable"),
            (app.clone(), app.clone(), 1, "ptrace_scope=1"),
            (Credentials { bounding: PTRACE, ..user(7, 7) }, app.clone(), 0, "lost its file capability"),
            (capable.clone(), Credentials { label: "unconfined".into(), ..app.clone() }, 1, "AppArmor confines"),
            (capable, app.clone(), 3, "ptrace_scope=3"),
        ];
        for (own, other, yama, expected) in cases {
            let message = obstacle(&own, &other, yama, Some("it is forbidden"), Library::default());
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn the_annotations_are_offered_where_they_would_help() {
        let app = user(1000, 50);
        let message = |own: &Credentials, yama, library| obstacle(own, &app, yama, None, library);
        let plain = Library { linking: Linking::Glibc, ..Library::default() };
        let loaded = Library { linking: Linking::HasLibrary, setting: Preload::Glibc, ..plain };
        for stranger in [user(65532, 65532), user(1000, 1000)] {
            for (yama, library, is_offered) in [(0, plain, false), (1, plain, true), (1, loaded, false)] {
                let message = message(&stranger, yama, library);
                assert!(message.contains("podspy/user=1000:50"), "{message}");
                assert_eq!(message.contains("podspy/preload=true"), is_offered, "{message}");
            }
        }
        assert!(message(&app, 1, plain).contains("create the pod with the annotation podspy/preload=true"));
        assert!(message(&app, 1, Library { is_visit: true, ..plain }).contains("the label profile=enabled and"));
        assert!(message(&app, 2, plain).contains("ptrace_scope=2) demands it, even with podspy/preload"));
        assert!(!message(&Credentials { bounding: PTRACE, ..app.clone() }, 1, plain).contains("podspy/preload"));
        let confined = Credentials { label: "other (enforce)".into(), ..app.clone() };
        assert!(message(&confined, 1, loaded).contains("AppArmor confines"));
    }
}
