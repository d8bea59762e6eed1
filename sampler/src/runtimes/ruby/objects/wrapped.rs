//! Objects that wrap a C structure. Only their own C code knows what they hold, so this is a table of known types.
//!
//! Any other counts with its slot alone, unless its type lists its references, as it can since Ruby 3.3.

use std::rc::Rc;

use super::contents::Contents;
use super::layout::user_flag;
use super::parts::{Holds, Part, Words};
use super::slots::{Slot, WRAPPED};
use super::tables::{SET_TABLE_BYTES, Table};
use super::{Reader, remember};
use crate::os::memory::{Fields, pointer};

const MAX_TYPES: usize = 1 << 10;
const MAX_TYPE_NAME_BYTES: usize = 32;
const MAX_DECLARED_REFERENCES: u64 = 64;
const DECLARES_REFERENCES: u64 = user_flag(2);

#[derive(Clone)]
enum Holding {
    Nothing,
    /// The offsets of the words that may be objects.
    Words(Rc<[u64]>),
    Proc,
    Binding,
    Thread,
    Fiber,
    Set,
    Backtrace,
    WeakKeyMap,
    /// The objects that C code has registered, since 3.4.
    Registered,
}

#[derive(Clone)]
pub struct Type {
    /// The size of the structure. A thread's and a fiber's leave out their stacks, of which little is resident.
    bytes: u64,
    holding: Holding,
}

impl Type {
    /// Takes the name that Ruby calls `wrap_struct_name`.
    fn known(name: &[u8]) -> Option<Self> {
        let words = |offsets: &[u64]| Holding::Words(offsets.into());
        let (bytes, holding) = match name {
            b"proc" => (40, Holding::Proc),
            b"binding" => (48, Holding::Binding),
            b"method" => (40, words(&[0, 8, 24, 32])),
            b"VM/thread" => (400, Holding::Thread),
            b"fiber" => (640, Holding::Fiber),
            b"set" => (SET_TABLE_BYTES, Holding::Set),
            b"backtrace" => (32, Holding::Backtrace),
            b"weakkeymap" => (8, Holding::WeakKeyMap),
            b"VM/pin_array_list" => (24, Holding::Registered),
            b"queue" | b"Thread::Queue" => (36, words(&[24])),
            b"sized_queue" | b"Thread::SizedQueue" => (64, words(&[24])),
            b"strio" => (40, words(&[0])),
            b"StringScanner" => (72, words(&[8, 56])),
            b"enumerator" | b"arithmetic_sequence" => (96, words(&[0, 16, 24, 32, 40, 48, 56, 64, 72])),
            b"generator" | b"producer" | b"proc_entry" => (16, words(&[0, 8])),
            b"yielder" | b"chain" | b"product" => (16, words(&[0])),
            b"name_err_mesg" => (24, words(&[0, 8, 16])),
            b"monitor" => (24, words(&[16])),
            b"mutex" => (32, Holding::Nothing),
            b"time" => (48, Holding::Nothing),
            _ => return None,
        };
        Some(Self { bytes, holding })
    }
}

