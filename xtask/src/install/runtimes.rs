//! What the sampler is tested and measured against.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::conda::{GO, Toolset};
use super::{Tools, apt};
use crate::checkout::cargo;
use crate::process::{Run, step};

/// The oldest and the newest version of each interpreter and the newest free-threaded Python, which every test run uses.
const ALWAYS: [Toolset; 7] = [
    Toolset::unlinked("ruby-2.7", &["ruby=2.7.2"]),
    Toolset::unlinked("ruby-4.0", &["ruby=4.0.6"]),
    Toolset::unlinked("python-3.8", &["python=3.8"]),
    Toolset::unlinked("python-3.15", &["python=3.15"]),
    Toolset::unlinked("free-threaded/python-3.14", &["python=3.14=*_cp314t"]),
    Toolset::unlinked("php-7.4", &["php=7.4"]),
    Toolset::unlinked("php-8.5", &["php=8.5"]),
];
/// The other minor versions that conda-forge has.
const IN_BETWEEN: [Toolset; 14] = [
    Toolset::unlinked("ruby-3.1", &["ruby=3.1.2"]),
    Toolset::unlinked("ruby-3.2", &["ruby=3.2.2"]),
    Toolset::unlinked("ruby-3.3", &["ruby=3.3.6"]),
    Toolset::unlinked("ruby-3.4", &["ruby=3.4.8"]),
    Toolset::unlinked("python-3.9", &["python=3.9"]),
    Toolset::unlinked("python-3.10", &["python=3.10"]),
    Toolset::unlinked("python-3.11", &["python=3.11"]),
    Toolset::unlinked("python-3.12", &["python=3.12"]),
    Toolset::unlinked("python-3.13", &["python=3.13"]),
    Toolset::unlinked("python-3.14", &["python=3.14"]),
    Toolset::unlinked("free-threaded/python-3.13", &["python=3.13=*_cp313t"]),
    Toolset::unlinked("legacy/python-3.7", &["python=3.7"]),
    Toolset::unlinked("php-8.0", &["php=8.0"]),
    Toolset::unlinked("php-8.1", &["php=8.1"]),
];
/// The releases of Go whose memory is read, apart from the newest. conda-forge has no 1.14.
const OLDEST_GO: Toolset = Toolset::unlinked("go-1.13", &["go-nocgo=1.13"]);
const GO_IN_BETWEEN: [Toolset; 11] = [
    Toolset::unlinked("go-1.15", &["go-nocgo=1.15"]),
    Toolset::unlinked("go-1.16", &["go-nocgo=1.16"]),
    Toolset::unlinked("go-1.17", &["go-nocgo=1.17"]),
    Toolset::unlinked("go-1.18", &["go-nocgo=1.18"]),
    Toolset::unlinked("go-1.19", &["go-nocgo=1.19"]),
    Toolset::unlinked("go-1.20", &["go-nocgo=1.20"]),
    Toolset::unlinked("go-1.21", &["go-nocgo=1.21"]),
    Toolset::unlinked("go-1.22", &["go-nocgo=1.22"]),
    Toolset::unlinked("go-1.23", &["go-nocgo=1.23"]),
    Toolset::unlinked("go-1.24", &["go-nocgo=1.24"]),
    Toolset::unlinked("go-1.25", &["go-nocgo=1.25"]),
];
/// The releases of Java with long-term support: the oldest and the newest, and those in between.
const JDKS: [Toolset; 2] = [Toolset::unlinked("jdk-8", &["openjdk=8"]), Toolset::unlinked("jdk-25", &["openjdk=25"])];
const JDKS_IN_BETWEEN: [Toolset; 3] = [
    Toolset::unlinked("jdk-11", &["openjdk=11"]),
    Toolset::unlinked("jdk-17", &["openjdk=17"]),
    Toolset::unlinked("jdk-21", &["openjdk=21"]),
];
/// The oldest and the newest Node.js, and the other releases with long-term support. podspy must refuse 18.
const NODEJS: [Toolset; 2] =
    [Toolset::unlinked("node-20", &["nodejs=20"]), Toolset::unlinked(NEWEST_NODEJS, &["nodejs=26"])];
const NEWEST_NODEJS: &str = "node-26";
const OTHER_NODEJS: [Toolset; 3] = [
    Toolset::unlinked("legacy/node-18", &["nodejs=18"]),
    Toolset::unlinked("node-22", &["nodejs=22"]),
    Toolset::unlinked("node-24", &["nodejs=24"]),
];
/// Go programs that others wrote and built.
const GO_SERVERS: Toolset = Toolset::unlinked("go-servers", &["coredns=1.8.4", "etcd=3.4.16"]);
/// The tests compare Python's stacks with those of stock py-spy.
const ORACLE: Toolset = Toolset::unlinked("py-spy", &["py-spy=0.4.2"]);
/// Programs that have Python in them. conda-forge's uWSGI has it linked in.
const UWSGI: Toolset = Toolset::unlinked("uwsgi-3.12", &["uwsgi=2.0.31", "python=3.12"]);
const OTHER_HOSTS: [Toolset; 2] = [
    Toolset::unlinked("uwsgi-3.10", &["uwsgi=2.0.30", "python=3.10"]),
    Toolset::unlinked("pyinstaller", &["python=3.12", "pyinstaller=6.19"]),
];
const JEMALLOC: apt::Package = apt::Package { name: "libjemalloc2", provides: "/usr/share/doc/libjemalloc2" };
/// Debian's Python is static and stripped, unlike those of conda-forge.
const PYTHON: apt::Package = apt::Package { name: "python3", provides: "/usr/bin/python3" };
const PUMA: apt::Package = apt::Package { name: "puma", provides: "/usr/bin/puma" };
const RAILS: apt::Package = apt::Package { name: "ruby-railties", provides: "/usr/share/doc/ruby-railties" };
const FOR_ALL_VERSIONS: [apt::Package; 6] = [
    JEMALLOC,
    PYTHON,
    PUMA,
    RAILS,
    apt::Package { name: "apache2-bin", provides: "/usr/sbin/apache2" },
    apt::Package { name: "libapache2-mod-wsgi-py3", provides: "/usr/lib/apache2/modules/mod_wsgi.so" },
];
/// A Python with the libraries that run coroutines or greenlets in their own way.
const EVENT_LOOPS: Toolset =
    Toolset::unlinked("event-loops", &["python=3.13", "uvloop=0.22", "gevent=25.9", "eventlet=0.40"]);
