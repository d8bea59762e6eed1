//! A stand-in for Pyroscope's push API, with the default limits and the storage rules that its source has.
//!
//! Pyroscope accepts some pushes that it then keeps only in part, so a test asks what a query would show.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use podspy_profile::{LabelValue, Profile, pprof};
use serde_json::Value;

use crate::items;

const MAX_PROFILE_BYTES: u64 = 4 << 20;
const BURST_BYTES: f64 = (2 << 20) as f64;
const BYTES_A_SECOND: f64 = (4 << 20) as f64;
const MAX_SAMPLES: usize = 16_000;
const MAX_AGE: Duration = Duration::from_secs(3600);

pub type Labels = BTreeMap<String, String>;
/// One column of a profile: a value for each stack.
type Stacks = BTreeMap<String, i64>;
/// A status and its cause.
type Refusal = (u16, &'static str);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// It takes allocations for totals since the start, unless the label `__delta__` is `false`.
    V1,
    /// It stores what it is given.
    V2,
}

#[derive(Clone)]
pub struct Push {
    /// The request's first line and its headers.
    pub head: String,
    pub profile: Vec<u8>,
}

pub struct StandIn {
    pub url: String,
    state: Arc<Mutex<State>>,
}

struct State {
    storage: Storage,
    /// What is left of the burst, and when that was so.
    allowance: (f64, Instant),
    pushes: Vec<Push>,
    refusals: Vec<&'static str>,
    /// Each series' totals, by the millisecond at which their profiles began.
    series: BTreeMap<Labels, BTreeMap<i64, i64>>,
    previous: BTreeMap<Labels, Stacks>,
}

impl StandIn {
    pub fn start(address: &str, storage: Storage) -> Self {
        let listener = TcpListener::bind((address, 0)).expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let state = Arc::new(Mutex::new(State {
            storage,
            allowance: (BURST_BYTES, Instant::now()),
            pushes: Vec::new(),
            refusals: Vec::new(),
            series: BTreeMap::new(),
            previous: BTreeMap::new(),
        }));
        let shared = state.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // A collector that is killed leaves its request unfinished.
                let _ = serve(stream, &shared);
            }
        });
        Self { url, state }
    }

    /// The sum over all time of the series that have these labels. `__type__` is the name of the column.
    pub fn total(&self, wanted: &[(&str, &str)]) -> i64 {
        let matches =
            |labels: &Labels| wanted.iter().all(|&(key, value)| labels.get(key).is_some_and(|it| it == value));
        self.state().series.iter().filter(|(labels, _)| matches(labels)).flat_map(|(_, totals)| totals.values()).sum()
    }

    pub fn series(&self) -> Vec<Labels> {
        self.state().series.keys().cloned().collect()
    }

    /// Every push so far, accepted or not.
    pub fn pushes(&self) -> Vec<Push> {
        self.state().pushes.clone()
    }

    /// The cause of each refusal so far.
    pub fn refusals(&self) -> Vec<&'static str> {
        self.state().refusals.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a server that has not failed")
    }
}

fn serve(stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let body = serde_json::from_slice(&body)?;
    let mut state = state.lock().expect("a test that has not failed");
    let outcome = state.take(&head, &body).inspect_err(|&(_, cause)| state.refusals.push(cause));
    let (status, text) = outcome.err().unwrap_or((200, "{}"));
    write!(stream.get_mut(), "HTTP/1.1 {status} \r\ncontent-length: {}\r\nconnection: close\r\n\r\n{text}", text.len())
}

impl State {
    fn take(&mut self, head: &str, body: &Value) -> Result<(), Refusal> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for series in items(&body["series"]) {
            let labels = items(&series["labels"]).iter().map(|it| (text(&it["name"]), text(&it["value"]))).collect();
            for sample in items(&series["samples"]) {
                let packed = BASE64_STANDARD.decode(text(&sample["rawProfile"])).map_err(|_| (400, "not base64"))?;
                self.pushes.push(Push { head: head.to_owned(), profile: packed.clone() });
                let profile = self.admit(packed)?;
                self.store(&labels, &profile);
            }
        }
        Ok(())
    }

    /// The distributor's checks, in its order.
    fn admit(&mut self, packed: Vec<u8>) -> Result<Profile, Refusal> {
        // Gzip ends with the unpacked size, which is what the rate limit is charged.
        let bytes = f64::from(packed.last_chunk().map_or(0, |&size| u32::from_le_bytes(size)));
        let profile = pprof::read(packed, MAX_PROFILE_BYTES).map_err(|_| (400, "malformed, or over 4 MiB"))?;
        let (left, at) = self.allowance;
        let left = BURST_BYTES.min(left + at.elapsed().as_secs_f64() * BYTES_A_SECOND);
        if bytes > left {
            return Err((429, "push rate limit exceeded"));
        }
        self.allowance = (left - bytes, Instant::now());
        let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(profile.start_unix_nanos.unsigned_abs());
        if start.elapsed().is_ok_and(|age| age > MAX_AGE) {
            return Err((400, "outside of the ingestion window"));
        }
        if profile.samples().len() > MAX_SAMPLES {
            return Err((400, "too many samples"));
        }
        Ok(profile)
    }

    fn store(&mut self, labels: &Labels, profile: &Profile) {
        for (mut labels, stacks) in split_into_series(labels, profile) {
            let is_marked = labels.remove("__delta__").is_some_and(|value| value == "false");
            let is_allocation = labels["__name__"] == "memory" && labels["__type__"].starts_with("alloc_");
            let total = if self.storage == Storage::V1 && is_allocation && !is_marked {
                let previous = self.previous.insert(labels.clone(), stacks.clone());
                previous.map_or(0, |previous| increase(&previous, &stacks))
            } else {
                stacks.values().sum()
            };
            if total > 0 {
                // A second profile of a series in one millisecond is taken for a replica's copy of the first.
                self.series.entry(labels).or_default().entry(profile.start_unix_nanos / 1_000_000).or_insert(total);
            }
        }
    }
}

/// Each column is a series, and so is each set of samples' text labels. A sample with any negative value is dropped.
fn split_into_series(pushed: &Labels, profile: &Profile) -> BTreeMap<Labels, Stacks> {
    let mut series = BTreeMap::<Labels, Stacks>::new();
    for sample in profile.samples().filter(|sample| sample.values.iter().all(|&value| value >= 0)) {
        let mut labels = pushed.clone();
        for label in profile.labels(sample.labels) {
            if let LabelValue::Text(value) = label.value {
                labels.entry(profile.string(label.key).to_owned()).or_insert_with(|| profile.string(value).to_owned());
            }
        }
        let names: Vec<_> = profile.walk(sample.stack).map(|frame| profile.string(profile.frame(frame).name)).collect();
        for (column, value) in profile.sample_types().iter().zip(sample.values) {
            labels.insert("__type__".to_owned(), column.name.clone());
            *series.entry(labels.clone()).or_default().entry(names.join(";")).or_default() += value;
        }
    }
    series
}

/// A stack that has gone down is taken for a restart, which costs the whole profile.
fn increase(previous: &Stacks, current: &Stacks) -> i64 {
    let changes: Vec<_> = current.iter().map(|(stack, value)| value - previous.get(stack).unwrap_or(&0)).collect();
    if changes.iter().any(|&change| change < 0) { 0 } else { changes.iter().sum() }
}
