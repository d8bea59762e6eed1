//! Reads Node's inspector agent and its event loop from memory.
//!
//! The command line cannot say where the inspector would open: `process.title` overwrites it, and a file or the app's
//! own code may set the address. No symbol leads to the agent, so it is found by what it looks like:
//! libuv's variables hold the main loop, and one of the loop's handles points to the agent.

use std::io::ErrorKind;
use std::ops::Range;
use std::time::Duration;

use podspy_api::{Code, Problem};
use podspy_procinfo::maps::mapped_files;
use podspy_procinfo::privilege;
use podspy_sampler::survey::Process;
use podspy_sampler::{Fields, Memory, Module};
use rustix::process::Signal;

use crate::process::{catches, exited};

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

/// In `node::inspector::Agent`, this pointer is null while the inspector is closed.
const AGENT_IO: u64 = 24;
/// The agent's options and the address follow, at offsets that differ between releases.
const AGENT_OPTIONS: Range<u64> = 72..256;
/// The host and the port follow a mutex, which is larger with glibc on arm64.
const MUTEX_BYTES: [u64; 2] = [40, 48];
const STRING_BYTES: u64 = 32;
/// A shorter `std::string` holds its text itself.
const MIN_ALLOCATED_STRING_BYTES: u64 = 16;

const MAX_STRING_BYTES: u64 = 4096;
const MAX_VARIABLE_BYTES: u64 = 4 << 20;
const MAX_HANDLES: usize = 1 << 20;
const MAX_EARLY_HANDLES: usize = 256;
const MAX_WALKS: usize = 20;

