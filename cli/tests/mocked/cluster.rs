//! An API server on loopback that serves fixed objects, and forwards ports to a sidecar that serves fixed answers.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use podspy_api::layout::VERSION_HEADER;
use serde_json::{Value, json};
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

/// The channels of Kubernetes' port-forward protocol.
const DATA: u8 = 0;
const ERROR: u8 = 1;

#[derive(Default)]
struct State {
    /// The API server's objects, by their paths.
    objects: HashMap<String, Value>,
    /// The extra headers and the body of what a pod answers, by its port and the path.
    answers: HashMap<(u16, String), (String, Vec<u8>)>,
    /// The head of each request that reached a pod.
    requests: Vec<String>,
}

pub struct Cluster {
    state: Arc<Mutex<State>>,
    folder: tempfile::TempDir,
}

/// Answers requests as the cluster does, on any stream.
#[derive(Clone)]
pub struct Responder(Arc<Mutex<State>>);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Cluster {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let folder = tempfile::tempdir().unwrap();
        let kubeconfig = json!({
            "current-context": "mock",
            "contexts": [{"name": "mock", "context": {"cluster": "mock", "namespace": "shop"}}],
            "clusters": [{"name": "mock", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        fs::write(folder.path().join("kubeconfig"), kubeconfig.to_string()).unwrap();
        let state = Arc::<Mutex<State>>::default();
        let responder = Responder(state.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let responder = responder.clone();
                thread::spawn(move || read_head(&mut stream).map(|head| responder.answer(stream, &head)));
            }
        });
        Self { state, folder }
    }

    pub fn responder(&self) -> Responder {
        Responder(self.state.clone())
    }

    pub fn add_object(&self, path: &str, object: Value) {
        self.state.lock().unwrap().objects.insert(path.to_owned(), object);
    }

    /// Each of the `headers` ends in CRLF. A port with no answer at all is closed. `path` may begin with a method.
    pub fn add_answer(&self, port: u16, path: &str, headers: &str, body: impl Into<Vec<u8>>) {
        self.state.lock().unwrap().answers.insert((port, path.to_owned()), (headers.to_owned(), body.into()));
    }

    pub fn requests_to_pods(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn run(&self, line: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-podspy"));
        // The environment is cleared so that no proxy comes between.
        command.args(line.split(' ')).current_dir(&self.folder).env_clear().env("KUBECONFIG", self.file("kubeconfig"));
        Outcome::of(&mut command)
    }

    /// Runs the plugin on a terminal, on which `typed` is typed. All that the terminal shows is in `stdout`.
    #[cfg(target_os = "linux")]
    pub fn run_on_terminal(&self, variables: &str, line: &str, typed: &str) -> Outcome {
        fs::write(self.file("typed"), typed).unwrap();
        let plugin = format!("env TERM=xterm {variables} '{}' {line}", env!("CARGO_BIN_EXE_kubectl-podspy"));
        let mut command = Command::new("script");
        command.args(["--quiet", "--return", "--command", &plugin, "/dev/null"]).current_dir(&self.folder);
        command.env_clear().env("KUBECONFIG", self.file("kubeconfig"));
        Outcome::of(command.stdin(fs::File::open(self.file("typed")).unwrap()))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Outcome {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(0), "{outcome:?}");
        outcome
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

/// Reads a request's head, and nothing beyond it.
pub fn read_head(stream: &mut impl Read) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        stream.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8(head).unwrap())
}

impl Responder {
    pub fn answer(&self, stream: impl Read + Write, head: &str) {
        let (path, query) = path_and_query(head);
        if path.ends_with("/portforward") {
            return forward(stream, head, query.rsplit('=').next().unwrap().parse().unwrap(), &self.0);
        }
        let object = self.0.lock().unwrap().objects.get(path).cloned();
        match object {
            Some(object) => send_json(stream, "200 OK", &object),
            None => send_json(stream, "404 Not Found", &failure(404, "not found")),
        }
    }

    pub fn refuse(stream: impl Read + Write) {
        send_json(stream, "401 Unauthorized", &failure(401, "Unauthorized"));
    }
}

fn failure(code: u16, message: &str) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": message})
}

fn send_json(mut stream: impl Read + Write, status: &str, body: &Value) {
    stream.write_all(&response(status, "Content-Type: application/json\r\n", body.to_string().as_bytes())).unwrap();
    // Closing with a part of the request unread would reset the connection.
    let _ = io::copy(&mut stream, &mut io::sink());
}

fn forward(mut stream: impl Read + Write, head: &str, port: u16, state: &Mutex<State>) {
    let key = head.lines().find_map(|line| line.strip_prefix("sec-websocket-key: ")).unwrap();
    let accepted = format!(
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Protocol: v4.channel.k8s.io\r\nSec-WebSocket-Accept: {}\r\n\r\n",
        derive_accept_key(key.as_bytes())
    );
    stream.write_all(accepted.as_bytes()).unwrap();
    let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
    let frame = |channel: u8, bytes: &[u8]| Message::binary([&[channel], bytes].concat());
    for channel in [DATA, ERROR] {
        socket.send(frame(channel, &port.to_le_bytes())).unwrap();
    }
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        request += str::from_utf8(&socket.read().unwrap().into_data()[1..]).unwrap();
    }
    let reply = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        let path = path_and_query(&request).0;
        let with_method = format!("{} {path}", request.split(' ').next().unwrap());
        match state.answers.get(&(port, with_method)).or(state.answers.get(&(port, path.to_owned()))) {
            Some((headers, body)) => {
                frame(DATA, &response("200 OK", &format!("{VERSION_HEADER}: 9.0.0\r\n{headers}"), body))
            }
            None if state.answers.contains_key(&(port, "/healthz".to_owned())) => {
                let body = json!({"code": "unknown_route", "detail": "there is no such route."}).to_string();
                frame(DATA, &response("404 Not Found", &format!("{VERSION_HEADER}: 9.0.0\r\n"), body.as_bytes()))
            }
            None if state.answers.keys().any(|(open, _)| *open == port) => {
                frame(DATA, &response("404 Not Found", "", b""))
            }
            None => frame(ERROR, b"dial tcp: connect: connection refused"),
        }
    };
    socket.send(reply).unwrap();
    // The plugin may already have gone.
    let _ = socket.close(None);
    while socket.read().is_ok() {}
}

fn path_and_query(head: &str) -> (&str, &str) {
    let target = head.split(' ').nth(1).unwrap();
    target.split_once('?').unwrap_or((target, ""))
}

fn response(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}
