//! What a profile covers: which pods, for how long, and which processes.

use std::collections::{BTreeMap, BTreeSet};

use podspy_api::text::enumerate;
use serde::Serialize;

use crate::{Label, LabelValue, LabelsId, Profile, StackId, printable};

/// In a merged profile, this label says for how many nanoseconds the sample's pod was profiled. The profile's own
/// duration runs from the first pod's start to the last one's end, which may be far longer.
pub(crate) const POD_DURATION: &str = "pod_duration";
/// A container or a language with less than this share may be absent from another profile by chance.
const NOTABLE_SHARE: f64 = 0.05;

/// One pod's part of a profile.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PodTotal {
    /// The name is empty if the profile was not merged from pods.
    pub name: String,
    /// How long it was profiled, or 0 if that is not known.
    pub seconds: f64,
    pub total: i64,
}

impl Profile {
    /// The labels for the samples of a pod that is merged into this profile.
    pub fn pod_labels(&mut self, namespace: &str, pod: &str, duration_nanos: i64) -> Vec<Label> {
        let duration = LabelValue::Number { value: duration_nanos, unit: self.intern("nanoseconds") };
        let duration = Label { key: self.intern(POD_DURATION), value: duration };
        vec![self.text_label("namespace", namespace), self.text_label("pod", pod), duration]
    }

    /// Notes a pod that had no sample, so that it counts in the average of the pods.
    pub fn add_idle_pod(&mut self, namespace: &str, pod: &str, duration_nanos: i64) {
        let labels = self.pod_labels(namespace, pod, duration_nanos);
        let labels = self.intern_labels(labels);
        self.add(StackId::default(), labels, &vec![0; self.sample_types.len()]);
    }

    /// Lists the pods that it was merged from, by name. Any other profile is one pod.
    pub fn pod_totals(&self, column: usize) -> Vec<PodTotal> {
        let whole_seconds = self.duration_nanos.max(0) as f64 / 1e9;
        let whole = || vec![PodTotal { name: String::new(), seconds: whole_seconds, total: self.total(column) }];
        let mut pods = BTreeMap::new();
        for (labels, total) in self.totals_of_label_sets(column) {
            // A Go program may set a label `pod` of its own, but only on some of its samples.
            let (Some(namespace), Some(pod)) = (self.label(labels, "namespace"), self.label(labels, "pod")) else {
                return whole();
            };
            let nanos = self.label(labels, POD_DURATION).and_then(|nanos| nanos.parse::<u64>().ok());
            let seconds = nanos.map_or(whole_seconds, |nanos| nanos as f64 / 1e9);
            let (_, sum) = pods.entry((namespace, pod)).or_insert((seconds, 0i64));
            *sum = sum.saturating_add(total);
        }
        if pods.is_empty() {
            return whole();
        }
        let has_several_namespaces = pods.keys().map(|(namespace, _)| namespace).collect::<BTreeSet<_>>().len() > 1;
        let describe = |((namespace, pod), (seconds, total))| {
            let name = if has_several_namespaces { format!("{namespace}/{pod}") } else { format!("{pod}") };
            PodTotal { name: printable(&name), seconds, total }
        };
        pods.into_iter().map(describe).collect()
    }

    fn totals_of_label_sets(&self, column: usize) -> BTreeMap<LabelsId, i64> {
        let mut totals = BTreeMap::<LabelsId, i64>::new();
        for sample in self.samples() {
            let total = totals.entry(sample.labels).or_default();
            *total = total.saturating_add(sample.values[column]);
        }
        totals
    }
}

/// The sum of the times for which the pods were profiled, if each is known.
pub(crate) fn pod_seconds(pods: &[PodTotal]) -> Option<f64> {
    pods.iter().map(|pod| Some(pod.seconds).filter(|&seconds| seconds > 0.0)).sum()
}

