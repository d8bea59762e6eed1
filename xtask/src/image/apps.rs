//! The images of the sample apps in tests/apps. None holds a profiler.

use std::fs;
use std::path::Path;

use anyhow::Result;
use podspy_tests::manifest::{GO_IMAGE, OPERATOR_IMAGE, PYTHON_IMAGE, RAILS_IMAGE};

use super::debian::Debian;
use super::{Archive, Image, Layer, output};
use crate::checkout;
use crate::install::{GO, Tools};
use crate::process::{Run, step};

/// Debian 12 has Ruby 3.1, which `engine=rbspy` can read too.
const RAILS_BASE: Debian =
    Debian { release: "bookworm", packages: &["busybox", "puma", "ruby", "ruby-actionpack", "ruby-railties"] };

const PYTHON_BASE: Debian = Debian { release: "bookworm", packages: &["busybox", "python3-gunicorn"] };

const BUSYBOX_PROGRAMS: &[&str] = &["cat", "env", "grep", "id", "kill", "ls", "ps", "sh", "sleep", "true", "wget"];

pub fn sample_apps(tools: &Tools) -> Result<Vec<Archive>> {
    Ok(vec![rails_app()?, python_app()?, go_app(tools)?, operator(tools)?])
}

pub fn rails_app() -> Result<Archive> {
    let image = Image {
        name: RAILS_IMAGE,
        user: "1000:1000",
        command: &["puma", "--config", "puma.rb"],
        environment: &["PATH=/usr/bin:/bin", "HOME=/tmp", "LANG=C.UTF-8", "RAILS_ENV=production"],
        working_folder: "/app",
        ..Image::default()
    };
    write_on_debian(&image, &RAILS_BASE, "rails")
}

fn python_app() -> Result<Archive> {
    let image = Image {
        name: PYTHON_IMAGE,
        user: "1000:1000",
        command: &["python3", "-m", "gunicorn", "--workers=2", "--bind=0.0.0.0:3000", "search:app"],
        environment: &["PATH=/usr/bin:/bin", "HOME=/tmp"],
        working_folder: "/app",
        ..Image::default()
    };
    write_on_debian(&image, &PYTHON_BASE, "python")
}

fn write_on_debian(image: &Image, base: &Debian, app: &str) -> Result<Archive> {
    let inputs = [format!("{base:?}").into_bytes(), app_layer(app)?.into_tar()?];
    image.write_once(&[&inputs[0], &inputs[1]], &output(&format!("podspy-{app}.tar"))?, || {
        step(format!("Building {}", image.name));
        Ok(vec![base.layer()?, app_layer(app)?])
    })
}

fn app_layer(app: &str) -> Result<Layer> {
    let mut layer = Layer::default();
    layer.add_folder("app".as_ref(), 0o755)?;
    layer.add_tree("app".as_ref(), &checkout::path("tests/apps").join(app), &[])?;
    for program in BUSYBOX_PROGRAMS {
        layer.add_symlink(&Path::new("bin").join(program), "busybox".as_ref())?;
    }
    layer.add_symlink("usr/bin/env".as_ref(), "/bin/busybox".as_ref())?;
    Ok(layer)
}

/// Stripped, as deployed binaries tend to be.
pub fn go_app(tools: &Tools) -> Result<Archive> {
    build_go(tools, GO_IMAGE, "podspy-go", "-ldflags=-s -w")
}

/// The same program with its debug information, as most operators are built.
fn operator(tools: &Tools) -> Result<Archive> {
    build_go(tools, OPERATOR_IMAGE, "podspy-operator", "-ldflags=")
}

fn build_go(tools: &Tools, name: &str, file_name: &str, flag: &str) -> Result<Archive> {
    tools.install(&[&GO])?;
    step(format!("Building {name}"));
    let binary = output(file_name)?;
    tools
        .command("go")
        .current_dir(checkout::path("tests/apps/go"))
        .args(["build", "-trimpath", "-buildvcs=false", flag, "-o"])
        .arg(&binary)
        .run()?;
    let image = Image { name, user: "1000:1000", entrypoint: &["/app"], ..Image::default() };
    image.write_once(&[&fs::read(&binary)?], &output(&format!("{file_name}.tar"))?, || {
        let mut layer = Layer::default();
        layer.add_program("app", &binary)?;
        Ok(vec![layer])
    })
}
