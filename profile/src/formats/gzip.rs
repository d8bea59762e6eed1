//! Unpacks a file that may be gzipped, within a limit on its size.

use std::io::{ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use crate::Error;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(crate) fn unpack(mut file: Vec<u8>, limit_bytes: u64) -> Result<Vec<u8>, Error> {
    if file.starts_with(&GZIP_MAGIC) {
        // Gzip ends with the unpacked size. Growing by doubling instead could take twice the memory.
        let stated_size = file.last_chunk().map_or(0, |&size| u64::from(u32::from_le_bytes(size)));
        let mut unpacked = Vec::with_capacity(stated_size.min(limit_bytes) as usize + 1);
        let outcome = MultiGzDecoder::new(&file[..]).take(limit_bytes.saturating_add(1)).read_to_end(&mut unpacked);
        outcome.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Error::Malformed("it is cut short: its gzip stream has no end".to_owned()),
            _ => Error::Malformed(format!("its gzip stream is damaged ({error})")),
        })?;
        file = unpacked;
    }
    if file.len() as u64 > limit_bytes {
        return Err(Error::TooLarge { limit_bytes });
    }
    Ok(file)
}
