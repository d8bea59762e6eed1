//! Reads Node's inspector agent and its event loop from memory.
//!
//! The command line cannot say where the inspector would open: `process.title` overwrites it, and a file or the app's
//! own code may set the address. No symbol leads to the agent, so it is found by the handle that SIGUSR1 wakes.

use std::io::ErrorKind;
use std::time::Duration;

use podspy_api::{Code, Problem};
use podspy_procinfo::maps::mapped_files;
use podspy_procinfo::privilege;
use podspy_sampler::survey::Process;
use podspy_sampler::{Memory, Module};

use crate::process::exited;

/// Offsets in libuv's handles and its loop, which its ABI fixes for all of version 1.
const HANDLE_DATA: usize = 0;
const HANDLE_LOOP: usize = 8;
const HANDLE_TYPE: usize = 16;
const HANDLE_NEXT: usize = 32;
const HANDLE_PREVIOUS: usize = 40;
const SIGNAL_NUMBER: usize = 104;
const ASYNC_PENDING: u64 = 120;
const LOOP_HANDLES: u64 = 16;
const LOOP_BACKEND_FD: u64 = 64;
const LOOP_TIME: u64 = 544;
const UV_ASYNC: u32 = 1;
const UV_SIGNAL: u32 = 16;

/// Offsets in `node::inspector::Agent`, which are the same from Node 20 to 26.
const AGENT_IO: u64 = 24;
const AGENT_PUBLISH_UID: u64 = 88;
const AGENT_CONFIGURED_HOST: u64 = 128;
const AGENT_HOST_PORT: u64 = 168;
/// The host and the port follow a mutex, which is larger with glibc on arm64.
const MUTEX_BYTES: [u64; 2] = [40, 48];
const STRING_BYTES: u64 = 32;
/// A shorter `std::string` holds its text itself.
const MIN_ALLOCATED_STRING_BYTES: u64 = 16;

const MAX_STRING_BYTES: u64 = 4096;
const MAX_VARIABLE_BYTES: u64 = 4 << 20;
const MAX_HANDLES: usize = 1 << 20;
const MAX_WALKS: usize = 20;

pub struct Internals<'a> {
    pub process: &'a Process,
    memory: Memory,
    /// The `uv_async_t` through which SIGUSR1 asks the main thread to open the inspector.
    wake_up: u64,
    event_loop: u64,
    agent: u64,
    /// The host on which the inspector listens, which the port follows.
    host: u64,
}

pub struct Inspector {
    pub is_open: bool,
    /// The event loop has yet to act on a signal, and will open the inspector when it next polls.
    pub is_pending: bool,
    pub host: String,
    /// 0 stands for any free port.
    pub port: u16,
}

