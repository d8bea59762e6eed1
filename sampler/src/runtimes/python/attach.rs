//! Starts an engine on a process. A build that podspy's own engine cannot vouch for is handed to py-spy.

use anyhow::{anyhow, bail};
use podspy_api::Target;
use podspy_procinfo::maps::mapped_files;

use super::locate::{self, Obstacle};
use super::spy::PySpy;
use super::support::{SIGNATURE, layout_of};
use super::vm::Vm;
use crate::os::memory::Memory;
use crate::runtimes::interpreter::InterpreterReader;
use crate::runtimes::reader::{NotStarted, StackReader};

pub fn attach(target: &Target) -> anyhow::Result<Box<dyn StackReader>> {
    let obstacle = match attach_own(target) {
        Ok(reader) => return Ok(Box::new(reader)),
        Err(Obstacle::Starting) => bail!(NotStarted),
        Err(obstacle @ Obstacle::FreeThreaded) => bail!(obstacle.describe()),
        Err(obstacle) => obstacle,
    };
    let fallback = attach_py_spy(target).map_err(|_| anyhow!("{}, and py-spy cannot read it", obstacle.describe()));
    // py-spy takes so long that a process which was only just being loaded may be ready by now.
    match attach_own(target) {
        Ok(reader) => Ok(Box::new(reader)),
        Err(Obstacle::Starting) => bail!(NotStarted),
        Err(_) => Ok(Box::new(fallback?)),
    }
}

pub fn attach_own(target: &Target) -> Result<InterpreterReader<Vm>, Obstacle> {
    let layout = layout_of(target).ok_or(Obstacle::UnknownVersion)?;
    let files = mapped_files(target.pid).unwrap_or_default();
    let candidates = [SIGNATURE.program(&files), SIGNATURE.library(&files)];
    let runtime = locate::find(Memory { pid: target.pid }, layout, candidates.into_iter().flatten())?;
    Ok(InterpreterReader::new(target.pid, Vm::new(runtime)))
}

pub fn attach_py_spy(target: &Target) -> anyhow::Result<InterpreterReader<PySpy>> {
    Ok(InterpreterReader::new(target.pid, PySpy::attach(Memory { pid: target.pid })?))
}
