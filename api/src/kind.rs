//! What a capture shows.

use std::str::FromStr;

use strum::{EnumCount, IntoStaticStr};

use crate::name::{Name, open_enum};
use crate::problem::Problem;
use crate::text::choose;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, EnumCount, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    #[default]
    Cpu,
    Wall,
    Growth,
    Retained,
    Threads,
    Tasks,
    Heap,
    Allocs,
    Goroutine,
    Goroutineleak,
    Block,
    Mutex,
    Threadcreate,
    Trace,
    /// A kind from a newer release. It can be listed and fetched, and not asked for.
    Unknown(Name),
}

open_enum!(Kind, Self::ALL);

/// What a kind's result is, which decides how it can be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A profile, which is best drawn.
    Profile,
    /// A profile with a stack for each thread or task, which is best read as text.
    Stacks,
    /// An execution trace, which only the runtime's own tool can read.
    Trace,
}

impl Kind {
    pub const ALL: [Self; Self::COUNT - 1] = {
        use Kind::*;
        [
            Cpu,
            Wall,
            Growth,
            Retained,
            Threads,
            Tasks,
            Heap,
            Allocs,
            Goroutine,
            Goroutineleak,
            Block,
            Mutex,
            Threadcreate,
            Trace,
        ]
    };

    /// The kinds that history keeps with any engine.
    pub const IN_HISTORY: [Self; 5] = [Self::Cpu, Self::Growth, Self::Threads, Self::Heap, Self::Goroutine];

    /// What it shows, in a few words for a menu.
    pub const fn purpose(self) -> &'static str {
        match self {
            Self::Cpu => "where CPU time goes",
            Self::Wall => "all time, waiting too",
            Self::Growth => "what grows memory",
            Self::Retained => "what holds memory",
            Self::Threads => "every stack, now",
            Self::Tasks => "every asyncio task, now",
            Self::Heap => "live memory",
            Self::Allocs => "all allocations",
            Self::Goroutine => "every goroutine, now",
            Self::Goroutineleak => "goroutines that cannot wake",
            Self::Block => "time blocked",
            Self::Mutex => "lock contention",
            Self::Threadcreate => "what started threads",
            Self::Trace => "for go tool trace",
            Self::Unknown(_) => "a kind of a newer podspy",
        }
    }

    pub const fn shape(self) -> Shape {
        match self {
            Self::Cpu | Self::Wall | Self::Growth | Self::Retained | Self::Heap | Self::Allocs => Shape::Profile,
            Self::Goroutine | Self::Goroutineleak | Self::Block | Self::Mutex | Self::Threadcreate => Shape::Profile,
            Self::Unknown(_) => Shape::Profile,
            Self::Threads | Self::Tasks => Shape::Stacks,
            Self::Trace => Shape::Trace,
        }
    }

    /// Whether it shows an instant, and so needs no duration.
    pub fn is_snapshot(self) -> bool {
        match self {
            Self::Cpu | Self::Wall | Self::Growth | Self::Trace | Self::Unknown(_) => false,
            Self::Retained | Self::Threads | Self::Tasks | Self::Heap | Self::Allocs | Self::Goroutine => true,
            Self::Goroutineleak | Self::Block | Self::Mutex | Self::Threadcreate => true,
        }
    }
}

/// Takes a kind as a person types it, and refuses one that this release does not know.
impl FromStr for Kind {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        choose("kind", text, &Self::ALL, Self::name)
    }
}
