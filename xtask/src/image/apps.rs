//! The images of the sample apps in tests/apps. None holds a profiler.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use podspy_tests::manifest::{
    GO_IMAGE, JAVA_IMAGE, NATIVE_IMAGE, OPERATOR_IMAGE, PHP_IMAGE, PYTHON_IMAGE, RAILS_IMAGE,
};

use super::debian::Debian;
use super::node::node_app;
use super::{Archive, Image, Layer, Purpose};
use crate::checkout;
use crate::install::{FPM_PACKAGES, GO, Tools};
use crate::process::{Run, step};

/// Debian 12 has Ruby 3.1, which `engine=rbspy` can read too.
const RAILS_BASE: Debian =
    Debian { release: "bookworm", packages: &["busybox", "puma", "ruby", "ruby-actionpack", "ruby-railties"] };

pub(super) const PYTHON_BASE: Debian = Debian { release: "bookworm", packages: &["busybox", "python3-gunicorn"] };

const BUSYBOX_PROGRAMS: &[&str] = &["cat", "env", "grep", "id", "kill", "ls", "ps", "sh", "sleep", "true", "wget"];

/// The apps of every test that is not about one runtime.
pub fn basic_apps(tools: &Tools, purpose: Purpose) -> Result<Vec<Archive>> {
    Ok(vec![rails_app(purpose)?, go_app(tools, purpose)?])
}

pub fn other_apps(tools: &Tools, purpose: Purpose) -> Result<Vec<Archive>> {
    Ok(vec![
        python_app(purpose)?,
        php_app(tools, purpose)?,
        node_app(tools, purpose)?,
        operator(tools, purpose)?,
        native_app(tools, purpose)?,
        java_app(tools, purpose)?,
    ])
}

pub fn rails_app(purpose: Purpose) -> Result<Archive> {
    let image = Image {
        name: RAILS_IMAGE,
        user: "1000:1000",
        command: &["puma", "--config", "puma.rb"],
        environment: &["PATH=/usr/bin:/bin", "HOME=/tmp", "LANG=C.UTF-8", "RAILS_ENV=production"],
        working_folder: "/app",
        purpose,
        ..Image::default()
    };
    write_on_debian(&image, &RAILS_BASE, "rails")
}

pub fn python_app(purpose: Purpose) -> Result<Archive> {
    let image = Image {
        name: PYTHON_IMAGE,
        user: "1000:1000",
        command: &["python3", "-m", "gunicorn", "--workers=2", "--bind=0.0.0.0:3000", "search:app"],
        environment: &["PATH=/usr/bin:/bin", "HOME=/tmp"],
        working_folder: "/app",
        purpose,
        ..Image::default()
    };
    write_on_debian(&image, &PYTHON_BASE, "python")
}

/// As in PHP's own images, FPM's master runs as root and its workers do not.
pub fn php_app(tools: &Tools, purpose: Purpose) -> Result<Archive> {
    // FPM's package needs Perl and systemd only to install itself.
    let libraries = ["gconv", "libperl.so.5.36.0", "perl", "perl-base", "systemd"]
        .map(|name| format!("usr/lib/{ARCH}-linux-gnu/{name}"));
    let mut unused = vec!["lib/systemd", "usr/bin", "usr/lib/file", "usr/share/perl"];
    unused.extend(libraries.iter().map(String::as_str));
    let image = Image {
        name: PHP_IMAGE,
        user: "0:0",
        command: &["php-fpm8.2", "--no-php-ini", "--define=zend_extension=opcache", "--fpm-config=/app/fpm.conf"],
        environment: &["PATH=/usr/sbin:/usr/bin:/bin"],
        working_folder: "/app",
        purpose,
        ..Image::default()
    };
    let inputs = [format!("{FPM_PACKAGES:?} {unused:?}").into_bytes(), app_layer("php")?.into_tar()?];
    image.write_once(&[&inputs[0], &inputs[1]], &purpose.output("podspy-php.tar")?, || {
        step(format!("Building {}", image.name));
        Ok(vec![Debian::layer_of(&tools.install_fpm()?, &unused)?, app_layer("php")?])
    })
}

fn write_on_debian(image: &Image, base: &Debian, app: &str) -> Result<Archive> {
    let inputs = [format!("{base:?}").into_bytes(), app_layer(app)?.into_tar()?];
    image.write_once(&[&inputs[0], &inputs[1]], &image.purpose.output(&format!("podspy-{app}.tar"))?, || {
        step(format!("Building {}", image.name));
        Ok(vec![base.layer()?, app_layer(app)?])
    })
}

