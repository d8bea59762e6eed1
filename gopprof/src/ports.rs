//! Which ports to try for pprof, and in which order. Every wrong try is a stray request in an app's log.

pub const CONVENTIONAL: u16 = 6060;
/// Debug, admin and metrics ports of common frameworks, then their main ports.
const COMMON: [u16; 12] = [6061, 6062, 7070, 8082, 8081, 8083, 9090, 9091, 2112, 8080, 8000, 3000];
/// No more than this many ports are tried.
pub const MOST_TRIES: usize = 32;

/// A key that sorts the likeliest port first. A port bound to loopback alone is usually there for debugging.
pub fn likelihood(port: u16, is_loopback_only: bool) -> impl Ord {
    let common = COMMON.iter().position(|&common| common == port).unwrap_or(COMMON.len());
    (port != CONVENTIONAL, !is_loopback_only, common, port)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_apps_own_port_is_tried_after_those_meant_for_debugging() {
        let mut ports = [(5432, false), (8080, false), (9123, true), (8081, false), (6060, false)];
        ports.sort_by_key(|&(port, is_loopback_only)| super::likelihood(port, is_loopback_only));
        assert_eq!(ports.map(|(port, _)| port), [6060, 9123, 8081, 8080, 5432]);
    }
}
