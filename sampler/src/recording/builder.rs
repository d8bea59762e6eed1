//! Puts stacks and labels into a profile, within a limit on its size.
//!
//! # Interning
//!
//! A profile names a stack by a handle, and finding that handle takes a few hash lookups for each frame. For a deep
//! stack that would cost more than reading it did. But most of a stack is the same as in the sample before, so the
//! builder takes three short cuts, from the cheapest on:
//!
//! 1. A thread that has not moved gives the very same [`Stack`] again, and keeps its handle.
//! 2. Each process has the *path* of its last stack: every prefix of it, with that prefix's handle. A new stack is
//!    followed outwards only until it reaches a prefix that is the same allocation as one on the path.
//! 3. From there inwards, a frame that is the same as the path's at its depth takes the path's handle. This serves
//!    engines that build each stack afresh from interned strings.
//!
//! Only the frames after the first real difference are looked up in the profile.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use podspy_api::Target;
use podspy_procinfo::Identity;
use podspy_profile::{BETWEEN_SAMPLES, FrameId, Label, LabelsId, Profile, Quota, StackId};
use rustc_hash::FxHashMap;

use super::per_thread::PerThread;
use crate::sample::stack::{Address, Frame, Stack, TRUNCATED};
use crate::sample::tasks::TaskGroup;
use crate::sample::{Group, Sample, State, Thread};

/// The last stacks of this many threads are kept beyond twice those in a sample. Each may hold thousands of frames.
const SPARE_LAST_STACKS: usize = 16;

pub struct ProfileBuilder {
    tables: Tables,
    processes: FxHashMap<Identity, ProcessHandles>,
}

/// The profile, and what is known about its contents.
struct Tables {
    profile: Profile,
    /// The handles of the frames that have an address. The profile can look those up only by adding them.
    addressed_frames: FxHashMap<Frame, FrameId>,
    /// The labels that come of adding a script to a thread's.
    with_script: FxHashMap<(LabelsId, Rc<str>), LabelsId>,
    /// The thread's own labels for each of those.
    without_script: FxHashMap<LabelsId, LabelsId>,
    samples: u64,
    /// Once this is full, the profile takes no new frames, stacks, threads or processes.
    quota: Quota,
    has_truncated_stack: bool,
}

struct ProcessHandles {
    labels: LabelsId,
    threads: PerThread<ThreadLabels>,
    last_stacks: FxHashMap<u64, Interned>,
    /// Every prefix of the last stack that was interned, from the outermost frame on.
    path: Vec<Interned>,
}

#[derive(Default)]
struct ThreadLabels {
    /// The name, the state and the remote address that `labels` were made from.
    labelled_as: Option<(Rc<str>, &'static str, Option<SocketAddr>)>,
    labels: LabelsId,
}

/// A stack, and its handle in the profile.
#[derive(Default)]
struct Interned {
    stack: Stack,
    id: StackId,
}

impl ProfileBuilder {
    pub fn new(profile: Profile) -> Self {
        Self::within(profile, Quota::up_to(u64::MAX))
    }

    fn within(profile: Profile, quota: Quota) -> Self {
        Self { tables: Tables::new(profile, quota), processes: FxHashMap::default() }
    }

    /// Bounds the profile from now on, and that of each later segment.
    pub fn set_quota(&mut self, quota: Quota) {
        self.tables.quota = quota;
    }

    /// Notes that the profile begins now.
    pub fn begin(&mut self) {
        self.tables.profile.start_unix_nanos = podspy_profile::unix_nanos_now();
    }

    /// Starts an empty profile, in which no earlier handle is valid.
    pub fn begin_segment(&mut self) {
        *self = Self::within(self.tables.profile.empty_like(), self.tables.quota.renewed());
        self.begin();
    }

    /// Changes the time between samples that the profile states, if it states one.
    pub fn set_period(&mut self, period: Duration) {
        if let Some((_, nanos)) = &mut self.tables.profile.period {
            *nanos = period.as_nanos() as i64;
        }
    }

    /// A writer for one sample of a process.
    pub fn process<'a>(&'a mut self, identity: Identity, target: &'a Target, sample: &Sample) -> ProcessWriter<'a> {
        let handles = self.processes.entry(identity).or_insert_with(|| {
            let labels = self.tables.intern_process_labels(target);
            ProcessHandles {
                labels,
                threads: PerThread::default(),
                last_stacks: FxHashMap::default(),
                path: Vec::new(),
            }
        });
        handles.threads.prune(sample);
        // A sample does not say which threads have ended, and one that is still there only loses a short cut.
        let stacks = sample.threads.len() + sample.groups.len();
        if stacks > 0 && handles.last_stacks.len() > 2 * stacks + SPARE_LAST_STACKS {
            handles.last_stacks.clear();
        }
        ProcessWriter { tables: &mut self.tables, handles, target }
    }

