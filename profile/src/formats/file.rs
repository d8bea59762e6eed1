//! Reads a file of any known format, going by its content.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use super::gzip::unpack;
use super::pprof::{self, Addresses};
use super::{folded, rbspy};
use crate::{Error, Profile};

const SNIFFED_BYTES: usize = 4096;

/// What people mistake for a profile: how it begins, and what it is.
const FOREIGN: [(&[u8], &str); 11] = [
    (b"go 1.", "a Go execution trace, for go tool trace"),
    (b"goroutine ", "a text dump of goroutines, as debug=1 or debug=2 gives"),
    (b"heap profile:", "a text dump of Go's heap, as debug=1 gives"),
    (b"--- ", "a text dump of Go's contention, as debug=1 gives"),
    (b"<?xml", "a finished picture or other XML"),
    (b"<svg", "a finished picture"),
    (b"<!", "a web page"),
    (b"{", "JSON, such as an error that curl saved or a speedscope file"),
    (b"\x7fELF", "a program"),
    (b"PK\x03\x04", "a zip archive"),
    (b"PERFILE2", "perf's own data"),
];

/// Reads pprof, rbspy's raw format or folded stacks, gzipped or not. `limit_bytes` applies after decompression.
pub fn read(file: Vec<u8>, limit_bytes: u64) -> Result<Profile, Error> {
    read_any(file, limit_bytes, Addresses::Keep)
}

/// Like [`read`] followed by [`Profile::without_addresses`], in less time and memory.
pub fn read_without_addresses(file: Vec<u8>, limit_bytes: u64) -> Result<Profile, Error> {
    read_any(file, limit_bytes, Addresses::Drop)
}

fn read_any(file: Vec<u8>, limit_bytes: u64, addresses: Addresses) -> Result<Profile, Error> {
    let unpacked = unpack(file, limit_bytes)?;
    if unpacked.is_empty() {
        return Err(Error::Malformed("it is empty".to_owned()));
    }
    if unpacked.starts_with(rbspy::MAGIC) {
        return rbspy::read(&unpacked);
    }
    let foreign = FOREIGN.iter().find(|(start, _)| unpacked.starts_with(start));
    let profile = if is_text(&unpacked) {
        folded::read(&decode_text(&unpacked))
    } else {
        pprof::decode(unpacked, limit_bytes, addresses)
    };
    // A foreign file is named only if reading failed, since a folded stack may begin in the same way.
    profile.map_err(|error| foreign.map_or(error, |(_, what)| Error::Malformed(format!("it is {what}"))))
}

/// Decodes text as an editor or a shell saves it: as UTF-8, or as UTF-16 with a byte-order mark, as PowerShell does.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    let (text, _encoding, _has_errors) = UTF_8.decode(bytes);
    text
}

/// Protobuf has bytes below a tab from its first fields on. Of text, only UTF-16 has them.
fn is_text(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_some() || bytes.iter().take(SNIFFED_BYTES).all(|&byte| byte >= b'\t')
}
