//! The suites of tests, and what each of them needs.

use anyhow::{Context, Result};

use crate::cluster::Cluster;
use crate::image::{self, Purpose};
use crate::install::{CLIENTS, DELVE, HELM_3, ROOTS, S3, Tools, UVLOOP, Versions, apt};
use crate::process::both;

pub const WITHOUT_CLUSTER: &str = "`cargo xtask test --no-cluster` runs the tests that need none";

/// Each suite is a profile of the same name in .config/nextest.toml.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suite {
    /// The tests of each crate, which need neither root nor a cluster.
    Unit,
    /// The sidecar as a program, which needs root for its namespaces.
    Sidecar,
    /// The tests that share the default installation.
    Cluster,
    /// The tests that change the installation, and so run last.
    Lifecycle,
}

impl Suite {
    /// All suites, in the order in which they run.
    pub const ALL: [Self; 4] = [Self::Unit, Self::Sidecar, Self::Cluster, Self::Lifecycle];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unit => "unit",
            Self::Sidecar => "sidecar",
            Self::Cluster => "cluster",
            Self::Lifecycle => "lifecycle",
        }
    }

    pub fn needs_cluster(self) -> bool {
        match self {
            Self::Unit | Self::Sidecar => false,
            Self::Cluster | Self::Lifecycle => true,
        }
    }
}

/// Installs what these suites run, and builds their sample apps. Nothing here needs podspy's own programs.
pub fn prepare(suites: &[Suite], cluster: &Cluster, versions: Versions) -> Result<()> {
    let (debian, conda) = both(
        || prepare_from_debian(suites, cluster, versions),
        || prepare_from_conda(suites, cluster.tools(), versions),
    );
    debian.and(conda)?;
    // These images need both.
    if suites.iter().any(|suite| suite.needs_cluster()) {
        image::java_app(cluster.tools(), Purpose::Test)?;
        image::node_app(cluster.tools(), Purpose::Test)?;
    }
    if suites.contains(&Suite::Unit) && matches!(versions, Versions::All) {
        cluster.tools().install_interpreters_of_other_platforms()?;
    }
    Ok(())
}

fn prepare_from_debian(suites: &[Suite], cluster: &Cluster, versions: Versions) -> Result<()> {
    if suites.contains(&Suite::Unit) {
        apt::install(versions.debian_packages())?;
        apt::install(&[apt::STRIP, apt::CPP, apt::MUSL])?;
        cluster.tools().install_headers(versions)?;
    }
    if suites.iter().any(|suite| *suite != Suite::Unit) {
        apt::install(&[apt::CURL, apt::IP])?;
    }
    if suites.contains(&Suite::Sidecar) {
        apt::install(&[apt::MUSL])?;
        apt::install(&apt::BROWSER)?;
        cluster.tools().install_fpm()?;
    }
    if suites.iter().any(|suite| suite.needs_cluster()) {
        cluster.prepare_host().with_context(|| format!("the test cluster cannot start ({WITHOUT_CLUSTER})"))?;
        image::rails_app(Purpose::Test)?;
        image::python_app(Purpose::Test)?;
        image::php_app(cluster.tools(), Purpose::Test)?;
    }
    Ok(())
}

fn prepare_from_conda(suites: &[Suite], tools: &Tools, versions: Versions) -> Result<()> {
    tools.install_schemas()?;
    if suites.contains(&Suite::Unit) {
        // The plugin's way to the API server is compared with kubectl's.
        tools.install(&[&CLIENTS])?;
        tools.install_go_releases(versions)?;
    }
    if suites.iter().any(|suite| !suite.needs_cluster()) {
        tools.install_interpreters(versions)?;
        tools.install_jdks(versions)?;
    }
    if suites.contains(&Suite::Sidecar) {
        tools.install(&[&UVLOOP])?;
    }
    if suites.iter().any(|suite| *suite != Suite::Unit) {
        tools.prepare_pprof()?;
        image::go_app(tools, Purpose::Test)?;
    }
    if suites.iter().any(|suite| suite.needs_cluster()) {
        tools.install(&[&HELM_3, &S3, &DELVE, &ROOTS])?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A test binary that no profile selects would never run, and nothing would say so.
    #[test]
    fn each_test_binary_of_podspy_tests_is_the_suite_of_its_name() {
        let profiles = include_str!("../../../.config/nextest.toml");
        let manifest = include_str!("../../../tests/Cargo.toml");
        let binaries: Vec<_> = manifest.split("[[test]]").skip(1).filter_map(|table| table.split('"').nth(1)).collect();
        assert!(binaries.contains(&"cluster"), "{binaries:?}");
        for name in binaries {
            assert!(Suite::ALL.iter().any(|suite| suite.name() == name), "{name} is no suite");
            let profile = format!("[profile.{name}]\ndefault-filter = \"binary_id(podspy-tests::{name})");
            assert!(profiles.contains(&profile), "nextest has no profile for {name}");
        }
    }
}
