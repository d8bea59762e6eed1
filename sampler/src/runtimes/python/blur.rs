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
}

impl Blur {
    pub fn count(&mut self, is_blurred: bool) {
        self.stacks += 1;
        self.blurred += u32::from(is_blurred);
        if self.stacks < WINDOW {
            return;
        }
        let message = "many of this Python's calls or coroutine steps were over in the few microseconds that it takes to \
                       read a stack. Some of their time counts as that of their caller or of the event loop, so do not \
                       take that code's own time for true.";
        let is_notable = f64::from(self.blurred) > f64::from(WINDOW) * MAX_UNNOTED_SHARE;
        *self = Self { note: is_notable.then(|| Problem::new(Code::Approximate, message)), ..Self::default() };
    }

    pub fn notes(&self) -> &[Problem] {
        self.note.as_slice()
    }
}
