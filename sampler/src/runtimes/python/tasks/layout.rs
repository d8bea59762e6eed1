//! Where each release keeps its tasks and its coroutines, as a table of offsets.
//!
//! A task's structure is in no header, so these numbers come from the debug information of each release's `_asyncio`.
//! Since 3.14, that module also publishes offsets of its own, which [`super::registry`] uses.

use crate::runtimes::python::layout::Layout;

/// Each offset counts from the end of the object's header, whose size depends on the build.
#[derive(Clone, Copy)]
pub struct TaskLayout {
    pub header_bytes: usize,
    pub task: TaskFields,
    pub qualified_name: usize,
    pub generator: Generator,
    /// Since 3.14, a module's state leads to the offsets of the lists that hold the tasks.
    pub module_state: Option<usize>,
}

/// `TaskObj`. It begins with its loop, and a future has the same fields up to its state.
#[derive(Clone, Copy)]
pub struct TaskFields {
    pub state: usize,
    /// The future that the task waits for. Its coroutine follows.
    pub waiter: usize,
    /// The size of the whole, which confirms the other two.
    pub bytes: usize,
}

/// Generators, coroutines and asynchronous generators have one layout.
#[derive(Clone, Copy)]
pub enum Generator {
    /// Before 3.11, its first field points to a frame object.
    WithFrameObject,
    WithFrame {
        state: usize,
        states: FrameStates,
        frame: usize,
        /// How far below the top of the frame's stack the awaited object lies, in words.
        awaited: u64,
    },
}

/// The values of `gi_frame_state`. All that are higher than `executing` mean that it has finished.
#[derive(Clone, Copy)]
pub struct FrameStates {
    pub created: i8,
    /// Since 3.13, a plain `yield` has a state of its own. Before, only the next instruction tells it from an `await`.
    pub yielded: Option<i8>,
    pub executing: i8,
}

impl TaskLayout {
    pub fn of(layout: &Layout) -> Option<Self> {
        let releases = [V3_8, V3_9, V3_10, V3_11, V3_12, V3_13, V3_14, V3_15];
        let release = releases.get(usize::from(layout.minor).checked_sub(8)?)?;
        Some(Self { header_bytes: layout.in_object(release.header_bytes), ..*release })
    }

    /// The offset of a field in its object.
    pub fn at(&self, field: usize) -> usize {
        self.header_bytes + field
    }
}

const V3_8: TaskLayout = TaskLayout {
    header_bytes: 16,
    task: TaskFields { state: 56, waiter: 88, bytes: 128 },
    qualified_name: 40,
    generator: Generator::WithFrameObject,
    module_state: None,
};

const V3_9: TaskLayout = TaskLayout { task: TaskFields { state: 64, waiter: 128, bytes: 168 }, ..V3_8 };

const V3_10: TaskLayout =
    TaskLayout { task: TaskFields { state: 72, waiter: 136, bytes: 176 }, qualified_name: 32, ..V3_9 };

const FIRST_STATES: FrameStates = FrameStates { created: -2, yielded: None, executing: 0 };

const V3_11: TaskLayout = TaskLayout {
    task: TaskFields { state: 72, waiter: 112, bytes: 160 },
    qualified_name: 24,
    generator: Generator::WithFrame { state: 59, states: FIRST_STATES, frame: 64, awaited: 1 },
    ..V3_10
};

const V3_12: TaskLayout = TaskLayout { qualified_name: 16, generator: generator(FIRST_STATES, 1), ..V3_11 };

const V3_13: TaskLayout = TaskLayout {
    task: TaskFields { state: 80, waiter: 96, bytes: 128 },
    generator: generator(FrameStates { created: -3, yielded: Some(-2), executing: 0 }, 1),
    ..V3_12
};

const V3_14: TaskLayout =
    TaskLayout { task: TaskFields { state: 88, waiter: 104, bytes: 152 }, module_state: Some(16), ..V3_13 };

const V3_15: TaskLayout = TaskLayout {
    generator: generator(FrameStates { created: 0, yielded: Some(1), executing: 4 }, 2),
    module_state: Some(8),
    ..V3_14
};

const fn generator(states: FrameStates, awaited: u64) -> Generator {
    Generator::WithFrame { state: 51, states, frame: 56, awaited }
}
