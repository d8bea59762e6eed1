//! Real servers that have Python in them, and that give each app an interpreter of its own.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use podspy_sampler::Session;
use podspy_sampler::survey::survey;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::sampling::{Captured, ROOMY, Sampling, capture_id, settings_for};
use crate::versions::{prefix, wants_all_versions};

const APPS: [&str; 2] = ["shop", "blog"];
const START_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
enum Setup {
    /// The tool, and further arguments.
    Uwsgi(&'static str, &'static [&'static str]),
    /// Further lines for its configuration.
    Apache(&'static str),
}

fn setups() -> Vec<Setup> {
    const THREADS: &[&str] = &["--master", "--threads=3"];
    let mut setups = vec![Setup::Uwsgi("uwsgi-3.12", THREADS)];
    if wants_all_versions() {
        setups.extend(["uwsgi-3.10", "uwsgi-3.12"].map(|tool| Setup::Uwsgi(tool, &[])));
        setups.push(Setup::Uwsgi("uwsgi-3.10", THREADS));
        setups.push(Setup::Apache(""));
        setups.push(Setup::Apache("WSGIRestrictEmbedded On\nWSGIDaemonProcess apps threads=3\nWSGIProcessGroup apps"));
    }
    setups
}

struct Server {
    child: Child,
    address: SocketAddr,
    _folder: TempDir,
}

impl Server {
    fn start(setup: Setup) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        // Apache's workers run as another user.
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let path = folder.path().display();
        fs::write(format!("{path}/app.py"), include_str!("programs/wsgi.py")).unwrap();
        let mut command;
        match setup {
            Setup::Uwsgi(tool, arguments) => {
                command = Command::new(prefix(tool).join("bin/uwsgi"));
                command.args([&format!("--http-socket={address}"), "--manage-script-name", "--disable-logging"]);
                command.args(APPS.map(|app| format!("--mount=/{app}={path}/app.py"))).args(arguments);
            }
            Setup::Apache(lines) => {
                let modules = ["mpm_event", "authz_core", "wsgi"]
                    .map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"));
                let aliases = APPS.map(|app| format!("WSGIScriptAlias /{app} {path}/app.py\n"));
                let configuration = format!(
                    "{}{}ServerName localhost\nListen {address}\nUser nobody\nGroup nogroup\nPidFile {path}/pid\n\
                     ErrorLog {path}/log\nDefaultRuntimeDir {path}\nWSGISocketPrefix {path}/wsgi\nServerLimit 1\n\
                     StartServers 1\nMaxRequestWorkers 25\n{lines}\n",
                    modules.concat(),
                    aliases.concat()
                );
                fs::write(format!("{path}/httpd.conf"), configuration).unwrap();
                command = Command::new("/usr/sbin/apache2");
                command.args(["-DFOREGROUND", "-f", &format!("{path}/httpd.conf")]);
            }
        }
        Self { child: command.process_group(0).spawn().unwrap(), address, _folder: folder }
    }

    /// Waits until the first app answers, and returns the PID of the process that runs it.
    fn worker(&self) -> u32 {
        let began = Instant::now();
        loop {
            if let Some(pid) = request(self.address, APPS[0]) {
                return pid;
            }
            assert!(began.elapsed() < START_LIMIT, "the server does not answer");
            thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.child), Signal::KILL).unwrap();
        self.child.wait().unwrap();
    }
}

fn request(address: SocketAddr, app: &str) -> Option<u32> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream.write_all(format!("GET /{app}/ HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    response.lines().last()?.parse().ok()
}

/// Two clients that each ask the apps in turn, until this is dropped.
struct Load(Arc<AtomicBool>);

impl Load {
    fn start(address: SocketAddr) -> Self {
        let is_over = Arc::new(AtomicBool::new(false));
        for is_over in [is_over.clone(), is_over.clone()] {
            let turns = APPS.into_iter().cycle().take_while(move |_| !is_over.load(Ordering::Relaxed));
            thread::spawn(move || turns.map_while(|app| request(address, app)).count());
        }
        Self(is_over)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn two_equally_busy_apps_of_one_process_get_half_each_and_an_idle_parent_is_not_starting() {
    for setup in setups() {
        let server = Server::start(setup);
        let worker = server.worker();
        let mut parents_history = Session::new(ROOMY);
        parents_history.start_history(
            capture_id(0),
            settings_for(server.child.id(), "cpu"),
            Duration::from_millis(200),
        );
        let mut parents_history = Sampling::drive(parents_history, 1);

        // mod_wsgi makes the second app's interpreter at its first request, which is during the capture.
        let mut sampling = Sampling::start(worker, "rate=997");
        let _load = Load::start(server.address);
        let shares_of = |cpu: &Captured| APPS.map(|app| cpu.under(app) / cpu.total());
        // On a busy machine samples come in clumps, and more are needed.
        let is_clear = |cpu: &Captured| shares_of(cpu).iter().all(|share| (0.46..0.53).contains(share));
        sampling.until_profile(|cpu| (cpu.report.samples > 1000 && is_clear(cpu)) || cpu.report.samples > 8000);
        let cpu = sampling.stop();
        let shares = shares_of(&cpu);
        println!("{setup:?}: {shares:.3?}");
        assert!(shares.iter().all(|share| (0.44..0.55).contains(share)), "{setup:?}: {}", cpu.text());

        parents_history.until_profile(|segment| segment.report.targets.iter().all(|target| target.problem.is_none()));
        let parent = survey(Some(server.child.id())).into_iter().find(|it| it.target.pid == server.child.id()).unwrap();
        assert_eq!(parent.target.runtime.is_none(), matches!(setup, Setup::Apache(_)), "{setup:?}: {parent:?}");
    }
}
