//! Follows the pod's annotations: starts the captures that they ask for, and passes their settings on.

mod downward;
mod seen;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use podspy_api::history::History;
use podspy_api::rules::Rules;
use podspy_api::text::one_line;
use podspy_api::{Problem, Trigger, keys, layout};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use self::seen::Asked;
pub use self::seen::Seen;
use crate::capture::Capturer;
use crate::{rules, store};

const POLL_GAP: Duration = Duration::from_secs(1);

pub async fn watch(dir: PathBuf, capturer: Arc<Capturer>) {
    // A node runs out of inotify instances sooner than one would think.
    let mut events =
        subscribe(&dir).inspect_err(|error| tracing::info!("polling {} for annotations: {error}", dir.display()));
    let mut seen: Seen = capturer.registry.store.state(store::TRIGGERS).unwrap_or_default();
    loop {
        if let Ok(file) = std::fs::read(dir.join(layout::ANNOTATIONS_FILE)) {
            act(&String::from_utf8_lossy(&file), &mut seen, &capturer);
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

/// The kubelet renames a new `..data` link into place, so it is the folder that changes and not the file.
fn subscribe(dir: &Path) -> io::Result<Receiver> {
    let events = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?;
    inotify::add_watch(&events, dir, WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE)?;
    // It is no pipe, but it is read like one.
    Receiver::from_owned_fd_unchecked(events)
}

fn act(file: &str, seen: &mut Seen, capturer: &Arc<Capturer>) {
    let annotations = downward::parse(file);
    let value = |key| annotations.get(key).map(String::as_str);
    capturer.endpoints.annotate(value(keys::PPROF));
    let rules = setting(keys::WHEN, value(keys::WHEN), layout::ENV_WHEN, str::parse::<Rules>).unwrap_or_default();
    let history = setting(keys::HISTORY, value(keys::HISTORY), layout::ENV_HISTORY, History::parse).flatten();
    let least = rules.has_exit().then(|| History::of_length(rules::LOOK_BACK));
    let lengthened = |own: History| History { seconds: own.seconds.max(least.map_or(0, |it| it.seconds)), ..own };
    capturer.history.configure(history.map(lengthened).or(least));
    capturer.rules.configure(rules);
    let before = seen.clone();
    let asked = seen.advance(value(keys::REQUESTS), value(keys::CAPTURE));
    // Each has its record before it counts as seen, so a crash in between loses none, and repeats none with an id.
    asked.into_iter().for_each(|asked| start(asked, capturer));
    if *seen != before {
        capturer.registry.store.save_state(store::TRIGGERS, seen);
    }
}

/// The pod's own, or else its namespace's. A bad one gets here only while the webhook is away.
fn setting<T>(key: &str, own: Option<&str>, variable: &str, parse: impl Fn(&str) -> Result<T, Problem>) -> Option<T> {
    let inherited = std::env::var(variable).ok();
    let mut values = own.into_iter().chain(inherited.as_deref());
    values.find_map(|value| parse(value).inspect_err(|problem| tracing::warn!("ignoring {key}: {problem}")).ok())
}

fn start(asked: Asked, capturer: &Arc<Capturer>) {
    let id = asked.id.unwrap_or_else(crate::new_capture_id);
    if capturer.registry.get(id).is_some() {
        return;
    }
    let trigger = Trigger::Annotation { by: asked.by.map(|name| one_line(&name, 256)) };
    capturer.start_or_record(id, asked.settings.parse(), trigger);
}
