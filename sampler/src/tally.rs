//! Turns looks into a profile, with the weights that its kind calls for.

use std::rc::Rc;
use std::time::Duration;

use podspy_api::{Kind, Target};
use podspy_profile::{Label, LabelsId, Profile, StackId, ValueType};
use rustc_hash::FxHashMap;

use crate::look::{Frame, Look, Stack, Thread};
use crate::survey::Identity;

const UNSAMPLED: &str = "[between samples]";
const OVERFLOW: &str = "[too many stacks]";

pub struct Tally {
    kind: Kind,
    period: Duration,
    profile: Profile,
    processes: FxHashMap<Identity, ProcessState>,
    accounts: FxHashMap<LabelsId, Account>,
    pub samples: u64,
    /// What the kernel charged the processes while they were watched.
    pub cpu_nanos: u64,
    /// Once set, the profile takes no new stacks.
    pub is_full: bool,
}

struct ProcessState {
    labels: LabelsId,
    cpu_nanos: u64,
    threads: FxHashMap<u32, ThreadState>,
}

#[derive(Default)]
struct ThreadState {
    name: Option<Rc<str>>,
    labels: LabelsId,
    cpu_nanos: u64,
    sampled_at: Option<Duration>,
    /// The last stack, and the handle of each of its beginnings: most of the next one is usually the same.
    stack: Stack,
    handles: Vec<StackId>,
}

/// Makes a thread's samples add up to its CPU time.
///
/// Samples say where the time went, and the kernel how much there was. Giving each sample the time since the
/// last would charge a short burst that no sample saw to whatever ran next.
struct Account {
    cpu_nanos: i64,
    sampled_nanos: f64,
    /// The factor already applied to this thread's samples, which later ones must have too.
    scale: f64,
    unsampled_nanos: i64,
}

impl Default for Account {
    fn default() -> Self {
        Self { cpu_nanos: 0, sampled_nanos: 0.0, scale: 1.0, unsampled_nanos: 0 }
    }
}

impl Tally {
    pub fn new(kind: Kind, period: Duration, start_unix_nanos: i64) -> Self {
        let measure = ValueType::new(kind.name(), "nanoseconds");
        let mut profile = Profile::new(vec![ValueType::new("samples", "count"), measure.clone()]);
        profile.period = Some((measure, period.as_nanos() as i64));
        profile.start_unix_nanos = start_unix_nanos;
        let (processes, accounts) = Default::default();
        Self { kind, period, profile, processes, accounts, samples: 0, cpu_nanos: 0, is_full: false }
    }

    /// `at` is the time since the start, and `interval` since the look before. A process's first look sets its baseline.
    pub fn add(&mut self, identity: Identity, target: &Target, look: &Look, at: Duration, interval: Duration) {
        let (mut process, is_first) = match self.processes.remove(&identity) {
            Some(process) => (process, false),
            None => {
                let labels = self.labels(target, None);
                (ProcessState { labels, cpu_nanos: look.cpu_nanos, threads: FxHashMap::default() }, true)
            }
        };
        let used = look.cpu_nanos.saturating_sub(std::mem::replace(&mut process.cpu_nanos, look.cpu_nanos));
        self.cpu_nanos += used;
        // What no thread accounts for, such as the time of one that began and ended between looks, stays here.
        self.charge(process.labels, used.cast_signed());
        for thread in &look.threads {
            let state = process.threads.entry(thread.tid).or_default();
            if state.name.as_ref() != Some(&thread.name) {
                (state.name, state.labels) = (Some(thread.name.clone()), self.labels(target, Some(thread)));
            }
            let used = thread.cpu_nanos.saturating_sub(std::mem::replace(&mut state.cpu_nanos, thread.cpu_nanos));
            if !is_first && used > 0 {
                self.charge(process.labels, -used.cast_signed());
                self.charge(state.labels, used.cast_signed());
            }
            self.sample(thread, state, at, interval);
        }
        self.processes.insert(identity, process);
    }

    pub fn forget(&mut self, identity: Identity) {
        self.processes.remove(&identity);
    }

    pub fn entries(&self) -> usize {
        self.profile.entries()
    }

