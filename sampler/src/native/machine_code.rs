//! Recognises the few sequences of instructions that an unwinder must know where no table describes them.

use super::image::Image;
use crate::os::memory::{Fields, Memory};
use crate::os::platform::Architecture::{self, Amd64, Arm64};

/// `mov $15, %rax; syscall`
const AMD64_SIGNAL_RETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
/// `mov x8, #139; svc #0`
const ARM64_SIGNAL_RETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
const BR_X17: u32 = 0xd61f_0220;
/// A call may go through a PLT stub and an alias or two.
const MAX_JUMPS: usize = 4;
const MAX_PROLOGUE_BYTES: usize = 96;

const HALF: usize = 24;

/// The code on both sides of an address.
pub struct Around([u8; 2 * HALF]);

impl Around {
    pub fn read(image: &Image, address: u64) -> Self {
        let mut bytes = [0; 2 * HALF];
        if let Some(offsets) = image.offsets_from(address) {
            image.fill_some(offsets.start.wrapping_sub(HALF as u64), &mut bytes);
        }
        Self(bytes)
    }

    /// The code from this many bytes before the address on.
    fn since(&self, bytes_before: usize) -> &[u8] {
        &self.0[HALF - bytes_before..]
    }
}

/// Whether this is the code to which a signal handler returns.
pub fn is_signal_return(architecture: Architecture, around: &Around, is_return: bool) -> bool {
    let (code, instruction_starts) = match architecture {
        Amd64 => (AMD64_SIGNAL_RETURN, [0, 7, 9]),
        Arm64 => (ARM64_SIGNAL_RETURN, [0, 4, 8]),
    };
    instruction_starts.iter().take(if is_return { 1 } else { 3 }).any(|&done| around.since(done).starts_with(code))
}

/// Whether this code jumps on through the table of imports, or begins the stub that binds an import at its first call.
pub fn is_plt_stub(architecture: Architecture, around: &Around) -> bool {
    let code = around.since(0);
    match architecture {
        Amd64 => matches!(code.strip_prefix(ENDBR64).unwrap_or(code), [0xff, 0x25 | 0x35, ..] | [0xf2, 0xff, 0x25, ..]),
        // The stub for lazy binding ends alike, but it first pushes two registers.
        Arm64 => (0..5)
            .map(|index| 4 * index)
            .any(|at| code.u32(at) == BR_X17 && around.0.u32(HALF + at - 16) != 0xa9bf_7bf0),
    }
}

/// Takes a return address. If the call before it was by pointer, and its result goes straight to another call, gives
/// the function that takes it.
pub fn takes_result_of_indirect_call(architecture: Architecture, around: &Around, pc: u64) -> Option<u64> {
    let code = around.since(0);
    match architecture {
        Amd64 => {
            let is_indirect = |length| matches!(around.since(length), [0xff, modrm, ..] if modrm & 0x38 == 0x10);
            // `mov %eax, %edi` or `mov %rax, %rdi`, and then `call`.
            let call = [2, 3].into_iter().find(|&at| code[..=at] == [0x48, 0x89, 0xc7, 0xe8][3 - at..])?;
            (is_indirect(2) || is_indirect(3)).then(|| relative(pc.wrapping_add(call as u64), code, call, 5))
        }
        Arm64 => (around.since(4).u32(0) & 0xffff_fc1f == 0xd63f_0000).then(|| branch(pc, code.u32(0), 0x25))?,
    }
}