    pub fn forget(&mut self, identity: Identity) {
        self.processes.remove(&identity);
    }

    /// Adds to the totals of `[between samples]`, without counting a sample. The values may be negative.
    pub fn adjust_unsampled(&mut self, labels: LabelsId, values: &[i64]) {
        let stack = self.tables.intern_marker(StackId::default(), BETWEEN_SAMPLES);
        self.tables.profile.add(stack, labels, values);
    }

    /// See [`Profile::rescale`]. A thread has one clock for all its scripts, so `factor` gets labels without those.
    pub fn rescale(&mut self, factor: impl Fn(LabelsId) -> f64) {
        let Tables { profile, without_script, .. } = &mut self.tables;
        profile.rescale(|labels| factor(without_script.get(&labels).copied().unwrap_or(labels)));
    }

    /// The profile so far. More samples may be added afterwards.
    pub fn finish(&mut self, duration: Duration, comments: Vec<String>) -> &Profile {
        self.tables.profile.duration_nanos = duration.as_nanos() as i64;
        self.tables.profile.comments = comments;
        self.tables.profile.sort_timeline();
        &self.tables.profile
    }

    /// The name and the file of each frame in the profile.
    pub fn functions(&self) -> impl Iterator<Item = (&str, &str)> {
        let profile = &self.tables.profile;
        profile.frames().map(|frame| (profile.string(frame.name), profile.string(frame.file)))
    }

    pub fn memory_bytes(&self) -> u64 {
        self.tables.profile.memory_bytes()
    }

    pub fn samples(&self) -> u64 {
        self.tables.samples
    }

    pub fn is_full(&self) -> bool {
        self.tables.quota.is_full()
    }

    pub fn has_dropped_timeline(&self) -> bool {
        self.tables.profile.timeline().is_dropped()
    }

    pub fn has_truncated_stack(&self) -> bool {
        self.tables.has_truncated_stack
    }
}

/// Adds the stacks of one process to the profile.
pub struct ProcessWriter<'a> {
    tables: &'a mut Tables,
    handles: &'a mut ProcessHandles,
    target: &'a Target,
}

