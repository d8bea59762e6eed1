//! The way into the node's namespaces. Each stage is this binary again, executed by the stage before.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::{Cluster, cgroups};

#[derive(Clone, Copy, ValueEnum)]
pub enum Stage {
    /// Moves into new cgroups, and makes them the root of a cgroup namespace.
    JoinCgroups,
    /// Enters the network namespace, and makes the others.
    Unshare,
    /// Runs as PID 1 of the node.
    Init,
}

impl Stage {
    pub(super) fn command_line(self) -> Result<[OsString; 4]> {
        let name = self.to_possible_value().expect("no stage is skipped");
        Ok([env::current_exe()?.into(), "cluster".into(), "boot".into(), name.get_name().into()])
    }
}

impl Cluster {
    pub fn boot(&self, stage: Stage) -> Result<()> {
        match stage {
            Stage::JoinCgroups => {
                let mut unshare =
                    cgroups::join(self).context("cannot make cgroups: /sys/fs/cgroup must be writable")?;
                become_stage(unshare.arg("--cgroup"), Stage::Unshare)
            }
            Stage::Unshare => {
                cgroups::vacate_root(self)?;
                let mut unshare = self.command("unshare");
                become_stage(
                    unshare.args(["--pid", "--mount", "--uts", "--ipc", "--fork", "--kill-child"]),
                    Stage::Init,
                )
            }
            Stage::Init => {
                ensure!(std::process::id() == 1, "this would mount over the host's folders: use `cluster up`");
                // /proc is still the host's, so it gives the id by which the host knows this process.
                fs::write(self.file("pid"), fs::read_link("/proc/self")?.as_os_str().as_encoded_bytes())?;
                self.run_node()
            }
        }
    }
}

fn become_stage(wrapper: &mut Command, stage: Stage) -> Result<()> {
    let error = wrapper.args(stage.command_line()?).exec();
    Err(error).with_context(|| format!("cannot run {}", wrapper.get_program().display()))
}
