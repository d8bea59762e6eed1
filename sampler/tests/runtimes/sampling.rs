//! Drives a session as the sidecar's worker does.

use std::time::{Duration, Instant};

use podspy_api::{CaptureId, Code, Kind, Problem, Settings};
use podspy_profile::{Profile, Sample};
use podspy_sampler::{Budget, Report, Session};

use crate::program::cpu_seconds;

pub const ROOMY: Budget = Budget { cores: 1.0, memory_bytes: 1 << 28 };
/// A test samples until it has enough, which takes a few seconds. It fails if this much time does not suffice.
const TIME_LIMIT: Duration = Duration::from_secs(240);

/// One or more captures of a process. The first decides when there are enough samples.
pub struct Sampling {
    pub session: Session,
    /// The latest checkpoint, segment or result of each capture.
    captures: Vec<Option<Captured>>,
}

pub struct Captured {
    pub report: Report,
    pub profile: Profile,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub name: String,
    pub file: String,
    pub line: u32,
}

impl Frame {
    /// Whether it is of a function that is written in C.
    pub fn is_c(&self) -> bool {
        self.file.is_empty() && !self.name.starts_with('[')
    }
}

/// The id of a test's capture with this number.
pub fn capture_id(number: usize) -> CaptureId {
    format!("{number:010}").parse().unwrap()
}

/// Settings that name the process, and that last until the time limit unless they are for a snapshot.
pub fn settings_for(pid: u32, text: &str) -> Settings {
    let mut settings: Settings = text.parse().unwrap();
    settings.pid = Some(pid);
    if !settings.kind.is_snapshot() {
        settings.seconds = Some(TIME_LIMIT.as_secs_f64());
    }
    settings
}

impl Sampling {
    pub fn start(pid: u32, settings: &str) -> Self {
        Self::start_all(ROOMY, pid, &[settings])
    }

    pub fn start_all(budget: Budget, pid: u32, settings: &[&str]) -> Self {
        let mut session = Session::new(budget);
        for (number, text) in settings.iter().enumerate() {
            session.start(capture_id(number), settings_for(pid, text));
        }
        Self::drive(session, settings.len())
    }

    /// Takes over a session with `count` captures, numbered from 0. Returns once each has had its first sample.
    pub fn drive(session: Session, count: usize) -> Self {
        let mut sampling = Self { session, captures: (0..count).map(|_| None).collect() };
        sampling.step();
        sampling
    }

    /// Samples until `is_enough`. Tests go by what they have and not by time, so a slow machine only makes them longer.
    #[track_caller]
    pub fn until(&mut self, mut is_enough: impl FnMut(&Self) -> bool) {
        let deadline = Instant::now() + TIME_LIMIT;
        while !is_enough(self) {
            let Some(due) = self.step().filter(|_| Instant::now() < deadline) else {
                let last = self.latest().map(|captured| (&captured.report, captured.text()));
                panic!("sampling ended before it had enough: {last:#?}");
            };
            sleep_until(due);
        }
    }

    #[track_caller]
    pub fn until_samples(&mut self, count: u64) {
        self.until(|sampling| sampling.has_samples(count));
    }

    /// For where all of a stall goes to one stack or to none, as in `wall` and `growth`. A quiet machine takes no longer.
    #[track_caller]
    pub fn until_samples_outweigh_stalls(&mut self, count: u64) {
        let began = Instant::now();
        let (mut last, mut longest_gap) = (began, Duration::ZERO);
        self.until(|sampling| {
            longest_gap = longest_gap.max(std::mem::replace(&mut last, Instant::now()).elapsed());
            sampling.has_samples(count) && began.elapsed() >= 50 * longest_gap
        });
    }

    fn has_samples(&self, count: u64) -> bool {
        self.session.samples(capture_id(0)).is_some_and(|samples| samples >= count)
    }

    /// Samples until a checkpoint of the first capture passes the test.
    #[track_caller]
    pub fn until_profile(&mut self, is_enough: impl Fn(&Captured) -> bool) {
        self.until(|sampling| sampling.latest().is_some_and(&is_enough));
    }

    /// What the first capture has delivered last.
    pub fn latest(&self) -> Option<&Captured> {
        self.captures[0].as_ref()
    }

    /// Takes what the first capture has delivered last, so that its next delivery can be told from it.
    pub fn take_latest(&mut self) -> Option<Captured> {
        self.captures[0].take()
    }

