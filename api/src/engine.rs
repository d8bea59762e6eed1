//! How a process is read, and the one table of what each engine can do.
//!
//! Plans, history, the page, the help and messages all go by this table, so that none of them names a runtime.

use serde::{Deserialize, Serialize};
use strum::{EnumCount, IntoStaticStr};

use crate::kind::Kind;
use crate::name::{Name, open_enum};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, EnumCount, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    /// The setting that leaves the choice to podspy. It reads nothing itself.
    #[default]
    Auto,
    /// podspy's own reader of Ruby.
    Ruby,
    Rbspy,
    /// podspy's own reader of CPython.
    Python,
    /// A name that the setting `engine` still takes. [`Self::Python`] reads in its place.
    PySpy,
    /// Go's `net/http/pprof`.
    GoPprof,
    /// podspy's own reader of Go's goroutines and memory profile, for a program that serves no pprof.
    GoMemory,
    /// The kernel's perf events, which give the registers and the stack of a running thread.
    Perf,
    /// podspy's own reader of PHP.
    Php,
    /// Node's inspector, which a signal opens.
    Inspector,
    /// HotSpot's attach socket, and through it the Flight Recorder.
    Hotspot,
    /// An engine from a newer release.
    Unknown(Name),
}

open_enum!(Engine, Self::selectable());

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The sampler reads the process's memory, and the process takes no part.
    Sampled,
    /// The process is asked, and makes the profile itself.
    Asked,
    /// A worker reads the process's memory once. An engine works so for the kinds in [`Abilities::dumped`].
    Dumped,
    /// A worker attaches to the process, which makes the profile at a cost to the app. It needs the opt-in `attach`.
    Attached,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Abilities {
    pub mode: Mode,
    pub kinds: &'static [Kind],
    /// The kinds for which its mode is [`Mode::Dumped`] instead.
    pub dumped: &'static [Kind],
    /// The kinds that history keeps with it.
    pub in_history: &'static [Kind],
    /// The kinds of which a process gives only one at a time.
    pub exclusive: &'static [Kind],
    /// The kinds that give the same as another of its kinds, so that a menu leaves them out.
    pub aliases: &'static [Kind],
    /// Whether the setting `rate` has an effect.
    pub takes_rate: bool,
    /// Whether it answers the setting `debug` with the runtime's own text.
    pub has_text_dumps: bool,
    /// Whether it reaches a process through a TCP port, and so cannot until the process listens.
    pub needs_port: bool,
    /// Whether the setting `engine` may name it.
    pub is_selectable: bool,
}

const NOTHING: Abilities = Abilities {
    mode: Mode::Sampled,
    kinds: &[],
    dumped: &[],
    in_history: &[],
    exclusive: &[],
    aliases: &[],
    takes_rate: false,
    has_text_dumps: false,
    needs_port: false,
    is_selectable: false,
};

/// What the sampler can do with any interpreter whose threads and stacks it can read.
const INTERPRETER: Abilities = Abilities {
    kinds: &[Kind::Cpu, Kind::Wall, Kind::Growth, Kind::Threads],
    in_history: &[Kind::Cpu, Kind::Growth, Kind::Threads],
    takes_rate: true,
    ..NOTHING
};

impl Engine {
    pub const ALL: [Self; Self::COUNT - 1] = [
        Self::Auto,
        Self::Ruby,
        Self::Rbspy,
        Self::Python,
        Self::PySpy,
        Self::GoPprof,
        Self::GoMemory,
        Self::Perf,
        Self::Php,
        Self::Inspector,
        Self::Hotspot,
    ];

    pub const fn abilities(self) -> &'static Abilities {
        match self {
            Self::Auto => &Abilities { is_selectable: true, ..NOTHING },
            Self::Ruby => &Abilities {
                kinds: &[Kind::Cpu, Kind::Wall, Kind::Growth, Kind::Retained, Kind::Threads],
                ..INTERPRETER
            },
            Self::Python => &Abilities {
                kinds: &[Kind::Cpu, Kind::Wall, Kind::Growth, Kind::Retained, Kind::Threads, Kind::Tasks],
                ..INTERPRETER
            },
            Self::PySpy => &Abilities { is_selectable: true, ..INTERPRETER },
            Self::Rbspy => &Abilities {
                kinds: &[Kind::Cpu, Kind::Wall],
                in_history: &[Kind::Cpu],
                takes_rate: true,
                is_selectable: true,
                ..NOTHING
            },
            Self::GoPprof => &Abilities {
                mode: Mode::Asked,
                kinds: &[
                    Kind::Cpu,
                    Kind::Threads,
                    Kind::Heap,
                    Kind::Allocs,
                    Kind::Goroutine,
                    Kind::Goroutineleak,
                    Kind::Block,
                    Kind::Mutex,
                    Kind::Threadcreate,
                    Kind::Trace,
                ],
                in_history: &[Kind::Cpu, Kind::Heap, Kind::Goroutine],
                exclusive: &[Kind::Cpu, Kind::Trace],
                aliases: &[Kind::Threads],
                has_text_dumps: true,
                needs_port: true,
                ..NOTHING
            },
            Self::GoMemory => &Abilities {
                kinds: &[Kind::Wall, Kind::Threads, Kind::Heap, Kind::Allocs, Kind::Goroutine],
                dumped: &[Kind::Threads, Kind::Heap, Kind::Allocs, Kind::Goroutine],
                in_history: &[Kind::Heap, Kind::Goroutine],
                aliases: &[Kind::Threads],
                takes_rate: true,
                is_selectable: true,
                ..NOTHING
            },
            Self::Perf => &Abilities {
                kinds: &[Kind::Cpu],
                in_history: &[Kind::Cpu],
                takes_rate: true,
                is_selectable: true,
                ..NOTHING
            },
            Self::Php => &INTERPRETER,
            Self::Inspector => &Abilities {
                mode: Mode::Attached,
                kinds: &[Kind::Cpu, Kind::Threads, Kind::Allocs],
                takes_rate: true,
                ..NOTHING
            },
            Self::Hotspot => &Abilities {
                mode: Mode::Attached,
                kinds: &[Kind::Cpu, Kind::Threads, Kind::Allocs, Kind::Mutex],
                takes_rate: true,
                ..NOTHING
            },
            Self::Unknown(_) => &NOTHING,
        }
    }

    /// How it takes this kind.
    pub fn mode_for(self, kind: Kind) -> Mode {
        if self.abilities().dumped.contains(&kind) { Mode::Dumped } else { self.abilities().mode }
    }

    /// Whether history keeps this kind with it, in this mode.
    pub fn keeps(self, kind: Kind, mode: Mode) -> bool {
        self.abilities().in_history.contains(&kind) && self.mode_for(kind) == mode
    }

    /// The engine that reads in its place, if only its name is left.
    pub const fn successor(self) -> Option<Self> {
        match self {
            Self::PySpy => Some(Self::Python),
            Self::Auto
            | Self::Ruby
            | Self::Rbspy
            | Self::Python
            | Self::GoPprof
            | Self::GoMemory
            | Self::Perf
            | Self::Php
            | Self::Inspector
            | Self::Hotspot
            | Self::Unknown(_) => None,
        }
    }

    /// The values of the setting `engine`.
    pub fn selectable() -> Vec<Self> {
        Self::ALL.into_iter().filter(|engine| engine.abilities().is_selectable).collect()
    }
}
