//! Every variable from which a path may begin.

use std::collections::VecDeque;

use anyhow::Context as _;
use rustc_hash::FxHashMap;

use super::Reader;
use super::code::MAX_SCOPE_DEPTH;
use super::parts::{Part, Words};
use super::slots::Slot;
use crate::graph::{Rank, Reference, Root};
use crate::os::memory::pointer;
use crate::runtimes::ruby::threads::{ThreadState, Threads};
use crate::runtimes::ruby::vm::{ATTACH_ATTEMPTS, UNEXPECTED_LAYOUT};

/// Each rank has at most this many roots. A class's further variables are still found, through the class.
const MAX_ROOTS: usize = 100_000;
/// Once the names take this much, the rest of their room is left to the classes and fields that the walk meets.
const MAX_NAME_BYTES: usize = 4 << 20;
const MAX_CLASSES: usize = 1 << 17;
/// A thread's own object follows its node in the list of threads.
const OBJECT_IN_THREAD: u64 = 16;
/// A thread's first fiber is this far before its name. Since 3.0 its scheduler and a counter lie in between.
const FIRST_FIBER_BEFORE_NAME: u64 = 24;
const MAX_JUMP_BUFFER_WORDS: u64 = 40;

#[derive(Default)]
struct Roots {
    all: Vec<Root>,
    /// How many there are of each rank.
    counts: [usize; 3],
    /// The first rank of each object. Most frames only repeat the objects of their callers.
    ranks: FxHashMap<u64, Rank>,
}

impl Roots {
    fn add(&mut self, root: Root) {
        let count = &mut self.counts[root.rank as usize];
        let is_new = self.ranks.get(&root.address).is_none_or(|&known| root.rank < known);
        if is_new && *count < MAX_ROOTS {
            self.ranks.insert(root.address, root.rank);
            *count += 1;
            self.all.push(root);
        }
    }

    /// Makes a root of each reference that has a name.
    fn add_all(&mut self, found: Vec<Reference>, rank: Rank) {
        for Reference { address, field } in found {
            if let Some(name) = field {
                self.add(Root { name, address, rank });
            }
        }
    }
}

