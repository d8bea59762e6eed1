//! The supervisor's own connection to Delve, in JSON-RPC.

use podspy_api::{Code, Problem};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use crate::files;

pub struct Rpc {
    answers: Lines<BufReader<OwnedReadHalf>>,
    requests: OwnedWriteHalf,
    last_id: u64,
}

impl Rpc {
    pub async fn connect() -> Result<Self, Problem> {
        let (answers, requests) = UnixStream::connect(files::delve_socket()).await.map_err(failure)?.into_split();
        Ok(Self { answers: BufReader::new(answers).lines(), requests, last_id: 0 })
    }

    /// Sends a request and waits for its answer. Answers to earlier requests that come meanwhile are dropped.
    pub async fn call(&mut self, method: &str, arguments: Value) -> Result<Value, Problem> {
        self.send(method, arguments).await?;
        loop {
            let line = self.answers.next_line().await.ok().flatten().ok_or_else(|| failure("it has exited"))?;
            let mut answer: Value = serde_json::from_str(&line).map_err(failure)?;
            if answer["id"] != self.last_id {
                continue;
            }
            if let Some(error) = answer["error"].as_str() {
                return Err(failure(error));
            }
            return Ok(answer["result"].take());
        }
    }

    /// Returns once the target runs. Delve takes no further request of ours before that.
    pub async fn resume(&mut self) -> Result<(), Problem> {
        self.send("Command", json!({"name": "continue"})).await?;
        self.call("IsMulticlient", json!({})).await.map(drop)
    }

    /// Sends a request without waiting for its answer.
    pub async fn send(&mut self, method: &str, arguments: Value) -> Result<(), Problem> {
        self.last_id += 1;
        let request = json!({"id": self.last_id, "method": format!("RPCServer.{method}"), "params": [arguments]});
        self.requests.write_all(format!("{request}\n").as_bytes()).await.map_err(failure)
    }
}

pub fn failure(cause: impl std::fmt::Display) -> Problem {
    Problem::new(Code::DelveFailed, format!("Delve failed: {cause}. The container's log has more."))
}
