//! Finds CPython's runtime in a process by the one symbol `_PyRuntime`, and checks that it is laid out as expected.

use podspy_procinfo::maps::MappedFile;

use super::dict;
use super::heap::Heap;
use super::layout::Layout;
use super::published::Published;
use super::threads::Threads;
use crate::os::elf::Module;
use crate::os::memory::{Memory, pointer};
use crate::os::platform::Platform;

pub const RUNTIME_SYMBOL: &str = "_PyRuntime";

/// A list or a dictionary may change while it is read, but hardly this many times in a row.
const ATTEMPTS: usize = 5;

pub struct Runtime {
    pub heap: Heap,
    pub threads: Threads,
}

/// Why a process cannot be read. The later a variant, the more it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    NoSymbol,
    UnknownVersion,
    Starting,
    UnexpectedLayout,
}

impl Obstacle {
    /// The cause and the remedy, as a part of a message about the process.
    pub fn describe(self) -> &'static str {
        match self {
            Self::NoSymbol => {
                "its interpreter does not export _PyRuntime. Link it with --export-dynamic, or use a stock build"
            }
            Self::UnknownVersion => {
                "podspy reads only CPython 3.7 to 3.15. Run the app on one of those, or profile it with py-spy"
            }
            Self::Starting => "its interpreter has not started, or has shut down",
            Self::UnexpectedLayout => "its memory is not laid out as that release's is. Use a stock build of CPython",
        }
    }
}

/// Looks in each file in turn. A program that has the interpreter in it may also load the library, which then lies idle.
pub fn find<'a>(
    memory: Memory,
    layout: Layout,
    files: impl Iterator<Item = &'a MappedFile>,
) -> Result<Runtime, Obstacle> {
    let mut obstacle = Obstacle::NoSymbol;
    let runtime_in = |module: Module| Some((pointer(module.export(RUNTIME_SYMBOL)?)?, Platform::of(memory, &module)?));
    for (address, platform) in files.filter_map(|file| runtime_in(Module::open(memory, file.address)?)) {
        for _ in 0..ATTEMPTS {
            match open(memory, layout, address, platform) {
                Ok(runtime) => return Ok(runtime),
                Err(found) => obstacle = obstacle.max(found),
            }
        }
    }
    Err(obstacle)
}

fn open(memory: Memory, mut layout: Layout, address: u64, platform: Platform) -> Result<Runtime, Obstacle> {
    if layout.minor >= 13 {
        let table = memory.array(address).ok_or(Obstacle::Starting)?;
        let published = Published::parse(layout.minor, table).ok_or(Obstacle::UnexpectedLayout)?;
        if published.is_free_threaded() {
            layout = Layout::of_free_threaded(layout.minor).ok_or(Obstacle::UnknownVersion)?;
        }
        layout = published.apply(layout).ok_or(Obstacle::UnexpectedLayout)?;
    }
    match memory.u32(address + layout.runtime.initialized as u64) {
        Some(1) => check(Heap { memory, layout }, address, platform).ok_or(Obstacle::UnexpectedLayout),
        Some(0) | None => Err(Obstacle::Starting),
        Some(_) => Err(Obstacle::UnexpectedLayout),
    }
}

/// Reads something of each kind of structure: threads that point back to their interpreter and that the kernel knows,
/// a GIL, a dictionary, and a string whose text is known.
fn check(heap: Heap, address: u64, platform: Platform) -> Option<Runtime> {
    let mut threads = Threads::new(&heap, address, platform);
    if threads.list(&heap)?.is_empty() || !threads.has_sound_gils(&heap) {
        return None;
    }
    let interpreter = heap.follow(address, heap.layout.runtime.interpreters)?;
    let sys = heap.follow(interpreter, heap.layout.interpreter.sys)?;
    let version = heap.string(dict::item(&heap, sys, "version")?)?;
    version.starts_with(&format!("3.{}.", heap.layout.minor)).then_some(Runtime { heap, threads })
}
