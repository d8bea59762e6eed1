//! `kind=allocs`.

use podspy_api::Code;

use crate::app::{App, for_each_version, note, weight};

#[test]
fn garbage_counts_and_shares_are_within_5_points_of_what_was_allocated() {
    for_each_version(|version| {
        let mut app = App::start_without_inlining(version);
        app.ask("repeat allocate 20");
        let (mut large, mut small, mut samples) = (0.0, 0.0, 0);
        while samples < 3000 {
            let taken = app.capture("allocs,1s");
            large += weight(&taken.profile, "makeLarge");
            small += weight(&taken.profile, "makeSmall");
            samples += taken.profile.total(0);
            assert!(note(&taken, Code::Approximate).contains("Buffers"));
        }
        // The one allocates 900,000 elements a round, and the other 300,000.
        let share = 100.0 * large / (large + small);
        assert!((share - 75.0).abs() <= 5.0, "{share}");
        app.assert_restored();
    });
}
