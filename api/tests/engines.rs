//! What the rest of podspy assumes of the table of engines.

use std::collections::HashSet;

use podspy_api::runtime::titles;
use podspy_api::{Engine, Kind, Runtime};

#[test]
fn no_value_is_listed_twice_so_that_each_list_is_complete() {
    assert_eq!(HashSet::from(Runtime::ALL).len(), Runtime::ALL.len());
    assert_eq!(HashSet::from(Engine::ALL).len(), Engine::ALL.len());
    assert_eq!(HashSet::from(Kind::ALL).len(), Kind::ALL.len());
}

#[test]
fn every_engine_reads_a_runtime_and_every_kind_has_one() {
    for engine in Engine::ALL.into_iter().filter(|&engine| engine != Engine::Auto) {
        let reader = engine.successor().unwrap_or(engine);
        assert!(Runtime::ALL.iter().any(|runtime| runtime.engines().contains(&reader)), "{engine}");
    }
    for kind in Kind::ALL {
        assert!(Runtime::ALL.into_iter().any(|runtime| kind.suits(runtime)), "{kind}");
    }
}

#[test]
fn what_an_engine_says_of_a_kind_is_of_one_that_it_takes() {
    for engine in Engine::ALL {
        let abilities = engine.abilities();
        for kind in [abilities.dumped, abilities.in_history, abilities.exclusive, abilities.aliases].concat() {
            assert!(abilities.kinds.contains(&kind), "{engine} {kind}");
        }
    }
}

#[test]
fn history_keeps_the_kinds_that_some_engine_gives_it() {
    let is_given = |kind: &Kind| Engine::ALL.iter().any(|engine| engine.abilities().in_history.contains(kind));
    assert_eq!(Kind::ALL.into_iter().filter(is_given).collect::<Vec<_>>(), Kind::IN_HISTORY);
}

#[test]
fn a_message_names_every_runtime_that_needs_no_opt_in() {
    let sentence = titles("or");
    assert!(sentence.starts_with("Ruby, Python") && sentence.matches(" or ").count() == 1, "{sentence}");
    assert!(
        Runtime::ALL.iter().all(|runtime| sentence.contains(runtime.title()) != runtime.needs_opt_in()),
        "{sentence}"
    );
}
