//! Opens a store of each version that has been released. The files in fixtures/ never change.

use podspy_api::{Code, State};

use crate::store::{FIRINGS, Registry, Store, TRIGGERS};
use crate::triggers::annotations::Seen;
use crate::triggers::rules::Firing;

#[test]
fn a_store_of_version_1_opens_whole() {
    let copy = tempfile::tempdir().unwrap();
    assert!(std::process::Command::new("cp").args(["-R", "fixtures/v1"]).arg(copy.path()).status().unwrap().success());
    let registry = Registry::open(Store::new(copy.path(), 4 << 20));

    let [interrupted, failed, done] = &registry.list()[..] else { panic!("{:?}", registry.list()) };
    assert_eq!([interrupted, failed, done].map(|record| record.state), [State::Done, State::Failed, State::Done]);
    assert_eq!((interrupted.notes[0].code, failed.error.as_ref().unwrap().code), (Code::Interrupted, Code::WrongKind));
    for (record, samples) in [(interrupted, 44), (done, 19)] {
        let profile = podspy_profile::read(std::fs::read(registry.store.result(record.id)).unwrap(), 1 << 20).unwrap();
        assert_eq!([record.samples, profile.sample_count(), profile.timeline().moments().len() as u64], [samples; 3]);
    }
    assert_eq!(registry.store.state::<Seen>(TRIGGERS).unwrap().advance(None, Some("500ms")), []);
    assert_eq!(registry.store.state::<Vec<Firing>>(FIRINGS).unwrap().len(), 1);
}
