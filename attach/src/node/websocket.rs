//! The little of HTTP and WebSocket that Node's inspector speaks: whole text messages, with no extensions.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::timed::Timed;

const FINAL_TEXT: u8 = 0x81;
const FINAL_CLOSE: u8 = 0x88;
/// A frame of a kind that the protocol keeps in reserve.
const RESERVED: u8 = 0x83;
const MASKED: u8 = 0x80;
/// A mask only protects proxies, and there is none on loopback.
const MASK: [u8; 4] = [0; 4];
const UPGRADE: &str = "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n\
                       Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
const MAX_HEAD_BYTES: u64 = 8 << 10;
const MAX_HEADERS: usize = 32;
const MAX_LIST_BYTES: u64 = 64 << 10;
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// The id of the inspector at this address. Its own thread answers, even while the event loop is blocked.
pub fn inspector_id(address: SocketAddr, deadline: Instant) -> io::Result<String> {
    #[derive(Deserialize)]
    struct Entry {
        id: String,
    }
    let (reader, body_bytes) = get(address, "json/list", "", 200, deadline)?;
    let entries: Vec<Entry> = serde_json::from_reader(reader.take(body_bytes.min(MAX_LIST_BYTES)))?;
    let is_id = |id: &String| (1..=64).contains(&id.len()) && id.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
    entries.into_iter().next().map(|entry| entry.id).filter(is_id).ok_or_else(|| invalid("it lists no inspector"))
}

/// Sends a request, and reads the head of its answer. Returns the rest, and the length of the body.
fn get(
    address: SocketAddr,
    path: &str,
    headers: &str,
    status: u16,
    deadline: Instant,
) -> io::Result<(BufReader<Timed>, u64)> {
    let mut stream = TcpStream::connect_timeout(&address, WRITE_TIMEOUT)?;
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(WRITE_TIMEOUT))?;
    stream.write_all(format!("GET /{path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n").as_bytes())?;
    let mut reader = BufReader::new(Timed { socket: stream.into(), deadline });
    let mut head = Vec::new();
    let mut limited = reader.by_ref().take(MAX_HEAD_BYTES);
    while !head.ends_with(b"\r\n\r\n") {
        if limited.read_until(b'\n', &mut head)? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    if response.parse(&head).is_err() || response.code != Some(status) {
        return Err(invalid("it refused the request"));
    }
    let length = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    Ok((reader, length.and_then(|header| str::from_utf8(header.value).ok()?.parse().ok()).unwrap_or(0)))
}

pub struct WebSocket(BufReader<Timed>);

impl WebSocket {
    pub fn connect(address: SocketAddr, id: &str, deadline: Instant) -> io::Result<Self> {
        Ok(Self(get(address, id, UPGRADE, 101, deadline)?.0))
    }

    pub fn send(&mut self, message: &str) -> io::Result<()> {
        self.0.get_mut().socket.write_all(&frame(FINAL_TEXT, message))
    }

    /// Sends a last message and hangs up, in one write.
    ///
    /// Closing the inspector blocks the event loop until its clients have hung up, so that must not wait for this process.
    /// A frame that is not allowed makes Node drop the connection at once, before it could have an answer to write to it.
    pub fn send_and_hang_up(&mut self, message: &str) -> io::Result<()> {
        let socket = &mut self.0.get_mut().socket;
        socket.write_all(&[frame(FINAL_TEXT, message), frame(RESERVED, "")].concat())?;
        // This fails if the inspector has been quicker.
        let _ = socket.shutdown(Shutdown::Write);
        Ok(())
    }

    /// Waits for a frame, and fails if the inspector hangs up instead. It is no failure if none comes.
    pub fn require_open(&mut self, deadline: Instant) -> io::Result<()> {
        self.0.get_mut().deadline = deadline;
        match self.0.fill_buf() {
            Ok([] | [FINAL_CLOSE, ..]) => Err(ErrorKind::ConnectionAborted.into()),
            Err(error) if error.kind() != ErrorKind::TimedOut => Err(error),
            _ => Ok(()),
        }
    }

    pub fn receive(&mut self, max_bytes: u64, deadline: Instant) -> io::Result<Vec<u8>> {
        self.0.get_mut().deadline = deadline;
        read_frame(&mut self.0, max_bytes)
    }
}

fn frame(kind: u8, text: &str) -> Vec<u8> {
    let mut frame = vec![kind];
    match text.len() {
        length @ ..126 => frame.push(MASKED | length as u8),
        length @ ..65536 => frame.extend([MASKED | 126].into_iter().chain((length as u16).to_be_bytes())),
        length => frame.extend([MASKED | 127].into_iter().chain((length as u64).to_be_bytes())),
    }
    frame.extend(MASK);
    frame.extend(text.as_bytes());
    frame
}

fn read_frame(reader: &mut impl Read, max_bytes: u64) -> io::Result<Vec<u8>> {
    let length = match read_array(reader)? {
        [FINAL_CLOSE, _] => return Err(ErrorKind::ConnectionAborted.into()),
        [FINAL_TEXT, length @ ..126] => u64::from(length),
        [FINAL_TEXT, 126] => u16::from_be_bytes(read_array(reader)?).into(),
        [FINAL_TEXT, 127] => u64::from_be_bytes(read_array(reader)?),
        _ => return Err(invalid("it sent a frame that is no whole text")),
    };
    if length > max_bytes {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let mut message = Vec::new();
    if (reader.take(length).read_to_end(&mut message)? as u64) < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok(message)
}

fn read_array<const N: usize>(reader: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    reader.read_exact(&mut bytes).map(|()| bytes)
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<usize, ErrorKind> {
        read_frame(&mut &bytes[..], 1000).map(|message| message.len()).map_err(|error| error.kind())
    }

    #[test]
    fn a_frame_is_read_only_if_it_is_whole_text_within_the_limit() {
        assert_eq!(read(b"\x81\x02{}"), Ok(2));
        assert_eq!(read(&[&b"\x81\x7e\x01\x00"[..], &[b' '; 256]].concat()), Ok(256));
        assert_eq!(read(b"\x81\x7f\xff\xff\xff\xff\xff\xff\xff\xff"), Err(ErrorKind::FileTooLarge));
        assert_eq!(read(b"\x81\x05{}"), Err(ErrorKind::UnexpectedEof));
        assert_eq!(read(b"\x01\x02{}"), Err(ErrorKind::InvalidData));
        assert_eq!(read(b"\x88\x00"), Err(ErrorKind::ConnectionAborted));
    }
}
