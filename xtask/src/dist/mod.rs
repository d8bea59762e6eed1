//! `cargo xtask dist`: the files of a release, in target/dist.

mod notices;
mod plugin;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::plugin::Build;
use crate::image::{Product, Purpose};
use crate::install::{CLIENTS, Tools};
use crate::process::{Run, step};
use crate::programs::{PLUGIN, Profile};
use crate::{checkout, image};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CHECKSUMS: &str = "SHA256SUMS";
/// The limit of the main image, compressed. Every node pulls it before a labelled pod can start.
const MAX_IMAGE_BYTES: u64 = 15_000_000;

#[derive(clap::Args)]
pub struct Options {
    /// Where the images will be, which becomes the chart's default
    #[arg(long, default_value = "localhost/podspy")]
    repository: String,
    /// Where the files will be, for the krew manifest
    #[arg(long, default_value = "http://localhost:8000")]
    url: String,
    /// Also upload the images of every architecture, under the one tag VERSION
    #[arg(long)]
    push: bool,
    /// Also pack a plugin that was built elsewhere, as darwin-arm64=FILE
    #[arg(long = "plugin", value_name = "OS-ARCHITECTURE=FILE")]
    plugins: Vec<Build>,
    /// Also take in the files of another machine's `dist`
    #[arg(long, value_name = "FOLDER")]
    with: Vec<PathBuf>,
}

impl Options {
    pub fn pushes(&self) -> bool {
        self.push
    }
}

pub fn run(options: &Options) -> Result<()> {
    let tools = Tools::from_env()?;
    let folder = checkout::path("target/dist");
    let architecture = image::architecture();
    let destination = image::Destination::parse(&options.repository)?.with_tag(VERSION);
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    for other in &options.with {
        for file in files_in(other)? {
            fs::copy(other.join(&file), folder.join(&file))?;
        }
    }

    let notices = notices::gather()?;
    fs::write(folder.join(notices::FILE), &notices)?;
    Profile::Dist.build_image_programs()?;
    let product = Product { tools: &tools, profile: Profile::Dist, purpose: Purpose::Publish, notices: Some(&notices) };
    let podspy = product.podspy()?;
    ensure!(podspy.size()? < MAX_IMAGE_BYTES, "a release's image must be under {} MB", MAX_IMAGE_BYTES / 1_000_000);
    let delve = product.delve()?;
    for (name, archive) in [("podspy", &podspy), ("podspy-delve", &delve)] {
        fs::copy(archive.path(), folder.join(format!("{name}-{VERSION}-{architecture}.oci.tar")))?;
    }
    Profile::Dist.build_plugin()?;
    let own = Build { os: "linux".into(), architecture: architecture.into(), program: Profile::Dist.program(PLUGIN) };
    options.plugins.iter().chain([&own]).try_for_each(|build| build.pack(&notices, &folder))?;
    fs::write(folder.join("podspy.yaml"), plugin::krew_manifest(&folder, &options.url)?)?;
    pack_chart(&tools, &options.repository, &folder)?;

    let line = |file: &String| Ok(format!("{}  {file}\n", image::sha256(&fs::read(folder.join(file))?)));
    let sums: Result<String> = files_in(&folder)?.iter().filter(|file| *file != CHECKSUMS).map(line).collect();
    fs::write(folder.join(CHECKSUMS), sums?)?;
    if options.push {
        destination.push_architectures(&images_in(&folder, "podspy")?)?;
        destination.for_delve().push_architectures(&images_in(&folder, "podspy-delve")?)?;
    }
    step(format!("The release is in {}", folder.display()));
    Ok(())
}

fn pack_chart(tools: &Tools, repository: &str, folder: &Path) -> Result<()> {
    tools.install(&[&CLIENTS])?;
    let copy = tempfile::tempdir()?;
    tools.command("cp").arg("-R").arg(checkout::path("charts/podspy")).arg(copy.path()).run()?;
    let chart = copy.path().join("podspy");
    let values = fs::read_to_string(chart.join("values.yaml"))?;
    let (before, after) =
        values.split_once("repository: localhost/podspy").context("values.yaml has no default image")?;
    fs::write(chart.join("values.yaml"), format!("{before}repository: {repository}{after}"))?;
    fs::copy(checkout::path("LICENSE"), chart.join("LICENSE"))?;
    let mut helm = tools.command("helm");
    helm.arg("package")
        .arg(chart)
        .args(["--version", VERSION, "--app-version", VERSION, "--destination"])
        .arg(folder)
        .run()
}

/// Finds the archives of an image, one for each architecture.
fn images_in(folder: &Path, name: &str) -> Result<Vec<image::Archive>> {
    let is_wanted = |file: &String| file.starts_with(&format!("{name}-{VERSION}-")) && file.ends_with(".oci.tar");
    Ok(files_in(folder)?.into_iter().filter(is_wanted).map(|file| image::Archive::at(folder.join(file))).collect())
}

/// Returns the names of the files in a folder, sorted.
fn files_in(folder: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut names =
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}
