//! The flags for reaching a process that has no sidecar.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use http::HeaderValue;
use podspy_api::options::PprofLocation;
use podspy_api::text::tidy;
use podspy_api::{Code, Engine, Problem, Runtime, Settings};
use podspy_gopprof::authorization::{basic, bearer};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{attach, perf};
use crate::clients::pprof::Trust;
use crate::cluster::installation::IMAGE_HELP;
use crate::common::parse_duration;
use crate::target::Target;

const DEFAULT_LINGER: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(next_help_heading = "Without the sidecar")]
#[group(id = "reach")]
pub struct Options {
    /// Where a pod serves Go's pprof: 6060, or 8080/admin/pprof for a path
    #[arg(long, value_name = "PORT", value_parser = UnquotedLocation)]
    pub pprof: Option<PprofLocation>,
    /// A bearer token, for a pprof that asks for one. Your credentials for the cluster are never sent to it
    #[arg(long, value_name = "TOKEN", env = "PODSPY_PPROF_TOKEN", hide_env_values = true)]
    pprof_token: Option<String>,
    /// A user and a password, for a pprof that asks for them. Prefer the variable, since others can see a command line
    #[arg(long, value_name = "USER:PASSWORD", env = "PODSPY_PPROF_USER", hide_env_values = true)]
    pprof_user: Option<String>,
    /// The authority that vouches for an https:// URL, in PEM
    #[arg(long, value_name = "FILE")]
    pprof_ca: Option<PathBuf>,
    /// Do not verify the certificate of an https:// URL
    #[arg(long, conflicts_with = "pprof_ca")]
    pprof_insecure: bool,
    #[arg(long, env = "PODSPY_IMAGE", help = IMAGE_HELP)]
    pub(super) image: Option<String>,
    /// Fail rather than add an ephemeral container, which can never be removed
    #[arg(long)]
    pub(super) no_ephemeral: bool,
    /// Add ephemeral containers to the pods of a workload or a selector without asking
    #[arg(short, long, conflicts_with = "no_ephemeral")]
    pub(super) yes: bool,
    /// Profile the CPU of native code, and of Go without pprof. Unless the sidecar has it, this adds an ephemeral container with PERFMON, a capability that can observe the whole node
    #[arg(long, conflicts_with = "pprof")]
    pub(super) perf: bool,
    /// Have Node.js or the JVM profile itself, which stalls the app. Unless the sidecar has the app's user, this adds an ephemeral container of that user, even if it is root
    #[arg(long, conflicts_with_all = ["pprof", "perf"])]
    pub(super) attach: bool,
    /// How long an ephemeral container waits for more work, and keeps its captures [default: 10m, and 30s with --perf]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    linger: Option<Duration>,
}

impl Options {
    /// The setting that `--attach` stands for.
    pub fn attach_setting(&self) -> Option<(&'static str, &'static str)> {
        self.attach.then_some(("attach", "true"))
    }

    /// Fails if `--perf` or `--attach` has no use, or the target can be reached only by Go's own pprof and that cannot take these settings.
    pub fn require_suitable(&self, target: &Target, settings: &Settings) -> Result<(), Problem> {
        if self.perf {
            perf::require_use(target, settings)?;
        }
        if self.attach {
            attach::require_use(target, settings)?;
        }
        if matches!(target, Target::Pods(_)) && self.pprof.is_none() {
            return Ok(());
        }
        if !Engine::GoPprof.is_tried_for(settings) && settings.kind.suits(Runtime::Go) {
            let flag = match settings.engine {
                Engine::Auto => format!("--kind {}", settings.kind),
                engine => format!("--engine {engine}"),
            };
            let message = format!(
                "{flag} reads Go from inside its pod, and not through pprof. Name a pod without --pprof, or leave it out."
            );
            return Err(Problem::new(Code::WrongKind, message));
        }
        if !Engine::GoPprof.can_take(settings) {
            let message = format!("--kind {} is not for Go. Take cpu, heap or goroutine.", settings.kind);
            return Err(Problem::new(Code::WrongKind, message));
        }
        if settings.last.is_some() {
            return Err(no_history());
        }
        if settings.pid.is_some() {
            return Err(Problem::bad_setting("pprof is of one process, so --pid does not apply. Leave it out."));
        }
        Ok(())
    }

    pub(super) fn linger(&self) -> Duration {
        self.linger.unwrap_or(if self.perf { perf::LINGER } else { DEFAULT_LINGER })
    }

    pub(super) fn has_credentials(&self) -> bool {
        self.pprof_token.is_some() || self.pprof_user.is_some()
    }

    pub(super) fn has_password(&self) -> bool {
        self.pprof_user.as_deref().is_some_and(|user| !user.is_empty())
    }

    /// The headers to try in turn on a server that asks for one. Both may be in the environment, for different servers.
    ///
    /// A port that nobody has named as pprof's may be the app's own login, so it gets no password.
    pub(super) fn authorizations(&self, is_named: bool) -> Result<Vec<HeaderValue>, Problem> {
        let user = self.pprof_user.as_deref().filter(|_| is_named && self.has_password());
        let user = user.map(|user| basic(user.as_bytes()));
        let token = self.pprof_token.as_deref().filter(|token| !tidy(token).is_empty()).map(bearer);
        let headers: Option<_> = user.into_iter().chain(token).collect();
        headers.ok_or_else(|| Problem::bad_setting("the token must be one line of plain text."))
    }

    pub(super) fn trust(&self) -> Result<Trust, Problem> {
        match &self.pprof_ca {
            Some(path) => read_certificates(path).map(Trust::Roots).ok_or_else(|| {
                Problem::new(Code::BadFile, "--pprof-ca must name a readable file of certificates in PEM.")
            }),
            None if self.pprof_insecure => Ok(Trust::Anyone),
            None => Ok(Trust::System),
        }
    }
}

/// clap's own error would repeat a bad value, which may have a password in it.
#[derive(Clone)]
struct UnquotedLocation;

impl TypedValueParser for UnquotedLocation {
    type Value = PprofLocation;

    fn parse_ref(&self, _: &clap::Command, _: Option<&clap::Arg>, value: &OsStr) -> Result<PprofLocation, clap::Error> {
        let refuse = |problem| clap::Error::raw(ErrorKind::ValueValidation, format!("--pprof: {problem}\n"));
        value.to_string_lossy().parse().map_err(refuse)
    }
}

pub(super) fn no_history() -> Problem {
    Problem::new(Code::NoHistory, "only a pod with the injected sidecar keeps history. Leave out --last.")
}

fn read_certificates(path: &Path) -> Option<Vec<Vec<u8>>> {
    let mut certificates = Vec::new();
    for certificate in CertificateDer::pem_file_iter(path).ok()? {
        certificates.push(certificate.ok()?.to_vec());
    }
    if certificates.is_empty() { None } else { Some(certificates) }
}
