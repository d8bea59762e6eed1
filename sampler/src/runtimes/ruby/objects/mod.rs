//! Ruby's objects and the references between them, for a walk of the heap.
//!
//! [`slots`] proves that an address is an object. [`contents`] then says what it weighs and where its references are,
//! and [`parts`] lists them. Classes that a constant names are no one's children: [`roots`] starts from their variables.

mod classes;
mod code;
mod compaction;
mod contents;
mod frames;
#[cfg(all(test, feature = "runtimes"))]
mod fuzz;
#[cfg(all(test, feature = "runtimes"))]
pub mod headers;
mod layout;
mod parts;
mod places;
mod roots;
mod slots;
mod symbols;
mod tables;
mod variables;
mod wrapped;

use anyhow::{Context as _, anyhow};
use podspy_api::Target;
use rustc_hash::{FxHashMap, FxHashSet};

use self::compaction::Compactions;
use self::contents::Contents;
use self::layout::Layout;
pub use self::layout::check_version;
use self::places::Places;
use self::tables::Table;
use super::heap::Heap;
use super::support::version_of;
use super::vm::{self, UNEXPECTED_LAYOUT};
use crate::graph::{Context, Name, Names, Object, ObjectGraph, ObjectsMoved, Pages, Reference, Root};
use crate::os::elf::Module;

/// A position is the index of a part, above this many bits of an offset within that part.
const OFFSET_BITS: u32 = 48;

pub fn object_graph(target: &Target, context: &mut Context) -> anyhow::Result<impl ObjectGraph + use<>> {
    let version = version_of(target).map_err(anyhow::Error::msg)?;
    check_version(version).map_err(anyhow::Error::msg)?;
    let (memory, module) = vm::open_interpreter(target)?;
    let (heap, found) = vm::find_roots(memory, &module, version)?;
    let compactions = Compactions::begin(&heap, found.vm).context(UNEXPECTED_LAYOUT)?;
    Graph::open(context, heap, module, compactions).ok_or_else(|| {
        context.pages.forget_all();
        if compactions.has_moved_objects(&mut context.pages) {
            anyhow!(ObjectsMoved)
        } else {
            anyhow!(UNEXPECTED_LAYOUT)
        }
    })
}

struct Graph {
    layout: Layout,
    places: Places,
    module: Module,
    compactions: Compactions,
    cache: Cache,
    /// Serves each object in turn, to spare an allocation.
    contents: Contents,
}

/// What has been learned so far. Each table is emptied when it has grown too large.
#[derive(Default)]
struct Cache {
    heap_pages: FxHashMap<u64, Option<slots::HeapPage>>,
    classes: FxHashMap<u64, classes::Class>,
    field_names: FxHashMap<u64, Option<Name>>,
    fields: variables::FieldCache,
    wrapped_types: FxHashMap<u64, wrapped::Type>,
    /// For a large array that others share, the one among them that lists its items.
    first_sharers: FxHashMap<u64, u64>,
    /// The variable that points to the table of generic instance variables, once an object has been found in that.
    generic_variables: Option<u64>,
    /// The classes, and the threads' execution contexts, whose variables are roots.
    rooted: FxHashSet<u64>,
}

/// The graph and its context, for the length of one call. Each file adds the methods for its subject.
struct Reader<'a> {
    pages: &'a mut Pages,
    names: &'a mut Names,
    layout: &'a Layout,
    places: &'a Places,
    module: &'a Module,
    cache: &'a mut Cache,
}

impl Graph {
    fn open(context: &mut Context, heap: Heap, module: Module, compactions: Compactions) -> Option<Self> {
        let layout = Layout::of(heap.layout);
        let places = Places::find(&mut context.pages, &layout, heap, &module, compactions.gc)?;
        let mut graph =
            Self { layout, places, module, compactions, cache: Cache::default(), contents: Contents::default() };
        graph.reader(context).0.check_layout()?;
        Some(graph)
    }

    fn reader<'a>(&'a mut self, context: &'a mut Context) -> (Reader<'a>, &'a mut Contents) {
        let Self { layout, places, module, cache, contents, .. } = self;
        (Reader { pages: &mut context.pages, names: &mut context.names, layout, places, module, cache }, contents)
    }
}

impl ObjectGraph for Graph {
    fn roots(&mut self, context: &mut Context) -> anyhow::Result<Vec<Root>> {
        self.reader(context).0.roots()
    }

    fn object(&mut self, context: &mut Context, address: u64) -> Option<Object> {
        let (mut reader, contents) = self.reader(context);
        let class = reader.describe(address, contents)?;
        Some(Object { class, bytes: contents.bytes, has_references: !contents.parts.is_empty() })
    }

    fn references(
        &mut self,
        context: &mut Context,
        address: u64,
        position: u64,
        found: &mut Vec<Reference>,
    ) -> Option<u64> {
        let (mut reader, contents) = self.reader(context);
        reader.describe(address, contents)?;
        let earlier = found.len();
        let mut offset = position & ((1 << OFFSET_BITS) - 1);
        let mut rest = (0_u64..).zip(&contents.parts).skip((position >> OFFSET_BITS) as usize);
        let next = rest.find_map(|(index, part)| {
            Some(index << OFFSET_BITS | reader.list(part, std::mem::take(&mut offset), found)?)
        });
        let rooted = &reader.cache.rooted;
        found.extract_if(earlier.., |reference| rooted.contains(&reference.address)).for_each(drop);
        next
    }

    fn has_moved_objects(&self, context: &mut Context) -> bool {
        self.compactions.has_moved_objects(&mut context.pages)
    }
}

impl Reader<'_> {
    /// Reads what every Ruby has, in each way that the graph reads things.
    fn check_layout(&mut self) -> Option<()> {
        let object = self.exported_class("rb_cObject")?;
        let version = self.constant(&object, "RUBY_VERSION")?;
        let process = self.constant(&object, "Process")?;
        let times = self.constant(&process, "Tms")?;
        let first_member = (*self.members(times.address)?.first()?)?;
        let main = self.main_object(&object)?;
        let found = [self.class(main.class())?.name, self.class(version.class())?.name, first_member];
        (found.map(|name| self.names.text(name)) == ["Object", "String", ".utime"]).then_some(())?;
        self.globals().map(drop::<Table>)
    }
}

/// Adds an entry to one of the cache's tables, which never has more than `limit`.
fn remember<T>(table: &mut FxHashMap<u64, T>, limit: usize, key: u64, value: T) {
    if table.len() >= limit {
        table.clear();
    }
    table.insert(key, value);
}