    /// Stops the captures, and returns the first.
    pub fn stop(self) -> Captured {
        self.stop_all().remove(0)
    }

    pub fn stop_all(mut self) -> Vec<Captured> {
        for number in 0..self.captures.len() {
            self.session.stop(capture_id(number));
        }
        self.finish_all()
    }

    /// Waits for the captures to end by themselves, and returns the first.
    pub fn finish(self) -> Captured {
        self.finish_all().remove(0)
    }

    /// Waits for the captures to end, and returns them even if they have failed.
    pub fn outcomes(mut self) -> Vec<Captured> {
        while let Some(due) = self.step() {
            sleep_until(due);
        }
        self.captures.into_iter().map(Option::unwrap).collect()
    }

    fn finish_all(self) -> Vec<Captured> {
        let captures = self.outcomes();
        for captured in &captures {
            assert_eq!(captured.report.error, None, "{:#?}", captured.report);
        }
        captures
    }

    fn step(&mut self) -> Option<Instant> {
        self.session.step(|progress| {
            let number = (0..self.captures.len()).find(|&number| capture_id(number) == progress.id).unwrap();
            self.captures[number] = Some(Captured { report: progress.report, profile: progress.profile.clone() });
        })
    }
}

fn sleep_until(due: Instant) {
    std::thread::sleep(due.saturating_duration_since(Instant::now()));
}

/// Takes at least `samples` of a process.
#[track_caller]
pub fn sample(pid: u32, settings: &str, samples: u64) -> Captured {
    let mut sampling = Sampling::start(pid, settings);
    let cpu_before = cpu_seconds(pid);
    sampling.until_samples(samples);
    // On a busy machine, a thread that is held up is sampled several times at one place, which tells no more than one
    // sample would. So the process must also have run for as long as that many samples stand for.
    let settings = settings_for(pid, settings);
    if settings.kind == Kind::Cpu {
        let needed_seconds = samples as f64 / f64::from(settings.rate());
        sampling.until(|_| cpu_seconds(pid) - cpu_before >= needed_seconds);
    }
    sampling.stop()
}

impl Captured {
    /// The sample's frames, outermost first.
    pub fn frames(&self, sample: Sample<'_>) -> Vec<Frame> {
        let text = |id| self.profile.string(id).to_owned();
        let frames = self.profile.walk(sample.stack).map(|id| self.profile.frame(id));
        let mut frames: Vec<_> =
            frames.map(|frame| Frame { name: text(frame.name), file: text(frame.file), line: frame.line }).collect();
        frames.reverse();
        frames
    }

    pub fn label(&self, sample: Sample<'_>, key: &str) -> Option<String> {
        self.profile
            .describe_labels(sample.labels)
            .iter()
            .find_map(|label| Some(label.strip_prefix(key)?.strip_prefix('=')?.to_owned()))
    }

    pub fn text(&self) -> String {
        let mut text = Vec::new();
        podspy_profile::Format::Text.write(&self.profile, &Default::default(), &mut text).unwrap();
        String::from_utf8(text).unwrap()
    }

    pub fn total(&self) -> f64 {
        self.profile.total(self.profile.default_column()) as f64
    }

    /// The weight of the stacks that name no code, such as `[between samples]`, `[no Python code]` or a native thread.
    pub fn unattributed(&self) -> f64 {
        let names_no_code = |sample: &Sample<'_>| self.frames(*sample).iter().all(|frame| frame.name.starts_with('['));
        self.profile
            .samples()
            .filter(names_no_code)
            .map(|sample| sample.values[self.profile.default_column()] as f64)
            .sum()
    }

    /// The notes about the target. Whether the rate was reduced depends on the machine, so that note is left out.
    pub fn notes_on_target(&self) -> Vec<Problem> {
        self.report.notes.iter().filter(|note| note.code != Code::RateReduced).cloned().collect()
    }

    /// How many times the sampler turned to the process.
    pub fn ticks(&self) -> f64 {
        self.report.quality.rate * self.report.quality.seconds
    }

    /// The weight of the stacks that hold a method of this name, in whichever class.
    pub fn under(&self, method: &str) -> f64 {
        let holds_it = |sample: &Sample<'_>| {
            self.frames(*sample).iter().any(|frame| {
                frame.name.rsplit(['#', '.', ':']).next() == Some(method) && !frame.name.starts_with("block")
            })
        };
        self.profile.samples().filter(holds_it).map(|sample| sample.values[self.profile.default_column()] as f64).sum()
    }
}
