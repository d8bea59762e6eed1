//! Shows how far a capture has come.

use std::cell::RefCell;
use std::time::Duration;

use podspy_api::Settings;
use tokio::time::{Instant, sleep};

use crate::terminal::{Bar, say};

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

pub struct Progress {
    /// What is being captured, such as a kind.
    subject: String,
    duration: Option<Duration>,
    /// When each source began to sample.
    starts: RefCell<Vec<Instant>>,
}

impl Progress {
    pub fn new(settings: &Settings) -> Self {
        Self::of(settings.kind.name(), settings.duration())
    }

    pub fn of(subject: &str, duration: Option<Duration>) -> Self {
        Self { subject: subject.to_owned(), duration, starts: RefCell::default() }
    }

    pub fn source_began(&self) {
        let mut starts = self.starts.borrow_mut();
        if starts.is_empty()
            && let Some(duration) = self.duration
        {
            say(format!("Capturing {} for {}.", self.subject, humantime::format_duration(duration)));
        }
        starts.push(Instant::now());
    }

    /// Draws a bar until `work` is done. It is full when this many `sources` have sampled for the whole duration.
    pub async fn show_during<T>(&self, sources: usize, work: impl Future<Output = T>) -> T {
        let bar = Bar::begin();
        let drawing = async {
            loop {
                self.draw(&bar, sources as u32);
                sleep(REDRAW_INTERVAL).await;
            }
        };
        tokio::select! {
            outcome = work => outcome,
            never = drawing => never,
        }
    }

    fn draw(&self, bar: &Bar, sources: u32) {
        let each = self.duration.unwrap_or_default();
        let done: Duration = self.starts.borrow().iter().map(|began| began.elapsed().min(each)).sum();
        let first_start = self.starts.borrow().first().copied();
        let message = if let Some(began) = first_start.filter(|_| done >= each * sources) {
            // A walk of the heap has no set length.
            format!("{} {}s", self.subject, began.elapsed().as_secs())
        } else if done.is_zero() {
            "connecting".to_owned()
        } else {
            format!("{} {}s of {}s", self.subject, (done / sources).as_secs(), each.as_secs())
        };
        bar.show(done, each * sources, message);
    }
}
