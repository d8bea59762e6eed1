//! What to run in a container: the sidecar, or one of the sample apps.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use super::path_from;

pub const MEBIBYTE: u64 = 1 << 20;
pub const SIDECAR_CONTAINER: &str = "podspy";

/// The sidecar's own waits are this many times shorter, so a segment of history lasts a second.
const SPEEDUP: u32 = 10;

/// How to tell that an app has started, as a startup probe would.
#[derive(Clone, Copy)]
pub enum Probe {
    None,
    Prints(&'static str),
    Listens(u16),
}

#[derive(Clone)]
pub struct Spec {
    pub(super) name: String,
    pub(super) command: Vec<OsString>,
    pub(super) environment: Vec<(String, OsString)>,
    pub(super) cores: Option<f64>,
    pub(super) memory_bytes: Option<u64>,
    pub(super) probe: Probe,
    pub(super) is_started_as_by_crun: bool,
    /// The capabilities as setpriv takes them, if they are not the usual ones.
    pub(super) capabilities: Option<&'static str>,
}

impl Spec {
    /// Any program, in a container named `app` that has no limits.
    pub fn command(program: impl Into<OsString>, arguments: &[&str]) -> Self {
        let mut command = vec![program.into()];
        command.extend(arguments.iter().map(OsString::from));
        Self {
            name: "app".into(),
            command,
            environment: Vec::new(),
            cores: None,
            memory_bytes: None,
            probe: Probe::None,
            is_started_as_by_crun: false,
            capabilities: None,
        }
    }

    /// The sidecar, with the limits that the webhook gives it by default.
    pub fn sidecar() -> Self {
        Self::command(path_from("PODSPY_PROGRAMS").join("podspy-sidecar"), &[])
            .named(SIDECAR_CONTAINER)
            .cores(0.5)
            .memory(128 * MEBIBYTE)
            .speedup(SPEEDUP)
    }

    /// tests/apps/scripts/worker.rb on the newest Ruby. It begins with `orders`.
    pub fn ruby(orders: &[&str]) -> Self {
        Interpreter::newest("ruby").worker(orders)
    }

    /// tests/apps/scripts/worker.py on the newest Python. It begins with `orders`.
    pub fn python(orders: &[&str]) -> Self {
        Interpreter::newest("python").worker(orders)
    }

    /// tests/apps/scripts/uvloop_server.py, on a Python that has its packages.
    pub fn uvloop(arguments: &[&str]) -> Self {
        Self::script(path_from("PODSPY_TOOLS").join("uvloop/bin/python"), "uvloop_server.py", arguments)
    }

    fn script(interpreter: PathBuf, file: &str, arguments: &[&str]) -> Self {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("apps/scripts").join(file);
        Self::command(interpreter, &[&[&*script.to_string_lossy()], arguments].concat())
            // On a slow machine, loading RubyGems would fill a capture of the start.
            .env("RUBYOPT", "--disable-gems")
            .probe(Probe::Prints("ready"))
    }

    /// The Go app, with the flags in tests/apps/go/main.go.
    pub fn go(flags: &[&str]) -> Self {
        Self {
            probe: Probe::Listens(podspy_tests::manifest::GO_PORT),
            ..Self::command(path_from("PODSPY_GO_APP"), flags)
        }
    }

    /// The newest Node.js, busy in `spinForever` between short turns of its event loop.
    pub fn node() -> Self {
        const SCRIPT: &str = "let kept; function spinForever() { kept = []; const end = Date.now() + 20; \
            while (Date.now() < end) kept[kept.length % 1000] = { at: Math.random() }; setTimeout(spinForever, 20); } \
            spinForever(); console.log('ready');";
        // V8 may credit code that it has optimised to the caller, so it gets no further than its baseline compiler.
        Self::node_running(SCRIPT).with_argument("--max-opt=1")
    }

    /// The newest Node.js, with a script that prints `ready`.
    pub fn node_running(script: &str) -> Self {
        Self::command(path_from("PODSPY_TOOLS").join("node-26/bin/node"), &["-e", script]).probe(Probe::Prints("ready"))
    }

    /// The newest JVM, busy in `spinForever`. It has a /tmp of its own, where the PIDs of other tests' pods mean nothing.
    pub fn jvm() -> Self {
        const SOURCE: &str = "long sum; void spinForever() { for (int i = 0; i < 2000000; i++) sum += sum % 7 + i; } \
            void main() throws Exception { IO.println(\"ready\"); while (true) { spinForever(); Thread.sleep(10); } }";
        // If that /tmp hides the JDK, the JDK is mounted again in its place.
        const SCRIPT: &str = r#"jdk=${0%/bin/java}; exec 3<"$jdk"; mount -t tmpfs tmpfs /tmp
            [ -e "$jdk" ] || { mkdir -p "$jdk"; mount -c --rbind /proc/self/fd/3 "$jdk"; }
            exec 3<&-; cd /tmp; echo "$1" >Shop.java
            exec setpriv --bounding-set=-sys_admin,-setpcap "$0" -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 Shop.java"#;
        let java = Self::jdk_tool("java");
        Self::command("sh", &["-ec", SCRIPT, &java.to_string_lossy(), SOURCE])
            .with_capabilities("+dac_read_search,+sys_admin,+setpcap")
            .probe(Probe::Prints("ready"))
    }

