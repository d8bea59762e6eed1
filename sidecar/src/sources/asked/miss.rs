//! A search that found no way to ask a process, and when to search again.
//!
//! Each search is a stray connection to every port of the process, and a silent port makes it take seconds.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use podspy_api::Problem;

use super::client::Hints;
use crate::base::config;
use crate::sources::fallback;

const FIRST_PAUSE: Duration = Duration::from_secs(30);
const MAX_PAUSE: Duration = Duration::from_secs(600);

/// When a process that did not answer is searched again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// At once, because somebody is after this very process, which may only have been starved before.
    Now,
    /// After a pause, which doubles with each miss.
    AfterPause,
}

/// What a search goes by. A miss says nothing about a search on other grounds.
#[derive(Clone, PartialEq, Eq)]
pub struct Grounds {
    pub hints: Hints,
    pub listeners: BTreeSet<SocketAddr>,
}

pub struct Miss {
    grounds: Grounds,
    problem: Problem,
    at: Instant,
    pause: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The miss still stands.
    Skip,
    /// Another miss is likely, so the search is not worth a long wait.
    SearchInBackground,
    Search,
}

impl Miss {
    pub fn new(grounds: Grounds, problem: Problem, earlier: Option<&Self>, now: Instant) -> Self {
        let pause = match earlier.filter(|earlier| earlier.grounds == grounds) {
            Some(earlier) if now < earlier.at + earlier.pause => earlier.pause,
            Some(earlier) => (2 * earlier.pause).min(config::shortened(MAX_PAUSE)),
            None => config::shortened(FIRST_PAUSE),
        };
        Self { grounds, problem, at: now, pause }
    }

    pub fn next_step(&self, grounds: &Grounds, retry: Retry, now: Instant) -> Step {
        if retry == Retry::Now || self.grounds != *grounds {
            Step::Search
        } else if now >= self.at + self.pause {
            Step::SearchInBackground
        } else {
            Step::Skip
        }
    }

    /// Whether it is the outcome of a search that ended after `time`.
    pub fn answers(&self, grounds: &Grounds, time: Instant) -> bool {
        self.at >= time && self.grounds == *grounds
    }

    pub fn problem(&self) -> Problem {
        self.problem.clone()
    }

    /// The problem, for a caller that is not given a search of its own.
    pub fn remembered_problem(&self) -> Problem {
        fallback::remembered(&self.problem)
    }
}

#[cfg(test)]
mod tests {
    use podspy_api::Code;

    use super::*;

    fn grounds(port: u16) -> Grounds {
        Grounds { hints: Hints::default(), listeners: [SocketAddr::from(([127, 0, 0, 1], port))].into() }
    }

    #[test]
    fn searches_grow_rare_until_the_ports_change_or_somebody_insists() {
        let start = Instant::now();
        let problem = Problem::new(Code::NoPprof, "it is silent.");
        let mut miss = Miss::new(grounds(80), problem.clone(), None, start);
        let mut searched_at = Vec::new();
        for second in 0..2200 {
            let now = start + Duration::from_secs(second);
            assert_eq!(miss.next_step(&grounds(81), Retry::AfterPause, now), Step::Search);
            assert_eq!(miss.next_step(&grounds(80), Retry::Now, now), Step::Search);
            if miss.next_step(&grounds(80), Retry::AfterPause, now) == Step::SearchInBackground {
                miss = Miss::new(grounds(80), problem.clone(), Some(&miss), now);
                searched_at.push(second);
            }
        }
        assert_eq!(searched_at, [30, 90, 210, 450, 930, 1530, 2130]);
    }
}
