//! What was checked and what could not be, so that "nothing found" claims no more than is known.

use std::collections::BTreeMap;

use jiff::Timestamp;
use podspy_api::runtime::{dotnet_problem, how_to_opt_in, titles};
use podspy_api::{Code, Kind, Problem, Target, Vitals};

use super::checks::{self, Check, RATE_SECONDS};
use super::evidence::{Evidence, Taken};
use super::live::Live;
use super::privacy;
use super::report::Gap;
use crate::cluster::health::Health;

const VITALS: &str = "throttling, waiting for a core and memory";

#[derive(Default)]
pub struct Coverage {
    pub checked: Vec<&'static str>,
    pub gaps: Vec<Gap>,
}

impl Coverage {
    pub fn of(evidence: &Evidence, containers: &[Health], now: Timestamp) -> Self {
        let mut coverage = Self::default();
        let mut running: Vec<_> = containers.iter().filter(|it| it.running).map(|it| it.name.as_str()).collect();
        running.retain(|name| !evidence.ignored.iter().any(|ignored| ignored == name));
        match &evidence.live {
            Ok(live) => {
                coverage.add_vitals(live, &running);
                coverage.add_stacks(live, &running);
            }
            Err(problem) => coverage.miss("vitals and stacks as they are now", problem),
        }
        if !evidence.ignored.is_empty() {
            let not_app = Problem::new(Code::NoProcess, "it is not the app. Name it with -c.");
            coverage.miss(format!("vitals and stacks of container {}", evidence.ignored.join(", ")), &not_app);
        }
        match (evidence.pod.is_readable(), evidence.is_deleted) {
            (true, _) => coverage.checked.push("restarts"),
            (false, true) => coverage.miss("restarts", &Problem::new(Code::NotFound, "the pod no longer exists.")),
            (false, false) => coverage.miss("restarts", &Problem::new(Code::Forbidden, "you may not get the pod.")),
        }
        match &evidence.events {
            Ok(_) => coverage.checked.push("Events"),
            Err(problem) if problem.code == Code::Forbidden => {
                coverage.miss("Events", &Problem::new(problem.code, "you may not list events in this namespace."));
            }
            Err(problem) => coverage.miss("Events", problem),
        }
        match &evidence.exit {
            Ok(Some(exit)) => {
                for taken in &exit.captures {
                    if let Some(problem) = taken.failure() {
                        coverage.miss(format!("{} at the exit", taken.kind), problem);
                    }
                }
            }
            Err(problem) if containers.iter().any(|health| health.recent_termination(now).is_some()) => {
                coverage.miss("the captures of its last exit", problem);
            }
            _ => {}
        }
        coverage
    }

    fn add_vitals(&mut self, live: &Live, running: &[&str]) {
        let vitals = match &live.vitals {
            Ok(vitals) => vitals,
            Err(problem) => return self.miss(VITALS, problem),
        };
        for name in running.iter().filter(|name| !vitals.iter().any(|vitals| vitals.container == **name)) {
            let cause = "podspy cannot see its cgroup. An ephemeral container sees only the one that -c names.";
            self.miss(format!("{VITALS} of container {name}"), &Problem::new(Code::NoProcess, cause));
        }
        if vitals.is_empty() {
            return;
        }
        let seconds = vitals.iter().map(|vitals| vitals.seconds).fold(0.0, f64::max);
        let lacks_throttling = |vitals: &Vitals| vitals.cpu_limit.is_some() && vitals.throttled.is_none();
        let lacks_run_queue = |vitals: &Vitals| vitals.run_queue_seconds.is_none();
        for (what, is_lacking) in [
            ("throttling", vitals.iter().any(lacks_throttling)),
            ("waiting for a core", vitals.iter().any(lacks_run_queue)),
        ] {
            if is_lacking {
                self.miss(what, &Problem::new(Code::NoVitals, "that figure could not be read."));
            } else {
                self.check_if_long(what, seconds >= RATE_SECONDS);
            }
        }
        self.checked.extend(["memory", "OOM kills"]);
    }

