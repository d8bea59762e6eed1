//! The variables from which paths begin.
//!
//! An app has far more globals and class attributes than a profile has room for names, and most are functions or small
//! constants. A variable is named only if it leads to more than a little. The others count under their kind of owner.

use rustc_hash::FxHashSet;

use super::interpreter::Tables;
use super::layout::{CONTEXT_PREVIOUS, CONTEXT_VARIABLES, HAMT_ROOT, MODULE_STATE, TP_DESCR_GET};
use super::namespaces::Namespace;
use super::reader::Reader;
use super::shapes::Shape;
use super::vocabulary::{DYNAMIC_NAME, is_identifier};
use crate::graph::{Rank, Reference, Root};
use crate::runtimes::python::heap::{HEAP_TYPE, TP_FLAGS};

/// A variable that leads to no more than this is small.
const SMALL_OBJECTS: usize = 48;
const SMALL_BYTES: u64 = 4096;
/// If the others have more names than this, those of the modules that were imported first go without.
const MAX_NAMED: usize = 20_000;
const OTHERS: &str = "[other variables]";
/// This many classes of one name are made by a function again and again, so they may be the leak.
const MIN_NAMESAKES: usize = 50;
const MAX_ROOTS: usize = 1 << 19;
const MAX_NESTED_CONTEXTS: usize = 16;
const MAX_CONTEXT_NODES: usize = 256;
const MAX_CONTEXT_VALUES: usize = 1 << 14;
/// `sys.modules` may grow while it is read.
const ATTEMPTS: usize = 4;

struct Interpreter {
    address: u64,
    tables: Tables,
    namespaces: Vec<Namespace>,
}

/// A global or a class attribute that is not small.
struct Variable<'a> {
    namespace: &'a Namespace,
    is_in_main_interpreter: bool,
    index: u64,
    key: u64,
    value: u64,
}

