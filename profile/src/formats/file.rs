//! Reads a file of any known format, going by its content.

use std::borrow::Cow;
use std::io::{BufRead, Cursor, Read, Seek, SeekFrom};

use encoding_rs::{Encoding, UTF_8};

use super::gzip::{self, GZIP_MAGIC, read_start, unpack};
use super::lines::each_line;
use super::{folded, goroutine_dump, pprof, rbspy};
use crate::{Error, Profile, Reader};

const SNIFFED_BYTES: usize = 4096;

/// This begins with the words 0 and 3, of 64 or 32 bits.
const LEGACY_CPU: &str = "a CPU profile in the legacy binary format of gperftools, which go tool pprof -proto converts";
/// What people mistake for a profile: how it begins, and what it is.
const FOREIGN: [(&[u8], &str); 17] = [
    (b"go 1.", "a Go execution trace, for go tool trace"),
    (b"goroutine ", "a text dump of goroutines that is cut off before its first stack"),
    (b"threadcreate profile:", "a text dump of Go's threads that has no stack"),
    (b"--- heapz", "a heap profile in pprof's legacy text format, which go tool pprof -proto converts"),
    (b"--- threadz", "a dump of threads in pprof's legacy text format, which go tool pprof -proto converts"),
    (b"--- contentionz", "a contention profile in pprof's legacy text format, which go tool pprof -proto converts"),
    (b"\0\0\0\0\0\0\0\0\x03\0\0\0", LEGACY_CPU),
    (b"\0\0\0\0\x03\0\0\0", LEGACY_CPU),
    (b"heap profile:", "a heap profile as text, from Go's debug=1 or from gperftools"),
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
    Reader { limit_bytes, keeps_addresses: true }.read(Cursor::new(file))
}

/// Like [`read`] followed by [`Profile::without_addresses`], in less time and memory.
pub fn read_without_addresses(file: Vec<u8>, limit_bytes: u64) -> Result<Profile, Error> {
    Reader { limit_bytes, keeps_addresses: false }.read(Cursor::new(file))
}

/// What came of the first look at a file. pprof takes two.
enum Found<Rest> {
    Profile(Box<Profile>),
    Pprof { start: Vec<u8>, rest: Rest },
}

impl Reader {
    /// Reads pprof, rbspy's raw format, folded stacks or a dump of goroutines, gzipped or not. The file is never held in memory.
    pub fn read(self, mut file: impl Read + Seek) -> Result<Profile, Error> {
        self.refuse_early(&mut file)?;
        let start = match self.read_unless_pprof(&mut file)? {
            Found::Profile(profile) => return Ok(*profile),
            Found::Pprof { start, .. } => start,
        };
        self.read_pprof(file).map_err(|error| name_foreign(&start, error))
    }

    /// Like [`Self::read`], for a pipe. That can be read only once, so pprof is held in memory.
    pub fn read_stream(self, stream: impl Read) -> Result<Profile, Error> {
        match self.read_unless_pprof(stream)? {
            Found::Profile(profile) => Ok(*profile),
            Found::Pprof { start, mut rest } => {
                let mut content = start.clone();
                rest.read_to_end(&mut content).map_err(gzip::unwrap)?;
                self.read_pprof(Cursor::new(content)).map_err(|error| name_foreign(&start, error))
            }
        }
    }

    /// Reads pprof, gzipped or not.
    pub fn read_pprof(self, mut file: impl Read + Seek) -> Result<Profile, Error> {
        let tables = self.pass_over(&mut file, |content| pprof::read_tables(content, self))?;
        self.pass_over(&mut file, |content| tables.read_samples(content))
    }

    fn pass_over<T>(
        self,
        mut file: impl Read + Seek,
        parse: impl FnOnce(&mut dyn BufRead) -> Result<T, Error>,
    ) -> Result<T, Error> {
        file.rewind().map_err(Error::Read)?;
        let (mut content, is_packed) = unpack(file, self.limit_bytes)?;
        parse(&mut content).map_err(|error| blame_packing(error, content, is_packed))
    }

