//! The TCP addresses that a process listens on.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::MetadataExt;

use podspy_api::Target;
use podspy_api::ignore::usual_ports;

/// The state of a listening socket in /proc/net/tcp.
const LISTENING: &str = "0A";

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
        let lines =
            File::open(format!("/proc/{pid}/net/{name}")).into_iter().flat_map(|file| BufReader::new(file).lines());
        lines.skip(1).map_while(|line| parse_listener(&line.ok()?))
    };
    table("tcp").chain(table("tcp6")).collect()
}

/// Returns `None` if the process's descriptors cannot be read.
fn socket_inodes(pid: u32) -> Option<Vec<u64>> {
    let links: Vec<_> =
        fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().flat_map(|entry| fs::read_link(entry.path())).collect();
    let inode = |link: &std::path::PathBuf| link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    if links.is_empty() { None } else { Some(links.iter().filter_map(inode).collect()) }
}

fn parse_listener(line: &str) -> Option<Listener> {
    let fields: Vec<_> = line.split_whitespace().collect();
    if fields.get(3) != Some(&LISTENING) {
        return None;
    }
    let (host, port) = fields.get(1)?.split_once(':')?;
    // The address is printed as words in the machine's byte order.
    let words = (0..host.len()).step_by(8).map(|at| u32::from_str_radix(host.get(at..at + 8)?, 16).ok());
    let bytes: Vec<u8> = words.collect::<Option<Vec<_>>>()?.into_iter().flat_map(u32::to_ne_bytes).collect();
    let ip: IpAddr = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => Ipv4Addr::from(bytes).into(),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?).to_canonical(),
    };
    let address = SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?);
    Some(Listener { address, uid: fields.get(7)?.parse().ok()?, inode: fields.get(9)?.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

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
