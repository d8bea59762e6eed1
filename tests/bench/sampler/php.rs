//! What sampling PHP costs. No registry has phpspy, so there is no peer.

use std::process::{Command, Stdio};

use podspy_tests::eventually;

use super::targets::children;
use super::{Deep, Process, RATE, SECONDS, Sidecar, micros_per_sample, tool};
use crate::measure::Report;

const WORKERS: usize = 16;

pub fn measure(report: &mut Report) {
    let deep = Deep::start("php-8.5/bin/php", "deep.php");
    let micros = micros_per_sample(|| {
        let sidecar = Sidecar::start();
        let record = sidecar.finish(&sidecar.begin(&format!("pid={}&seconds={SECONDS}&rate={RATE}", deep.pid())));
        record["samples"].as_f64().unwrap()
    });
    drop(deep);
    report.at_most("120 frames on PHP 8.5, µs of CPU a sample", micros, 300.0);

    let [small, large] = [1, 1 + WORKERS].map(micros_per_tick_of_idle_pool);
    println!("a tick of wall costs {small:.0} µs with one idle FPM worker, and {large:.0} µs with {WORKERS} more");
    report.at_most("an idle FPM worker, µs a tick", (large - small) / WORKERS as f64, 10.0);
}

fn micros_per_tick_of_idle_pool(workers: usize) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let configuration = folder.path().join("fpm.conf");
    let pool = format!("listen = {}/socket\npm = static\npm.max_children = {workers}", folder.path().display());
    std::fs::write(&configuration, format!("error_log = /dev/null\n[idle]\n{pool}\n")).unwrap();
    let mut command = Command::new(tool("debian/php-fpm/bin/php-fpm"));
    command.args(["--nodaemonize", "--allow-to-run-as-root", "--fpm-config"]).arg(configuration);
    let fpm = Process(command.stderr(Stdio::null()).spawn().unwrap());
    eventually("FPM's workers", || (children(fpm.0.id()).len() == workers).then_some(()));
    micros_per_sample(|| {
        let sidecar = Sidecar::start();
        sidecar.outlast(&sidecar.begin(&format!("kind=wall&seconds={SECONDS}&rate={RATE}")));
        SECONDS.parse::<f64>().unwrap() * RATE.parse::<f64>().unwrap()
    })
}