impl<'a> Internals<'a> {
    pub fn find(process: &'a Process) -> Result<Self, Problem> {
        let target = &process.target;
        let memory = Memory { pid: target.pid };
        memory.reopen();
        let files = mapped_files(target.pid).and_then(|files| {
            files.first().map(|file| memory.fill(file.address, &mut [0])).transpose()?;
            Ok(files)
        });
        let files = match files {
            _ if !process.identity.is_current() => return Err(exited(process)),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let explain = |cause: &str| format!("{cause} Only Node's memory can prove that a signal is safe.");
                return Err(privilege::explain(target).reworded(explain));
            }
            files => files.unwrap_or_default(),
        };
        let file = files.iter().find(|file| file.name().starts_with("libnode.so")).or(files.first());
        let variables = file.and_then(|file| Module::open(memory, file.address)).map(|module| module.variables);
        let found = variables.into_iter().flatten().find_map(|range| {
            let bytes =
                memory.bytes(range.start, range.end.checked_sub(range.start)?.min(MAX_VARIABLE_BYTES) as usize)?;
            let is_async = |&offset: &usize| bytes.get(offset + HANDLE_TYPE..).is_some_and(|it| int(it, 0) == UV_ASYNC);
            let at = |offset: usize| Self::at(process, memory, range.start.wrapping_add(offset as u64));
            (0..bytes.len()).step_by(8).filter(is_async).find_map(at)
        });
        let Some(found) = found else {
            let message = format!(
                "cannot find the inspector of {target} in its memory, so podspy sends it no signal. If it is starting or \
                 ending, capture again. Otherwise this build has no inspector, or is not one that docs/node.md lists."
            );
            return Err(Problem::new(Code::UnsupportedRuntime, message));
        };
        found.require_published()?;
        Ok(found)
    }

    /// Believes that the handle is the agent's only if every field that can be checked fits.
    fn at(process: &'a Process, memory: Memory, wake_up: u64) -> Option<Self> {
        let handle: [u8; 16] = memory.array(wake_up)?;
        let [agent, event_loop] = [HANDLE_DATA, HANDLE_LOOP].map(|offset| word(&handle, offset));
        if !is_pointer(agent) || !is_pointer(event_loop) {
            return None;
        }
        let publish_uid = string(memory, agent + AGENT_PUBLISH_UID)?;
        let is_destination = |name| matches!(name, "stderr" | "http" | "");
        if !publish_uid.split(',').all(is_destination) || string(memory, agent + AGENT_CONFIGURED_HOST)?.is_empty() {
            return None;
        }
        // `std::make_shared` puts the object right after its counters.
        let host_port = memory.word(agent + AGENT_HOST_PORT).filter(|&it| is_pointer(it))?;
        if memory.word(agent + AGENT_HOST_PORT + 8)? != host_port - 16 {
            return None;
        }
        let host = MUTEX_BYTES.map(|bytes| host_port + bytes).into_iter().find(|&at| string(memory, at).is_some())?;
        Some(Self { process, memory, wake_up, event_loop, agent, host })
    }

    /// Without its id, nobody can connect to the inspector, and so nobody could close it.
    fn require_published(&self) -> Result<(), Problem> {
        if string(self.memory, self.agent + AGENT_PUBLISH_UID).is_some_and(|it| it.contains("http")) {
            return Ok(());
        }
        let message = format!(
            "{} keeps its inspector's id from clients. Add http to its --inspect-publish-uid, or leave that flag out.",
            self.process.target
        );
        Err(Problem::new(Code::NoAttach, message))
    }

    pub fn inspector(&self) -> Result<Inspector, Problem> {
        let read = || {
            // Node clears the handle's pointer when it shuts down.
            self.memory.word(self.wake_up).filter(|&agent| agent == self.agent)?;
            Some(Inspector {
                is_pending: self.memory.u32(self.wake_up + ASYNC_PENDING)? != 0,
                is_open: self.memory.word(self.agent + AGENT_IO)? != 0,
                host: string(self.memory, self.host)?,
                port: self.memory.u32(self.host + STRING_BYTES)?.try_into().ok()?,
            })
        };
        read().ok_or_else(|| exited(self.process))
    }

    /// Whether the app has a listener for the signal. Returns `None` if its handles changed during every walk.
    pub fn listens_to(&self, signal: i32) -> Option<bool> {
        (0..MAX_WALKS).find_map(|_| self.walk_handles(signal))
    }

    fn walk_handles(&self, signal: i32) -> Option<bool> {
        let head = self.event_loop + LOOP_HANDLES;
        let mut previous = head;
        let mut link = self.memory.word(head)?;
        for _ in 0..MAX_HANDLES {
            if link == head {
                return Some(false);
            }
            let handle: [u8; SIGNAL_NUMBER + 4] = self.memory.array(link.checked_sub(HANDLE_NEXT as u64)?)?;
            if word(&handle, HANDLE_LOOP) != self.event_loop || word(&handle, HANDLE_PREVIOUS) != previous {
                return None;
            }
            if int(&handle, HANDLE_TYPE) == UV_SIGNAL && int(&handle, SIGNAL_NUMBER) == signal.cast_unsigned() {
                return Some(true);
            }
            previous = link;
            link = word(&handle, HANDLE_NEXT);
        }
        None
    }

    /// When the main loop last read the monotonic clock. It does so on each turn, and whenever a timer is set.
    pub fn loop_time(&self) -> Option<Duration> {
        self.memory.word(self.event_loop + LOOP_TIME).map(Duration::from_millis)
    }

    /// The descriptor on which the main loop waits for events.
    pub fn loop_descriptor(&self) -> Option<u64> {
        self.memory.u32(self.event_loop + LOOP_BACKEND_FD).map(u64::from)
    }
}

/// Reads a `std::string` of libstdc++.
fn string(memory: Memory, address: u64) -> Option<String> {
    let header: [u8; 24] = memory.array(address)?;
    let [text, length, capacity] = [0, 8, 16].map(|offset| word(&header, offset));
    let max_length = if text == address + 16 {
        MIN_ALLOCATED_STRING_BYTES - 1
    } else if is_pointer(text) && capacity >= MIN_ALLOCATED_STRING_BYTES {
        capacity.min(MAX_STRING_BYTES)
    } else {
        return None;
    };
    let mut bytes = memory.bytes(text, (length <= max_length).then(|| length as usize + 1)?)?;
    (bytes.pop() == Some(0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// Adding an offset to such a value cannot overflow.
fn is_pointer(value: u64) -> bool {
    value.is_multiple_of(8) && (1 << 16..1 << 56).contains(&value)
}

fn word(bytes: &[u8], offset: usize) -> u64 {
    bytes[offset..].first_chunk().copied().map_or(0, u64::from_ne_bytes)
}

fn int(bytes: &[u8], offset: usize) -> u32 {
    bytes[offset..].first_chunk().copied().map_or(0, u32::from_ne_bytes)
}
