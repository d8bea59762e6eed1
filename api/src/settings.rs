//! What to capture. One vocabulary serves the annotation, the query string and the JSON body.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub use crate::engine::Engine;
pub use crate::kind::Kind;
use crate::kind::Shape;
use crate::text::{choose, closest, enumerate, parse_switch, quote, split_list, tidy, unknown, without_digit_grouping};
use crate::{Problem, Runtime};

pub const DEFAULT_DURATION: Duration = Duration::from_secs(30);
pub(crate) const DURATIONS: RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);
const DEFAULT_RATE: u32 = 99;
/// Memory grows in bursts, so it is sampled often. That is cheap, as a sample that finds no growth reads no stack.
const DEFAULT_GROWTH_RATE: u32 = 997;
pub const RATES: RangeInclusive<u32> = 1..=1000;
pub const KEYS: [&str; 12] =
    ["duration", "seconds", "last", "until", "kind", "rate", "container", "pid", "debug", "gc", "engine", "attach"];

/// Checked settings. Parse them, or build them with [`Settings::from_pairs`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Settings {
    #[serde(default)]
    pub kind: Kind,
    /// The duration. A snapshot needs none; given one, Go's kinds and `retained` show the change over that time.
    /// `last` needs none either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    /// How many seconds of the past to take from history. For a snapshot, how long ago.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<f64>,
    /// How many seconds ago the span from history ends. Without it, the span ends now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<f64>,
    /// Samples a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Asks Go for a text dump.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debug: Option<u8>,
    /// Asks Go to collect garbage before a heap profile.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gc: bool,
    #[serde(default)]
    pub engine: Engine,
    /// Allows attaching to Node.js and the JVM, at a cost to the app. If it is not given, `podspy/attach` decides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attach: Option<bool>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            kind: Kind::Cpu,
            seconds: Some(DEFAULT_DURATION.as_secs_f64()),
            last: None,
            until: None,
            rate: None,
            container: None,
            pid: None,
            debug: None,
            gc: false,
            engine: Engine::Auto,
            attach: None,
        }
    }
}

impl Settings {
    pub fn from_pairs<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Result<Self, Problem> {
        let mut settings = Self { seconds: None, ..Self::default() };
        let mut given = Vec::new();
        for (key, value) in pairs {
            let key = match choose("setting", key.as_ref(), &KEYS, |key| key)? {
                "seconds" => "duration",
                key => key,
            };
            let before = settings.clone();
            settings.set(key, tidy(value.as_ref()))?;
            if given.contains(&key) && settings != before {
                return Err(Problem::bad_setting(format!("{key} is given twice, with different values. Keep one.")));
            }
            given.push(key);
        }
        if !settings.kind.is_snapshot() && settings.last.is_none() {
            settings.seconds.get_or_insert(DEFAULT_DURATION.as_secs_f64());
        }
        match settings.clash() {
            Some(clash) => Err(Problem::bad_setting(clash)),
            None => Ok(settings),
        }
    }

    /// The members of a JSON object as pairs. Numbers may come as text, and `null` means "not given".
    pub fn json_pairs(object: Map<String, Value>) -> impl Iterator<Item = (String, String)> {
        object.into_iter().filter_map(|(key, value)| match value {
            Value::Null => None,
            Value::String(text) => Some((key, text)),
            other => Some((key, other.to_string())),
        })
    }

    /// The annotation's form as pairs.
    pub fn text_pairs(text: &str) -> Result<Vec<(&str, &str)>, Problem> {
        if ["true", "now"].iter().any(|word| tidy(text).eq_ignore_ascii_case(word)) {
            return Ok(Vec::new());
        }
        split_list(text).map(|(key, value)| Ok((key.map_or_else(|| key_of_bare(value), Ok)?, value))).collect()
    }

    pub fn duration(&self) -> Option<Duration> {
        self.seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
    }

    pub fn rate(&self) -> u32 {
        self.rate.unwrap_or(if self.kind == Kind::Growth { DEFAULT_GROWTH_RATE } else { DEFAULT_RATE })
    }

    pub fn may_attach(&self) -> bool {
        self.attach == Some(true)
    }

    /// Whether the result is Go's own text or trace, which has no other format.
    pub fn is_opaque(&self) -> bool {
        self.opaque_extension().is_some()
    }

