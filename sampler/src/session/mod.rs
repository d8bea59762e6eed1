//! The one sampler that all captures share. It follows processes as they come and go, and keeps to its budget.
//!
//! Its caller runs [`Session::step`] in a loop. A step searches for new processes if that is due, samples each process
//! once for all the recordings that are due, and hands over whatever is ready.

mod attachments;
mod discovery;
mod shortage;
mod throttle;

use std::time::{Duration, Instant};

use podspy_api::{CaptureId, Settings};
use podspy_profile::{Profile, Quota, ValueType};

use self::attachments::Attachments;
use self::discovery::Discovery;
use self::shortage::{Relief, Shortage};
use self::throttle::Throttle;
use crate::heap;
use crate::os::{scheduler, wake};
use crate::plan::{Assignment, Plan};
use crate::recording::{Delivery, Recording, Report, Span};
use crate::sample::SampleRequest;

const DEFAULT_SEGMENT: Duration = Duration::from_secs(10);
/// With more threads than this, the state that each recording keeps for them can exhaust memory within one tick.
const MANY_THREADS: usize = 256;
/// Each gap between samples varies by up to this share of the period. At even gaps, a program that repeats in step
/// with the sampler would be seen at the same few points of its round.
const MAX_JITTER: f64 = 0.3;

/// What the sampler may use for all its captures together.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    pub cores: f64,
    /// One profile may take two fifths of this, which leaves a worker with as much memory the room to draw it. The
    /// session as a whole keeps within the process's own limit on data.
    pub memory_bytes: u64,
}

/// A capture's result, or a checkpoint of it that is worth saving in case the sampler dies.
pub struct Progress<'a> {
    pub id: CaptureId,
    pub is_final: bool,
    /// Whether the profile is one piece of history, after which the next begins empty.
    pub is_segment: bool,
    pub report: Report,
    pub profile: &'a Profile,
}

pub struct Session {
    budget: Budget,
    recordings: Vec<Recording>,
    /// The captures that there was no memory for. The next step says so.
    refused: Vec<CaptureId>,
    attachments: Attachments,
    discovery: Discovery,
    shortage: Shortage,
    throttle: Throttle,
    random: fastrand::Rng,
}

impl Session {
    pub fn new(budget: Budget) -> Self {
        scheduler::ask_to_wake_promptly();
        Self {
            budget,
            recordings: Vec::new(),
            refused: Vec::new(),
            attachments: Attachments::default(),
            discovery: Discovery::new(),
            shortage: Shortage::default(),
            throttle: Throttle::new(budget.cores),
            random: fastrand::Rng::new(),
        }
    }

