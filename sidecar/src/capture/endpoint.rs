//! Finds where a Go process serves pprof, when a capture or history needs it. Only that process's own ports are tried.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use podspy_api::options::PprofLocation;
use podspy_api::{Code, Problem};
use podspy_gopprof::ports::{MOST_TRIES, likelihood};
use podspy_gopprof::{Client, Tcp};
use podspy_sampler::survey::{Identity, Process};

use crate::lock;

pub struct Endpoint {
    pub client: Client<Tcp>,
    /// Go runs one CPU profile and one trace at a time. Waiting here is fair, and asking again and again is not.
    pub cpu_turn: tokio::sync::Mutex<()>,
    pub trace_turn: tokio::sync::Mutex<()>,
    address: SocketAddr,
    location: Option<PprofLocation>,
}

pub struct Endpoints {
    namespace_default: Option<PprofLocation>,
    annotated: Mutex<Option<PprofLocation>>,
    found: Mutex<HashMap<Identity, Arc<Endpoint>>>,
}

impl Endpoints {
    pub fn new(namespace_default: Option<PprofLocation>) -> Self {
        Self { namespace_default, annotated: Mutex::default(), found: Mutex::default() }
    }

    /// Takes the pod's `podspy/pprof`.
    pub fn annotate(&self, value: Option<&str>) {
        let parsed = value.map(str::parse::<PprofLocation>).transpose();
        *lock(&self.annotated) =
            parsed.inspect_err(|problem| tracing::warn!("ignoring podspy/pprof: {problem}")).unwrap_or(None);
    }

    pub fn forget(&self, identity: Identity) {
        lock(&self.found).remove(&identity);
    }

    /// `has_peers` says that the pod has other Go processes, whose ports may be among those that we try.
    pub async fn find(&self, process: &Process, has_peers: bool) -> Result<Arc<Endpoint>, Problem> {
        let location = lock(&self.annotated).clone().or_else(|| self.namespace_default.clone());
        let known = lock(&self.found).get(&process.identity).filter(|known| known.location == location).cloned();
        if let Some(known) = known {
            return Ok(known);
        }
        let mut tried = Vec::new();
        for (address, prefix) in candidates(&process.listeners, location.as_ref()) {
            let client = Client::new(Tcp(address), prefix);
            match client.probe().await {
                Ok(()) if has_peers && is_of_another(&client, process).await => {
                    tried.push(format!("{address} is another process's"))
                }
                Ok(()) => {
                    let (cpu_turn, trace_turn) = Default::default();
                    let mut found = lock(&self.found);
                    found.retain(|identity, known| identity.is_alive() && known.location == location);
                    // Twins of another user look alike to us, and one profile must not be counted for both.
                    if found.iter().any(|(&identity, known)| identity != process.identity && known.address == address) {
                        tried.push(format!("{address} is another process's"));
                        continue;
                    }
                    let endpoint = Endpoint { client, cpu_turn, trace_turn, address, location };
                    return Ok(found.entry(process.identity).or_insert_with(|| Arc::new(endpoint)).clone());
                }
                Err(answer) => tried.push(format!("{address}{prefix} {answer}")),
            }
        }
        let tried = if tried.is_empty() { "it listens on no TCP port".to_owned() } else { tried.join(", ") };
        let message = format!(
            "{} serves no pprof that podspy can find: {tried}. Import net/http/pprof and serve it on 127.0.0.1:6060. If it \
             is served under a path, say where, as with the annotation podspy/pprof=8080/internal.",
            process.target
        );
        Err(Problem::new(Code::NoPprof, message))
    }
}

async fn is_of_another(client: &Client<Tcp>, process: &Process) -> bool {
    // Our copy of the command is cut short, perhaps inside a character.
    let own = process.target.command.trim_end_matches(char::REPLACEMENT_CHARACTER);
    client.command_line().await.is_some_and(|served| !served.starts_with(own))
}

/// The addresses and path prefixes to try, likeliest first.
fn candidates<'a>(listeners: &[SocketAddr], location: Option<&'a PprofLocation>) -> Vec<(SocketAddr, &'a str)> {
    let mut listeners = listeners.to_vec();
    listeners.sort_by_key(|address| (likelihood(address.port(), address.ip().is_loopback()), address.is_ipv6()));
    listeners.dedup();
    let reachable = |address: &SocketAddr| match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port()),
        // Go's ":6060" takes both families, and a pod may have no IPv6 loopback.
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port()),
        _ => *address,
    };
    let named = location.and_then(|location| {
        let address = listeners.iter().find(|address| address.port() == location.port)?;
        Some((reachable(address), location.prefix.as_str()))
    });
    // A port that the user named, and that this process listens on, spares the others a stray request.
    named.map_or_else(
        || listeners.iter().take(MOST_TRIES).map(|address| (reachable(address), "")).collect(),
        |named| vec![named],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tries(listeners: &[&str], location: Option<&str>) -> Vec<String> {
        let listeners: Vec<_> = listeners.iter().map(|address| address.parse().unwrap()).collect();
        let location = location.map(|text| text.parse().unwrap());
        candidates(&listeners, location.as_ref()).iter().map(|(address, prefix)| format!("{address}{prefix}")).collect()
    }

    #[test]
    fn only_the_processs_own_ports_are_tried() {
        let listeners = ["[::]:8080", "10.1.2.3:9000", "[::1]:7001"];
        assert_eq!(tries(&listeners, None), ["[::1]:7001", "127.0.0.1:8080", "10.1.2.3:9000"]);
        assert_eq!(tries(&listeners, Some("8080/internal")), ["127.0.0.1:8080/internal"]);
        assert_eq!(tries(&listeners, Some("6060")), tries(&listeners, None));
        assert!(tries(&[], Some("6060")).is_empty());
    }
}
