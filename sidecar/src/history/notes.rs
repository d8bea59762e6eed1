//! Words what a reader must know about a span of history. Each note is true of the span as a whole.

use podspy_api::history::History as HistorySettings;
use podspy_api::runtime::titles_where;
use podspy_api::text::enumerate;
use podspy_api::{Code, Kind, Mode, Problem, Runtime, Target};
use podspy_sampler::{Totals, notes_on_left_out};

use super::contents::{Contents, Member, Segment, Source, best_of_each, segment_length};
use super::query::Query;

/// Segments may each name another process for one cause, and a few examples say enough.
const MAX_NOTES_OF_A_CODE: usize = 3;

/// The part of history that a capture takes.
pub struct Span<'a> {
    pub query: Query<'a>,
    pub settings: HistorySettings,
    pub contents: &'a Contents,
    /// The oldest comes first.
    pub segments: Vec<&'a Segment>,
    /// Whether the sampler handed over its running segment in time.
    pub is_up_to_date: bool,
}

impl Span<'_> {
    /// The processes that are in the result, or should have been.
    pub fn targets(&self) -> Vec<Target> {
        if self.query.kind == Kind::Threads {
            return self.segments.iter().flat_map(|dump| dump.targets.clone()).collect();
        }
        best_of_each(self.members().filter(|member| self.covers(member)))
    }

    /// The sum of the sampler's segments, if it had a process to sample.
    pub fn totals(&self) -> Option<Totals> {
        let mut totals = Totals::default();
        self.segments.iter().filter(|segment| !segment.is_single()).for_each(|segment| totals.add(&segment.totals));
        (self.has_sampled_member() && totals.seconds > 0.0).then_some(totals)
    }

    pub fn notes(&self) -> Vec<Problem> {
        let mut notes = vec![Problem::new(Code::Approximate, self.origin())];
        notes.extend(self.handovers().take(MAX_NOTES_OF_A_CODE));
        notes.extend(self.lateness());
        notes.extend(self.late_profiles().take(MAX_NOTES_OF_A_CODE));
        notes.extend(self.go_cpu_note());
        notes.extend(self.goroutines_note());
        notes.extend(distinct(self.segments.iter().filter_map(|segment| segment.gap.as_ref())).into_iter().cloned());
        let of_segments = distinct(self.segments.iter().flat_map(|segment| &segment.notes));
        notes.extend(of_segments.into_iter().map(|note| self.with_extent(note)));
        notes.extend(notes_on_left_out(&self.targets()));
        notes
    }

    /// The reason why no segment has a profile.
    pub fn why_empty(&self) -> Problem {
        let gap = self.segments.iter().rev().find_map(|segment| segment.gap.clone());
        let left_out = || self.targets().into_iter().find_map(|target| target.problem);
        let nothing_sampled = || Some(self.nothing_sampled(&self.totals()?));
        gap.or_else(|| self.out_of_reach())
            .or_else(|| self.lateness())
            .or_else(|| self.late_profiles().next())
            .or_else(left_out)
            .or_else(nothing_sampled)
            .or_else(|| self.go_cpu_note())
            .or_else(|| self.miss())
            .unwrap_or_else(|| nothing_yet(self.query.kind))
    }

    /// How far back it reaches.
    fn seconds(&self) -> f64 {
        self.segments.iter().map(|segment| segment.reach_seconds()).reduce(f64::max).unwrap_or(self.query.last)
    }

    /// How long ago it ends.
    fn end_seconds(&self) -> f64 {
        let Some(until) = self.query.until else { return 0.0 };
        self.segments.iter().map(|segment| segment.age_seconds()).reduce(f64::min).unwrap_or(until)
    }

    fn members(&self) -> impl Iterator<Item = &Member> {
        // An asked process is looked for once in a round, which may have begun before a short span did.
        let (seconds, end_seconds) = (self.seconds(), self.end_seconds());
        self.contents.members.iter().filter(move |member| {
            let lag = if member.mode == Mode::Sampled { 0.0 } else { segment_length().as_secs_f64() };
            // The sampler names a process just before it adds the first segment that has it.
            member.last_seen.elapsed().as_secs_f64() <= seconds + lag
                && member.first_seen.elapsed().as_secs_f64() >= end_seconds
        })
    }

    fn has_sampled_member(&self) -> bool {
        self.sampled_members().next().is_some()
    }

    fn sampled_members(&self) -> impl Iterator<Item = &Member> {
        self.members().filter(|member| member.mode == Mode::Sampled && member.is_kept_for(self.query.kind))
    }

    /// Says why each process that is usually asked was sampled.
    fn handovers(&self) -> impl Iterator<Item = Problem> {
        let sampled = self.sampled_members().filter(|member| member.target.problem.is_none());
        sampled.filter_map(|member| self.contents.handovers.get(&member.target.pid).cloned())
    }

    /// Why a process whose CPU was wanted could not have given it, even with `go-cpu`.
    fn miss(&self) -> Option<Problem> {
        let mut asked = self.members().filter(|member| member.mode == Mode::Asked && self.query.kind == Kind::Cpu);
        asked.find_map(|member| member.target.problem.clone())
    }

    fn covers(&self, member @ Member { target, mode, .. }: &Member) -> bool {
        let has_segment = |source| self.segments.iter().any(|it| it.source == source && it.gap.is_none());
        let is_dumped = |other: &Member| other.mode == Mode::Dumped && other.target.pid == target.pid;
        match mode {
            Mode::Sampled => member.is_kept_for(self.query.kind),
            Mode::Dumped if target.problem.is_some() => member.is_kept_for(self.query.kind),
            Mode::Dumped => has_segment(Source::Dumped { pid: target.pid }),
            // That its pprof did not answer is no reason why a snapshot is missing.
            Mode::Asked
                if target.problem.is_some() && self.query.kind.is_snapshot() && self.members().any(is_dumped) =>
            {
                has_segment(Source::Asked { pid: target.pid })
            }
            Mode::Asked if target.problem.is_some() => {
                self.query.kind.is_in_history_by(Mode::Asked) && (self.query.kind.is_snapshot() || self.settings.go_cpu)
            }
            Mode::Asked => has_segment(Source::Asked { pid: target.pid }),
            Mode::Attached => false,
        }
    }

    /// Adds to a segment's note how much of the span it is about, unless that is nearly all.
    fn with_extent(&self, note: &Problem) -> Problem {
        let holders = self.segments.iter().filter(|segment| segment.notes.contains(note));
        let (part, whole) =
            (holders.map(|segment| segment.totals.seconds).sum::<f64>().ceil(), self.seconds() - self.end_seconds());
        if self.query.kind.is_snapshot() || part >= 0.9 * whole {
            return note.clone();
        }
        Problem::new(note.code, format!("within {part} s of the {whole:.0} s from history, {note}"))
    }

    /// Says where the result is from.
    fn origin(&self) -> String {
        let (seconds, wanted) = (self.seconds(), self.query.last);
        if self.query.kind.is_snapshot() {
            return format!("this is history's snapshot of {seconds:.0} s before the capture.");
        }
        let source = if self.query.until.is_some() {
            let shortfall = if seconds + 1.0 < wanted { format!(", not from {wanted:.0} s") } else { String::new() };
            format!("this is history from {seconds:.0} s to {:.0} s before the capture{shortfall}.", self.end_seconds())
        } else if seconds + 1.0 < wanted {
            format!("history went back only {seconds:.0} s, not {wanted}.")
        } else {
            format!("{seconds:.0} s of this are from history.")
        };
        if self.query.kind == Kind::Growth {
            return source + " It counts only memory above each process's recent peak.";
        }
        source
    }

    /// The problem of a span that ended before history begins.
    fn out_of_reach(&self) -> Option<Problem> {
        let until = self.query.until.filter(|_| self.segments.is_empty())?;
        let reach = self.contents.segments.front().map_or(0.0, Segment::reach_seconds);
        let message = format!(
            "history goes back only {reach:.0} s, and this span ended {until:.0} s ago. Lower until, or keep a longer \
             history with podspy/history."
        );
        (reach <= until + 1.0).then(|| Problem::new(Code::NoHistory, message))
    }

    /// History dumps the sampled processes and the asked ones at different times, so one picture cannot have both.
    fn goroutines_note(&self) -> Option<Problem> {
        let has_goroutines = self.contents.segments.iter().any(|segment| segment.kind == Kind::Goroutine);
        let message = "Go's stacks are not in this dump. History keeps them as kind=goroutine.";
        (self.query.kind == Kind::Threads && has_goroutines).then(|| Problem::new(Code::NoHistory, message))
    }

    fn lateness(&self) -> Option<Problem> {
        if self.is_up_to_date {
            return None;
        }
        let newest = self.contents.segments.iter().rfind(|it| it.kind == self.query.kind && !it.is_single());
        let is_sampled = self.contents.members.iter().any(|member| member.mode == Mode::Sampled);
        let message = format!(
            "the last {:.0} s are missing. The sidecar had not saved them, because it was short of CPU or its disk was \
             slow. Capture again.",
            newest.filter(|_| is_sampled)?.age_seconds()
        );
        Some(Problem::new(Code::RateReduced, message))
    }

    /// A note for each asked process that did not hand over its running profile in time.
    fn late_profiles(&self) -> impl Iterator<Item = Problem> {
        let is_awaited = !self.query.kind.is_snapshot() && self.query.kind.is_in_history_by(Mode::Asked);
        self.contents.awaited(self.query.end()).filter(move |_| is_awaited).map(|(pid, began)| {
            let message = format!(
                "the last {:.0} s of pid {pid} are missing, because it had not sent its profile. It is short of CPU or \
                 frozen. Capture again.",
                began.elapsed().as_secs_f64()
            );
            Problem::new(Code::Truncated, message)
        })
    }

    fn go_cpu_note(&self) -> Option<Problem> {
        let can_be_asked = |member: &Member| member.mode == Mode::Asked && member.target.problem.is_none();
        if self.query.kind != Kind::Cpu || !self.members().any(can_be_asked) {
            return None;
        }
        let has_profile = self.segments.iter().any(|segment| segment.is_single() && segment.file.is_some());
        let switched = self
            .contents
            .go_cpu_switched_at
            .is_some_and(|at| (self.end_seconds()..self.seconds()).contains(&at.elapsed().as_secs_f64()));
        let message = match (has_profile, self.settings.go_cpu) {
            (false, false) => "history leaves Go's one CPU profiler free. Add go-cpu=true to podspy/history.",
            (false, true) => "history has no CPU profile of Go from that time.",
            (true, is_on) if !switched && (is_on || self.query.until.is_some()) => return None,
            (true, _) => "go-cpu was on for only part of that time, and Go's CPU is missing from the rest.",
        };
        Some(Problem::new(Code::NoHistory, message))
    }

    /// Calls the app idle only if history watched it throughout.
    fn nothing_sampled(&self, totals: &Totals) -> Problem {
        let span = match self.query.until {
            Some(_) => format!("from {:.0} s to {:.0} s ago", self.seconds(), self.end_seconds()),
            None => format!("in the last {:.0} s", self.seconds()),
        };
        let remedy =
            if self.seconds() + 1.0 < self.query.last { "History goes back no further." } else { "Look further back." };
        let (certain, uncertain) = match self.query.kind {
            Kind::Growth => ("the app's memory passed no peak", "the app's memory passed no peak that a sample saw"),
            _ => ("the app used no CPU", "no sample caught the app running"),
        };
        match totals.blind_spot(self.query.kind) {
            None => Problem::new(Code::Idle, format!("{certain} {span}. {remedy}")),
            Some(cause) => Problem::new(
                Code::ThinPicture,
                format!("{uncertain} {span}. Do not conclude that it was idle: {cause}. {remedy}"),
            ),
        }
    }
}

