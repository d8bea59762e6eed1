//! What history costs while it is always on.

use std::thread::sleep;
use std::time::Duration;

use crate::Part;
use crate::container::Container;
use crate::measure::Report;
use crate::sampler::{Sidecar, WebApp};

pub const PARTS: &[Part] = &[("workers", workers)];
const MINUTES: usize = 5;

/// The history is a minute long, so that for most of the run it is full and drops as much as it adds.
fn workers(report: &mut Report) {
    let _container = Container::enter();
    let _rails = WebApp::rails(4, 4, Duration::ZERO);
    let sidecar = Sidecar::annotated("podspy/history=\"1m\"\n");
    // Attaching and the app's own warming up are left out of the measurement.
    sleep(Duration::from_secs(30));
    let minute = |_| {
        let before = sidecar.cpu_seconds();
        let peak = sidecar.peak_mebibytes(12, Duration::from_secs(5));
        (100.0 * (sidecar.cpu_seconds() - before) / 60.0, peak)
    };
    let (percents, peaks): (Vec<_>, Vec<_>) = (0..MINUTES).map(minute).unzip();
    let record = sidecar.record(&sidecar.begin("last=60s"));
    // The cost counts only if history did all of its work.
    assert!(record["vitals"][0]["run_queue_seconds"].is_number(), "history kept no vitals: {record:#}");
    sidecar.record(&sidecar.begin("kind=threads&last=1s"));
    println!(
        "in each minute {percents:.2?}% of a core and at most {peaks:.1?} MiB, for {} samples in the last",
        record["samples"]
    );
    report.at_most(
        "history of four busy workers, percent of a core",
        percents.iter().sum::<f64>() / MINUTES as f64,
        0.5,
    );
    report.at_most("its memory, MiB", peaks.iter().copied().fold(0.0, f64::max), 32.0);
    report.at_most("its last minute's memory over its second's", peaks[MINUTES - 1] / peaks[1], 1.1);
}