pub(super) fn app_layer(app: &str) -> Result<Layer> {
    let mut layer = Layer::default();
    layer.add_folder("app".as_ref(), 0o755)?;
    layer.add_tree("app".as_ref(), &checkout::path("tests/apps").join(app), &[])?;
    for program in BUSYBOX_PROGRAMS {
        layer.add_symlink(&Path::new("bin").join(program), "busybox".as_ref())?;
    }
    layer.add_symlink("usr/bin/env".as_ref(), "/bin/busybox".as_ref())?;
    Ok(layer)
}

/// Packs Debian's Tomcat with the newest JDK that the tests have, which compiles the app as it starts.
pub fn java_app(tools: &Tools, purpose: Purpose) -> Result<Archive> {
    const BASE: Debian =
        Debian { release: "bookworm", packages: &["busybox", "libstdc++6", "libtomcat10-embed-java", "zlib1g"] };
    const UNUSED: &[&str] = &[
        "jdk/include",
        "jdk/legal",
        "jdk/lib/ct.sym",
        "jdk/lib/fonts",
        "jdk/lib/server/classes_coh.jsa",
        "jdk/lib/server/classes_nocoops.jsa",
        "jdk/lib/server/classes_nocoops_coh.jsa",
        "jdk/lib/src.zip",
    ];
    let image = Image {
        name: JAVA_IMAGE,
        user: "1000:1000",
        command: &["/jdk/bin/java", "-XX:TieredStopAtLevel=1", "Shop.java"],
        environment: &["PATH=/usr/bin:/bin", "CLASSPATH=/usr/share/java/tomcat10-embed-core.jar"],
        working_folder: "/app/shop",
        purpose,
        ..Image::default()
    };
    let home = tools.newest_jdk()?;
    let recipe = format!("{BASE:?} {UNUSED:?}").into_bytes();
    let inputs = [&recipe[..], &fs::read(home.join("release"))?, &app_layer("java")?.into_tar()?];
    image.write_once(&inputs, &purpose.output("podspy-java.tar")?, || {
        step(format!("Building {}", image.name));
        let mut jdk = Layer::default();
        jdk.add_folder("jdk".as_ref(), 0o755)?;
        jdk.add_tree("jdk".as_ref(), &home, UNUSED)?;
        Ok(vec![BASE.layer()?, jdk, app_layer("java")?])
    })
}

/// Packs the Go app stripped, as deployed programs tend to be.
pub fn go_app(tools: &Tools, purpose: Purpose) -> Result<Archive> {
    let program = go_app_program(purpose)?;
    build_go(tools, "-ldflags=-s -w", &program)?;
    pack_program(GO_IMAGE, &program, purpose)
}

/// Returns where `go_app` leaves the program, for tests that run it without a container.
pub fn go_app_program(purpose: Purpose) -> Result<PathBuf> {
    purpose.output("podspy-go")
}

/// Packs the same program with its debug information, as most operators are built.
fn operator(tools: &Tools, purpose: Purpose) -> Result<Archive> {
    let program = purpose.output("podspy-operator")?;
    build_go(tools, "-ldflags=", &program)?;
    pack_program(OPERATOR_IMAGE, &program, purpose)
}

/// Packs the C program, which has no frame pointers.
fn native_app(tools: &Tools, purpose: Purpose) -> Result<Archive> {
    let program = purpose.output("podspy-native")?;
    let flags = ["-O2", "-fomit-frame-pointer", "-static", "-pthread", "-o"];
    tools.command("gcc").args(flags).arg(&program).arg(checkout::path("tests/apps/compiled/orders.c")).run()?;
    pack_program(NATIVE_IMAGE, &program, purpose)
}

fn build_go(tools: &Tools, linker_flags: &str, program: &Path) -> Result<()> {
    tools.install(&[&GO])?;
    step(format!("Building the sample app {}", program.file_name().unwrap_or_default().display()));
    tools
        .command("go")
        .current_dir(checkout::path("tests/apps/go"))
        .args(["build", "-trimpath", "-buildvcs=false", linker_flags, "-o"])
        .arg(program)
        .run()
}

fn pack_program(name: &str, program: &Path, purpose: Purpose) -> Result<Archive> {
    let image = Image { name, user: "1000:1000", entrypoint: &["/app"], purpose, ..Image::default() };
    image.write_once(&[&fs::read(program)?], &program.with_extension("tar"), || {
        let mut layer = Layer::default();
        layer.add_program("app", program)?;
        Ok(vec![layer])
    })
}