    /// The extension of such a result's file.
    pub fn opaque_extension(&self) -> Option<&'static str> {
        match self.kind.shape() {
            Shape::Trace => Some("trace"),
            Shape::Profile | Shape::Stacks => self.debug.map(|_| "txt"),
        }
    }

    /// The duration as Go is told it. Only its trace handler reads a fraction.
    /// Its CPU handler would take one for 30 s.
    pub fn go_seconds(&self) -> Option<f64> {
        self.seconds.map(|seconds| if self.kind == Kind::Trace { seconds } else { seconds.ceil() })
    }

    /// What the reader of one of Go's deltas must know.
    pub fn delta_note(&self) -> Option<String> {
        let seconds = self.seconds.filter(|_| self.kind.is_snapshot())?.ceil();
        Some(format!("Go gives only what changed in {seconds} s. For the whole, leave out the duration."))
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), Problem> {
        match key {
            "duration" => self.seconds = Some(parse_duration_in(key, value, DURATIONS)?.as_secs_f64()),
            "last" => self.last = Some(parse_duration_in(key, value, DURATIONS)?.as_secs_f64()),
            "until" => {
                let ago = parse_duration_in(key, value, Duration::ZERO..=*DURATIONS.end())?;
                self.until = (!ago.is_zero()).then_some(ago.as_secs_f64());
            }
            "kind" => self.kind = value.parse()?,
            "rate" => self.rate = Some(parse_number(key, value.to_lowercase().trim_end_matches("hz").trim(), RATES)?),
            "container" => self.container = Some(parse_container(value)?),
            "pid" => self.pid = Some(parse_number(key, value, 1..=1 << 22)?),
            "debug" => self.debug = Some(parse_number(key, value, 0..=2)? as u8).filter(|&level| level > 0),
            "gc" => self.gc = parse_switch(key, value)?,
            "engine" => self.engine = choose(key, value, &Engine::selectable(), Engine::name)?,
            "attach" => self.attach = Some(parse_switch(key, value)?),
            _ => return Err(unknown("setting", key, &KEYS)),
        }
        Ok(())
    }

    /// Says why two of the settings cannot go together, if any cannot.
    fn clash(&self) -> Option<String> {
        let Self { kind, engine, .. } = *self;
        let has_duration = self.seconds.is_some();
        if self.debug.is_some() {
            if !kind.is_snapshot() || kind == Kind::Retained {
                return Some(format!(
                    "debug asks for one of Go's text dumps, and kind={kind} has none. Try kind=goroutine,debug=2."
                ));
            }
            if engine == Engine::GoMemory {
                return Some(format!(
                    "only Go's pprof makes its text dumps, so debug cannot go with engine={engine}. Leave out debug, \
                     and read the result with format=text."
                ));
            }
            if has_duration {
                return Some(
                    "a text dump shows one instant, so debug cannot have a duration. Leave one of them out.".into(),
                );
            }
        }
        if let Some(clash) = self.until.and_then(|until| self.clash_with_until(until)) {
            return Some(clash);
        }
        if self.last.is_some() {
            if kind == Kind::Retained {
                return Some(
                    "history keeps no walks of the heap, so kind=retained cannot go with last. Leave out last to see \
                     what holds the memory now, or take kind=growth for the past."
                        .into(),
                );
            }
            if !Kind::IN_HISTORY.contains(&kind) {
                let kept = enumerate(Kind::IN_HISTORY, "and");
                return Some(format!("history holds {kept}, not {kind}. Leave out last, or take one of those."));
            }
            if self.container.is_some() || self.pid.is_some() || self.debug.is_some() || self.gc {
                return Some(
                    "history is of the whole pod as it was, so last cannot go with container, pid, debug or gc. \
                     Leave those out."
                        .into(),
                );
            }
            if self.may_attach() && !has_duration {
                return Some(
                    "history never attaches, so it holds nothing that attach would add. Leave out last, or attach."
                        .into(),
                );
            }
            if kind.is_snapshot() && has_duration {
                return Some(
                    "a snapshot from history shows one instant, so last cannot have a duration. Leave one of them out."
                        .into(),
                );
            }
        }
        if self.gc && kind != Kind::Heap {
            return Some(format!("gc applies to kind=heap, not kind={kind}. Leave it out."));
        }
        let kinds = engine.abilities().kinds;
        if engine != Engine::Auto && !kinds.contains(&kind) {
            return Some(format!(
                "engine={engine} can take {}, not {kind}. Leave engine out.",
                enumerate(kinds, "and")
            ));
        }
        None
    }

    fn clash_with_until(&self, until: f64) -> Option<String> {
        const EXAMPLE: &str = "last=5m,until=2m is from five to two minutes ago";
        match self.last {
            None => Some(format!("until ends a span from history, so it needs last: {EXAMPLE}.")),
            Some(_) if self.kind.is_snapshot() => Some(format!(
                "kind={} shows one instant, and last alone says how long ago. Leave out until.",
                self.kind
            )),
            Some(_) if self.seconds.is_some() => {
                Some("a span that ends before now cannot go on live. Leave out until, or the duration.".into())
            }
            Some(last) => (until >= last)
                .then(|| format!("until ({until}s) must be less than last ({last}s), as both count back: {EXAMPLE}.")),
        }
    }
}

