//! When a recording samples, when it hands something over, and when it ends.
//!
//! A *tick* is one round in which the recording samples each of its processes.

use std::time::{Duration, Instant};

use podspy_api::Settings;

const FIRST_CHECKPOINT: Duration = Duration::from_secs(1);
const MAX_CHECKPOINT_GAP: Duration = Duration::from_secs(30);
/// History's thread dumps come a segment apart for each this many threads, so that their cost stays the same.
const THREADS_PER_DUMP_GAP: u64 = 50;
const MAX_DUMP_GAPS: u64 = 12;

/// For how long a recording runs.
#[derive(Clone, Copy)]
pub enum Span {
    /// For the duration in its settings.
    Capture,
    /// Until it is stopped, in segments of this length. For a snapshot, this is the shortest time between two.
    History { segment: Duration },
}

/// What a recording hands over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// A capture's profile so far, which is worth saving in case the sampler dies.
    Checkpoint,
    /// One piece of history.
    Segment,
    Final,
}

pub struct Schedule {
    end: End,
    is_snapshot: bool,
    is_stopped: bool,
    /// When the capture or the segment began.
    started: Instant,
    period: Duration,
    next_tick: Instant,
    last_tick: Option<Instant>,
    interval: Duration,
    ticks: u64,
}

enum End {
    Capture { duration: Duration, next_checkpoint: Duration },
    History { segment: Duration, segment_end: Instant },
}

impl Schedule {
    pub fn new(settings: &Settings, span: Span, period: Duration, now: Instant) -> Self {
        let is_snapshot = settings.kind.is_snapshot();
        let duration = if is_snapshot { Duration::ZERO } else { settings.duration().unwrap_or_default() };
        let end = match span {
            Span::Capture => End::Capture { duration, next_checkpoint: FIRST_CHECKPOINT },
            Span::History { segment } if is_snapshot => End::History { segment, segment_end: now },
            Span::History { segment } => End::History { segment, segment_end: now + segment },
        };
        Self {
            end,
            is_snapshot,
            is_stopped: false,
            started: now,
            period,
            next_tick: now,
            last_tick: None,
            interval: period,
            ticks: 0,
        }
    }

    pub fn is_history(&self) -> bool {
        matches!(self.end, End::History { .. })
    }

    /// Whether it is history's thread dumps. Each segment of those is one tick, at its end.
    pub fn is_series_of_dumps(&self) -> bool {
        self.is_snapshot && self.is_history()
    }

    /// How many ticks the capture or the segment has had.
    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    /// The time between the last two ticks.
    pub fn interval(&self) -> Duration {
        self.interval
    }

    pub fn elapsed(&self, now: Instant) -> Duration {
        now - self.started
    }

    pub fn due(&self) -> Instant {
        match self.end {
            End::History { segment_end, .. } if self.is_snapshot => segment_end,
            End::Capture { .. } | End::History { .. } => self.next_tick.min(self.deadline()),
        }
    }

    /// Like [`Self::due`], for a recording that needs no tick before `needed` unless it or its segment ends.
    pub fn due_from(&self, needed: Instant) -> Instant {
        let end = match self.end {
            End::Capture { duration, .. } => self.started + duration,
            End::History { segment_end, .. } => segment_end,
        };
        self.due().max(needed.min(end))
    }

    /// Returns whether a tick is taken now. If so, the next is `stretch` periods away.
    ///
    /// A tick that is due within half a period is taken early, so that overlapping captures share their samples.
    pub fn begin_tick(&mut self, now: Instant, stretch: f64) -> bool {
        if self.is_series_of_dumps() && now < self.due() {
            return false;
        }
        if self.ticks == 0 || self.is_series_of_dumps() {
            // Attaching does not count against the duration.
            self.started = now;
            self.next_tick = now;
        }
        let horizon = now + self.period / 2;
        if horizon < self.due() && !self.is_stopped {
            return false;
        }
        // Ticks that were missed are not made up for, because a burst of them would all see the same stack.
        let has_missed_ticks = now > self.next_tick + self.period;
        let planned = if has_missed_ticks { now } else { self.next_tick.min(horizon) };
        self.next_tick = planned + self.period.mul_f64(stretch);
        self.interval = self.last_tick.map_or(self.period, |last| now - last);
        self.last_tick = Some(now);
        self.ticks += 1;
        true
    }

    /// A new period takes effect at once.
    pub fn set_period(&mut self, period: Duration, now: Instant) {
        if period != self.period {
            self.period = period;
            self.next_tick = now + period;
        }
    }

    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    pub fn is_time_up(&self, now: Instant) -> bool {
        // The first tick only sets the baseline of a CPU or growth capture.
        now + self.period / 2 >= self.deadline() && (self.ticks > 1 || self.is_snapshot)
    }

    pub fn is_segment_over(&self, now: Instant) -> bool {
        matches!(self.end, End::History { segment_end, .. } if now >= segment_end)
    }

    /// Ends the segment with a tick of its own, so that it has the time since the last one too.
    pub fn cut_segment(&mut self, now: Instant) {
        if let End::History { segment_end, .. } = &mut self.end {
            *segment_end = now;
            self.next_tick = self.next_tick.min(now);
        }
    }

    /// The last tick of one segment counts as the first of the next. `samples` are those of the one that has ended.
    pub fn begin_segment(&mut self, now: Instant, samples: u64) {
        let gaps = if self.is_snapshot { samples.div_ceil(THREADS_PER_DUMP_GAP).clamp(1, MAX_DUMP_GAPS) } else { 1 };
        self.started = now;
        self.ticks = 1;
        if let End::History { segment, segment_end } = &mut self.end {
            *segment_end = now + *segment * gaps as u32;
        }
    }

    /// What a recording that goes on is to hand over now, if anything.
    pub fn take_interim_delivery(&mut self, now: Instant) -> Option<Delivery> {
        let elapsed = self.elapsed(now);
        match &mut self.end {
            End::Capture { next_checkpoint, .. } if elapsed >= *next_checkpoint => {
                // Saving costs more as the profile grows, so the gaps grow too.
                *next_checkpoint = elapsed + elapsed.min(MAX_CHECKPOINT_GAP);
                Some(Delivery::Checkpoint)
            }
            End::History { segment_end, .. } if now >= *segment_end => Some(Delivery::Segment),
            End::Capture { .. } | End::History { .. } => None,
        }
    }

    fn deadline(&self) -> Instant {
        match self.end {
            End::Capture { duration, .. } => self.started + duration,
            // History has no deadline, so any time after its next tick will do.
            End::History { .. } => self.next_tick + self.period,
        }
    }
}
