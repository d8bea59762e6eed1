//! What a pod's commands, environment and ports give away: a need to be PID 1, and the ports that it may take.
//!
//! Both are read in one pass, since an environment may be most of a pod and too large for the processor's caches.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde_json::{Map, Value};

use crate::Skip;
use crate::pod::{PROBES, Pod, any_text, items, variables};

const INIT_SYSTEMS: [&str; 7] = [
    "/init",
    "/sbin/init",
    "/usr/sbin/init",
    "/lib/systemd/systemd",
    "/usr/lib/systemd/systemd",
    "systemd",
    "s6-overlay-suexec",
];
/// These publishers build their images on s6-overlay.
const S6_PUBLISHERS: [&str; 2] = ["linuxserver/", "hotio/"];
const USES_S6: &str = "seems to use s6-overlay";
const USES_PROC_1: &str = "uses /proc/1";
const COMMAND_FIELDS: [&str; 6] = ["command", "args", "lifecycle", "livenessProbe", "readinessProbe", "startupProbe"];
const CANDIDATE_PORTS: u16 = 16;

pub struct Hints {
    pub needs_pid_1: Option<Skip>,
    /// The sidecar starts first, so it must keep off any port that the app may mean to take.
    pub free_port: u16,
}

impl Hints {
    pub fn read(pod: Pod<'_>, wanted_port: u16) -> Self {
        let mut needs_pid_1 = None;
        let mut ports = Ports::starting_at(wanted_port);
        for container in pod.containers() {
            let mut sign = sign_in_commands(container);
            ports.note_container(container);
            for (name, value) in variables(container) {
                sign = sign.or_else(|| sign_in_variable(name, value));
                ports.note_text(value);
            }
            if needs_pid_1.is_none()
                && let Some(sign) = sign
            {
                let container = container["name"].as_str().unwrap_or_default().to_owned();
                needs_pid_1 = Some(Skip::NeedsPid1 { container, sign });
            }
        }
        Self { needs_pid_1, free_port: ports.first_free().unwrap_or(wanted_port) }
    }
}

/// The ports that the sidecar could take, and those of them that the pod names.
struct Ports {
    candidates: RangeInclusive<u16>,
    /// Each candidate starts with one of these, and a search for them is much faster than splitting every text.
    hundreds: Vec<String>,
    named: BTreeSet<u16>,
}

impl Ports {
    fn starting_at(wanted: u16) -> Self {
        let last = wanted.saturating_add(CANDIDATE_PORTS);
        let hundreds = (wanted / 100..=last / 100).map(|hundred| hundred.to_string()).collect();
        Self { candidates: wanted..=last, hundreds, named: BTreeSet::new() }
    }

    fn note_container(&mut self, container: &Value) {
        for declared in items(&container["ports"]) {
            self.note(declared["containerPort"].as_u64());
        }
        for handler in PROBES.iter().filter_map(|probe| container[probe].as_object()).flat_map(Map::values) {
            self.note(handler["port"].as_u64());
        }
        for word in items(&container["command"]).iter().chain(items(&container["args"])).filter_map(Value::as_str) {
            self.note_text(word);
        }
    }

    fn note_text(&mut self, text: &str) {
        if self.hundreds.iter().any(|digits| text.contains(digits)) {
            for word in text.split(|c: char| !c.is_ascii_alphanumeric()) {
                self.note(word.parse().ok());
            }
        }
    }

    fn note(&mut self, number: Option<u64>) {
        if let Some(port) = number.and_then(|number| u16::try_from(number).ok())
            && self.candidates.contains(&port)
        {
            self.named.insert(port);
        }
    }

    fn first_free(mut self) -> Option<u16> {
        self.candidates.find(|port| !self.named.contains(port))
    }
}

fn uses_proc_1(text: &str) -> bool {
    text.contains("/proc/1/")
}

fn sign_in_variable(name: &str, value: &str) -> Option<&'static str> {
    if name.starts_with("S6_") {
        Some(USES_S6)
    } else if uses_proc_1(value) {
        Some(USES_PROC_1)
    } else {
        None
    }
}

fn sign_in_commands(container: &Value) -> Option<&'static str> {
    let image = container["image"].as_str().unwrap_or_default();
    let is_s6_image =
        S6_PUBLISHERS.iter().any(|name| image.match_indices(name).any(|(at, _)| at == 0 || image[..at].ends_with('/')));
    let commands = || COMMAND_FIELDS.iter().filter_map(|&field| container.get(field));
    let program = container["command"][0].as_str().or(container["args"][0].as_str());

    if program.is_some_and(|program| INIT_SYSTEMS.contains(&program)) {
        Some("runs an init system")
    } else if is_s6_image && program.is_none() {
        Some(USES_S6)
    } else if commands().any(|field| any_text(field, &uses_proc_1)) {
        Some(USES_PROC_1)
    } else if commands().any(any_command_signals_pid_1) {
        Some("sends a signal to PID 1")
    } else {
        None
    }
}

/// Looks at each list of words as one command line, since `["kill", "1"]` and `["sh", "-c", "kill 1"]` mean the same.
fn any_command_signals_pid_1(field: &Value) -> bool {
    match field {
        Value::Object(members) => members.values().any(any_command_signals_pid_1),
        Value::Array(words) if any_text(field, &|word| word.contains("kill")) => {
            let line = words.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ");
            line.split([';', '&', '|', '\n', ')']).any(signals_pid_1)
        }
        _ => false,
    }
}

fn signals_pid_1(command: &str) -> bool {
    let words = command.split_whitespace().map(|word| word.trim_matches(['"', '\'', '(']));
    let arguments: Vec<_> = words.skip_while(|&word| word != "kill" && !word.ends_with("/kill")).collect();
    // After -s or -n, a 1 is the signal.
    arguments.windows(2).any(|pair| pair[1] == "1" && !["-s", "-n"].contains(&pair[0]))
}
