//! Where each Ruby release keeps what the reader needs, as a table of offsets.
//!
//! The offsets come from `rbspy-ruby-structs`, and the few that Ruby keeps out of its headers from its source.
//! The crate describes amd64 with glibc. What lies behind one of the C library's types is moved for the target's own
//! platform, and `headers.rs` holds the result to Ruby's headers.

use std::fmt;
use std::mem::{offset_of, size_of};

use rbspy_ruby_structs as structs;

use crate::os::platform::{CLibrary, Platform};

/// The size of the compiler's own jump buffer.
const BUILTIN_JUMP_BUFFER_BYTES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The major and the minor number.
    pub minor: (u8, u8),
    pub patch: u8,
}

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', '_']).map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self { minor: (next()?, next()?), patch: next()? })
    }

    pub fn predates_layouts(self) -> bool {
        self.minor < (2, 7)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { minor: (major, minor), patch } = self;
        write!(f, "{major}.{minor}.{patch}")
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub version: Version,
    pub platform: Platform,
    pub common: Common,
    pub vm: Vm,
    pub pthread: Pthread,
    pub class_name: ClassName,
}

/// The offsets and sizes that every release has. Each name begins with the structure that it belongs to.
#[derive(Clone, Copy, Debug)]
pub struct Common {
    pub thread_vm: usize,
    pub thread_context: usize,
    pub thread_status: usize,
    pub thread_name: usize,
    /// The node by which a thread queues for its lock.
    pub thread_queue_node: usize,
    pub context_fiber: usize,
    pub context_locals: usize,
    pub frame_bytes: usize,
    pub body_label: usize,
    pub body_path: usize,
    pub body_lines: usize,
    pub body_parent: usize,
    pub body_local: usize,
    pub body_call_data: usize,
    pub body_call_count: usize,
    pub body_variables: usize,
    pub body_variable_count: usize,
    pub line_entry_bytes: usize,
    pub definition_body: usize,
    pub definition_name: usize,
    pub singleton_flag: u64,
    /// All of these flags are set on an object that only a major collection can free.
    pub old_flags: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Vm {
    pub main_thread: usize,
    pub objspace: usize,
    pub threads: ThreadLists,
}

/// Where the lists of threads are, and the pointers to the holders of their locks.
#[derive(Clone, Copy, Debug)]
pub enum ThreadLists {
    InVm {
        list: usize,
        lock_owner: usize,
    },
    /// `lock_owner` counts from the head of a Ractor's list of threads.
    InRactors {
        ractors: usize,
        main_ractor: usize,
        lock_owner: usize,
    },
}

/// Where a thread's pthread is named.
#[derive(Clone, Copy, Debug)]
pub enum Pthread {
    InThread(usize),
    InNativeThread { native: usize, pthread: usize },
}

/// Where a class keeps its name.
#[derive(Clone, Copy, Debug)]
pub enum ClassName {
    /// A hidden instance variable, in a hash table.
    Table,
    /// A hidden instance variable, which the class's shape gives the index of.
    Shape {
        shapes: usize,
    },
    Field {
        name: usize,
        attached: usize,
    },
}

macro_rules! vm {
    ($ruby:ident, no_ractors) => {
        Vm {
            main_thread: offset_of!(structs::$ruby::rb_vm_struct, main_thread),
            objspace: offset_of!(structs::$ruby::rb_vm_struct, objspace),
            threads: ThreadLists::InVm {
                list: offset_of!(structs::$ruby::rb_vm_struct, living_threads),
                lock_owner: offset_of!(structs::$ruby::rb_vm_struct, gvl.owner),
            },
        }
    };
    ($ruby:ident, [$($lock_owner:ident).+], [$($objspace:ident).+]) => {
        Vm {
            main_thread: offset_of!(structs::$ruby::rb_vm_struct, ractor.main_thread),
            objspace: offset_of!(structs::$ruby::rb_vm_struct, $($objspace).+),
            threads: ThreadLists::InRactors {
                ractors: offset_of!(structs::$ruby::rb_vm_struct, ractor.set),
                main_ractor: offset_of!(structs::$ruby::rb_vm_struct, ractor.main_ractor),
                lock_owner: offset_of!(structs::$ruby::rb_ractor_struct, threads.$($lock_owner).+)
                    - offset_of!(structs::$ruby::rb_ractor_struct, threads.set),
            },
        }
    };
}

macro_rules! pthread {
    ($ruby:ident, in_thread) => {
        Pthread::InThread(offset_of!(structs::$ruby::rb_thread_struct, thread_id))
    };
    ($ruby:ident, in_native_thread) => {
        Pthread::InNativeThread {
            native: offset_of!(structs::$ruby::rb_thread_struct, nt),
            pthread: offset_of!(structs::$ruby::rb_native_thread, thread_id),
        }
    };
}

/// The queue's node moved in the same release as the pthread.
macro_rules! queue_node {
    ($ruby:ident, in_thread) => {
        offset_of!(structs::$ruby::rb_thread_struct, native_thread_data.node.gvl)
    };
    ($ruby:ident, in_native_thread) => {
        offset_of!(structs::$ruby::rb_thread_struct, sched.node.readyq)
    };
}

macro_rules! class_name {
    ($ruby:ident, in_table) => {
        ClassName::Table
    };
    ($ruby:ident, in_shape) => {
        ClassName::Shape { shapes: offset_of!(structs::$ruby::rb_vm_struct, shape_list) }
    };
    ($ruby:ident, in_field) => {
        ClassName::Field {
            name: offset_of!(structs::$ruby::RClass_and_rb_classext_t, classext.classpath),
            attached: offset_of!(structs::$ruby::RClass_and_rb_classext_t, classext.as_),
        }
    };
}

macro_rules! row {
    ($ruby:ident, ($($vm:tt)+), $pthread:ident, $class_name:ident) => {{
        use structs::$ruby::{rb_iseq_constant_body as Body, rb_method_definition_struct as Definition, rb_thread_struct as Thread};
        let common = Common {
            thread_vm: offset_of!(Thread, vm),
            thread_context: offset_of!(Thread, ec),
            thread_status: offset_of!(Thread, _bitfield_1),
            thread_name: offset_of!(Thread, name),
            thread_queue_node: queue_node!($ruby, $pthread),
            context_fiber: offset_of!(structs::$ruby::rb_execution_context_struct, fiber_ptr),
            context_locals: offset_of!(structs::$ruby::rb_execution_context_struct, local_storage),
            frame_bytes: size_of::<structs::$ruby::rb_control_frame_struct>(),
            body_label: offset_of!(Body, location.label),
            body_path: offset_of!(Body, location.pathobj),
            body_lines: offset_of!(Body, insns_info),
            body_parent: offset_of!(Body, parent_iseq),
            body_local: offset_of!(Body, local_iseq),
            body_call_data: offset_of!(Body, call_data),
            body_call_count: offset_of!(Body, ci_size),
            body_variables: offset_of!(Body, local_table),
            body_variable_count: offset_of!(Body, local_table_size),
            line_entry_bytes: size_of::<structs::$ruby::iseq_insn_info_entry>(),
            definition_body: offset_of!(Definition, body),
            definition_name: offset_of!(Definition, original_id),
            singleton_flag: structs::$ruby::ruby_fl_type_RUBY_FL_SINGLETON as u64,
            old_flags: structs::$ruby::ruby_fl_type_RUBY_FL_PROMOTED as u64,
        };
        (stringify!($ruby), common, vm!($ruby, $($vm)+), pthread!($ruby, $pthread), class_name!($ruby, $class_name))
    }};
}

macro_rules! table {
    ($($vm:tt $pthread:ident $class_name:ident: $($ruby:ident)+;)+) => {
        &[$($(row!($ruby, $vm, $pthread, $class_name)),+),+]
    };
}

/// Each group gives where its releases keep the lock's holder and the collector, the pthread, and a class's name.
const RELEASES: &[(&str, Common, Vm, Pthread, ClassName)] = table! {
    (no_ractors) in_thread in_table:
        ruby_2_7_0 ruby_2_7_1 ruby_2_7_2 ruby_2_7_3 ruby_2_7_4 ruby_2_7_5 ruby_2_7_6 ruby_2_7_7 ruby_2_7_8;
    ([gvl.owner], [objspace]) in_thread in_table:
        ruby_3_0_0 ruby_3_0_1 ruby_3_0_2 ruby_3_0_3 ruby_3_0_4 ruby_3_0_5 ruby_3_0_6 ruby_3_0_7
        ruby_3_1_0 ruby_3_1_1 ruby_3_1_2 ruby_3_1_3 ruby_3_1_4 ruby_3_1_5 ruby_3_1_6 ruby_3_1_7;
    ([sched.running], [objspace]) in_native_thread in_shape:
        ruby_3_2_0 ruby_3_2_1 ruby_3_2_2 ruby_3_2_3 ruby_3_2_4 ruby_3_2_5 ruby_3_2_6 ruby_3_2_7 ruby_3_2_8
        ruby_3_2_9 ruby_3_2_10 ruby_3_2_11;
    ([sched.running], [objspace]) in_native_thread in_field:
        ruby_3_3_0 ruby_3_3_1 ruby_3_3_2 ruby_3_3_3 ruby_3_3_4 ruby_3_3_5 ruby_3_3_6 ruby_3_3_7 ruby_3_3_8
        ruby_3_3_9 ruby_3_3_10 ruby_3_3_11 ruby_3_3_12 ruby_3_3_13;
    ([sched.running], [gc.objspace]) in_native_thread in_field:
        ruby_3_4_0 ruby_3_4_1 ruby_3_4_2 ruby_3_4_3 ruby_3_4_4 ruby_3_4_5 ruby_3_4_6 ruby_3_4_7 ruby_3_4_8
        ruby_3_4_9 ruby_3_4_10 ruby_3_4_11 ruby_3_4_12
        ruby_4_0_0 ruby_4_0_1 ruby_4_0_2 ruby_4_0_3 ruby_4_0_4 ruby_4_0_5 ruby_4_0_6 ruby_4_0_7 ruby_4_0_8 ruby_4_0_9;
};

impl Layout {
    /// The layout of that release, or else that of the newest earlier patch of the same minor version.
    pub fn nearest(wanted: Version, platform: Platform) -> Option<Self> {
        let all = RELEASES.iter().filter_map(|&(name, common, vm, pthread, class_name)| {
            Some(Self {
                version: Version::parse(name.strip_prefix("ruby_")?)?,
                platform,
                common,
                vm,
                pthread,
                class_name,
            })
        });
        all.filter(|layout| layout.version.minor == wanted.minor && layout.version <= wanted)
            .max_by_key(|layout| layout.version)
            .map(Self::moved_for_platform)
    }

