//! Runs `programs/app.js`, with an inspector port that no other test has.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use podspy_api::{Code, Engine, Problem};
use podspy_attach::{Request, Taken};
use podspy_procinfo::listeners;
use podspy_profile::{Profile, Sample};
use podspy_sampler::plan::Assignment;
use podspy_sampler::survey::survey;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

pub const OLDEST: &str = "node-20";
pub const NEWEST: &str = "node-26";
const DEADLINE: Duration = Duration::from_secs(120);

pub fn wants_all_versions() -> bool {
    std::env::var_os("PODSPY_ALL_VERSIONS").is_some()
}

/// Runs a test for each version, side by side.
pub fn for_each_version(test: impl Fn(&'static str) + Sync) {
    let versions = if wants_all_versions() { vec![OLDEST, "node-22", "node-24", NEWEST] } else { vec![OLDEST, NEWEST] };
    side_by_side(versions, test);
}

pub fn side_by_side<T: Send + std::fmt::Debug>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    let outer = std::thread::current().name().unwrap_or_default().to_owned();
    std::thread::scope(|scope| {
        for case in cases {
            let thread = std::thread::Builder::new().name(format!("{outer} {case:?}"));
            thread.spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

pub fn node(version: &str) -> PathBuf {
    let tools = std::env::var_os("PODSPY_TOOLS").expect("run this with `cargo xtask test`");
    Path::new(&tools).join(version).join("bin/node")
}

pub fn program() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/node/programs/app.js")
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A free port below those that the kernel hands out, and a socket whose name keeps other tests off it.
fn reserve_port() -> (u16, UnixDatagram) {
    let reserve = |port: u16| {
        let name = SocketAddr::from_abstract_name(format!("podspy-test-port-{port}")).unwrap();
        let reservation = UnixDatagram::bind_addr(&name).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| (port, reservation))
    };
    (21000..29000).find_map(reserve).unwrap()
}

pub struct App {
    pub child: Child,
    pub port: u16,
    pub folder: TempDir,
    answers: BufReader<ChildStdout>,
    _reservation: UnixDatagram,
}

impl App {
    pub fn start(version: &str) -> Self {
        Self::start_with(&node(version), &[])
    }

    /// After some 500 rounds V8 would inline a short function, whose allocations then count as its caller's.
    pub fn start_without_inlining(version: &str) -> Self {
        Self::start_with(&node(version), &["--no-maglev-inlining", "--no-turbo-inlining"])
    }

    /// `PORT` in a flag stands for the app's port.
    pub fn start_with(node: &Path, flags: &[&str]) -> Self {
        let (port, _reservation) = reserve_port();
        let folder = tempfile::tempdir().unwrap();
        let mut child = Command::new(node)
            .arg(format!("--inspect-port={port}"))
            .args(flags.iter().map(|flag| flag.replace("PORT", &port.to_string())))
            .arg(program())
            .current_dir(&folder)
            .env_remove("NODE_OPTIONS")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut app = Self { child, port, folder, answers, _reservation };
        app.assert_serves();
        app
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Runs one of the program's commands, and returns its answer.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> String {
        writeln!(self.child.stdin.as_mut().unwrap(), "{command}").unwrap();
        let mut line = String::new();
        if self.answers.read_line(&mut line).unwrap() == 0 {
            panic!("the app ended at {command:?} with {}: {}", self.child.wait().unwrap(), self.log());
        }
        line.trim_end().to_owned()
    }

    /// Ends whatever blocks the loop.
    pub fn release(&self) {
        File::create(self.folder.path().join("released")).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    #[track_caller]
    pub fn assert_serves(&mut self) {
        assert_eq!(self.ask("ping"), "pong");
    }

    /// The app runs, and is rid of the port and the helper by itself. The marker of a loop that was busy needs a clean-up.
    #[track_caller]
    pub fn assert_restored(&mut self) {
        eventually("the helper has left", || self.ask("helper") == "false");
        assert_eq!(listeners::of(self.pid()), [], "{}", self.log());
        self.clean_up();
    }

    #[track_caller]
    pub fn assert_exits_with(&mut self, code: i32) {
        eventually("the app has exited", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        assert_eq!(status.code(), Some(code), "{status}\n{}", self.log());
    }

    /// Does what the sidecar does after a capture.
    pub fn clean_up(&self) {
        let assignment = self.assignment();
        eventually("nothing is left to clean up", || {
            podspy_attach::clean_up(&assignment);
            !podspy_attach::needs_clean_up(&assignment)
        });
    }

    pub fn assignment(&self) -> Assignment {
        assignment(self.pid())
    }

    #[track_caller]
    pub fn capture(&self, settings: &str) -> Taken {
        self.try_capture(settings).unwrap_or_else(|problem| panic!("{settings}: {problem}\n{}", self.log()))
    }

    pub fn try_capture(&self, settings: &str) -> Result<Taken, Problem> {
        take(&self.assignment(), settings, &AtomicBool::new(false), None)
    }

    /// A capture fails with this code and these words, and the app has been sent nothing.
    #[track_caller]
    pub fn assert_refused(&mut self, code: Code, words: &str) {
        let problem = self.try_capture("cpu,1s").err().expect("the capture is refused");
        assert!(problem.code == code && problem.message.contains(words), "{problem:?}");
        self.assert_restored();
        assert!(!self.log().contains("Debugger") && !self.log().contains("inspector on"), "{}", self.log());
    }
}

impl Drop for App {
    fn drop(&mut self) {
        // The group is empty if the app has exited.
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        self.child.wait().unwrap();
    }
}

pub fn assignment(pid: u32) -> Assignment {
    // A process has no command for a moment after `exec`.
    let mut process = None;
    eventually("the process is listed", || {
        process = survey(Some(pid)).into_iter().find(|process| process.target.pid == pid);
        process.is_some()
    });
    Assignment { process: process.unwrap(), engine: Engine::Inspector }
}

pub fn take(
    assignment: &Assignment,
    settings: &str,
    stop: &AtomicBool,
    probe_timeout: Option<Duration>,
) -> Result<Taken, Problem> {
    let settings = &settings.parse().unwrap();
    podspy_attach::take(&Request {
        assignment,
        settings,
        stop,
        recording: Path::new(""),
        max_bytes: 32 << 20,
        probe_timeout,
    })
}

/// The names of a sample's frames, innermost first.
pub fn names<'a>(profile: &'a Profile, sample: Sample<'_>) -> Vec<&'a str> {
    profile.walk(sample.stack).map(|id| profile.string(profile.frame(id).name)).collect()
}

/// The weight of the stacks that have a frame of this name.
pub fn weight(profile: &Profile, name: &str) -> f64 {
    let samples = profile.samples().filter(|sample| names(profile, *sample).contains(&name));
    samples.map(|sample| sample.values[profile.default_column()] as f64).sum()
}

#[track_caller]
pub fn note(taken: &Taken, code: Code) -> &str {
    let found = taken.notes.iter().find(|note| note.code == code);
    &found.unwrap_or_else(|| panic!("no {code} in {:#?}", taken.notes)).message
}

/// The line of the program that has this comment at its end.
pub fn line_of(comment: &str) -> u32 {
    let source = fs::read_to_string(program()).unwrap();
    source.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap() as u32 + 1
}
