//! What the garbage collector is doing, and so for how long what was read from the heap stays true.
//!
//! Ruby keeps the collector's structure out of its headers, and patch releases move its counters. They are found by
//! what must hold of them: they follow the CPU time at start-up, and minor and major collections add up to all.

use super::heap::Heap;
use crate::memory::{Fields, Memory};

const SEARCHED_BYTES: usize = 2048;
const VM_FIELDS_AROUND: usize = 24;
const MODE_MASK: u32 = 0b11;
const MARKING: u32 = 1;
const COLLECTING: u32 = 1 << 5;

#[derive(Clone, Copy)]
pub struct Collector {
    flags: u64,
    counts: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    minor: u64,
    major: u64,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// An object in use now survives until the next collection.
    Settled,
    /// Nothing is freed yet, but an object in use now may be before the counts change.
    Marking,
    /// Objects may be moving.
    Sweeping,
    /// The collector was not found. Each look is an epoch of its own.
    Unknown,
}

impl Collector {
    pub fn find(heap: &Heap, vm: u64) -> Option<Self> {
        let expected = heap.layout.vm.objspace;
        let fields = heap.memory.bytes(vm, expected + 8 * VM_FIELDS_AROUND)?;
        // Build options shift the VM's fields a little.
        let nearest_first =
            (0..VM_FIELDS_AROUND).flat_map(|distance| [expected + 8 * distance, expected - 8 * distance]);
        nearest_first.filter_map(|offset| fields.pointer(offset)).find_map(|objspace| {
            let mut bytes = [0; SEARCHED_BYTES];
            heap.memory.fill_some(objspace, &mut bytes);
            let counts = (8..SEARCHED_BYTES).step_by(8).find(|&offset| are_counts(&bytes, offset))?;
            Some(Self { flags: objspace + heap.layout.collector_flags(), counts: objspace + counts as u64 })
        })
    }

    /// The epoch, and whether a collection is running at this instant.
    pub fn read(self, memory: Memory, buffer: &mut Vec<u8>) -> Option<(Epoch, bool)> {
        memory.gather(&[(self.counts, 16), (self.flags, 4)], buffer)?;
        let is_collecting = buffer.u32(16) & COLLECTING != 0;
        let phase = match buffer.u32(16) & MODE_MASK {
            MARKING => Phase::Marking,
            _ if is_collecting => Phase::Sweeping,
            _ => Phase::Settled,
        };
        Some((Epoch { minor: buffer.word(0), major: buffer.word(8), phase }, is_collecting))
    }
}

fn are_counts(bytes: &[u8], offset: usize) -> bool {
    let start_seconds = f64::from_bits(bytes.word(offset - 8));
    let (minor, major) = (bytes.word(offset), bytes.word(offset + 8));
    // Ruby 3 has one more counter in between than 2.7.
    let adds_up = |distance| minor.checked_add(major) == Some(bytes.word(offset + distance));
    (1e-6..1e7).contains(&start_seconds) && minor.max(major) < 1 << 40 && (adds_up(56) || adds_up(48))
}

impl Epoch {
    pub fn unknown(look: u64) -> Self {
        Self { minor: look, major: look, phase: Phase::Unknown }
    }

    /// Whether an object that was in use in this epoch is still the same object, at the same address, `now`.
    pub fn outlasts(self, now: Self, is_old: bool) -> bool {
        self == now || self.phase == Phase::Settled && self.major == now.major && (is_old || self.minor == now.minor)
    }

    /// Whether nothing that was in use can have been freed between the two. Lazy sweeping frees only what was not.
    pub fn is_continued_by(self, later: Self) -> bool {
        (self.minor, self.major, self.phase == Phase::Marking)
            == (later.minor, later.major, later.phase == Phase::Marking)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_object_outlasts_a_minor_collection_and_none_a_major_one() {
        let at = |minor, major, phase| Epoch { minor, major, phase };
        let settled = at(5, 1, Phase::Settled);
        assert!(settled.outlasts(at(5, 1, Phase::Sweeping), false));
        assert!(settled.outlasts(at(9, 1, Phase::Settled), true) && !settled.outlasts(at(6, 1, Phase::Settled), false));
        assert!(!settled.outlasts(at(5, 2, Phase::Marking), true));
        for phase in [Phase::Marking, Phase::Sweeping] {
            assert!(at(5, 1, phase).outlasts(at(5, 1, phase), false) && !at(5, 1, phase).outlasts(settled, true));
        }
        assert!(!Epoch::unknown(1).outlasts(Epoch::unknown(2), true));
    }
}
