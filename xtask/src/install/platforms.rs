//! What the sampler's layouts for arm64 and for musl are tested against: compilers, headers and interpreters.

use std::cell::OnceCell;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::debian::Mmdebstrap;
use super::{Tools, Versions, apt};
use crate::process::{Run, shell_words, step};

const COMPILERS: [apt::Package; 4] = [
    apt::Package { name: "gcc-x86-64-linux-gnu", provides: "x86_64-linux-gnu-gcc" },
    apt::Package { name: "gcc-aarch64-linux-gnu", provides: "aarch64-linux-gnu-gcc" },
    apt::Package { name: "libc6-dev-arm64-cross", provides: "/usr/aarch64-linux-gnu/include/pthread.h" },
    apt::Package { name: "xz-utils", provides: "xz" },
];
const MAKE: apt::Package = apt::Package { name: "make", provides: "make" };

/// An architecture, by Debian's name for it and by the compiler's.
struct Architecture {
    debian: &'static str,
    gnu: &'static str,
}

const AMD64: Architecture = Architecture { debian: "amd64", gnu: "x86_64" };
const ARM64: Architecture = Architecture { debian: "arm64", gnu: "aarch64" };

/// A source package. A Debian release keeps one version of it for good.
struct Source {
    language: &'static str,
    version: &'static str,
    package: &'static str,
    release: &'static str,
}

const RUBY_2_7: Source = Source { language: "ruby", version: "2.7.4", package: "ruby2.7", release: "bullseye" };
const RUBY_3_1: Source = Source { language: "ruby", version: "3.1.2", package: "ruby3.1", release: "bookworm" };
const RUBY_3_3: Source = Source { language: "ruby", version: "3.3.8", package: "ruby3.3", release: "trixie" };
const PYTHON: Source = Source { language: "python", version: "3.11.2", package: "python3.11", release: "bookworm" };

/// Debian's own builds for arm64, by their folder and their source.
const EMULATED: [(&str, Source); 3] =
    [("arm64/ruby-2.7", RUBY_2_7), ("arm64/ruby-3.3", RUBY_3_3), ("arm64/python-3.11", PYTHON)];

/// The builds are not optimised, and have only what the tests' programs load, because that is so much faster.
const RUBY_OPTIONS: &[&str] = &[
    "--enable-shared",
    "--enable-rpath",
    "--disable-install-doc",
    "--disable-rubygems",
    "--disable-jit-support",
    "--disable-yjit",
    "--with-ext=json,json/parser,json/generator",
    "optflags=-O0",
    "debugflags=",
    "warnflags=",
];
const PYTHON_OPTIONS: &[&str] = &[
    "--enable-shared",
    "--without-static-libpython",
    "--without-ensurepip",
    "--disable-test-modules",
    "--with-pkg-config=no",
    "OPT=-O0",
];

