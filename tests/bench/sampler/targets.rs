//! The programs that are sampled, as plain processes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use podspy_tests::eventually;
use rustix::process::{Pid, Signal, kill_process};

pub fn tool(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("PODSPY_TOOLS").expect("`cargo xtask bench` sets PODSPY_TOOLS")).join(path)
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Returns the body of the answer. A curl would count as a child of ours, and so as a profiler's cost.
pub fn request(port: u16, method: &str, path: &str) -> Option<Vec<u8>> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream
        .write_all(format!("{method} {path} HTTP/1.0\r\nHost: localhost\r\nUser-Agent: bench\r\n\r\n").as_bytes())
        .ok()?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).ok()?;
    Some(answer.split_off(answer.windows(4).position(|bytes| bytes == b"\r\n\r\n")? + 4))
}

/// A child process that is ended when this is dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        self.0.wait().unwrap();
    }
}

/// A program that answers a line of input with the time and its rounds of work, as those in tests/apps/deep do.
pub struct Deep(pub Process);

impl Deep {
    pub fn start(interpreter: &str, script: &str) -> Self {
        Self::of(Command::new(tool(interpreter)).arg(format!("tests/apps/deep/{script}")))
    }

    pub fn of(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut deep = Self(Process(command.spawn().unwrap()));
        deep.progress();
        deep
    }

    pub fn pid(&self) -> u32 {
        self.0.0.id()
    }

    /// Returns the rounds of work a second while `meanwhile` runs.
    pub fn speed(&mut self, meanwhile: impl FnOnce()) -> f64 {
        let (began, before) = self.progress();
        meanwhile();
        let (ended, after) = self.progress();
        (after - before) / (ended - began)
    }

    fn progress(&mut self) -> (f64, f64) {
        let child = &mut self.0.0;
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        let line = BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        let (seconds, work) = line.split_once(' ').unwrap();
        (seconds.parse().unwrap(), work.parse().unwrap())
    }
}

/// A sample web app, under load from clients that ask for its page /checkout.
pub struct WebApp {
    server: Process,
    is_running: Arc<AtomicBool>,
}

impl WebApp {
    /// Rails on Debian's Ruby. Each of the `clients` pauses between requests.
    pub fn rails(workers: usize, clients: usize, pause: Duration) -> Self {
        let port = free_port();
        let mut puma = Command::new("/usr/bin/puma");
        puma.args(["--config=-", "--environment=production", "--threads=5:5", "--preload"]);
        puma.args([format!("--workers={workers}"), format!("--bind=tcp://127.0.0.1:{port}")]);
        Self::start(puma.current_dir("tests/apps/rails"), port, clients, pause)
    }

    /// Django on gunicorn. Two clients keep each worker busy.
    pub fn django(workers: usize) -> Self {
        let port = free_port();
        let mut gunicorn = Command::new(tool("django/bin/gunicorn"));
        gunicorn.args(["shop:app", "--preload", "--log-level=warning"]).env("PYTHONDONTWRITEBYTECODE", "1");
        gunicorn.args([format!("--workers={workers}"), format!("--bind=127.0.0.1:{port}")]);
        Self::start(gunicorn.current_dir("tests/apps/django"), port, 2 * workers, Duration::ZERO)
    }

    fn start(server: &mut Command, port: u16, clients: usize, pause: Duration) -> Self {
        let server = Process(server.stdout(Stdio::null()).spawn().unwrap());
        for _ in 0..20 {
            eventually("the app to answer", || request(port, "GET", "/checkout"));
        }
        let is_running = Arc::new(AtomicBool::new(true));
        for _ in 0..clients {
            let is_running = is_running.clone();
            std::thread::spawn(move || {
                while is_running.load(Ordering::Relaxed) && request(port, "GET", "/checkout").is_some() {
                    std::thread::sleep(pause);
                }
            });
        }
        Self { server, is_running }
    }

    /// The processes that serve requests: the server's children, or else the server itself.
    pub fn workers(&self) -> Vec<u32> {
        let server = self.server.0.id();
        Some(children(server)).filter(|workers| !workers.is_empty()).unwrap_or_else(|| vec![server])
    }
}

impl Drop for WebApp {
    fn drop(&mut self) {
        self.is_running.store(false, Ordering::Relaxed);
    }
}

pub fn children(pid: u32) -> Vec<u32> {
    let listed = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    listed.split_whitespace().flat_map(str::parse).collect()
}
