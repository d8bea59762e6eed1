//! Sorts vitals and samples by container, and reads the sampler's labels for the rules.

use std::collections::BTreeMap;

use podspy_api::{Kind, Runtime, Target, Vitals};

use super::words;
use crate::runtimes::is_library;
use crate::{LabelValue, Profile, Sample};

/// Over a shorter span, one burst of work would pass for the app's usual state.
pub const MIN_SECONDS: f64 = 2.0;

/// All that is known of one container.
pub struct Evidence<'a> {
    /// It is `None` for samples that do not say which container they are of.
    pub container: Option<&'a str>,
    pub vitals: Option<&'a Vitals>,
    profiles: &'a [(Kind, &'a Profile)],
    /// The container that samples without such a label are of.
    default_container: Option<&'a str>,
}

impl<'a> Evidence<'a> {
    pub fn by_container(vitals: &'a [Vitals], profiles: &'a [(Kind, &'a Profile)], targets: &'a [Target]) -> Vec<Self> {
        let default_container = match vitals {
            [only] => Some(only.container.as_str()),
            _ => container_of_asked(targets),
        };
        let mut containers = BTreeMap::new();
        for vitals in vitals {
            containers.entry(Some(vitals.container.as_str())).or_insert(Some(vitals));
        }
        for row in profiles.iter().flat_map(|(_, profile)| Row::all(profile)) {
            containers.entry(row.text("container").or(default_container)).or_insert(None);
        }
        containers
            .into_iter()
            .map(|(container, vitals)| Self { container, vitals, profiles, default_container })
            .collect()
    }

    /// How a sentence about the container begins.
    pub fn subject(&self) -> String {
        self.container.map_or("The app".to_owned(), |name| format!("Container {}", words::name(name)))
    }

    /// How a sentence about something inside the container begins.
    pub fn place(&self) -> String {
        self.container.map_or("In the app".to_owned(), |name| format!("In container {}", words::name(name)))
    }

    /// The vitals, if their span is long enough for a rate.
    pub fn lasting_vitals(&self) -> Option<&'a Vitals> {
        self.vitals.filter(|vitals| vitals.seconds >= MIN_SECONDS)
    }

    pub fn profiles(&self, kind: Kind) -> impl Iterator<Item = &'a Profile> {
        self.profiles.iter().filter(move |(of, _)| *of == kind).map(|(_, profile)| *profile)
    }

    /// The longest profile of a kind that has samples of the container, if it is long enough for a rate.
    pub fn lasting(&self, kind: Kind) -> Option<&'a Profile> {
        let usable = |profile: &&'a Profile| seconds(profile) >= MIN_SECONDS && self.rows(profile).next().is_some();
        self.profiles(kind).filter(usable).max_by_key(|profile| profile.duration_nanos)
    }

    /// The container's part of a profile.
    pub fn rows(&self, profile: &'a Profile) -> impl Iterator<Item = Row<'a>> {
        Row::all(profile).filter(|row| self.owns(row))
    }

    /// Like [`Self::rows`], with those that are zero or negative.
    pub fn signed_rows(&self, profile: &'a Profile) -> impl Iterator<Item = Row<'a>> {
        profile.samples().map(move |sample| Row { profile, sample }).filter(|row| self.owns(row))
    }

    pub fn owns(&self, row: &Row<'a>) -> bool {
        row.text("container").or(self.default_container) == self.container
    }
}

/// A runtime's own file has no labels. It is of this container, if all the processes that were asked are in one.
fn container_of_asked(targets: &[Target]) -> Option<&str> {
    let asked = targets.iter().filter(|it| it.problem.is_none() && it.runtime.is_some_and(Runtime::is_asked));
    let mut containers = asked.map(|target| target.container.as_deref());
    let first = containers.next()?;
    first.filter(|_| containers.all(|other| other == first))
}

pub fn seconds(profile: &Profile) -> f64 {
    profile.duration_nanos as f64 / 1e9
}

/// One frame of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call<'a> {
    pub name: &'a str,
    pub file: &'a str,
    pub line: u32,
}

impl Call<'_> {
    pub fn is_own(self) -> bool {
        !self.file.is_empty() && !is_library(self.name, self.file)
    }

    /// The function's name without its class or package.
    pub fn method(&self) -> &str {
        self.name.rsplit(['#', '.', ':']).next().unwrap_or_default()
    }
}

