//! Which of a pod's containers are not the app: well-known proxies and agents, and those that `podspy/ignore` names.

use std::fmt;
use std::str::FromStr;

use crate::Problem;
use crate::text::{quote, tidy};

const MAX_ENTRIES: usize = 64;
const MAX_NAME_BYTES: usize = 63;

/// A container that is put beside apps, under a name that its injector or its manual fixes.
struct Agent {
    /// A `*` at the end stands for any ending.
    names: &'static [&'static str],
    /// The ports that it listens on by default, without those that apps commonly have too.
    ports: &'static [u16],
}

const AGENTS: [Agent; 14] = [
    Agent {
        names: &["istio-proxy", "istio-init", "istio-validation"],
        ports: &[15000, 15001, 15004, 15006, 15008, 15020, 15021, 15053, 15090],
    },
    Agent {
        names: &["linkerd-proxy", "linkerd-init", "linkerd-network-validator", "linkerd-debug"],
        ports: &[4140, 4143, 4190, 4191],
    },
    Agent { names: &["kuma-sidecar", "kuma-init"], ports: &[9901, 15001, 15006] },
    // A pod with several services has a dataplane for each, with the service's name at the end.
    Agent { names: &["consul-dataplane*", "consul-connect-inject-init*"], ports: &[19000, 20000, 20200, 21000] },
    Agent { names: &["daprd"], ports: &[3500, 3501, 7777, 50001, 50002] },
    Agent { names: &["vault-agent", "vault-agent-init"], ports: &[8200] },
    // Cloud SQL's operator begins its containers' names with `csql-`.
    Agent { names: &["cloud-sql-proxy", "cloudsql-proxy", "csql-*", "alloydb-auth-proxy"], ports: &[3306, 5432] },
    // Knative.
    Agent { names: &["queue-proxy"], ports: &[8012, 8013, 8022, 8112] },
    // The OpenTelemetry operator's collector.
    Agent { names: &["otc-container"], ports: &[1777, 4317, 4318, 13133] },
    Agent { names: &["jaeger-agent"], ports: &[5778, 14271] },
    Agent { names: &["datadog-agent-injected"], ports: &[8126] },
    Agent { names: &["kube-rbac-proxy"], ports: &[] },
    // Azure's workload identity, GKE's Cloud Storage driver and Telepresence.
    Agent { names: &["azwi-proxy", "gke-gcsfuse-sidecar", "traffic-agent"], ports: &[] },
    // kubectl debug.
    Agent { names: &["debugger-*"], ports: &[] },
];

fn agent(container: &str) -> Option<&'static Agent> {
    AGENTS.iter().find(|agent| agent.names.iter().any(|pattern| matches(pattern, container)))
}

/// The ports that a well-known container listens on by default.
pub fn usual_ports(container: &str) -> &'static [u16] {
    agent(container).map_or(&[], |agent| agent.ports)
}

fn matches(pattern: &str, container: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => container.starts_with(start),
        None => container == pattern,
    }
}

/// A value of `podspy/ignore`, such as `nginx,log-*,-daprd`. The empty list leaves out the well-known containers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ignore {
    /// The last entry that matches a container decides.
    entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    pattern: String,
    /// It was written with a `-` in front, which says that the container is the app after all.
    is_exception: bool,
}

impl Ignore {
    /// What holds in one pod. `annotated` is the pod's list, or else its namespace's, and adds to the chart's.
    ///
    /// `app` is a container that is the app whatever the lists say, as the proxy of a gateway is.
    pub fn of_pod(chart: Self, annotated: Option<Self>, app: Option<&str>) -> Self {
        let mut entries = chart.entries;
        entries.extend(annotated.unwrap_or_default().entries);
        entries.extend(app.map(|name| Entry { pattern: name.to_owned(), is_exception: true }));
        Self { entries }
    }

