//! Walks from a thread's registers out to the root of its stack.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustc_hash::FxHashSet;

use super::pclntab::{Table, without_wrappers};
use super::registers::{LINK, Registers, StackCopy};
use super::shared::{Code, Shared};
use super::site::{JIT, Site, Step, UNKNOWN};
use super::space::{AddressSpace, Content};
use super::undescribed::{Undescribed, by_frame_pointer};
use super::{go, machine_code};
use crate::os::memory::Memory;
use crate::os::perf::Record;
use crate::os::platform::Architecture;
use crate::sample::stack::{Frame, MAX_FRAMES, Stack, TRUNCATED};

/// What the kernel recorded of a thread at one instant.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    /// The instant, on `CLOCK_MONOTONIC`.
    pub time: Duration,
    pub registers: &'a Registers,
    /// The bytes from the stack pointer on.
    pub stack_bytes: &'a [u8],
    /// What the kernel found by following the frame pointers, from the innermost on. This may be empty.
    pub return_addresses: &'a [u64],
}

/// Names the stacks of one process.
pub struct Unwinder {
    memory: Memory,
    space: AddressSpace,
    shared: Rc<RefCell<Shared>>,
    go_table: Option<Table>,
    /// The ids of the code for which that table has been looked for.
    searched: FxHashSet<u64>,
    generated: Rc<Site>,
    unknown: Rc<Site>,
    truncated: Frame,
    /// The last stack and each of its prefixes, by depth. The next mostly shares them, and then allocates nothing.
    path: Vec<Stack>,
}

impl Unwinder {
    pub fn new(pid: u32) -> anyhow::Result<Self> {
        let unwinder = Self::with_maps(pid, format!("/proc/{pid}/maps").into())?;
        // Yama keeps a process's memory from us, but neither its maps nor its perf events.
        ensure!(unwinder.space.is_readable(), "podspy may not read its memory");
        Ok(unwinder)
    }

    pub(super) fn with_maps(pid: u32, maps_path: PathBuf) -> anyhow::Result<Self> {
        let (memory, shared) = (Memory { pid }, Shared::get());
        let space = AddressSpace::new(memory, maps_path, shared.clone()).context("cannot read its maps")?;
        Ok(Self {
            memory,
            space,
            shared,
            go_table: None,
            searched: FxHashSet::default(),
            generated: Rc::new(Site::new(Frame::marker(JIT), Step::FramePointer)),
            unknown: Rc::new(Site::new(Frame::marker(UNKNOWN), Step::Unknown)),
            truncated: Frame::marker(TRUNCATED),
            path: Vec::new(),
        })
    }

    pub(crate) fn stack_of_record(&mut self, record: &Record<'_>) -> Stack {
        if record.registers.is_empty() {
            return Stack::default().call(self.truncated.clone());
        }
        let Record { time, registers, stack: stack_bytes, return_addresses, .. } = *record;
        self.stack_of(Snapshot { time, registers: &Registers::from_perf(registers), stack_bytes, return_addresses })
    }

    /// A stack that does not reach its root begins with `[truncated]`.
    pub fn stack_of(&mut self, snapshot: Snapshot) -> Stack {
        let mut sites = Vec::with_capacity(64);
        let is_whole = self.walk(snapshot, &mut sites).is_some();
        sites.dedup_by(|a, b| Rc::ptr_eq(a, &self.generated) && Rc::ptr_eq(a, b));
        let all = || sites.iter().flat_map(|site| &site.frames);
        let mut frames: Vec<_> = without_wrappers(all()).map(|source| &source.frame).collect();
        // A goroutine that is just starting or ending has only frames that Go leaves out.
        if frames.is_empty() {
            frames.extend(all().map(|source| &source.frame));
        }
        frames.extend((!is_whole).then_some(&self.truncated));
        let is_known = |(frame, known): &(&&Frame, &Stack)| known.innermost().is_some_and(|it| it.frame.is_same(frame));
        let shared = frames.iter().rev().zip(&self.path).take_while(is_known).count();
        self.path.truncate(shared);
        for &frame in frames.iter().rev().skip(shared) {
            self.path.push(self.path.last().cloned().unwrap_or_default().call(frame.clone()));
        }
        self.path.last().cloned().unwrap_or_default()
    }

    /// Adds the sites from the innermost on. Returns `None` unless the last is a root.
    pub(super) fn walk(&mut self, snapshot: Snapshot, sites: &mut Vec<Rc<Site>>) -> Option<()> {
        let Snapshot { time, registers, stack_bytes, return_addresses } = snapshot;
        let architecture = registers.architecture;
        let Some(mut site) = self.site(architecture, registers.pc, false, time) else {
            sites.push(self.unknown.clone());
            return None;
        };
        let stack = StackCopy { start: registers.sp().unwrap_or(0), bytes: stack_bytes };
        let mut frame = registers.clone();
        let mut is_return = false;
        // The kernel's addresses from that of the frame that the frame pointer is in. They are dropped at any doubt.
        let mut chain = return_addresses;
        while sites.len() < MAX_FRAMES {
            sites.push(site.clone());
            let Some(mut caller) = self.caller(&site.step, &frame, is_return, stack) else {
                let is_in_step = !matches!(&site.step, Step::Go(step) if !step.has_frame_pointer(&frame));
                return self.follow_chain(architecture, if is_in_step { chain } else { &[] }, time, sites);
            };
            // Pointer authentication signs a return address in its unused bits.
            caller.pc &= self.space.address_mask;
            is_return = !site.step.is_interruption();
            if is_return && !has_moved_outwards(&frame, &caller) {
                return None;
            }
            if caller.fp() != frame.fp() {
                chain = chain.strip_prefix(&[caller.pc]).filter(|_| caller.fp().is_some()).unwrap_or_default();
            }
            let next = self.site(architecture, caller.pc, is_return, time)?;
            // Generated code is called by pointer. After any other call, it has not kept the frame pointer.
            if Rc::ptr_eq(&site, &self.generated)
                && matches!(next.step, Step::Rule(_))
                && machine_code::callee(architecture, self.memory, caller.pc).is_some()
            {
                return None;
            }
            (site, frame) = (next, caller);
        }
        None
    }

