//! A lock among podspy's processes, also if they are in different containers of the pod.
//!
//! It is the name of an abstract socket. The pod's containers share those, it needs no file, and the kernel frees it when
//! its holder dies.

use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

const RETRY_GAP: Duration = Duration::from_millis(10);

pub struct Lock {
    _socket: UnixDatagram,
}

impl Lock {
    /// Returns `None` if another holds it for longer than `patience`.
    pub fn take(name: &str, patience: Duration) -> io::Result<Option<Self>> {
        let (address, began) = (SocketAddr::from_abstract_name(name)?, Instant::now());
        loop {
            match UnixDatagram::bind_addr(&address) {
                Ok(socket) => return Ok(Some(Self { _socket: socket })),
                Err(error) if error.kind() != ErrorKind::AddrInUse => return Err(error),
                Err(_) if began.elapsed() < patience => std::thread::sleep(RETRY_GAP),
                Err(_) => return Ok(None),
            }
        }
    }
}
