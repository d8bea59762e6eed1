//! Drives a session as the sidecar's worker does.

use std::time::Instant;

use podspy_api::CaptureId;
use podspy_profile::{Profile, Sample};
use podspy_sampler::{Budget, Report, Session};

const ROOMY: Budget = Budget { cores: 1.0, memory_bytes: 1 << 28 };

pub struct Sampling {
    session: Session,
    ids: Vec<CaptureId>,
    /// The latest checkpoint or result of each capture.
    pub captures: Vec<Option<Captured>>,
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

impl Sampling {
    pub fn start(settings: &[String]) -> Self {
        Self::within(ROOMY, settings)
    }

    /// Returns once each capture has had its first look.
    pub fn within(budget: Budget, settings: &[String]) -> Self {
        let mut session = Session::new(budget);
        let ids: Vec<CaptureId> = (0..settings.len()).map(|number| format!("{number:010}").parse().unwrap()).collect();
        ids.iter().zip(settings).for_each(|(&id, settings)| session.start(id, settings.parse().unwrap()));
        let mut sampling = Self { session, captures: ids.iter().map(|_| None).collect(), ids };
        sampling.step();
        sampling
    }

    /// Samples until `is_enough`, or until every capture has ended.
    pub fn until(&mut self, mut is_enough: impl FnMut(&Self) -> bool) {
        while !is_enough(self)
            && let Some(due) = self.step()
        {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    }

    /// Goes by samples and not by time, so that a busy machine only makes a test slower.
    pub fn until_samples(&mut self, least: u64) {
        self.until(|sampling| sampling.captures[0].as_ref().is_some_and(|captured| captured.report.samples >= least));
    }

    pub fn stop(mut self) -> Vec<Captured> {
        self.ids.iter().for_each(|&id| self.session.stop(id));
        self.finish()
    }

    pub fn finish(mut self) -> Vec<Captured> {
        self.until(|_| false);
        let captures: Vec<_> = self.captures.into_iter().map(Option::unwrap).collect();
        captures.iter().for_each(|captured| assert_eq!(captured.report.error, None, "{:#?}", captured.report));
        captures
    }

    fn step(&mut self) -> Option<Instant> {
        self.session.step(|progress| {
            let index = self.ids.iter().position(|&id| id == progress.id).unwrap();
            self.captures[index] = Some(Captured { report: progress.report, profile: progress.profile.clone() });
        })
    }
}

/// At least `samples` of a process.
pub fn sample(pid: u32, settings: &str, samples: u64) -> Captured {
    let mut sampling = Sampling::start(&[format!("pid={pid},{settings},duration=60s")]);
    sampling.until_samples(samples);
    sampling.stop().remove(0)
}

impl Captured {
    /// Outermost first.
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

    /// The weight of the stacks that hold a method of this name, in whichever class.
    pub fn under(&self, method: &str) -> f64 {
        let holds_it = |sample: &Sample<'_>| {
            self.frames(*sample)
                .iter()
                .any(|frame| frame.name.rsplit(['#', '.']).next() == Some(method) && !frame.name.starts_with("block"))
        };
        self.profile.samples().filter(holds_it).map(|sample| sample.values[self.profile.default_column()] as f64).sum()
    }
}