    fn add_stacks(&mut self, live: &Live, running: &[&str]) {
        let timed = live.captures.iter().filter(|taken| !taken.kind.is_snapshot());
        let of_profiles = timed.filter_map(|taken| Some(taken.profile.as_ref().ok()?.duration_nanos as f64 / 1e9));
        let of_vitals = live.vitals.iter().flatten().map(|vitals| vitals.seconds);
        let seconds = of_profiles.chain(of_vitals).fold(0.0, f64::max);
        for kind in Kind::ALL {
            match live.captures.iter().find(|taken| taken.kind == kind).map(Taken::failure) {
                Some(Some(problem)) => self.miss(kind.name(), problem),
                Some(None) => checks::shown_by(kind, live).into_iter().for_each(|check| self.add(check, seconds)),
                None => {}
            }
        }
        if live.captures.is_empty() {
            return self.miss("the app's code", &why_no_stacks(live.processes.iter()));
        }
        let mut problems = live.processes.iter().filter_map(|process| process.problem.as_ref());
        if let Some(problem) = problems.find(|problem| problem.code == Code::NoAttach) {
            self.miss("the code that needs attaching", problem);
        }
        // A helper that can be read must not pass for the app beside it. One process speaks for its container.
        let mut unread = BTreeMap::new();
        for process in &live.processes {
            let is_closed = |problem: &&Problem| problem.code == Code::NoPrivilege && process.runtime.is_some();
            if let Some(problem) = process.problem.as_ref().filter(is_closed).or_else(|| dotnet_problem(process)) {
                unread.entry(process.container.as_deref()).or_insert((process, problem));
            }
        }
        for (process, problem) in unread.values() {
            self.miss(format!("the code of {process}"), problem);
        }
        for name in running.iter().filter(|_| running.len() > 1 && !live.processes.is_empty()) {
            let processes = live.processes.iter().filter(|process| process.container.as_deref() == Some(name));
            if !unread.contains_key(&Some(*name)) && !processes.clone().any(|process| process.runtime.is_some()) {
                self.miss(format!("the code of container {name}"), &why_no_stacks(processes));
            }
        }
    }

    fn add(&mut self, check: Check, watched_seconds: f64) {
        match &check.obstacle {
            Some(obstacle) => self.miss(check.what, obstacle),
            None => self.check_if_long(check.what, watched_seconds >= check.seconds),
        }
    }

    fn check_if_long(&mut self, what: &'static str, is_long_enough: bool) {
        if is_long_enough {
            self.checked.push(what);
        } else {
            self.miss(what, &Problem::new(Code::ThinPicture, "the app was watched too briefly. Take -d 5s or more."));
        }
    }

    /// Things that failed for one reason share an entry.
    fn miss(&mut self, what: impl Into<String>, problem: &Problem) {
        let (what, Problem { code, message }) = (what.into(), privacy::without_quotations(problem));
        match self.gaps.iter_mut().find(|gap| gap.message == message) {
            Some(gap) => gap.what += &format!(", {what}"),
            None => self.gaps.push(Gap { what, code, message }),
        }
    }
}

fn why_no_stacks<'a>(processes: impl Iterator<Item = &'a Target>) -> Problem {
    let processes: Vec<_> = processes.collect();
    let mut problems = processes.iter().filter_map(|process| process.problem.as_ref());
    let obstacle =
        problems.find(|problem| matches!(problem.code, Code::NoPrivilege | Code::StillStarting | Code::NoAttach));
    match obstacle.or_else(|| processes.iter().find_map(|process| dotnet_problem(process))) {
        Some(problem) => problem.clone(),
        None if processes.is_empty() => Problem::new(Code::NoProcess, "podspy sees no process there."),
        None => {
            let message = format!("podspy found no {} process there. {}", titles("or"), how_to_opt_in());
            Problem::new(Code::UnsupportedRuntime, message)
        }
    }
}
