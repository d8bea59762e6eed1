//! Finds where a Go process serves pprof. Only that process's own ports are tried.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use podspy_api::options::PprofLocation;
use podspy_api::{Code, Problem, keys};
use podspy_gopprof::ports::{MAX_TRIES, Search, likelihood, search_past_silence};
use podspy_gopprof::{Absence, Client, Local};
use podspy_sampler::survey::Process;

use super::client::Hints;
use crate::base::config;

/// A port that takes longer than this to answer does not hold up the others.
const PATIENCE: Duration = Duration::from_millis(250);

/// `has_peers` says that the pod has other Go processes, and `is_taken` that an address is known to be one of theirs.
pub async fn find(
    process: &Process,
    has_peers: bool,
    hints: &Hints,
    is_taken: impl Fn(SocketAddr) -> bool,
) -> Result<Client<Local>, Problem> {
    let is_taken = &is_taken;
    let probe = |(address, prefix): (SocketAddr, String)| async move {
        let client = match locate(address, &prefix, hints).await {
            Ok(client) => client,
            Err(answer) => return Ok(Search::missed(format!("{address}{prefix}"), answer)),
        };
        if (has_peers && is_of_another(&client, process).await) || is_taken(address) {
            return Ok(Search::missed(address, "is another process's"));
        }
        Ok(Search::Found(client))
    };
    // A process whose descriptors are closed to us is given all its user's ports. The sidecar's may be among them, and
    // there each probe would start a capture that probes again.
    let own = podspy_procinfo::listeners::own();
    let listeners: Vec<_> = process.listeners.iter().copied().filter(|address| !own.contains(address)).collect();
    let tried = match search_past_silence(candidates(&listeners, hints.pprof.as_ref()), PATIENCE, probe).await? {
        Search::Found(client) => return Ok(client),
        Search::Missed(misses) if misses.is_empty() => "it listens on no TCP port".to_owned(),
        Search::Missed(misses) => misses.to_string(),
    };
    let message = format!(
        "{} serves no pprof that podspy can find: {tried}. Import net/http/pprof and serve it on 127.0.0.1:6060. If it \
         is served under a path, say where, as with the annotation podspy/pprof=8080/internal.",
        process.target
    );
    Err(Problem::new(Code::NoPprof, message))
}

/// Starts in plain HTTP, and adds TLS or the password when the port asks for it. An error says what the port answered.
async fn locate(address: SocketAddr, prefix: &str, hints: &Hints) -> Result<Client<Local>, String> {
    // Any other port may be a database's, or the app's own login: it gets no guess at TLS, and no password.
    let is_named = hints.pprof.as_ref().is_some_and(|location| location.port == address.port());
    let mut port = Local::plain(address);
    loop {
        let absence = match Client::new(port.clone(), prefix).locate().await {
            Ok(client) => return Ok(client),
            Err(absence) => absence,
        };
        match absence {
            Absence::SpeaksTls if !port.is_tls => port.is_tls = true,
            Absence::Broken(_) if !port.is_tls && is_named => port.is_tls = true,
            Absence::Broken(error) if port.is_tls => {
                return Err(format!("gives no answer over TLS ({})", cause_of(&error)));
            }
            _ if !absence.is_denial() => return Err(absence.to_string()),
            _ if port.authorization.is_some() => return Err(format!("{absence} to the credentials in the Secret")),
            _ if is_named && hints.authorization.is_some() => port.authorization.clone_from(&hints.authorization),
            _ if hints.authorization.is_some() => {
                return Err(format!("{absence} (it is sent the password only if {} names it)", keys::PPROF));
            }
            _ if config::visit().is_some() => {
                return Err(format!("{absence} (name it with --pprof, and give --pprof-user or --pprof-token)"));
            }
            _ => {
                let secret = keys::PPROF_SECRET;
                return Err(format!("{absence} ({secret} must name a Secret with its password or token)"));
            }
        }
    }
}

/// The innermost cause, such as TLS's alert that a client certificate is required.
fn cause_of(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

async fn is_of_another(client: &Client<Local>, process: &Process) -> bool {
    // Our copy of the command is cut short, perhaps inside a character.
    let own = process.target.command.trim_end_matches(char::REPLACEMENT_CHARACTER);
    client.command_line().await.is_some_and(|served| !served.starts_with(own))
}

/// The addresses and path prefixes to try, likeliest first.
fn candidates(listeners: &[SocketAddr], location: Option<&PprofLocation>) -> Vec<(SocketAddr, String)> {
    let mut listeners = listeners.to_vec();
    listeners.sort_by_key(|address| (likelihood(address.port(), address.ip().is_loopback()), address.is_ipv6()));
    listeners.dedup();
    // A port that the user named, and that this process listens on, spares the others a stray request.
    if let Some(location) = location
        && let Some(&named) = listeners.iter().find(|address| address.port() == location.port)
    {
        return vec![(reachable(named), location.prefix.clone())];
    }
    listeners.into_iter().take(MAX_TRIES).map(|address| (reachable(address), String::new())).collect()
}

fn reachable(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        // Go's ":6060" takes both families, and a pod may have no IPv6 loopback.
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) | IpAddr::V6(Ipv6Addr::UNSPECIFIED) => {
            SocketAddr::new(Ipv4Addr::LOCALHOST.into(), listener.port())
        }
        _ => listener,
    }
}

#[cfg(test)]
mod tests {
    use podspy_api::Target;
    use podspy_procinfo::Identity;

    use super::*;

    fn tries(listeners: &[&str], location: Option<&str>) -> Vec<String> {
        let listeners: Vec<_> = listeners.iter().map(|address| address.parse().unwrap()).collect();
        let location = location.map(|text| text.parse().unwrap());
        candidates(&listeners, location.as_ref()).iter().map(|(address, prefix)| format!("{address}{prefix}")).collect()
    }

    #[tokio::test]
    async fn the_sidecars_own_port_is_never_tried() {
        let own = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let pid = std::process::id();
        let target = Target { pid, command: "app".into(), ..Target::default() };
        let process =
            Process { identity: Identity::of(pid).unwrap(), target, listeners: vec![own.local_addr().unwrap()] };
        let problem = find(&process, false, &Hints::default(), |_| false).await.unwrap_err();
        assert!(problem.message.contains("it listens on no TCP port"), "{problem}");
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
