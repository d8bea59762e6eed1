//! What happens to a new pod. It is never refused.

use podspy_api::keys;
use podspy_api::options::{has_credentials, parse_secret_name};
use serde_json::Value;

use crate::allowance::{self, Allowance, QosClass};
use crate::hints::Hints;
use crate::options::Options;
use crate::pod::Pod;
use crate::preload::Plan;
use crate::privileges::Privileges;
use crate::scrapers;
use crate::sidecar::{self, Sidecar};
use crate::{App, Config, Edits, LimitRange, Namespace, Perf, Skip, attach_prohibition, user};

/// The exposed port is this far from the sidecar's own, beyond the ports that the sidecar falls back on.
const EXPOSED_PORT_OFFSET: u16 = 100;

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    NotLabelled,
    Injected {
        has_ptrace: bool,
    },
    /// The pod came with the sidecar, as a copy does, or a pod that the API server shows us twice.
    AlreadyInjected,
    Skipped(Skip),
}

#[derive(Debug)]
pub struct Decision {
    pub outcome: Outcome,
    pub edits: Edits,
    pub warnings: Vec<String>,
}

pub fn on_create(pod: &Value, namespace: &Namespace, limit_ranges: &[LimitRange], config: &Config) -> Decision {
    let pod = Pod::new(pod);
    let mut edits = Edits::default();
    let mut warnings = Vec::new();
    let is_labelled = match pod.label(keys::LABEL) {
        Some(keys::ENABLED) => true,
        Some(keys::DISABLED) => false,
        _ => namespace.is_enabled,
    };
    if !is_labelled {
        return Decision { outcome: Outcome::NotLabelled, edits, warnings };
    }

    // In a template these would capture at the start of every pod, and in a copy replay the original's requests.
    edits.annotate(keys::REQUESTS, None);
    edits.annotate(keys::CAPTURE, None);
    if pod.annotation(keys::CAPTURE).is_some() {
        warnings.push(format!(
            "{} is for a running pod, so it was dropped from this new one. Annotate it once it runs.",
            keys::CAPTURE
        ));
    }
    // The warning about each value says where a password belongs.
    if pod.annotation(keys::PPROF).is_some_and(has_credentials) {
        edits.annotate(keys::PPROF, None);
    }
    if pod.annotation(keys::PPROF_SECRET).is_some_and(|name| parse_secret_name(name).is_err()) {
        edits.annotate(keys::PPROF_SECRET, None);
    }
    let outcome = match pod.injected() {
        Some(injected) => {
            let asked = Options::read(pod, namespace, &mut Vec::new()).resources.unwrap_or_default();
            allowance::catch_up(pod, injected, limit_ranges, config, asked, &mut edits);
            // The repair may move init containers, so it comes last.
            let preload = Plan::of_injected(&App::read(pod, namespace, config), injected.container);
            sidecar::repair(pod, injected, preload.as_ref(), config, &mut edits);
            Outcome::AlreadyInjected
        }
        None => match design(pod, namespace, limit_ranges, config, &mut warnings) {
            Ok(sidecar) => {
                let has_ptrace = sidecar.privileges.ptrace_withheld.is_none();
                if let Some(port) = sidecar.exposed_port {
                    scrapers::annotate(&sidecar.app, &namespace.name, port, &mut edits);
                }
                sidecar.add_to(pod, &mut edits);
                Outcome::Injected { has_ptrace }
            }
            Err(skip) => {
                warnings.push(format!("this pod gets no sidecar ({}): {skip}", skip.code()));
                Outcome::Skipped(skip)
            }
        },
    };
    edits.annotate(
        keys::SKIPPED,
        if let Outcome::Skipped(skip) = &outcome { Some(skip.code().to_owned()) } else { None },
    );
    Decision { outcome, edits, warnings }
}

fn design<'a>(
    pod: Pod<'a>,
    namespace: &Namespace,
    limit_ranges: &[LimitRange],
    config: &'a Config,
    warnings: &mut Vec<String>,
) -> Result<Sidecar<'a>, Skip> {
    let options = Options::read(pod, namespace, warnings);
    let hints = Hints::read(pod, config.port);
    if let Some(skip) = Skip::find(pod, hints.needs_pid_1, config.mode, options.force) {
        return Err(skip);
    }
    let allowance = Allowance::plan(pod, limit_ranges, config, options.resources.unwrap_or_default())?;
    if allowance.class == QosClass::BestEffort && pod.annotation(keys::RESOURCES).is_some() {
        warnings.push(format!(
            "{} is not applied, as it would change this pod's QoS class from BestEffort.",
            keys::RESOURCES
        ));
    }
    let app = App::read(pod, namespace, config);
    let mut privileges = Privileges::choose(&app, namespace, config, options.ptrace);
    let default_user = || user::unless_stated(options.default_user.or(config.user)?, pod, app.main());
    // A sidecar that runs as root does so because it could not use its capability otherwise.
    if let Some(named) =
        options.own_user.or_else(default_user).filter(|_| privileges.security_context["runAsUser"] != 0)
    {
        match user::check(named, pod, app.main(), namespace) {
            Ok(user) => privileges = Privileges::of_user(user, &app, namespace, privileges.ptrace_withheld),
            Err(warning) => warnings.push(warning),
        }
    }
    let mut perf = Perf::NotAsked;
    if options.perf.unwrap_or(config.perf) {
        perf = Perf::decide(pod, namespace, config, privileges.ptrace_withheld.as_deref());
    }
    // The chart's default meets every restricted namespace, where nobody has asked and a warning would be noise.
    if let (Perf::Withheld(reason), Some(true)) = (&perf, options.perf) {
        warnings.push(format!("{} gives this pod's sidecar no PERFMON, because {reason}.", keys::PERF));
    }
    perf.add_capability(&mut privileges.security_context);
    let preload = Plan::new(&app, options.preload.unwrap_or(config.preload), &privileges.security_context, warnings);
    let port = options.port.unwrap_or(hints.free_port);
    let mut exposed_port = None;
    if options.expose && config.allow_expose {
        let wanted = port.checked_add(EXPOSED_PORT_OFFSET).unwrap_or_else(|| port - EXPOSED_PORT_OFFSET);
        exposed_port = Some(Hints::read(pod, wanted).free_port);
    } else if options.expose {
        warnings.push(format!("{} is not applied, as the chart's sidecar.allowExpose is false.", keys::EXPOSE));
    }
    if pod.annotation(keys::PPROF_SECRET).is_some() && !config.allow_pprof_secret {
        let key = keys::PPROF_SECRET;
        warnings.push(format!("{key} is not applied, as the chart's sidecar.allowPprofSecret is false."));
    }
    if let (Some(true), Some(reason)) = (options.attach, attach_prohibition(config)) {
        warnings.push(format!("{} is not applied, as {reason}.", keys::ATTACH));
    }
    let collector = config.collector.as_ref().filter(|collector| !collector.authority.is_empty());
    if config.collector.is_some() && collector.is_none() {
        warnings.push("the collector's CA is not known here, so this pod's captures will not be archived.".to_owned());
    }
    Ok(Sidecar { config, app, port, exposed_port, collector, options, privileges, perf, preload, allowance })
}
