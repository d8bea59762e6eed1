//! Steady creation of pods, as dry runs: admission treats them as it treats real ones.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use podspy_tests::{Namespace, manifest, sidecar_of};

const BATCH: usize = 25;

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

    fn send_batch(&mut self, namespace: &Namespace) {
        let outcome = namespace.dry_run(&manifest::list((0..BATCH).map(|n| manifest::sleeper(&format!("pod-{n}")))));
        let accepted = outcome.objects();
        self.sent += BATCH;
        self.rejected += BATCH - accepted.len();
        self.missed += accepted.iter().filter(|pod| sidecar_of(pod).is_none()).count();
        self.complaints += &outcome.stderr;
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
    admissions.send_batch(&namespace);
    thread::scope(|scope| {
        // The traffic must end also if the disturbance panics, or the scope would never end.
        let _end = SetOnDrop(&is_over);
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                admissions.send_batch(&namespace);
            }
        });
        disturbance();
    });
    admissions.send_batch(&namespace);
    println!("{} pods: {} rejected, {} missed", admissions.sent, admissions.rejected, admissions.missed);
    admissions
}
