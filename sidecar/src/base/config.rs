//! The sidecar's settings, from its environment. A bad one is reported and replaced, since exiting would cost the pod.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use podspy_api::archive::Collector;
use podspy_api::layout;
use podspy_api::options::PprofLocation;
use podspy_api::visit::{self, Visit};

pub const ENV_STORE_DIR: &str = "PODSPY_STORE_DIR";
const ENV_TOKEN_DIR: &str = "PODSPY_TOKEN_DIR";
const ENV_PPROF_SECRET_DIR: &str = "PODSPY_PPROF_SECRET_DIR";
const ENV_SPEEDUP: &str = "PODSPY_SPEEDUP";

pub struct Config {
    pub port: u16,
    pub store_dir: PathBuf,
    pub store_bytes: u64,
    pub pod_info_dir: PathBuf,
    pub pprof: Option<PprofLocation>,
    pub exposed_port: Option<u16>,
}

impl Config {
    pub fn from_env() -> Self {
        Self {
            port: setting(layout::ENV_PORT).unwrap_or(layout::DEFAULT_PORT),
            store_dir: store_dir(),
            store_bytes: setting(layout::ENV_STORE_BYTES).unwrap_or(layout::DEFAULT_STORE_BYTES),
            pod_info_dir: pod_info_dir(),
            pprof: setting(layout::ENV_PPROF),
            exposed_port: setting(layout::ENV_EXPOSED_PORT),
        }
    }
}

/// Divides one of the sidecar's own waits by `PODSPY_SPEEDUP`, which tests set so that they need not sit it out.
pub fn shortened(wait: Duration) -> Duration {
    static SPEEDUP: LazyLock<u32> = LazyLock::new(|| setting(ENV_SPEEDUP).map_or(1, NonZeroU32::get));
    wait / *SPEEDUP
}

pub fn store_dir() -> PathBuf {
    setting(ENV_STORE_DIR).unwrap_or_else(|| layout::STORE_DIR.into())
}

pub fn pod_info_dir() -> PathBuf {
    setting(layout::ENV_POD_INFO_DIR).unwrap_or_else(|| layout::POD_INFO_DIR.into())
}

/// The file with the token that the collector takes.
pub fn token_file() -> PathBuf {
    setting::<PathBuf>(ENV_TOKEN_DIR).unwrap_or_else(|| layout::TOKEN_DIR.into()).join(layout::TOKEN_FILE)
}

/// The folder with the password or the token of the app's pprof.
pub fn pprof_secret_dir() -> PathBuf {
    setting(ENV_PPROF_SECRET_DIR).unwrap_or_else(|| layout::PPROF_SECRET_DIR.into())
}

/// The terms of an ephemeral container, if the plugin added this one to a running pod.
pub fn visit() -> Option<Visit> {
    serde_json::from_str(&std::env::var(visit::ENV).ok()?).ok()
}

pub fn collector() -> Option<Collector> {
    serde_json::from_str(&std::env::var(layout::ENV_COLLECTOR).ok()?).ok()
}

pub fn setting<T: FromStr<Err: Display>>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    text.parse().inspect_err(|error| tracing::warn!("ignoring {name}={text:?}: {error}")).ok()
}
