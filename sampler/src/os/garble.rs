//! Fault injection for tests: replaces words at random in whatever this thread reads from another process.

use std::cell::RefCell;

use fastrand::Rng;

const EXTREMES: [u64; 8] = [0, 1, 8, u32::MAX as u64, 1 << 20, (1 << 56) - 8, 1 << 63, u64::MAX];

struct Garbler {
    random: Rng,
    one_read_in: u32,
    /// Words that were read before. As pointers they lead somewhere, and so they make loops.
    seen: [u64; 256],
}

thread_local! {
    static GARBLER: RefCell<Option<Garbler>> = const { RefCell::new(None) };
}

/// From now on, about one in `one_read_in` of this thread's reads is damaged.
pub fn start(seed: u64, one_read_in: u32) {
    GARBLER.set(Some(Garbler { random: Rng::with_seed(seed), one_read_in, seen: [0; 256] }));
}

pub fn stop() {
    GARBLER.set(None);
}

/// Gets the bytes of each read before its caller does.
pub(super) fn after_read(bytes: &mut [u8]) {
    GARBLER.with_borrow_mut(|garbler| {
        if let Some(garbler) = garbler {
            garbler.damage(bytes.as_chunks_mut().0);
        }
    });
}

impl Garbler {
    fn damage(&mut self, words: &mut [[u8; 8]]) {
        let Self { random, one_read_in, seen } = self;
        if words.is_empty() {
            return;
        }
        seen[random.usize(..seen.len())] = u64::from_ne_bytes(words[random.usize(..words.len())]);
        if random.u32(..*one_read_in) != 0 {
            return;
        }
        for _ in 0..=random.usize(..=words.len() / 8) {
            let word = &mut words[random.usize(..words.len())];
            let old = u64::from_ne_bytes(*word);
            let choices = [
                old ^ 1 << random.u32(..64),
                old.wrapping_add(8),
                EXTREMES[random.usize(..EXTREMES.len())],
                seen[random.usize(..seen.len())],
                random.u64(..),
            ];
            *word = choices[random.usize(..choices.len())].to_ne_bytes();
        }
    }
}
