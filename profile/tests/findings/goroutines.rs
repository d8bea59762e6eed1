//! What two dumps of goroutines show, with the states that a dump from memory has and without.

use podspy_api::FindingCode::{self, MemoryGrowing, ThreadsStuck};
use podspy_api::vitals::Rise;
use podspy_api::{Kind, Vitals};

use crate::pod::{MIB, assert_found, goroutines, healthy};

const LOCK: &str = "main.transfer@/src/bank.go;sync.(*Mutex).Lock@sync/mutex.go;runtime.gopark@runtime/proc.go";
const SEND: &str = "main.report@/src/bank.go;runtime.chansend1@runtime/chan.go;runtime.gopark@runtime/proc.go";

#[track_caller]
fn check(vitals: &Vitals, dumps: [(i64, &str); 2], expected: &[(FindingCode, &str)]) {
    let [before, after] = [goroutines(0, &dumps[..1]), goroutines(10, &dumps[1..])];
    assert_found(vitals.clone(), &[(Kind::Goroutine, &before), (Kind::Goroutine, &after)], expected);
}

#[test]
fn a_goroutine_that_has_been_woken_is_not_stuck_and_two_sources_are_not_compared() {
    let resting = Vitals { cores: 0.001, ..healthy() };
    let [parked, woken] = ["sync.Mutex.Lock", "runnable"].map(|state| format!("{LOCK} [{state}]"));
    check(&resting, [(2, &parked), (2, &parked)], &[(ThreadsStuck, "check the order in which")]);
    check(&resting, [(2, LOCK), (2, LOCK)], &[(ThreadsStuck, "debug=2")]);
    check(&resting, [(2, &woken), (2, &woken)], &[]);
    check(&resting, [(2, &parked), (2, LOCK)], &[]);
}

#[test]
fn growing_memory_names_the_place_where_goroutines_pile_up() {
    let memory_rise = Some(Rise { bytes: 50 * MIB, seconds: 10.0 });
    let growing = Vitals { memory_bytes: 300 * MIB, memory_rise, ..healthy() };
    let sending = format!("{SEND} [chan send]");
    let named = "9000 wait in main.report (/src/bank.go:7), for chan send, which is 4000 more than 10 s before";
    check(&growing, [(5000, &sending), (9000, &sending)], &[(MemoryGrowing, named)]);
    check(&growing, [(5000, SEND), (9000, SEND)], &[(MemoryGrowing, "(/src/bank.go:7), which is 4000 more")]);
    for steady in [[10, 90], [9000, 9200], [9000, 5000]] {
        check(&growing, steady.map(|count| (count, &*sending)), &[(MemoryGrowing, "one of heap (Go) what takes it")]);
    }

    let pool = [goroutines(0, &[(300, SEND), (700, LOCK)]), goroutines(10, &[(700, SEND), (300, LOCK)])];
    let mut cut = [goroutines(0, &[(5000, SEND)]), goroutines(10, &[(9000, SEND)])];
    cut[0].comments.push(format!("podspy: {}.", podspy_profile::CUT_SHORT));
    for [before, after] in [pool, cut] {
        let dumps = [(Kind::Goroutine, &before), (Kind::Goroutine, &after)];
        assert_found(growing.clone(), &dumps, &[(MemoryGrowing, "one of heap (Go) what takes it")]);
    }
}