/// A Python with libraries whose heaps are walked.
const LIBRARIES: Toolset = Toolset::unlinked(
    "python-libraries",
    &["python=3.13", "fastapi-core=0.136", "pydantic=2.13", "uvicorn=0.54", "numpy=2.5"],
);
const SCHEMAS: Toolset = Toolset::unlinked("schemas", &["check-jsonschema", "nodejs"]);
const PEERS: Toolset = Toolset::unlinked("peers", &["py-spy=0.4", "python=3.13"]);
const DJANGO: Toolset = Toolset::unlinked("django", &["django=6.0", "gunicorn", "python=3.13"]);
const SPEEDSCOPE: &str = "speedscope@1.22.2";
const RBSPY: &str = "rbspy@0.55.0";

#[derive(Clone, Copy)]
pub enum Versions {
    OldestAndNewest,
    All,
}

impl Versions {
    /// What the tests of these versions need from Debian.
    pub fn debian_packages(self) -> &'static [apt::Package] {
        match self {
            Self::OldestAndNewest => &[JEMALLOC, PYTHON],
            Self::All => &FOR_ALL_VERSIONS,
        }
    }
}

impl Tools {
    pub fn install_interpreters(&self, versions: Versions) -> Result<()> {
        self.install(&ALWAYS.each_ref())?;
        self.install(&[&ORACLE, &UWSGI, &EVENT_LOOPS])?;
        self.install(&NODEJS.each_ref())?;
        match versions {
            Versions::OldestAndNewest => Ok(()),
            Versions::All => {
                self.install(&IN_BETWEEN.each_ref())?;
                self.install(&[&LIBRARIES])?;
                self.install(&OTHER_NODEJS.each_ref())?;
                self.install(&OTHER_HOSTS.each_ref())
            }
        }
    }

    /// Returns its prefix.
    pub fn install_newest_nodejs(&self) -> Result<PathBuf> {
        self.install(&[&NODEJS[1]])?;
        Ok(self.folder().join(NEWEST_NODEJS))
    }

    pub fn install_go_releases(&self, versions: Versions) -> Result<()> {
        self.install(&[&GO, &OLDEST_GO, &GO_SERVERS])?;
        match versions {
            Versions::OldestAndNewest => Ok(()),
            Versions::All => self.install(&GO_IN_BETWEEN.each_ref()),
        }
    }

    /// Installs the newest JDK, and returns its home.
    pub fn newest_jdk(&self) -> Result<PathBuf> {
        self.install(&[&JDKS[1]])?;
        Ok(self.folder().join("jdk-25/lib/jvm"))
    }

    pub fn install_jdks(&self, versions: Versions) -> Result<()> {
        self.install(&JDKS.each_ref())?;
        match versions {
            Versions::OldestAndNewest => Ok(()),
            Versions::All => self.install(&JDKS_IN_BETWEEN.each_ref()),
        }
    }

    /// speedscope publishes its file format's schema in its npm package.
    pub fn install_schemas(&self) -> Result<()> {
        self.install(&[&SCHEMAS])?;
        let prefix = self.folder().join("schemas");
        if prefix.join("speedscope.json").exists() {
            return Ok(());
        }
        step(format!("Fetching {SPEEDSCOPE} for its schema"));
        let download = tempfile::tempdir()?;
        let mut npm = std::process::Command::new(prefix.join("bin/node"));
        let packed = npm
            .arg(prefix.join("bin/npm"))
            .args(["pack", "--silent", SPEEDSCOPE])
            .current_dir(&download)
            .capture()?
            .stdout;
        let mut tar = self.command("tar");
        let schema = tar
            .args(["-xzOf", packed.trim(), "package/dist/release/file-format-schema.json"])
            .current_dir(&download)
            .capture()?;
        Ok(fs::write(prefix.join("speedscope.json"), schema.stdout)?)
    }

    /// Installs what the benchmarks compare with and profile: stock rbspy and py-spy, Rails and Django.
    pub fn install_peers(&self) -> Result<()> {
        apt::install(&[PUMA, RAILS])?;
        self.install(&[&PEERS, &DJANGO])?;
        self.install_fpm()?;
        let root = self.folder().join("rbspy");
        if !root.join("bin/rbspy").exists() {
            step(format!("Building {RBSPY}"));
            cargo().args(["install", "--locked", RBSPY, "--root"]).arg(root).run()?;
        }
        Ok(())
    }
}
