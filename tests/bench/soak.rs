//! Whether the sidecar's memory and descriptors stay flat while it is used without a pause.

use std::time::{Duration, Instant};

use crate::Part;
use crate::measure::{Report, median};
use crate::sampler::{Sidecar, WebApp};

pub const PARTS: &[Part] = &[("captures", captures)];
const LENGTH: Duration = Duration::from_secs(300);
const SETTINGS: [&str; 5] =
    ["duration=300ms", "kind=wall&duration=300ms", "kind=threads", "last=20s", "duration=300ms&rate=499"];
const FORMATS: [&str; 5] = ["svg", "html", "speedscope", "text", "folded"];

fn captures(report: &mut Report) {
    let annotations = "podspy/history=\"1m\"\npodspy/when=\"exit\"\n";
    let _rails = WebApp::rails(2, 2, Duration::from_millis(10));
    let sidecar = Sidecar::annotated(annotations);
    let began = Instant::now();
    let mut readings = Vec::new();
    while began.elapsed() < LENGTH {
        let paths = SETTINGS.map(|settings| sidecar.begin(settings));
        for (path, format) in paths.iter().zip(FORMATS) {
            sidecar.download(path, format);
        }
        readings.push([sidecar.mebibytes(), sidecar.descriptors()]);
    }
    // In the first fifth the store and the history are still filling.
    let fifths: Vec<_> = readings.chunks_exact(readings.len() / 5).collect();
    println!("{} captures in {LENGTH:?}", readings.len() * SETTINGS.len());
    for (column, what) in ["MiB of memory", "open descriptors"].into_iter().enumerate() {
        let medians: Vec<_> = fifths.iter().map(|fifth| median(fifth.iter().map(|reading| reading[column]))).collect();
        println!("{what}, in each fifth of the run: {medians:.1?}");
        report.at_most(&format!("{what}, the last fifth over the second"), medians[4] / medians[1], 1.1);
    }
}
