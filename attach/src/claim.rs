//! Keeps two captures from attaching to one process, also if different containers of the pod take them.
//!
//! The lock is the name of an abstract socket. The pod's containers share those, it needs no file, and the kernel frees
//! it when its holder dies.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

use podspy_api::{Code, Problem};
use podspy_sampler::survey::{Identity, Process};

/// A holder that has just been killed takes a moment to go.
const MAX_WAIT: Duration = Duration::from_secs(2);
const RETRY_GAP: Duration = Duration::from_millis(50);

pub struct Claim {
    _socket: UnixDatagram,
}

impl Claim {
    pub fn take(process: &Process) -> Result<Self, Problem> {
        let began = Instant::now();
        loop {
            match bind(process.identity) {
                Ok(socket) => return Ok(Self { _socket: socket }),
                Err(error) if error.kind() != ErrorKind::AddrInUse => return Err(Problem::internal("attach", error)),
                Err(_) if began.elapsed() < MAX_WAIT => std::thread::sleep(RETRY_GAP),
                Err(_) => {
                    let message =
                        format!("another capture is attached to {}. Wait for that one, or stop it.", process.target);
                    return Err(Problem::new(Code::ProfilerBusy, message));
                }
            }
        }
    }
}

fn bind(identity: Identity) -> std::io::Result<UnixDatagram> {
    // Containers that do not share their PIDs each have a process 1.
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino());
    let name = format!("podspy-attach-{namespace}-{}-{}", identity.pid, identity.start_time().as_millis());
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

#[cfg(test)]
mod tests {
    use podspy_api::Target;

    use super::*;

    #[test]
    fn a_process_is_claimed_by_one_capture_at_a_time() {
        let identity = Identity::of(std::process::id()).unwrap();
        let process = Process { identity, target: Target::default(), listeners: Vec::new() };
        let first = Claim::take(&process).unwrap();
        assert_eq!(Claim::take(&process).err().map(|problem| problem.code), Some(Code::ProfilerBusy));
        drop(first);
        assert!(Claim::take(&process).is_ok());
    }
}
