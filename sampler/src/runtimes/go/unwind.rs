//! Turns the copy of a stopped goroutine's stack into the addresses of its calls, by the sizes of their frames.

use super::header::Stop;
use super::traces::Extent;
use crate::native::pclntab::{Position, Role, Table};
use crate::os::memory::Fields;
use crate::os::platform::Architecture;
use crate::sample::stack::MAX_FRAMES;

/// Of a deeper stack, only this much of the innermost end is read.
pub const MAX_STACK_BYTES: u64 = 1 << 20;
/// On arm64, a signal's handler saves the link register in this much of the stack before it injects a call.
const INJECTED_BYTES: u64 = 16;

pub type Call = (u64, Position);

impl Stop {
    /// The memory that [`unwind`] needs.
    pub fn piece(self) -> (u64, usize) {
        (self.sp, (self.outermost_sp - self.sp).min(MAX_STACK_BYTES) as usize)
    }
}

/// Makes `calls` those in `stack`, from the innermost on. Returns `None` unless they add up to a goroutine's stack.
///
/// Each call must be one of the function before it, and the last must end just where the runtime says it does.
pub fn unwind(table: &mut Table, stop: Stop, stack: &[u8], calls: &mut Vec<Call>) -> Option<Extent> {
    let Stop { mut pc, mut sp, mut lr, outermost_sp } = stop;
    let word = |address: u64| stack.get((address - stop.sp) as usize..).filter(|it| it.len() >= 8).map(|it| it.word(0));
    let mut position = Position::Return;
    let mut callee = None;
    let mut frames = 0;
    calls.clear();
    loop {
        let site = table.site(pc, position)?;
        if site.callee.zip(callee).is_some_and(|(called, found)| called != found) {
            return None;
        }
        if site.function.role == Role::Goexit {
            return (sp == outermost_sp).then_some(Extent::Whole);
        }
        if frames >= MAX_FRAMES {
            return Some(Extent::Truncated);
        }
        calls.push((pc, position));
        frames += site.frames.len();
        callee = Some(site.function.entry);
        let is_injected = site.function.role.is_injected();
        position = if is_injected { Position::Exact } else { Position::Return };

        let frame_bytes = site.frame_bytes?;
        let return_address = match table.architecture() {
            Architecture::Amd64 => {
                sp += frame_bytes + 8;
                word(sp - 8)
            }
            Architecture::Arm64 => {
                // A function without a frame has not saved the link register.
                let return_address = if frame_bytes == 0 { Some(lr) } else { word(sp) };
                sp += frame_bytes;
                lr = if is_injected { word(sp).unwrap_or(0) } else { 0 };
                sp += if is_injected { INJECTED_BYTES } else { 0 };
                return_address
            }
        };
        match return_address {
            _ if sp > outermost_sp => return None,
            Some(address) => pc = address,
            None => return (stack.len() as u64 == MAX_STACK_BYTES).then_some(Extent::Truncated),
        }
    }
}
