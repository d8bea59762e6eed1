//! A worker shows while it has a request, and not between two.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use podspy_api::Code;
use tempfile::TempDir;

use super::Execution;
use super::fastcgi::{self, Load};
use crate::program::Program;
use crate::sampling::{Captured, Sampling, sample};
use crate::versions::{DEBIANS_PHP, NEWEST_PHP, prefix, wants_all_versions};

/// One process that serves one request after another, as each of FPM's workers does.
pub struct Server {
    pub program: Program,
    pub port: u16,
    root: TempDir,
}

impl Server {
    pub fn fastcgi(runtime: &str, execution: Execution) -> Self {
        Self::start(|port, _| {
            let mut command = Command::new(prefix(runtime).join("bin/php-cgi"));
            command.args(execution.options(runtime)).arg(format!("-b127.0.0.1:{port}"));
            command.env("PHP_FCGI_MAX_REQUESTS", "0");
            command
        })
    }

    fn apache() -> Self {
        Self::start(|port, root| {
            let modules = prefix(DEBIANS_PHP).join("root/usr/lib/apache2/modules");
            let (modules, folder) = (modules.display(), root.display());
            let configuration = format!(
                "LoadModule mpm_prefork_module {modules}/mod_mpm_prefork.so
                 LoadModule authz_core_module {modules}/mod_authz_core.so
                 LoadModule php_module {modules}/libphp8.2.so
                 ServerName localhost
                 Listen 127.0.0.1:{port}
                 PidFile pid
                 ErrorLog /dev/null
                 DocumentRoot {folder}
                 SetHandler application/x-httpd-php
                "
            );
            fs::write(root.join("apache.conf"), configuration).unwrap();
            let mut command = Command::new(prefix(DEBIANS_PHP).join("bin/apache2"));
            command.args(["-X", "-f", "apache.conf", "-d"]).arg(root);
            command
        })
    }

    fn start(command: impl FnOnce(u16, &Path) -> Command) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let root = tempfile::tempdir().unwrap();
        let program = Program::launch(&mut command(port, root.path()));
        let deadline = Instant::now() + Duration::from_secs(90);
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(Instant::now() < deadline, "the server did not start");
            std::thread::sleep(Duration::from_millis(10));
        }
        Self { program, port, root }
    }

    /// Returns the script's path.
    pub fn add_script(&self, name: &str, code: &str) -> String {
        let path = self.root.path().join(name);
        fs::write(&path, format!("<?php {code}")).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// The last request may still be ending, so this takes dumps until one is empty.
    fn assert_idle(&self) {
        let dump = || Sampling::start(self.program.pid(), "kind=threads").outcomes().remove(0).report;
        let deadline = Instant::now() + Duration::from_secs(90);
        let report = std::iter::repeat_with(dump).find(|it| it.error.is_some() || Instant::now() > deadline).unwrap();
        let error = report.error.as_ref().unwrap_or_else(|| panic!("{report:#?}"));
        assert!(error.code == Code::Idle && error.message.contains("idle workers"), "{report:#?}");
        assert_eq!(report.notes, []);
    }
}

fn under_script(captured: &Captured, script: &str) -> f64 {
    let samples = captured.profile.samples().filter(|&it| captured.label(it, "script").as_deref() == Some(script));
    samples.map(|sample| sample.values[captured.profile.default_column()] as f64).sum()
}

#[test]
fn wall_has_the_time_of_requests_and_none_of_the_time_between_them() {
    let server = Server::fastcgi(NEWEST_PHP, Execution::Opcache);
    let script = server.add_script("nap.php", "$t = hrtime(true); usleep(6000); echo hrtime(true) - $t;");
    server.assert_idle();
    let mut sampling = Sampling::start(server.program.pid(), "kind=wall,rate=499");
    let port = server.port;
    let client = std::thread::spawn(move || {
        let one = |_| {
            std::thread::sleep(Duration::from_millis(14));
            fastcgi::request(port, &script).unwrap().lines().last().unwrap().parse::<f64>().unwrap()
        };
        (0..80).map(one).sum::<f64>()
    });
    sampling.until(|_| client.is_finished());
    let (wall, napped) = (sampling.stop(), client.join().unwrap());
    // If the pauses counted, this would be about 3.
    let ratio = wall.under("usleep") / napped;
    assert!((0.5..1.5).contains(&ratio), "{ratio}: {}", wall.text());
    server.assert_idle();
}

#[test]
fn cpu_is_split_between_scripts_by_their_work() {
    let server = Server::fastcgi(NEWEST_PHP, Execution::Opcache);
    let spin = |name, rounds: u32| server.add_script(name, &format!("for ($n = 0; $n < {rounds}; $n++); echo $n;"));
    let (heavy, light) = (spin("heavy.php", 3_000_000), spin("light.php", 1_000_000));
    let _load = Load::start(server.port, vec![heavy.clone(), light.clone()], Duration::from_millis(3));
    let cpu = sample(server.program.pid(), "rate=997", 1000);
    let shares = [heavy, light].map(|script| under_script(&cpu, &script) / cpu.total());
    assert!((shares[0] - 0.75).abs() < 0.1 && (shares[1] - 0.25).abs() < 0.1, "{shares:?}: {}", cpu.text());
}

/// Only `--all-versions` installs Apache. Without it, PHP's own web server stands in.
#[test]
fn a_web_server_shows_a_request_with_its_script_and_nothing_before_or_after() {
    let built_in = Server::start(|port, root| {
        let mut command = Execution::Plain.command(NEWEST_PHP);
        command.args(["-q", "-S", &format!("127.0.0.1:{port}"), "-t"]).arg(root);
        command
    });
    let apache = wants_all_versions().then(|| (Server::apache(), "apache2handler"));
    for (server, interface) in [(built_in, "cli-server")].into_iter().chain(apache) {
        let code = "function hold() { while (!file_exists(__DIR__ . '/go')) usleep(10000); } hold();";
        let script = server.add_script("hold.php", code);
        server.assert_idle();
        let mut client = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        std::io::Write::write_all(&mut client, b"GET /hold.php?token=s3cret HTTP/1.0\r\n\r\n").unwrap();
        let wall = sample(server.program.pid(), "kind=wall", 30);
        assert!(wall.under("hold") > 0.0 && under_script(&wall, &script) >= wall.under("hold"), "{}", wall.text());
        assert!(wall.profile.samples().all(|it| wall.label(it, "thread").unwrap() == interface), "{}", wall.text());
        server.add_script("go", "");
        std::io::copy(&mut client, &mut std::io::sink()).unwrap();
        drop(client);
        server.assert_idle();
    }
}
