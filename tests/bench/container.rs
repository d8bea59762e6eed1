//! Makes the benchmark and all that it starts look like one container, so that the sidecar reads its vitals.
//!
//! The benchmark is PID 1 of a PID namespace and has mounts of its own, so it already is a main process.

use std::fs;
use std::path::PathBuf;

use podspy_tests::{eventually, run_without_cluster};
use tempfile::TempDir;

use crate::cgroup::Cgroup;

const CGROUP_ROOT: &str = "/sys/fs/cgroup";
/// The sidecar reads a container's name from the path of this mount.
const TERMINATION_LOG: &str = "0b9c4f0e-6a3f-4a52-9c1e-2f7d0f6c1a11/containers/app/0";

pub struct Container {
    cgroup: Cgroup,
    mounts: Vec<String>,
    _folder: TempDir,
}

impl Container {
    pub fn enter() -> Self {
        assert_eq!(std::process::id(), 1, "only under `cargo xtask bench` are the mounts our own to change");
        let folder = tempfile::tempdir().unwrap();
        let cgroup = Cgroup::for_pod(&format!("podspy-bench-{}", fastrand::u32(..)));
        cgroup.create_folders();
        let (log, view) = (folder.path().join(TERMINATION_LOG), folder.path().join("cgroup"));
        let mut bindings = vec![(log.clone(), log)];
        for (controller, own) in cgroup.folders() {
            fs::write(own.join("cgroup.procs"), "0").unwrap();
            bindings.push((own.clone(), view.join(controller)));
        }
        bindings.push((view, PathBuf::from(CGROUP_ROOT)));

        let mut mounts = Vec::new();
        for (source, target) in bindings {
            fs::create_dir_all(&target).unwrap();
            let [source, target] = [source, target].map(|path| path.display().to_string());
            run_without_cluster("mount", &["--rbind", &source, &target]).ok();
            mounts.push(target);
        }
        Self { cgroup, mounts, _folder: folder }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        for target in self.mounts.iter().rev() {
            run_without_cluster("umount", &["--lazy", target]).ok();
        }
        for (_, own) in self.cgroup.folders() {
            fs::write(own.with_file_name("cgroup.procs"), "0").unwrap();
            // Where cpu and cpuacct are mounted together, the second finds its folder gone.
            eventually("the cgroup to be empty", || (fs::remove_dir(own).is_ok() || !own.exists()).then_some(()));
        }
    }
}
