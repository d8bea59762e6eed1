//! What an interpreter's state holds: its threads, its built-in types, its interned strings and `atexit`'s functions.
//!
//! The last three lie behind large structures that change within a release, and no table of offsets has them. So each is
//! found by what it looks like.

use rustc_hash::FxHashMap;

use super::layout::{ATEXIT_WITHIN_BYTES, LIST_ITEMS, MA_USED, STATE_BYTES, STATIC_BUILTIN};
use super::reader::Reader;
use super::shapes::{self, Shape};
use crate::os::memory::pointer;
use crate::runtimes::python::heap::{OB_SIZE, TP_BASICSIZE, TP_FLAGS};

const MAX_INTERPRETERS: usize = 256;
const MAX_THREADS: usize = 1 << 14;
/// The interned strings come within this many bytes of the last built-in type.
const INTERNED_WITHIN_BYTES: u64 = 48 << 10;
const MIN_INTERNED: u64 = 500;
const MAX_EXIT_FUNCTIONS: u64 = 1 << 18;

/// Since 3.12, each interpreter has these two for each built-in type.
#[derive(Clone, Copy)]
pub struct BuiltinType {
    pub dict: u64,
    pub subclasses: u64,
}

#[derive(Default)]
pub struct Tables {
    pub builtin_types: FxHashMap<u64, BuiltinType>,
    pub interned: Option<u64>,
}

impl Reader<'_> {
    /// The main interpreter comes first.
    pub fn interpreters(&mut self, runtime: u64) -> Vec<u64> {
        let python = &self.layout.python;
        self.linked_list(runtime + python.runtime.interpreters as u64, python.interpreter.next, MAX_INTERPRETERS)
    }

    /// The oldest comes first.
    pub fn threads(&mut self, interpreter: u64) -> Vec<u64> {
        let python = &self.layout.python;
        let mut threads =
            self.linked_list(interpreter + python.interpreter.threads as u64, python.thread.next, MAX_THREADS);
        threads.retain(|&thread| self.follow(thread, python.thread.interpreter) == Some(interpreter));
        threads
    }

    /// Fails unless the built-in types have the sizes of a stock build, and a module and a class read as they should.
    pub fn check_layout(&mut self, runtime: u64) -> Option<()> {
        let python = &self.layout.python;
        let interpreter = *self.interpreters(runtime).first()?;
        let modules = self.follow(interpreter, python.interpreter.modules)?;
        let builtins = self.item(modules, "builtins")?;
        let builtins = self.dict_of_module(builtins)?;
        for (name, bytes) in shapes::expected_sizes(python.minor) {
            let class = self.item(builtins, name)?;
            self.field(class, TP_BASICSIZE).filter(|&size| size == python.in_object(bytes) as u64)?;
        }
        let bootstrap = self.item(modules, "_frozen_importlib")?;
        let bootstrap = self.dict_of_module(bootstrap)?;
        let class = self.item(bootstrap, "ModuleSpec")?;
        let name = self.follow(class, self.layout.class_name)?;
        (self.text(name)? == "ModuleSpec").then_some(())
    }

    pub fn tables(&mut self, interpreter: u64) -> Tables {
        let mut tables = Tables::default();
        if self.minor() < 12 {
            return tables;
        }
        let mut last = interpreter;
        for address in (interpreter..interpreter + STATE_BYTES).step_by(8) {
            if let Some((class, state)) = self.builtin_type(address) {
                // Another interpreter's state may follow this one's.
                if tables.builtin_types.contains_key(&class) {
                    break;
                }
                tables.builtin_types.insert(class, state);
                last = address;
            }
        }
        tables.interned = (last..last + INTERNED_WITHIN_BYTES).step_by(8).find_map(|it| self.interned_strings(it));
        tables
    }

    /// The objects that `atexit` holds. Takes the state of that module before 3.10, and since then the interpreter's.
    pub fn exit_functions(&mut self, state: u64) -> Vec<u64> {
        let mut places = (state..state + if self.minor() < 10 { 8 } else { ATEXIT_WITHIN_BYTES }).step_by(8);
        let found = match self.minor() {
            ..14 => places.find_map(|address| self.array_of_exit_functions(address)),
            14.. => places.find_map(|address| self.list_of_exit_functions(address)),
        };
        found.unwrap_or_default()
    }

    /// Follows a list whose newest member comes first, and returns it the other way round.
    fn linked_list(&mut self, head: u64, next: usize, limit: usize) -> Vec<u64> {
        let first = self.follow(head, 0);
        let mut members: Vec<_> =
            std::iter::successors(first, |&member| self.follow(member, next)).take(limit).collect();
        members.reverse();
        members
    }

    /// The type comes first, then some flags, then its dictionary and its subclasses.
    fn builtin_type(&mut self, address: u64) -> Option<(u64, BuiltinType)> {
        let dict = self.layout.builtin_type_dict();
        self.pages.word(address + 8).filter(|flags| flags & !(1 << 32 | 1) == 0)?;
        let (class, subclasses) = (self.follow(address, 0)?, self.pages.word(address + dict as u64 + 8)?);
        let dict = self.follow(address, dict).filter(|&dict| self.is_a(dict, Shape::Dict))?;
        let is_builtin = self.is_type(class) && self.field(class, TP_FLAGS)? & STATIC_BUILTIN != 0;
        is_builtin.then_some((class, BuiltinType { dict, subclasses }))
    }

    /// Each interned string is its own value.
    fn interned_strings(&mut self, address: u64) -> Option<u64> {
        let dict = self.follow(address, 0).filter(|&dict| self.is_a(dict, Shape::Dict))?;
        let table = self.table_of_dict(dict)?;
        let is_large = self.field(dict, MA_USED)? >= MIN_INTERNED;
        (is_large && (0..16).all(|index| self.entry(&table, index).is_some_and(|it| it.key == it.value)))
            .then_some(dict)
    }

    /// The array is followed by its length and its capacity, which begins at 32 and grows by 16. Each member points to a
    /// function, its arguments and its keywords.
    fn array_of_exit_functions(&mut self, address: u64) -> Option<Vec<u64>> {
        let (count, capacity) = (self.pages.u32(address + 8)?, self.pages.u32(address + 12)?);
        let is_sound = capacity >= 32 && capacity.is_multiple_of(16) && (1..=capacity).contains(&count);
        let array = self.follow(address, 0).filter(|_| is_sound)?;
        let mut objects = Vec::new();
        for index in 0..u64::from(count).min(MAX_EXIT_FUNCTIONS) {
            let Some(call) = pointer(self.pages.word(array + 8 * index)?) else { continue };
            self.follow(call, 8).filter(|&arguments| self.is_a(arguments, Shape::Tuple))?;
            objects.extend([0, 8, 16].into_iter().filter_map(|offset| self.follow(call, offset)));
        }
        Some(objects).filter(|objects| !objects.is_empty())
    }

    /// Each item of the list is a tuple of a function, its arguments and its keywords.
    fn list_of_exit_functions(&mut self, address: u64) -> Option<Vec<u64>> {
        let list = self.follow(address, 0).filter(|&list| self.is_a(list, Shape::List))?;
        self.field(list, OB_SIZE).filter(|&count| count > 0)?;
        let items = self.follow_field(list, LIST_ITEMS)?;
        let first = self.follow(items, 0);
        let [_, arguments, _] = self.tuple(first)[..] else { return None };
        self.is_a(arguments, Shape::Tuple).then(|| vec![list])
    }
}
