//! Gives the node a cgroup tree of its own, under v1 or v2, so that its kubelet sees nothing of the host's.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use anyhow::{Context, Result};

use super::Cluster;
use super::daemons::mount;

const MOUNT_POINT: &str = "/sys/fs/cgroup";
/// The state file that lists the node's root cgroups, one a line.
const ROOTS: &str = "cgroups";

pub fn is_v2() -> bool {
    Path::new(MOUNT_POINT).join("cgroup.controllers").exists()
}

/// Returns an `unshare` command that will start in the node's root cgroups.
pub fn join(cluster: &Cluster) -> Result<Command> {
    let top = Path::new(MOUNT_POINT);
    if !is_v2() {
        for hierarchy in v1_hierarchies(&fs::read_to_string("/proc/self/cgroup")?) {
            let parent = hierarchy.mount_point().join(hierarchy.own_cgroup.trim_start_matches('/'));
            let root = record(cluster, parent.join(&cluster.name))?;
            fs::create_dir_all(&root)?;
            // A new cpuset has no CPUs and no memory, and refuses processes until it has.
            for setting in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|file| parent.join(file).exists()) {
                write(&root.join(setting), &fs::read_to_string(parent.join(setting))?)?;
            }
            enter(&root)?;
        }
    } else if Path::new("/run/systemd/system").exists() {
        // A v2 cgroup with processes in it, like the caller's, cannot pass controllers on. So ask the tree's owner.
        let unit = format!("{}.scope", cluster.name);
        record(cluster, top.join("system.slice").join(&unit))?;
        let mut scope = Command::new("systemd-run");
        scope.args(["--scope", "--collect", "--slice=system.slice", "--property=Delegate=yes", "--unit", &unit]);
        scope.arg("unshare");
        return Ok(scope);
    } else {
        write(&top.join("cgroup.subtree_control"), "+cpu +memory +pids")
            .context("in a container, first move its processes out of its top cgroup")?;
        let root = record(cluster, top.join(&cluster.name))?;
        fs::create_dir_all(&root)?;
        enter(&root)?;
    }
    Ok(Command::new("unshare"))
}

/// Under v2, steps down into a leaf, so that the node's root can pass controllers on to pods.
pub fn vacate_root(cluster: &Cluster) -> Result<()> {
    if !is_v2() {
        return Ok(());
    }
    let leaf = roots(cluster).first().context("the node has no cgroup: use `cluster up`")?.join("init");
    fs::create_dir_all(&leaf)?;
    enter(&leaf)
}

/// Mounts the node's own tree. Call it inside the node's namespaces.
pub fn mount_v2() -> Result<()> {
    let top = Path::new(MOUNT_POINT);
    mount(&["-t", "cgroup2", "cgroup2"], top)?;
    let available = fs::read_to_string(top.join("cgroup.controllers"))?;
    let all: Vec<_> = available.split_whitespace().map(|controller| format!("+{controller}")).collect();
    write(&top.join("cgroup.subtree_control"), &all.join(" "))
}

/// Mounts the node's own trees. Call it inside the node's namespaces.
pub fn mount_v1() -> Result<()> {
    mount(&["-t", "tmpfs", "tmpfs"], MOUNT_POINT)?;
    for hierarchy in v1_hierarchies(&fs::read_to_string("/proc/self/cgroup")?) {
        fs::create_dir(hierarchy.mount_point())?;
        mount(&["-t", "cgroup", "-o", &hierarchy.mount_options(), "cgroup"], hierarchy.mount_point())?;
    }
    Ok(())
}

/// Removes the node's cgroups, and returns whether they are gone. The kernel keeps them for as long as they hold a process.
pub fn remove(cluster: &Cluster) -> bool {
    roots(cluster).iter().all(|root| remove_tree(root).is_ok() || !root.exists())
}

fn remove_tree(cgroup: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup)
}

fn record(cluster: &Cluster, root: PathBuf) -> Result<PathBuf> {
    let mut list = OpenOptions::new().create(true).append(true).open(cluster.file(ROOTS))?;
    writeln!(list, "{}", root.display())?;
    Ok(root)
}

fn roots(cluster: &Cluster) -> Vec<PathBuf> {
    fs::read_to_string(cluster.file(ROOTS)).unwrap_or_default().lines().map(PathBuf::from).collect()
}

fn enter(cgroup: &Path) -> Result<()> {
    write(&cgroup.join("cgroup.procs"), &process::id().to_string())
}

fn write(file: &Path, value: &str) -> Result<()> {
    fs::write(file, value).with_context(|| format!("cannot write `{}` to {}", value.trim(), file.display()))
}

struct Hierarchy<'a> {
    /// The controllers are written as `cpu,cpuacct`, or as `name=systemd` for a hierarchy that has none.
    controllers: &'a str,
    own_cgroup: &'a str,
}

impl Hierarchy<'_> {
    fn mount_point(&self) -> PathBuf {
        Path::new(MOUNT_POINT).join(self.controllers.trim_start_matches("name="))
    }

    fn mount_options(&self) -> String {
        if self.controllers.starts_with("name=") {
            format!("none,{}", self.controllers)
        } else {
            self.controllers.into()
        }
    }
}

fn v1_hierarchies(proc_cgroup: &str) -> impl Iterator<Item = Hierarchy<'_>> {
    proc_cgroup.lines().filter_map(|line| {
        let (controllers, own_cgroup) = line.split_once(':')?.1.split_once(':')?;
        (!controllers.is_empty()).then_some(Hierarchy { controllers, own_cgroup })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn named_and_joint_hierarchies_are_mounted_and_the_unified_one_is_not() {
        let found: Vec<_> = v1_hierarchies("2:name=systemd:/a\n1:cpu,cpuacct:/b:c\n0::/d\n")
            .map(|it| format!("{} {} {}", it.mount_point().display(), it.mount_options(), it.own_cgroup))
            .collect();
        assert_eq!(
            found,
            ["/sys/fs/cgroup/systemd none,name=systemd /a", "/sys/fs/cgroup/cpu,cpuacct cpu,cpuacct /b:c"]
        );
    }
}
