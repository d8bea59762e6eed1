//! Notices when many stacks change too fast to be read, which moves their time to other code.

use podspy_api::{Code, Problem};

/// The share is judged over this many stacks of running threads at a time.
const WINDOW: u32 = 200;
const MAX_UNNOTED_SHARE: f64 = 0.15;

#[derive(Default)]
pub struct Blur {
    stacks: u32,
    blurred: u32,
    note: Option<Problem>,
    /// The note is given only with a sample that it is about, so that it does not outlast the work.
    has_counted_in_sample: bool,
}

impl Blur {
    pub fn begin_sample(&mut self) {
        self.has_counted_in_sample = false;
    }

    pub fn count(&mut self, is_blurred: bool) {
        self.has_counted_in_sample = true;
        self.stacks += 1;
        self.blurred += u32::from(is_blurred);
        // The verdict need not wait for the end of the window once that cannot change it.
        let is_notable = f64::from(self.blurred) > f64::from(WINDOW) * MAX_UNNOTED_SHARE;
        if self.stacks < WINDOW && !is_notable {
            return;
        }
        let message = "many of this Python's calls or coroutine steps were over in the few microseconds that it takes to \
                       read a stack. Some of their time counts as that of their caller or of the event loop, so do not \
                       take that code's own time for true.";
        self.note = is_notable.then(|| Problem::new(Code::Approximate, message));
        (self.stacks, self.blurred) = (0, 0);
    }

    pub fn notes(&self) -> &[Problem] {
        if self.has_counted_in_sample { self.note.as_slice() } else { &[] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_note_comes_within_a_short_capture_and_ends_with_the_work() {
        let mut blur = Blur::default();
        (0..100).for_each(|number| blur.count(number % 2 == 0));
        assert_eq!(blur.notes().len(), 1);
        blur.begin_sample();
        assert_eq!(blur.notes(), []);
    }
}
