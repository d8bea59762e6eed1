//! A process that is being sampled, and the engine that reads it.

use podspy_api::text::one_line;
use podspy_api::{Code, Kind, Problem, Runtime, Settings, Target};

use crate::look::Look;
use crate::rbspy_engine::RbspyEngine;
use crate::survey::{Identity, Process};
use crate::sys::CpuClock;

/// How a process is read. Captures that agree on it share one reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Rbspy { rate: u32, is_on_cpu_only: bool },
}

impl Method {
    pub fn choose(target: &Target, settings: &Settings) -> Result<Self, Problem> {
        match (target.runtime, settings.kind) {
            (Some(Runtime::Ruby), Kind::Cpu | Kind::Wall) => {
                Ok(Self::Rbspy { rate: settings.rate(), is_on_cpu_only: settings.kind == Kind::Cpu })
            }
            (_, kind) => Err(unreadable(target, format_args!("this release cannot take kind={kind} of it"))),
        }
    }
}

pub struct Followed {
    pub identity: Identity,
    pub target: Target,
    pub method: Method,
    clock: CpuClock,
    engine: RbspyEngine,
}

impl Followed {
    pub fn attach(process: &Process, method: Method) -> Result<Self, Problem> {
        let (identity, target) = (process.identity, process.target.clone());
        let clock = CpuClock::of(identity.pid).map_err(|error| unreadable(&target, error))?;
        let Method::Rbspy { rate, is_on_cpu_only } = method;
        let engine =
            RbspyEngine::start(identity.pid, rate, is_on_cpu_only).map_err(|error| unreadable(&target, error))?;
        Ok(Self { identity, target, method, clock, engine })
    }

    /// After an error the process is not to be looked at again.
    pub fn look(&mut self) -> Result<Look, Problem> {
        let cpu = self.clock.read().map_err(|error| unreadable(&self.target, error))?;
        let mut look = Look { cpu_nanos: cpu.as_nanos() as u64, ..Look::default() };
        self.engine.look(&mut look).map_err(|error| unreadable(&self.target, error.root_cause()))?;
        Ok(look)
    }
}

fn unreadable(target: &Target, cause: impl std::fmt::Display) -> Problem {
    let version = target.version.as_deref().unwrap_or("unknown");
    let cause = one_line(cause.to_string().lines().next().unwrap_or_default(), 200);
    let message = format!(
        "cannot read the stacks of {target}, version {version}: {cause}. See the supported runtimes in podspy's docs."
    );
    Problem::new(Code::UnsupportedRuntime, message)
}
