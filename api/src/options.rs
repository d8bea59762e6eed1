//! The values of the annotations that tune the sidecar, on a pod or its namespace.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::quantity::Quantity;
use crate::settings::parse_number;
use crate::text::{choose, parse_switch, quote, split_list, tidy};
use crate::{Problem, keys};

/// With less, the sidecar's processes cannot keep themselves below the limit.
pub const MIN_MEMORY: Quantity = Quantity::whole(48 << 20);
#[doc(hidden)]
pub use self::MIN_MEMORY as LEAST_MEMORY;
/// With less, the sidecar starts and stops so slowly that it holds up its pod.
pub const MIN_CPU: Quantity = Quantity { millis: 20 };
#[doc(hidden)]
pub use self::MIN_CPU as LEAST_CPU;

/// Checks the value of one of these annotations. Any other key passes.
pub fn check(key: &str, value: &str) -> Result<(), Problem> {
    match key {
        keys::HISTORY => crate::history::History::parse(value).map(drop),
        keys::WHEN => value.parse::<crate::rules::Rules>().map(drop),
        keys::FORCE | keys::PTRACE | keys::EXPOSE | keys::PERF | keys::ATTACH => parse_switch(key, value).map(drop),
        keys::PORT => parse_port(value).map(drop),
        keys::RESOURCES => value.parse::<Resources>().map(drop),
        keys::PPROF => value.parse::<PprofLocation>().map(drop),
        keys::PPROF_SECRET => parse_secret_name(value).map(drop),
        keys::IGNORE => value.parse::<crate::ignore::Ignore>().map(drop),
        keys::PRELOAD => value.parse::<crate::preload::Preload>().map(drop),
        keys::USER => value.parse::<crate::user::User>().map(drop),
        _ => Ok(()),
    }
}

/// The sidecar may not bind a privileged port.
pub fn parse_port(text: &str) -> Result<u16, Problem> {
    Ok(parse_number("the sidecar's port", tidy(text), 1024..=65535)? as u16)
}

/// The text is not repeated in the error, as it may be the password itself.
pub fn parse_secret_name(text: &str) -> Result<&str, Problem> {
    let name = tidy(text);
    let is_word = |word: &str| {
        let is_plain = word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        is_plain && !word.is_empty() && !word.starts_with('-') && !word.ends_with('-')
    };
    if name.len() <= 253 && name.split('.').all(is_word) {
        return Ok(name);
    }
    Err(Problem::bad_setting(
        "this is not the name of a Secret. Name one of the pod's namespace that has the keys username and password, or \
         token.",
    ))
}

/// Whether an address has a user or a password before its host, or a query, which may hold a token.
pub fn has_credentials(address: &str) -> bool {
    address.contains(['@', '?'])
}

/// Where a Go process serves pprof: `6060`, or `8080/internal` for `/internal/debug/pprof/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PprofLocation {
    pub port: u16,
    /// What comes before `/debug/pprof`: empty, or a path with no slash at its end.
    pub prefix: String,
}

impl FromStr for PprofLocation {
    type Err = Problem;

    /// Also takes the address as it stands in a program or a browser, if its host is the pod itself.
    fn from_str(text: &str) -> Result<Self, Problem> {
        if has_credentials(text) {
            return Err(Problem::bad_setting(format!(
                "a password does not belong in pprof's address, which many can read, and neither does a query. Give the \
                 port and the path alone, and the password in a Secret that {} names, or with the plugin's --pprof-user.",
                keys::PPROF_SECRET
            )));
        }
        // The port itself tells whether it speaks TLS.
        let address = tidy(text).trim_start_matches("http://").trim_start_matches("https://");
        let (authority, path) = address.split_at(address.find('/').unwrap_or(address.len()));
        let (host, port) = authority.rsplit_once(':').unwrap_or(("", authority));
        let is_own_host = matches!(host, "" | "localhost" | "127.0.0.1" | "0.0.0.0" | "[::1]" | "[::]");
        let is_plain_path =
            path.len() <= 200 && path.bytes().all(|b| b.is_ascii_alphanumeric() || b"/-._~".contains(&b));
        match port.parse() {
            Ok(port) if port > 0 && is_own_host && is_plain_path => {
                let prefix = path.trim_end_matches('/').trim_end_matches("/debug/pprof");
                Ok(Self { port, prefix: prefix.to_owned() })
            }
            _ => Err(Problem::bad_setting(format!(
                "{} is not a port of this pod. Write 6060, or 8080/internal for /internal/debug/pprof/ on port 8080.",
                quote(text)
            ))),
        }
    }
}