impl Reader<'_> {
    pub(super) fn roots(&mut self) -> anyhow::Result<Vec<Root>> {
        let object = self.exported_class("rb_cObject").context(UNEXPECTED_LAYOUT)?;
        anyhow::ensure!(!self.has_boxes(&object), "it runs with RUBY_BOX=1, and podspy does not read a box's classes");
        let list = || Threads::new(self.places.heap, self.places.vm)?.list();
        let threads = (0..ATTACH_ATTEMPTS).find_map(|_| list()).context("its threads could not be listed")?;
        let mut roots = Roots::default();
        self.cache.rooted.clear();

        self.add_globals(&mut roots).context(UNEXPECTED_LAYOUT)?;
        threads.iter().for_each(|thread| self.add_thread(&mut roots, thread));
        self.add_top_level(&mut roots, &object);
        for hook in self.exit_hooks() {
            self.add_root(&mut roots, "at_exit", hook, Rank::Local);
        }
        self.add_root(&mut roots, "ObjectSpace.define_finalizer", self.places.finalizers, Rank::Local);
        self.add_interpreters_own(&mut roots);

        let name = self.names.add("[classes and code]");

        // The variables of classes get their names last, since only they can do without. But they win among aliases.
        let mut of_classes = Roots::default();
        let classes = self.add_namespaces(&mut of_classes, object);
        let mut roots = of_classes.all.into_iter().chain(roots.all).collect::<Vec<_>>();
        roots.retain(|root| !self.cache.rooted.contains(&root.address));
        let classes = classes.into_iter().map(|address| Root { name, address, rank: Rank::Internal });
        // What was learned of classes so far does not say which of them are rooted.
        self.cache.classes.clear();
        Ok(classes.chain(roots).collect())
    }

    pub(super) fn main_object(&mut self, object: &Slot) -> Option<Slot> {
        let binding = self.constant(object, "TOPLEVEL_BINDING")?;
        let (main, _) = self.unwrap_binding(&binding)?;
        self.slot(main)
    }

    /// Ruby defines this constant only if boxes are enabled. Each box then has its own globals, and constants in `Object`.
    fn has_boxes(&mut self, object: &Slot) -> bool {
        let main = ["Ruby", "Box", "MAIN"].into_iter().try_fold(*object, |outer, name| self.constant(&outer, name));
        self.layout.is_at_least(4, 0) && main.is_some()
    }

    fn add_root(&mut self, roots: &mut Roots, name: &str, address: u64, rank: Rank) {
        roots.add(Root { name: self.names.add(name), address, rank });
    }

    /// Goes through all classes and modules that constants lead to, and returns them with their metaclasses.
    fn add_namespaces(&mut self, roots: &mut Roots, object: Slot) -> Vec<u64> {
        let mut classes = Vec::new();
        let mut queue = VecDeque::from([object.address]);
        self.cache.rooted.insert(object.address);
        while let Some(address) = queue.pop_front() {
            let Some(class) = self.slot(address) else { continue };
            let name = self.class_name(&class).unwrap_or_else(|| "[anonymous]".into());
            let prefix = if address == object.address { String::new() } else { format!("{name}::") };
            self.add_constants(roots, &class, &prefix, &mut queue);
            self.add_instance_variables(roots, &class, &format!("{name}."));
            self.add_defined_methods(roots, &class, &format!("{name}#"));
            classes.push(address);

            if let Some(metaclass) = self.slot(class.class()).filter(|it| self.is_singleton(it))
                && self.cache.rooted.insert(metaclass.address)
            {
                self.add_constants(roots, &metaclass, &format!("{name}.singleton_class::"), &mut queue);
                self.add_instance_variables(roots, &metaclass, &format!("{name}.singleton_class."));
                self.add_defined_methods(roots, &metaclass, &format!("{name}."));
                classes.push(metaclass.address);
            }
        }
        classes
    }

    fn add_constants(&mut self, roots: &mut Roots, class: &Slot, prefix: &str, queue: &mut VecDeque<u64>) {
        let Some(table) = self.constants(class) else { return };
        for entry in self.entries(&table) {
            let Some(value) = self.value_of_constant(entry.value).and_then(|value| self.slot(value)) else { continue };
            if value.is_class_or_module() && self.cache.rooted.len() < MAX_CLASSES {
                queue.extend(self.cache.rooted.insert(value.address).then_some(value.address));
            } else if self.deserves_name(value.address)
                && let Some(name) = self.symbol_text(entry.key)
            {
                self.add_root(roots, &format!("{prefix}{name}"), value.address, Rank::Named);
            }
        }
    }

    /// A class's variable that gets no name is found through the class.
    fn deserves_name(&mut self, value: u64) -> bool {
        self.names.memory_bytes() < MAX_NAME_BYTES && !self.is_small_leaf(value)
    }

    /// Class variables are among a class's instance variables. Those without an `@` are Ruby's own.
    fn add_instance_variables(&mut self, roots: &mut Roots, owner: &Slot, prefix: &str) {
        let mut variables = self.variables(owner);
        variables.retain(|it| it.field.is_some_and(|name| self.names.text(name).starts_with(['@', '['])));
        variables.retain(|it| !owner.is_class_or_module() || self.deserves_name(it.address));
        roots.add_all(self.renamed(variables, prefix, ""), Rank::Named);
    }

    fn add_defined_methods(&mut self, roots: &mut Roots, class: &Slot, prefix: &str) {
        let Some(table) = self.methods(class).filter(|_| self.names.memory_bytes() < MAX_NAME_BYTES) else { return };
        let methods = self.entries(&table).into_iter().filter_map(|entry| {
            Some(Reference { address: self.proc_of_method(entry.value)?, field: self.field_name(entry.key) })
        });
        let methods = methods.collect();
        roots.add_all(self.renamed(methods, prefix, ""), Rank::Named);
    }

    /// A global that C code defines has something else in the place of its value.
    fn add_globals(&mut self, roots: &mut Roots) -> Option<()> {
        let table = self.globals()?;
        for entry in self.entries(&table) {
            let variable = self.pages.word(entry.value).and_then(pointer);
            let value = variable.and_then(|variable| self.pages.word(variable + 8));
            if let Some(value) = value.filter(|&value| self.is_object(value))
                && let Some(name) = self.symbol_text(entry.key)
            {
                self.add_root(roots, &name, value, Rank::Named);
            }
        }
        Some(())
    }

    fn add_top_level(&mut self, roots: &mut Roots, object: &Slot) -> Option<()> {
        let binding = self.constant(object, "TOPLEVEL_BINDING")?;
        let (main, mut environment) = self.unwrap_binding(&binding)?;
        let main = self.slot(main)?;
        self.add_instance_variables(roots, &main, "main.");
        for _ in 0..MAX_SCOPE_DEPTH {
            let locals = self.list_whole(&Part::Locals(environment));
            roots.add_all(self.renamed(locals, "", " in <main>"), Rank::Named);
            environment = self.enclosing(environment)?;
        }
        Some(())
    }

    fn add_thread(&mut self, roots: &mut Roots, thread: &ThreadState) {
        // While another fiber runs, nothing else may refer to the thread's first.
        for context in self.first_context(thread).into_iter().chain([thread.context]) {
            if self.cache.rooted.insert(context) {
                let (mut storage, mut frames) = (Vec::new(), Vec::new());
                self.add_storage(&mut storage, context);
                self.add_frames(&mut frames, context);
                roots.add_all(storage, Rank::Named);
                roots.add_all(frames, Rank::Local);
                if let Some(fiber) = self.fiber_object(context) {
                    self.add_instance_variables(roots, &fiber, "Fiber.current.");
                    self.add_root(roots, "[threads]", fiber.address, Rank::Internal);
                }
            }
        }
        let Some(object) = self.slot_behind(thread.address + OBJECT_IN_THREAD) else { return };
        self.add_instance_variables(roots, &object, "Thread.current.");
        if let Some(variables) = self.variable(&object, "locals") {
            let variables = self.values_by_symbol(variables);
            roots.add_all(self.renamed(variables, "Thread.current.thread_variable_get(:", ")"), Rank::Named);
        }
        self.add_root(roots, "[threads]", object.address, Rank::Internal);
    }

    fn first_context(&mut self, thread: &ThreadState) -> Option<u64> {
        let name = thread.address + self.places.thread_name? as u64;
        // In 2.7 a jump buffer lies between the two, whose size depends on the build.
        let words = if self.layout.is_at_least(3, 0) { 1 } else { MAX_JUMP_BUFFER_WORDS };
        (0..words).rev().find_map(|word| {
            let fiber = self.pages.word(name - FIRST_FIBER_BEFORE_NAME - 8 * word)?;
            self.context_of_fiber(fiber)
        })
    }

    /// The VM's fields and the interpreter's C variables hold the symbols, the loaded files and the signal handlers.
    fn add_interpreters_own(&mut self, roots: &mut Roots) {
        let fields = Words { start: self.places.vm, count: self.layout.stacks.vm.objspace as u64 / 8 };
        let fields = self.list_whole(&Part::Guesses(fields)).into_iter().map(|it| it.address);
        for address in fields.chain(self.places.pointers.iter().copied()) {
            if self.is_object(address) {
                self.add_root(roots, "[interpreter]", address, Rank::Internal);
            }
        }
    }
}
