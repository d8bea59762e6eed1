//! Reads just enough of machine code to tell which addresses it uses.
//!
//! A stripped program names none of its variables, but it names the functions that use them.

use super::Table;
use super::function::{Function, Role};
use crate::os::memory::{Fields, PAGE_BYTES};
use crate::os::platform::Architecture;

const MAX_CODE_BYTES: u64 = 16 << 10;

impl Table {
    /// The addresses that the function's code may use, each once. Some are false, so the caller must test them.
    ///
    /// With `inlined`, only the code that stems from the function of that name counts.
    pub fn references(&mut self, function: &Function, inlined: Option<&str>) -> Vec<u64> {
        let length = function.end.saturating_sub(function.entry).min(MAX_CODE_BYTES);
        let code = self.pages.bytes(function.entry, length as usize).unwrap_or_default();
        let mut references = match self.program.architecture {
            Architecture::Amd64 => amd64_references(&code, function.entry),
            Architecture::Arm64 => arm64_references(&code, function.entry),
        };
        if let Some(name) = inlined {
            references.retain(|&(pc, _)| self.source_frames(function, pc).is_some_and(|it| &*it[0].frame.name == name));
        }
        let mut addresses: Vec<_> = references.into_iter().map(|(_, address)| address).collect();
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }

    /// The function that the instruction before `pc` calls, unless it calls a pointer or what may jump elsewhere.
    pub(super) fn callee_before(&mut self, pc: u64) -> Option<u64> {
        const CALL: u8 = 0xe8;
        const BL: u32 = 0b10_0101;
        // Each is read once, and whole pages of code would crowd out the table.
        let code: [u8; 5] = self.pages.memory.array(pc.checked_sub(5)?)?;
        let operand = code.u32(1);
        let entry = match self.program.architecture {
            Architecture::Amd64 if code[0] == CALL => pc.wrapping_add_signed(operand.cast_signed().into()),
            Architecture::Arm64 if operand >> 26 == BL => (pc - 4).wrapping_add_signed(signed(operand, 26) * 4),
            Architecture::Amd64 | Architecture::Arm64 => return None,
        };
        let callee = self.function_at(entry).filter(|callee| callee.entry == entry && callee.role != Role::Wrapper)?;
        // The linker's trampolines have no file.
        self.file(&callee, entry).filter(|file| file.ends_with(".go")).map(|_| entry)
    }
}

/// Finds operands that are relative to the instruction pointer, without knowing where instructions begin.
fn amd64_references(code: &[u8], entry: u64) -> Vec<(u64, u64)> {
    let reference = |(bytes, pc): (&[u8], u64)| {
        let immediate_bytes = match bytes[0] {
            _ if bytes[1] & 0xc7 != 0x05 => return None,
            // These are `cmp`, `xchg`, `mov` and `lea` with a register, and then `cmp` and `mov` with a constant.
            0x39 | 0x3b | 0x87 | 0x89 | 0x8b | 0x8d => 0,
            0x83 => 1,
            0x81 | 0xc7 => 4,
            _ => return None,
        };
        Some((pc, (pc + 6 + immediate_bytes).wrapping_add_signed(bytes.u32(2).cast_signed().into())))
    };
    code.windows(6).zip(entry..).filter_map(reference).collect()
}

/// Finds each `adrp`, which gives a page, with the `add`, `ldr` or `str` that follows it and gives the rest.
fn arm64_references(code: &[u8], entry: u64) -> Vec<(u64, u64)> {
    let reference = |(bytes, pc): (&[u8], u64)| {
        let (first, second) = (bytes.u32(0), bytes.u32(4));
        if first & 0x9f00_0000 != 0x9000_0000 || first & 31 != second >> 5 & 31 {
            return None;
        }
        let pages = signed((first >> 5 << 2) | (first >> 29 & 3), 21);
        let scale = match second {
            _ if second & 0xffc0_0000 == 0x9100_0000 => 0,
            _ if second & 0x3f00_0000 == 0x3900_0000 => second >> 30,
            _ => return None,
        };
        let page = (pc & !(PAGE_BYTES - 1)).wrapping_add_signed(pages << 12);
        Some((pc, page.wrapping_add(u64::from(second >> 10 & 0xfff) << scale)))
    };
    code.windows(8).zip(entry..).step_by(4).filter_map(reference).collect()
}

/// The number in the lowest `bits` of `field`, of which the highest is its sign.
fn signed(field: u32, bits: u32) -> i64 {
    ((field << (32 - bits)).cast_signed() >> (32 - bits)).into()
}
