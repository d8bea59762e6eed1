//! The table in which every Go program describes its own functions: their names, lines, inlined calls and frames.
//!
//! Go's runtime needs it to grow stacks, so stripping leaves it in place. It is read from memory, and on demand.
//!
//! | Module | Job |
//! |---|---|
//! | `release` | Which releases are read, and what differs between them |
//! | `locate` | Finds the release and the runtime's `moduledata` among the program's variables |
//! | `pages` | Caches what is read |
//! | `function` | Finds a function by an address or by its name |
//! | `values` | Decodes the tables that give a value for each instruction |
//! | `site` | Says all that is known of one instruction |
//! | `code` | Finds the variables that machine code uses, and the function that it calls |

mod code;
mod function;
mod locate;
mod pages;
mod release;
mod site;
mod values;

use std::ops::Range;
use std::rc::Rc;

use anyhow::Context;
use rustc_hash::FxHashMap;

pub use self::function::{Function, Role};
use self::locate::Program;
pub use self::pages::Pages;
pub use self::release::Release;
pub use self::site::{Position, Site, SourceFrame, visible_frames, without_wrappers};
pub use self::values::varint;
use crate::os::memory::Memory;
use crate::os::platform::Architecture;
use crate::sample::stack::Interner;

/// Each cache starts afresh when it is full. Together they take about 3 MiB.
const MAX_PAGES: usize = 256;
const MAX_SITES: usize = 4096;
const MAX_STRINGS: usize = 4096;

pub struct Table {
    program: Program,
    pages: Pages,
    /// The `funcID` of the functions that the compiler generates, which differs between releases.
    wrapper_id: u8,
    sites: FxHashMap<(u64, Position), Option<Rc<Site>>>,
    strings: Interner,
    /// How many bytes of tables have been decoded for the instruction at hand.
    decoded_bytes: usize,
}

impl Table {
    /// Fails with a clause that says why, if the process runs no Go program of a release that is known here.
    pub fn find(memory: Memory) -> anyhow::Result<Self> {
        let mut table = Self {
            program: Program::find(memory)?,
            pages: Pages::new(memory, MAX_PAGES),
            wrapper_id: 0,
            decoded_bytes: 0,
            sites: FxHashMap::default(),
            strings: Interner::new(MAX_STRINGS),
        };
        table.check_extent().context("its table of functions does not match its code")?;
        table.wrapper_id = table.find_wrapper_id().context("its table of functions lacks Go's runtime")?;
        Ok(table)
    }

    pub fn release(&self) -> Release {
        self.program.release
    }

    /// Go's version, such as `1.26.1`.
    pub fn version(&self) -> &str {
        &self.program.version
    }

    pub fn architecture(&self) -> Architecture {
        self.program.architecture
    }

    /// The addresses of the Go code. A program's C code lies outside them.
    pub fn code(&self) -> Range<u64> {
        self.program.code.clone()
    }

    /// The addresses of the descriptors of types.
    pub fn types(&self) -> Range<u64> {
        self.program.types.clone()
    }

    /// Whether the address is that of a package's variable.
    pub fn is_variable(&self, address: u64) -> bool {
        self.program.variables.iter().any(|section| section.contains(&address))
    }

    /// Returns `None` for an address outside Go's code.
    pub fn site(&mut self, pc: u64, position: Position) -> Option<Rc<Site>> {
        if let Some(known) = self.sites.get(&(pc, position)) {
            return known.clone();
        }
        if !self.program.code.contains(&pc) {
            return None;
        }
        if self.sites.len() >= MAX_SITES {
            self.sites.clear();
        }
        let site = self.read_site(pc, position).map(Rc::new);
        self.sites.insert((pc, position), site.clone());
        site
    }
}
