//! Unpacks a file that may be gzipped as it is read, within a limit on its size.

use std::io::{self, BufReader, Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use crate::Error;

pub(crate) const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const BUFFER_BYTES: usize = 32 << 10;

/// A file's content. Its errors are each an [`Error`], which [`unwrap`] takes out again.
pub(crate) type Unpacked<'a> = BufReader<Box<dyn Read + 'a>>;

/// Returns the content, and whether the file is gzipped.
pub(crate) fn unpack<'a>(file: impl Read + 'a, limit_bytes: u64) -> Result<(Unpacked<'a>, bool), Error> {
    let mut file = Limited { inner: file, read_bytes: 0, limit_bytes, blame: Error::Read };
    let start = read_start(&mut file, GZIP_MAGIC.len())?;
    let is_packed = start == GZIP_MAGIC;
    let file = Cursor::new(start).chain(file);
    let content: Box<dyn Read> = if is_packed {
        Box::new(Limited { inner: MultiGzDecoder::new(file), read_bytes: 0, limit_bytes, blame: damaged })
    } else {
        Box::new(file)
    };
    Ok((BufReader::with_capacity(BUFFER_BYTES, content), is_packed))
}

/// Reads the first `count` bytes, or all if there are fewer.
pub(crate) fn read_start(content: impl Read, count: usize) -> Result<Vec<u8>, Error> {
    let mut start = Vec::new();
    content.take(count as u64).read_to_end(&mut start).map_err(unwrap)?;
    Ok(start)
}

/// Reads to the end, to find whether the file is whole and within its limit.
pub(crate) fn verify(mut content: impl Read) -> Result<(), Error> {
    io::copy(&mut content, &mut io::sink()).map(drop).map_err(unwrap)
}

pub(crate) fn unwrap(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error: io::Error| match error.kind() {
        ErrorKind::OutOfMemory => Error::OutOfMemory,
        _ => Error::Read(error),
    })
}

fn damaged(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => Error::Malformed("it is cut short: its gzip stream has no end".to_owned()),
        _ => Error::Malformed(format!("its gzip stream is damaged ({error})")),
    }
}

struct Limited<R> {
    inner: R,
    read_bytes: u64,
    limit_bytes: u64,
    /// Explains an error of `inner` that has no explanation yet.
    blame: fn(io::Error) -> Error,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::Interrupted => error,
            _ => io::Error::other(error.downcast().unwrap_or_else(self.blame)),
        })?;
        self.read_bytes += count as u64;
        if self.read_bytes > self.limit_bytes {
            return Err(io::Error::other(Error::TooLarge { limit_bytes: self.limit_bytes }));
        }
        Ok(count)
    }
}