    fn read_unless_pprof<'a>(self, file: impl Read + 'a) -> Result<Found<gzip::Unpacked<'a>>, Error> {
        let (mut rest, is_packed) = unpack(file, self.limit_bytes)?;
        let start = read_start(&mut rest, SNIFFED_BYTES)?;
        let content = start.as_slice().chain(&mut rest);
        let outcome = if start.is_empty() {
            Err(Error::Malformed("it is empty".to_owned()))
        } else if start.starts_with(rbspy::MAGIC) {
            rbspy::read(content, self.allowance())
        } else if is_text(&start) {
            self.read_text(content)
        } else {
            return Ok(Found::Pprof { start, rest });
        };
        match outcome {
            Ok(profile) => Ok(Found::Profile(Box::new(profile))),
            Err(error) => Err(blame_packing(name_foreign(&start, error), rest, is_packed)),
        }
    }

    /// A dump may stand anywhere in a log, so text is read in both ways at once.
    fn read_text(self, content: impl BufRead) -> Result<Profile, Error> {
        let mut stacks = Ok(folded::Stacks::new(self.allowance()));
        let mut dumps = goroutine_dump::Dumps::new(self);
        each_line(content, |number, line| {
            match stacks.as_mut().map(|stacks| stacks.take_line(number, line)) {
                Ok(Err(error @ Error::Malformed(_))) => stacks = Err(error),
                Ok(outcome) => outcome?,
                Err(_) => {}
            }
            dumps.take_line(line)
        })?;
        dumps.finish()?.map_or_else(|| stacks?.finish(), Ok)
    }

    /// Refuses a file that is over the limit without parsing it, which takes far longer than unpacking.
    fn refuse_early(self, mut file: impl Read + Seek) -> Result<(), Error> {
        let length = file.seek(SeekFrom::End(0)).map_err(Error::Read)?;
        if length > self.limit_bytes {
            return Err(Error::TooLarge { limit_bytes: self.limit_bytes });
        }
        // Gzip ends with the unpacked size. In a file that was cut those bytes mean nothing, so they are only a hint.
        file.seek(SeekFrom::Start(length.saturating_sub(4))).map_err(Error::Read)?;
        let stated_bytes = read_start(&mut file, 4)?.try_into().map_or(0, u32::from_le_bytes);
        file.rewind().map_err(Error::Read)?;
        if u64::from(stated_bytes) > self.limit_bytes && read_start(&mut file, GZIP_MAGIC.len())? == GZIP_MAGIC {
            file.rewind().map_err(Error::Read)?;
            gzip::verify(unpack(&mut file, self.limit_bytes)?.0)?;
        }
        file.rewind().map_err(Error::Read)
    }
}

/// Gzip's checksum comes last, so damage first shows as content that makes no sense.
fn blame_packing(error: Error, rest: impl Read, is_packed: bool) -> Error {
    match error {
        Error::Malformed(_) if is_packed => gzip::verify(rest).err().unwrap_or(error),
        _ => error,
    }
}

/// A foreign file is named only if reading failed, since a folded stack may begin in the same way.
fn name_foreign(start: &[u8], error: Error) -> Error {
    match FOREIGN.iter().find(|(mark, _)| start.starts_with(mark)) {
        Some((_, what)) if matches!(error, Error::Malformed(_)) => Error::Malformed(format!("it is {what}")),
        _ => error,
    }
}

/// Decodes text as an editor or a shell saves it: as UTF-8, or as UTF-16 with a byte-order mark, as PowerShell does.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    let (text, _encoding, _has_errors) = UTF_8.decode(bytes);
    text
}

/// Protobuf has bytes below a tab from its first fields on. Of text, only UTF-16 has them.
fn is_text(start: &[u8]) -> bool {
    Encoding::for_bom(start).is_some() || start.iter().all(|&byte| byte >= b'\t')
}
