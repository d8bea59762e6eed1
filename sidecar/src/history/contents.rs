//! What history holds: its segments, and the processes that they cover.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use podspy_api::{Code, Kind, Mode, Problem, Target};
use podspy_sampler::Totals;

use super::series::Series;
use crate::base::config;
use crate::store::with_short_command;

const MAX_TARGETS: usize = 128;
const MAX_SEGMENTS: usize = 4096;
/// This many segments are kept past their time for the feed. Half a minute has a few of each kind.
const MAX_UNFED_SEGMENTS: usize = 64;
/// Beside the recent snapshots, history keeps about this many of each kind.
pub const SNAPSHOTS_IN_A_HISTORY: u32 = 10;
/// Every thread dump is kept for this long.
const RECENT: Duration = Duration::from_secs(60);
const DISK_BLOCK_BYTES: u64 = 4096;

/// How long a segment lasts.
pub fn segment_length() -> Duration {
    config::shortened(Duration::from_secs(10))
}

/// The instant that is `seconds` before `instant`.
pub fn earlier(instant: Instant, seconds: f64) -> Instant {
    instant.checked_sub(Duration::from_secs_f64(seconds)).unwrap_or(instant)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The sampler, whose segments cover every sampled process.
    Sampler,
    Asked {
        pid: u32,
    },
    /// A snapshot from a process's memory.
    Dumped {
        pid: u32,
    },
}

/// A piece of history, with all that is to be said of it. So a note lasts exactly as long as what it is about.
pub struct Segment {
    pub kind: Kind,
    pub source: Source,
    pub ended: Instant,
    /// The profile, or `None` if nothing happened in the segment, or if it is a gap.
    pub file: Option<PathBuf>,
    /// An asked process's segment has only its `seconds` here.
    pub totals: Totals,
    pub notes: Vec<Problem>,
    /// The processes of a thread dump. Those of other segments are among the members.
    pub targets: Vec<Target>,
    /// Why the segment is missing.
    pub gap: Option<Problem>,
    /// Counts up from 1, in the order of arrival. Segments that are added together share a number, as do the snapshots
    /// of one round, which has one for each asked process.
    pub number: u64,
    bytes: u64,
}

impl Segment {
    pub fn ending_now(kind: Kind, source: Source, file: Option<PathBuf>, totals: Totals, notes: Vec<Problem>) -> Self {
        let size = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |file| file.len());
        let bytes = size.next_multiple_of(DISK_BLOCK_BYTES);
        Self {
            kind,
            source,
            ended: Instant::now(),
            file,
            totals,
            notes,
            targets: Vec::new(),
            gap: None,
            number: 0,
            bytes,
        }
    }

    pub fn gap(kind: Kind, source: Source, cause: &Problem) -> Self {
        let gap = Some(Problem::new(cause.code, format!("history has a gap: {cause}")));
        Self { gap, ..Self::ending_now(kind, source, None, Totals::default(), Vec::new()) }
    }

    #[cfg(test)]
    pub fn ending_at(self, ended: Instant) -> Self {
        Self { ended, ..self }
    }

    /// How long ago it ended.
    pub fn age_seconds(&self) -> f64 {
        self.ended.elapsed().as_secs_f64()
    }

    /// How long ago it began.
    pub fn reach_seconds(&self) -> f64 {
        self.age_seconds() + self.totals.seconds
    }

    pub fn began(&self) -> Instant {
        earlier(self.ended, self.totals.seconds)
    }

    pub fn is_dump_of(&self, container: &str) -> bool {
        let is_in_it = |target: &Target| target.problem.is_none() && target.container.as_deref() == Some(container);
        self.has_answer() && self.targets.iter().any(is_in_it)
    }

    /// Whether a snapshot says how things stood. A pool of idle PHP workers has no stacks, and that is an answer too.
    pub fn has_answer(&self) -> bool {
        self.file.is_some() || self.gap.as_ref().is_some_and(|gap| gap.code == Code::Idle)
    }

    /// Whether the collector's feed takes it. Thread dumps are for one pod's incident, and make no series.
    pub fn is_for_feed(&self) -> bool {
        // The feed has no notes, so a part must not pass for the whole.
        self.kind != Kind::Threads && self.notes.iter().all(|note| note.code != Code::PartialWalk)
    }

    /// Whether it is of one process, and not the sampler's.
    pub fn is_single(&self) -> bool {
        self.source != Source::Sampler
    }
}

