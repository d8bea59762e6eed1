//! Runs `programs/Scenes.java` on a JDK, and captures it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use podspy_api::{Code, Problem, Settings};
use podspy_attach::{Request, Taken};
use podspy_sampler::plan::{Assignment, plan};
use podspy_sampler::survey::survey;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

pub const OLDEST: u32 = 8;
pub const NEWEST: u32 = 25;
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/jvm/programs/Scenes.java");
/// Gives the app a /tmp of its own. If that hides the JDK, the JDK is mounted again in its place.
const OWN_TMP: &str = r#"jdk=${0%/bin/java}; { mount -t tmpfs -o size=128m tmpfs /tmp &&
    { [ -e "$jdk" ] || { mkdir -p "$jdk" && mount -c --rbind /proc/self/fd/3 "$jdk"; }; }; } 3<"$jdk""#;

pub fn wants_all_versions() -> bool {
    env::var_os("PODSPY_ALL_VERSIONS").is_some()
}

pub fn releases() -> Vec<u32> {
    if wants_all_versions() { vec![OLDEST, 11, 17, 21, NEWEST] } else { vec![OLDEST, NEWEST] }
}

pub fn tool(release: u32, name: &str) -> PathBuf {
    let tools = env::var_os("PODSPY_TOOLS").expect("run these tests with `cargo xtask test`, which installs the JDKs");
    Path::new(&tools).join(format!("jdk-{release}/bin/{name}"))
}

#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(100);
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Compiles the program once for all tests.
fn classes() -> PathBuf {
    let mut hasher = DefaultHasher::new();
    fs::read(SOURCE).unwrap().hash(&mut hasher);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("scenes-{:x}", hasher.finish()));
    let lock = fs::File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.exists() {
        let unfinished = folder.with_extension("new");
        fs::create_dir_all(&unfinished).unwrap();
        assert!(Command::new(tool(OLDEST, "javac")).arg("-d").arg(&unfinished).arg(SOURCE).status().unwrap().success());
        fs::rename(unfinished, &folder).unwrap();
    }
    folder
}

pub struct App {
    child: Child,
    output: BufReader<ChildStdout>,
    store: TempDir,
}

impl App {
    pub fn start(release: u32, options: &str, scenes: &str) -> Self {
        Self::start_after("true", release, options, scenes)
    }

    /// `prelude` is a command of the shell, which runs in the app's namespace just before it. It may set `JAVA`.
    pub fn start_after(prelude: &str, release: u32, options: &str, scenes: &str) -> Self {
        let mut app = Self::spawn(prelude, release, options, scenes);
        app.await_ready();
        app
    }

