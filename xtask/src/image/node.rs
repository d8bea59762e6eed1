//! The image of the sample Node.js app: conda-forge's Node and npm, and the packages in the app's lock file.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use podspy_tests::manifest::NODE_IMAGE;

use super::apps::{PYTHON_BASE, app_layer};
use super::{Archive, Image, Layer, Purpose};
use crate::checkout;
use crate::install::Tools;
use crate::process::{Run, step};

const NPM: &str = "lib/node_modules/npm";

pub fn node_app(tools: &Tools, purpose: Purpose) -> Result<Archive> {
    let image = Image {
        name: NODE_IMAGE,
        user: "1000:1000",
        command: &["npm", "start"],
        environment: &["PATH=/opt/node/bin:/usr/bin:/bin", "HOME=/tmp", "npm_config_update_notifier=false"],
        working_folder: "/app",
        purpose,
        ..Image::default()
    };
    let prefix = tools.install_newest_nodejs()?;
    let version = Command::new(prefix.join("bin/node")).arg("--version").capture()?.stdout;
    let inputs = [format!("{PYTHON_BASE:?} {version}").into_bytes(), app_layer("node")?.into_tar()?];
    image.write_once(&[&inputs[0], &inputs[1]], &purpose.output("podspy-node.tar")?, || {
        step(format!("Building {NODE_IMAGE}"));
        // Node needs only a C library and a shell, and this base has been fetched already.
        Ok(vec![PYTHON_BASE.layer()?, runtime_layer(&prefix)?, packages_layer(&prefix)?, app_layer("node")?])
    })
}

fn runtime_layer(prefix: &Path) -> Result<Layer> {
    let mut layer = Layer::default();
    let root = Path::new("opt/node");
    layer.add_folder("opt".as_ref(), 0o755)?;
    for folder in ["", "bin", "lib", "lib/node_modules", NPM] {
        layer.add_folder(&root.join(folder), 0o755)?;
    }
    layer.add_program("opt/node/bin/node", &prefix.join("bin/node"))?;
    for library in own_libraries(prefix)? {
        let name = library.file_name().unwrap_or_default().display();
        layer.add_program(&format!("opt/node/lib/{name}"), &library)?;
    }
    layer.add_tree(&root.join(NPM), &prefix.join(NPM), &["opt/node/lib/node_modules/npm/docs"])?;
    layer.add_symlink(&root.join("bin/npm"), &Path::new("..").join(NPM).join("bin/npm-cli.js"))?;
    Ok(layer)
}

/// The libraries that Node loads from its own prefix.
fn own_libraries(prefix: &Path) -> Result<Vec<PathBuf>> {
    let prefix = prefix.canonicalize()?;
    let listed = Command::new("ldd").arg(prefix.join("bin/node")).capture()?.stdout;
    let paths = listed.lines().filter_map(|line| Some(PathBuf::from(line.split_once(" => ")?.1.rsplit_once(" (")?.0)));
    Ok(paths.filter(|path| path.starts_with(&prefix)).collect())
}

fn packages_layer(prefix: &Path) -> Result<Layer> {
    let work = tempfile::tempdir()?;
    for name in ["package.json", "package-lock.json"] {
        fs::copy(checkout::path("tests/apps/node").join(name), work.path().join(name))?;
    }
    Command::new(prefix.join("bin/node"))
        .arg(prefix.join("bin/npm"))
        .args(["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"])
        .current_dir(&work)
        .capture()?;
    let mut layer = Layer::default();
    layer.add_folder("app".as_ref(), 0o755)?;
    layer.add_tree("app".as_ref(), work.path(), &[])?;
    Ok(layer)
}
