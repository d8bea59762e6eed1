//! Classes and modules: their names, their constants and their methods.

use super::contents::Contents;
use super::parts::Holds;
use super::slots::{CLASS, INCLUDED, MODULE, Slot};
use super::tables::Table;
use super::{Reader, remember};
use crate::graph::Name;
use crate::os::memory::pointer;
use crate::runtimes::ruby::layout::ClassName;

const MAX_CACHED: usize = 1 << 14;
const MAX_ANCESTORS: usize = 256;
const MAX_PREPENDED: usize = 16;
/// The size of the separate structure that a class has before 3.2.
const EXTENSION_BYTES: u64 = 112;

/// What an object's class says about it.
#[derive(Clone, Copy)]
pub struct Class {
    pub name: Name,
    /// The class that `Object#class` gives, which is never a singleton class.
    pub real: u64,
    pub is_rooted: bool,
}

impl Reader<'_> {
    pub(super) fn class(&mut self, address: u64) -> Option<Class> {
        if let Some(&known) = self.cache.classes.get(&address) {
            return Some(known);
        }
        let mut ancestor = self.slot_of_kind(address, CLASS)?;
        let mut real = None;
        for _ in 0..MAX_ANCESTORS {
            if ancestor.kind() == CLASS && !self.is_singleton(&ancestor) {
                let real = *real.get_or_insert(ancestor.address);
                if let Some(name) = self.class_name(&ancestor) {
                    let name = if real == ancestor.address { name } else { format!("[anonymous {name}]") };
                    let is_rooted = self.cache.rooted.contains(&address);
                    let class = Class { name: self.names.add(&name), real, is_rooted };
                    remember(&mut self.cache.classes, MAX_CACHED, address, class);
                    return Some(class);
                }
            }
            ancestor = self.superclass(&ancestor)?;
        }
        None
    }

    /// A name that is no constant's holds an address, or whatever the app gave to `set_temporary_name`.
    pub(super) fn class_name(&mut self, class: &Slot) -> Option<String> {
        let name = match self.layout.stacks.class_name {
            ClassName::Field { name, .. } => self.pages.word(class.address + name as u64)?,
            _ => self.variable(class, "__classpath__")?,
        };
        let is_constant = |part: &str| {
            part.starts_with(char::is_uppercase) && part.chars().all(|it| it.is_alphanumeric() || it == '_')
        };
        self.text(name).filter(|name| name.split("::").all(is_constant))
    }

    /// What goes before the name of one of `owner`'s methods, as in a stack.
    pub(super) fn qualifier(&mut self, owner: u64) -> Option<String> {
        let owner = self.slot(owner).filter(Slot::is_class_or_module)?;
        if !self.is_singleton(&owner) {
            return Some(self.class_name(&owner)? + "#");
        }
        let attached = match self.layout.stacks.class_name {
            ClassName::Field { attached, .. } => self.pages.word(owner.address + attached as u64)?,
            _ => self.variable(&owner, "__attached__")?,
        };
        let attached = self.slot(attached).filter(Slot::is_class_or_module)?;
        Some(self.class_name(&attached)? + ".")
    }

    pub(super) fn is_singleton(&self, class: &Slot) -> bool {
        class.kind() == CLASS && class.has(self.layout.stacks.common.singleton_flag)
    }

    /// The class itself, and then its superclasses and what stands for its modules.
    pub(super) fn ancestors(&mut self, class: u64, limit: usize) -> Vec<Slot> {
        std::iter::successors(self.slot_of_kind(class, CLASS), |class| self.superclass(class)).take(limit).collect()
    }

    fn superclass(&mut self, class: &Slot) -> Option<Slot> {
        let superclass = self.slot_behind(class.address + self.layout.class.superclass)?;
        matches!(superclass.kind(), CLASS | INCLUDED).then_some(superclass)
    }

    pub(super) fn class_field(&mut self, class: &Slot, offset: u64) -> Option<u64> {
        let base = if self.layout.is_at_least(3, 2) { class.address } else { class.pointer(24)? };
        pointer(self.pages.word(base + offset)?)
    }

    pub(super) fn exported_class(&mut self, symbol: &str) -> Option<Slot> {
        self.slot_behind(self.module.export(symbol)?).filter(Slot::is_class_or_module)
    }

    pub(super) fn constants(&mut self, class: &Slot) -> Option<Table> {
        let table = self.class_field(class, self.layout.class.constants)?;
        Table::id(self.pages, table)
    }

    pub(super) fn constant(&mut self, class: &Slot, name: &str) -> Option<Slot> {
        let table = self.constants(class).filter(|_| class.is_class_or_module())?;
        let entry = self.entries(&table).into_iter().find(|it| self.symbol_text(it.key).as_deref() == Some(name))?;
        let value = self.value_of_constant(entry.value)?;
        self.slot(value)
    }

    pub(super) fn value_of_constant(&mut self, entry: u64) -> Option<u64> {
        pointer(self.pages.word(pointer(entry)? + 8)?)
    }

    /// `prepend` moves a class's methods to a stand-in among its ancestors.
    pub(super) fn methods(&mut self, class: &Slot) -> Option<Table> {
        let first = self.superclass(class);
        let stand_ins = std::iter::successors(first, |it| self.superclass(it).filter(|_| it.kind() == INCLUDED));
        let origin = stand_ins.take(MAX_PREPENDED).find(|it| it.kind() == INCLUDED && it.class() == class.address);
        let table = self.class_field(&origin.unwrap_or(*class), self.layout.class.methods)?;
        Table::id(self.pages, table)
    }

    pub(super) fn describe_class(&mut self, class: &Slot, contents: &mut Contents) -> Name {
        contents.bytes += if self.layout.is_at_least(3, 2) { 0 } else { EXTENSION_BYTES };
        // This is the metaclass, or the module that a stand-in is for.
        contents.add_value(class.class());
        contents.add_value(self.pages.word(class.address + self.layout.class.superclass).unwrap_or(0));
        if class.kind() == INCLUDED {
            return self.names.add("[included module]");
        }
        self.add_variables(class, contents);
        if let Some(constants) = self.constants(class) {
            self.add_table(contents, constants, Holds::Constants);
        }
        // Methods get no names here, because an `OpenStruct` has one for each of its keys.
        if let Some(methods) = self.methods(class) {
            self.add_table(contents, methods, Holds::Values);
        }
        if let ClassName::Field { name, .. } = self.layout.stacks.class_name {
            contents.add_value(self.pages.word(class.address + name as u64).unwrap_or(0));
        }
        let name = match class.kind() {
            MODULE => "Module",
            _ if self.is_singleton(class) => "[singleton class]",
            _ => "Class",
        };
        self.names.add(name)
    }
}
