//! Finds the VM and the symbol table without a debug symbol, by testing what the interpreter's variables point to.

use std::cell::Cell;

use super::heap::{ARRAY, Heap, TYPE_MASK};
use super::layout::Layout;
use super::names::symbol_name;
use super::snapshot::Bounds;
use crate::os::elf::Module;
use crate::os::memory::{Fields, Memory, pointer};

pub const MAX_VARIABLE_BYTES: u64 = 4 << 20;
const PROBE_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct Roots {
    pub vm: u64,
    /// The variable that holds the array of all symbols' names. Without it, C methods have no names.
    pub symbols: Option<u64>,
}

thread_local! {
    /// Forked workers all have the same roots, and the search is most of the cost of attaching.
    static LAST_FOUND: Cell<Option<Roots>> = const { Cell::new(None) };
}

/// Finds the roots by one of `layouts`. Several differ only in their C library, and a thread's name then tells which fits.
pub fn find(memory: Memory, module: &Module, layouts: &[Layout]) -> Option<(Heap, Roots)> {
    layouts.iter().find_map(|&layout| {
        let heap = Heap { memory, layout };
        let roots = find_roots(&heap, module)?;
        (layouts.len() == 1 || thread_name_offset(&heap, roots.vm).is_some()).then_some((heap, roots))
    })
}

/// Where the main thread has a string or `nil`, among the places in which its name may be.
///
/// The name comes after all that depends on the platform or the build, so this tests the rest of the structure too.
pub fn thread_name_offset(heap: &Heap, vm: u64) -> Option<usize> {
    let main_thread = pointer(heap.memory.word(vm + heap.layout.vm.main_thread as u64)?)?;
    let is_name = |value| value == heap.layout.nil() || heap.string(value).is_some();
    let mut offsets = heap.layout.thread_name_offsets().into_iter();
    offsets.find(|&offset| heap.memory.word(main_thread + offset as u64).is_some_and(is_name))
}

fn find_roots(heap: &Heap, module: &Module) -> Option<Roots> {
    let still_holds = |roots: &Roots| {
        heap.memory.array(roots.vm).is_some_and(|start| is_vm(heap, roots.vm, &start))
            && roots.symbols.is_some_and(|variable| is_symbol_table(heap, variable))
    };
    let roots = LAST_FOUND.get().filter(still_holds).or_else(|| search(heap, module))?;
    LAST_FOUND.set(Some(roots));
    Some(roots)
}

fn search(heap: &Heap, module: &Module) -> Option<Roots> {
    let mut vm = None;
    let mut symbols = None;
    for range in &module.variables {
        let variables = heap.memory.bytes(range.start, (range.end - range.start).min(MAX_VARIABLE_BYTES) as usize)?;
        for (variable, value) in (range.start..).step_by(8).zip(variables.chunks_exact(8).map(|bytes| bytes.word(0))) {
            // Most variables point into the module itself, or are small numbers such as symbols' ids.
            let Some(address) = pointer(value).filter(|address| !module.span.contains(address)) else { continue };
            let mut start = [0; PROBE_BYTES];
            if heap.memory.fill_some(address, &mut start) == 0 {
                continue;
            }
            let is_hidden_array = start.word(0) & TYPE_MASK == ARRAY && start.word(8) == 0;
            if symbols.is_none() && is_hidden_array && is_symbol_table(heap, variable) {
                symbols = Some(variable);
            }
            if vm.is_none() && is_vm(heap, address, &start) {
                vm = Some(address);
            }
            if let (Some(vm), Some(_)) = (vm, symbols) {
                return Some(Roots { vm, symbols });
            }
        }
    }
    Some(Roots { vm: vm?, symbols })
}

/// A VM's main thread points back to it, and that thread's context back to the thread's stack.
fn is_vm(heap: &Heap, address: u64, start: &[u8; PROBE_BYTES]) -> bool {
    let common = heap.layout.common;
    let check = || {
        let thread: [u8; 64] = heap.memory.array(start.pointer(heap.layout.vm.main_thread)?)?;
        if thread.word(common.thread_vm) != address {
            return None;
        }
        let context = thread.pointer(common.thread_context)?;
        Bounds::parse(&heap.memory.array::<24>(context)?, common.frame_bytes as u64)
    };
    start.pointer(0).is_some() && check().is_some()
}

/// The id of an operator is its character, so the true table gives those characters back.
fn is_symbol_table(heap: &Heap, variable: u64) -> bool {
    [b'+', b'<'].iter().all(|&id| symbol_name(heap, variable, id.into()).is_some_and(|name| name.as_bytes() == [id]))
}