impl Reader<'_> {
    pub fn roots(&mut self, runtime: u64) -> Option<Vec<Root>> {
        let mut interpreters = Vec::new();
        for (index, address) in self.interpreters(runtime).into_iter().enumerate() {
            match self.interpreter(address) {
                None if index == 0 => return None,
                // Another one may be starting or ending.
                interpreter => interpreters.extend(interpreter),
            }
        }
        let mut internal = Vec::new();
        for interpreter in &interpreters {
            self.add_internal_roots(interpreter, &mut internal);
        }
        let threads: Vec<_> = interpreters.iter().flat_map(|it| self.threads(it.address)).take(MAX_ROOTS).collect();
        for &thread in &threads {
            for (_, code) in self.frames_of_thread(thread) {
                self.add_code(code, &mut internal);
            }
            self.read_contexts(thread);
        }
        let variables = self.variables(&interpreters, &mut internal);
        self.known.vocabulary.finish();
        // These were named before all of the vocabulary was known.
        self.known.attributes.clear();

        // All that took a while, in which variables may have been given other values.
        self.pages.forget_all();
        let mut roots = self.named_roots(&variables);
        for interpreter in &interpreters {
            self.add_exit_functions(interpreter, &mut roots);
        }
        for &thread in &threads {
            self.add_thread_roots(thread, &mut roots);
        }
        roots.append(&mut internal);
        Some(roots).filter(|_| !interpreters.is_empty())
    }

    fn interpreter(&mut self, address: u64) -> Option<Interpreter> {
        let tables = self.tables(address);
        let namespaces = (0..ATTEMPTS).find_map(|_| {
            self.pages.forget_all();
            self.namespaces(address, &tables)
        })?;
        // Without the built-in types there is no list of classes, and what classes hold would go to whoever uses them.
        let has_classes = namespaces.iter().any(|namespace| namespace.name == "builtins.dict");
        has_classes.then_some(Interpreter { address, tables, namespaces })
    }

    fn add_root(&mut self, name: &str, address: u64, rank: Rank, roots: &mut Vec<Root>) {
        if roots.len() < MAX_ROOTS {
            roots.push(Root { name: self.names.add(name), address, rank });
        }
    }

    /// Makes a root of something that no object may then hold. Returns whether it is new.
    fn add_unheld(&mut self, name: &str, address: u64, roots: &mut Vec<Root>) -> bool {
        let is_new = roots.len() < MAX_ROOTS && self.known.unheld.insert(address);
        if is_new {
            self.add_root(name, address, Rank::Internal, roots);
        }
        is_new
    }

    fn add_internal_roots(&mut self, interpreter: &Interpreter, roots: &mut Vec<Root>) {
        for namesakes in interpreter.namespaces.chunk_by(|a, b| a.name == b.name) {
            for namespace in namesakes {
                let name = match namespace.is_class {
                    true if namesakes.len() >= MIN_NAMESAKES => &namespace.name,
                    true => "[classes]",
                    false => "[modules]",
                };
                self.add_unheld(name, namespace.owner, roots);
                self.add_unheld(name, namespace.dict, roots);
            }
        }
        if let Some(interned) = interpreter.tables.interned {
            self.add_unheld("[interned strings]", interned, roots);
        }
    }

    fn add_code(&mut self, code: u64, roots: &mut Vec<Root>) {
        if self.add_unheld("[code]", code, roots) {
            self.learn_code(code);
        }
    }

    /// Lists the variables that are not small, and adds the code that it meets on the way to `internal`.
    fn variables<'a>(&mut self, interpreters: &'a [Interpreter], internal: &mut Vec<Root>) -> Vec<Variable<'a>> {
        let mut variables = Vec::new();
        for (number, interpreter) in interpreters.iter().enumerate() {
            for namespace in &interpreter.namespaces {
                self.forget(namespace.dict);
                for (index, entry) in self.entries(namespace.dict) {
                    if namespace.is_class && self.is_declared_field(entry.value) {
                        self.learn_name(entry.key);
                    }
                    if !self.is_small(entry.value, internal) && variables.len() < MAX_ROOTS {
                        let (key, value, is_in_main_interpreter) = (entry.key, entry.value, number == 0);
                        variables.push(Variable { namespace, is_in_main_interpreter, index, key, value });
                    }
                }
                if namespace.is_class {
                    self.learn_annotations(namespace.dict);
                }
            }
        }
        variables
    }

    /// A field that is only declared, as in a model of pydantic's, is a name too.
    fn learn_annotations(&mut self, class_dict: u64) {
        // Since 3.14 a class has the second, once something has asked for its annotations.
        for key in ["__annotations__", "__annotations_cache__"] {
            if let Some(annotations) = self.item(class_dict, key) {
                self.entries(annotations).into_iter().for_each(|(_, entry)| self.learn_name(entry.key));
            }
        }
    }

    /// A field of a model, such as Django's, is a descriptor. Any other value may be in a class that serves as a map.
    fn is_declared_field(&mut self, value: u64) -> bool {
        self.header(value).is_some_and(|(class, _)| {
            self.field(class, TP_FLAGS).is_some_and(|flags| flags & HEAP_TYPE != 0)
                && self.field(class, TP_DESCR_GET).is_some_and(|function| function != 0)
        })
    }

    /// Looks at the first objects that a variable leads to. These include the functions that decorators have wrapped.
    fn is_small(&mut self, value: u64, internal: &mut Vec<Root>) -> bool {
        let mut objects = Vec::new();
        self.refer(value, None, &mut objects);
        let mut bytes = 0;
        let mut found = Vec::new();
        let mut is_whole = true;
        for index in 0..SMALL_OBJECTS {
            let Some(&Reference { address, .. }) = objects.get(index) else { break };
            // What is gone was replaced just now, and its successor may be large.
            let Some(object) = self.object(address) else {
                is_whole = false;
                continue;
            };
            bytes += object.bytes;
            if self.is_a(address, Shape::Function)
                && let Some(code) = self.follow_field(address, self.layout.function.code)
            {
                self.add_code(code, internal);
            }
            if object.has_references && objects.len() <= SMALL_OBJECTS {
                is_whole &= self.references(address, 0, &mut found).is_none();
                for reference in found.drain(..) {
                    if objects.len() <= SMALL_OBJECTS && objects.iter().all(|known| known.address != reference.address)
                    {
                        objects.push(reference);
                    }
                }
            }
        }
        is_whole && objects.len() <= SMALL_OBJECTS && bytes <= SMALL_BYTES
    }

    /// Each object gets the first name that it has. A variable whose name may be data comes after all the others.
    fn named_roots(&mut self, variables: &[Variable]) -> Vec<Root> {
        let mut roots = Vec::new();
        let mut seen = FxHashSet::default();
        let mut unnamed = Vec::new();
        let mut names = FxHashSet::default();
        let last_unnamed =
            variables.iter().rposition(|it| names.insert((&it.namespace.name, it.key)) && names.len() > MAX_NAMED);
        for (index, variable) in variables.iter().enumerate() {
            let value = self.present_value(variable).unwrap_or(variable.value);
            let name =
                if Some(index) > last_unnamed { self.name_of(variable).ok_or(DYNAMIC_NAME) } else { Err(OTHERS) };
            match name {
                _ if self.known.unheld.contains(&value) => {}
                Ok(name) if seen.insert(value) => self.add_variable(variable, &name, value, &mut roots),
                Ok(_) => {}
                Err(name) => unnamed.push((variable, name, value)),
            }
        }
        for (variable, name, value) in unnamed.into_iter().filter(|&(.., value)| seen.insert(value)) {
            self.add_variable(variable, name, value, &mut roots);
        }
        roots
    }

    fn add_variable(&mut self, variable: &Variable, name: &str, value: u64, roots: &mut Vec<Root>) {
        let suffix = if variable.is_in_main_interpreter { "" } else { " (subinterpreter)" };
        self.add_root(&format!("{}.{name}{suffix}", variable.namespace.name), value, Rank::Named, roots);
    }

    fn present_value(&mut self, variable: &Variable) -> Option<u64> {
        let table = self.table_of_dict(variable.namespace.dict)?;
        self.entry(&table, variable.index).filter(|it| it.key == variable.key && it.value != 0).map(|it| it.value)
    }

    /// A module's own code is freed once it has run, so a global that no function uses is in no vocabulary. But its name
    /// is interned, as the key in `globals()[key] = value` is not.
    fn name_of(&mut self, variable: &Variable) -> Option<String> {
        let text = self.text(variable.key)?;
        let is_global = !variable.namespace.is_class && self.string_header(variable.key)?.is_interned;
        (self.known.vocabulary.has(&text) || is_global && is_identifier(&text)).then_some(text)
    }

    fn add_exit_functions(&mut self, interpreter: &Interpreter, roots: &mut Vec<Root>) -> Option<()> {
        let mut state = interpreter.address;
        if self.minor() < 10 {
            let module = interpreter.namespaces.iter().find(|namespace| namespace.name == "atexit")?;
            state = self.follow_field(module.owner, MODULE_STATE)?;
        }
        for object in self.exit_functions(state) {
            if !self.known.unheld.contains(&object) {
                self.add_root("[atexit]", object, Rank::Local, roots);
            }
        }
        Some(())
    }

    fn add_thread_roots(&mut self, thread: u64, roots: &mut Vec<Root>) {
        let mut found = Vec::new();
        for (frame, _) in self.frames_of_thread(thread) {
            self.add_frame(frame, &mut found);
            let locals = found.drain(..).take(MAX_ROOTS.saturating_sub(roots.len()));
            roots
                .extend(locals.filter_map(|it| Some(Root { name: it.field?, address: it.address, rank: Rank::Local })));
        }
        // A named variable mostly leads to what these hold: a `threading.local` or a `ContextVar`.
        for (name, offset) in [("[thread locals]", self.layout.thread_dict), ("[context]", self.layout.thread_context)]
        {
            if let Some(object) = self.follow(thread, offset) {
                self.add_root(name, object, Rank::Local, roots);
            }
        }
    }

    /// A context variable does not hold its values, but it is the name by which a program knows them.
    fn read_contexts(&mut self, thread: u64) {
        let innermost = self.follow(thread, self.layout.thread_context);
        let contexts = std::iter::successors(innermost, |&context| self.follow_field(context, CONTEXT_PREVIOUS));
        for context in contexts.take(MAX_NESTED_CONTEXTS).collect::<Vec<_>>() {
            let tree = self.follow_field(context, CONTEXT_VARIABLES);
            let mut nodes = Vec::from_iter(tree.and_then(|tree| self.follow_field(tree, HAMT_ROOT)));
            for _ in 0..MAX_CONTEXT_NODES {
                let Some(node) = nodes.pop() else { break };
                self.read_context_node(node, &mut nodes);
            }
        }
    }

    /// A node has variables, each followed by its value, and other nodes.
    fn read_context_node(&mut self, node: u64, nodes: &mut Vec<u64>) -> Option<()> {
        let class = self.class_of(node)?;
        let items = self.items(node, &class)?;
        // A node without items of its own is an array of 32 others.
        let (first, count) =
            if class.item_bytes == 0 { (self.place(node, 16), 32) } else { (items.first, items.count) };
        let mut words = (0..count.min(64))
            .map_while(|it| self.pages.word(first.checked_add(8 * it)?))
            .collect::<Vec<_>>()
            .into_iter();
        while let Some(word) = words.next() {
            if self.is_a(word, Shape::ContextVariable) {
                let values = self.known.context_values.entry(word).or_default();
                values.extend(words.next().filter(|_| values.len() < MAX_CONTEXT_VALUES));
            } else if word != 0 {
                nodes.push(word);
            }
        }
        Some(())
    }
}
