//! One program or library: the names of its functions, and how to leave each of them.

use std::cell::OnceCell;
use std::rc::Rc;

use gimli::UnwindContext;

use super::eh_frame::Index;
use super::image::Image;
use super::machine_code::{self, Around};
use super::site::{SIGNAL, Step};
use super::symbols::Symbols;
use crate::os::platform::Architecture;

/// The name of the stubs through which a module calls another. They have no symbols.
const PLT: &str = "[PLT]";

/// Its tables are read when they are first needed. Addresses here are the file's own.
pub struct Module {
    pub image: Image,
    index: OnceCell<Index>,
    symbols: OnceCell<Symbols>,
}

/// What a module knows of an instruction.
pub struct Place {
    pub function: Function,
    pub step: Step,
}

pub enum Function {
    /// It has a symbol, which starts at this address.
    Named(u64),
    /// It starts at this address. If no table says where, this is the instruction's own.
    Nameless(u64),
    /// It is no function of the source code.
    Marker(&'static str),
}

impl Module {
    pub fn new(image: Image) -> Rc<Self> {
        Rc::new(Self { image, index: OnceCell::new(), symbols: OnceCell::new() })
    }

    /// `pc` is the next instruction to run. If it is a return address, the frame is that of the call before it.
    pub fn place(
        &self,
        architecture: Architecture,
        context: &mut UnwindContext<usize>,
        pc: u64,
        is_return: bool,
    ) -> Place {
        let around = Around::read(&self.image, pc);
        if machine_code::is_signal_return(architecture, &around, is_return) {
            return Place { function: Function::Marker(SIGNAL), step: Step::Signal };
        }
        let address = pc.wrapping_sub(is_return.into());
        let index = self.index.get_or_init(|| Index::of(&self.image));
        let description = index.describe(&self.image, architecture, context, address);
        let symbol = self.symbols().start_of(address);
        // A function may end with the same jump as a stub's, so what counts is how it starts.
        let start = description.as_ref().map_or(address, |description| description.function_start);
        let is_stub = symbol.is_none() && machine_code::is_plt_stub(architecture, &Around::read(&self.image, start));
        let function = match symbol {
            Some(start) => Function::Named(start),
            None if is_stub => Function::Marker(PLT),
            None => Function::Nameless(start),
        };
        let step = match description.map(|description| description.rule) {
            Some(Some(rule)) if rule.is_root() => Step::Root,
            Some(Some(rule)) => Step::Rule(rule),
            Some(None) => Step::Unknown,
            None if is_stub && !is_return => Step::Leaf,
            None if is_return && self.exits_next(architecture, &around, pc) => Step::Root,
            // V8's own routines keep the frame pointer, as the code that it generates does.
            None if self.symbol_name(address).is_some_and(|name| name.starts_with("Builtins_")) => Step::FramePointer,
            None => Step::Undescribed { offset_in_function: symbol.map(|start| address.wrapping_sub(start)) },
        };
        Place { function, step }
    }

    pub fn symbol_name(&self, address: u64) -> Option<String> {
        self.symbols().name_of(&self.image, address)
    }

    fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| Symbols::of(&self.image))
    }

    /// musl has no `.eh_frame`. It calls `main` and a thread's function by pointer, and gives the result to `exit` or
    /// `pthread_exit`, which marks the root even in a stripped program.
    fn exits_next(&self, architecture: Architecture, around: &Around, pc: u64) -> bool {
        let Some(callee) = machine_code::takes_result_of_indirect_call(architecture, around, pc) else { return false };
        match self.symbol_name(callee) {
            Some(name) => matches!(&*name, "exit" | "pthread_exit"),
            // Only a static program hides the name. On arm64, the pattern is too short to go by.
            None => {
                architecture == Architecture::Amd64
                    && self.image.segments(object::elf::PT_INTERP.0).next().is_none()
                    && !machine_code::is_plt_stub(architecture, &Around::read(&self.image, callee))
            }
        }
    }
}
