//! Names a goroutine's state as Go's own dump does. The numbers of the wait reasons change with each release.

use std::rc::Rc;

use podspy_api::text::one_line;

use super::header::Status;
use crate::native::pclntab::{Function, Pages, Table};
use crate::os::memory::Fields;

/// The reason with the number 1, in every release.
const FIRST_REASON: &str = "GC assist marking";
const MAX_REASONS: u64 = 128;
const MAX_REASON_BYTES: u64 = 64;

pub struct States {
    /// The wait reasons from 1 on. Other strings may follow the last, but no goroutine has their numbers.
    reasons: Vec<Rc<str>>,
    runnable: Rc<str>,
    running: Rc<str>,
    syscall: Rc<str>,
    waiting: Rc<str>,
}

impl States {
    /// Finds the array `waitReasonStrings`, which one of `users` refers to.
    pub fn find<'a>(table: &mut Table, pages: &mut Pages, users: impl Iterator<Item = &'a Function>) -> Option<Self> {
        let mut candidates = users.flat_map(|function| table.references(function, None));
        let array = candidates.find(|&array| reason(pages, array, 1).as_deref() == Some(FIRST_REASON))?;
        let reasons = (1..MAX_REASONS).map_while(|number| reason(pages, array, number)).map(Rc::from).collect();
        let [runnable, running, syscall, waiting] = ["runnable", "running", "syscall", "waiting"].map(Rc::from);
        Some(Self { reasons, runnable, running, syscall, waiting })
    }

    pub fn name(&self, status: Status) -> &Rc<str> {
        match status {
            Status::Runnable => &self.runnable,
            Status::Running => &self.running,
            Status::Syscall => &self.syscall,
            Status::Free | Status::Waiting(0) => &self.waiting,
            Status::Waiting(reason) => self.reasons.get(usize::from(reason) - 1).unwrap_or(&self.waiting),
        }
    }
}

fn reason(pages: &mut Pages, array: u64, number: u64) -> Option<String> {
    let string: [u8; 16] = pages.array(array.checked_add(16 * number)?)?;
    let length = Some(string.word(8)).filter(|length| (1..=MAX_REASON_BYTES).contains(length))?;
    let text = String::from_utf8(pages.bytes(string.word(0), length as usize)?).ok()?;
    Some(one_line(&text, MAX_REASON_BYTES as usize))
}