fn distinct<'a>(notes: impl Iterator<Item = &'a Problem>) -> Vec<&'a Problem> {
    let mut kept: Vec<&Problem> = Vec::new();
    for note in notes {
        let of_its_code = kept.iter().filter(|other| other.code == note.code).count();
        if of_its_code < MAX_NOTES_OF_A_CODE && !kept.contains(&note) {
            kept.push(note);
        }
    }
    kept
}

fn nothing_yet(kind: Kind) -> Problem {
    // What an asked process gives over a span is kept only with `go-cpu`, and has a note of its own.
    let kept = |mode| {
        let is_kept = |kind: &Kind| kind.is_in_history_by(mode) && (mode == Mode::Sampled || kind.is_snapshot());
        let is_usual = |runtime: Runtime| runtime.is_asked() == (mode == Mode::Asked) && !runtime.is_attached();
        let runtimes = titles_where("and", |runtime| runtime.history_engine(mode).is_some() && is_usual(runtime));
        format!("{} of {runtimes}", enumerate(Kind::IN_HISTORY.into_iter().filter(is_kept), "and"))
    };
    let message = format!("history holds no {kind} yet. It keeps {}, and {}.", kept(Mode::Sampled), kept(Mode::Asked));
    Problem::new(Code::NoHistory, message)
}