impl fmt::Display for PprofLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.port, self.prefix)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amounts {
    pub request: Option<Quantity>,
    pub limit: Option<Quantity>,
}

/// The sidecar's CPU and memory, where they differ from the defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub cpu: Amounts,
    pub memory: Amounts,
}

impl Resources {
    const KEYS: [&str; 6] = ["cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"];

    fn set(&mut self, key: &str, value: &str) -> Result<(), Problem> {
        let key = choose("resource", key, &Self::KEYS, |key| key)?;
        let (amounts, min) =
            if key.ends_with("cpu") { (&mut self.cpu, MIN_CPU) } else { (&mut self.memory, MIN_MEMORY) };
        let quantity: Quantity = value.parse()?;
        if key.starts_with("requests") {
            amounts.request = Some(quantity);
        } else if quantity < min {
            return Err(Problem::bad_setting(format!("{key}={} is too little. Give at least {min}.", quote(value))));
        } else {
            amounts.limit = Some(quantity);
        }
        match *amounts {
            Amounts { request: Some(request), limit: Some(limit) } if request > limit => {
                Err(Problem::bad_setting(format!("the request {request} is above the limit {limit}. Lower it.")))
            }
            _ => Ok(()),
        }
    }

    fn set_json(&mut self, key: &str, value: &Value) -> Result<(), Problem> {
        match value {
            Value::Object(members) => members
                .iter()
                .try_for_each(|(name, value)| self.set_json(format!("{key}.{name}").trim_start_matches('.'), value)),
            Value::Null => Ok(()),
            other => self.set(key, &other.to_string()),
        }
    }
}

/// `cpu=1,memory=256Mi` (limits), `requests.cpu=50m`, or a container's `resources` as JSON.
impl FromStr for Resources {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let malformed =
            || Problem::bad_setting(format!("{} is not a list of resources. Write cpu=1,memory=256Mi.", quote(text)));
        let mut resources = Self::default();
        if tidy(text).starts_with('{') {
            resources.set_json("", &serde_json::from_str(tidy(text)).map_err(|_| malformed())?)?;
        } else {
            split_list(text).try_for_each(|(key, value)| resources.set(key.ok_or_else(malformed)?, value))?;
        }
        Ok(resources)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pprof_address_may_be_pasted_whole() {
        for text in ["8080/internal", ":8080/internal/", "https://localhost:8080/internal/debug/pprof/"] {
            assert_eq!(text.parse(), Ok(PprofLocation { port: 8080, prefix: "/internal".into() }), "{text}");
        }
    }

    #[test]
    fn a_pprof_address_cannot_leave_the_pod_or_its_path() {
        for text in ["example.test:80", "https://example.test:443", "0", "70000", "80/a b", "80/a?x", "80/$(HOME)"] {
            assert!(text.parse::<PprofLocation>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_password_is_refused_and_not_repeated() {
        for (key, text) in [
            (keys::PPROF, "http://ann:sesame@localhost:6060"),
            (keys::PPROF, "8443/pprof?token=sesame"),
            (keys::PPROF_SECRET, "ann:sesame"),
        ] {
            let message = check(key, text).unwrap_err().message;
            assert!(message.contains("Secret") && !message.contains("sesame"), "{message}");
        }
        assert_eq!(parse_secret_name(" pprof-login.v2\n"), Ok("pprof-login.v2"));
    }

    #[test]
    fn resources_read_the_same_as_a_list_and_as_json() {
        let list: Resources = "cpu=1, memory=256Mi, requests.cpu=50m".parse().unwrap();
        assert_eq!(list.memory, Amounts { request: None, limit: Some(Quantity::whole(256 << 20)) });
        assert_eq!(r#"{"limits":{"cpu":1,"memory":"256Mi"},"requests":{"cpu":"50m"}}"#.parse(), Ok(list));
    }

    #[test]
    fn resources_that_kubernetes_or_the_sidecar_could_not_use_are_refused() {
        let message = |text: &str| text.parse::<Resources>().unwrap_err().message;
        assert!(message("memory=256m").contains("at least 48Mi"));
        assert!(message("cpu=1,requests.cpu=2").contains("above the limit"));
        assert!(message("memroy=1Gi").contains("did you mean \"memory\""));
    }
}