    /// Takes up a new budget, and the process's new limit on data. A running capture keeps the bound on its profile.
    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
        self.throttle.set_cores(budget.cores);
        heap::refresh_limit();
    }

    /// Starts a capture of the plan's sampled processes, and of any others that it wants and that are found later.
    ///
    /// The plan's processes are taken as they are, and are not inspected or selected again.
    pub fn start_planned(&mut self, id: CaptureId, settings: Settings, plan: Plan) {
        if !self.recordings.is_empty() && heap::is_low() {
            self.refused.push(id);
        } else {
            self.start_recording(id, settings, Span::Capture, plan);
        }
    }

    /// Starts a capture without a plan, which finds all of its processes itself.
    pub fn start(&mut self, id: CaptureId, settings: Settings) {
        self.start_planned(id, settings, Plan::default());
    }

    /// Samples until it is stopped, and delivers one `segment` at a time. The settings' duration does not count.
    pub fn start_history(&mut self, id: CaptureId, settings: Settings, segment: Duration) {
        self.start_recording(id, settings, Span::History { segment }, Plan::default());
    }

    /// Starts history with segments of ten seconds.
    pub fn start_rolling(&mut self, id: CaptureId, settings: Settings) {
        self.start_history(id, settings, DEFAULT_SEGMENT);
    }

    /// Ends history's current segment at the next step.
    pub fn cut(&mut self, id: CaptureId) {
        for recording in self.recordings.iter_mut().filter(|recording| recording.id() == id) {
            recording.cut_segment(Instant::now());
        }
    }

    /// Ends history's current segment at the next step, and takes `rate` samples a second from then on.
    pub fn set_rate(&mut self, id: CaptureId, rate: u32) {
        for recording in self.recordings.iter_mut().filter(|recording| recording.id() == id) {
            recording.set_rate(rate, Instant::now());
        }
    }

    /// Has history sample the processes that did not answer when they were asked, until a later call leaves them out.
    pub fn set_fallbacks(&mut self, id: CaptureId, fallbacks: &[Assignment]) {
        for recording in self.recordings.iter_mut().filter(|recording| recording.id() == id) {
            self.attachments.enrol_fallbacks(fallbacks, recording);
        }
    }

    /// Ends the capture at the next step, with what it has.
    pub fn stop(&mut self, id: CaptureId) {
        for recording in self.recordings.iter_mut().filter(|recording| recording.id() == id) {
            recording.stop();
        }
    }

    /// How many stacks a running capture, or history's current segment, has recorded so far.
    pub fn samples(&self, id: CaptureId) -> Option<u64> {
        self.recordings.iter().find(|recording| recording.id() == id).map(Recording::samples)
    }

    /// Does what is due, and returns when to call again, or `None` if no capture is running.
    pub fn step(&mut self, deliver: impl FnMut(Progress<'_>)) -> Option<Instant> {
        wake::begin_step();
        if self.discovery.is_due(&self.recordings) {
            self.discovery.search(&mut self.recordings, &mut self.attachments);
        }
        let now = Instant::now();
        let attached_before = self.attachments.len();
        self.tick(now);
        if self.attachments.len() < attached_before {
            // A process has gone, and its successor may be there already.
            self.discovery.search(&mut self.recordings, &mut self.attachments);
        }
        self.hand_over(now, deliver);
        self.attachments.retain(|member, _| self.recordings.iter().any(|recording| recording.has_member(member)));
        let affordable_at = now + self.throttle.pause_after_step(now);
        let due = self.recordings.iter().map(Recording::due).min()?;
        let due = self.discovery.latest_step().map_or(due, |latest| due.min(latest)).max(affordable_at);
        wake::end_step(due);
        Some(due)
    }

    fn start_recording(&mut self, id: CaptureId, settings: Settings, span: Span, plan: Plan) {
        self.throttle.exempt_next_step();
        let mut recording = Recording::new(id, settings, span, Instant::now());
        recording.set_quota(Quota::new(self.budget.memory_bytes / 5 * 2, heap::can_spare));
        self.attachments.enrol_planned(plan, &mut recording);
        self.recordings.push(recording);
        self.discovery.search_soon();
    }

    /// Samples each process once for all the recordings that are due, and detaches from those that fail.
    fn tick(&mut self, now: Instant) {
        let stretch = 1.0 + MAX_JITTER * (2.0 * self.random.f64() - 1.0);
        let is_due: Vec<_> = self.recordings.iter_mut().map(|recording| recording.begin_tick(now, stretch)).collect();
        let mut attached = self.attachments.len();
        let mut awaits_memory = false;
        self.attachments.retain(|member, process| {
            if awaits_memory {
                return true;
            }
            let due = self
                .recordings
                .iter_mut()
                .zip(&is_due)
                .filter(|(recording, is_due)| **is_due && recording.has_member(member));
            let requests = due.map(|(recording, _)| recording.request(member.identity, now));
            let Some(request) = requests.reduce(SampleRequest::merge) else { return true };
            if process.gives_batches() {
                let served = self.recordings.iter().filter(|recording| recording.has_member(member));
                process.set_rate(served.map(|recording| recording.settings().rate()).max().unwrap_or(1));
            }
            let outcome = process.sample(request).and_then(|sample| {
                for (recording, &is_due) in self.recordings.iter_mut().zip(&is_due) {
                    // A batch is read only once, so a recording cannot wait for its own tick.
                    let takes_it = is_due || (sample.batch.is_some() && recording.knows(member.identity));
                    if takes_it && recording.has_member(member) {
                        let has_many_threads = sample.threads.len() > MANY_THREADS;
                        let is_first = !recording.knows(member.identity);
                        if has_many_threads && is_first && !shortage::admits(recording, sample.threads.len()) {
                            continue;
                        }
                        recording.add_notes(process.platform_note.as_slice());
                        recording.add_notes(process.notes());
                        recording.look_beyond_threads(process, &sample, now);
                        recording.add(member.identity, &process.target, &sample, now);
                        if has_many_threads && heap::is_exhausted() {
                            break;
                        }
                    }
                }
                // Most samples of growth, and of idle processes, read no stack and must stay cheap.
                if sample.threads.is_empty() && sample.groups.is_empty() {
                    return Ok(());
                }
                match self.shortage.relieve(&mut self.recordings, attached) {
                    Relief::NotNeeded => {}
                    Relief::EndedCapture => awaits_memory = true,
                    Relief::DetachProcess => return Err(shortage::left_out(&process.target)),
                }
                Ok(())
            });
            let Err(problem) = outcome else { return true };
            attached -= 1;
            // A process that has exited or called `exec` cannot be read either, but that is no fault.
            let problem = if member.identity.is_current() { Some(&problem) } else { None };
            for recording in self.recordings.iter_mut().filter(|recording| recording.has_member(member)) {
                recording.remove(member, problem, now);
            }
            false
        });
    }

    /// Delivers the checkpoints, segments and results that are due, and drops the recordings that have ended.
    fn hand_over(&mut self, now: Instant, mut deliver: impl FnMut(Progress<'_>)) {
        for id in self.refused.drain(..) {
            let profile = &Profile::new(vec![ValueType::default()]);
            deliver(Progress { id, is_final: true, is_segment: false, report: shortage::refusal(), profile });
        }
        self.recordings.retain_mut(|recording| {
            let Some(delivery) = recording.take_delivery(now) else { return true };
            let id = recording.id();
            let is_final = delivery == Delivery::Final;
            let is_segment = delivery == Delivery::Segment;
            let (mut report, profile) = recording.result(now);
            shortage::explain(&mut report);
            deliver(Progress { id, is_final, is_segment, report, profile });
            if is_segment {
                recording.begin_segment(now);
            }
            !is_final
        });
    }
}
