//! Programs from conda-forge: a prefix for each set, and one `bin` folder of links into them.

use std::env;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use super::{cache, is_on_path, system_path};
use crate::checkout;
use crate::process::{Run, step};
use crate::programs::PLUGIN_FOLDER;

#[derive(Clone)]
pub struct Toolset {
    prefix: &'static str,
    packages: &'static [&'static str],
    programs: &'static [&'static str],
    /// This is added to each program's name, so that two versions can be on PATH.
    suffix: &'static str,
}

pub const CLIENTS: Toolset = Toolset {
    prefix: "clients",
    packages: &["kubernetes-client=1.34.3", "kubernetes-helm=4"],
    programs: &["kubectl", "helm"],
    suffix: "",
};
pub const NODE: Toolset = Toolset {
    prefix: "node",
    packages: &["kubernetes-server=1.34.3", "etcd", "coredns"],
    programs: &[
        "coredns",
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "kube-proxy",
        "kube-scheduler",
        "kubeadm",
        "kubelet",
    ],
    suffix: "",
};
pub const HELM_3: Toolset =
    Toolset { prefix: "helm3", packages: &["kubernetes-helm=3"], programs: &["helm"], suffix: "3" };
pub const GO: Toolset = Toolset { prefix: "go", packages: &["go-nocgo=1.26"], programs: &["go", "gofmt"], suffix: "" };
pub const DELVE: Toolset = Toolset { prefix: "delve", packages: &["delve=1.26"], programs: &["dlv"], suffix: "" };
pub const ROOTS: Toolset = Toolset::unlinked("roots", &["ca-certificates"]);
pub const S3: Toolset = Toolset { prefix: "s3", packages: &["seaweedfs=4.18"], programs: &["weed"], suffix: "" };
pub const UVLOOP: Toolset = Toolset::unlinked("uvloop", &["python=3.13", "uvloop=0.22", "aiohttp=3"]);
const NEXTEST: Toolset = Toolset::unlinked("nextest", &["cargo-nextest=0.9"]);
pub const PAGE_LINTERS: Toolset = Toolset {
    prefix: "page-linters",
    packages: &["biome=2.4", "typescript=5.9"],
    programs: &["biome", "node"],
    suffix: "",
};
pub const LINTERS: Toolset = Toolset {
    prefix: "linters",
    packages: &["actionlint=1.7", "cargo-deny=0.19", "shellcheck=0.11", "ruby=3.1", "ruff=0.16"],
    programs: &["actionlint", "cargo-deny", "shellcheck", "ruby", "ruff"],
    suffix: "",
};

impl Toolset {
    /// Makes a set whose programs are run from its own prefix.
    pub const fn unlinked(prefix: &'static str, packages: &'static [&'static str]) -> Self {
        Self { prefix, packages, programs: &[], suffix: "" }
    }

    fn link_name(&self, program: &str) -> String {
        format!("{program}{}", self.suffix)
    }
}

/// The folder of installed tools. Its links are relative, so a copy works on another machine.
#[derive(Clone)]
pub struct Tools {
    folder: PathBuf,
}

impl Tools {
    pub fn from_env() -> Result<Self> {
        Ok(Self { folder: cache()?.join("tools") })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Makes a command that finds these tools before the host's.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let path = [checkout::path(PLUGIN_FOLDER), self.folder.join("bin")].into_iter().chain(system_path());
        let mut command = Command::new(program.as_ref());
        command.env("PATH", env::join_paths(path).expect("PODSPY_CACHE must not contain a colon"));
        command
            .env("PODSPY_TOOLS", &self.folder)
            .env_remove("GOROOT")
            .env("GOTOOLCHAIN", "local")
            .env("CGO_ENABLED", "0");
        // Go's cache is keyed by these, so every Go command has them and the standard library is compiled once.
        command.env("GOFLAGS", "-trimpath").env("GOEXPERIMENT", "goroutineleakprofile");
        command
    }

    pub fn install(&self, toolsets: &[&Toolset]) -> Result<()> {
        toolsets.iter().try_for_each(|toolset| self.install_one(toolset))
    }

    /// Installs `program` if it is one of ours.
    pub fn install_provider_of(&self, program: &str) -> Result<()> {
        [CLIENTS, HELM_3, GO, DELVE]
            .iter()
            .filter(|toolset| toolset.programs.iter().any(|name| toolset.link_name(name) == program))
            .try_for_each(|toolset| self.install_one(toolset))
    }

    /// Returns the host's cargo-nextest, or installs one if the host has none.
    pub fn nextest(&self) -> Result<PathBuf> {
        const PROGRAM: &str = "cargo-nextest";
        if is_on_path(PROGRAM) {
            return Ok(PROGRAM.into());
        }
        self.install(&[&NEXTEST])?;
        Ok(self.folder.join(NEXTEST.prefix).join("bin").join(PROGRAM))
    }

    /// Go would compile pprof on first use, with a standard library of its own, and check that build at each use after.
    /// It does neither if it finds the program among its tools.
    pub fn prepare_pprof(&self) -> Result<()> {
        self.install(&[&GO])?;
        let folder = self.command("go").args(["env", "GOTOOLDIR"]).capture()?.stdout;
        let program = Path::new(folder.trim_end()).join("pprof");
        if !program.exists() {
            step("Building `go tool pprof`");
            self.command("go").args(["build", "-o"]).arg(program).arg("cmd/pprof").capture()?;
        }
        Ok(())
    }

    fn install_one(&self, toolset: &Toolset) -> Result<()> {
        // Two threads may want the same tools, and micromamba's package cache serves one install at a time.
        static INSTALLING: Mutex<()> = Mutex::new(());
        let _turn = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);

        let prefix = self.folder.join(toolset.prefix);
        let packages = toolset.packages.join(" ");
        // The receipt is written last, so that an interrupted or outdated install is done again.
        let receipt = prefix.join(".installed");
        if fs::read_to_string(&receipt).is_ok_and(|installed| installed == packages) {
            return Ok(());
        }
        ensure!(
            is_on_path("micromamba"),
            "cannot install {packages} from conda-forge: micromamba is not on PATH. Install micromamba, \
             or copy {} from a machine that has run this",
            self.folder.display()
        );
        step(format!("Installing {packages} from conda-forge"));
        let bin = self.folder.join("bin");
        fs::create_dir_all(&bin).with_context(|| format!("cannot create {}: set PODSPY_CACHE", bin.display()))?;
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        Command::new("micromamba")
            .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .args(toolset.packages)
            .capture()?;
        for program in toolset.programs {
            let link = bin.join(toolset.link_name(program));
            if link.is_symlink() {
                fs::remove_file(&link)?;
            }
            symlink(Path::new("..").join(toolset.prefix).join("bin").join(program), &link)?;
            ensure!(link.exists(), "conda-forge's {packages} no longer holds {program}: update xtask's list of tools");
        }
        Ok(fs::write(receipt, packages)?)
    }
}