/// A process that history has recorded in one mode, or has tried to.
pub struct Member {
    pub target: Target,
    pub mode: Mode,
    pub first_seen: Instant,
    pub last_seen: Instant,
}

impl Member {
    /// Whether history keeps this kind of such a process, in its mode.
    pub fn is_kept_for(&self, kind: Kind) -> bool {
        self.target.runtime.is_none_or(|runtime| runtime.engines().iter().any(|engine| engine.keeps(kind, self.mode)))
            && kind.is_in_history_by(self.mode)
    }
}

/// Each process once. It has a problem only if it has one in every mode, and then that of the engine that came last.
pub fn best_of_each<'a>(members: impl IntoIterator<Item = &'a Member>) -> Vec<Target> {
    let mut best: Vec<&Member> = Vec::new();
    let rank = |member: &Member| (member.target.problem.is_some(), member.mode == Mode::Asked);
    for member in members {
        match best.iter_mut().find(|known| known.target.pid == member.target.pid) {
            Some(known) if rank(member) < rank(known) => *known = member,
            Some(_) => {}
            None => best.push(member),
        }
    }
    best.into_iter().map(|member| member.target.clone()).collect()
}

#[derive(Default)]
pub struct Contents {
    /// The oldest comes first.
    pub segments: VecDeque<Segment>,
    pub last_number: u64,
    pub members: Vec<Member>,
    pub series: Series,
    /// The asked processes that are taking a profile for history, by pid, and since when.
    pub profiling_since: HashMap<u32, Instant>,
    /// For each process that the sampler has taken over, by pid, the note that says why.
    pub handovers: HashMap<u32, Problem>,
    /// When `go-cpu` was last switched on or off while history ran.
    pub go_cpu_switched_at: Option<Instant>,
    /// The feed has taken the segments up to this number. It is `None` if there is no feed.
    pub fed_number: Option<u64>,
    /// Segments that grew too old before the feed had taken them, as they do in a history that is shorter than its gap.
    pub unfed: Vec<Segment>,
}

impl Contents {
    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    /// The process that a single one's segment came from. The sampler labels its own samples.
    pub fn target_of(&self, segment: &Segment) -> Option<Target> {
        let (Source::Asked { pid } | Source::Dumped { pid }) = segment.source else { return None };
        self.members.iter().find(|member| member.target.pid == pid).map(|member| member.target.clone())
    }

    /// The asked processes that have yet to send a profile which they had begun by `instant`.
    pub fn awaited(&self, instant: Instant) -> impl Iterator<Item = (u32, Instant)> {
        self.profiling_since.iter().map(|(&pid, &began)| (pid, began)).filter(move |&(_, began)| began <= instant)
    }

    pub fn add_member(&mut self, target: Target, mode: Mode) {
        let last_seen = Instant::now();
        let known = self.members.extract_if(.., |it| it.target.pid == target.pid && it.mode == mode).last();
        let first_seen = known.map_or(last_seen, |member| member.first_seen);
        self.members.push(Member { target: with_short_command(target), mode, first_seen, last_seen });
        self.members.drain(..self.members.len().saturating_sub(MAX_TARGETS));
    }

    /// Notes that a process is still there, and keeps what is known of it in this mode.
    pub fn keep_member(&mut self, pid: u32, mode: Mode) {
        if let Some(member) = self.members.iter_mut().find(|it| it.target.pid == pid && it.mode == mode) {
            member.last_seen = Instant::now();
        }
    }

    pub fn add_segments(&mut self, segments: Vec<Segment>) {
        self.last_number += 1;
        self.segments.extend(segments.into_iter().map(|segment| Segment { number: self.last_number, ..segment }));
    }

    /// Forgets everything but the feed's place. The caller removes the files.
    pub fn clear(&mut self) {
        *self = Self { last_number: self.last_number, fed_number: self.fed_number, ..Self::default() };
    }