    /// Moves each field by the growth of the mutexes that come before it.
    fn moved_for_platform(mut self) -> Self {
        let growth = self.platform.mutex_bytes() - size_of::<structs::ruby_2_7_0::pthread_mutex_t>();
        let has_lock_before_owner = self.is_at_least(3, 3);
        self.common.thread_name += growth;
        self.vm.objspace += 3 * growth;
        match &mut self.vm.threads {
            ThreadLists::InVm { list, .. } => {
                self.vm.main_thread += growth;
                *list += 2 * growth;
            }
            ThreadLists::InRactors { lock_owner, .. } if has_lock_before_owner => *lock_owner += growth,
            ThreadLists::InRactors { .. } => {}
        }
        if let ClassName::Shape { shapes } = &mut self.class_name {
            *shapes += 2 * growth;
        }
        // Before 3.2 a thread holds two condition variables, which share their place only with glibc.
        if self.platform.c_library == CLibrary::Musl && !self.is_at_least(3, 2) {
            self.common.thread_name += Platform::CONDITION_BYTES;
        }
        self
    }

    pub fn is_at_least(&self, major: u8, minor: u8) -> bool {
        self.version.minor >= (major, minor)
    }

    /// Until 3.1 a thread has a jump buffer before its name, and the build chooses the compiler's or the C library's.
    pub fn thread_name_offsets(&self) -> [usize; 2] {
        let assumed = size_of::<structs::ruby_2_7_0::rb_jmpbuf_t>();
        [BUILTIN_JUMP_BUFFER_BYTES, self.platform.jump_buffer_bytes()].map(|bytes| {
            if self.is_at_least(3, 1) { self.common.thread_name } else { self.common.thread_name - assumed + bytes }
        })
    }

    /// The value of `nil`.
    pub fn nil(&self) -> u64 {
        if self.is_at_least(3, 2) { 4 } else { 8 }
    }

    /// Where the collector's private structure has its bit fields.
    pub fn gc_flags_offset(&self) -> u64 {
        match self.version.minor {
            (4.., _) => 28,
            (3, 4..) => 20,
            _ => 16,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::platform::Architecture;

    #[test]
    fn a_newer_patch_borrows_a_layout_and_a_newer_minor_does_not() {
        let platform = Platform { architecture: Architecture::Amd64, c_library: CLibrary::Glibc };
        let nearest = |text| Layout::nearest(Version::parse(text).unwrap(), platform).map(|layout| layout.version);
        assert_eq!(nearest("3.3.10"), Version::parse("3.3.10"));
        assert_eq!(nearest("3.1.99"), Version::parse("3.1.7"));
        assert_eq!((nearest("4.1.0"), nearest("2.6.10")), (None, None));
    }
}
