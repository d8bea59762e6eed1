//! What a command is aimed at, as people name it.

use std::ffi::OsString;
use std::fmt;

use http::Uri;
use podspy_api::text::{quote, tidy, unknown};
use podspy_api::{Kind, Problem};
use strum::{IntoStaticStr, VariantArray};

#[derive(clap::Args, Clone)]
#[group(id = "targeting")]
pub struct Options {
    /// POD, or TYPE/NAME such as deploy/web
    pub target: Option<String>,
    /// Pods with these labels, such as app=web
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

/// A type of object that stands for several pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum WorkloadType {
    Deployment,
    StatefulSet,
    DaemonSet,
    ReplicaSet,
    Job,
    Service,
}

impl WorkloadType {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn singular(self) -> &'static str {
        self.into()
    }

    /// kubectl's short name for it.
    pub fn short(self) -> &'static str {
        match self {
            Self::Deployment => "deploy",
            Self::StatefulSet => "sts",
            Self::DaemonSet => "ds",
            Self::ReplicaSet => "rs",
            Self::Job => "job",
            Self::Service => "svc",
        }
    }

    /// The API server's path for the objects of this type in a namespace.
    pub fn path(self, namespace: &str) -> String {
        let group = match self {
            Self::Deployment | Self::StatefulSet | Self::DaemonSet | Self::ReplicaSet => "/apis/apps/v1",
            Self::Job => "/apis/batch/v1",
            Self::Service => "/api/v1",
        };
        format!("{group}/namespaces/{namespace}/{}s", self.singular())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Pods(Pods),
    Node(String),
    ApiServer,
    Url(Uri),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pods {
    Named(String),
    Workload(WorkloadType, String),
    Selected { selector: String, everywhere: bool },
}

impl Options {
    /// If nothing is named, the target is every pod of the namespace.
    pub fn or_all(&self) -> Result<Target, Problem> {
        if self.target.is_some() && (self.selector.is_some() || self.all_namespaces) {
            return Err(Problem::bad_setting("a name cannot go with -l or -A. Leave one of them out."));
        }
        let selector = tidy(self.selector.as_deref().unwrap_or_default()).to_owned();
        let selected = Target::Pods(Pods::Selected { selector, everywhere: self.all_namespaces });
        self.target.as_deref().map_or(Ok(selected), parse)
    }

    pub fn required(&self) -> Result<Target, Problem> {
        match self.or_all()? {
            Target::Pods(pods) if pods.is_all() => Err(Problem::bad_setting(
                "there is no target. Name a pod, a workload such as deploy/web, or -l app=web.",
            )),
            target => Ok(target),
        }
    }
}

impl Target {
    pub fn into_pods(self) -> Result<Pods, Problem> {
        match self {
            Self::Pods(pods) => Ok(pods),
            other => Err(Problem::bad_setting(format!("this command is for pods, and {other} is none. Use capture."))),
        }
    }
}

impl Pods {
    /// Whether nothing was named or selected, so that every pod is meant.
    pub fn is_all(&self) -> bool {
        matches!(self, Self::Selected { selector, .. } if selector.is_empty())
    }
}

/// Turns kubectl's other spelling, `deploy web`, into `deploy/web`.
pub fn join_type_and_name(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let words: Vec<_> = arguments.iter().map(|word| word.to_str().unwrap_or("-")).collect();
    // These two commands take files, which may have any name.
    if words.contains(&"report") || words.contains(&"diff") {
        return arguments;
    }
    let is_type = |word: &str| !word.contains(':') && parse(&format!("{word}/a")).is_ok();
    let is_name = |word: &str| !word.starts_with('-') && !word.contains('/');
    // The first word is the program and the second a subcommand or a flag. A word after a flag is its value.
    let mut positions = 2..words.len().saturating_sub(1);
    if let Some(at) =
        positions.find(|&at| !words[at - 1].starts_with('-') && is_type(words[at]) && is_name(words[at + 1]))
    {
        let joined = format!("{}/{}", words[at], words[at + 1]);
        arguments.splice(at..=at + 1, [joined.into()]);
    }
    arguments
}

pub fn parse(typed: &str) -> Result<Target, Problem> {
    let typed = tidy(typed);
    if typed.contains(':') {
        return parse_url(typed).map(Target::Url);
    }
    let typed = typed.to_lowercase();
    let Some((kind, name)) = typed.split_once('/') else {
        let is_api_server = ["apiserver", "kube-apiserver"].contains(&typed.as_str());
        return Ok(if is_api_server { Target::ApiServer } else { Target::Pods(Pods::Named(object_name(&typed)?)) });
    };
    // kubectl prints the group after a dot.
    let kind = kind.split('.').next().unwrap_or_default();
    let name = object_name(name)?;
    let is = |short: &str, singular: &str| kind == short || kind.strip_suffix('s').unwrap_or(kind) == singular;
    if is("po", "pod") {
        Ok(Target::Pods(Pods::Named(name)))
    } else if is("no", "node") {
        Ok(Target::Node(name))
    } else if let Some(&workload) = WorkloadType::ALL.iter().find(|it| is(it.short(), it.singular())) {
        Ok(Target::Pods(Pods::Workload(workload, name)))
    } else {
        let mut types = vec!["pod", "node"];
        types.extend(WorkloadType::ALL.iter().map(|it| it.singular()));
        Err(unknown("type", kind, &types))
    }
}

fn parse_url(typed: &str) -> Result<Uri, Problem> {
    let whole = match typed {
        _ if typed.contains("://") => typed.to_owned(),
        _ if typed.starts_with(':') => format!("http://localhost{typed}"),
        _ => format!("http://{typed}"),
    };
    let is_valid = |url: &Uri| {
        let port = address_of(url).rsplit(']').next().and_then(|it| it.split_once(':'));
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.host().is_some_and(|host| !host.is_empty())
            // A password with a slash in it would be taken for a path, and shown in messages.
            && !url.path_and_query().is_some_and(|rest| rest.as_str().contains('@'))
            && port.is_some() == url.port().is_some()
    };
    whole.parse().ok().filter(is_valid).ok_or_else(|| {
        Problem::bad_setting(
            "the target has a colon, but is not a URL such as http://127.0.0.1:6060. In a password, write / as %2F and @ as %40.",
        )
    })
}

/// The host and the port, without the user and the password.
fn address_of(url: &Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

/// Splits a URL's path into what comes before pprof's own part, and the name of a profile if there is one.
pub fn split_pprof_path(url: &Uri) -> (&str, &str) {
    let path = url.path().trim_end_matches('/');
    if let Some((prefix, name)) = path.split_once("/debug/pprof") {
        return (prefix, name.trim_start_matches('/'));
    }
    let is_profile = |name: &str| name == "profile" || name.parse::<Kind>().is_ok();
    path.rsplit_once('/').filter(|(mount, name)| mount.ends_with("/pprof") && is_profile(name)).unwrap_or((path, ""))
}

/// Checks a name strictly, since it goes into the path of a request.
pub fn object_name(typed: &str) -> Result<String, Problem> {
    let name = tidy(typed).to_lowercase();
    let is_name = name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    let refusal = || format!("{} is not a name in Kubernetes, which has letters, digits, - and . alone.", quote(typed));
    if is_name { Ok(name) } else { Err(Problem::bad_setting(refusal())) }
}

impl fmt::Display for Pods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Workload(kind, name) => write!(f, "{}/{name}", kind.short()),
            Self::Selected { selector, .. } => f.write_str(selector),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pods(pods) => pods.fmt(f),
            Self::Node(name) => write!(f, "node/{name}"),
            Self::ApiServer => f.write_str("apiserver"),
            Self::Url(url) => f.write_str(address_of(url)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_may_be_spelt_as_kubectl_takes_or_prints_it() {
        for (spellings, expected) in [
            (&["web", "pod/web", "po/web", "Pods/Web", " web\r\n"][..], "web"),
            (&["deploy/web", "deployment.apps/web", "deployments/web"], "deploy/web"),
            (&["job.batch/nightly", "jobs/nightly"], "job/nightly"),
            (&["no/ip-10-0-0-1.ec2.internal"], "node/ip-10-0-0-1.ec2.internal"),
            (&[":6060", "localhost:6060", "http://localhost:6060/debug/pprof/"], "localhost:6060"),
            (&["https://[::1]:8443", "https://ann:secret@[::1]:8443/admin/pprof"], "[::1]:8443"),
        ] {
            for typed in spellings {
                assert_eq!(parse(typed).unwrap().to_string(), expected);
            }
        }
        assert_eq!(parse("pod/apiserver"), Ok(Target::Pods(Pods::Named("apiserver".into()))));
    }

    #[test]
    fn a_type_and_a_name_may_be_two_words() {
        let joined = |line: &str| join_type_and_name(line.split(' ').map(Into::into).collect()).join(" ".as_ref());
        assert_eq!(joined("k get -n shop deploy web ID"), "k get -n shop deploy/web ID");
        for line in ["k capture -c job web", "k capture job -d 5", "k diff pod node", "k capture :6060 x"] {
            assert_eq!(joined(line), line);
        }
    }

    #[test]
    fn a_name_cannot_reach_another_path() {
        for typed in ["", "..", "pod/../secrets", "pod/a/exec", "web?x=1", "pod/", "ftp://a:1", "a:b", "http://u:1/p@a"]
        {
            assert!(parse(typed).is_err(), "{typed}");
        }
        assert!(parse("deploymnet/web").unwrap_err().message.contains("did you mean \"deployment\""));
    }
}