pub struct Internals<'a> {
    pub process: &'a Process,
    memory: Memory,
    /// The `uv_async_t` through which SIGUSR1 asks the main thread to open the inspector.
    wake_up: u64,
    event_loop: u64,
    agent: u64,
    /// Whether the inspector tells clients its id.
    is_published: bool,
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
        let library = |name| files.iter().find(|file| file.name().starts_with(name));
        let file = library("libuv.so").or(library("libnode.so")).or(files.first());
        let variables = file.and_then(|file| Module::open(memory, file.address)).map(|module| module.variables);
        let found = variables.into_iter().flatten().flat_map(|range| loops_in(memory, range)).find_map(|event_loop| {
            // The agent's handle is among the first that Node makes.
            let handles = handles(memory, event_loop).take(MAX_EARLY_HANDLES).flatten();
            let mut wake_ups = handles.filter(|handle| handle.kind == UV_ASYNC);
            wake_ups.find_map(|handle| Self::at(process, memory, event_loop, &handle))
        });
        let Some(found) = found else {
            // With the flags that switch the signal off, Node makes no such handle.
            if !catches(process, Signal::USR1)? {
                let message = format!(
                    "{target} does not take SIGUSR1, so podspy cannot open its inspector. If it is starting, capture \
                     again. Otherwise start it without --disable-sigusr1 and --permission."
                );
                return Err(Problem::new(Code::NoAttach, message));
            }
            let message = format!(
                "cannot find the inspector of {target} in its memory, so podspy sends it no signal. If it is starting or \
                 ending, capture again. Otherwise this build has no inspector, or is not one that docs/node.md lists."
            );
            return Err(Problem::new(Code::UnsupportedRuntime, message));
        };
        found.require_published()?;
        Ok(found)
    }

    /// Believes that the handle is the agent's only if that has both a list of destinations and a shared address.
    fn at(process: &'a Process, memory: Memory, event_loop: u64, handle: &Handle) -> Option<Self> {
        let agent = Some(handle.data).filter(|&it| is_pointer(it))?;
        let mut fields = AGENT_OPTIONS.step_by(8).map(|offset| agent + offset);
        let are_destinations = |text: &String| text.split(',').all(|name| matches!(name, "stderr" | "http"));
        let destinations = fields.find_map(|field| string(memory, field).filter(are_destinations))?;
        let host = fields.find_map(|field| {
            // `std::make_shared` puts the object right after its counters.
            let shared = memory.word(field).filter(|&it| is_pointer(it) && memory.word(field + 8) == Some(it - 16))?;
            MUTEX_BYTES.map(|bytes| shared + bytes).into_iter().find(|&host| string(memory, host).is_some())
        })?;
        let is_published = destinations.contains("http");
        Some(Self { process, memory, wake_up: handle.address, event_loop, agent, is_published, host })
    }

    /// Without its id, nobody can connect to the inspector, and so nobody could close it.
    fn require_published(&self) -> Result<(), Problem> {
        if self.is_published {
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
                port: u16::from_le_bytes(self.memory.array(self.host + STRING_BYTES)?),
            })
        };
        read().ok_or_else(|| exited(self.process))
    }

    /// Whether the app has a listener for the signal. Returns `None` if its handles changed during every walk.
    pub fn listens_to(&self, signal: i32) -> Option<bool> {
        let is_listener = |handle: &Handle| handle.kind == UV_SIGNAL && handle.signal == signal.cast_unsigned();
        (0..MAX_WALKS).find_map(|_| {
            let mut handles = handles(self.memory, self.event_loop);
            match handles.find(|handle| handle.as_ref().is_none_or(is_listener)) {
                Some(found) => found.map(|_| true),
                None => Some(false),
            }
        })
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

struct Handle {
    address: u64,
    data: u64,
    kind: u32,
    /// This means something only in a handle of a signal.
    signal: u32,
}

/// The variables that are loops: those that have a first handle, which points back at them.
fn loops_in(memory: Memory, range: Range<u64>) -> Vec<u64> {
    let length = range.end.saturating_sub(range.start).min(MAX_VARIABLE_BYTES) as usize;
    let bytes = memory.bytes(range.start, length).unwrap_or_default();
    let has_list = |&offset: &usize| {
        let [first, last] = [0, 8].map(|it| bytes.word(offset + LOOP_HANDLES as usize + it));
        let descriptor = bytes.u32(offset + LOOP_BACKEND_FD as usize);
        is_pointer(first) && is_pointer(last) && (3..1 << 20).contains(&descriptor)
    };
    let offsets = (0..bytes.len().saturating_sub(LOOP_TIME as usize)).step_by(8).filter(has_list);
    let addresses = offsets.map(|offset| range.start.wrapping_add(offset as u64)).filter(|&it| is_pointer(it));
    addresses.filter(|&address| matches!(handles(memory, address).next(), Some(Some(_)))).collect()
}

/// A loop's handles. The last item is `None` if the list changed during the walk, or is too long.
fn handles(memory: Memory, event_loop: u64) -> impl Iterator<Item = Option<Handle>> {
    let head = event_loop + LOOP_HANDLES;
    let mut previous = head;
    let mut next = Some(memory.word(head).unwrap_or(0));
    (0..=MAX_HANDLES).map_while(move |count| {
        let link = next.take().filter(|&link| link != head)?;
        let address = link.wrapping_sub(HANDLE_NEXT as u64);
        let fits =
            |it: &[u8; SIGNAL_NUMBER + 4]| it.word(HANDLE_LOOP) == event_loop && it.word(HANDLE_PREVIOUS) == previous;
        let Some(bytes) = memory.array(address).filter(fits).filter(|_| is_pointer(address) && count < MAX_HANDLES)
        else {
            return Some(None);
        };
        previous = link;
        next = Some(bytes.word(HANDLE_NEXT));
        let [kind, signal] = [HANDLE_TYPE, SIGNAL_NUMBER].map(|offset| bytes.u32(offset));
        Some(Some(Handle { address, data: bytes.word(HANDLE_DATA), kind, signal }))
    })
}

/// Reads a `std::string` of libstdc++.
fn string(memory: Memory, address: u64) -> Option<String> {
    let header: [u8; 24] = memory.array(address)?;
    let [text, length, capacity] = [0, 8, 16].map(|offset| header.word(offset));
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
