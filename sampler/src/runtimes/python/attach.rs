//! Starts the engine on a process.

use anyhow::anyhow;
use podspy_api::Target;
use podspy_procinfo::maps::mapped_files;

use super::locate::{self, Obstacle};
use super::support::{SIGNATURE, layout_of};
use super::vm::Vm;
use crate::os::memory::Memory;
use crate::runtimes::interpreter::InterpreterReader;
use crate::runtimes::reader::NotStarted;

pub fn attach(target: &Target) -> anyhow::Result<InterpreterReader<Vm>> {
    Ok(InterpreterReader::new(target.pid, Vm::new(find_runtime(target)?)))
}

pub fn find_runtime(target: &Target) -> anyhow::Result<locate::Runtime> {
    search(target).map_err(|obstacle| match obstacle {
        Obstacle::Starting => anyhow!(NotStarted),
        obstacle => anyhow!(obstacle.describe()),
    })
}

fn search(target: &Target) -> Result<locate::Runtime, Obstacle> {
    let layout = layout_of(target).ok_or(Obstacle::UnknownVersion)?;
    let files = mapped_files(target.pid).unwrap_or_default();
    let memory = Memory { pid: target.pid };
    let named = [SIGNATURE.program(&files), SIGNATURE.library(&files)];
    locate::find(memory, layout, named.into_iter().flatten().chain(SIGNATURE.exporters(memory, &files)))
}
