//! What the unwinders of all processes share, so that the workers of a forking server cost no more than one does.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::rc::{Rc, Weak};

use gimli::UnwindContext;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::demangle;
use super::image::{Head, Image};
use super::maps::{Region, RegionFile, VDSO};
use super::module::{Function, Module};
use super::site::Site;
use crate::os::memory::Memory;
use crate::os::platform::Architecture;
use crate::sample::stack::{Address, Frame, Mapping};

/// Each takes about 350 bytes. When there are this many, all are forgotten.
const MAX_SITES: usize = 14_000;
/// Modules beyond this many are read from memory, which needs no descriptor.
const MAX_OPEN_FILES: usize = 128;

thread_local! {
    static SHARED: RefCell<Weak<RefCell<Shared>>> = const { RefCell::new(Weak::new()) };
}

/// A module's code at one address.
pub struct Code {
    pub id: u64,
    /// This is false if its sections show that it is not Go's.
    pub may_be_go: bool,
    module: Rc<Module>,
    /// What the loader has added to the file's addresses.
    bias: u64,
    mapping: Rc<Mapping>,
    /// What its frames give as their file.
    file: Rc<str>,
}

#[derive(Default)]
pub struct Shared {
    /// The keys are an inode and a hash of the file's first bytes.
    modules: FxHashMap<(u64, u64), Weak<Module>>,
    codes: FxHashMap<(Region, u64), Weak<Code>>,
    last_id: u64,
    /// The keys are a code's id, an address, and whether that is a return address.
    sites: FxHashMap<(u64, u64, bool), Rc<Site>>,
    /// The keys are a code's id and a function's start.
    names: FxHashMap<(u64, u64), Rc<str>>,
    context: Box<UnwindContext<usize>>,
}

impl Shared {
    /// It is freed with the last of this thread's unwinders.
    pub fn get() -> Rc<RefCell<Self>> {
        SHARED.with_borrow_mut(|known| {
            known.upgrade().unwrap_or_else(|| {
                let shared = Rc::default();
                *known = Rc::downgrade(&shared);
                shared
            })
        })
    }

    /// `head` is the start of the region's file as the process has it. Returns `None` if that is no ELF file.
    pub fn code(&mut self, memory: Memory, region: &Region, head: &Head) -> Option<Rc<Code>> {
        let mapped = region.file.as_ref()?;
        let key = (region.clone(), FxBuildHasher.hash_one(head));
        if let Some(code) = self.codes.get(&key).and_then(Weak::upgrade) {
            return Some(code);
        }
        let module = self.module_of_file(memory.pid, mapped, head);
        let module = module.or_else(|| Image::of_memory(memory, &region.span, mapped).map(Module::new))?;
        let mapping = Mapping {
            path: mapped.path.clone(),
            build_id: module.image.build_id.clone(),
            span: region.span.clone(),
            file_offset: mapped.offset,
        };
        // A library's folder tells whose it is. A program's does not, as apps too are put in /usr/bin.
        let file = if base_name(&mapped.path).contains(".so") { &mapped.path } else { base_name(&mapped.path) };
        let bias = module.image.bias(&region.span, mapped)?;
        let sections = module.image.sections();
        let may_be_go =
            mapped.path != VDSO && (sections.is_empty() || sections.iter().any(|it| it.name == ".go.buildinfo"));
        self.last_id += 1;
        let code =
            Rc::new(Code { id: self.last_id, may_be_go, module, bias, mapping: Rc::new(mapping), file: file.into() });
        remember(&mut self.codes, key, &code);
        Some(code)
    }

    fn module_of_file(&mut self, pid: u32, mapped: &RegionFile, head: &Head) -> Option<Rc<Module>> {
        let key = (mapped.inode, FxBuildHasher.hash_one(head));
        if let Some(module) = self.modules.get(&key).and_then(Weak::upgrade) {
            return Some(module);
        }
        self.modules.retain(|_, module| module.strong_count() > 0);
        if mapped.path == VDSO || self.modules.len() >= MAX_OPEN_FILES {
            return None;
        }
        let module = Module::new(Image::of_mapped_file(pid, mapped, head)?);
        remember(&mut self.modules, key, &module);
        Some(module)
    }

    pub fn known_site(&self, code: &Code, pc: u64, is_return: bool) -> Option<Rc<Site>> {
        self.sites.get(&(code.id, pc, is_return)).cloned()
    }

    pub fn keep_site(&mut self, code: &Code, pc: u64, is_return: bool, site: Site) -> Rc<Site> {
        if self.sites.len() >= MAX_SITES {
            self.sites.clear();
            self.names.clear();
        }
        let site = Rc::new(site);
        self.sites.insert((code.id, pc, is_return), site.clone());
        site
    }

    /// Works a site out from the tables of its module.
    pub fn read_site(&mut self, architecture: Architecture, code: &Code, pc: u64, is_return: bool) -> Site {
        let place = code.module.place(architecture, &mut self.context, pc.wrapping_sub(code.bias), is_return);
        let nameless = |start: u64| format!("{}+{start:#x}", base_name(&code.mapping.path));
        let name: &Rc<str> = match place.function {
            Function::Marker(name) => &name.into(),
            Function::Nameless(start) => self.names.entry((code.id, start)).or_insert_with(|| nameless(start).into()),
            Function::Named(start) => self.names.entry((code.id, start)).or_insert_with(|| {
                let symbol = code.module.symbol_name(start);
                symbol.map_or_else(|| nameless(start), |symbol| demangle::readable(&symbol)).into()
            }),
        };
        let address = Some(code.address(pc, is_return));
        Site::new(Frame { name: name.clone(), file: code.file.clone(), line: 0, address }, place.step)
    }
}

impl Code {
    pub fn image(&self) -> &Image {
        &self.module.image
    }

    pub fn span(&self) -> &Range<u64> {
        &self.mapping.span
    }

    /// A caller's address is within its call, so that a tool which names it later finds the right line.
    pub fn address(&self, pc: u64, is_return: bool) -> Rc<Address> {
        Rc::new(Address { value: pc.wrapping_sub(is_return.into()), mapping: Some(self.mapping.clone()) })
    }
}

fn remember<K: Eq + Hash, V>(known: &mut FxHashMap<K, Weak<V>>, key: K, value: &Rc<V>) {
    known.retain(|_, value| value.strong_count() > 0);
    known.insert(key, Rc::downgrade(value));
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}
