//! HotSpot's attach protocol: a connection takes one request, and answers with a status and some text.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use podspy_sampler::survey::Process;
use socket2::{Domain, SockAddr, Socket, Type};

use super::tmp::Tmp;
use crate::process::exited;
use crate::timed::Timed;

/// For a command that needs at most a safepoint.
pub const SHORT_WAIT: Duration = Duration::from_secs(20);
/// JFR's first start takes over a second of CPU time, which is a minute in a busy container with a low limit.
pub const LONG_WAIT: Duration = Duration::from_secs(60);

const MAX_REPLY_BYTES: u64 = 1 << 20;
const MAX_QUOTED_CHARACTERS: usize = 200;

/// A JVM whose attach listener runs.
pub struct Jvm<'a> {
    pub process: &'a Process,
    pub tmp: Tmp,
    /// Whether it streams its replies unless told not to, once it has been asked.
    streams: Cell<Option<bool>>,
}

impl<'a> Jvm<'a> {
    pub fn new(process: &'a Process, tmp: Tmp) -> Self {
        Self { process, tmp, streams: Cell::new(None) }
    }

    /// Runs a command as `jcmd` does. Most commands report a failure only in their text, so the status is left out.
    pub fn command(&self, command: &str, wait: Duration) -> Result<String, Problem> {
        self.read(self.request("jcmd", command, wait)?, wait)
    }

    /// Returns the reply after its status.
    ///
    /// Java 25 writes a thread dump into the socket while all threads stand still, so a sidecar that is throttled would
    /// hold the app for as long. It is told to finish each reply in its own memory first, as older releases do.
    pub fn request(&self, operation: &str, argument: &str, wait: Duration) -> Result<BufReader<Timed>, Problem> {
        let request = if self.streams(wait)? {
            let body = format!("{operation} streaming=0\0{argument}\0");
            format!("2\0{}\0{body}", body.len())
        } else {
            in_first_version(operation, argument)
        };
        self.send(&request, wait)
    }

    /// The reply is such as `2 streaming`. Before Java 24 it says that the operation is unknown.
    fn streams(&self, wait: Duration) -> Result<bool, Problem> {
        if let Some(known) = self.streams.get() {
            return Ok(known);
        }
        let reply = self.read(self.send(&in_first_version("getversion", "options"), wait)?, wait)?;
        let mut words = reply.trim_end().split([' ', ',']);
        let has_second_version = words.next().and_then(|it| it.parse::<u32>().ok()) >= Some(2);
        let streams = has_second_version && words.any(|option| option == "streaming");
        self.streams.set(Some(streams));
        Ok(streams)
    }

    fn read(&self, reply: BufReader<Timed>, wait: Duration) -> Result<String, Problem> {
        let mut bytes = Vec::new();
        reply.take(MAX_REPLY_BYTES).read_to_end(&mut bytes).map_err(|error| self.failure(&error, wait))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn send(&self, request: &str, wait: Duration) -> Result<BufReader<Timed>, Problem> {
        let send = || {
            let deadline = Instant::now() + wait;
            let mut socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
            // This also bounds the wait for a place in the queue of a listener that hangs.
            socket.set_write_timeout(Some(wait))?;
            socket.connect(&SockAddr::unix(self.tmp.socket())?)?;
            // Two containers may share one /tmp, and each have a JVM as its PID 1.
            if getsockopt(&socket, PeerCredentials)?.pid().cast_unsigned() != self.process.target.pid {
                return Err(ErrorKind::AddrInUse.into());
            }
            socket.write_all(request.as_bytes())?;
            let mut reply = BufReader::new(Timed { socket, deadline });
            match reply.by_ref().take(16).read_until(b'\n', &mut Vec::new())? {
                0 => Err(ErrorKind::UnexpectedEof.into()),
                _ => Ok(reply),
            }
        };
        send().map_err(|error| self.failure(&error, wait))
    }

    /// The release, such as 21.
    pub fn release(&self) -> Result<u32, Problem> {
        let reply = self.command("VM.version", SHORT_WAIT)?;
        let version = reply.lines().find_map(|line| line.strip_prefix("JDK "));
        let release = version.and_then(|it| it.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        release.ok_or_else(|| self.unexpected("name its version", &reply))
    }

    pub fn failure(&self, error: &io::Error, wait: Duration) -> Problem {
        let target = &self.process.target;
        let message = match error.kind() {
            _ if !self.process.identity.is_current() => return exited(self.process),
            ErrorKind::WouldBlock | ErrorKind::TimedOut => format!(
                "{target} did not answer within {} s. It may be starved of CPU time, collecting garbage without end, or \
                 busy with another tool's command. Look at its vitals, and try again.",
                wait.as_secs()
            ),
            ErrorKind::AddrInUse => format!(
                "another process has taken the attach socket of {target}, as happens when two containers share one \
                 /tmp. Nothing was sent. Give each container a /tmp of its own."
            ),
            _ => format!("the attach socket of {target} failed: {error}. If the JVM is not shutting down, try again."),
        };
        Problem::new(Code::AttachFailed, message)
    }

    pub fn unexpected(&self, task: &str, reply: &str) -> Problem {
        let message = format!(
            "{} did not {task}, and answered: {} Look at its log, and try again.",
            self.process.target,
            quoted(reply)
        );
        Problem::new(Code::AttachFailed, message)
    }
}

/// Version 1 of the protocol always has three arguments.
fn in_first_version(operation: &str, argument: &str) -> String {
    format!("1\0{operation}\0{argument}\0\0\0")
}

/// A reply as one short sentence in quotes.
pub fn quoted(reply: &str) -> String {
    let words: Vec<_> = reply.split_whitespace().take(MAX_QUOTED_CHARACTERS).collect();
    format!("\"{}\".", one_line(&words.join(" "), MAX_QUOTED_CHARACTERS).trim_end_matches('.'))
}
