//! Finds a function by an address or by its name.

use std::rc::Rc;

use super::Table;
use super::release::Release;
use crate::os::memory::Fields;

/// The linker puts the runtime before all that imports it.
const MAX_RUNTIME_FUNCTIONS: u64 = 8192;
/// The name of a generic function holds the shapes of its types.
const MAX_NAME_BYTES: usize = 4096;
const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;

/// What Go's own unwinder knows a function as. The numbers that stand for these change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    /// The compiler made it, and Go leaves it out of stacks.
    Wrapper,
    /// The outermost frame of every goroutine.
    Goexit,
    /// It raises a panic, and so a wrapper that calls it is shown.
    Panic,
    /// A signal's handler makes a thread call one of these three, from any instruction.
    Sigpanic,
    AsyncPreempt,
    DebugCall,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub entry: u64,
    pub end: u64,
    pub name: Rc<str>,
    pub role: Role,
    /// Whether it has no caller. Go before 1.17 does not say.
    pub is_top_frame: bool,
    /// Whether it switches stacks, so that the size of its frame does not lead to its caller. Go before 1.17 does not say.
    pub writes_sp: bool,
    pub(super) id: u8,
    pub(super) frame_sizes: u32,
    pub(super) files: u32,
    pub(super) lines: u32,
    /// Where its compilation unit's files begin.
    pub(super) first_file: u32,
    /// The address of the lists `pcdata` and `funcdata`, which follow one another.
    lists: u64,
    pcdata_count: u32,
    funcdata_count: u8,
}

impl Role {
    /// Whether its caller's address is that of an instruction which has yet to run, and not one to return to.
    pub fn is_injected(self) -> bool {
        matches!(self, Self::Sigpanic | Self::AsyncPreempt | Self::DebugCall)
    }
}

impl Table {
    pub fn function_at(&mut self, pc: u64) -> Option<Function> {
        if !self.program.code.contains(&pc) {
            return None;
        }
        let (mut low, mut high) = (0, self.program.function_count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            if self.index_entry(middle)?.0 <= pc { low = middle } else { high = middle }
        }
        self.function(low).filter(|function| (function.entry..function.end).contains(&pc))
    }

    /// The runtime's functions of these names, in one pass. The linker leaves out those that nothing calls.
    pub fn runtime_functions<const N: usize>(&mut self, names: [&str; N]) -> [Option<Function>; N] {
        let mut found = [const { None }; N];
        for number in 0..self.program.function_count.min(MAX_RUNTIME_FUNCTIONS) {
            let Some(name) = self.start_of_name(number) else { continue };
            let is_named = |wanted: &&str| name.strip_prefix(wanted.as_bytes()).is_some_and(|it| it.starts_with(&[0]));
            if let Some(place) = names.iter().position(is_named).filter(|&place| found[place].is_none()) {
                // The wrapper that lets assembly call a function has that function's name, and comes after it.
                found[place] = self.function(number);
                if found.iter().all(Option::is_some) {
                    break;
                }
            }
        }
        found
    }

    /// The function that the wrapper of a `go` statement calls, if that is known. Any other function is its own answer.
    pub fn unwrapped(&mut self, function: Function) -> Function {
        const WRAPPED: u8 = 7;
        let has_list = function.role == Role::Wrapper && self.program.release >= Release(18);
        let offset = has_list.then(|| self.funcdata(&function, WRAPPED)).flatten().and_then(|it| self.pages.u32(it));
        offset.and_then(|offset| self.function_at(self.program.text + u64::from(offset))).unwrap_or(function)
    }

    /// Fails if the offsets of code do not add up to its addresses, as where a linker has divided it into sections.
    pub(super) fn check_extent(&mut self) -> Option<()> {
        let extent = self.index_entry(0)?.0..self.index_entry(self.program.function_count)?.0;
        (extent == self.program.code).then_some(())
    }

