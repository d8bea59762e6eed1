//! How much a reader takes from a file. No length that a file states is believed: memory is spent on what has arrived.

use crate::model::quota::Refusal;
use crate::{Error, Profile, Quota};

/// The most that one line, or one of pprof's fields, may take. A stack of 100,000 frames needs a third of it.
pub(crate) const MAX_ITEM_BYTES: usize = 64 << 20;
/// A call can take a single byte in a file, and about 30 in memory.
const MEMORY_PER_FILE_BYTE: u64 = 8;

/// The terms on which a file is read.
#[derive(Clone, Copy, Debug)]
pub struct Reader {
    /// The limit on the file's size, both packed and unpacked.
    pub limit_bytes: u64,
    /// Without addresses, the result is that of [`Profile::without_addresses`], in less time and memory.
    pub keeps_addresses: bool,
}

impl Reader {
    pub(crate) fn allowance(self) -> Allowance {
        let quota = Quota::all_or_nothing(self.limit_bytes.saturating_mul(MEMORY_PER_FILE_BYTE));
        Allowance { quota, limit_bytes: self.limit_bytes }
    }
}

/// The memory that the profile of one file may take.
pub(crate) struct Allowance {
    quota: Quota,
    pub limit_bytes: u64,
}

impl Allowance {
    /// Call this before adding a string, a frame, a call or a sample.
    pub fn make_room(&mut self, profile: &mut Profile) -> Result<(), Error> {
        self.quota.require(profile).map_err(|refusal| match refusal {
            Refusal::OverLimit => Error::TooLarge { limit_bytes: self.limit_bytes },
            Refusal::OutOfMemory => Error::OutOfMemory,
        })
    }
}

pub(crate) fn item_too_long(what: &str) -> Error {
    Error::Malformed(format!("{what} goes on for over {} MiB, which no profile's does", MAX_ITEM_BYTES >> 20))
}
