//! Opens the inspector for a moment, and closes it again when the connection is dropped.
//!
//! If the worker dies first, the helper closes it. Until the helper is in the app, only the [`Marker`] says that the
//! inspector is podspy's, and [`Connection::close_abandoned`] closes it.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use podspy_api::Problem;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::internals::{Inspector, Internals};
use super::marker::Marker;
use super::opening::{
    Failure, SETTLING_TIME, find_open, inspector_failed, is_pending, lock_port, may_open, reachable, wait_until,
    wait_until_closed, wait_until_open,
};
use super::websocket::WebSocket;
use crate::lock::Lock;

const HELPER_SOURCE: &str = include_str!("helper.js");
const HELPER: &str = "globalThis[Symbol.for('podspy.1')]";

/// A cluster's workers queue for the port, and each may have a stall of seconds.
pub const MAX_QUEUE_WAIT: Duration = Duration::from_secs(60);
const MAX_ATTEMPTS: u32 = 3;
const CLEAN_UP_PATIENCE: Duration = Duration::from_secs(3);

/// What a capture has cost the app so far.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub longest_stall: Duration,
    pub total_stall: Duration,
    /// How often podspy opened the inspector, and for how long in all.
    pub openings: u32,
    pub open_time: Duration,
}

pub struct Connection<'a> {
    pub internals: &'a Internals<'a>,
    cost: &'a mut Cost,
    socket: WebSocket,
    /// When podspy found the inspector open, if it was podspy that opened it.
    opened_at: Option<Instant>,
    /// The capture that ends with this connection.
    pub ends: Option<u64>,
    patience: Duration,
    max_bytes: u64,
    last_id: u64,
    _lock: Option<Lock>,
}

/// The answer to `Runtime.evaluate`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evaluated {
    result: RemoteObject,
    exception_details: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct RemoteObject {
    #[serde(default)]
    value: String,
    #[serde(default)]
    description: String,
}

impl Evaluated {
    pub fn parameters(expression: &str) -> Value {
        json!({ "expression": expression, "includeCommandLineAPI": true, "silent": true, "returnByValue": true })
    }

    /// The string that the expression gave, or the first line of what it threw.
    pub fn text(self) -> Result<String, String> {
        match self.exception_details {
            None => Ok(self.result.value),
            Some(_) => Err(self.result.description.lines().next().unwrap_or("it threw").to_owned()),
        }
    }
}

impl<'a> Connection<'a> {
    /// `patience` is how long the main thread may take over each step.
    pub fn open(
        internals: &'a Internals<'a>,
        cost: &'a mut Cost,
        patience: Duration,
        max_bytes: u64,
    ) -> Result<Self, Failure> {
        let port = internals.inspector()?.port;
        let lock = if port == 0 { None } else { Some(lock_port(internals, port, MAX_QUEUE_WAIT)?) };
        let mut attempts = 1;
        let (address, socket, is_ours) = loop {
            match connect(internals, port, patience) {
                // An inspector that an earlier signal has opened a second time closes by itself.
                Err(Broken::Closed(_)) if attempts < MAX_ATTEMPTS => attempts += 1,
                Err(Broken::Closed(error)) => return Err(Failure::of_io(internals, &error)),
                Err(Broken::Failed(failure)) => return Err(failure),
                Ok(connected) => break connected,
            }
        };
        let opened_at = is_ours.then(Instant::now);
        let mut connection =
            Self { internals, cost, socket, opened_at, ends: None, patience, max_bytes, last_id: 1, _lock: lock };
        // `connect` has waited for the answer already.
        let text = connection.receive(1, SETTLING_TIME)?;
        if connection.account(&text)? {
            connection.opened_at.get_or_insert_with(Instant::now);
        }
        if is_ours && !address.ip().is_loopback() {
            return Err(connection.problem("its host name led beyond loopback, so podspy closed it at once").into());
        }
        Ok(connection)
    }

    /// Closes the inspector if the marker claims it. The marker stays for as long as a signal may still open it.
    pub fn close_abandoned(internals: &Internals<'_>) {
        let marker = Marker::of(internals.process);
        let Ok(Inspector { port, .. }) = internals.inspector() else { return marker.remove() };
        let Ok(_lock) = lock_port(internals, port, CLEAN_UP_PATIENCE) else { return };
        let deadline = Instant::now() + CLEAN_UP_PATIENCE;
        wait_until(SETTLING_TIME, || internals.inspector().map_or(true, |inspector| inspector.is_open));
        let Some((address, id)) = find_open(internals, deadline) else {
            if !may_open(internals) {
                marker.remove();
            }
            return;
        };
        if !marker.claims(&id, is_pending(internals)) {
            return marker.remove();
        }
        let script = format!("{HELPER_SOURCE}{HELPER}('enter', [{port}, true]);{}", closing_script(None, true));
        if let Ok(mut socket) = WebSocket::connect(reachable(address), &id, deadline)
            && socket.send_and_hang_up(&request(1, &script)).is_ok()
        {
            wait_until_closed(internals);
            release_marker(internals);
        }
    }

    /// Calls a method of the helper.
    pub fn call<T: DeserializeOwned>(&mut self, method: &str, arguments: &Value) -> Result<T, Failure> {
        self.call_with_source(method, &arguments.to_string())
    }