/// Tells a thread from the others of its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ThreadId<'a> {
    pub pid: Option<i64>,
    tid: Option<i64>,
    name: Option<&'a str>,
}

/// The totals of one stack of one thread, in one state.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub profile: &'a Profile,
    pub sample: Sample<'a>,
}

impl<'a> Row<'a> {
    fn all(profile: &'a Profile) -> impl Iterator<Item = Self> {
        profile.samples().map(move |sample| Self { profile, sample }).filter(|row| row.weight() > 0.0)
    }

    /// In the unit of the profile's default sample type.
    pub fn weight(self) -> f64 {
        self.sample.values[self.profile.default_column()] as f64
    }

    /// The weight of a row of `cpu` or `wall`.
    pub fn seconds(self) -> f64 {
        self.weight() / 1e9
    }

    /// How many samples it holds. Every kind that the rules read counts them in its first column.
    pub fn count(self) -> f64 {
        self.sample.values[0] as f64
    }

    /// The stack, innermost first.
    pub fn calls(self) -> impl Iterator<Item = Call<'a>> {
        let profile = self.profile;
        profile.walk(self.sample.stack).map(|id| {
            let frame = profile.frame(id);
            Call { name: profile.string(frame.name), file: profile.string(frame.file), line: frame.line }
        })
    }

    /// The innermost frame that has a file, and the C function that it is calling, if the stack names one.
    pub fn source_call(self) -> Option<(Call<'a>, Option<Call<'a>>)> {
        let callee = self.calls().take_while(|call| call.file.is_empty()).find(|call| !call.name.starts_with('['));
        Some((self.calls().find(|call| !call.file.is_empty())?, callee))
    }

    /// The innermost frame of the app's own code.
    pub fn own_call(self) -> Option<Call<'a>> {
        self.calls().find(|call| call.is_own())
    }

    pub fn thread(self) -> ThreadId<'a> {
        ThreadId { pid: self.number("pid"), tid: self.number("tid"), name: self.text("thread") }
    }

    pub fn state(self) -> &'a str {
        self.text("state").unwrap_or_default()
    }

    /// Whether the thread waits for something that its own code asked for.
    pub fn is_blocked(self) -> bool {
        self.state().starts_with("blocked")
    }

    /// The peer of the socket that the thread waits on.
    pub fn remote(self) -> Option<&'a str> {
        self.text("remote")
    }

    fn label(self, key: &str) -> Option<LabelValue> {
        let labels = self.profile.labels(self.sample.labels);
        labels.iter().find(|label| self.profile.string(label.key) == key).map(|label| label.value)
    }

    pub fn text(self, key: &str) -> Option<&'a str> {
        match self.label(key)? {
            LabelValue::Text(text) => Some(self.profile.string(text)),
            LabelValue::Number { .. } => None,
        }
    }

    pub fn number(self, key: &str) -> Option<i64> {
        match self.label(key)? {
            LabelValue::Number { value, .. } => Some(value),
            LabelValue::Text(_) => None,
        }
    }
}

/// Adds up the weights of each key, and returns the key with the most.
pub fn heaviest<K: Ord>(weights: impl Iterator<Item = (K, f64)>) -> Option<(K, f64)> {
    let mut totals = BTreeMap::new();
    for (key, weight) in weights {
        *totals.entry(key).or_insert(0.0) += weight;
    }
    totals.into_iter().max_by(|(_, a), (_, b)| f64::total_cmp(a, b))
}

/// The app's own function that has the most of these rows' weight, at its heaviest line, and the function's share.
pub fn main_own_call<'a>(rows: impl Iterator<Item = Row<'a>>) -> Option<(Call<'a>, f64)> {
    let mut total = 0.0;
    let mut lines = BTreeMap::new();
    for row in rows {
        total += row.weight();
        if let Some(call) = row.own_call() {
            *lines.entry(call).or_insert(0.0) += row.weight();
        }
    }
    let (function, weight) = heaviest(lines.iter().map(|(call, weight)| ((call.name, call.file), *weight)))?;
    let (call, _) = heaviest(lines.into_iter().filter(|(call, _)| (call.name, call.file) == function))?;
    Some((call, weight / total))
}
