//! Turns looks into a profile, with the weights that its kind calls for.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use podspy_api::{Kind, Target};
use podspy_profile::{Label, LabelsId, Profile, StackId, ValueType};
use rustc_hash::FxHashMap;

use crate::accounts::{Accounts, Corrections};
use crate::look::{Look, Stacks, Thread, Want};
use crate::proc_file::since_boot;
use crate::stack::{Frame, Stack, TRUNCATED};
use crate::survey::Identity;
use crate::tasks::MOST_THREADS;

const UNSAMPLED: &str = "[between samples]";
const OVERFLOW: &str = "[too many stacks]";
/// History finds a new process within this. An older one was running something else until now.
const LONGEST_UNNOTICED: Duration = Duration::from_secs(3);

pub struct Tally {
    kind: Kind,
    period: Duration,
    profile: Profile,
    processes: FxHashMap<Identity, ProcessState>,
    /// The CPU time of processes that were let go and still run, as after `exec`, which keeps the clock.
    let_go: Vec<(Identity, u64)>,
    accounts: Accounts,
    pub samples: u64,
    /// What the kernel charged the processes while they were watched.
    pub cpu_nanos: u64,
    /// What their children used, less the time of those that were watched too.
    pub unseen_children_nanos: i64,
    began_after_boot: Duration,
    /// Once set, the profile takes no new stacks.
    pub is_full: bool,
    pub has_truncated_stack: bool,
    /// For growth in history: only rises above the peak count.
    pub is_above_peak: bool,
    /// For growth in history: this look is too long after the last to tell which code grew.
    pub is_coarse: bool,
    pub new_peak_bytes: u64,
}

struct ProcessState {
    labels: LabelsId,
    cpu_nanos: u64,
    resident_bytes: Option<u64>,
    peak_bytes: u64,
    threads: FxHashMap<u64, ThreadState>,
    /// Each beginning of the last stack, with its handle.
    path: Vec<(Stack, StackId)>,
    children_cpu_nanos: Option<u64>,
}

#[derive(Default)]
struct ThreadState {
    /// The name and the state that `labels` were made from.
    described_as: Option<(Rc<str>, &'static str)>,
    labels: LabelsId,
    cpu_nanos: u64,
    sampled_at: Option<Duration>,
    /// Its last stack, which a thread that waits still has.
    last: (Stack, StackId),
}

impl Tally {
    pub fn new(kind: Kind, period: Duration) -> Self {
        let (samples, time) = (ValueType::new("samples", "count"), ValueType::new(kind.name(), "nanoseconds"));
        let mut profile = Profile::new(match kind {
            Kind::Threads => vec![ValueType::new("threads", "count")],
            Kind::Growth => vec![samples, ValueType::new("peak_growth", "bytes"), ValueType::new("growth", "bytes")],
            _ => vec![samples, time.clone()],
        });
        profile.period = matches!(kind, Kind::Cpu | Kind::Wall).then_some((time, period.as_nanos() as i64));
        let (processes, accounts) = Default::default();
        Self {
            kind,
            period,
            profile,
            processes,
            let_go: Vec::new(),
            accounts,
            samples: 0,
            cpu_nanos: 0,
            unseen_children_nanos: 0,
            began_after_boot: Duration::MAX,
            is_full: false,
            has_truncated_stack: false,
            is_above_peak: false,
            is_coarse: false,
            new_peak_bytes: 0,
        }
    }

    pub fn begin(&mut self) {
        self.profile.start_unix_nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        self.began_after_boot = since_boot();
    }

    /// Starts a new profile, and keeps the processes' baselines.
    pub fn roll(&mut self, targets: impl Fn(Identity) -> Option<Target>) {
        self.profile = self.profile.empty_like();
        self.profile.start_unix_nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64;
        (self.accounts, self.samples, self.cpu_nanos, self.is_full, self.has_truncated_stack) = Default::default();
        // A child that was watched may be waited for only in the next segment.
        self.unseen_children_nanos = self.unseen_children_nanos.min(0);
        self.began_after_boot = since_boot().saturating_sub(LONGEST_UNNOTICED);
        let mut processes = std::mem::take(&mut self.processes);
        processes.retain(|&identity, process| {
            let Some(target) = targets(identity) else { return false };
            (process.labels, process.path) = (self.labels(&target, None, ""), Vec::new());
            process
                .threads
                .values_mut()
                .for_each(|state| *state = ThreadState { cpu_nanos: state.cpu_nanos, ..ThreadState::default() });
            // It sinks slowly, so that one old spike does not hide a leak for ever.
            process.peak_bytes -= process.peak_bytes.saturating_sub(process.resident_bytes.unwrap_or(0)) / 8;
            true
        });
        self.processes = processes;
    }