    pub fn ignores(&self, container: &str) -> bool {
        match self.entries.iter().rfind(|entry| matches(&entry.pattern, container)) {
            Some(entry) => !entry.is_exception,
            None => agent(container).is_some(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The entries that match none of these containers, and so may be mistyped.
    pub fn unmatched<'a>(&'a self, containers: &'a [&str]) -> impl Iterator<Item = &'a str> {
        let patterns = self.entries.iter().map(|entry| entry.pattern.as_str());
        patterns.filter(|pattern| !containers.iter().any(|container| matches(pattern, container)))
    }
}

/// Takes names with commas or spaces between them, also as a list in JSON or YAML. `none` is the empty list.
impl FromStr for Ignore {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let is_separator = |c: char| c.is_whitespace() || matches!(c, ',' | ';' | '[' | ']');
        // A dash by itself is the bullet of a list in YAML.
        let words: Vec<_> = text.split(is_separator).map(tidy).filter(|word| !matches!(*word, "" | "-")).collect();
        if matches!(words[..], [only] if ["none", "off", "false"].contains(&&*only.to_lowercase())) {
            return Ok(Self::default());
        }
        if words.len() > MAX_ENTRIES {
            return Err(Problem::bad_setting(format!(
                "that is more than {MAX_ENTRIES} containers. Name several at once, as with log-*."
            )));
        }
        Ok(Self { entries: words.into_iter().map(str::parse).collect::<Result<_, _>>()? })
    }
}

impl FromStr for Entry {
    type Err = Problem;

    fn from_str(word: &str) -> Result<Self, Problem> {
        let pattern = word.strip_prefix('-').unwrap_or(word).to_lowercase();
        let name = pattern.strip_suffix('*').unwrap_or(&pattern);
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        if name.len() > MAX_NAME_BYTES || name.starts_with('-') || !name.bytes().all(is_allowed) {
            return Err(Problem::bad_setting(format!(
                "{} is not the name of a container. Write nginx,log-* to leave containers out, or -daprd to take a \
                 well-known one for the app.",
                quote(word)
            )));
        }
        Ok(Self { pattern, is_exception: word.starts_with('-') })
    }
}

impl fmt::Display for Ignore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |entry: &Entry| format!("{}{}", if entry.is_exception { "-" } else { "" }, entry.pattern);
        f.write_str(&self.entries.iter().map(word).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Ignore {
        text.parse().unwrap()
    }

    #[test]
    fn well_known_containers_are_left_out_and_those_with_similar_names_are_not() {
        let agents = ["istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane-web", "daprd", "csql-shop-db"];
        for name in agents {
            assert!(Ignore::default().ignores(name), "{name}");
        }
        for name in ["app", "proxy", "vault", "consul", "istio-proxy-tester", "envoy"] {
            assert!(!Ignore::default().ignores(name), "{name}");
        }
    }

    #[test]
    fn an_annotation_adds_to_the_charts_list_and_can_take_a_container_back() {
        let ignore = Ignore::of_pod(list("log-*,audit"), Some(list("nginx,-log-api,-daprd")), Some("audit"));
        let containers = ["log-shipper", "nginx", "vault-agent", "log-api", "daprd", "audit"];
        assert_eq!(containers.map(|name| ignore.ignores(name)), [true, true, true, false, false, false]);
    }

    #[test]
    fn a_list_reads_the_same_however_it_is_typed() {
        for text in ["nginx,log-*", " Nginx, log-* ,", "nginx log-*", r#"["nginx", "log-*"]"#, "- nginx\n- log-*\n"] {
            assert_eq!(list(text).to_string(), "nginx,log-*", "{text}");
        }
        assert!(["", "none", "Off"].iter().all(|text| list(text).is_empty()));
        assert_eq!(list("a,-b").to_string(), "a,-b");
    }

    #[test]
    fn what_can_be_no_containers_name_is_refused() {
        for text in ["a/b", "*-proxy", "container=nginx", "$(HOME)", "--a", &"a".repeat(64), &"a,".repeat(65)] {
            assert!(text.parse::<Ignore>().is_err(), "{text}");
        }
    }
}
