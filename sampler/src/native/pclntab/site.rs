//! All that the table says of one instruction: its function, the size of its frame, and its calls in the source.

use std::rc::Rc;

use super::Table;
use super::function::{Function, Role};
use crate::os::memory::Fields;
use crate::sample::stack::Frame;

/// Which of a function's `pcdata` gives the inlined call that an instruction belongs to.
const INLINED_CALL: u32 = 2;
const MAX_INLINED_CALLS: usize = 256;
/// A damaged table could otherwise hold up every capture for seconds.
const MAX_DECODED_BYTES: usize = 8 << 20;

/// What an address in a stack stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// The instruction that is about to run, as in a thread's registers or under an injected call.
    Exact,
    /// The address that a call returns to. The line is that of the call.
    Return,
}

#[derive(Debug)]
pub struct Site {
    pub function: Function,
    /// How far the function has moved the stack pointer since its entry. C code in the table has no such figure.
    pub frame_bytes: Option<u64>,
    /// The inlined calls from the innermost outwards, and last the function itself.
    pub frames: Vec<SourceFrame>,
    /// The entry of the function that was called, if the position is `Return` and only that function can return here.
    pub callee: Option<u64>,
}

#[derive(Debug)]
pub struct SourceFrame {
    pub frame: Frame,
    pub role: Role,
}

/// The frames that Go shows for these sites, which go from the innermost outwards. That leaves out most wrappers.
pub fn visible_frames<'a>(sites: impl IntoIterator<Item = &'a Site>) -> impl Iterator<Item = &'a SourceFrame> {
    without_wrappers(sites.into_iter().flat_map(|site| &site.frames))
}

/// The same for frames, which go from the innermost outwards.
pub fn without_wrappers<'a>(frames: impl Iterator<Item = &'a SourceFrame>) -> impl Iterator<Item = &'a SourceFrame> {
    let mut callee = Role::Ordinary;
    frames.filter(move |frame| {
        let has_panicked = matches!(std::mem::replace(&mut callee, frame.role), Role::Panic | Role::Sigpanic);
        frame.role != Role::Wrapper || has_panicked
    })
}

impl Table {
    pub(super) fn read_site(&mut self, pc: u64, position: Position) -> Option<Site> {
        let function = self.function_at(pc)?;
        // A goroutine that has yet to start returns to the entry of its function.
        let is_after_call = position == Position::Return && pc > function.entry;
        Some(Site {
            frame_bytes: self.value(&function, function.frame_sizes, pc).and_then(|bytes| bytes.try_into().ok()),
            frames: self.source_frames(&function, pc - u64::from(is_after_call))?,
            callee: is_after_call.then(|| self.callee_before(pc)).flatten(),
            function,
        })
    }

    pub(super) fn source_frames(&mut self, function: &Function, mut pc: u64) -> Option<Vec<SourceFrame>> {
        let layout = self.program.release.inlined();
        let calls = self.funcdata(function, self.program.release.inlined_funcdata());
        let numbers = self.pcdata(function, INLINED_CALL).unwrap_or(0);
        let mut frames = Vec::with_capacity(1);
        self.decoded_bytes = 0;
        while frames.len() < MAX_INLINED_CALLS && self.decoded_bytes < MAX_DECODED_BYTES {
            let number = self.value(function, numbers, pc).and_then(|number| u64::try_from(number).ok());
            let Some((calls, number)) = calls.zip(number) else {
                frames
                    .push(SourceFrame { frame: self.frame(function, function.name.clone(), pc), role: function.role });
                return Some(frames);
            };
            let call = self.pages.bytes(calls + number * layout.bytes, layout.bytes as usize)?;
            let name = self.string(self.program.names + u64::from(call.u32(layout.name)));
            frames.push(SourceFrame { role: self.role(call[layout.id], &name), frame: self.frame(function, name, pc) });
            // That instruction has the line of the call.
            pc = function.entry + u64::from(call.u32(layout.parent_pc));
        }
        None
    }

    fn frame(&mut self, function: &Function, name: Rc<str>, pc: u64) -> Frame {
        let line = self.value(function, function.lines, pc).and_then(|line| line.try_into().ok());
        Frame::new(name, self.file(function, pc).unwrap_or_default(), line.unwrap_or(0))
    }

    pub(super) fn file(&mut self, function: &Function, pc: u64) -> Option<Rc<str>> {
        let number = u64::try_from(self.value(function, function.files, pc)?).ok()? + u64::from(function.first_file);
        let offset = self.pages.u32(self.program.file_offsets + 4 * number).filter(|&offset| offset != u32::MAX)?;
        Some(self.string(self.program.files + u64::from(offset)))
    }
}
