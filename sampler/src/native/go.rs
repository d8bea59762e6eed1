//! Leaves the frames of Go's functions, by the sizes that Go's own table gives them.
//!
//! Go's runtime moves to the thread's own stack for system work, for the vDSO and for C. The goroutine's stack is then
//! outside the sample's copy, and has changed by the time that the sample is read. So it is never read. The kernel
//! follows the frame pointers as it takes the sample, and those lead across.

use super::pclntab::{self, Position, Role, SourceFrame, Table};
use super::registers::{LINK, Registers, StackCopy};
use super::shared::Code;
use super::site::{Site, Step};
use crate::os::platform::Architecture::{self, Amd64, Arm64};
use crate::sample::stack::Frame;

/// A thread's stack starts at these. Go's own profiles end there too.
const ROOTS: [&str; 7] =
    ["runtime.mstart", "runtime.rt0_go", "runtime.clone", "runtime.mcall", "runtime.gogo", "gogo", "runtime.sigtramp"];
/// These switch stacks. Before Go 1.17, the table does not say so.
const SWITCHES: [&str; 4] = ["runtime.systemstack", "runtime.asmcgocall", "runtime.nanotime1", "runtime.walltime1"];
/// Under these, a goroutine has given up its thread.
const YIELDS: [&str; 3] = ["runtime.goschedImpl", "runtime.gopreempt_m", "runtime.preemptPark"];
/// No function switches stacks within this many bytes of its entry.
const PROLOGUE_BYTES: u64 = 16;

pub struct GoStep {
    /// How far the function has moved the stack pointer.
    frame_bytes: u64,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Call,
    /// A signal's handler has made it look called from the instruction that was interrupted.
    Injected,
    /// It may have moved to another stack, and left the frame pointer on the first.
    Switch,
    /// It moves to a goroutine's stack for a call from C, and builds a frame there that the frame pointer is not in.
    Callback,
}

/// Returns `None` if the instruction is not Go's.
pub fn read_site(table: &mut Table, code: &Code, pc: u64, is_return: bool) -> Option<Site> {
    let site = table.site(pc, if is_return { Position::Return } else { Position::Exact })?;
    let step = step(table.architecture(), &site, pc, is_return)?;
    let address = code.address(pc, is_return);
    let frames = site.frames.iter().map(|source| SourceFrame {
        frame: Frame { address: Some(address.clone()), ..source.frame.clone() },
        // Go's profiles leave `goexit` out, as they do a wrapper.
        role: if source.role == Role::Goexit { Role::Wrapper } else { source.role },
    });
    Some(Site { frames: frames.collect(), step })
}

fn step(architecture: Architecture, site: &pclntab::Site, pc: u64, is_return: bool) -> Option<Step> {
    let (function, frame_bytes) = (&site.function, site.frame_bytes?);
    let name = &*function.name;
    let may_have_switched = (function.writes_sp || SWITCHES.contains(&name)) && pc - function.entry > PROLOGUE_BYTES;
    let kind = match name {
        _ if function.is_top_frame || function.role == Role::Goexit || ROOTS.contains(&name) => {
            return Some(Step::Root);
        }
        "runtime.morestack" => return Some(Step::Morestack),
        "runtime.cgocallback" => Kind::Callback,
        // There it takes the frame pointer of the other stack too.
        "runtime.asmcgocall" if may_have_switched && architecture == Arm64 => return Some(Step::Unknown),
        _ if may_have_switched && frame_bytes > 0 => Kind::Switch,
        // A function that has a frame is without it again at its last instruction.
        _ if may_have_switched && (is_return || function.end - pc > PROLOGUE_BYTES) => return Some(Step::Unknown),
        _ if function.role.is_injected() => Kind::Injected,
        _ => Kind::Call,
    };
    Some(Step::Go(GoStep { frame_bytes, kind }))
}

/// Whether these frames, which `morestack` has called, are the scheduler's and so belong to no goroutine.
pub fn is_scheduling<'a>(mut frames: impl Iterator<Item = &'a SourceFrame>) -> bool {
    frames.any(|source| YIELDS.contains(&&*source.frame.name))
}

impl GoStep {
    /// Whether the caller's address is that of an instruction which has yet to run.
    pub fn is_injected(&self) -> bool {
        self.kind == Kind::Injected
    }

    /// Whether, in a call that it has made, the frame pointer leads to its caller.
    pub fn keeps_frame_pointer(&self) -> bool {
        self.frame_bytes > 0 && matches!(self.kind, Kind::Call | Kind::Switch)
    }

    /// Whether the frame pointer points into this frame, as it does between the prologue and the epilogue.
    pub fn has_frame_pointer(&self, frame: &Registers) -> bool {
        let own = frame.sp().map(|sp| sp.wrapping_add(self.record_offset(frame.architecture)));
        self.frame_bytes > 0 && (self.kind == Kind::Switch || frame.fp() == own)
    }

    /// Where the caller's frame pointer is saved, from the stack pointer. On arm64 that is below it.
    fn record_offset(&self, architecture: Architecture) -> u64 {
        if architecture == Amd64 { self.frame_bytes } else { 0 }.wrapping_sub(8)
    }

    pub fn caller(&self, frame: &Registers, is_return: bool, stack: StackCopy) -> Option<Registers> {
        let architecture = frame.architecture;
        let sp = match self.kind {
            Kind::Switch => frame.fp()?.wrapping_sub(self.record_offset(architecture)),
            _ => frame.sp()?,
        };
        // On arm64, that frame pointer may be the guess that is made below, and is wrong after a switch.
        if self.kind == Kind::Switch && is_return && architecture == Arm64 && frame.sp() == Some(sp) {
            return None;
        }
        let end = sp.checked_add(self.frame_bytes)?;
        let fp = if self.has_frame_pointer(frame) {
            // The innermost frame on arm64 has it just outside the copy. The caller's is in the same place.
            stack.word(frame.fp()?).or(end.checked_sub(8).filter(|_| architecture == Arm64))
        } else {
            frame.fp().filter(|_| self.frame_bytes == 0 || !is_return)
        };
        if architecture == Amd64 {
            return Some(frame.only(stack.word(end)?, end.checked_add(8), fp));
        }
        let return_address = if self.frame_bytes == 0 { frame.get(LINK) } else { stack.word(sp) }?;
        if !self.is_injected() {
            return Some(frame.only(return_address, Some(end), fp));
        }
        // The handler has pushed the link register of the interrupted function.
        let mut caller = frame.only(return_address, end.checked_add(16), None);
        caller.set(LINK, stack.word(end));
        Some(caller)
    }
}
