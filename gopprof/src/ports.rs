//! The search for the port that serves pprof. Every wrong try is a stray request in an app's log.

use std::fmt;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use podspy_api::Problem;
use tokio::time::timeout;

pub const CONVENTIONAL: u16 = 6060;
/// The debug, admin and metrics ports of common frameworks, then their main ports.
const COMMON: [u16; 12] = [6061, 6062, 7070, 8082, 8081, 8083, 9090, 9091, 2112, 8080, 8000, 3000];
/// No more than this many ports are tried.
pub const MAX_TRIES: usize = 32;
#[doc(hidden)]
pub use self::MAX_TRIES as MOST_TRIES;

/// A key that sorts the likeliest port first. A port bound to loopback alone is usually there for debugging.
pub fn likelihood(port: u16, is_loopback_only: bool) -> impl Ord {
    let common = COMMON.iter().position(|&common| common == port).unwrap_or(COMMON.len());
    (port != CONVENTIONAL, !is_loopback_only, common, port)
}

/// The outcome of trying one port, or all of them.
#[derive(Debug, PartialEq, Eq)]
pub enum Search<T> {
    Found(T),
    Missed(Misses),
}

impl<T> Search<T> {
    /// A miss at one `place`. The `answer` continues the sentence that the place begins, as an [`crate::Absence`] does.
    pub fn missed(place: impl fmt::Display, answer: impl fmt::Display) -> Self {
        Self::Missed(Misses(vec![format!("{place} {answer}")]))
    }
}

/// What each port that was tried answered in place of pprof. It is displayed as a list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Misses(Vec<String>);

impl Misses {
    /// Whether there was no port to try.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Misses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(", "))
    }
}

/// Probes the candidates one at a time, and stops at the first that serves pprof.
///
/// An error from `probe` ends the search. It is for a failure that every other port would meet too.
pub async fn search<Candidate, T, Probing>(
    candidates: Vec<Candidate>,
    mut probe: impl FnMut(Candidate) -> Probing,
) -> Result<Search<T>, Problem>
where
    Probing: Future<Output = Result<Search<T>, Problem>>,
{
    let mut misses = Misses::default();
    for candidate in candidates {
        match probe(candidate).await? {
            Search::Found(found) => return Ok(Search::Found(found)),
            Search::Missed(missed) => misses.0.extend(missed.0),
        }
    }
    Ok(Search::Missed(misses))
}

/// Searches like [`search`] until a candidate has been silent for `patience`, and then probes all the rest at once.
///
/// So silent ports cost one timeout together, and pprof that answers promptly spares the others a stray request.
pub async fn search_past_silence<Candidate, T, Probing>(
    candidates: Vec<Candidate>,
    patience: Duration,
    probe: impl FnMut(Candidate) -> Probing,
) -> Result<Search<T>, Problem>
where
    Probing: Future<Output = Result<Search<T>, Problem>>,
{
    let mut untried = candidates.into_iter().map(probe);
    let mut running = FuturesUnordered::new();
    let mut misses = Misses::default();
    loop {
        if running.is_empty() {
            running.extend(untried.next());
        }
        match timeout(patience, running.next()).await {
            Err(_) => running.extend(&mut untried),
            Ok(None) => return Ok(Search::Missed(misses)),
            Ok(Some(outcome)) => match outcome? {
                Search::Found(found) => return Ok(Search::Found(found)),
                Search::Missed(missed) => misses.0.extend(missed.0),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use podspy_api::Code;

    use super::*;

    #[test]
    fn the_apps_own_port_is_tried_after_those_meant_for_debugging() {
        let mut ports = [(5432, false), (8080, false), (9123, true), (8081, false), (6060, false)];
        ports.sort_by_key(|&(port, is_loopback_only)| likelihood(port, is_loopback_only));
        assert_eq!(ports.map(|(port, _)| port), [6060, 9123, 8081, 8080, 5432]);
    }

    async fn probe(port: u16) -> Result<Search<u16>, Problem> {
        match port {
            CONVENTIONAL => Ok(Search::Found(port)),
            0 => Err(Problem::new(Code::Forbidden, "no port may be reached.")),
            _ => Ok(Search::missed(port, "is closed")),
        }
    }

    #[tokio::test]
    async fn a_search_stops_at_a_find_or_an_error_and_otherwise_lists_every_answer() {
        assert_eq!(search(vec![80, CONVENTIONAL, 0], probe).await, Ok(Search::Found(CONVENTIONAL)));
        assert_eq!(search(vec![0, CONVENTIONAL], probe).await.unwrap_err().code, Code::Forbidden);
        let Ok(Search::Missed(misses)) = search(vec![80, 81], probe).await else { panic!("neither port has pprof") };
        assert_eq!(misses.to_string(), "80 is closed, 81 is closed");
    }

    #[tokio::test]
    async fn only_a_silent_port_makes_a_search_probe_ahead() {
        const SILENT: u16 = 5432;
        let probed_by = async |ports: &[u16]| {
            let mut probed = Vec::new();
            let found = search_past_silence(ports.to_vec(), Duration::from_millis(1), |port| {
                probed.push(port);
                async move { if port == SILENT { std::future::pending().await } else { probe(port).await } }
            });
            assert_eq!(found.await, Ok(Search::Found(CONVENTIONAL)));
            probed
        };
        assert_eq!(probed_by(&[80, CONVENTIONAL, 81]).await, [80, CONVENTIONAL]);
        assert_eq!(probed_by(&[SILENT, SILENT, CONVENTIONAL]).await, [SILENT, SILENT, CONVENTIONAL]);
    }
}
