//! Lists an interpreter's modules and classes, in the order in which their names claim an object.
//!
//! After `from cache import STORE`, two modules have a name for one object. Python moves a module to the end of
//! `sys.modules` when its import is done, so the one that made the object comes before those that import it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::interpreter::Tables;
use super::layout::{MODULE_DICT, TP_SUBCLASSES, WEAK_REFERENT};
use super::reader::Reader;
use super::shapes::Shape;
use crate::runtimes::python::heap::{HEAP_TYPE, TP_BASE, TP_DICT, TP_FLAGS};

const MAX_CLASSES: usize = 1 << 16;
/// `__main__` is among the first modules, but its import never ends.
const MAIN: &str = "__main__";

pub struct Namespace {
    /// The module or the class.
    pub owner: u64,
    pub dict: u64,
    pub is_class: bool,
    /// Such as `shop` or `shop.Registry`.
    pub name: String,
}

impl Reader<'_> {
    /// Each module is followed by its classes. Returns `None` if there is no list of modules.
    pub fn namespaces(&mut self, interpreter: u64, tables: &Tables) -> Option<Vec<Namespace>> {
        let modules = self.follow(interpreter, self.layout.python.interpreter.modules)?;
        let mut seen = FxHashSet::default();
        let entries = self.entries(modules).into_iter().filter(|(_, entry)| seen.insert(entry.value));
        let mut modules_in_order: Vec<_> = entries.filter_map(|(_, entry)| self.module(entry.value)).collect();
        modules_in_order.sort_by_key(|module| module.name == MAIN);
        let places: FxHashMap<_, _> =
            modules_in_order.iter().enumerate().rev().map(|(place, it)| (it.name.clone(), place)).collect();

        let (dict_type, _) = self.header(modules).filter(|_| !places.is_empty())?;
        let object_type = self.follow_field(dict_type, TP_BASE)?;
        let classes = self.subclasses(object_type, tables).into_iter().filter_map(|class| {
            let (module, namespace) = self.class_namespace(class, tables)?;
            Some((places.get(&module).copied().unwrap_or(usize::MAX), namespace))
        });
        let mut all: Vec<_> = modules_in_order.into_iter().enumerate().chain(classes).collect();
        all.sort_by(|(a_place, a), (b_place, b)| (a_place, a.is_class, &a.name).cmp(&(b_place, b.is_class, &b.name)));
        Some(all.into_iter().map(|(_, namespace)| namespace).collect())
    }

    pub fn dict_of_module(&mut self, module: u64) -> Option<u64> {
        self.follow_field(module, MODULE_DICT).filter(|_| self.is_a(module, Shape::Module))
    }

    fn module(&mut self, module: u64) -> Option<Namespace> {
        let dict = self.dict_of_module(module)?;
        let name = self.item(dict, "__name__")?;
        Some(Namespace { owner: module, dict, is_class: false, name: self.text(name)? })
    }

    /// The class and all that derive from it.
    fn subclasses(&mut self, base: u64, tables: &Tables) -> Vec<u64> {
        let mut classes = vec![base];
        let mut seen = FxHashSet::from_iter([base]);
        for index in 0..MAX_CLASSES {
            let Some(&class) = classes.get(index) else { break };
            let of_interpreter = tables.builtin_types.get(&class).map(|builtin| builtin.subclasses);
            let Some(subclasses) = of_interpreter.or_else(|| self.follow_field(class, TP_SUBCLASSES)) else { continue };
            for (_, entry) in self.entries(subclasses) {
                let subclass = self.follow_field(entry.value, WEAK_REFERENT).filter(|&it| self.is_type(it));
                classes.extend(subclass.filter(|&it| seen.len() < MAX_CLASSES && seen.insert(it)));
            }
        }
        classes
    }

    /// Returns the name of the class's module too.
    fn class_namespace(&mut self, class: u64, tables: &Tables) -> Option<(String, Namespace)> {
        let of_interpreter = tables.builtin_types.get(&class).map(|builtin| builtin.dict);
        let dict = of_interpreter.or_else(|| self.follow_field(class, TP_DICT))?;
        let name = self.qualified_name(class, dict).or_else(|| {
            let name = self.type_name(class)?;
            let (module, name) = name.rsplit_once('.').unwrap_or(("builtins", &name));
            Some((module.to_owned(), name.to_owned()))
        });
        let (module, name) = name?;
        let name = format!("{module}.{name}");
        Some((module, Namespace { owner: class, dict, is_class: true, name }))
    }

    fn qualified_name(&mut self, class: u64, dict: u64) -> Option<(String, String)> {
        self.field(class, TP_FLAGS).filter(|flags| flags & HEAP_TYPE != 0)?;
        let (module, name) = (self.item(dict, "__module__")?, self.follow(class, self.layout.class_name)?);
        Some((self.text(module)?, self.text(name)?))
    }
}