impl Reader<'_> {
    /// The address of the object's `rb_data_type_t`. Old extensions give none.
    pub(super) fn type_of_wrapped(&self, slot: &Slot) -> Option<u64> {
        const IS_TYPED: u64 = 1 << 6;
        match slot.kind() {
            WRAPPED if self.layout.is_at_least(4, 0) => pointer(slot.word(24) & !1).filter(|_| slot.has(IS_TYPED)),
            WRAPPED => slot.pointer(16).filter(|_| matches!(slot.word(24), 1 | 3)),
            _ => None,
        }
    }

    fn is_structure_in_slot(&self, slot: &Slot) -> bool {
        if self.layout.is_at_least(4, 0) { slot.word(24) & 1 == 1 } else { slot.word(24) == 3 }
    }

    fn unwrap(&mut self, slot: &Slot) -> Option<(Type, u64)> {
        let address = self.type_of_wrapped(slot)?;
        let structure = if self.is_structure_in_slot(slot) { slot.address + 32 } else { slot.pointer(32)? };
        if let Some(known) = self.cache.wrapped_types.get(&address) {
            return Some((known.clone(), structure));
        }
        let found = self.read_type(address).unwrap_or(Type { bytes: 0, holding: Holding::Nothing });
        remember(&mut self.cache.wrapped_types, MAX_TYPES, address, found.clone());
        Some((found, structure))
    }

    fn read_type(&mut self, address: u64) -> Option<Type> {
        let fields: [u8; 72] = self.pages.array(address)?;
        let bytes = (fields.word(0)..u64::MAX).map_while(|at| self.pages.array(at).map(|[byte]| byte));
        let name: Vec<_> = bytes.take(MAX_TYPE_NAME_BYTES).take_while(|&byte| byte != 0).collect();
        Type::known(&name).or_else(|| {
            let declares = self.layout.is_at_least(3, 3) && fields.word(64) & DECLARES_REFERENCES != 0;
            let list = fields.pointer(8).filter(|_| declares)?;
            let offsets = (0..MAX_DECLARED_REFERENCES).map_while(|index| self.pages.word(list + 8 * index));
            // The list ends with the largest number.
            Some(Type { bytes: 0, holding: Holding::Words(offsets.take_while(|&offset| offset < 1 << 20).collect()) })
        })
    }

    pub(super) fn add_wrapped(&mut self, slot: &Slot, contents: &mut Contents) -> Option<()> {
        let (Type { bytes, holding }, structure) = self.unwrap(slot)?;
        contents.bytes += if self.is_structure_in_slot(slot) { 0 } else { bytes };
        let guesses = |offset, count| Part::Guesses(Words { start: structure + offset, count });
        match holding {
            Holding::Nothing => {}
            Holding::Words(offsets) => contents.parts.extend(offsets.iter().map(|&offset| guesses(offset, 1))),
            Holding::Proc | Holding::Binding => self.add_block(structure, contents)?,
            Holding::Thread => {
                if let Some(context) = self.context_of_thread(structure) {
                    contents.parts.push(Part::Fiber(context));
                    contents.parts.extend(self.fiber_object(context).map(|fiber| Part::One(fiber.address)));
                }
                contents.parts.push(guesses(0, self.places.thread_name? as u64 / 8 + 1));
            }
            Holding::Fiber => contents.parts.push(Part::Fiber(self.context_of_fiber(structure)?)),
            Holding::Set => {
                let table = Table::set(self.pages, structure)?;
                self.add_table(contents, table, Holds::KeysAndValues)?;
                contents.bytes -= SET_TABLE_BYTES;
            }
            Holding::Backtrace => self.add_backtrace(slot, structure, contents)?,
            Holding::WeakKeyMap => {
                let table = self.pages.word(structure)?;
                let table = Table::st(self.pages, table)?;
                self.add_table(contents, table, Holds::Values)?;
            }
            Holding::Registered => {
                let list: [u8; 24] = self.pages.array(structure)?;
                contents.add_value(list.word(0));
                contents.bytes += self.buffer(list.word(16), list.word(8), 8)?;
                contents.add_values(Words { start: list.pointer(16)?, count: list.word(8) });
            }
        }
        Some(())
    }

    pub(super) fn is_proc(&mut self, word: u64) -> bool {
        let slot = self.is_object(word).then(|| self.slot(word)).flatten();
        slot.and_then(|slot| self.unwrap(&slot)).is_some_and(|(found, _)| matches!(found.holding, Holding::Proc))
    }

    /// The `self` and the environment of a binding.
    pub(super) fn unwrap_binding(&mut self, slot: &Slot) -> Option<(u64, u64)> {
        let (_, block) = self.unwrap(slot).filter(|(found, _)| matches!(found.holding, Holding::Binding))?;
        let block: [u8; 16] = self.pages.array(block)?;
        Some((block.word(0), block.pointer(8)?))
    }

    /// A block has a `self`, an environment and code, unless it stands for a symbol or for another proc.
    fn add_block(&mut self, address: u64, contents: &mut Contents) -> Option<()> {
        const FIRST_INDIRECT_TYPE: u32 = 2;
        let block: [u8; 28] = self.pages.array(address)?;
        if block.u32(24) >= FIRST_INDIRECT_TYPE {
            contents.add_value(block.word(0));
            return Some(());
        }
        contents.parts.extend(block.pointer(8).map(Part::Scope));
        contents.parts.push(Part::Fields(Words { start: address, count: 1 }, [Some(self.names.add("self"))].into()));
        contents.add_value(block.word(16));
        Some(())
    }

    /// A backtrace has a count of locations, and then the arrays that have been made of them.
    fn add_backtrace(&mut self, slot: &Slot, structure: u64, contents: &mut Contents) -> Option<()> {
        let (offset, location_bytes) = match self.layout.stacks.version.minor {
            (2, _) => (16, 24),
            (3, ..=2) => (8, 32),
            (3, 3) => (0, 32),
            _ => (0, 24),
        };
        let count = self.pages.u32(structure + offset)?;
        if !self.is_structure_in_slot(slot) {
            let locations = if offset == 0 { structure } else { self.pages.word(structure)? };
            contents.bytes += self.buffer(locations, count.into(), location_bytes)?;
        }
        contents.parts.push(Part::Guesses(Words { start: structure + offset + 8, count: 2 }));
        Some(())
    }
}
