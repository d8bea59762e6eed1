//! CPython's objects and the references between them, for a walk of the heap.
//!
//! The collector finds references by calling each type's `tp_traverse`, which cannot be done from outside. Four rules
//! take its place:
//!
//! 1. The built-in containers and frames are decoded.
//! 2. An instance's attributes are read from its dictionary, or from the values that stand in for one.
//! 3. A type's `tp_members` name its `__slots__`, and the fields of many types that are written in C.
//! 4. Any other word of an object that the collector knows is a reference if it leads to a live object.
//!
//! Modules, classes and their code are roots. No object holds them, so a function does not hold its module's globals.

mod attributes;
mod classes;
mod frames;
#[cfg(all(test, feature = "runtimes"))]
mod fuzz;
#[cfg(all(test, feature = "runtimes"))]
pub mod headers;
mod interpreter;
mod items;
mod layout;
mod namespaces;
mod reader;
mod references;
mod roots;
mod shapes;
mod sizes;
mod vocabulary;

use anyhow::anyhow;
use podspy_api::Target;

use self::layout::ObjectLayout;
use self::reader::{Known, Reader};
use super::attach::find_runtime;
use super::layout::Layout;
use super::locate::Obstacle;
use crate::graph::{Context, Object, ObjectGraph, Reference, Root};

const UNSUPPORTED: &str = "podspy walks the heap only of CPython 3.8 to 3.15. Run the app on one of those";
/// A dictionary may change while it is read, but hardly this many times in a row.
const ATTEMPTS: usize = 4;

struct Graph {
    layout: ObjectLayout,
    /// The address of `_PyRuntime`.
    runtime: u64,
    known: Known,
}

/// Fails, with a clause that says why, if the objects of this release cannot be read.
pub fn check_release(layout: Option<Layout>) -> Result<(), String> {
    layout.and_then(ObjectLayout::of).map(drop).ok_or_else(|| UNSUPPORTED.to_owned())
}

pub fn object_graph(target: &Target, context: &mut Context) -> anyhow::Result<impl ObjectGraph + use<>> {
    let runtime = find_runtime(target)?;
    let layout = ObjectLayout::of(runtime.heap.layout).ok_or_else(|| anyhow!(UNSUPPORTED))?;
    let runtime = runtime.threads.runtime();
    let mut graph = Graph { layout, runtime, known: Known::new(&mut context.names) };
    let mut reader = graph.reader(context);
    let is_as_expected = (0..ATTEMPTS).any(|_| {
        reader.pages.forget_all();
        reader.check_layout(runtime).is_some()
    });
    anyhow::ensure!(is_as_expected, Obstacle::UnexpectedLayout.describe());
    Ok(graph)
}

impl Graph {
    fn reader<'a>(&'a mut self, context: &'a mut Context) -> Reader<'a> {
        Reader { pages: &mut context.pages, names: &mut context.names, layout: &self.layout, known: &mut self.known }
    }
}

impl ObjectGraph for Graph {
    fn roots(&mut self, context: &mut Context) -> anyhow::Result<Vec<Root>> {
        let runtime = self.runtime;
        self.reader(context).roots(runtime).ok_or_else(|| anyhow!("its modules could not be listed. Try again"))
    }

    fn object(&mut self, context: &mut Context, address: u64) -> Option<Object> {
        let mut reader = self.reader(context);
        // The copy of the page may be older than the object, or than the buffer that it has now.
        reader.object(address).or_else(|| {
            reader.forget(address);
            reader.object(address)
        })
    }

    fn references(
        &mut self,
        context: &mut Context,
        address: u64,
        position: u64,
        found: &mut Vec<Reference>,
    ) -> Option<u64> {
        self.reader(context).references(address, position, found)
    }
}
