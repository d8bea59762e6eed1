//! Reads the labels that `runtime/pprof` has given a goroutine. A set of them never changes once it is made.

use std::rc::Rc;

use crate::native::pclntab::{Pages, Release};
use crate::os::memory::Fields;

const MAX_LABELS: u64 = 64;
const MAX_TEXT_BYTES: u64 = 1024;

/// The offsets of fields in the `hmap` of Go before 1.24, and in each of its buckets of eight strings.
const LOG_OF_BUCKETS: usize = 9;
const BUCKETS: usize = 16;
const OLD_BUCKETS: usize = 24;
const KEYS: usize = 8;
const VALUES: usize = 136;
const OVERFLOW: usize = 264;
const BUCKET_BYTES: usize = 272;
/// A slot with a lower hash is empty, or has been moved.
const MIN_HASH: u8 = 5;
const MAX_LOG_OF_BUCKETS: u8 = 4;
const MAX_CHAIN_LENGTH: usize = 8;

/// Each has a key and a value.
pub type Labels = Rc<[(String, String)]>;

pub fn read(pages: &mut Pages, release: Release, address: u64) -> Option<Labels> {
    let pairs = if release < Release(24) { of_map(pages, address)? } else { of_slice(pages, address)? };
    let pairs = pairs.iter().take(MAX_LABELS as usize);
    pairs.map(|(key, value)| Some((text(pages, key)?, text(pages, value)?))).collect()
}

/// A string's address and length.
type Text = [u8; 16];

fn of_slice(pages: &mut Pages, address: u64) -> Option<Vec<(Text, Text)>> {
    let slice: [u8; 16] = pages.array(address)?;
    let pairs = pages.bytes(slice.word(0), 32 * slice.word(8).min(MAX_LABELS) as usize)?;
    Some(pairs.chunks(32).map(|pair| (pair.field(0), pair.field(16))).collect())
}

fn of_map(pages: &mut Pages, address: u64) -> Option<Vec<(Text, Text)>> {
    let map = pages.word(address)?;
    let map: [u8; 32] = pages.array(map)?;
    let count = 1_u64 << Some(map[LOG_OF_BUCKETS]).filter(|&log| log <= MAX_LOG_OF_BUCKETS)?;
    let mut pairs = Vec::new();
    // A map that has grown may still have entries in its old buckets.
    for (array, count) in [(map.pointer(BUCKETS), count), (map.pointer(OLD_BUCKETS), count / 2)] {
        for number in 0..count {
            let mut next = array.map(|array| array + number * BUCKET_BYTES as u64);
            for _ in 0..MAX_CHAIN_LENGTH {
                let Some(address) = next else { break };
                let bucket: [u8; BUCKET_BYTES] = pages.array(address)?;
                let used = (0..8).filter(|&slot| bucket[slot] >= MIN_HASH);
                pairs.extend(used.map(|slot| (bucket.field(KEYS + 16 * slot), bucket.field(VALUES + 16 * slot))));
                next = bucket.pointer(OVERFLOW);
            }
        }
    }
    Some(pairs)
}

fn text(pages: &mut Pages, text: &Text) -> Option<String> {
    let bytes = pages.bytes(text.word(0), text.word(8).min(MAX_TEXT_BYTES) as usize)?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