    pub(super) fn find_wrapper_id(&mut self) -> Option<u8> {
        // Since Go 1.14 this function counts as a wrapper.
        let [deferreturn] = self.runtime_functions(["runtime.deferreturn"]);
        let id = deferreturn?.id;
        if self.program.release == Release(13) { Some(20) } else { (id != 0).then_some(id) }
    }

    /// The offset of one of the function's further tables of values.
    pub(super) fn pcdata(&mut self, function: &Function, number: u32) -> Option<u32> {
        (number < function.pcdata_count).then(|| self.pages.u32(function.lists + 4 * u64::from(number)))?
    }

    /// The address of one of the things that the compiler says about the function.
    pub(super) fn funcdata(&mut self, function: &Function, number: u8) -> Option<u64> {
        if number >= function.funcdata_count {
            return None;
        }
        let list = function.lists + 4 * u64::from(function.pcdata_count);
        match self.program.funcdata {
            Some(base) => {
                self.pages.u32(list + 4 * u64::from(number)).filter(|&it| it != u32::MAX).map(|it| base + u64::from(it))
            }
            None => {
                self.pages.word(list.next_multiple_of(8) + 8 * u64::from(number)).filter(|it| (1..1 << 56).contains(it))
            }
        }
    }

    pub(super) fn string(&mut self, address: u64) -> Rc<str> {
        let bytes: Vec<_> = self.pages.stream(address).take(MAX_NAME_BYTES).take_while(|&byte| byte != 0).collect();
        self.strings.intern(&String::from_utf8_lossy(&bytes))
    }

    pub(super) fn role(&self, id: u8, name: &str) -> Role {
        match name {
            _ if id == 0 => Role::Ordinary,
            _ if id == self.wrapper_id => Role::Wrapper,
            "runtime.goexit" => Role::Goexit,
            "runtime.gopanic" | "runtime.panicwrap" => Role::Panic,
            "runtime.sigpanic" => Role::Sigpanic,
            "runtime.asyncPreempt" => Role::AsyncPreempt,
            "runtime.debugCallV1" | "runtime.debugCallV2" => Role::DebugCall,
            _ => Role::Ordinary,
        }
    }

    /// The addresses of a function's code and of its `_func`.
    fn index_entry(&mut self, number: u64) -> Option<(u64, u64)> {
        let index = self.program.index;
        let (entry, offset) = if self.program.release < Release(18) {
            let pair: [u8; 16] = self.pages.array(index + 16 * number)?;
            (pair.word(0), pair.u32(8))
        } else {
            let pair: [u8; 8] = self.pages.array(index + 8 * number)?;
            (self.program.text + u64::from(pair.u32(0)), pair.u32(4))
        };
        (entry < 1 << 56).then_some((entry, self.program.functions + u64::from(offset)))
    }

    fn start_of_name(&mut self, number: u64) -> Option<[u8; 48]> {
        let (_, address) = self.index_entry(number)?;
        let offset = self.pages.u32(address + self.program.release.function().name as u64)?;
        self.pages.array(self.program.names + u64::from(offset))
    }

    fn function(&mut self, number: u64) -> Option<Function> {
        let release = self.program.release;
        let layout = release.function();
        let (entry, address) = self.index_entry(number)?;
        let fields = self.pages.bytes(address, layout.bytes)?;
        let name = self.string(self.program.names + u64::from(fields.u32(layout.name)));
        let id = fields[layout.id];
        let flags = if release < Release(17) { 0 } else { fields[layout.id + 1] };
        Some(Function {
            entry,
            end: self.index_entry(number + 1)?.0,
            role: self.role(id, &name),
            name,
            is_top_frame: flags & TOP_FRAME != 0,
            writes_sp: flags & WRITES_SP != 0,
            id,
            frame_sizes: fields.u32(layout.name + 12),
            files: fields.u32(layout.name + 16),
            lines: fields.u32(layout.name + 20),
            first_file: if release < Release(16) { 0 } else { fields.u32(layout.name + 28) },
            lists: address + layout.bytes as u64,
            pcdata_count: fields.u32(layout.name + 24),
            funcdata_count: fields[layout.bytes - 1],
        })
    }
}
