//! A process's objects and the references between them, as a walk of its heap sees them.
//!
//! The process runs meanwhile, so any address may have been freed or used again since it was read.

mod names;
mod pages;
mod regions;

use std::fmt;

pub use self::names::{Name, Names};
pub use self::pages::Pages;

/// [`ObjectGraph::references`] gives about this many at a time, however large the object is.
pub const REFERENCES_AT_ONCE: usize = 4096;

/// All that a graph reads from and writes to. It never reads the process's memory in another way, since that could
/// cost a forked worker its shared pages.
pub struct Context {
    pub pages: Pages,
    pub names: Names,
}

/// What one runtime knows about its objects. Objects are known by their addresses, which are 16 bytes apart or more.
pub trait ObjectGraph {
    /// Every variable from which a path may begin. An object goes to the first of these among equally short paths.
    fn roots(&mut self, context: &mut Context) -> anyhow::Result<Vec<Root>>;

    /// Returns `None` if there is no live object at the address.
    fn object(&mut self, context: &mut Context, address: u64) -> Option<Object>;

    /// Adds the objects that this one keeps alive, from `position` on. It starts at 0, and means what the graph likes.
    /// Returns where to go on, if there are more.
    fn references(
        &mut self,
        context: &mut Context,
        address: u64,
        position: u64,
        found: &mut Vec<Reference>,
    ) -> Option<u64>;

    /// Whether the runtime has compacted its heap since the graph was opened, so that a walk must begin again.
    fn has_moved_objects(&self, _: &mut Context) -> bool {
        false
    }
}

/// The error of a graph that could not be opened because its runtime was compacting its heap.
#[derive(Debug)]
pub struct ObjectsMoved;

impl fmt::Display for ObjectsMoved {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("it moved its objects")
    }
}

pub struct Root {
    /// The first frame of its paths, such as `AuditTrail::SEEN`.
    pub name: Name,
    pub address: u64,
    pub rank: Rank,
}

/// All that the roots of one rank hold is walked before the next rank, which gets only what is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// Constants, globals, the variables of classes and modules, and thread locals.
    Named,
    /// The locals of live frames, which mostly borrow what a named root holds.
    Local,
    /// What the interpreter holds for itself, such as code and its tables.
    Internal,
}

pub struct Object {
    pub class: Name,
    /// The object with the buffers that it owns, and without the objects that it refers to.
    pub bytes: u64,
    /// False if it is sure to refer to nothing, which saves it a place in the queue.
    pub has_references: bool,
}

pub struct Reference {
    pub address: u64,
    /// The name of the attribute or variable, which becomes a frame. It is never a key, an index or a value.
    pub field: Option<Name>,
}
