//! Writes the cluster's configuration, certificates and kubeconfigs into its state folder.

use std::fs;

use anyhow::Result;

use super::{Cluster, NODE_IP, PAUSE_IMAGE, POD_NETWORK, SERVICE_NETWORK};
use crate::process::Run;

const TEMPLATES: &[(&str, &str)] = &[
    ("Corefile", include_str!("templates/Corefile")),
    ("cni/pods.conflist", include_str!("templates/pods.conflist")),
    ("containerd.toml", include_str!("templates/containerd.toml")),
    ("kubeadm.yaml", include_str!("templates/kubeadm.yaml")),
    ("kubelet.yaml", include_str!("templates/kubelet.yaml")),
];

impl Cluster {
    pub(super) fn configure(&self) -> Result<()> {
        // Told no version, kubeadm asks the internet for one.
        let build = self.local_command("kubeadm").args(["version", "--output=short"]).capture()?.stdout;
        let version = build.trim().split('-').next().unwrap_or_default();
        fs::create_dir(self.file("cni"))?;
        for (file, template) in TEMPLATES {
            fs::write(self.file(file), self.fill_in(template).replace("${VERSION}", version))?;
        }
        let kubeadm = |phase| {
            let mut command = self.command("kubeadm");
            command.args(["init", "phase", phase, "all", "--config"]).arg(self.file("kubeadm.yaml"));
            command
        };
        kubeadm("certs").capture()?;
        kubeadm("kubeconfig").arg("--kubeconfig-dir").arg(&self.state).capture().map(drop)
    }

    pub(super) fn fill_in(&self, template: &str) -> String {
        template
            .replace("${NAME}", &self.name)
            .replace("${NODE_IP}", NODE_IP)
            .replace("${PAUSE_IMAGE}", PAUSE_IMAGE)
            .replace("${POD_NETWORK}", POD_NETWORK)
            .replace("${SERVICE_NETWORK}", SERVICE_NETWORK)
            .replace("${STATE}", &self.state.to_string_lossy())
    }
}
