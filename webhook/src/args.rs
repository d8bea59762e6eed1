//! The flags of the subcommands, and the checks of their values.

use std::time::Duration;

use jiff::SignedDuration;
use podspy_api::options::MIN_CPU;
use podspy_certs::Source;

#[derive(clap::Args)]
pub struct Installation {
    #[arg(long)]
    pub namespace: String,
    #[arg(long)]
    pub service: String,
    /// The MutatingWebhookConfiguration.
    #[arg(long)]
    pub registration: String,
}

impl Installation {
    /// The name that the API server expects in the certificate.
    pub fn dns_name(&self) -> String {
        format!("{}.{}.svc", self.service, self.namespace)
    }
}

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    pub installation: Installation,
    /// The sidecar's settings, as JSON.
    #[arg(long, env = "PODSPY_SIDECAR", value_parser = sidecar_config)]
    pub sidecar: podspy_inject::Config,
    #[arg(long, default_value_t = 10250)]
    pub port: u16,
    /// The port of probes and metrics, in plain HTTP.
    #[arg(long, default_value_t = 8080)]
    pub admin_port: u16,
    #[arg(long)]
    secret: String,
    /// The Secret holds a serving certificate from elsewhere, and not podspy's own CA.
    #[arg(long)]
    supplied_certificate: bool,
    #[arg(long, default_value = "8760h", value_parser = life)]
    ca_life: SignedDuration,
    #[arg(long, default_value = "168h", value_parser = life)]
    certificate_life: SignedDuration,
    /// How long to keep answering after SIGTERM, while the Service lets go of this replica.
    #[arg(long, default_value = "5s", value_parser = duration)]
    pub drain: Duration,
}

impl Serve {
    pub fn certificates(&self) -> podspy_certs::Config {
        let own = Source::Own { ca_life: self.ca_life, leaf_life: self.certificate_life };
        podspy_certs::Config {
            namespace: self.installation.namespace.clone(),
            secret: self.secret.clone(),
            registration: self.installation.registration.clone(),
            dns_name: self.installation.dns_name(),
            source: if self.supplied_certificate { Source::Supplied } else { own },
        }
    }
}

pub fn duration(text: &str) -> Result<Duration, jiff::Error> {
    text.parse::<SignedDuration>()?.try_into()
}

/// A life must be long enough that a new CA is published and trusted within the last third of the old one's.
fn life(text: &str) -> anyhow::Result<SignedDuration> {
    let life = text.parse()?;
    let allowed = SignedDuration::from_secs(30)..=SignedDuration::from_hours(100 * 8760);
    anyhow::ensure!(allowed.contains(&life), "use a life from 30s to 876000h");
    Ok(life)
}

fn sidecar_config(text: &str) -> anyhow::Result<podspy_inject::Config> {
    let config: podspy_inject::Config = serde_json::from_str(text)?;
    anyhow::ensure!(!config.image.is_empty(), "it names no image");
    anyhow::ensure!(config.guaranteed_cpu >= MIN_CPU, "raise sidecar.guaranteedCpu to {MIN_CPU} or more");
    Ok(config)
}

#[cfg(test)]
mod tests {
    #[test]
    fn too_little_cpu_for_guaranteed_pods_is_refused_at_the_start() {
        let parsed = |cpu| super::sidecar_config(&format!(r#"{{"image": "podspy", "guaranteedCpu": "{cpu}"}}"#));
        assert!(parsed("20m").is_ok());
        assert_eq!(parsed("10m").unwrap_err().to_string(), "raise sidecar.guaranteedCpu to 20m or more");
    }
}
