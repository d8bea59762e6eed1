//! Steady creation of pods, as dry runs: admission treats them as it treats real ones.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use podspy_tests::{Namespace, manifest, sidecar_of};

const PAUSE: Duration = Duration::from_millis(50);
const BEFORE_AND_AFTER: usize = 25;

#[derive(Debug, Default)]
pub struct Admissions {
    pub sent: usize,
    pub rejected: usize,
    /// These pods were accepted, but without the sidecar.
    pub missed: usize,
    complaints: String,
}

impl Admissions {
    #[track_caller]
    pub fn assert_all_injected(&self) {
        assert_eq!((self.rejected, self.missed), (0, 0), "rejected and missed of {}\n{}", self.sent, self.complaints);
    }

    fn send(&mut self, namespace: &Namespace) {
        let answer = namespace.admit(&manifest::sleeper("web"));
        self.sent += 1;
        if answer.status != 201 {
            self.rejected += 1;
            self.complaints += &answer.text();
        } else if sidecar_of(&answer.json()).is_none() {
            self.missed += 1;
        }
    }
}

/// Creates pods from before `disturbance` begins until after it has ended.
pub fn during(disturbance: impl FnOnce()) -> Admissions {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let namespace = Namespace::profiled("traffic");
    let is_over = AtomicBool::new(false);
    let mut admissions = Admissions::default();
    (0..BEFORE_AND_AFTER).for_each(|_| admissions.send(&namespace));
    thread::scope(|scope| {
        // The traffic must end also if the disturbance panics, or the scope would never end.
        let _end = SetOnDrop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                admissions.send(&namespace);
                thread::sleep(PAUSE);
            }
        });
        disturbance();
    });
    (0..BEFORE_AND_AFTER).for_each(|_| admissions.send(&namespace));
    println!("{} pods: {} rejected, {} missed", admissions.sent, admissions.rejected, admissions.missed);
    admissions
}
