//! Stacks are Ruby's own, and never ones that the program did not have.

use std::collections::BTreeMap;

use crate::program::Program;
use crate::sampling::{Captured, Frame, Sampling, sample};
use crate::versions::{NEWEST_RUBY, and_other_platforms, is_emulated, rubies, rubies_from};

type Backtrace = Vec<(String, String, u32)>;

/// A stack as `backtrace_locations` gives it: innermost first, and C methods at their caller's place.
fn as_backtrace(frames: Vec<Frame>, runtime: &str) -> Backtrace {
    let mut backtrace: Backtrace = Vec::new();
    for Frame { name, file, line } in frames {
        // Since 4.0, Ruby passes those of its own methods that are written in Ruby off as C. 3.4 does so only
        // for `Array#each`, which it has in Ruby when YJIT is on.
        let is_disguised = file.starts_with("<internal:") && (runtime >= "ruby-4.0" || name == "Array#each");
        let caller = backtrace.last().filter(|_| file.is_empty() || is_disguised);
        let (file, line) = caller.map_or((file, line), |(_, file, line)| (file.clone(), *line));
        backtrace.push((if runtime >= "ruby-3.4" { name } else { without_class(&name) }, file, line));
    }
    backtrace.reverse();
    backtrace
}

fn without_class(name: &str) -> String {
    let (nesting, method) =
        name.rsplit_once(" in ").map_or((String::new(), name), |(nesting, method)| (format!("{nesting} in "), method));
    nesting + method.rsplit(['#', '.']).next().unwrap()
}

/// Each Ruby with an option for its command line: one that changes nothing, and `--yjit` where its build has that.
fn with_and_without_yjit() -> Vec<(&'static str, &'static str)> {
    let plain = and_other_platforms(rubies()).into_iter().map(|runtime| (runtime, "-W0"));
    plain.chain(rubies_from("ruby-3.3").into_iter().map(|runtime| (runtime, "--yjit"))).collect()
}

fn dump(program: &Program) -> Captured {
    Sampling::start(program.pid(), "kind=threads").finish()
}

fn stacks_by_thread(dump: &Captured) -> BTreeMap<String, Vec<Frame>> {
    dump.profile.samples().map(|sample| (dump.label(sample, "thread").unwrap(), dump.frames(sample))).collect()
}

#[test]
fn parked_threads_have_the_frames_and_lines_of_rubys_own_backtraces() {
    for (runtime, option) in with_and_without_yjit() {
        let program = Program::start(runtime, &[option, "parked.rb"]);
        let expected: BTreeMap<String, Backtrace> = serde_json::from_str(&program.first_line).unwrap();
        let mut stacks = stacks_by_thread(&dump(&program));
        for (thread, backtrace) in expected {
            let frames = stacks
                .remove(&thread)
                .unwrap_or_else(|| panic!("{runtime}: no thread {thread} among {:?}", stacks.keys()));
            assert_eq!(as_backtrace(frames, runtime), backtrace, "{runtime} {option}: {thread}");
        }
        assert_eq!(stacks.keys().collect::<Vec<_>>(), ["main"], "{runtime}");
    }
}

#[test]
fn methods_have_their_class_and_threads_their_state_on_every_version() {
    for runtime in and_other_platforms(rubies()) {
        let dump = dump(&Program::start(runtime, &["parked.rb"]));
        let stacks = stacks_by_thread(&dump);
        for (thread, name) in [
            ("blocks", "block (2 levels) in Greeting#greet"),
            ("blocks", "Kernel#sleep"),
            ("special variables", "Greeting.wave"),
            ("special variables", "IO#read"),
            ("super", "Shop::Base#total"),
            ("super", "Shop::Cart#total"),
            ("rescue", "Shop::Cart.open"),
            ("a name that is longer than the kernel's 15 bytes", "Shop::Cart#größe"),
            ("a name that is longer than the kernel's 15 bytes", "wait"),
        ] {
            assert!(
                stacks[thread].iter().any(|frame| frame.name == name),
                "{runtime}: no {name} in {:#?}",
                stacks[thread]
            );
        }
        let state = |thread: &str| {
            dump.label(
                dump.profile.samples().find(|&sample| dump.label(sample, "thread").unwrap() == thread).unwrap(),
                "state",
            )
            .unwrap()
        };
        assert_eq!(
            [state("super"), state("a name that is longer than the kernel's 15 bytes")],
            ["blocked", "blocked with no timeout"],
            "{runtime}"
        );
    }
}

