//! Finds the VM and the symbol table without a debug symbol, by testing what the interpreter's variables point to.

use std::cell::Cell;

use super::heap::{ARRAY, Heap, TYPE_MASK};
use super::names::symbol_name;
use crate::memory::{Fields, pointer};
use crate::module::Module;

const MOST_VARIABLE_BYTES: u64 = 4 << 20;
const PROBE_BYTES: usize = 256;

#[derive(Clone, Copy)]
pub struct Roots {
    pub vm: u64,
    /// The variable that holds the array of all symbols' names. Without it, C methods have none.
    pub symbols: Option<u64>,
}

thread_local! {
    /// Forked workers all have the same, and the search is most of the cost of attaching.
    static LAST_FOUND: Cell<Option<Roots>> = const { Cell::new(None) };
}

pub fn find(heap: &Heap, module: &Module) -> Option<Roots> {
    let still_holds = |roots: &Roots| {
        heap.memory.array(roots.vm).is_some_and(|start| is_vm(heap, roots.vm, &start))
            && roots.symbols.is_some_and(|variable| is_symbol_table(heap, variable))
    };
    LAST_FOUND.get().filter(still_holds).or_else(|| search(heap, module)).inspect(|&roots| LAST_FOUND.set(Some(roots)))
}

fn search(heap: &Heap, module: &Module) -> Option<Roots> {
    let (mut vm, mut symbols) = (None, None);
    for range in &module.variables {
        let variables = heap.memory.bytes(range.start, (range.end - range.start).min(MOST_VARIABLE_BYTES) as usize)?;
        for (variable, value) in (range.start..).step_by(8).zip(variables.chunks_exact(8).map(|bytes| bytes.word(0))) {
            // Most variables point into the module itself, or are small numbers such as symbols' ids.
            let Some(address) = pointer(value).filter(|address| !module.span.contains(address)) else { continue };
            let mut start = [0; PROBE_BYTES];
            if heap.memory.fill_some(address, &mut start) == 0 {
                continue;
            }
            let is_hidden_array = start.word(0) & TYPE_MASK == ARRAY && start.word(8) == 0;
            symbols = symbols.or_else(|| (is_hidden_array && is_symbol_table(heap, variable)).then_some(variable));
            vm = vm.or_else(|| is_vm(heap, address, &start).then_some(address));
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
        let context = thread.pointer(common.thread_context).filter(|_| thread.word(common.thread_vm) == address)?;
        super::snapshot::Bounds::parse(&heap.memory.array::<24>(context)?, common.frame_bytes as u64)
    };
    start.pointer(0).is_some() && check().is_some()
}

/// An operator's id is its character.
fn is_symbol_table(heap: &Heap, variable: u64) -> bool {
    [b'+', b'<'].iter().all(|&id| symbol_name(heap, variable, id.into()).is_some_and(|name| name.as_bytes() == [id]))
}
