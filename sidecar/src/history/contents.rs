//! What history holds: its segments, the processes that they cover, and its notes.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use podspy_api::record::{Cost, Quality};
use podspy_api::{Kind, Mode, Problem, Target};

use crate::base::config;
use crate::store::with_short_command;

const MAX_TARGETS: usize = 128;
const MAX_SEGMENTS: usize = 4096;
const DISK_BLOCK_BYTES: u64 = 4096;

/// How long a segment lasts.
pub fn segment_length() -> Duration {
    config::shortened(Duration::from_secs(10))
}

/// The snapshots of one round, one for each asked process, end within this of each other.
pub fn snapshot_spread() -> Duration {
    config::shortened(Duration::from_secs(3))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The sampler, whose segments cover every sampled process.
    Sampler,
    Asked {
        pid: u32,
    },
}

pub struct Segment {
    pub kind: Kind,
    pub source: Source,
    pub ended: Instant,
    /// The profile, or `None` if nothing happened in the segment.
    pub file: Option<PathBuf>,
    pub quality: Quality,
    pub cost: Cost,
    /// Counts up from 1, in the order of arrival.
    pub number: u64,
    bytes: u64,
}

impl Segment {
    pub fn ending_now(kind: Kind, source: Source, file: Option<PathBuf>, quality: Quality, cost: Cost) -> Self {
        let size = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |file| file.len());
        let bytes = size.next_multiple_of(DISK_BLOCK_BYTES);
        Self { kind, source, ended: Instant::now(), file, quality, cost, number: 0, bytes }
    }

    pub fn age_seconds(&self) -> f64 {
        self.ended.elapsed().as_secs_f64()
    }

    pub fn is_asked(&self) -> bool {
        self.source != Source::Sampler
    }
}

/// A process that history has recorded, or has tried to.
pub struct Member {
    pub target: Target,
    pub mode: Mode,
    pub last_seen: Instant,
}

pub struct Note {
    pub kind: Kind,
    pub problem: Problem,
    /// The note says why a part is missing, and so can explain a history that is empty.
    pub is_gap: bool,
    pub at: Instant,
}

#[derive(Default)]
pub struct Contents {
    /// The oldest comes first.
    pub segments: VecDeque<Segment>,
    pub last_number: u64,
    pub members: Vec<Member>,
    /// Only the latest note of each kind and code is kept.
    pub notes: Vec<Note>,
}

impl Contents {
    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    /// The process that an asked segment came from. The sampler labels its own samples.
    pub fn target_of(&self, segment: &Segment) -> Option<Target> {
        let Source::Asked { pid } = segment.source else { return None };
        self.members.iter().find(|member| member.target.pid == pid).map(|member| member.target.clone())
    }

    pub fn add_member(&mut self, target: Target, mode: Mode) {
        self.members.retain(|member| member.target.pid != target.pid);
        self.members.push(Member { target: with_short_command(target), mode, last_seen: Instant::now() });
        self.members.drain(..self.members.len().saturating_sub(MAX_TARGETS));
    }

    pub fn add_note(&mut self, note: Note) {
        self.notes.retain(|other| (other.kind, other.problem.code) != (note.kind, note.problem.code));
        self.notes.push(note);
    }

    pub fn add_segment(&mut self, segment: Segment) {
        self.last_number += 1;
        self.segments.push_back(Segment { number: self.last_number, ..segment });
    }

    /// Drops what is older than `length`, and then the oldest segments until the rest fit.
    pub fn trim(&mut self, length: Duration, max_bytes: u64) {
        let mut bytes = self.bytes();
        while let Some(oldest) = self.segments.front()
            && (oldest.ended.elapsed() > length || bytes > max_bytes || self.segments.len() > MAX_SEGMENTS)
        {
            bytes -= oldest.bytes;
            if let Some(file) = &oldest.file {
                // A capture that has taken the segment holds a link of its own.
                let _ = fs::remove_file(file);
            }
            self.segments.pop_front();
        }
        self.members.retain(|member| member.last_seen.elapsed() <= length);
    }
}
