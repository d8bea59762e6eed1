//! Decides whether SIGUSR1 would open the inspector on loopback, and do nothing else.

use std::fs::{self, File};
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::thread::sleep;
use std::time::Duration;

use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use podspy_procinfo::clock::since_boot;
use podspy_procinfo::{Identity, processes};
use podspy_sampler::survey::Process;
use rustix::process::Signal;

use super::internals::{Inspector, Internals};
use crate::process::{catches, exited};

/// While it starts, Node changes its signals several times, and an app sets its own listeners.
const MIN_AGE: Duration = Duration::from_secs(1);
const MAX_ENVIRONMENT_BYTES: u64 = 1 << 20;
const START_OPEN: &str = "or start it with --inspect=127.0.0.1, whose inspector podspy uses with no signal";

pub fn wait_for_start_up(process: &Process) {
    sleep((process.identity.start_time() + MIN_AGE).saturating_sub(since_boot()).min(MIN_AGE));
}

pub fn require_safe_signal(internals: &Internals<'_>) -> Result<(), Problem> {
    let process = internals.process;
    let refuse = |reason: &str| Err(Problem::new(Code::NoAttach, format!("{} {reason}.", process.target)));
    let inspector = internals.inspector()?;
    if loopback_addresses(&inspector).is_empty() {
        return refuse(&format!(
            "would open its inspector on {}, where other pods could run code in it. Take the host out of its \
             --inspect-port",
            one_line(&inspector.host, 64)
        ));
    }
    let workers: Vec<_> = children(process.target.pid).into_iter().map(is_cluster_worker).collect();
    if workers.contains(&Some(true)) {
        return refuse(
            "is the primary of a cluster, which would pass the signal on to every worker, unchecked. Its workers can be \
             profiled",
        );
    }
    if workers.contains(&None) {
        return refuse(&format!(
            "has a child that podspy may not read, and would pass the signal on if that is a cluster's worker. Run both \
             as one user, {START_OPEN}"
        ));
    }
    match internals.listens_to(Signal::USR1.as_raw()) {
        Some(false) => {}
        Some(true) => {
            return refuse(&format!(
                "has its own listener for SIGUSR1, which would run instead of opening the inspector. Give that listener \
                 another signal, {START_OPEN}"
            ));
        }
        None => {
            return refuse("opens and closes handles too fast to prove that it has no listener for SIGUSR1. Try again");
        }
    }
    let stat = procfs::process::Process::new(process.target.pid.cast_signed()).and_then(|it| it.stat());
    if matches!(stat.map_err(|_| exited(process))?.state, 'T' | 't') {
        return refuse("is stopped, and would open its inspector only when it goes on. Capture it again then");
    }
    // This comes last, so that the app has the least time to change it.
    if !catches(process, Signal::USR1)? {
        return refuse(&format!(
            "does not take SIGUSR1, so the signal would end it or do nothing. Either it once had a listener for it, or \
             it runs with --disable-sigusr1 or --permission. Remove that, {START_OPEN}"
        ));
    }
    Ok(())
}

/// Where the inspector would listen. There is no such address unless its host is certain to be loopback.
fn loopback_addresses(inspector: &Inspector) -> Vec<SocketAddr> {
    let hosts: Vec<IpAddr> = match inspector.host.as_str() {
        "localhost" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        host => host.parse().ok().filter(IpAddr::is_loopback).into_iter().collect(),
    };
    hosts.into_iter().map(|host| SocketAddr::new(host, inspector.port)).collect()
}

/// Whether another socket has the inspector's port, so that Node would only log an error.
pub fn is_port_taken(inspector: &Inspector) -> bool {
    let is_taken = |address| TcpListener::bind(address).is_err_and(|it| it.kind() == std::io::ErrorKind::AddrInUse);
    loopback_addresses(inspector).into_iter().any(is_taken)
}

/// The cluster module gives each worker a variable, which stays in /proc after Node has unset it.
///
/// Returns `None` if the process runs and is closed to us.
fn is_cluster_worker(pid: u32) -> Option<bool> {
    let mut environment = Vec::new();
    let file = File::open(format!("/proc/{pid}/environ"));
    match file.and_then(|file| file.take(MAX_ENVIRONMENT_BYTES).read_to_end(&mut environment)) {
        Ok(_) => Some(environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(b"NODE_UNIQUE_ID="))),
        Err(_) => Identity::of(pid).is_none().then_some(false),
    }
}

/// The children of the main thread, which is the only one that forks workers.
pub fn children(pid: u32) -> Vec<u32> {
    if let Ok(list) = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")) {
        return list.split_whitespace().filter_map(|child| child.parse().ok()).collect();
    }
    let is_child = |other: &u32| {
        let stat = procfs::process::Process::new(other.cast_signed()).and_then(|it| it.stat());
        stat.is_ok_and(|stat| stat.ppid.cast_unsigned() == pid)
    };
    processes::all().into_iter().map(|other| other.pid).filter(is_child).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_that_is_certain_to_be_loopback_has_an_address() {
        let count = |host: &str| {
            loopback_addresses(&Inspector { is_open: false, is_pending: false, host: host.into(), port: 9229 }).len()
        };
        assert_eq!(["127.0.0.1", "::1", "localhost"].map(count), [1, 1, 2]);
        assert_eq!(["0.0.0.0", "::", "10.0.0.7", "web", "0", ""].map(count), [0; 6]);
    }
}