impl ProcessWriter<'_> {
    /// The labels of the process as a whole.
    pub fn labels(&self) -> LabelsId {
        self.handles.labels
    }

    /// The labels of a thread. An empty `state` gives no label for that, nor for what it waits for.
    pub fn thread_labels(&mut self, thread: &Thread, state: &'static str) -> LabelsId {
        if self.tables.quota.is_full() && !self.handles.threads.knows(thread) {
            return self.handles.labels;
        }
        let handles = self.handles.threads.of(thread);
        let remote = thread.remote.filter(|_| !state.is_empty());
        let is_current = handles.labelled_as.as_ref().is_some_and(|(name, old_state, old_remote)| {
            *name == thread.name && *old_state == state && *old_remote == remote
        });
        if !is_current {
            handles.labels =
                self.tables.intern_thread_labels(self.target, thread, state).unwrap_or(self.handles.labels);
            handles.labelled_as = Some((thread.name.clone(), state, remote));
        }
        handles.labels
    }

    /// The same labels and a number, if the profile has room for them.
    pub fn with_number(&mut self, labels: LabelsId, key: &str, value: i64) -> LabelsId {
        let profile = &mut self.tables.profile;
        if !self.tables.quota.admits(profile) {
            return labels;
        }
        let mut longer = profile.labels(labels).to_vec();
        longer.push(profile.number_label(key, value));
        profile.intern_labels(longer)
    }

    /// Counts one sample of the thread's stack, if it has one. `elapsed` is the time since the profile began.
    pub fn add(&mut self, thread: &Thread, labels: LabelsId, elapsed: Duration, values: &[i64]) {
        let Some(stack) = &thread.stack else { return };
        let last = self.handles.last_stacks.entry(thread.id).or_default();
        if !stack.ptr_eq(&last.stack) {
            *last = Interned { stack: stack.clone(), id: self.tables.intern_stack(stack, &mut self.handles.path) };
        }
        let labels = thread.script.as_ref().map_or(labels, |script| self.tables.add_script(labels, script));
        self.tables.add(last.id, labels, elapsed, values);
    }

    /// Counts one sample of a stack that was unwound. Such a stack is not truncated for its number of frames.
    pub fn add_unwound(&mut self, stack: &Stack, labels: LabelsId, elapsed: Duration, values: &[i64]) {
        let had_truncated_stack = self.tables.has_truncated_stack;
        let id = self.tables.intern_stack(stack, &mut self.handles.path);
        self.tables.has_truncated_stack = had_truncated_stack;
        self.tables.add(id, labels, elapsed, values);
    }

    /// Adds to a stack of one marker, without counting a sample. It has no `tid`, so it is not scaled with the thread.
    pub fn add_by_thread_name(&mut self, thread: &Thread, marker: &str, values: &[i64]) {
        let stack = self.tables.intern_marker(StackId::default(), marker);
        let Tables { profile, quota, .. } = self.tables;
        let mut labels = self.handles.labels;
        if quota.admits(profile) {
            let mut longer = profile.labels(labels).to_vec();
            longer.push(profile.text_label("thread", &thread.name));
            labels = profile.intern_labels(longer);
        }
        let stack = quota.stack_for_row(profile, stack, labels);
        profile.add(stack, labels, values);
    }

    /// Counts one sample of the group's stack, under its state. A wait for a CPU becomes the last frame.
    pub fn add_group(&mut self, group: &Group, elapsed: Duration, values: &[i64]) {
        let last = self.handles.last_stacks.entry(group.id).or_default();
        if !group.stack.ptr_eq(&last.stack) {
            let id = self.tables.intern_stack(&group.stack, &mut self.handles.path);
            *last = Interned { stack: group.stack.clone(), id };
        }
        let mut stack = last.id;
        if group.waits_for_cpu {
            let wait = Frame::marker(&format!("[{}]", State::WaitingForCpu.label()));
            stack = self.tables.intern_call(stack, &wait).unwrap_or(stack);
        }
        // A runtime has only a few dozen states, so even a full profile takes them.
        let profile = &mut self.tables.profile;
        let mut labels = profile.labels(self.handles.labels).to_vec();
        labels.push(profile.text_label("state", &group.state));
        let labels = profile.intern_labels(labels);
        self.tables.add(stack, labels, elapsed, values);
    }

    /// Counts each task of the group as a sample.
    pub fn add_tasks(&mut self, group: &TaskGroup) {
        let stack = self.tables.intern_stack(&group.stack, &mut self.handles.path);
        let Tables { profile, quota, samples, .. } = self.tables;
        let mut labels = self.handles.labels;
        if let Some(thread) = group.thread.as_ref().filter(|_| quota.admits(profile)) {
            let mut longer = profile.labels(labels).to_vec();
            longer.push(profile.text_label("thread", thread));
            labels = profile.intern_labels(longer);
        }
        let stack = quota.stack_for_row(profile, stack, labels);
        profile.add(stack, labels, &[group.count.cast_signed()]);
        *samples += group.count;
    }

    /// Counts one sample that no code can be blamed for.
    pub fn add_unsampled(&mut self, elapsed: Duration, values: &[i64]) {
        let stack = self.tables.intern_marker(StackId::default(), BETWEEN_SAMPLES);
        self.tables.add(stack, self.handles.labels, elapsed, values);
    }
}

impl Tables {
    fn new(profile: Profile, quota: Quota) -> Self {
        Self {
            profile,
            addressed_frames: FxHashMap::default(),
            with_script: FxHashMap::default(),
            without_script: FxHashMap::default(),
            samples: 0,
            quota,
            has_truncated_stack: false,
        }
    }

    /// The same labels and the script, if the profile has room for them.
    fn add_script(&mut self, labels: LabelsId, script: &Rc<str>) -> LabelsId {
        let key = (labels, script.clone());
        if let Some(&known) = self.with_script.get(&key) {
            return known;
        }
        if !self.quota.admits(&mut self.profile) {
            return labels;
        }
        let mut longer = self.profile.labels(labels).to_vec();
        longer.push(self.profile.text_label("script", script));
        let longer = self.profile.intern_labels(longer);
        self.with_script.insert(key, longer);
        self.without_script.insert(longer, labels);
        longer
    }

    fn add(&mut self, stack: StackId, labels: LabelsId, elapsed: Duration, values: &[i64]) {
        let stack = self.quota.stack_for_row(&mut self.profile, stack, labels);
        self.quota.prepare_timeline(&mut self.profile);
        self.profile.add_at(elapsed.as_micros() as u64, stack, labels, values);
        self.samples += 1;
    }

