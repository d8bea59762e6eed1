//! What a goroutine's `g` says about it, and where in the `g` that is.

use anyhow::Context;

use super::types::Struct;
use crate::native::pclntab::{Function, Pages, Table};
use crate::os::memory::{Fields, pointer};

const MAX_G_BYTES: u64 = 2048;
/// The garbage collector adds this to a status while it scans the stack.
const SCANNED: u32 = 0x1000;

/// The offsets of fields in a `g`.
pub struct Layout {
    /// How much of a `g` holds them all.
    pub bytes: usize,
    stack: usize,
    sp: usize,
    pc: usize,
    lr: usize,
    own_address: usize,
    syscall_sp: usize,
    syscall_pc: usize,
    outermost_sp: usize,
    status: usize,
    id: usize,
    waiting_since: usize,
    wait_reason: usize,
    start_pc: usize,
    labels: usize,
    /// Go has this since 1.17.
    runs: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    /// The `g` is kept for a later goroutine.
    Free,
    Runnable,
    Running,
    /// It is in a system call, or in C.
    Syscall,
    /// It has the number of a wait reason.
    Waiting(u8),
}

/// Two headers of a goroutine are equal if nothing shows that it ran in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    pub id: u64,
    pub status: Status,
    pub start_pc: u64,
    pub labels: u64,
    /// A goroutine that runs has none, because its saved registers are those of its last stop.
    pub stop: Option<Stop>,
    /// How often it has stopped running, in eight bits.
    pub runs: Option<u8>,
}

/// Where a goroutine has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stop {
    pub pc: u64,
    pub sp: u64,
    /// The link register on arm64, or 0.
    pub lr: u64,
    /// The stack pointer in its outermost frame, which is no lower than `sp`.
    pub outermost_sp: u64,
}

impl Layout {
    /// `malg` allocates a `g`, and so refers to its descriptor.
    pub fn find(table: &mut Table, pages: &mut Pages, malg: &Function) -> anyhow::Result<Self> {
        let mut structs = table.references(malg, None).into_iter().filter_map(|it| Struct::read(table, pages, it));
        let g = structs.find(|it| it.name == "runtime.g").context("its runtime does not describe a goroutine")?;
        let sched =
            g.field("sched").and_then(|field| Some((Struct::read(table, pages, field.descriptor)?, field.offset)));
        let (sched, sched_offset) = sched.context("its goroutines have no field sched")?;

        let mut end = 0;
        let mut offset_in = |parent: &Struct, base: u64, name: &str, bytes: u64| {
            let offset =
                parent.field(name).filter(|field| field.bytes == bytes).map(|it| it.offset.saturating_add(base));
            let offset = offset.filter(|&offset| offset < MAX_G_BYTES);
            end = end.max(offset.map_or(0, |offset| offset + bytes));
            offset
                .map(|it| it as usize)
                .with_context(|| format!("its goroutines have no field {name} of {bytes} bytes"))
        };
        Ok(Self {
            stack: offset_in(&g, 0, "stack", 16)?,
            sp: offset_in(&sched, sched_offset, "sp", 8)?,
            pc: offset_in(&sched, sched_offset, "pc", 8)?,
            lr: offset_in(&sched, sched_offset, "lr", 8)?,
            own_address: offset_in(&sched, sched_offset, "g", 8)?,
            syscall_sp: offset_in(&g, 0, "syscallsp", 8)?,
            syscall_pc: offset_in(&g, 0, "syscallpc", 8)?,
            outermost_sp: offset_in(&g, 0, "stktopsp", 8)?,
            status: offset_in(&g, 0, "atomicstatus", 4)?,
            id: offset_in(&g, 0, "goid", 8)?,
            waiting_since: offset_in(&g, 0, "waitsince", 8)?,
            wait_reason: offset_in(&g, 0, "waitreason", 1)?,
            start_pc: offset_in(&g, 0, "startpc", 8)?,
            labels: offset_in(&g, 0, "labels", 8)?,
            runs: offset_in(&g, 0, "trackingSeq", 1).ok(),
            bytes: end as usize,
        })
    }

    /// Whether these are the bytes of a `g` that has been used, which points to itself.
    pub fn is_g(&self, address: u64, g: &[u8]) -> bool {
        g.word(self.own_address) == address
    }

    /// Returns `None` if the bytes are not those of a `g`.
    pub fn header(&self, address: u64, g: &[u8]) -> Option<Header> {
        let status = match g.u32(self.status) & !SCANNED {
            0 | 6 | 11 => Status::Free,
            // The second was preempted, and has yet to be queued.
            1 | 9 => Status::Runnable,
            // The second is moving its stack.
            2 | 8 => Status::Running,
            3 => Status::Syscall,
            // The second waits for what nothing can reach.
            4 | 10 => Status::Waiting(*g.get(self.wait_reason)?),
            _ => return None,
        };
        (status == Status::Free || self.is_g(address, g)).then(|| Header {
            id: g.word(self.id),
            status,
            start_pc: g.word(self.start_pc),
            labels: g.word(self.labels),
            stop: self.stop(g).filter(|_| !matches!(status, Status::Free | Status::Running)),
            runs: self.runs.and_then(|offset| g.get(offset).copied()),
        })
    }

    /// When the garbage collector first found the goroutine in its present wait, or 0.
    pub fn waiting_since(&self, g: &[u8]) -> u64 {
        g.word(self.waiting_since)
    }

    fn stop(&self, g: &[u8]) -> Option<Stop> {
        let (pc, sp, lr) = match g.word(self.syscall_sp) {
            0 => (g.word(self.pc), g.word(self.sp), g.word(self.lr)),
            sp => (g.word(self.syscall_pc), sp, 0),
        };
        let outermost_sp = g.word(self.outermost_sp);
        let is_on_stack = [g.word(self.stack), pointer(sp)?, outermost_sp, g.pointer(self.stack + 8)?].is_sorted();
        is_on_stack.then_some(Stop { pc, sp, lr, outermost_sp })
    }
}
