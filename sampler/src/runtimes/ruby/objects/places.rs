//! The interpreter's own tables, which no exported symbol names. Each is known by what its variable points to.

use super::Reader;
use super::layout::Layout;
use super::tables::Table;
use crate::graph::Pages;
use crate::os::elf::Module;
use crate::os::memory::{Fields, pointer};
use crate::runtimes::ruby::gc::Gc;
use crate::runtimes::ruby::heap::Heap;
use crate::runtimes::ruby::layout::ClassName;
use crate::runtimes::ruby::locate::{self, MAX_VARIABLE_BYTES};
use crate::runtimes::ruby::names::{find_shapes, serial_of};

const MAX_HASH_TABLES: usize = 256;
const MAX_EXIT_HOOKS: usize = 1 << 16;
/// Ruby itself defines more globals than this.
const MIN_GLOBALS: usize = 16;

pub struct Places {
    pub heap: Heap,
    pub vm: u64,
    /// The variable that holds the array of all symbols' names.
    pub symbols: u64,
    /// The array of all shapes, since 3.2.
    pub shapes: Option<u64>,
    /// Where a thread has its name.
    pub thread_name: Option<usize>,
    /// The table from objects to their finalizers.
    pub finalizers: u64,
    /// The variables that point to an `st_table`.
    pub hash_tables: Vec<u64>,
    /// The values of all the interpreter's variables that point outside of it.
    pub pointers: Vec<u64>,
}

impl Places {
    pub fn find(pages: &mut Pages, layout: &Layout, heap: Heap, module: &Module, gc: Gc) -> Option<Self> {
        // The symbols may have been moving when the VM was found.
        let (_, found) = locate::find(heap.memory, module, &[heap.layout])?;
        let mut variables = Vec::new();
        for range in &module.variables {
            let bytes =
                pages.bytes(range.start, range.end.checked_sub(range.start)?.min(MAX_VARIABLE_BYTES) as usize)?;
            let all = (range.start..).step_by(8).zip(bytes.chunks_exact(8).map(|bytes| bytes.word(0)));
            variables.extend(all.filter(|(_, value)| pointer(*value).is_some() && !module.span.contains(value)));
        }
        let shapes = match layout.stacks.class_name {
            ClassName::Table => None,
            ClassName::Shape { shapes } => Some(find_shapes(&heap, found.vm, shapes)?),
            ClassName::Field { .. } if layout.is_at_least(4, 0) => {
                // The tree is a variable itself, and so its first two words are among these.
                let mut twice = variables.windows(2).filter(|pair| pair[0].0 + 8 == pair[1].0);
                Some(twice.find_map(|pair| shapes_of_tree(pages, pair[0].0, 24))?)
            }
            ClassName::Field { .. } => Some(variables.iter().find_map(|&(_, tree)| shapes_of_tree(pages, tree, 28))?),
        };
        let hash_tables = variables.iter().filter(|&&(_, value)| Table::st(pages, value).is_some());
        let hash_tables = hash_tables.map(|&(variable, _)| variable).take(MAX_HASH_TABLES).collect();
        let finalizers = pages.word(gc.finalizers()).filter(|&table| Table::st(pages, table).is_some())?;
        Some(Self {
            heap,
            vm: found.vm,
            symbols: found.symbols?,
            shapes,
            thread_name: locate::thread_name_offset(&heap, found.vm),
            finalizers,
            hash_tables,
            pointers: variables.into_iter().map(|(_, value)| value).collect(),
        })
    }
}

/// The tree begins with the array's address twice, as the array and as its first shape, which has no name or parent.
fn shapes_of_tree(pages: &mut Pages, tree: u64, parent_offset: usize) -> Option<u64> {
    let start: [u8; 16] = pages.array(tree)?;
    let shapes = start.pointer(0).filter(|&shapes| shapes == start.word(8))?;
    let root: [u8; 32] = pages.array(shapes)?;
    (root.word(8) == 0 && root.u32(parent_offset) == u32::MAX).then_some(shapes)
}

impl Reader<'_> {
    /// Each value in the table of globals is a structure that repeats its key.
    pub(super) fn globals(&mut self) -> Option<Table> {
        self.places.pointers.iter().find_map(|&address| {
            let table = Table::id(self.pages, address)?;
            let (entries, _) = table.piece(self.pages, 0);
            let first = entries.get(..MIN_GLOBALS)?;
            let are_globals = first.iter().all(|entry| {
                let id = pointer(entry.value).and_then(|global| self.pages.word(global + 8));
                id.map(serial_of) == Some(entry.key)
                    && self.symbol_text(entry.key).is_some_and(|it| it.starts_with('$'))
            });
            are_globals.then_some(table)
        })
    }

    /// The blocks of `at_exit` are in a list whose nodes have a C function, an argument and the next node.
    pub(super) fn exit_hooks(&mut self) -> Vec<u64> {
        let mut hooks = Vec::new();
        let mut nodes_left = MAX_EXIT_HOOKS;
        for &first in &self.places.pointers {
            let mut next = Some(first);
            while let Some(node) = next.filter(|_| nodes_left > 0).and_then(|node| self.pages.array::<24>(node)) {
                // A C extension's hook has a function of its own, and is passed over only behind one of Ruby's.
                if self.module.span.contains(&node.word(0)) && self.is_proc(node.word(8)) {
                    hooks.push(node.word(8));
                } else if next == Some(first) {
                    break;
                }
                nodes_left -= 1;
                next = node.pointer(16);
            }
        }
        hooks
    }
}