#[test]
fn classes_that_churn_and_compact_never_mix_in_a_stack() {
    for runtime in rubies() {
        let program = Program::start(runtime, &["churn.rb"]);
        let mut sampling = Sampling::start(program.pid(), "rate=997");
        sampling.until_samples(2000);
        // A program that the machine has held up gives many samples of few generations.
        sampling.until_profile(|captured| files_in(captured) > 100);
        let captured = sampling.stop();
        let mut in_time_order = Vec::new();
        let mut partial = 0;
        for moment in captured.profile.timeline().moments() {
            let frames = captured.frames(captured.profile.sample(moment.row));
            let Some(start) =
                frames.iter().position(|frame| frame.name.contains("outer_") || frame.name.contains("inner_"))
            else {
                continue;
            };
            let number: u32 = frames[start].name.rsplit('_').next().unwrap().parse().unwrap();
            let own = frames[start..].iter().filter(|frame| frame.file.starts_with("generation_"));
            assert!(own.clone().count() <= 3, "{runtime}: {frames:#?}");
            for (frame, (nesting, method, line)) in
                own.zip([("", "outer", 2), ("block in ", "outer", 2), ("", "inner", 3)])
            {
                let whole = Frame {
                    name: format!("{nesting}Generation{number}#{method}_{number}"),
                    file: format!("generation_{number}.rb"),
                    line,
                };
                // A frame that Ruby is still filling in may lack its class or its line, but has no wrong one.
                let is_partial = frame != &whole
                    && Some(frame) == frames.last()
                    && [&whole.name, &without_class(&whole.name)].contains(&&frame.name)
                    && frame.file == whole.file
                    && [line, 0].contains(&frame.line);
                assert!(frame == &whole || is_partial, "{runtime}: no {whole:?} in {frames:#?}");
                partial += usize::from(is_partial);
            }
            in_time_order.push(number);
        }
        assert!(partial <= in_time_order.len() / 50, "{runtime}: {partial} of {}", in_time_order.len());
        // A stale name would be that of an earlier generation.
        assert!(in_time_order.is_sorted(), "{runtime}: {in_time_order:?}");
        in_time_order.dedup();
        assert!(in_time_order.len() > 50, "{runtime}: {in_time_order:?} {:?}\n{}", captured.report, captured.text());
    }
}

fn files_in(captured: &Captured) -> usize {
    let frames = captured.profile.samples().flat_map(|sample| captured.frames(sample));
    frames.map(|frame| frame.file).collect::<std::collections::BTreeSet<_>>().len()
}

#[test]
fn calls_faster_than_a_read_are_seen_and_never_under_the_wrong_caller() {
    for (runtime, option) in with_and_without_yjit() {
        let program = Program::start(runtime, &[option, "flicker.rb"]);
        let mut sampling = Sampling::start(program.pid(), "rate=997");
        sampling.until_samples(2000);
        // Compiled, `a1` may be in as few as 2 samples of 1,000, so a fixed number of them can miss it.
        let shows_short_calls = |it: &Captured| it.under("a1") > 0.0 && it.under("e1") > 0.05 * it.total();
        sampling.until_profile(shows_short_calls);
        let captured = sampling.stop();
        let paths = ["a1 a2 a3", "b1 b2", "c1", "d1 each_index d1 d2", "e1 count e1 e2"];
        for sample in captured.profile.samples() {
            let frames = captured.frames(sample);
            let inner = frames.iter().skip_while(|frame| frame.name != "Flicker#run").skip(1);
            let path = inner.map(|frame| frame.name.rsplit('#').next().unwrap()).collect::<Vec<_>>().join(" ");
            assert!(paths.iter().any(|whole| whole.starts_with(&path)), "{runtime} {option}: it never ran {path}");
        }
        assert!(shows_short_calls(&captured), "{runtime} {option}: {}", captured.text());
        assert!(
            captured.report.quality.dropped < captured.report.samples / 20,
            "{runtime}: {:?}",
            captured.report.quality
        );
    }
}

#[test]
fn a_stack_past_the_depth_limit_is_marked_and_noted() {
    let script = "def down(n) = n.zero? ? (puts; $stdout.flush; sleep) : down(n - 1); down(6000)";
    let program = Program::start(NEWEST_RUBY, &["-e", script]);
    let captured = sample(program.pid(), "kind=wall", 5);
    let frames = captured.frames(captured.profile.samples().last().unwrap());
    assert_eq!(
        (frames.len(), frames[0].name.as_str(), frames[4096].name.as_str()),
        (4097, "[truncated]", "Kernel#sleep")
    );
    assert_eq!(captured.notes_on_target()[0].code, podspy_api::Code::Truncated);
}

#[test]
fn rbspy_agrees_on_the_ruby_frames() {
    let script =
        "def inner; n = 0; n += 1 while true; end; def outer; [1].each { inner }; end; puts; $stdout.flush; outer";
    for runtime in and_other_platforms(rubies()).into_iter().filter(|runtime| !is_emulated(runtime)) {
        let program = Program::start(runtime, &["-e", script]);
        let [own, oracle] = ["auto", "rbspy"].map(|engine| {
            let captured = sample(program.pid(), &format!("engine={engine}"), 50);
            let frames = captured.frames(captured.profile.samples().max_by_key(|sample| sample.values[0]).unwrap());
            frames
                .iter()
                .filter(|frame| !frame.name.contains("each"))
                .map(|frame| without_class(&frame.name))
                .collect::<Vec<_>>()
        });
        assert_eq!(own, ["<main>", "outer", "block in outer", "inner"], "{runtime}");
        assert!(oracle.ends_with(&own), "{runtime}: {oracle:?}");
    }
}