    fn caller(&self, step: &Step, frame: &Registers, is_return: bool, stack: StackCopy) -> Option<Registers> {
        match step {
            Step::Root | Step::Morestack | Step::Unknown => None,
            Step::Go(step) => step.caller(frame, is_return, stack),
            Step::Rule(rule) => rule.caller(frame, stack),
            Step::Leaf => {
                let sp = frame.sp()?;
                Some(match frame.architecture {
                    Architecture::Amd64 => frame.returned_to(stack.word(sp)?, sp.checked_add(8)?),
                    Architecture::Arm64 => frame.returned_to(frame.get(LINK)?, sp),
                })
            }
            Step::Signal => interrupted(frame, stack),
            Step::FramePointer => by_frame_pointer(frame, stack),
            Step::Undescribed { offset_in_function } => {
                let start = offset_in_function.map(|offset| frame.pc.wrapping_sub(offset + u64::from(is_return)));
                Undescribed { memory: self.memory, space: &self.space, frame, stack, is_return, start }.caller()
            }
        }
    }

    /// Goes on beyond the copy of the stack, for as long as each frame is known to keep the frame pointer. Returns
    /// `None` unless the last site is then a root.
    fn follow_chain(
        &mut self,
        architecture: Architecture,
        chain: &[u64],
        time: Duration,
        sites: &mut Vec<Rc<Site>>,
    ) -> Option<()> {
        for &return_address in chain {
            if !sites.last()?.step.keeps_frame_pointer(architecture) {
                break;
            }
            sites.push(self.site(architecture, return_address & self.space.address_mask, true, time)?);
        }
        match sites.last()?.step {
            Step::Root => Some(()),
            Step::Morestack => go::is_scheduling(sites.iter().flat_map(|site| &site.frames)).then_some(()),
            _ => None,
        }
    }

    fn site(&mut self, architecture: Architecture, pc: u64, is_return: bool, time: Duration) -> Option<Rc<Site>> {
        let Content::Module(code) = self.space.content(pc, time)? else { return Some(self.generated.clone()) };
        if let Some(site) = self.shared.borrow().known_site(&code, pc, is_return) {
            return Some(site);
        }
        // What is in memory alone has gone with the process.
        if self.space.has_ended && (code.may_be_go || !code.image().is_file()) {
            return None;
        }
        code.image().read_from(self.memory);
        let of_go = self.go_table_of(&code).and_then(|table| go::read_site(table, &code, pc, is_return));
        let mut shared = self.shared.borrow_mut();
        let site = of_go.unwrap_or_else(|| shared.read_site(architecture, &code, pc, is_return));
        Some(shared.keep_site(&code, pc, is_return, site))
    }

    fn go_table_of(&mut self, code: &Code) -> Option<&mut Table> {
        let is_its_own = |table: &Table| code.span().contains(&table.code().start);
        if code.may_be_go && self.searched.insert(code.id) {
            // After `exec`, the table of the last program may have the same addresses.
            let last = self.go_table.take().filter(|table| !is_its_own(table));
            self.go_table = Table::find(self.memory).ok().filter(is_its_own).or(last);
        }
        self.go_table.as_mut().filter(|table| code.may_be_go && is_its_own(table))
    }
}

/// A stack grows downwards, so any other step would be a loop or a guess.
fn has_moved_outwards(frame: &Registers, caller: &Registers) -> bool {
    match (frame.sp(), caller.sp()) {
        (Some(sp), Some(callers)) => callers > sp || (callers == sp && caller.pc != frame.pc),
        _ => caller.fp().is_none_or(|fp| fp == 0) || caller.fp() > frame.fp() || caller.pc != frame.pc,
    }
}

/// The registers that the kernel saved when it delivered a signal. `frame` is where the handler returns to.
fn interrupted(frame: &Registers, stack: StackCopy) -> Option<Registers> {
    let (offset, count) = match frame.architecture {
        // They are in a `ucontext_t`.
        Architecture::Amd64 => (40, 17),
        // A `siginfo_t` comes before that.
        Architecture::Arm64 => (312, 33),
    };
    let first = frame.sp()?.checked_add(offset)?;
    let values: Option<Vec<_>> = (0..count).map(|index| stack.word(first.checked_add(8 * index)?)).collect();
    Some(Registers::from_signal(frame.architecture, &values?))
}