    pub fn spawn(prelude: &str, release: u32, options: &str, scenes: &str) -> Self {
        eprintln!("Java {release} {options}: {scenes}");
        // The working folder is in /tmp too, so that a file which is left there is found.
        let script = format!(
            "{OWN_TMP} && mkdir /tmp/app && cp ./*.class /tmp/app && cd /tmp/app && \
             {prelude} && exec \"${{JAVA:-$0}}\" -Xmx128m {options} -cp . Scenes {scenes} 2>&1"
        );
        let mut command = Command::new("unshare");
        if !geteuid().is_root() {
            command.arg("--map-root-user");
        }
        command.args(["--mount", "sh", "-c", &script]).arg(tool(release, "java")).current_dir(classes());
        command.env("SECRET_TOKEN", "hunter2").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output, store: TempDir::new().unwrap() }
    }

    pub fn await_ready(&mut self) {
        let mut log = String::new();
        while !log.ends_with("ready\n") {
            assert!(self.output.read_line(&mut log).unwrap() > 0, "the app did not start: {log}");
        }
        assert!(!log.contains("thread dump"), "{log}");
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// A path of the app's, as we reach it.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.pid()).into()
    }

    pub fn socket(&self) -> PathBuf {
        self.path(&format!("/tmp/.java_pid{}", self.pid()))
    }

    pub fn recording(&self) -> PathBuf {
        self.store.path().join("recording.jfr")
    }

    pub fn take(&self, settings: &str) -> Result<Taken, Problem> {
        take(self.pid(), settings, &self.recording(), &AtomicBool::new(false))
    }

    /// Captures until `end` has returned, which is called once JFR records.
    pub fn take_until(&self, settings: &str, end: impl FnOnce(&AtomicBool)) -> Result<Taken, Problem> {
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            let capture = scope.spawn(|| take(self.pid(), settings, &self.recording(), &stop));
            eventually("JFR to record", || (capture.is_finished() || self.is_recording_for_us()).then_some(()));
            end(&stop);
            capture.join().unwrap()
        })
    }

    #[track_caller]
    pub fn assert_refuses(&self, settings: &str, code: Code, parts: &[&str]) {
        assert_problem(&self.take(settings).err().expect("the capture should have been refused"), code, parts);
    }

    /// Runs a command over the JVM's socket, which is much faster than jcmd.
    pub fn command(&self, command: &str) -> String {
        let mut stream = UnixStream::connect(self.socket()).unwrap();
        stream.write_all(format!("1\0jcmd\0{command}\0\0\0").as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    pub fn has_thread(&self, prefix: &str) -> bool {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap().flatten();
        threads.any(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(|name| name.starts_with(prefix)))
    }

    pub fn has_run_jfr(&self) -> bool {
        self.has_thread("JFR Recorder")
    }

    pub fn is_recording_for_us(&self) -> bool {
        let is_ours = |line: &str| line.contains("name=podspy") && line.ends_with("(running)");
        self.has_run_jfr() && self.socket().exists() && self.command("JFR.check").lines().any(is_ours)
    }

    /// The files under /tmp, apart from the program and the JVM's own counters and socket.
    pub fn files(&self) -> Vec<String> {
        let found =
            Command::new("find").arg(self.path("/tmp/")).args(["-xdev", "-type", "f", "-printf", "%P\n"]).output();
        let found = String::from_utf8(found.unwrap().stdout).unwrap();
        assert!(found.contains("app/Scenes.class"), "{found}");
        found.lines().filter(|it| !it.ends_with(".class") && !it.starts_with("hsperfdata_")).map(Into::into).collect()
    }

    /// Anything that the JVM has logged would come before the echo.
    #[track_caller]
    pub fn assert_answers(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"ping\n").unwrap();
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line, "ping\n");
    }

    #[track_caller]
    pub fn assert_unharmed(&mut self) {
        self.assert_answers();
        assert_eq!(self.files(), [""; 0]);
        assert!(!self.is_recording_for_us());
    }
}

impl Drop for App {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Finds the process and its engine as the sidecar does.
pub fn assign(pid: u32, settings: &Settings) -> Result<Assignment, Problem> {
    let mut plan = plan(survey(Some(pid)), &Settings { pid: Some(pid), ..settings.clone() })?;
    plan.attached.pop().ok_or_else(|| plan.left_out.pop().unwrap().target.problem.unwrap())
}

pub fn settings(text: &str) -> Settings {
    format!("{text},attach=true").parse().unwrap()
}

pub fn take(pid: u32, text: &str, recording: &Path, stop: &AtomicBool) -> Result<Taken, Problem> {
    let settings = &settings(text);
    let assignment = &assign(pid, settings)?;
    let request = Request { assignment, settings, stop, recording, max_bytes: 16 << 20, probe_timeout: None };
    let taken = podspy_attach::take(&request)?;
    taken.notes.iter().for_each(|note| eprintln!("{}: {note}", note.code));
    Ok(taken)
}

#[track_caller]
pub fn assert_problem(problem: &Problem, code: Code, parts: &[&str]) {
    assert!(problem.code == code && parts.iter().all(|part| problem.message.contains(part)), "{problem:?}");
}

pub fn has_note(taken: &Taken, code: Code, part: &str) -> bool {
    taken.notes.iter().any(|note| note.code == code && note.message.contains(part))
}
