//! Steps out of a function that `.eh_frame` does not describe, as it describes none of musl's.
//!
//! Such code may not keep the frame pointer, and a step by that would then skip callers unnoticed. So a step is made
//! only where the machine code bears it out.

use super::machine_code::{self, Prologue};
use super::registers::{LINK, Registers, StackCopy};
use super::space::AddressSpace;
use crate::os::memory::Memory;
use crate::os::platform::Architecture;

/// A function without a symbol is taken to be no longer than this.
const MAX_FUNCTION_BYTES: u64 = 4096;
const MAX_FRAME_BYTES: u64 = 4096;
/// Each word that may be the return address costs a few system calls.
const MAX_CANDIDATES: usize = 6;

pub struct Undescribed<'a> {
    pub memory: Memory,
    pub space: &'a AddressSpace,
    pub frame: &'a Registers,
    pub stack: StackCopy<'a>,
    /// Whether the frame has made a call, and was not interrupted.
    pub is_return: bool,
    /// The function's start, if it has a symbol.
    pub start: Option<u64>,
}

impl Undescribed<'_> {
    pub fn caller(&self) -> Option<Registers> {
        match self.frame.architecture {
            Architecture::Amd64 => self.by_prologue().or_else(|| {
                let prologue = Prologue::read(self.memory, self.start?, self.frame.pc);
                // An interrupted function may be in its epilogue, with the caller's frame pointer back in place.
                let is_own = self.is_return
                    || self.frame.fp() == self.frame.sp()?.checked_add(prologue.frame_bytes.checked_sub(8)?);
                (prologue.sets_frame_pointer && is_own).then(|| by_frame_pointer(self.frame, self.stack))?
            }),
            // arm64's convention is that each function which calls another keeps the frame pointer.
            Architecture::Arm64 if self.is_return => by_frame_pointer(self.frame, self.stack),
            Architecture::Arm64 => self.by_link_register(),
        }
    }

    /// Finds the return address of a call of this function, at the very depth that the function's prologue gives.
    fn by_prologue(&self) -> Option<Registers> {
        let sp = self.frame.sp()?;
        let words =
            (0..MAX_FRAME_BYTES).step_by(8).map_while(|depth| Some((depth, self.stack.word(sp.checked_add(depth)?)?)));
        words.filter(|&(_, word)| self.space.has_code_at(word)).take(MAX_CANDIDATES).find_map(
            |(depth, return_address)| {
                let prologue = Prologue::read(self.memory, self.own_start_called_from(return_address)?, self.frame.pc);
                let slot = sp + depth;
                let mut caller = self.frame.returned_to(return_address, slot.checked_add(8)?);
                if depth != prologue.frame_bytes {
                    // A function may return early, before its pushes or after its pops.
                    return (depth == 0 && !self.is_return).then_some(caller);
                }
                for (&register, count) in prologue.pushed.iter().zip(1..) {
                    caller.set(register, self.stack.word(slot.wrapping_sub(8 * count)));
                }
                Some(caller)
            },
        )
    }

    fn by_link_register(&self) -> Option<Registers> {
        let link = self.frame.get(LINK)? & self.space.address_mask;
        let by_record = by_frame_pointer(self.frame, self.stack);
        let is_saved = by_record.as_ref().is_some_and(|caller| caller.pc & self.space.address_mask == link);
        // Once the function has made a call, the register points into the function itself.
        let may_be_own = link.abs_diff(self.frame.pc) < MAX_FUNCTION_BYTES;
        if is_saved {
            by_record
        } else if (self.start.is_some() || !may_be_own) && self.own_start_called_from(link).is_some() {
            Some(self.frame.only(link, None, self.frame.fp()))
        } else {
            by_record.filter(|caller| self.own_start_called_from(caller.pc & self.space.address_mask).is_some())
        }
    }

    /// The function that the call before this address has entered, if that can be this one.
    fn own_start_called_from(&self, return_address: u64) -> Option<u64> {
        let callee = machine_code::callee(self.frame.architecture, self.memory, return_address)?;
        let is_near = self.frame.pc.wrapping_sub(callee) < MAX_FUNCTION_BYTES;
        self.start.map_or(is_near, |start| start == callee).then_some(callee)
    }
}

/// The frame pointer points at the caller's, and the return address follows.
pub fn by_frame_pointer(frame: &Registers, stack: StackCopy) -> Option<Registers> {
    let fp = frame.fp().filter(|&fp| fp.is_multiple_of(8) && frame.sp().is_none_or(|sp| fp >= sp))?;
    let end = fp.checked_add(16)?;
    // On arm64, the two may be anywhere in the frame.
    let sp = (frame.architecture == Architecture::Amd64).then_some(end);
    Some(frame.only(stack.word(fp + 8)?, sp, stack.word(fp)))
}