    /// What the next look at a process must hold. `is_last` is of a capture, or of a segment.
    pub fn want(&self, identity: Identity, is_last: bool) -> Want {
        let process = self.processes.get(&identity);
        match self.kind {
            Kind::Cpu => {
                Want { stacks: Some(Stacks::OnCpu), resident_bytes: None, is_full: is_last || process.is_none() }
            }
            Kind::Growth => Want {
                resident_bytes: process
                    .filter(|_| !self.is_coarse)
                    .and_then(|process| self.floor(process))
                    .or(Some(u64::MAX)),
                ..Want::default()
            },
            _ => Want { stacks: Some(Stacks::All), resident_bytes: None, is_full: process.is_none() },
        }
    }

    /// `at` is the time since the start, and `interval` since the look before. A process's first look sets its baseline.
    pub fn add(&mut self, identity: Identity, target: &Target, look: &Look, at: Duration, interval: Duration) {
        let is_first = !self.processes.contains_key(&identity);
        let mut process = self.processes.remove(&identity).unwrap_or_else(|| ProcessState {
            labels: self.labels(target, None, ""),
            cpu_nanos: self.baseline(identity, look),
            path: Vec::new(),
            children_cpu_nanos: None,
            resident_bytes: None,
            peak_bytes: 0,
            threads: FxHashMap::default(),
        });
        let used = look.cpu_nanos.saturating_sub(std::mem::replace(&mut process.cpu_nanos, look.cpu_nanos));
        self.cpu_nanos += used;
        if let Some(now) = look.children_cpu_nanos {
            self.unseen_children_nanos +=
                process.children_cpu_nanos.replace(now).map_or(0, |before| now.saturating_sub(before)).cast_signed();
        }
        match self.kind {
            Kind::Cpu => {
                self.accounts.charge(process.labels, used);
                look.threads
                    .iter()
                    .for_each(|thread| self.add_cpu(&mut process, target, thread, at, (!is_first).then_some(interval)));
            }
            Kind::Growth => self.add_growth(&mut process, target, look, at),
            _ => {
                for thread in look.threads.iter().filter(|thread| !thread.is_native && thread.stack.is_some()) {
                    let state = self.thread_state(&mut process, target, thread, thread.state);
                    // A stack that could not be read last time leaves its time to this one, but not that of a long absence.
                    let elapsed =
                        state.sampled_at.replace(at).map_or(interval, |before| (at - before).min(8 * interval));
                    let values = [1, elapsed.as_nanos() as i64];
                    self.record(&mut process, thread, at, &values[..self.profile.sample_types().len()]);
                }
            }
        }
        if process.threads.len() > 2 * MOST_THREADS {
            // Ids only grow for a long time, so the lowest are mostly of threads that have ended.
            let mut ids: Vec<_> = process.threads.keys().copied().collect();
            let middle = *ids.select_nth_unstable(MOST_THREADS).1;
            process.threads.retain(|&id, _| id >= middle || look.threads.iter().any(|thread| thread.id == id));
        }
        self.processes.insert(identity, process);
    }

    pub fn forget(&mut self, identity: Identity) {
        self.let_go.extend(self.processes.remove(&identity).map(|process| (identity, process.cpu_nanos)));
        for (_, cpu_nanos) in self.let_go.extract_if(.., |(identity, _)| !identity.is_alive()) {
            self.unseen_children_nanos -= cpu_nanos.cast_signed();
        }
    }