    /// Runs a script of one expression that gives a string, on the main thread. No frame of the helper is on its stack.
    pub fn evaluate(&mut self, script: &str) -> Result<String, Failure> {
        self.call_with_source("echo", &format!("[{}]", script.trim_end().trim_end_matches(';')))
    }

    fn call_with_source<T: DeserializeOwned>(&mut self, method: &str, arguments: &str) -> Result<T, Failure> {
        self.last_id += 1;
        let message = request(self.last_id, &calling_script(method, arguments, self.patience));
        self.socket.send(&message).map_err(|error| Failure::of_io(self.internals, &error))?;
        let text = self.receive(self.last_id, self.patience)?;
        self.account(&text)
    }

    /// Adds the stall in one of the helper's answers to the cost, and returns the result.
    fn account<T: DeserializeOwned>(&mut self, text: &str) -> Result<T, Failure> {
        let (millis, json) = text.split_once(' ').unwrap_or_default();
        let stall = millis.parse().ok().and_then(|millis: f64| Duration::try_from_secs_f64(millis / 1e3).ok());
        let stall = stall.unwrap_or_default().min(self.patience);
        self.cost.longest_stall = self.cost.longest_stall.max(stall);
        self.cost.total_stall += stall;
        Ok(self.parse(json)?)
    }

    fn receive(&mut self, id: u64, patience: Duration) -> Result<String, Failure> {
        #[derive(Deserialize)]
        struct Message {
            id: Option<u64>,
            result: Option<Evaluated>,
        }
        let internals = self.internals;
        let deadline = Instant::now() + patience;
        loop {
            let bytes =
                self.socket.receive(self.max_bytes, deadline).map_err(|error| Failure::of_io(internals, &error))?;
            let message: Message = self.parse(&String::from_utf8_lossy(&bytes))?;
            if message.id == Some(id) {
                let text = message.result.map_or_else(|| Err("it runs no scripts".to_owned()), Evaluated::text);
                return Ok(text.map_err(|cause| self.problem(&cause))?);
            }
        }
    }

    pub fn parse<T: DeserializeOwned>(&self, json: &str) -> Result<T, Problem> {
        serde_json::from_str(json).map_err(|error| self.problem(&format!("its answer makes no sense ({error})")))
    }

    pub fn problem(&self, cause: &str) -> Problem {
        inspector_failed(self.internals, cause)
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        let script = closing_script(self.ends, self.opened_at.is_some());
        // The inspector's thread queues the message, so it takes effect even if the main thread is late.
        let is_sent = self.socket.send_and_hang_up(&request(self.last_id + 1, &script)).is_ok();
        let Some(opened_at) = self.opened_at else { return };
        if wait_until_closed(self.internals) || is_sent {
            release_marker(self.internals);
        }
        self.cost.openings += 1;
        self.cost.open_time += opened_at.elapsed();
    }
}

/// Call this once the inspector has been told to close.
fn release_marker(internals: &Internals<'_>) {
    let marker = Marker::of(internals.process);
    if may_open(internals) { marker.expect_again() } else { marker.remove() }
}

enum Broken {
    Closed(io::Error),
    Failed(Failure),
}

/// Connects, and sends the helper as message 1. Returns the address, the socket, and whether the marker claims it.
fn connect(internals: &Internals<'_>, port: u16, patience: Duration) -> Result<(SocketAddr, WebSocket, bool), Broken> {
    let marker = Marker::of(internals.process);
    let (address, id) = wait_until_open(internals, &marker, patience).map_err(Broken::Failed)?;
    let is_ours = marker.claims(&id, is_pending(internals));
    if is_ours {
        // If this fails, the marker is empty, and that claims the inspector too.
        let _ = marker.write(&id);
    } else {
        marker.remove();
    }
    let deadline = Instant::now() + patience;
    let mut socket = WebSocket::connect(reachable(address), &id, deadline).map_err(Broken::Closed)?;
    let arguments = json!([address.port(), is_ours, port == 0, std::process::id()]).to_string();
    let wait = deadline.saturating_duration_since(Instant::now()) + SETTLING_TIME;
    let script = format!("{HELPER_SOURCE}{}", calling_script("enter", &arguments, wait));
    socket.send(&request(1, &script)).and_then(|()| socket.require_open(deadline)).map_err(Broken::Closed)?;
    Ok((address, socket, is_ours))
}

/// podspy hangs up after `wait`. The helper is told when that is, so that it does not answer at that very moment.
fn calling_script(method: &str, arguments: &str, wait: Duration) -> String {
    let gives_up_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + wait;
    format!("{HELPER}('{method}', {arguments}, {})", gives_up_at.as_millis())
}

/// The script closes the inspector even if the helper is missing or broken.
fn closing_script(ends: Option<u64>, should_close: bool) -> String {
    let otherwise = if should_close { "(process.getBuiltinModule ?? require)('node:inspector').close()" } else { "" };
    format!("try {{ {HELPER}('leave', [{}, {should_close}]) }} catch {{ {otherwise} }}", json!(ends))
}

fn request(id: u64, script: &str) -> String {
    json!({ "id": id, "method": "Runtime.evaluate", "params": Evaluated::parameters(script) }).to_string()
}