/// These scripts take `configure`'s arguments. Ruby's own installer would download gems.
const BUILD_RUBY: &str = r#"
: > gems/bundled_gems
./configure "$@"
make ruby exts
mkdir -p "$ROOT/bin" "$ROOT/lib/ruby/$RELEASE.0"
cp ruby "$ROOT/bin"
cp -P libruby.so* "$ROOT/lib"
cp -rL lib/. .ext/common/. .ext/*-musl "$ROOT/lib/ruby/$RELEASE.0"
"#;
/// `configure` and setup.py would take Debian's folders for glibc from gcc, and compileall.py takes longer than the build.
const BUILD_PYTHON: &str = r#"
sed -i 's/$CC --print-multiarch/true/' configure
: > setup.py
: > Lib/compileall.py
for module in _contextvars _random array fcntl math select; do echo "$module ${module}module.c"; done > Modules/Setup.local
for module in socket sha512; do echo "_$module ${module}module.c"; done >> Modules/Setup.local
for module in _opcode _posixsubprocess _struct binascii unicodedata; do echo "$module $module.c"; done >> Modules/Setup.local
./configure "$@"
make all
make install
ln -s python3 "$ROOT/bin/python"
"#;

impl Tools {
    /// Installs what the tests of offsets compile with, and what they compile against.
    pub fn install_headers(&self, versions: Versions) -> Result<()> {
        apt::install(&COMPILERS)?;
        let installer = Installer::new(self);
        for architecture in [AMD64, ARM64] {
            installer.musl(&architecture)?;
        }
        // Debian's mirrors drop an old release in time, which must not fail every run.
        let oldest = matches!(versions, Versions::All).then_some(RUBY_2_7);
        [RUBY_3_1, RUBY_3_3].into_iter().chain(oldest).try_for_each(|source| installer.headers(&source))
    }

    /// Builds interpreters against musl, and fetches some for arm64. conda-forge's Rubies must be installed first.
    pub fn install_interpreters_of_other_platforms(&self) -> Result<()> {
        apt::install(&COMPILERS)?;
        apt::install(&[MAKE])?;
        let installer = Installer::new(self);
        installer.once("qemu", "qemu-user-static", |folder| apt::unpack(&["qemu-user-static"], folder))?;
        for (name, source) in EMULATED {
            installer.debian_build(name, &source)?;
        }
        self.install_other_phps()?;
        installer.musl_build("musl/python-3.11", &PYTHON, PYTHON_OPTIONS)?;
        // Building Ruby takes another.
        let base = format!("--with-baseruby={}/ruby-3.1/bin/ruby", self.folder().display());
        installer.musl_build("musl/ruby-3.1", &RUBY_3_1, &[RUBY_OPTIONS, &[&base]].concat())
    }
}

pub(super) struct Installer<'a> {
    tools: &'a Path,
    mmdebstrap: OnceCell<Mmdebstrap>,
}

impl<'a> Installer<'a> {
    pub(super) fn new(tools: &'a Tools) -> Self {
        Self { tools: tools.folder(), mmdebstrap: OnceCell::new() }
    }

    /// Unpacks musl, and writes `gcc.specs`, with which gcc compiles and links against it where it lies.
    fn musl(&self, Architecture { debian, gnu }: &Architecture) -> Result<PathBuf> {
        self.once(&format!("musl-{debian}"), "bookworm", |folder| {
            let downloads = tempfile::tempdir()?;
            self.mmdebstrap()?.download("bookworm", debian, &["musl", "musl-dev"], downloads.path())?;
            apt::extract_all(downloads.path(), folder)?;
            // Debian counts on /lib being /usr/lib. Without this, the linker would take libc.a.
            let library = format!("lib/{gnu}-linux-musl/libc.so");
            symlink(folder.join(&library), folder.join("usr").join(library))?;
            let root = folder.display();
            let specs = fs::read_to_string(folder.join(format!("usr/lib/{gnu}-linux-musl/musl-gcc.specs")))?
                .replace("/usr/", &format!("{root}/usr/"))
                .replace("/lib/ld-musl", &format!("{root}/lib/ld-musl"));
            Ok(fs::write(folder.join("gcc.specs"), specs)?)
        })
    }

    fn headers(&self, source: &Source) -> Result<()> {
        let name = format!("{}-{}-headers", source.language, source.version);
        self.once(&name, source.release, |folder| self.unpack_source(source, folder, &["--wildcards", "*.h", "*.inc"]))
            .map(drop)
    }

    fn debian_build(&self, name: &str, source: &Source) -> Result<()> {
        let install = |folder: &Path| {
            let root = folder.join("root");
            self.mmdebstrap()?.unpack_foreign(source.release, ARM64.debian, &[source.package], &root)?;
            // A newer release has its libraries only in /usr, and leaves this link to a package's script.
            if !root.join("lib").exists() {
                symlink("usr/lib", root.join("lib"))?;
            }
            self.write_launcher(folder, source.language, &root, &root.join("usr/bin").join(source.package))
        };
        self.once(name, source.release, install).map(drop)
    }

    fn musl_build(&self, name: &str, source: &Source, options: &[&str]) -> Result<()> {
        let musl = self.musl(&AMD64)?;
        let build = |folder: &Path| {
            let work = tempfile::tempdir()?;
            self.unpack_source(source, work.path(), &[])?;
            let prefix = folder.join("root");
            let (minor, _) = source.version.rsplit_once('.').context("a version has three numbers")?;
            Command::new("sh")
                .args(["-ec", if source.language == "ruby" { BUILD_RUBY } else { BUILD_PYTHON }, "sh"])
                .env("ROOT", &prefix)
                .env("RELEASE", minor)
                .arg(format!("--prefix={}", prefix.display()))
                .args(options)
                .arg(format!("CC={}-linux-gnu-gcc -specs {}/gcc.specs", AMD64.gnu, musl.display()))
                // musl's default stack for a thread is too small for code that is not optimised.
                .arg(format!("LDFLAGS=-Wl,-z,stack-size=8388608,-rpath,{}/lib", prefix.display()))
                .current_dir(&work)
                .capture()?;
            let program = prefix.join("bin").join(source.language);
            fs::create_dir(folder.join("bin"))?;
            Ok(symlink(program, folder.join("bin").join(source.language))?)
        };
        self.once(name, &format!("{} {}", source.version, options.join(" ")), build).map(drop)
    }

    /// Writes a script that becomes QEMU, running `program` with the libraries under `root`.
    pub(super) fn write_launcher(&self, folder: &Path, language: &str, root: &Path, program: &Path) -> Result<()> {
        let qemu = self.tools.join("qemu/usr/bin/qemu-aarch64-static");
        let command = shell_words([&qemu, Path::new("-L"), root, program].map(Path::to_string_lossy));
        let launcher = folder.join("bin").join(language);
        fs::create_dir_all(folder.join("bin"))?;
        fs::write(&launcher, format!("#!/bin/sh\nexec {command} \"$@\"\n"))?;
        Ok(fs::set_permissions(launcher, fs::Permissions::from_mode(0o755))?)
    }

    /// `members` are tar's arguments that choose which files to unpack.
    fn unpack_source(&self, source: &Source, folder: &Path, members: &[&str]) -> Result<()> {
        let Source { package, version, release, .. } = source;
        let downloads = tempfile::tempdir()?;
        self.mmdebstrap()?.download_source(release, package, downloads.path())?;
        let archive = fs::read_dir(&downloads)?.next().context("apt fetched no source")??;
        let is_pinned_version = archive.file_name().to_string_lossy().starts_with(&format!("{package}_{version}.orig"));
        ensure!(
            is_pinned_version,
            "Debian {release} no longer has {package} {version}: update xtask's list of sources"
        );
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--strip-components=1", "--file"]).arg(archive.path()).args(members);
        tar.current_dir(folder).capture().map(drop)
    }

    /// Fills a folder of the tools, unless it was last filled by the same `recipe`.
    pub(super) fn once(&self, name: &str, recipe: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.tools.join(name);
        // The receipt is written last, so that an interrupted install is done again.
        let receipt = folder.join(".installed");
        if !fs::read_to_string(&receipt).is_ok_and(|installed| installed == recipe) {
            step(format!("Installing {name} from Debian"));
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            fs::create_dir_all(&folder)?;
            fill(&folder)?;
            fs::write(receipt, recipe)?;
        }
        Ok(folder)
    }

    pub(super) fn mmdebstrap(&self) -> Result<&Mmdebstrap> {
        if let Some(mmdebstrap) = self.mmdebstrap.get() {
            return Ok(mmdebstrap);
        }
        let fetched = Mmdebstrap::fetch()?;
        Ok(self.mmdebstrap.get_or_init(|| fetched))
    }
}
