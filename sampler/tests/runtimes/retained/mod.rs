//! Walks of real heaps, and the harness that each runtime's tests share.
#![allow(dead_code, reason = "each runtime's tests use a part")]

mod limits;
mod python;
mod ruby;

use std::collections::BTreeMap;
use std::time::Duration;

use podspy_api::{Code, Problem, Target};
use podspy_profile::retained::{CLASS, NOT_HELD};
use podspy_profile::{Profile, Sample};
use podspy_sampler::retained::{self, Limits, Walk};
use podspy_sampler::survey::survey;

/// The memory is a job's share under the chart's default limit.
pub const ROOMY: Limits =
    Limits { time: Duration::from_secs(240), memory_bytes: 46 << 20, cores: 1.0, max_paths: 10_000, may_copy: true };

/// What a path or a class holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    pub objects: i64,
    pub bytes: i64,
}

/// A walk, or the change between two. A path is written with `;` between its frames.
pub struct Walked {
    pub profile: Profile,
    pub notes: Vec<Problem>,
}

pub fn target(pid: u32) -> Target {
    survey(Some(pid)).into_iter().map(|process| process.target).find(|target| target.pid == pid).unwrap()
}

/// Walks the whole heap of a process, such as that of a [`crate::program::Program`].
#[track_caller]
pub fn walk(pid: u32) -> Walked {
    let walked = try_walk(pid, &ROOMY).unwrap();
    assert_eq!(walked.note(Code::PartialWalk), None);
    walked
}

pub fn try_walk(pid: u32, limits: &Limits) -> Result<Walked, Problem> {
    let target = target(pid);
    let engine = target.runtime.unwrap_or_else(|| panic!("{target:?} has no runtime")).engines()[0];
    retained::walk(&target, engine, limits).map(Walked::from)
}

impl From<Walk> for Walked {
    fn from(Walk { profile, notes }: Walk) -> Self {
        Self { profile, notes }
    }
}

impl Walked {
    #[track_caller]
    pub fn since(&self, before: &Self) -> Self {
        retained::change(&before.profile, &self.profile).unwrap().into()
    }

    /// What is at the end of exactly this path.
    pub fn at(&self, path: &str) -> Held {
        self.sum(|sample| self.path(sample) == path)
    }

    /// What is at this path and at all that go on from it. It may be only the name of a root.
    pub fn under(&self, path: &str) -> Held {
        self.sum(|sample| {
            self.path(sample).strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(';'))
        })
    }

    pub fn of_class(&self, class: &str) -> Held {
        self.sum(|sample| self.profile.label(sample.labels, CLASS).is_some_and(|own| own == class))
    }

    pub fn not_held_bytes(&self) -> i64 {
        self.at(NOT_HELD).bytes
    }

    /// The paths that end in objects, from the one with the most bytes of its own.
    pub fn holders(&self) -> Vec<(String, Held)> {
        let mut holders = BTreeMap::<_, Held>::new();
        for sample in self.profile.samples().filter(|sample| self.profile.walk(sample.stack).count() > 1) {
            holders.entry(self.path(&sample)).or_default().add(&sample);
        }
        let mut holders = Vec::from_iter(holders);
        holders.sort_by_key(|(_, held)| -held.bytes);
        holders
    }

    pub fn first_holder(&self) -> String {
        self.holders().swap_remove(0).0
    }

    pub fn note(&self, code: Code) -> Option<&str> {
        self.notes.iter().find(|note| note.code == code).map(|note| note.message.as_str())
    }

    /// The notes and the largest holders, for the message of an assertion.
    pub fn text(&self) -> String {
        let holders = self.holders().into_iter().take(40);
        let holders = holders.map(|(path, held)| format!("{:>12} B {:>9}  {path}\n", held.bytes, held.objects));
        let notes = self.notes.iter().map(|note| format!("{note}\n"));
        notes.chain([format!("{:>12} B {NOT_HELD}\n", self.not_held_bytes())]).chain(holders).collect()
    }

    fn path(&self, sample: &Sample<'_>) -> String {
        let name = |frame| self.profile.string(self.profile.frame(frame).name);
        let mut frames: Vec<_> = self.profile.walk(sample.stack).map(name).collect();
        frames.reverse();
        frames.join(";")
    }

    fn sum(&self, is_wanted: impl Fn(&Sample<'_>) -> bool) -> Held {
        let mut held = Held::default();
        self.profile.samples().filter(is_wanted).for_each(|sample| held.add(&sample));
        held
    }
}

impl Held {
    fn add(&mut self, sample: &Sample<'_>) {
        self.objects += sample.values[0];
        self.bytes += sample.values[1];
    }
}