/// The function that the call before a return address has entered, by way of any stubs. Returns `None` for a call by
/// pointer, and if there is no call.
pub fn callee(architecture: Architecture, memory: Memory, return_address: u64) -> Option<u64> {
    let start = return_address.wrapping_sub(6);
    let call: [u8; 6] = memory.array(start)?;
    let mut target = match (architecture, call) {
        (Amd64, [_, 0xe8, ..]) => relative(start, &call, 0, 6),
        (Amd64, [0xff, 0x15, ..]) => memory.word(relative(start, &call, 0, 6))?,
        (Amd64, _) => return None,
        (Arm64, _) => branch(return_address.wrapping_sub(4), call.u32(2), 0x25)?,
    };
    for _ in 0..MAX_JUMPS {
        let code: [u8; 16] = memory.array(target)?;
        let jump = match architecture {
            Amd64 => {
                let at = if code.starts_with(ENDBR64) { 4 } else { 0 };
                let at = at + usize::from(code[at] == 0xf2);
                let start = target.wrapping_add(at as u64);
                match code[at..] {
                    [0xe9, ..] => Some(relative(start, &code, at, 5)),
                    [0xff, 0x25, ..] => memory.word(relative(start, &code, at, 6)),
                    _ => None,
                }
            }
            // `adrp x16, page; ldr x17, [x16, offset]; add; br x17`
            Arm64 if code.u32(12) == BR_X17 => {
                let pages = ((code.u32(0) >> 5 << 2 | code.u32(0) >> 29 & 3) << 11).cast_signed() >> 11;
                let page = (target & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
                memory.word(page.wrapping_add(u64::from(code.u32(4) >> 10 & 0xfff) * 8))
            }
            Arm64 => branch(target, code.u32(0), 0x05),
        };
        match jump {
            Some(next) => target = next,
            None => break,
        }
    }
    Some(target)
}

/// The target of amd64's instruction at `address`, which is at `code[at]` and ends with a 32-bit distance.
fn relative(address: u64, code: &[u8], at: usize, length: usize) -> u64 {
    address.wrapping_add(length as u64).wrapping_add_signed(code.u32(at + length - 4).cast_signed().into())
}

/// The target of arm64's `b` or `bl`, if the instruction has this opcode.
fn branch(address: u64, instruction: u32, opcode: u32) -> Option<u64> {
    (instruction >> 26 == opcode).then(|| address.wrapping_add_signed(((instruction << 6).cast_signed() >> 4).into()))
}

/// What the first instructions of a function for amd64 do to the stack.
#[derive(Default)]
pub struct Prologue {
    /// How far below the return address they leave the stack pointer.
    pub frame_bytes: u64,
    /// The registers that they push, in order and by DWARF's numbers.
    pub pushed: Vec<u16>,
    /// Whether they point the frame pointer at its pushed value.
    pub sets_frame_pointer: bool,
}

impl Prologue {
    /// Follows the code from `start` until it reaches `pc`, or an instruction that is not usual in a prologue.
    pub fn read(memory: Memory, start: u64, pc: u64) -> Self {
        const DWARF_NUMBERS: [u16; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
        let mut bytes = [0; MAX_PROLOGUE_BYTES];
        let count = memory.fill_some(start, &mut bytes).min(pc.wrapping_sub(start) as usize);
        let mut prologue = Self::default();
        let mut code = &bytes[..count];
        loop {
            let length = match *code {
                [0xf3, 0x0f, 0x1e, 0xfa, ..] => 4,
                [opcode @ 0x50..=0x57, ..] => prologue.push(DWARF_NUMBERS[usize::from(opcode & 7)], 1),
                [0x41, opcode @ 0x50..=0x57, ..] => prologue.push(8 + u16::from(opcode & 7), 2),
                // `mov %rsp, %rbp`
                [0x48, 0x89, 0xe5, ..] => {
                    prologue.sets_frame_pointer = prologue.pushed == [6];
                    3
                }
                // `sub $size, %rsp`
                [0x48, 0x83, 0xec, size @ 0..0x80, ..] => return prologue.grown_by(size.into()),
                [0x48, 0x81, 0xec, _, _, _, _, ..] => return prologue.grown_by(code.u32(3).into()),
                _ => match length_of_harmless(code) {
                    Some(length) => length,
                    None => return prologue,
                },
            };
            code = code.get(length..).unwrap_or_default();
        }
    }

    /// Passes the instruction's length on.
    fn push(&mut self, register: u16, length: usize) -> usize {
        self.pushed.push(register);
        self.frame_bytes += 8;
        length
    }

    fn grown_by(self, bytes: u64) -> Self {
        Self { frame_bytes: self.frame_bytes + bytes, ..self }
    }
}

/// The length of a move, a comparison, a sum or a conditional jump, which compilers put among a prologue's pushes.
fn length_of_harmless(code: &[u8]) -> Option<usize> {
    let prefix = usize::from(code.first()? & 0xf0 == 0x40);
    let operand = |at: usize| {
        let modrm = *code.get(prefix + at)?;
        let has_index = modrm < 0xc0 && modrm & 7 == 4;
        let base = if has_index { code.get(prefix + at + 1)? & 7 } else { modrm & 7 };
        let displacement = [if base == 5 { 4 } else { 0 }, 1, 4, 0][usize::from(modrm >> 6)];
        Some(at + 1 + usize::from(has_index) + displacement)
    };
    let length = match *code.get(prefix..)? {
        [0x01 | 0x09 | 0x21 | 0x29 | 0x31 | 0x39 | 0x3b | 0x63 | 0x84 | 0x85 | 0x89 | 0x8b | 0x8d, ..] => operand(1)?,
        [0x80 | 0x83 | 0xc1, ..] => operand(1)? + 1,
        [0x81 | 0xc7, ..] => operand(1)? + 4,
        [0x0f, 0xb6 | 0xb7, ..] => operand(2)?,
        [0xb8..=0xbf, ..] if prefix == 1 && code[0] & 8 != 0 => 9,
        [0xb8..=0xbf, ..] => 5,
        [0x70..=0x7f, ..] => 2,
        [0x0f, 0x80..=0x8f, ..] => 6,
        _ => return None,
    };
    Some(prefix + length)
}
