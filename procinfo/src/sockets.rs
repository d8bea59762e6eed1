//! The kernel's tables of a network's sockets, and which of them a process's descriptors stand for.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

/// The state of a listening socket in /proc/net/tcp.
const LISTENING: &str = "0A";

pub(crate) struct Socket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub is_listening: bool,
    pub uid: u32,
    pub inode: u64,
}

/// The rows of a table such as `tcp6`, read as they are needed.
pub(crate) fn table(pid: u32, name: &str) -> impl Iterator<Item = Socket> + use<> {
    let file = File::open(format!("/proc/{pid}/net/{name}"));
    file.into_iter().flat_map(|file| BufReader::new(file).lines()).skip(1).map_while(|line| parse_row(&line.ok()?))
}

/// Returns `None` if the descriptor is no socket, or the process's descriptors are closed to us.
pub fn inode_of(pid: u32, descriptor: u32) -> Option<u64> {
    inode_in(&fs::read_link(format!("/proc/{pid}/fd/{descriptor}")).ok()?)
}

pub(crate) fn inode_in(link: &Path) -> Option<u64> {
    link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// Finds where the sockets with these inodes are connected to. One that a server has accepted is left out.
///
/// For this the kernel walks a table of the whole node, which may take many milliseconds.
pub fn outbound_peers(pid: u32, inodes: &[u64]) -> Vec<(u64, SocketAddr)> {
    let mut peers = Vec::new();
    let mut missing = inodes.len();
    for name in ["tcp", "tcp6", "udp", "udp6"] {
        let mut served_ports = Vec::new();
        let mut sockets = table(pid, name);
        while missing > 0
            && let Some(socket) = sockets.next()
        {
            // The kernel prints listeners first.
            if socket.is_listening {
                served_ports.push(socket.local.port());
            }
            if inodes.contains(&socket.inode) {
                missing -= 1;
                if socket.remote.port() != 0 && !served_ports.contains(&socket.local.port()) {
                    peers.push((socket.inode, socket.remote));
                }
            }
        }
    }
    peers
}

fn parse_row(line: &str) -> Option<Socket> {
    let fields: Vec<_> = line.split_whitespace().collect();
    Some(Socket {
        local: parse_address(fields.get(1)?)?,
        remote: parse_address(fields.get(2)?)?,
        is_listening: *fields.get(3)? == LISTENING,
        uid: fields.get(7)?.parse().ok()?,
        inode: fields.get(9)?.parse().ok()?,
    })
}

fn parse_address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    // The address is printed as words in the machine's byte order.
    let words = (0..host.len()).step_by(8).map(|at| u32::from_str_radix(host.get(at..at + 8)?, 16).ok());
    let bytes: Vec<u8> = words.collect::<Option<Vec<_>>>()?.into_iter().flat_map(u32::to_ne_bytes).collect();
    let ip: IpAddr = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => Ipv4Addr::from(bytes).into(),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(&bytes[..]).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}
