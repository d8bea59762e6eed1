//! Chooses the events that JFR records for a kind. Naming only these keeps the app's environment out of the file.

use std::time::Duration;

use podspy_api::{Kind, Settings};

pub const EXECUTION_SAMPLE: &str = "jdk.ExecutionSample";
pub const NATIVE_SAMPLE: &str = "jdk.NativeMethodSample";
pub const GARBAGE_COLLECTION: &str = "jdk.GarbageCollection";
pub const ALLOCATION_SAMPLE: &str = "jdk.ObjectAllocationSample";
pub const ALLOCATION_IN_NEW_TLAB: &str = "jdk.ObjectAllocationInNewTLAB";
pub const ALLOCATION_OUTSIDE_TLAB: &str = "jdk.ObjectAllocationOutsideTLAB";
pub const MONITOR_ENTER: &str = "jdk.JavaMonitorEnter";
pub const THREAD_PARK: &str = "jdk.ThreadPark";
/// JFR adds this by itself when its buffers overflow.
pub const DATA_LOSS: &str = "jdk.DataLoss";

const FIRST_WITH_ALLOCATION_SAMPLES: u32 = 16;
const ALLOCATION_SAMPLES: &str = "300/s";
const MIN_WAIT: &str = "1ms";
/// JFR's buffers hold 10 MB, and it keeps each distinct stack until it stops. So a capture is taken in parts.
pub const PART: Duration = Duration::from_secs(30);
const PART_WITHOUT_RATE_LIMIT: Duration = Duration::from_secs(10);

pub struct Event {
    pub name: &'static str,
    /// The setting that limits how many are recorded, and its value.
    limit: Option<(&'static str, String)>,
}

pub struct Events {
    pub events: Vec<Event>,
    pub part: Duration,
}

impl Events {
    pub fn of(settings: &Settings, release: u32) -> Self {
        let limited = |name, key, value: &str| Event { name, limit: Some((key, value.to_owned())) };
        let every = |name| Event { name, limit: None };
        let (events, part) = match settings.kind {
            Kind::Allocs if release >= FIRST_WITH_ALLOCATION_SAMPLES => {
                (vec![limited(ALLOCATION_SAMPLE, "throttle", ALLOCATION_SAMPLES)], PART)
            }
            Kind::Allocs => {
                (vec![every(ALLOCATION_IN_NEW_TLAB), every(ALLOCATION_OUTSIDE_TLAB)], PART_WITHOUT_RATE_LIMIT)
            }
            Kind::Mutex => {
                let events = [MONITOR_ENTER, THREAD_PARK].map(|name| limited(name, "threshold", MIN_WAIT));
                (events.into(), PART_WITHOUT_RATE_LIMIT)
            }
            _ => {
                // JFR's periods are whole milliseconds.
                let period = format!("{}ms", (1000 / settings.rate().max(1)).max(1));
                let [java, native] = [EXECUTION_SAMPLE, NATIVE_SAMPLE].map(|name| limited(name, "period", &period));
                (vec![java, native, every(GARBAGE_COLLECTION)], PART)
            }
        };
        Self { events, part }
    }

    /// Takes over the limits of the app's own recordings, from the reply to `JFR.check verbose=true`.
    ///
    /// JFR applies the finest limit to all recordings, so a finer one of ours would change the app's figures.
    pub fn yield_to(&mut self, listing: &str) {
        let lines: Vec<_> = listing.lines().collect();
        for Event { name, limit } in &mut self.events {
            let Some((key, value)) = limit else { continue };
            let heading = format!("({name})");
            let lists = lines.windows(2).filter(|pair| pair[0].ends_with(&heading)).map(|pair| pair[1]);
            let theirs = lists.filter(|list| list.contains("enabled=true")).filter_map(|list| {
                let found = list.split(['[', ',', ']']).find_map(|it| it.strip_prefix(*key)?.strip_prefix('='))?;
                let found = found.replace(' ', "");
                let is_plain = found.len() <= 16 && found.chars().all(|c| c.is_ascii_alphanumeric() || c == '/');
                (is_plain && found.starts_with(|c: char| c.is_ascii_digit())).then_some(found)
            });
            if let Some(finest) = theirs.min_by_key(|value| parse_duration(value)) {
                *value = finest;
            }
        }
    }

    /// The period or the threshold of an event.
    pub fn interval(&self, name: &str) -> Option<Duration> {
        parse_duration(&self.events.iter().find(|event| event.name == name)?.limit.as_ref()?.1)
    }

    pub fn has(&self, name: &str) -> bool {
        self.events.iter().any(|event| event.name == name)
    }

    /// The settings as arguments of `JFR.start`, which takes them since Java 17.
    pub fn as_arguments(&self) -> String {
        let of_event = |event: &Event| -> String {
            event.settings().map(|(key, value)| format!(" +{}#{key}={value}", event.name)).collect()
        };
        format!("settings=none{}", self.events.iter().map(of_event).collect::<String>())
    }

    pub fn as_file(&self) -> String {
        let mut text = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<configuration version=\"2.0\">\n");
        for event in &self.events {
            text += &format!("<event name=\"{}\">", event.name);
            for (key, value) in event.settings() {
                // The older releases want a space before a unit.
                let (number, unit) = split_unit(value);
                let gap = if number.is_empty() || unit.starts_with('/') { "" } else { " " };
                text += &format!("<setting name=\"{key}\">{number}{gap}{unit}</setting>");
            }
            text += "</event>\n";
        }
        text + "</configuration>\n"
    }
}

impl Event {
    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let has_choice_of_stack = ![EXECUTION_SAMPLE, NATIVE_SAMPLE, GARBAGE_COLLECTION].contains(&self.name);
        let limit = self.limit.as_ref().map(|(key, value)| (*key, value.as_str()));
        [Some(("enabled", "true")), has_choice_of_stack.then_some(("stackTrace", "true")), limit].into_iter().flatten()
    }
}

fn split_unit(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = split_unit(text);
    let number = u64::from(number.parse::<u32>().ok()?);
    match unit {
        "ns" => Some(Duration::from_nanos(number)),
        "us" => Some(Duration::from_micros(number)),
        "ms" => Some(Duration::from_millis(number)),
        "s" => Some(Duration::from_secs(number)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beside_the_apps_recordings_the_finest_of_their_periods_is_taken() {
        let sampling = |settings: &str| format!(" Method Profiling Sample (jdk.ExecutionSample)\n   [{settings}]\n");
        let period = |listing: String| {
            let mut events = Events::of(&Settings::default(), 25);
            events.yield_to(&listing);
            events.interval(EXECUTION_SAMPLE).unwrap().as_millis()
        };
        assert_eq!(period(sampling("period=20 ms,enabled=true")), 20);
        assert_eq!(period(sampling("enabled=true,period=20 ms") + &sampling("period=9 ms,enabled=true")), 9);
        assert_eq!(period(sampling("period=20 ms,enabled=false")), 10);
        assert_eq!(period(sampling("period=1ms filename=/x,enabled=true")), 10);
    }
}