    pub fn jdk_tool(name: &str) -> PathBuf {
        path_from("PODSPY_TOOLS").join("jdk-25/bin").join(name)
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn cores(self, limit: f64) -> Self {
        Self { cores: Some(limit), ..self }
    }

    pub fn memory(self, limit_bytes: u64) -> Self {
        Self { memory_bytes: Some(limit_bytes), ..self }
    }

    pub fn probe(self, probe: Probe) -> Self {
        Self { probe, ..self }
    }

    /// The container's first process is in the pod for a second before it has its mounts and its cgroups.
    pub fn started_as_by_crun(self) -> Self {
        Self { is_started_as_by_crun: true, ..self }
    }

    /// The app runs as UID and GID 1000, and can still read the checkout.
    pub fn of_another_user(self) -> Self {
        let setpriv = "setpriv --reuid=1000 --regid=1000 --clear-groups --inh-caps=+dac_read_search \
                       --ambient-caps=+dac_read_search";
        let command = setpriv.split(' ').map(OsString::from).chain(self.command).collect();
        Self { command, capabilities: Some("+dac_read_search,+setuid,+setgid"), ..self }
    }

    /// The sidecar has only `SYS_PTRACE`, as on a cluster. It may then be unable to read the checkout, so it runs from
    /// a copy in `folder`.
    pub fn with_ptrace_alone(self, folder: &Path) -> Self {
        let copy = folder.join("podspy-sidecar");
        fs::copy(&self.command[0], &copy).expect("a copy of the sidecar");
        Self { command: vec![copy.into()], capabilities: Some("+sys_ptrace"), ..self }
    }

    /// Takes the capabilities as setpriv does.
    pub fn with_capabilities(self, capabilities: &'static str) -> Self {
        Self { capabilities: Some(capabilities), ..self }
    }

    fn with_argument(mut self, argument: &str) -> Self {
        self.command.push(argument.into());
        self
    }

    /// Has another program start the command.
    pub fn under(self, wrapper: &[&OsStr]) -> Self {
        Self { command: wrapper.iter().map(OsString::from).chain(self.command).collect(), ..self }
    }

    /// The sidecar has no `SYS_PTRACE`, as under Pod Security.
    pub fn without_ptrace(self) -> Self {
        Self { capabilities: Some("+dac_read_search"), ..self }
    }

    /// Sets a variable. The last value for a name wins.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Divides the sidecar's own waits by `factor`.
    pub fn speedup(self, factor: u32) -> Self {
        self.env("PODSPY_SPEEDUP", factor.to_string())
    }
}

/// One installed version of a runtime that has a worker in tests/apps/scripts.
#[derive(Clone)]
pub struct Interpreter {
    pub runtime: &'static str,
    /// The minor version, such as `3.4`.
    pub version: String,
}

/// Each runtime that has a worker, with the worker's file.
const WORKERS: [(&str, &str); 2] = [("ruby", "worker.rb"), ("python", "worker.py")];

impl Interpreter {
    /// The oldest and the newest of each runtime, or every version if `PODSPY_ALL_VERSIONS` is set.
    pub fn all() -> Vec<Self> {
        let wants_all = std::env::var_os("PODSPY_ALL_VERSIONS").is_some();
        let versions = |runtime| {
            if wants_all { Self::installed(runtime) } else { vec![Self::oldest(runtime), Self::newest(runtime)] }
        };
        WORKERS.iter().flat_map(|(runtime, _)| versions(runtime)).collect()
    }

    /// The newest version of each runtime.
    pub fn newest_of_each() -> Vec<Self> {
        WORKERS.iter().map(|(runtime, _)| Self::newest(runtime)).collect()
    }

    pub fn oldest(runtime: &'static str) -> Self {
        Self::installed(runtime).remove(0)
    }

    pub fn newest(runtime: &'static str) -> Self {
        Self::installed(runtime).pop().expect("at least one version")
    }

    /// The runtime's worker on this version. It begins with `orders`.
    pub fn worker(&self, orders: &[&str]) -> Spec {
        let (_, file) = WORKERS.iter().find(|(runtime, _)| *runtime == self.runtime).expect("a runtime with a worker");
        self.script(file, orders)
    }

    /// A file of tests/apps/scripts on this version. It prints `ready` once it has started.
    pub fn script(&self, file: &str, arguments: &[&str]) -> Spec {
        Spec::script(self.program(), file, arguments)
    }

    fn program(&self) -> PathBuf {
        path_from("PODSPY_TOOLS").join(self.to_string()).join("bin").join(self.runtime)
    }

    /// The versions among the tools, oldest first. There is at least one.
    fn installed(runtime: &'static str) -> Vec<Self> {
        let tools = path_from("PODSPY_TOOLS");
        // Other folders begin with a runtime's name too, such as that of its headers.
        let release = |folder: &str| -> Option<(u32, u32)> {
            let (major, minor) = folder.strip_prefix(runtime)?.strip_prefix('-')?.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        };
        let folders = fs::read_dir(&tools).expect("the folder of tools").flatten();
        let mut releases: Vec<_> = folders.filter_map(|folder| release(folder.file_name().to_str()?)).collect();
        assert!(!releases.is_empty(), "{} has no {runtime}: run `cargo xtask test`", tools.display());
        releases.sort();
        releases.into_iter().map(|(major, minor)| Self { runtime, version: format!("{major}.{minor}") }).collect()
    }
}

impl fmt::Display for Interpreter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.runtime, self.version)
    }
}
