//! A new pod's settings: its own annotations, over its namespace's.

use podspy_api::options::{PprofLocation, Resources, parse_port};
use podspy_api::preload::Preload;
use podspy_api::text::{closest, parse_switch, quote};
use podspy_api::user::User;
use podspy_api::{Problem, keys};

use crate::Namespace;
use crate::pod::Pod;

pub struct Options {
    pub force: bool,
    pub ptrace: Option<bool>,
    pub perf: Option<bool>,
    pub port: Option<u16>,
    pub resources: Option<Resources>,
    pub expose: bool,
    pub preload: Option<Preload>,
    /// The pod's own `podspy/user` is kept apart from its namespace's, since only it overrules the spec.
    pub own_user: Option<User>,
    pub default_user: Option<User>,
    /// The pod's `podspy/attach`, or else its namespace's.
    pub attach: Option<bool>,
    /// This and the next three are the namespace's settings. The sidecar reads the pod's, which may change while it runs.
    pub pprof: Option<PprofLocation>,
    pub history: Option<String>,
    pub when: Option<String>,
    pub default_attach: Option<bool>,
}

impl Options {
    /// A bad value never costs the pod: it is passed over, with a warning.
    pub fn read(pod: Pod<'_>, namespace: &Namespace, warnings: &mut Vec<String>) -> Self {
        let inherited = || namespace.options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let own = pod.annotations().filter(|(key, _)| key.starts_with(keys::PREFIX));
        for (owner, (key, value)) in own.map(|pair| ("pod", pair)).chain(inherited().map(|pair| ("namespace", pair))) {
            warnings.extend(unknown_key(key));
            if let Err(problem) = podspy_api::options::check(key, value) {
                warnings.push(format!("the {owner}'s {key} is not valid: {problem}"));
            }
        }
        let from_namespace = |wanted| inherited().find(|&(key, _)| key == wanted).map(|(_, value)| value);
        if from_namespace(keys::PPROF_SECRET).is_some() && pod.annotation(keys::PPROF_SECRET).is_none() {
            warnings.push(format!("the namespace's {} has no effect. Put it on the pod.", keys::PPROF_SECRET));
        }
        let values = |key| pod.annotation(key).into_iter().chain(from_namespace(key));
        let default =
            |key| from_namespace(key).filter(|value| podspy_api::options::check(key, value).is_ok()).map(str::to_owned);
        Self {
            expose: first_valid(values(keys::EXPOSE), |value| parse_switch(keys::EXPOSE, value)).unwrap_or(false),
            preload: first_valid(values(keys::PRELOAD), str::parse),
            own_user: pod.annotation(keys::USER).and_then(|value| value.parse().ok()),
            default_user: from_namespace(keys::USER).and_then(|value| value.parse().ok()),
            history: default(keys::HISTORY),
            when: default(keys::WHEN),
            force: first_valid(values(keys::FORCE), |value| parse_switch(keys::FORCE, value)).unwrap_or(false),
            // Whoever mistypes "false" here has a policy that would reject the pod with the capability.
            ptrace: values(keys::PTRACE).next().map(|value| parse_switch(keys::PTRACE, value).unwrap_or(false)),
            // A mistyped "false" must not fall back on a default that grants the capability.
            perf: values(keys::PERF).next().map(|value| parse_switch(keys::PERF, value).unwrap_or(false)),
            attach: values(keys::ATTACH).next().map(allows_attach),
            default_attach: from_namespace(keys::ATTACH).map(allows_attach),
            port: first_valid(values(keys::PORT), parse_port),
            resources: first_valid(values(keys::RESOURCES), str::parse),
            pprof: from_namespace(keys::PPROF).and_then(|value| value.parse().ok()),
        }
    }
}

/// A mistyped "false" must not fall back on a default that allows it.
fn allows_attach(value: &str) -> bool {
    parse_switch(keys::ATTACH, value).unwrap_or(false)
}

fn first_valid<'a, T>(
    mut values: impl Iterator<Item = &'a str>,
    parse: impl Fn(&str) -> Result<T, Problem>,
) -> Option<T> {
    values.find_map(|value| parse(value).ok())
}

/// Returns the warning for a `podspy/` key that means nothing.
pub fn unknown_key(key: &str) -> Option<String> {
    let name = key.strip_prefix(keys::PREFIX).filter(|_| !keys::ALL.contains(&key))?;
    let names = keys::ALL.map(|known| &known[keys::PREFIX.len()..]);
    let hint =
        closest(name, &names).map_or(".".to_owned(), |name| format!(": did you mean \"{}{name}\"?", keys::PREFIX));
    Some(format!("the annotation {} has no effect{hint}", quote(key)))
}