/// Says how two profiles differ in the processes that they have samples of, if they do.
pub(crate) fn difference_in_processes(base: &Profile, new: &Profile) -> Option<String> {
    let [base, new] = [base, new].map(Processes::of);
    let mut differences = Vec::new();
    for (name, side, other) in [("the base", &base, &new), ("the new one", &new, &base)] {
        let containers = only_in(&side.containers, &other.containers).map(|it| format!("container {it}"));
        let languages = only_in(&side.languages, &other.languages).map(|it| format!("{it} code"));
        let extra: Vec<_> = containers.chain(languages).collect();
        if !extra.is_empty() {
            differences.push(format!("only {name} has {}", enumerate(extra, "and")));
        }
    }
    let is_more = |side: &Processes, other: &Processes| other.in_a_pod > 0 && side.busy_in_a_pod > other.in_a_pod;
    if differences.is_empty() && (is_more(&base, &new) || is_more(&new, &base)) {
        differences.push(format!("a pod has {} in the base and {} in the new one", base.in_a_pod, new.in_a_pod));
    }
    (!differences.is_empty()).then(|| {
        format!(
            "Warning: the two have samples of different processes: {}. So a change may be in what was captured, and \
             not in the code.",
            differences.join(", and ")
        )
    })
}

type Weights = BTreeMap<String, f64>;

/// The notable names of one side that the other lacks. A side that names nothing cannot be compared.
fn only_in<'a>(side: &'a Weights, other: &'a Weights) -> impl Iterator<Item = &'a String> {
    let notable = NOTABLE_SHARE * side.values().sum::<f64>();
    let is_extra = move |name, weight| !other.is_empty() && weight >= notable && !other.contains_key(name);
    side.iter().filter(move |&(name, &weight)| is_extra(name, weight)).map(|(name, _)| name)
}

/// What can be compared of a profile's processes. Their ids cannot, since those differ from pod to pod.
#[derive(Default)]
struct Processes {
    containers: Weights,
    languages: Weights,
    /// The most processes that any one pod has samples of.
    in_a_pod: usize,
    /// The same, without those that do so little that they may have no sample another time.
    busy_in_a_pod: usize,
}

impl Processes {
    fn of(profile: &Profile) -> Self {
        let column = profile.default_column;
        let mut processes = Self::default();
        let mut pods = BTreeMap::<_, Weights>::new();
        for (labels, total) in profile.totals_of_label_sets(column) {
            let weight = total.unsigned_abs() as f64;
            if let Some(container) = profile.part_name(labels, "container") {
                *processes.containers.entry(container).or_default() += weight;
            }
            if let Some(pid) = profile.part_name(labels, "pid") {
                *pods.entry(profile.label(labels, "pod")).or_default().entry(pid).or_default() += weight;
            }
        }
        for weights in pods.values() {
            let busiest = weights.values().copied().fold(0.0, f64::max);
            let busy = weights.values().filter(|&&weight| weight >= busiest / 4.0).count();
            processes.in_a_pod = processes.in_a_pod.max(weights.len());
            processes.busy_in_a_pod = processes.busy_in_a_pod.max(busy);
        }
        let known_frames = profile.innermost_frames(|frame| language_of(profile.string(frame.file)).is_some());
        for sample in profile.samples() {
            let file = known_frames[sample.stack.index()].map(|frame| profile.string(profile.frame(frame).file));
            if let Some(language) = file.and_then(language_of) {
                let weight = sample.values[column].unsigned_abs() as f64;
                *processes.languages.entry(language.to_owned()).or_default() += weight;
            }
        }
        processes
    }
}

fn language_of(file: &str) -> Option<&'static str> {
    match file.rsplit_once('.')?.1 {
        "rb" | "ru" => Some("Ruby"),
        "py" => Some("Python"),
        "go" => Some("Go"),
        "php" => Some("PHP"),
        "js" | "mjs" | "cjs" | "ts" => Some("JavaScript"),
        "class" | "java" => Some("Java"),
        _ => None,
    }
}
