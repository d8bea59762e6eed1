//! The system calls and the shared memory of a perf event. Neither nix nor rustix wraps them, so they are `unsafe`.
#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::{ioctls, perf_event_open};
use rustix::io::Errno;
use rustix::param::page_size;
use rustix::process::Pid;

pub struct Descriptor(OwnedFd);

impl Descriptor {
    /// Follows one thread on any CPU. A [`Pid`] is positive, so this cannot ask for every process on a CPU.
    pub fn open(mut attributes: perf_event_attr, thread: Pid) -> Result<Self, Errno> {
        const ANY_CPU: i32 = -1;
        const NO_GROUP: i32 = -1;
        attributes.size = size_of::<perf_event_attr>() as u32;
        let flags = PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the kernel touches only `attributes`, whose size it states.
        let number = check(unsafe { perf_event_open(&mut attributes, thread.as_raw_pid(), ANY_CPU, NO_GROUP, flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(number) }))
    }

    pub fn set_enabled(&self, is_enabled: bool) -> Result<(), Errno> {
        let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer.
        check(unsafe { request(self.0.as_raw_fd(), 0) }).map(drop)
    }

    pub fn set_period(&self, nanos: u64) -> Result<(), Errno> {
        let address = (&raw const nanos).expose_provenance() as u64;
        // SAFETY: the kernel reads one `u64` at the address, during the call.
        check(unsafe { ioctls::PERIOD(self.0.as_raw_fd(), address) }).map(drop)
    }
}

/// A page of control words, and after it the bytes that the kernel writes records into, round and round.
///
/// The mapping is writable, so the kernel leaves the bytes between the tail and the head alone.
pub struct Ring {
    memory: MmapRaw,
    data_bytes: usize,
}

impl Ring {
    /// The kernel takes only a number of pages that is a power of two.
    pub fn map(event: &Descriptor, data_bytes: usize) -> Result<Self, Errno> {
        let data_bytes = data_bytes.max(page_size()).next_power_of_two();
        let memory = MmapOptions::new().len(page_size() + data_bytes).map_raw(&event.0).map_err(errno_of)?;
        Ok(Self { memory, data_bytes })
    }

    pub fn data_bytes(&self) -> usize {
        self.data_bytes
    }

    /// The positions of the records that have not been freed. Positions grow for ever.
    pub fn unread(&self) -> std::ops::Range<u64> {
        let tail = self.control(offset_of!(perf_event_mmap_page, data_tail)).load(Ordering::Relaxed);
        tail..self.control(offset_of!(perf_event_mmap_page, data_head)).load(Ordering::Acquire)
    }

    /// Lets the kernel write over all that comes before `position`.
    pub fn free_until(&mut self, position: u64) {
        self.control(offset_of!(perf_event_mmap_page, data_tail)).store(position, Ordering::Release);
    }

    /// The `length` bytes from `position` on, if they are [`Self::unread`] and do not wrap around the ring's end.
    pub fn lend(&self, position: u64, length: usize) -> Option<&[u8]> {
        let (unread, offset) = (self.unread(), (position % self.data_bytes as u64) as usize);
        let is_unread = unread.start <= position && position + length as u64 <= unread.end;
        // SAFETY: the bytes are within the mapping. The kernel leaves them alone until `free_until`, which ends the loan.
        (is_unread && length <= self.data_bytes - offset)
            .then(|| unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(page_size() + offset), length) })
    }

    /// Fills `buffer` with the bytes from `position` on, which should be [`Self::unread`].
    pub fn copy(&self, mut position: u64, mut buffer: &mut [u8]) {
        while !buffer.is_empty() {
            let offset = (position % self.data_bytes as u64) as usize;
            let (part, rest) = buffer.split_at_mut(buffer.len().min(self.data_bytes - offset));
            // SAFETY: `offset + part.len()` is at most `data_bytes`, so the source is within the mapping.
            unsafe { self.memory.as_ptr().add(page_size() + offset).copy_to(part.as_mut_ptr(), part.len()) };
            position += part.len() as u64;
            buffer = rest;
        }
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: `offset` is that of a `u64` in the first page, which lives as long as `self` and is only used atomically.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(offset).cast()) }
    }
}

fn check(result: i32) -> Result<i32, Errno> {
    if result < 0 { Err(errno_of(io::Error::last_os_error())) } else { Ok(result) }
}

fn errno_of(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}
