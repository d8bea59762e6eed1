//! A thread's registers, as far as they are known in one frame.

use crate::os::platform::Architecture;

/// Registers are numbered as DWARF does, and none from this number on is needed to find a caller.
pub(super) const COUNT: usize = 32;
/// The register in which arm64 leaves a return address.
pub(super) const LINK: u16 = 30;

/// The DWARF numbers of amd64's registers, in perf's order. 16 is the instruction pointer.
const AMD64_FROM_PERF: [u16; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];
/// The same, in the order of the kernel's `sigcontext`.
const AMD64_FROM_SIGNAL: [u16; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16];

#[derive(Clone, Debug)]
pub struct Registers {
    pub(super) architecture: Architecture,
    /// The address of the next instruction.
    pub(super) pc: u64,
    values: [u64; COUNT],
    /// A bit for each of the values that is known.
    known: u32,
}

impl Registers {
    /// Selects the general registers and the instruction pointer, as an event's `sample_regs_user`.
    pub const PERF_MASK: u64 = if cfg!(target_arch = "aarch64") { (1 << 33) - 1 } else { 0xff_01ff };

    /// Takes the values that [`Self::PERF_MASK`] selects. Those that are missing count as unknown.
    pub fn from_perf(values: &[u64]) -> Self {
        let own = if cfg!(target_arch = "aarch64") { Architecture::Arm64 } else { Architecture::Amd64 };
        Self::in_order(own, &AMD64_FROM_PERF, values)
    }

    /// Takes the values that the kernel saves when it delivers a signal, from the first general register on.
    pub(super) fn from_signal(architecture: Architecture, values: &[u64]) -> Self {
        Self::in_order(architecture, &AMD64_FROM_SIGNAL, values)
    }

    /// The kernel lists arm64's registers in DWARF's order, and the instruction pointer after them.
    fn in_order(architecture: Architecture, amd64_numbers: &[u16], values: &[u64]) -> Self {
        let mut registers = Self { architecture, pc: 0, values: [0; COUNT], known: 0 };
        for (index, &value) in values.iter().enumerate() {
            match (architecture, amd64_numbers.get(index)) {
                (Architecture::Amd64, Some(16)) => registers.pc = value,
                (Architecture::Amd64, Some(&number)) => registers.set(number, Some(value)),
                (Architecture::Arm64, _) if index < COUNT => registers.set(index as u16, Some(value)),
                (Architecture::Arm64, _) if index == COUNT => registers.pc = value,
                _ => {}
            }
        }
        registers
    }

    pub(super) fn get(&self, number: u16) -> Option<u64> {
        if self.architecture == Architecture::Amd64 && number == 16 {
            return Some(self.pc);
        }
        let value = *self.values.get(usize::from(number))?;
        (self.known >> number & 1 == 1).then_some(value)
    }

    pub(super) fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
        }
    }

    pub(super) fn sp(&self) -> Option<u64> {
        self.get(stack_pointer(self.architecture))
    }

    pub(super) fn fp(&self) -> Option<u64> {
        self.get(frame_pointer(self.architecture))
    }

    /// The caller's registers, if this frame has changed none that a call must preserve.
    pub(super) fn returned_to(&self, pc: u64, sp: u64) -> Self {
        let preserved = match self.architecture {
            // rbx, rbp, and r12 to r15.
            Architecture::Amd64 => 0xf048,
            // x19 to x29.
            Architecture::Arm64 => 0x3ff8_0000,
        };
        let mut caller = Self { pc, known: self.known & preserved, ..*self };
        caller.set(stack_pointer(self.architecture), Some(sp));
        caller
    }

    /// The caller's registers, if nothing but these is known of them.
    pub(super) fn only(&self, pc: u64, sp: Option<u64>, fp: Option<u64>) -> Self {
        let mut caller = Self { pc, known: 0, ..*self };
        caller.set(stack_pointer(self.architecture), sp);
        caller.set(frame_pointer(self.architecture), fp);
        caller
    }
}

pub(super) fn stack_pointer(architecture: Architecture) -> u16 {
    match architecture {
        Architecture::Amd64 => 7,
        Architecture::Arm64 => 31,
    }
}

pub(super) fn frame_pointer(architecture: Architecture) -> u16 {
    match architecture {
        Architecture::Amd64 => 6,
        Architecture::Arm64 => 29,
    }
}

/// The part of a stack that was copied together with the registers.
#[derive(Clone, Copy)]
pub(super) struct StackCopy<'a> {
    /// The address of the first byte, which is the thread's stack pointer.
    pub start: u64,
    pub bytes: &'a [u8],
}

impl StackCopy<'_> {
    pub fn word(self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        self.bytes.get(offset..)?.first_chunk().copied().map(u64::from_ne_bytes)
    }
}