    /// The profile so far. More looks may be added afterwards.
    pub fn settle(&mut self, elapsed: Duration) -> &mut Profile {
        self.profile.duration_nanos = elapsed.as_nanos() as i64;
        if self.kind == Kind::Cpu {
            self.balance_accounts();
        }
        &mut self.profile
    }

    fn charge(&mut self, labels: LabelsId, cpu_nanos: i64) {
        self.accounts.entry(labels).or_default().cpu_nanos += cpu_nanos;
    }

    fn sample(&mut self, thread: &Thread, state: &mut ThreadState, at: Duration, interval: Duration) {
        let Some(stack) = thread.stack.as_ref().filter(|_| thread.is_on_cpu || self.kind != Kind::Cpu) else { return };
        let weight = if self.kind == Kind::Cpu {
            let account = self.accounts.entry(state.labels).or_default();
            // A look that was held up for long says no more than any other.
            let weight = interval.clamp(self.period, 8 * self.period).as_nanos() as f64 * account.scale;
            account.sampled_nanos += weight;
            weight as i64
        } else {
            state.sampled_at.replace(at).map_or(interval, |before| at - before).as_nanos() as i64
        };
        let stack = self.intern(stack, state);
        self.profile.add_at(at.as_micros() as u64, stack, state.labels, &[1, weight]);
        self.samples += 1;
    }

    fn intern(&mut self, stack: &Stack, state: &mut ThreadState) -> StackId {
        let known = stack.iter().zip(state.stack.iter()).take_while(|(new, old)| new.is_same(old)).count();
        state.handles.truncate(known);
        state.stack = stack.clone();
        let mut handle = state.handles.last().copied().unwrap_or_default();
        for Frame { name, file, line } in &stack[state.handles.len()..] {
            handle = if self.is_full {
                let frame = self.profile.find_frame(name, file, *line);
                match frame.and_then(|frame| self.profile.find_call(handle, frame)) {
                    Some(known) => known,
                    None => return self.marker(handle, OVERFLOW),
                }
            } else {
                let frame = self.profile.intern_named_frame(name, file, *line);
                self.profile.intern_call(handle, frame)
            };
            state.handles.push(handle);
        }
        handle
    }

    fn marker(&mut self, callers: StackId, name: &str) -> StackId {
        let frame = self.profile.intern_named_frame(name, "", 0);
        self.profile.intern_call(callers, frame)
    }

    fn labels(&mut self, target: &Target, thread: Option<&Thread>) -> LabelsId {
        let mut labels = labels_of(target, &mut self.profile);
        if let Some(thread) = thread.filter(|thread| thread.tid != 0 && !self.is_full) {
            labels.push(self.profile.number_label("tid", thread.tid.into()));
            labels.push(self.profile.text_label("thread", &thread.name));
        }
        self.profile.intern_labels(labels)
    }

    fn balance_accounts(&mut self) {
        let mut factors = FxHashMap::default();
        let mut unsampled = Vec::new();
        for (&labels, account) in &mut self.accounts {
            let cpu_nanos = account.cpu_nanos.max(0);
            let has_samples = account.sampled_nanos > 0.0;
            if has_samples && cpu_nanos > 0 {
                let factor = cpu_nanos as f64 / account.sampled_nanos;
                (account.sampled_nanos, account.scale) = (cpu_nanos as f64, account.scale * factor);
                factors.insert(labels, factor);
            }
            let wanted = if has_samples { 0 } else { cpu_nanos };
            unsampled.push((labels, wanted - std::mem::replace(&mut account.unsampled_nanos, wanted)));
        }
        // Before scaling, so that an entry which is no longer needed goes back to exactly 0.
        for (labels, change) in unsampled.into_iter().filter(|&(_, change)| change != 0) {
            let stack = self.marker(StackId::default(), UNSAMPLED);
            self.profile.add(stack, labels, &[0, change]);
        }
        self.profile.rescale(|labels| factors.get(&labels).copied().unwrap_or(1.0));
    }
}

/// The labels that say which process a sample is of.
pub fn labels_of(target: &Target, profile: &mut Profile) -> Vec<Label> {
    let container = target.container.as_ref().map(|name| profile.text_label("container", name));
    [profile.number_label("pid", target.pid.into())].into_iter().chain(container).collect()
}
