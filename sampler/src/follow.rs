//! A process that is being sampled, and the engine that reads it.

use anyhow::Context;
use podspy_api::text::one_line;
use podspy_api::{Code, Engine, Kind, Problem, Runtime, Settings, Target};

use crate::look::{Look, Stacks, Want};
use crate::memory::Memory;
use crate::module::{Module, mapped_files};
use crate::proc_file::{ProcFile, number};
use crate::rbspy_engine::RbspyEngine;
use crate::survey::{self, Identity, Process};
use crate::sys::CpuClock;
use crate::tasks::Tasks;
use crate::{python, ruby};

/// How a process is read. Captures that agree on it share one reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Ruby(ruby::Version),
    Python,
    Rbspy { rate: u32, is_on_cpu_only: bool },
}

impl Method {
    pub fn of(engine: Engine, target: &Target, settings: &Settings) -> Result<Self, Problem> {
        match engine {
            Engine::Ruby => ruby_version(target).map(Self::Ruby).map_err(|cause| unreadable(target, cause)),
            Engine::Rbspy => Ok(Self::Rbspy { rate: settings.rate(), is_on_cpu_only: settings.kind == Kind::Cpu }),
            Engine::PySpy => Ok(Self::Python),
            Engine::Auto | Engine::GoPprof | Engine::Unknown(_) => {
                Err(unreadable(target, "its engine does not sample"))
            }
        }
    }
}

/// Says why the engine cannot read this build of its runtime.
pub fn check_engine(engine: Engine, target: &Target, settings: &Settings) -> Result<(), String> {
    if target.runtime == Some(Runtime::Ruby) && ruby_version(target)?.is_before_the_layouts() && engine == Engine::Ruby
    {
        return Err(format!("kind={} needs Ruby 2.7 or later", settings.kind));
    }
    Ok(())
}

fn ruby_version(target: &Target) -> Result<ruby::Version, &'static str> {
    let version = target.version.as_deref().and_then(ruby::Version::parse);
    version.ok_or("it does not state its version, as a process that is still starting")
}

enum Reader {
    Ruby(Box<ruby::Reader>),
    Python(Box<python::Reader>),
    Rbspy(RbspyEngine),
}

pub struct Followed {
    pub identity: Identity,
    pub target: Target,
    pub method: Method,
    clock: CpuClock,
    statm: ProcFile,
    tasks: Tasks,
    reader: Reader,
}

impl Followed {
    pub fn attach(process: &Process, method: Method) -> Result<Self, Problem> {
        let (identity, mut target) = (process.identity, process.target.clone());
        let pid = identity.pid;
        let clock = CpuClock::of(pid).map_err(|error| unreadable(&target, error))?;
        let reader = open(Memory { pid }, method).map_err(|error| unreadable(&target, error))?;
        if let Reader::Python(reader) = &reader {
            target.version = Some(reader.version());
        }
        let statm = ProcFile::new(format!("/proc/{pid}/statm"));
        Ok(Self { identity, target, method, clock, statm, tasks: Tasks::new(pid), reader })
    }

    pub fn notes(&self) -> &[Problem] {
        match &self.reader {
            Reader::Ruby(reader) => &reader.notes,
            Reader::Python(_) => &[],
            Reader::Rbspy(engine) => std::slice::from_ref(&engine.note),
        }
    }

    /// After an error the process is not to be looked at again.
    pub fn look(&mut self, want: Want) -> Result<Look, Problem> {
        let cpu = self.clock.read().map_err(|error| unreadable(&self.target, error))?;
        let mut look = Look { cpu_nanos: cpu.as_nanos() as u64, ..Look::default() };
        look.children_cpu_nanos = want.is_full.then(|| self.identity.children_cpu_nanos()).flatten();
        let mut stacks = want.stacks;
        if let Some(before) = want.resident_bytes {
            // Without the pages of files, which the kernel can drop, and which a forked worker shares.
            let pages = self.statm.parse(|text| number(text, 1)?.checked_sub(number(text, 2)?));
            look.resident_bytes = pages.map(|pages| pages * rustix::param::page_size() as u64);
            stacks = stacks.max(look.resident_bytes.is_some_and(|now| now > before).then_some(Stacks::Running));
        }
        match (&mut self.reader, stacks) {
            (_, None) => {}
            (Reader::Ruby(reader), Some(stacks)) => reader.look(&mut self.tasks, stacks, want.is_full, &mut look),
            (Reader::Python(reader), Some(stacks)) => reader.look(&mut self.tasks, stacks, want.is_full, &mut look),
            (Reader::Rbspy(engine), _) => {
                engine.look(&mut look).map_err(|error| unreadable(&self.target, error.root_cause()))?
            }
        }
        Ok(look)
    }
}

fn open(memory: Memory, method: Method) -> anyhow::Result<Reader> {
    Ok(match method {
        Method::Ruby(version) => {
            let (_, file) =
                survey::interpreter(&mapped_files(memory.pid)?).context("its interpreter is no longer mapped")?;
            let module = Module::open(memory, file.address).context("its interpreter is not a 64-bit ELF module")?;
            Reader::Ruby(Box::new(ruby::Reader::attach(memory, &module, version)?))
        }
        Method::Python => Reader::Python(Box::new(python::Reader::attach(memory)?)),
        Method::Rbspy { rate, is_on_cpu_only } => Reader::Rbspy(RbspyEngine::start(memory.pid, rate, is_on_cpu_only)?),
    })
}

pub fn unreadable(target: &Target, cause: impl std::fmt::Display) -> Problem {
    let version = target.version.as_deref().unwrap_or("unknown");
    let cause = one_line(cause.to_string().lines().next().unwrap_or_default().trim_end_matches('.'), 200);
    let message = format!(
        "cannot read the stacks of {target}, version {version}: {cause}. docs/capturing.md lists the builds that podspy reads."
    );
    Problem::new(Code::UnsupportedRuntime, message)
}
