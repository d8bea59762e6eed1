//! Which finished capture is sent next.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use podspy_api::{CaptureId, Record, State};
use tokio::time::{Instant, timeout_at};

use crate::base::config;
use crate::store::Registry;

/// A refused upload still counts against the pod's hourly bytes at the collector, so it is repeated ever more rarely.
const FIRST_HOLD: Duration = Duration::from_secs(5);
const MAX_HOLD: Duration = Duration::from_secs(3600);
const HOLD_GROWTH: u32 = 4;

struct Hold {
    length: Duration,
    until: Instant,
}

#[derive(Default)]
pub struct Queue {
    /// The captures that could not be sent in this round. They wait until every other has had its turn.
    tried: HashSet<CaptureId>,
    /// The captures that the collector has refused for what they are, as an older one refuses a newer kind.
    held: HashMap<CaptureId, Hold>,
}

impl Queue {
    /// Waits until a capture is to be sent.
    pub async fn next(&mut self, registry: &Registry) -> Record {
        self.held.retain(|&id, _| registry.get(id).is_some_and(|record| !record.archived));
        loop {
            let now = Instant::now();
            let next_release = self.held.values().map(|hold| hold.until).filter(|&until| until > now).min();
            let waiting = registry.wait_for(|| self.due(registry, now));
            let Some(release) = next_release else { return waiting.await };
            if let Ok(record) = timeout_at(release, waiting).await {
                return record;
            }
        }
    }

    fn due(&mut self, registry: &Registry, now: Instant) -> Option<Record> {
        let is_due = |record: &Record| {
            let is_held = self.held.get(&record.id).is_some_and(|hold| hold.until > now);
            record.state != State::Running && !record.archived && !is_held
        };
        registry.find(|record| is_due(record) && !self.tried.contains(&record.id)).or_else(|| {
            self.tried.clear();
            registry.find(is_due)
        })
    }

    pub fn move_to_back(&mut self, id: CaptureId) {
        self.tried.insert(id);
    }

    /// Leaves a capture out for a while, which is longer each time. Returns whether this is its first time.
    pub fn hold_back(&mut self, id: CaptureId, now: Instant) -> bool {
        let length = self.held.get(&id).map_or(FIRST_HOLD, |hold| (hold.length * HOLD_GROWTH).min(MAX_HOLD));
        self.held.insert(id, Hold { length, until: now + config::shortened(length) }).is_none()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use podspy_api::{Settings, Trigger};

    use super::*;
    use crate::store::Store;

    #[test]
    fn a_refused_capture_is_sent_ever_more_rarely_and_delays_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let registry = Registry::open(Store::new(folder.path(), 1 << 20));
        let [refused, other] = [1, 2].map(|number| {
            let now = Timestamp::now();
            let mut record = Record::begin(CaptureId::new(now, number), Settings::default(), Trigger::Http, now);
            record.finish(Ok(()), now);
            registry.insert(record.clone());
            record.id
        });
        let began = Instant::now();
        let mut queue = Queue::default();
        let mut sent = Vec::new();
        for second in 0..6000 {
            let now = began + Duration::from_secs(second);
            while let Some(Record { id, .. }) = queue.due(&registry, now) {
                sent.push((id, second));
                if id == refused {
                    queue.hold_back(id, now);
                } else {
                    registry.update(id, |record| record.archived = true);
                }
            }
        }
        assert_eq!(sent[..2], [(refused, 0), (other, 0)]);
        assert_eq!(sent[2..], [5, 25, 105, 425, 1705, 5305].map(|second| (refused, second)));
    }
}
