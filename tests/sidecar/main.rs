//! The sidecar as a program, beside real apps, in a pod that is made without Kubernetes. The tests need root.
//!
//! Whatever Kubernetes itself decides is tested in tests/cluster.

mod attach;
mod captures;
mod failures;
mod findings;
mod forecast;
mod full_node;
mod go;
mod guarded;
mod harness;
mod history;
mod ignoring;
mod limits;
mod native;
mod neighbours;
mod openapi;
mod outbox;
mod pages;
mod php;
mod preload;
mod retained;
mod rules;
mod sampling;
mod scrapes;
mod starting;
mod store;
mod tasks;
mod thin;
mod versions;
mod vitals;
mod without_pprof;

use podspy_tests::Folded;
use podspy_tests::manifest::SPINNING_METHOD;

/// Asserts that a CPU profile shows an app that did nothing but `spin_forever`.
#[track_caller]
fn assert_spinning(folded: &Folded) {
    folded.assert_share_above(0.9, &[SPINNING_METHOD]);
    folded.assert_unsampled_below(0.1);
}
