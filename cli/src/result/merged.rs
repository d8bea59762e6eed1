//! Reads what pods gave, and merges it into one profile in which each sample names its pod.

use podspy_api::{Code, Kind, Problem, Settings};
use podspy_gopprof::notes::{self, Spelling};
use podspy_profile::{Merger, Profile, pprof, stopped_too_soon};

use super::show;
use super::source::{Captured, Source};
use crate::input::MAX_PROFILE_BYTES;

pub struct Merged {
    /// There is none if no pod had a sample.
    pub profile: Option<Profile>,
    /// The namespace and name of each pod that was idle. They count in the average of the pods.
    idle_pods: Vec<(String, String)>,
    /// How long an idle pod is taken to have been watched.
    idle_nanos: i64,
}

impl Merged {
    pub fn of_one(profile: Profile) -> Self {
        Self { profile: Some(profile), idle_pods: Vec::new(), idle_nanos: 0 }
    }

    /// A source whose bytes are no profile, or an empty one, becomes a source that failed.
    pub fn of_pods(sources: &mut [Source], settings: &Settings, revision: impl Fn(&Source) -> Option<String>) -> Self {
        let mut merger = Merger::default();
        let mut longest_nanos = None;
        let mut idle_pods = Vec::new();
        let is_alone = sources.len() == 1;
        for source in sources {
            let namespace = source.namespace.clone().unwrap_or_default();
            let profile = source.outcome.as_ref().map_err(Problem::clone).and_then(|captured| read(captured, settings));
            match profile.and_then(|profile| if is_alone { Ok(profile) } else { require_change(profile, settings) }) {
                Ok(profile) => {
                    longest_nanos = longest_nanos.max(Some(profile.duration_nanos));
                    merger.add(&profile, |merged| {
                        let mut labels = merged.pod_labels(&namespace, &source.name, profile.duration_nanos);
                        labels.extend(revision(source).map(|name| merged.text_label("revision", &name)));
                        labels
                    });
                }
                Err(problem) => {
                    if problem.code == Code::Idle {
                        idle_pods.push((namespace, source.name.clone()));
                    }
                    source.outcome = Err(problem);
                }
            }
        }
        let asked_nanos = settings.duration().unwrap_or_default().as_nanos() as i64;
        Self { profile: merger.finish(), idle_pods, idle_nanos: longest_nanos.unwrap_or(asked_nanos) }
    }

    /// Returns the profile with its idle pods, unless no pod had a sample.
    pub fn finish(mut self) -> Option<Profile> {
        self.profile.take().map(|profile| self.with_idle_pods(profile))
    }

    /// Like [`Self::finish`], but `empty` stands in if no pod had a sample.
    pub fn or_empty(mut self, empty: &Profile) -> Profile {
        let profile = self.profile.take().unwrap_or_else(|| empty.clone());
        self.with_idle_pods(profile)
    }

    fn with_idle_pods(&self, mut profile: Profile) -> Profile {
        for (namespace, pod) in &self.idle_pods {
            profile.add_idle_pod(namespace, pod, self.idle_nanos);
        }
        profile
    }
}

/// A pod that could not be walked twice gives its first walk. Among the changes of others, that would look like a leak.
fn require_change(profile: Profile, settings: &Settings) -> Result<Profile, Problem> {
    if settings.kind != Kind::Retained || settings.seconds.is_none() || profile.is_change_of_walks() {
        return Ok(profile);
    }
    let message = "its heap could be walked only once, so it has no change to add. To see that walk, fetch it with \
                   kubectl podspy get.";
    Err(Problem::new(Code::Interrupted, message))
}

pub(super) fn read(captured: &Captured, settings: &Settings) -> Result<Profile, Problem> {
    let profile = pprof::read(captured.bytes.clone(), MAX_PROFILE_BYTES).map_err(show::problem)?;
    // An empty profile of a newer kind need not be Go's, nor mean that the app was idle. Nor does a profile that has
    // only weight which no sample caught.
    if settings.kind.is_known() && profile.total(profile.default_column()) == 0 {
        let seconds = profile.duration_nanos as f64 / 1e9;
        let was_stopped = settings.go_seconds().is_some_and(|wanted| seconds < wanted / 2.0);
        notes::require_samples(profile.sample_count(), settings, Spelling::Flag)
            .map_err(|idle| stopped_too_soon(seconds).filter(|_| was_stopped).unwrap_or(idle))?;
    }
    Ok(profile)
}
