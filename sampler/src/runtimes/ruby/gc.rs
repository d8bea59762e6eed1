//! What the garbage collector is doing, and so for how long what was read from the heap stays true.
//!
//! Ruby keeps the collector's structure out of its headers, and patch releases move its counters. They are found by
//! what must be true of them: they lie after the CPU time at start-up, and the minor and major counts add up to the
//! total.

use super::heap::Heap;
use crate::os::memory::{Fields, Memory};

const SEARCHED_BYTES: usize = 2048;
const VM_FIELDS_AROUND: usize = 24;
const MODE_MASK: u32 = 0b11;
const MARKING: u32 = 1;
const COLLECTING: u32 = 1 << 5;
const COMPACTING: u32 = 1 << 6;

/// The addresses of the collector's flags and counters.
#[derive(Clone, Copy)]
pub struct Gc {
    flags: u64,
    counts: u64,
}

pub struct GcState {
    pub epoch: Epoch,
    /// Whether a collection is running at this instant.
    pub is_collecting: bool,
}

/// A point in the collector's life: how many minor and major collections it has made, and what it is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    minor: u64,
    major: u64,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// An object in use now survives until the next collection.
    Stable,
    /// Nothing is freed yet, but an object in use now may be before the counts change.
    Marking,
    /// Objects may be moving.
    Sweeping,
    /// The collector was not found. Each sample is an epoch of its own.
    Unknown,
}

impl Gc {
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
            Some(Self { flags: objspace + heap.layout.gc_flags_offset(), counts: objspace + counts as u64 })
        })
    }

    /// The address of the pointer to the table of finalizers, which comes just before the collector's statistics.
    pub fn finalizers(self) -> u64 {
        self.counts - 56
    }

    /// The address of the count of compactions.
    pub fn compaction_count(self) -> u64 {
        self.counts + 16
    }

    /// The address of the flags.
    pub fn flags(self) -> u64 {
        self.flags
    }

    /// A collection that will compact says so from its start, but moves nothing while it marks.
    pub fn is_moving_objects(flags: u32) -> bool {
        flags & COMPACTING != 0 && flags & MODE_MASK != MARKING
    }

    pub fn read(self, memory: Memory, buffer: &mut Vec<u8>) -> Option<GcState> {
        memory.gather(&[(self.counts, 16), (self.flags, 4)], buffer)?;
        let is_collecting = buffer.u32(16) & COLLECTING != 0;
        let phase = match buffer.u32(16) & MODE_MASK {
            MARKING => Phase::Marking,
            _ if is_collecting => Phase::Sweeping,
            _ => Phase::Stable,
        };
        Some(GcState { epoch: Epoch { minor: buffer.word(0), major: buffer.word(8), phase }, is_collecting })
    }
}

fn are_counts(bytes: &[u8], offset: usize) -> bool {
    let start_seconds = f64::from_bits(bytes.word(offset - 8));
    let minor = bytes.word(offset);
    let major = bytes.word(offset + 8);
    // Ruby 3 has one more counter in between than 2.7.
    let adds_up = |distance| minor.checked_add(major) == Some(bytes.word(offset + distance));
    (1e-6..1e7).contains(&start_seconds) && minor.max(major) < 1 << 40 && (adds_up(56) || adds_up(48))
}

impl Epoch {
    pub fn unknown(sample_number: u64) -> Self {
        Self { minor: sample_number, major: sample_number, phase: Phase::Unknown }
    }

    /// Whether an object that was in use in this epoch is still the same object, at the same address, `now`.
    pub fn outlasts(self, now: Self, is_old: bool) -> bool {
        let may_have_been_collected = self.major != now.major || (!is_old && self.minor != now.minor);
        self == now || (self.phase == Phase::Stable && !may_have_been_collected)
    }

    /// Whether nothing that was in use can have been freed between the two. Lazy sweeping frees only what was not.
    pub fn is_continued_by(self, later: Self) -> bool {
        let is_marking = |epoch: Self| epoch.phase == Phase::Marking;
        self.minor == later.minor && self.major == later.major && is_marking(self) == is_marking(later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_old_object_outlasts_a_minor_collection_and_none_a_major_one() {
        let at = |minor, major, phase| Epoch { minor, major, phase };
        let stable = at(5, 1, Phase::Stable);
        assert!(stable.outlasts(at(5, 1, Phase::Sweeping), false));
        assert!(stable.outlasts(at(9, 1, Phase::Stable), true) && !stable.outlasts(at(6, 1, Phase::Stable), false));
        assert!(!stable.outlasts(at(5, 2, Phase::Marking), true));
        for phase in [Phase::Marking, Phase::Sweeping] {
            assert!(at(5, 1, phase).outlasts(at(5, 1, phase), false) && !at(5, 1, phase).outlasts(stable, true));
        }
        assert!(!Epoch::unknown(1).outlasts(Epoch::unknown(2), true));
    }
}