impl Engine {
    /// Whether it can give what the settings ask for.
    pub fn can_take(self, settings: &Settings) -> bool {
        let abilities = self.abilities();
        abilities.kinds.contains(&settings.kind) && (settings.debug.is_none() || abilities.has_text_dumps)
    }

    /// Whether it can take the settings, and they name no other engine of its runtime.
    pub fn is_tried_for(self, settings: &Settings) -> bool {
        let is_passed_over = |runtime: Runtime| {
            settings.engine != self && [self, settings.engine].iter().all(|engine| runtime.engines().contains(engine))
        };
        self.can_take(settings) && !Runtime::ALL.into_iter().any(is_passed_over)
    }
}

/// The annotation's form: `kind=wall,duration=30s`. A duration or a kind needs no key.
impl FromStr for Settings {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Self::from_pairs(Self::text_pairs(text)?)
    }
}

/// The annotation's form, which parses back to the same settings.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kind={}", self.kind)?;
        let optional = [
            ("duration", self.seconds.map(|seconds| format!("{seconds}s"))),
            ("last", self.last.map(|seconds| format!("{seconds}s"))),
            ("until", self.until.map(|seconds| format!("{seconds}s"))),
            ("rate", self.rate.map(|rate| rate.to_string())),
            ("container", self.container.clone()),
            ("pid", self.pid.map(|pid| pid.to_string())),
            ("debug", self.debug.map(|level| level.to_string())),
            ("gc", self.gc.then(|| "true".to_owned())),
            ("engine", (self.engine != Engine::Auto).then(|| self.engine.to_string())),
            ("attach", self.attach.map(|attach| attach.to_string())),
        ];
        for (key, value) in optional {
            if let Some(value) = value {
                write!(f, ",{key}={value}")?;
            }
        }
        Ok(())
    }
}

fn key_of_bare(value: &str) -> Result<&'static str, Problem> {
    if value.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '.') {
        return Ok("duration");
    }
    match closest(value, &KEYS) {
        Some(key) if value.parse::<Kind>().is_err() => {
            Err(Problem::bad_setting(format!("{} has no value. Write {key}=VALUE.", quote(value))))
        }
        _ => Ok("kind"),
    }
}

/// Reads a duration of any length. The caller checks its range.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, Problem> {
    // Lower case, because to humantime "M" is a month.
    let plain = without_digit_grouping(text).to_lowercase();
    let parsed = match plain.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(&plain).ok(),
    };
    let Some(duration) = parsed else {
        let digits: String = text.chars().take_while(char::is_ascii_digit).take(4).collect();
        let unit = if text[digits.len()..].trim_start().starts_with(['m', 'M']) { 'm' } else { 's' };
        let hint = if digits.is_empty() { ".".to_owned() } else { format!(": did you mean \"{digits}{unit}\"?") };
        return Err(Problem::bad_setting(format!("{} is not a duration{hint} Write 30, 30s or 1m30s.", quote(text))));
    };
    Ok(duration)
}

/// Reads a duration, to the millisecond. `what` names it in a refusal.
pub(crate) fn parse_duration_in(what: &str, text: &str, range: RangeInclusive<Duration>) -> Result<Duration, Problem> {
    let duration = parse_duration(text)?;
    if !range.contains(&duration) {
        let [min, max] = [range.start(), range.end()].map(|&limit| humantime::format_duration(limit));
        return Err(Problem::bad_setting(format!("{what} {} is out of range. Use {min} to {max}.", quote(text))));
    }
    Ok(Duration::from_millis(duration.as_millis() as u64))
}

pub(crate) fn parse_number(what: &str, text: &str, range: RangeInclusive<u32>) -> Result<u32, Problem> {
    without_digit_grouping(text).parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (min, max) = range.into_inner();
        Problem::bad_setting(format!("{what} cannot be {}. Use a whole number from {min} to {max}.", quote(text)))
    })
}

fn parse_container(text: &str) -> Result<String, Problem> {
    if (1..=63).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
        return Ok(text.to_ascii_lowercase());
    }
    Err(Problem::bad_setting(format!("{} is not a container's name. Use one from the pod's spec.", quote(text))))
}
