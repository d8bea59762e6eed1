//! The TCP addresses that a process listens on.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

use podspy_api::Target;
use podspy_api::ignore::usual_ports;

use crate::sockets;

struct Listener {
    address: SocketAddr,
    uid: u32,
    inode: u64,
}

/// The addresses that a process listens on.
///
/// The descriptors of another user's process are closed to us. Then the result is every listener of that user.
pub fn of(pid: u32) -> Vec<SocketAddr> {
    of_app(pid, &[])
}

/// Like [`of`], but where it must guess, it leaves out what is or may well be a listener of the ignored `neighbours`.
pub fn of_app(pid: u32, neighbours: &[Target]) -> Vec<SocketAddr> {
    let mut listeners = in_network_of(pid);
    match socket_inodes(pid) {
        Some(inodes) => listeners.retain(|listener| inodes.contains(&listener.inode)),
        None => {
            let uid = uid_of(pid);
            listeners.retain(|listener| Some(listener.uid) == uid);
            for neighbour in neighbours.iter().filter(|neighbour| uid_of(neighbour.pid) == uid) {
                let container = neighbour.container.as_deref().unwrap_or_default();
                remove_listeners_of(container, socket_inodes(neighbour.pid).as_deref(), &mut listeners);
            }
        }
    }
    listeners.into_iter().map(|listener| listener.address).collect()
}

/// Goes by the `inodes` of the container's sockets if they are known, and otherwise by its usual ports.
fn remove_listeners_of(container: &str, inodes: Option<&[u64]>, listeners: &mut Vec<Listener>) {
    listeners.retain(|listener| match inodes {
        Some(inodes) => !inodes.contains(&listener.inode),
        None => !usual_ports(container).contains(&listener.address.port()),
    });
}

fn uid_of(pid: u32) -> Option<u32> {
    fs::metadata(format!("/proc/{pid}")).map(|folder| folder.uid()).ok()
}

/// The addresses that this process listens on.
pub fn own() -> Vec<SocketAddr> {
    let pid = std::process::id();
    let inodes = socket_inodes(pid).unwrap_or_default();
    in_network_of(pid).into_iter().filter(|it| inodes.contains(&it.inode)).map(|it| it.address).collect()
}

fn in_network_of(pid: u32) -> Vec<Listener> {
    // The kernel prints listeners first, and a busy pod has many thousands of other sockets after them.
    let table = |name| {
        let listening = sockets::table(pid, name).take_while(|socket| socket.is_listening);
        listening.map(|socket| Listener { address: socket.local, uid: socket.uid, inode: socket.inode })
    };
    table("tcp").chain(table("tcp6")).collect()
}

/// Returns `None` if the process's descriptors cannot be read.
fn socket_inodes(pid: u32) -> Option<Vec<u64>> {
    let links: Vec<_> =
        fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().flat_map(|entry| fs::read_link(entry.path())).collect();
    if links.is_empty() { None } else { Some(links.iter().filter_map(|link| sockets::inode_in(link)).collect()) }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener, TcpStream};

    use super::*;

    #[test]
    fn an_agent_of_the_same_user_keeps_its_own_sockets_or_else_its_usual_ports() {
        let left = |inodes| {
            let listener = |port| Listener { address: (Ipv4Addr::LOCALHOST, port).into(), uid: 0, inode: port.into() };
            let mut listeners = Vec::from([6060, 7777, 9090].map(listener));
            remove_listeners_of("daprd", inodes, &mut listeners);
            listeners.iter().map(|listener| listener.address.port()).collect::<Vec<_>>()
        };
        assert_eq!(left(Some(&[9090])), [6060, 7777]);
        assert_eq!(left(None), [6060, 9090]);
    }

    #[test]
    fn a_listener_is_found_and_a_connection_is_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let found = of(std::process::id());
        assert!(found.contains(&listener.local_addr().unwrap()));
        assert!(!found.contains(&client.local_addr().unwrap()));
    }
}
