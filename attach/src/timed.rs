//! A socket whose reads all end by one deadline, however slowly the app sends.

use std::io::{self, ErrorKind, Read};
use std::time::Instant;

use socket2::Socket;

pub struct Timed {
    pub socket: Socket,
    pub deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The socket counts in microseconds, and takes none for no limit.
        let left = self.deadline.checked_duration_since(Instant::now()).filter(|left| left.as_micros() > 0);
        self.socket.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
        match self.socket.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
            outcome => outcome,
        }
    }
}
