//! The images of the sample apps in tests/apps. None holds a profiler.

use std::fs;
use std::path::Path;

use anyhow::Result;
use podspy_tests::manifest::{GO_IMAGE, RAILS_IMAGE};

use super::debian::Debian;
use super::{Archive, Image, Layer, output};
use crate::checkout;
use crate::install::{GO, Tools};
use crate::process::{Run, step};

/// Debian 12 has Ruby 3.1. rbspy cannot find its way in the stripped Ruby 3.3 of Debian 13.
const RAILS_BASE: Debian =
    Debian { release: "bookworm", packages: &["busybox", "puma", "ruby", "ruby-actionpack", "ruby-railties"] };

const BUSYBOX_PROGRAMS: &[&str] = &["cat", "env", "grep", "id", "kill", "ls", "ps", "sh", "sleep", "true", "wget"];

pub fn sample_apps(tools: &Tools) -> Result<Vec<Archive>> {
    Ok(vec![rails_app()?, go_app(tools)?])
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
    let base = format!("{RAILS_BASE:?}");
    image.write_once(&[base.as_bytes(), &rails_layer()?.into_tar()?], &output("podspy-rails.tar")?, || {
        step(format!("Building {RAILS_IMAGE}"));
        Ok(vec![RAILS_BASE.layer()?, rails_layer()?])
    })
}

fn rails_layer() -> Result<Layer> {
    let mut layer = Layer::default();
    layer.add_folder("app".as_ref(), 0o755)?;
    layer.add_tree("app".as_ref(), &checkout::path("tests/apps/rails"), &[])?;
    for program in BUSYBOX_PROGRAMS {
        layer.add_symlink(&Path::new("bin").join(program), "busybox".as_ref())?;
    }
    layer.add_symlink("usr/bin/env".as_ref(), "/bin/busybox".as_ref())?;
    Ok(layer)
}

pub fn go_app(tools: &Tools) -> Result<Archive> {
    tools.install(&[&GO])?;
    step(format!("Building {GO_IMAGE}"));
    let binary = output("podspy-go")?;
    // Stripped, as deployed binaries tend to be.
    tools
        .command("go")
        .current_dir(checkout::path("tests/apps/go"))
        .args(["build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o"])
        .arg(&binary)
        .run()?;
    let image = Image { name: GO_IMAGE, user: "1000:1000", entrypoint: &["/app"], ..Image::default() };
    image.write_once(&[&fs::read(&binary)?], &output("podspy-go.tar")?, || {
        let mut layer = Layer::default();
        layer.add_program("app", &binary)?;
        Ok(vec![layer])
    })
}
