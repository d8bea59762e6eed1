//! Speaks the inspector's protocol to each JavaScript thread, through the session that the helper holds in the app.

use std::thread::sleep;
use std::time::{Duration, Instant};

use podspy_api::{Code, Problem, Target};
use podspy_procinfo::clock::monotonic;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::budget::Heap;
use super::connection::{Connection, Cost, Evaluated};
use super::opening::Failure;

const MAX_WORKERS: usize = 64;
/// The inspector stays open while a worker thread is waited for.
const WORKER_PATIENCE: Duration = Duration::from_secs(6);
const POLL_GAP: Duration = Duration::from_millis(10);
const DESCRIBE: &str = include_str!("describe.js");

/// A thread that runs JavaScript.
#[derive(Clone)]
pub struct JsThread {
    pub name: String,
    pub tid: Option<u32>,
    pub heap: Heap,
    /// How the helper addresses a worker thread. The main thread has no such id.
    session_id: Option<String>,
}

impl JsThread {
    pub fn is_main(&self) -> bool {
        self.session_id.is_none()
    }
}

pub struct Session {
    pub token: u64,
    /// The main thread comes first. A worker thread is removed once it fails to answer.
    pub threads: Vec<JsThread>,
    /// The names of the worker threads that have ended or not answered.
    pub lost: Vec<String>,
    last_id: u64,
}

#[derive(Deserialize)]
struct Description {
    tid: Option<u32>,
    #[serde(flatten)]
    heap: Heap,
}

#[derive(Deserialize)]
struct Answer<T> {
    result: Option<T>,
    error: Option<ProtocolError>,
}

#[derive(Deserialize)]
struct ProtocolError {
    message: String,
}

impl<T> Answer<T> {
    fn into_result(self) -> Result<T, String> {
        self.result.ok_or_else(|| self.error.map_or("it gave no result".to_owned(), |error| error.message))
    }
}

