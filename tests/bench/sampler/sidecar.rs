//! The released sidecar, as plain processes.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use podspy_api::layout;
use podspy_tests::{Folded, eventually};
use serde_json::Value;
use tempfile::TempDir;

use super::targets::{Process, children, free_port, request};

pub struct Sidecar {
    supervisor: Process,
    port: u16,
    _store: TempDir,
}

impl Sidecar {
    pub fn start() -> Self {
        Self::annotated("")
    }

    /// `annotations` are as the kubelet writes them.
    pub fn annotated(annotations: &str) -> Self {
        Self::spawn(annotations, &[])
    }

    pub fn with_perf() -> Self {
        Self::spawn("", &[(layout::ENV_PERF, "true")])
    }

    fn spawn(annotations: &str, variables: &[(&str, &str)]) -> Self {
        let port = free_port();
        let store = tempfile::tempdir().unwrap();
        fs::write(store.path().join("annotations"), annotations).unwrap();
        let programs = std::env::var("PODSPY_PROGRAMS").expect("`cargo xtask bench` sets PODSPY_PROGRAMS");
        let mut command = Command::new(format!("{programs}/podspy-sidecar"));
        command
            // A pod has no such variable, and with it each error would walk the sidecar's own stack.
            .env_remove("RUST_BACKTRACE")
            .envs(variables.iter().copied())
            .env("PODSPY_PORT", port.to_string())
            .env("PODSPY_STORE_DIR", store.path())
            .env("PODSPY_POD_INFO_DIR", store.path());
        let supervisor = Process(command.stderr(Stdio::null()).spawn().unwrap());
        eventually("the sidecar to answer", || request(port, "GET", "/healthz"));
        Self { supervisor, port, _store: store }
    }

    /// Starts a capture, and returns its path.
    pub fn begin(&self, query: &str) -> String {
        format!("/v1/captures/{}", self.json("POST", &format!("/v1/captures?{query}"))["id"].as_str().unwrap())
    }

    /// Waits for a capture's result, and returns its record.
    pub fn record(&self, path: &str) -> Value {
        self.result(path);
        let record = self.json("GET", path);
        assert_eq!(record["state"], "done", "{record:#}");
        record
    }

    /// Like `record`, but also waits until every worker has ended.
    pub fn finish(&self, path: &str) -> Value {
        let record = self.record(path);
        self.outlast(path);
        record
    }

    /// Waits until a capture and every worker have ended, even if it has failed.
    pub fn outlast(&self, path: &str) {
        self.result(path);
        // The time of a worker counts only once the server has waited for it.
        eventually("the workers to end", || (self.pids().len() == 2).then_some(()));
    }

    pub fn result(&self, path: &str) -> Vec<u8> {
        request(self.port, "GET", &format!("{path}/profile?format=pprof")).unwrap()
    }

    pub fn folded(&self, path: &str) -> Folded {
        self.record(path);
        let text = request(self.port, "GET", &format!("{path}/profile?format=folded")).unwrap();
        Folded::parse(&String::from_utf8_lossy(&text))
    }

    pub fn is_running(&self, path: &str) -> bool {
        self.json("GET", path)["state"] == "running"
    }

    /// A capture that fails is part of the exercise too.
    pub fn download(&self, path: &str, format: &str) {
        request(self.port, "GET", &format!("{path}/profile?format={format}")).unwrap();
    }

    pub fn descriptors(&self) -> f64 {
        self.pids().iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd"))).flatten().count() as f64
    }

    /// Returns the memory of all its processes, with the pages that they share counted once.
    pub fn mebibytes(&self) -> f64 {
        self.sum("smaps_rollup", "Pss:") / 1024.0
    }

    /// Returns the CPU time of the processes that run, and of those that they have waited for.
    pub fn cpu_seconds(&self) -> f64 {
        let of = |pid: &u32| {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
            let nanos = |thread: fs::DirEntry| {
                fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
            };
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
            let child_ticks: f64 =
                stat.rsplit_once(") ")?.1.split(' ').skip(13).take(2).flat_map(str::parse::<f64>).sum();
            Some(threads.filter_map(nanos).sum::<f64>() / 1e9 + child_ticks / 100.0)
        };
        self.pids().iter().filter_map(of).sum()
    }

    /// Reads the memory this many times, each after `gap`, and returns the highest reading.
    pub fn peak_mebibytes(&self, readings: usize, gap: Duration) -> f64 {
        let mut peak: f64 = 0.0;
        for _ in 0..readings {
            std::thread::sleep(gap);
            peak = peak.max(self.mebibytes());
        }
        peak
    }

    pub fn wake_ups(&self) -> f64 {
        self.sum("status", "voluntary_ctxt_switches:")
    }

    /// Returns the highest value that any of its processes has in this field of a file in /proc.
    pub fn largest(&self, file: &str, field: &str) -> f64 {
        self.values(file, field).into_iter().fold(0.0, f64::max)
    }

    fn json(&self, method: &str, path: &str) -> Value {
        serde_json::from_slice(&request(self.port, method, path).unwrap()).unwrap()
    }

    fn pids(&self) -> Vec<u32> {
        let mut pids = vec![self.supervisor.0.id()];
        let mut next = 0;
        while let Some(&pid) = pids.get(next) {
            pids.extend(children(pid));
            next += 1;
        }
        pids
    }

    fn sum(&self, file: &str, field: &str) -> f64 {
        self.values(file, field).into_iter().sum()
    }

    fn values(&self, file: &str, field: &str) -> Vec<f64> {
        let texts = self.pids().into_iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/{file}")).ok());
        let number = |line: &str| line.strip_prefix(field)?.split_whitespace().next()?.parse::<f64>().ok();
        texts.filter_map(|text| text.lines().find_map(number)).collect()
    }
}
