//! What a process is. How it is read is in [`crate::engine`].

use strum::{EnumCount, IntoStaticStr};

use crate::engine::{Engine, Mode};
use crate::kind::Kind;
use crate::name::{Name, open_enum};
use crate::text::enumerate;
use crate::{Problem, Target, keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, EnumCount, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Runtime {
    Ruby,
    Python,
    Go,
    Php,
    Node,
    /// Java, or any other language on its virtual machine.
    Jvm,
    /// A compiled program with no runtime that podspy knows, as of Rust, C or C++.
    Native,
    /// A runtime from a newer release.
    Unknown(Name),
}

open_enum!(Runtime, Self::ALL);

impl Runtime {
    pub const ALL: [Self; Self::COUNT - 1] =
        [Self::Ruby, Self::Python, Self::Go, Self::Php, Self::Node, Self::Jvm, Self::Native];

    /// The engines that can read it, best first.
    pub const fn engines(self) -> &'static [Engine] {
        match self {
            Self::Ruby => &[Engine::Ruby, Engine::Rbspy],
            Self::Python => &[Engine::Python],
            Self::Go => &[Engine::GoPprof, Engine::GoMemory, Engine::Perf],
            Self::Php => &[Engine::Php],
            Self::Node => &[Engine::Inspector, Engine::Perf],
            Self::Jvm => &[Engine::Hotspot, Engine::Perf],
            Self::Native => &[Engine::Perf],
            Self::Unknown(_) => &[],
        }
    }

    /// Its name in a sentence.
    pub const fn title(self) -> &'static str {
        match self {
            Self::Ruby => "Ruby",
            Self::Python => "Python",
            Self::Go => "Go",
            Self::Php => "PHP",
            Self::Node => "Node.js",
            Self::Jvm => "Java",
            Self::Native => "native code",
            Self::Unknown(_) => "a runtime of a newer podspy",
        }
    }

    /// Whether a process has it only in a pod that has asked for perf events.
    pub const fn needs_opt_in(self) -> bool {
        matches!(self, Self::Native)
    }

    /// Whether an interpreter runs it, whose memory holds its stacks.
    pub const fn is_interpreted(self) -> bool {
        match self {
            Self::Ruby | Self::Python | Self::Php => true,
            Self::Go | Self::Node | Self::Jvm | Self::Native | Self::Unknown(_) => false,
        }
    }

    /// The kinds that any of its engines can take.
    pub fn kinds(self) -> Vec<Kind> {
        Kind::ALL.into_iter().filter(|kind| kind.suits(self)).collect()
    }

    /// Whether one of its engines works in this mode.
    pub fn has_mode(self, mode: Mode) -> bool {
        self.engines().iter().any(|engine| engine.abilities().mode == mode)
    }

    /// The best engine of this mode with which history records it, if there is one.
    pub fn history_engine(self, mode: Mode) -> Option<Engine> {
        let keeps_history = |engine: &Engine| Kind::IN_HISTORY.into_iter().any(|kind| engine.keeps(kind, mode));
        self.engines().iter().copied().find(keeps_history)
    }

    /// Whether it can be asked for a profile, as Go can.
    pub fn is_asked(self) -> bool {
        self.has_mode(Mode::Asked)
    }

    /// Whether its own code can be seen only by attaching. Perf events show no more than the frames of its VM.
    pub fn is_attached(self) -> bool {
        self.has_mode(Mode::Attached)
    }
}

impl Kind {
    /// Whether one of the runtime's engines can take it.
    pub fn suits(self, runtime: Runtime) -> bool {
        runtime.engines().iter().any(|engine| engine.abilities().kinds.contains(&self))
    }

    /// Whether history keeps it with an engine of this mode.
    pub fn is_in_history_by(self, mode: Mode) -> bool {
        Engine::ALL.iter().any(|engine| engine.keeps(self, mode))
    }
}

/// Ends the problem of a .NET process, and tells it from those of other processes that have no runtime.
pub const WHY_NOT_DOTNET: &str = "runs .NET, which podspy does not profile: its sampler suspends every thread each \
    millisecond, and misplaces hot code. Vitals and kubectl podspy diagnose still work. For its stacks, use \
    dotnet-trace or dotnet-monitor";

/// The problem of this process, if that is that it runs .NET.
pub fn dotnet_problem(target: &Target) -> Option<&Problem> {
    target.problem.as_ref().filter(|problem| problem.message.contains(WHY_NOT_DOTNET))
}

/// Names the runtimes that a process can have in any pod: `titles("or")` gives "Ruby, Python, Go, PHP, Node.js or Java".
pub fn titles(conjunction: &str) -> String {
    titles_where(conjunction, |runtime| !runtime.needs_opt_in())
}

/// The advice for a pod that has none of the runtimes in [`titles`].
pub fn how_to_opt_in() -> String {
    format!(
        "For the CPU of compiled code such as Rust, C or C++, capture with --perf, or create the pod with the annotation \
         {}=true. Either gives podspy PERFMON, a capability that can observe the whole node.",
        keys::PERF
    )
}

/// Names the runtimes that pass `test`.
pub fn titles_where(conjunction: &str, test: impl Fn(Runtime) -> bool) -> String {
    enumerate(Runtime::ALL.into_iter().filter(|&runtime| test(runtime)).map(Runtime::title), conjunction)
}