    /// Notes that the feed has taken every segment. Returns the files that were kept only for it.
    pub fn mark_fed(&mut self) -> Vec<PathBuf> {
        self.fed_number = Some(self.last_number);
        self.unfed.drain(..).filter_map(|segment| segment.file).collect()
    }

    /// Drops what is older than `length`, and then the oldest segments until the rest fit.
    ///
    /// Returns the files to remove. A capture that has taken one of them holds a link of its own.
    pub fn trim(&mut self, length: Duration, max_bytes: u64) -> Vec<PathBuf> {
        let mut dropped = self.thin_out_dumps(length / SNAPSHOTS_IN_A_HISTORY);
        let mut bytes = self.bytes() + self.unfed.iter().map(|segment| segment.bytes).sum::<u64>();
        while let Some(oldest) = self.segments.front() {
            let is_full = bytes > max_bytes || self.segments.len() > MAX_SEGMENTS;
            if !is_full && oldest.ended.elapsed() <= length {
                break;
            }
            // A part of a round of snapshots would pass for the whole pod.
            let count = self.segments.iter().take_while(|segment| segment.number == oldest.number).count();
            let awaits_feed = oldest.is_for_feed() && self.fed_number.is_some_and(|fed| oldest.number > fed);
            if awaits_feed && !is_full && self.unfed.len() < MAX_UNFED_SEGMENTS {
                self.unfed.extend(self.segments.drain(..count));
                continue;
            }
            for segment in self.segments.drain(..count) {
                bytes -= segment.bytes;
                dropped.extend(segment.file);
            }
        }
        self.members.retain(|member| member.last_seen.elapsed() <= length);
        self.handovers.retain(|&pid, _| self.members.iter().any(|member| member.target.pid == pid));
        dropped
    }

    /// Drops the thread dumps that are not recent, but for one in each `gap`. Returns their files.
    fn thin_out_dumps(&mut self, gap: Duration) -> Vec<PathBuf> {
        let (mut dropped, mut last_kept) = (Vec::new(), None);
        self.segments.retain_mut(|segment| {
            if segment.kind != Kind::Threads || segment.ended.elapsed() <= config::shortened(RECENT) {
                return true;
            }
            let is_kept = last_kept.is_none_or(|last| segment.ended >= last + gap);
            if is_kept {
                last_kept = Some(segment.ended);
            } else {
                dropped.extend(segment.file.take());
            }
            is_kept
        });
        dropped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_recent_thread_dump_is_kept_and_a_few_of_the_others() {
        let (now, mut contents) = (Instant::now(), Contents::default());
        for age in [130, 120, 110, 100, 90, 80, 10, 5, 0] {
            let dump = Segment::ending_now(Kind::Threads, Source::Sampler, Some("".into()), Totals::default(), vec![]);
            contents.add_segments(vec![dump.ending_at(now - Duration::from_secs(age))]);
        }
        assert_eq!(contents.trim(Duration::from_secs(300), u64::MAX).len(), 4);
        assert_eq!(Vec::from_iter(contents.segments.iter().map(|it| (now - it.ended).as_secs())), [130, 100, 10, 5, 0]);
    }

    #[test]
    fn a_segment_that_is_too_old_is_kept_until_the_feed_has_taken_it() {
        let file = PathBuf::from("segment");
        for has_feed in [false, true] {
            let mut contents = Contents { fed_number: has_feed.then_some(0), ..Contents::default() };
            let segment =
                Segment::ending_now(Kind::Cpu, Source::Sampler, Some(file.clone()), Totals::default(), vec![]);
            contents.add_segments(vec![Segment { ended: segment.ended - Duration::from_secs(2), ..segment }]);
            let dropped = contents.trim(Duration::from_secs(1), u64::MAX);
            assert!(contents.segments.is_empty());
            assert_eq!((contents.unfed.len(), dropped.is_empty()), (usize::from(has_feed), has_feed));
            assert_eq!([dropped, contents.mark_fed()].concat(), std::slice::from_ref(&file));
        }
    }
}
