//! The licences of what the programs are built from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::checkout::cargo;
use crate::process::{Run, step};

pub const FILE: &str = "THIRD-PARTY-LICENSES.txt";
const NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "NOTICE", "UNLICENSE"];
const HEADING: &str = "\
podspy's programs hold the Rust crates below, whose source is published under these names and versions.

The programs for Linux also hold the GNU C Library (LGPL-2.1-or-later), linked statically. podspy's source builds them
again with any other version of it. The main image holds Mozilla's root certificates (MPL-2.0). The second image holds
Delve (MIT, Copyright (c) 2014 Derek Parker), and the GNU C Library's loader.
";

pub fn gather() -> Result<String> {
    step("Gathering the licences");
    let mut tree = cargo();
    tree.args(["tree", "--locked", "--workspace", "--exclude=xtask", "--exclude=podspy-tests", "--target=all"]);
    let tree = tree.args(["--edges=normal", "--prefix=none", "--format={p} "]).capture()?.stdout;
    let metadata = cargo().args(["metadata", "--locked", "--format-version=1"]).capture()?.stdout;
    let metadata: Value = serde_json::from_str(&metadata)?;

    let mut list = String::new();
    let mut texts = BTreeMap::<String, BTreeSet<String>>::new();
    for package in metadata["packages"].as_array().into_iter().flatten().filter(|it| !it["source"].is_null()) {
        let [name, version, licence, manifest] =
            ["name", "version", "license", "manifest_path"].map(|key| package[key].as_str().unwrap_or("see below"));
        if !tree.contains(&format!("\n{name} v{version} ")) {
            continue;
        }
        list += &format!("{name} {version}: {licence}\n");
        for entry in fs::read_dir(Path::new(manifest).parent().context("a crate has no folder")?)? {
            let entry = entry?;
            let file = entry.file_name().to_string_lossy().to_uppercase();
            if NAMES.iter().any(|name| file.starts_with(name)) && entry.file_type()?.is_file() {
                let text = String::from_utf8_lossy(&fs::read(entry.path())?).trim().to_owned();
                texts.entry(text).or_default().insert(name.to_owned());
            }
        }
    }
    let section = |(text, crates): (String, BTreeSet<_>)| {
        format!("\n==== {} ====\n\n{text}\n", Vec::from_iter(crates).join(", "))
    };
    Ok(format!("{HEADING}\n{list}{}", texts.into_iter().map(section).collect::<String>()))
}
