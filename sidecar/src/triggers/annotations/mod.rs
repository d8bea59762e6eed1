//! Follows the pod's annotations: starts the captures that they ask for, and passes their settings on.

mod seen;

use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use podspy_api::history::History as HistorySettings;
use podspy_api::ignore::Ignore;
use podspy_api::rules::Rules;
use podspy_api::text::one_line;
use podspy_api::{Problem, Trigger, downward, keys, layout};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use self::seen::NewRequest;
pub use self::seen::Seen;
use super::rules::{LOOK_BACK, Rulebook};
use crate::base::new_capture_id;
use crate::capture::Captures;
use crate::history::History;
use crate::sources::asked::Connections;
use crate::store::{self, Registry};

const POLL_GAP: Duration = Duration::from_secs(1);
const MAX_AUTHOR_CHARACTERS: usize = 256;
const MAX_REJECTED_CHARACTERS: usize = 256;

/// Holds each part that an annotation can start or configure.
pub struct Watcher {
    pub captures: Arc<Captures>,
    pub registry: Arc<Registry>,
    pub history: Arc<History>,
    pub rules: Arc<Rulebook>,
    pub connections: Arc<Connections>,
}

impl Watcher {
    /// Runs for ever. `dir` is the downward API's volume.
    pub async fn run(self, dir: PathBuf) {
        // A node runs out of inotify instances sooner than one would think.
        let mut events =
            subscribe(&dir).inspect_err(|error| tracing::info!("polling {} for annotations: {error}", dir.display()));
        let mut seen: Seen = self.registry.store.state(store::TRIGGERS).unwrap_or_default();
        loop {
            if let Ok(file) = std::fs::read(dir.join(layout::ANNOTATIONS_FILE)) {
                let file = String::from_utf8_lossy(&file);
                let annotations = downward::parse(&file);
                let value = |key: &str| annotations.get(key).map(String::as_str);
                self.connections.annotate(value(keys::PPROF));
                // The workers read this annotation themselves, and have no log.
                setting(keys::IGNORE, value(keys::IGNORE), layout::ENV_IGNORE, str::parse::<Ignore>);
                self.configure(value(keys::WHEN), value(keys::HISTORY));
                self.start_new(&mut seen, value(keys::REQUESTS), value(keys::CAPTURE));
            }
            let has_waited = match &mut events {
                Ok(events) => events.read(&mut [0; 4096]).await.is_ok(),
                Err(_) => false,
            };
            if !has_waited {
                tokio::time::sleep(POLL_GAP).await;
            }
        }
    }

    fn configure(&self, when: Option<&str>, history: Option<&str>) {
        let Setting { value, rejected: rejected_rules } = setting(keys::WHEN, when, layout::ENV_WHEN, Rules::from_str);
        let rules = value.unwrap_or_default();
        let Setting { value, rejected } = setting(keys::HISTORY, history, layout::ENV_HISTORY, HistorySettings::parse);
        let mut history = value.flatten();
        // After an exit there is nothing to capture but the past.
        if rules.has_exit() {
            let history = history.get_or_insert(HistorySettings::of_length(LOOK_BACK));
            history.seconds = history.seconds.max(LOOK_BACK.as_secs());
        }
        self.history.configure(history, rejected.map(|(_, problem)| problem));
        self.rules.configure(rules, rejected_rules);
    }

    /// Each request has its record before it counts as seen, so a crash loses none, and repeats none that has an id.
    fn start_new(&self, seen: &mut Seen, requests: Option<&str>, raw: Option<&str>) {
        let before = seen.clone();
        for NewRequest { id, by, settings } in seen.advance(requests, raw) {
            let id = id.unwrap_or_else(new_capture_id);
            if self.registry.get(id).is_none() {
                let trigger = Trigger::Annotation { by: by.map(|name| one_line(&name, MAX_AUTHOR_CHARACTERS)) };
                self.captures.start_or_record(id, settings.parse(), trigger);
            }
        }
        if *seen != before {
            self.registry.store.save_state(store::TRIGGERS, seen);
        }
    }
}

/// The kubelet renames a new `..data` link into place, so it is the folder that changes and not the file.
fn subscribe(dir: &Path) -> io::Result<Receiver> {
    let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
    inotify::add_watch(&events, dir, WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE)?;
    // It is no pipe, but it is read like one.
    Receiver::from_owned_fd_unchecked(events)
}

struct Setting<T> {
    value: Option<T>,
    /// The text of a value that was passed over, with the reason. One gets here only while the webhook is away.
    rejected: Option<(String, Problem)>,
}

/// The pod's own value, or else its namespace's.
fn setting<T>(key: &str, own: Option<&str>, variable: &str, parse: fn(&str) -> Result<T, Problem>) -> Setting<T> {
    let inherited = std::env::var(variable).ok();
    let mut rejected = None;
    for text in own.into_iter().chain(inherited.as_deref()) {
        match parse(text) {
            Ok(value) => return Setting { value: Some(value), rejected },
            Err(cause) => {
                tracing::warn!("ignoring {key}: {cause}");
                let problem = Problem::new(cause.code, format!("all of {key} is ignored: {cause}"));
                rejected.get_or_insert((one_line(text, MAX_REJECTED_CHARACTERS), problem));
            }
        }
    }
    Setting { value: None, rejected }
}