    /// Takes the second and third short cuts of the module's overview, and leaves `stack` on the path.
    fn intern_stack(&mut self, stack: &Stack, path: &mut Vec<Interned>) -> StackId {
        let mut id = StackId::default();
        let mut new_prefixes = Vec::new();
        let mut prefix = stack;
        while let Some(call) = prefix.innermost() {
            if let Some(known) = path.get(prefix.depth() - 1).filter(|known| known.stack.ptr_eq(prefix)) {
                id = known.id;
                break;
            }
            new_prefixes.push((prefix, &call.frame));
            prefix = &call.callers;
        }

        for (prefix, frame) in new_prefixes.into_iter().rev() {
            let index = prefix.depth() - 1;
            if let Some(known) = path.get_mut(index)
                && known.stack.innermost().is_some_and(|call| call.frame.is_same(frame))
            {
                known.stack = prefix.clone();
                id = known.id;
                continue;
            }
            // The rest of the path was under another caller.
            path.truncate(index);
            self.has_truncated_stack |= index == 0 && &*frame.name == TRUNCATED;
            match self.intern_call(id, frame) {
                Some(call) => id = call,
                None => return self.quota.overflow_under(&mut self.profile, id),
            }
            path.push(Interned { stack: prefix.clone(), id });
        }
        id
    }

    /// Returns `None` if the call is new and the profile is full.
    fn intern_call(&mut self, callers: StackId, frame: &Frame) -> Option<StackId> {
        if !self.quota.admits(&mut self.profile) {
            let id = match frame.address {
                None => self.profile.find_frame(&frame.name, &frame.file, frame.line)?,
                Some(_) => *self.addressed_frames.get(frame)?,
            };
            return self.profile.find_call(callers, id);
        }
        let id = match &frame.address {
            None => self.profile.intern_named_frame(&frame.name, &frame.file, frame.line),
            Some(address) => self.intern_addressed_frame(frame, address),
        };
        Some(self.profile.intern_call(callers, id))
    }

    fn intern_addressed_frame(&mut self, frame: &Frame, address: &Address) -> FrameId {
        if let Some(&id) = self.addressed_frames.get(frame) {
            return id;
        }
        let profile = &mut self.profile;
        let mapping = address.mapping.as_deref().map(|mapping| {
            let mapping = podspy_profile::Mapping {
                file: profile.intern(&mapping.path),
                build_id: profile.intern(&mapping.build_id),
                start: mapping.span.start,
                limit: mapping.span.end,
                offset: mapping.file_offset,
            };
            profile.intern_mapping(mapping)
        });
        let source = podspy_profile::Frame {
            name: profile.intern(&frame.name),
            file: profile.intern(&frame.file),
            line: frame.line,
        };
        let id = profile.intern_frame_at(source, podspy_profile::Address { value: address.value, mapping });
        self.addressed_frames.insert(frame.clone(), id);
        id
    }

    fn intern_marker(&mut self, callers: StackId, name: &str) -> StackId {
        let frame = self.profile.intern_named_frame(name, "", 0);
        self.profile.intern_call(callers, frame)
    }

    /// A full profile counts all new processes of a container as one.
    fn intern_process_labels(&mut self, target: &Target) -> LabelsId {
        let labels = if self.quota.admits(&mut self.profile) {
            labels_of(target, &mut self.profile)
        } else {
            Vec::from_iter(container_label(target, &mut self.profile))
        };
        self.profile.intern_labels(labels)
    }

    /// Returns `None` if the thread is not known, or the profile is full and lacks these labels.
    fn intern_thread_labels(&mut self, target: &Target, thread: &Thread, state: &str) -> Option<LabelsId> {
        let profile = &mut self.profile;
        let has_room = self.quota.admits(profile);
        if thread.id == Thread::UNKNOWN_ID || (!has_room && profile.find_string(&thread.name).is_none()) {
            return None;
        }
        let mut labels = labels_of(target, profile);
        // A larger id is an address, which means nothing to a reader.
        if let Ok(tid) = u32::try_from(thread.id) {
            labels.push(profile.number_label("tid", tid.into()));
        }
        labels.push(profile.text_label("thread", &thread.name));
        if !state.is_empty() {
            labels.push(profile.text_label("state", state));
            let remote = thread.remote.map(|address| address.to_string());
            let remote = remote.filter(|address| has_room || profile.find_string(address).is_some());
            labels.extend(remote.map(|address| profile.text_label("remote", &address)));
        }
        if has_room { Some(profile.intern_labels(labels)) } else { profile.find_labels(labels) }
    }
}

/// The labels that say which process a sample is of.
pub fn labels_of(target: &Target, profile: &mut Profile) -> Vec<Label> {
    let container = container_label(target, profile);
    let mut labels = vec![profile.number_label("pid", target.pid.into())];
    labels.extend(container);
    labels
}

fn container_label(target: &Target, profile: &mut Profile) -> Option<Label> {
    target.container.as_ref().map(|name| profile.text_label("container", name))
}
