//! Reports the state of the app's containers, four times a second. It runs only while there are rules.

use std::time::Duration;

use podspy_api::Problem;
use podspy_sampler::containers::Watcher;

pub const ROLE: &str = "watch";
pub const GAP: Duration = Duration::from_millis(250);

pub fn run() -> Result<(), Problem> {
    let mut watcher = Watcher::default();
    loop {
        super::pipe::answer(&watcher.read())?;
        std::thread::sleep(GAP);
    }
}