impl Session {
    /// The session ends with the connection, unless the caller clears [`Connection::ends`]. Then it lasts for `lifetime`.
    pub fn begin(connection: &mut Connection<'_>, lifetime: Duration) -> Result<Self, Failure> {
        let token = monotonic().as_micros() as u64;
        connection.ends = Some(token);
        let arguments = json!([token, std::process::id(), lifetime.as_millis() as u64]);
        let workers: Vec<(String, String)> = connection.call("begin", &arguments)?;
        let mut session = Self { token, threads: Vec::new(), lost: Vec::new(), last_id: 0 };
        let heap = Heap::default();
        let mut threads = vec![JsThread { name: "main".to_owned(), tid: None, heap, session_id: None }];
        for (session_id, title) in workers.into_iter().take(MAX_WORKERS) {
            let number = title.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse::<u64>().ok());
            let name = format!("worker {}", number.unwrap_or(0));
            threads.push(JsThread { name, tid: None, heap, session_id: Some(session_id) });
        }
        for mut thread in threads {
            if let Some(it) = session.evaluate::<Description>(connection, &thread, DESCRIBE)? {
                thread.tid = if thread.is_main() { Some(connection.internals.process.target.pid) } else { it.tid };
                thread.heap = it.heap;
                session.threads.push(thread);
            }
        }
        Ok(session)
    }

    /// The main thread's heap as it is now.
    pub fn main_heap(connection: &mut Connection<'_>) -> Result<Heap, Failure> {
        let text = connection.evaluate(DESCRIBE)?;
        Ok(connection.parse::<Description>(&text)?.heap)
    }

    /// Runs a script that gives JSON. Returns `None` for a worker thread that is lost.
    pub fn evaluate<T: DeserializeOwned>(
        &mut self,
        connection: &mut Connection<'_>,
        thread: &JsThread,
        script: &str,
    ) -> Result<Option<T>, Failure> {
        let answer: Option<Evaluated> =
            self.call(connection, thread, "Runtime.evaluate", &Evaluated::parameters(script))?;
        let text = answer.map(Evaluated::text).transpose().map_err(|cause| connection.problem(&cause))?;
        Ok(text.map(|text| connection.parse(&text)).transpose()?)
    }

    /// Calls a method of the protocol. Returns `None` for a worker thread that is lost.
    pub fn call<T: DeserializeOwned>(
        &mut self,
        connection: &mut Connection<'_>,
        thread: &JsThread,
        method: &str,
        parameters: &Value,
    ) -> Result<Option<T>, Failure> {
        let answer = self.try_call(connection, thread, method, parameters)?;
        Ok(answer.transpose().map_err(|cause| connection.problem(&format!("{method}: {cause}")))?)
    }

    /// Like [`Self::call`], for a method that may well be refused.
    pub fn try_call<T: DeserializeOwned>(
        &mut self,
        connection: &mut Connection<'_>,
        thread: &JsThread,
        method: &str,
        parameters: &Value,
    ) -> Result<Option<Result<T, String>>, Failure> {
        let Some(session_id) = &thread.session_id else {
            let answer: Answer<T> = connection.call("post", &json!([self.token, method, parameters]))?;
            return Ok(Some(answer.into_result()));
        };
        if self.lost.contains(&thread.name) {
            return Ok(None);
        }
        self.last_id += 1;
        let message = json!({ "id": self.last_id, "method": method, "params": parameters }).to_string();
        connection.call::<IgnoredAny>("send", &json!([self.token, session_id, message]))?;
        let Some(message) = self.wait_for_answer(connection, thread)? else {
            self.lose(&thread.name);
            return Ok(None);
        };
        Ok(Some(connection.parse::<Answer<T>>(&message)?.into_result()))
    }

    fn wait_for_answer(
        &mut self,
        connection: &mut Connection<'_>,
        thread: &JsThread,
    ) -> Result<Option<String>, Failure> {
        #[derive(Deserialize)]
        struct Envelope {
            id: Option<u64>,
        }
        let deadline = Instant::now() + WORKER_PATIENCE;
        let mut answer = None;
        let mut has_ended = false;
        while answer.is_none() && !has_ended && Instant::now() < deadline {
            let inbox: Vec<(String, Option<String>)> = connection.call("receive", &json!([self.token]))?;
            if inbox.is_empty() {
                sleep(POLL_GAP);
            }
            for (sender, message) in inbox {
                let sender = Some(sender);
                match message {
                    Some(message) if connection.parse::<Envelope>(&message)?.id == Some(self.last_id) => {
                        answer = Some(message);
                    }
                    Some(_) => {}
                    None if sender == thread.session_id => has_ended = true,
                    None => {
                        let ended = self.threads.iter().find(|other| other.session_id == sender);
                        if let Some(name) = ended.map(|other| other.name.clone()) {
                            self.lose(&name);
                        }
                    }
                }
            }
        }
        Ok(answer)
    }

    fn lose(&mut self, name: &str) {
        self.threads.retain(|thread| thread.name != name);
        self.lost.push(name.to_owned());
    }

    pub fn note_on_lost_threads(&self, target: &Target) -> Option<Problem> {
        let message = format!(
            "{target} has no stacks of {}: a worker thread that ends, or stays in a native call, cannot answer.",
            podspy_api::text::enumerate(self.lost.iter(), "and")
        );
        (!self.lost.is_empty()).then(|| Problem::new(Code::Approximate, message))
    }
}

/// `extra` is one more sentence or none.
pub fn cost_note(target: &Target, cost: Cost, extra: &str) -> Problem {
    let millis = |time: Duration| format!("{:.0} ms", (time.as_secs_f64() * 1e3).ceil());
    let inspector = match cost.openings {
        0 => "Its inspector was open already, and stays so.".to_owned(),
        _ => format!("Its inspector was open on loopback for {}, which its log shows.", millis(cost.open_time)),
    };
    let message = format!(
        "this stopped the event loop of {target} for {} at the longest, and {} in all. {inspector}{extra}",
        millis(cost.longest_stall),
        millis(cost.total_stall)
    );
    Problem::new(Code::CostToApp, message)
}