    /// The CPU time of a new process that this profile is not to count.
    fn baseline(&mut self, identity: Identity, look: &Look) -> u64 {
        match self.let_go.iter().position(|(earlier, _)| earlier.is_same_process(identity)) {
            Some(index) => self.let_go.swap_remove(index).1,
            None if identity.began_since(self.began_after_boot) => 0,
            None => look.cpu_nanos,
        }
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

    /// `interval` is `None` in the first look.
    fn add_cpu(
        &mut self,
        process: &mut ProcessState,
        target: &Target,
        thread: &Thread,
        at: Duration,
        interval: Option<Duration>,
    ) {
        let (process_labels, known_as) = (process.labels, process.threads.get(&thread.id).map(|state| state.labels));
        let state = self.thread_state(process, target, thread, "");
        let used = thread.cpu_nanos.saturating_sub(state.cpu_nanos);
        state.cpu_nanos += used;
        let Some(interval) = interval else { return };
        self.accounts.transfer(process_labels, state.labels, used);
        if let Some(labels) = known_as.filter(|&labels| used > 0 || !thread.is_on_cpu || labels != state.labels) {
            self.accounts.drop_claim(labels);
        }
        if thread.is_on_cpu && thread.stack.is_some() {
            // A look that was held up for long says no more than any other.
            let nanos = interval.clamp(self.period, 8 * self.period).as_nanos() as u64;
            let weight = self.accounts.weigh_sample(process_labels, state.labels, nanos);
            self.record(process, thread, at, &[1, weight]);
        }
    }

    /// What counts as growth is memory above this.
    fn floor(&self, process: &ProcessState) -> Option<u64> {
        process.resident_bytes.map(|resident| if self.is_above_peak { process.peak_bytes } else { resident })
    }

    fn add_growth(&mut self, process: &mut ProcessState, target: &Target, look: &Look, at: Duration) {
        let Some(resident) = look.resident_bytes else { return };
        let (floor, peak_before) = (self.floor(process), process.peak_bytes);
        (process.resident_bytes, process.peak_bytes) = (Some(resident), peak_before.max(resident));
        let Some(before) = floor.filter(|&before| before < resident) else { return };
        self.new_peak_bytes += resident.saturating_sub(peak_before);
        let values = [1, resident.saturating_sub(peak_before).cast_signed(), (resident - before).cast_signed()];
        let running =
            look.threads.iter().filter(|thread| thread.stack.is_some() && (thread.holds_lock || thread.is_on_cpu));
        if let Some(thread) =
            running.max_by_key(|thread| (thread.holds_lock, thread.is_on_cpu)).filter(|_| !self.is_coarse)
        {
            self.thread_state(process, target, thread, "");
            self.record(process, thread, at, &values);
        } else {
            let stack = self.marker(StackId::default(), UNSAMPLED);
            self.profile.add_at(at.as_micros() as u64, stack, process.labels, &values);
            self.samples += 1;
        }
    }

    fn thread_state<'a>(
        &mut self,
        process: &'a mut ProcessState,
        target: &Target,
        thread: &Thread,
        doing: &'static str,
    ) -> &'a mut ThreadState {
        let state = process.threads.entry(thread.id).or_default();
        if state.described_as.as_ref().is_none_or(|(name, before)| (name, *before) != (&thread.name, doing)) {
            (state.described_as, state.labels) =
                (Some((thread.name.clone(), doing)), self.labels(target, Some(thread), doing));
        }
        state
    }

    fn record(&mut self, process: &mut ProcessState, thread: &Thread, at: Duration, values: &[i64]) {
        let Some((stack, state)) = thread.stack.as_ref().zip(process.threads.get_mut(&thread.id)) else { return };
        if !stack.is(&state.last.0) {
            state.last = (stack.clone(), self.intern(stack, &mut process.path));
        }
        self.profile.add_at(at.as_micros() as u64, state.last.1, state.labels, values);
        self.samples += 1;
    }

    fn intern(&mut self, stack: &Stack, path: &mut Vec<(Stack, StackId)>) -> StackId {
        let is_on_path = |stack: &Stack| path.get(stack.depth() - 1).is_some_and(|(known, _)| known.is(stack));
        let beginnings = std::iter::successors(Some(stack), |stack| Some(&stack.innermost()?.callers));
        let new: Vec<_> = beginnings.take_while(|stack| stack.depth() > 0 && !is_on_path(stack)).collect();
        let mut handle =
            (stack.depth() - new.len()).checked_sub(1).map_or_else(StackId::default, |index| path[index].1);
        for (stack, call) in new.into_iter().rev().filter_map(|stack| Some((stack, stack.innermost()?))) {
            let index = stack.depth() - 1;
            let is_same = |(known, _): &&mut (Stack, StackId)| {
                known.innermost().is_some_and(|known| known.frame.is_same(&call.frame))
            };
            if let Some(known) = path.get_mut(index).filter(is_same) {
                (known.0, handle) = (stack.clone(), known.1);
                continue;
            }
            path.truncate(index);
            let Frame { name, file, line } = &call.frame;
            self.has_truncated_stack |= index == 0 && &**name == TRUNCATED;
            handle = if self.is_full {
                match self.profile.find_frame(name, file, *line).and_then(|frame| self.profile.find_call(handle, frame))
                {
                    Some(known) => known,
                    None => return self.marker(handle, OVERFLOW),
                }
            } else {
                let frame = self.profile.intern_named_frame(name, file, *line);
                self.profile.intern_call(handle, frame)
            };
            path.push((stack.clone(), handle));
        }
        handle
    }

    fn marker(&mut self, callers: StackId, name: &str) -> StackId {
        let frame = self.profile.intern_named_frame(name, "", 0);
        self.profile.intern_call(callers, frame)
    }

    fn labels(&mut self, target: &Target, thread: Option<&Thread>, state: &str) -> LabelsId {
        let profile = &mut self.profile;
        let mut labels = labels_of(target, profile);
        if let Some(thread) = thread.filter(|thread| thread.id != 0 && !self.is_full) {
            labels.extend(u32::try_from(thread.id).ok().map(|tid| profile.number_label("tid", tid.into())));
            labels.push(profile.text_label("thread", &thread.name));
            labels.extend((!state.is_empty()).then(|| profile.text_label("state", state)));
        }
        profile.intern_labels(labels)
    }

    fn balance_accounts(&mut self) {
        let Corrections { factors, unsampled } = self.accounts.balance();
        // Before scaling, so that an entry which is no longer needed goes back to exactly 0.
        for (labels, change) in unsampled {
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
