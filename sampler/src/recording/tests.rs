//! Whole recordings, fed with made-up samples.

use std::rc::Rc;

use podspy_profile::pprof;

use super::*;
use crate::os::wake;
use crate::sample::stack::{Address, Frame, Mapping, Stack};
use crate::sample::{State, Thread, Vantage};

fn recording(settings: &str, span: Span, now: Instant) -> Recording {
    Recording::new("0000000001".parse().unwrap(), settings.parse().unwrap(), span, now)
}

fn own_process() -> (Identity, Target) {
    let pid = std::process::id();
    let target = Target { pid, command: "app".into(), ..Target::default() };
    (Identity::of(pid).unwrap(), target)
}

fn running_in(stack: Stack) -> Sample {
    let thread = Thread { is_on_cpu: true, stack: Some(stack), ..Thread::new(7, "main".into()) };
    Sample { threads: vec![thread], ..Sample::default() }
}

#[test]
fn history_follows_growth_at_once_and_blames_no_code_for_a_long_gap() {
    let start = Instant::now();
    let (identity, target) = own_process();
    let mut history = recording("kind=growth,rate=5", Span::History { segment: Duration::from_secs(10) }, start);
    // Each row is a tick: its time, the resident MiB, whether code may be blamed, and the gap to the next in ms.
    let ticks = [
        (0, 10, false, 200),
        (200, 10, false, 200),
        // Memory grows, so sampling speeds up at once.
        (400, 11, false, 4),
        (404, 11, true, 4),
        // The sampler is held up.
        (500, 11, false, 4),
        (504, 11, true, 4),
        // All is quiet again.
        (5000, 11, false, 200),
        (5200, 11, false, 200),
    ];
    for (millis, resident, may_blame, gap) in ticks {
        let now = start + Duration::from_millis(millis);
        assert!(history.begin_tick(now, 1.0));
        let wants_stacks = history.request(identity, now).resident_threshold != Some(u64::MAX);
        let stack = Stack::default().call(Frame::marker("bystander"));
        history.add(identity, &target, &Sample { resident_bytes: Some(resident << 20), ..running_in(stack) }, now);
        assert_eq!((wants_stacks, (history.due() - now).as_millis()), (may_blame, gap), "at {millis} ms");
    }
    let (_, profile) = history.result(start + Duration::from_secs(6));
    let leaf = |stack| profile.string(profile.frame(profile.walk(stack).next().unwrap()).name);
    let growth: Vec<_> = profile.samples().map(|sample| (leaf(sample.stack), sample.values[2])).collect();
    assert_eq!(growth, [("[between samples]", 1 << 20)]);
}

/// A tick of a growth recording: its time in ms, the resident MiB, and the method that is running, if any.
type Tick = (u64, u64, Option<&'static str>);

fn feed(recording: &mut Recording, start: Instant, (millis, resident, method): Tick) -> Instant {
    let (identity, target) = own_process();
    let now = start + Duration::from_millis(millis);
    assert!(recording.begin_tick(now, 1.0), "at {millis} ms");
    let sample = method.map(|method| running_in(Stack::default().call(Frame::marker(method)))).unwrap_or_default();
    recording.add(identity, &target, &Sample { resident_bytes: Some(resident << 20), ..sample }, now);
    now
}

/// Each stack of a growth capture with its MiB, innermost frame first.
fn growth_of(ticks: &[Tick]) -> Vec<String> {
    let start = Instant::now();
    let mut capture = recording("kind=growth,rate=1000", Span::Capture, start);
    for &tick in ticks {
        feed(&mut capture, start, tick);
    }
    let (_, profile) = capture.result(start + Duration::from_secs(1));
    let names = |stack| profile.walk(stack).map(|id| profile.string(profile.frame(id).name)).collect::<Vec<_>>();
    profile.samples().map(|sample| format!("{} {}", names(sample.stack).join(" < "), sample.values[2] >> 20)).collect()
}

#[test]
fn growth_is_blamed_only_on_code_that_is_seen_while_memory_rises() {
    let [fill, render] = [Some("fill"), Some("render")];
    // A burst belongs whole to the code that is caught in it, whether the thread then runs on or sleeps.
    assert_eq!(growth_of(&[(0, 10, None), (1, 11, fill), (2, 13, render), (3, 13, render)]), ["fill 3"]);
    assert_eq!(growth_of(&[(0, 10, None), (1, 11, fill), (2, 13, None)]), ["fill 3"]);
    // The burst was over, and the next one is too late to be its continuation.
    assert_eq!(growth_of(&[(0, 10, None), (1, 11, render), (2, 11, render)]), ["[just after a rise] < render 1"]);
    assert_eq!(
        growth_of(&[(0, 10, None), (1, 11, render), (20, 13, None)]),
        ["[just after a rise] < render 1", "[between samples] 2"]
    );
    // The sampler was held up.
    assert_eq!(growth_of(&[(0, 10, None), (100, 15, render), (101, 15, render)]), ["[between samples] 5"]);
    // No sample follows, and the total is still whole.
    assert_eq!(growth_of(&[(0, 10, None), (1, 14, render)]), ["[between samples] 4"]);
}

#[test]
fn history_follows_up_on_a_suspect_at_once_but_not_twice_in_a_row() {
    let start = Instant::now();
    let mut history = recording("kind=growth,rate=5", Span::History { segment: Duration::from_secs(10) }, start);
    let gaps = [(0, 10), (200, 11), (204, 12), (205, 13), (209, 14), (210, 14)].map(|(millis, resident)| {
        let now = feed(&mut history, start, (millis, resident, Some("fill")));
        (history.due() - now).as_millis()
    });
    assert_eq!(gaps, [200, 4, 1, 4, 1, 4]);
}

#[test]
fn a_frame_keeps_its_address_and_mapping_as_far_as_the_pprof_file() {
    let now = Instant::now();
    let (identity, target) = own_process();
    let library =
        Mapping { path: "/lib/libz.so".into(), build_id: "c0ffee".into(), span: 0x7000..0x9000, file_offset: 0x1000 };
    let library = Rc::new(library);
    let deflate = Frame::marker("deflate");
    let sample_at = |value| {
        let address = Some(Rc::new(Address { value, mapping: Some(library.clone()) }));
        running_in(Stack::from_iter([Frame::marker("caller"), Frame { address, ..deflate.clone() }]))
    };
    let mut capture = recording("kind=wall", Span::Capture, now);
    assert!(capture.begin_tick(now, 1.0));
    capture.add(identity, &target, &sample_at(0x7010), now);
    capture.add(identity, &target, &sample_at(0x7020), now);
    // A full profile still counts an address that it knows, and takes no new one.
    let mut quota = Quota::up_to(1 << 20);
    quota.close();
    capture.set_quota(quota);
    capture.add(identity, &target, &sample_at(0x7010), now);
    capture.add(identity, &target, &sample_at(0x7030), now);

    let mut file = Vec::new();
    pprof::write(capture.result(now).1, &mut file).unwrap();
    let profile = podspy_profile::read(file, 1 << 20).unwrap();
    let mut counts = Vec::new();
    for sample in profile.samples() {
        let [leaf, caller] = profile.walk(sample.stack).collect::<Vec<_>>()[..] else { panic!("not two frames") };
        assert_eq!(profile.address(caller), None);
        let address = profile.address(leaf);
        if let Some(address) = address {
            let mapping = profile.mapping(address.mapping.unwrap());
            assert_eq!([mapping.file, mapping.build_id].map(|id| profile.string(id)), ["/lib/libz.so", "c0ffee"]);
            assert_eq!([mapping.start, mapping.limit, mapping.offset], [0x7000, 0x9000, 0x1000]);
        }
        let name = profile.string(profile.frame(leaf).name);
        counts.push((name, address.map(|address| address.value), sample.values[0]));
    }
    assert_eq!(counts, [("deflate", Some(0x7010), 2), ("deflate", Some(0x7020), 1), ("[too many stacks]", None, 1)]);
}

#[test]
fn a_full_profile_still_tells_the_states_that_it_has_seen_of_a_thread() {
    let (now, (identity, target)) = (Instant::now(), own_process());
    let mut capture = recording("kind=wall", Span::Capture, now);
    assert!(capture.begin_tick(now, 1.0));
    let run_and_block = |capture: &mut Recording| {
        for state in [State::Running, State::Blocked] {
            let mut sample = running_in(Stack::default().call(Frame::marker("serve")));
            sample.threads[0].state = state;
            capture.add(identity, &target, &sample, now);
        }
    };
    run_and_block(&mut capture);
    let mut quota = Quota::up_to(1 << 20);
    quota.close();
    capture.set_quota(quota);
    run_and_block(&mut capture);

    let (_, profile) = capture.result(now);
    let counts: Vec<_> = profile.samples().map(|sample| sample.values[0]).collect();
    assert_eq!(counts, [2, 2]);
}

#[test]
fn growth_that_is_largely_of_new_workers_has_a_note() {
    let has_note = |new_mebibytes: u64| {
        let (start, (_, target)) = (Instant::now(), own_process());
        let mut capture = recording("kind=growth,rate=1000", Span::Capture, start);
        let mut worker = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let processes = [(1, 10), (worker.id(), new_mebibytes)].map(|(pid, grown)| (Identity::of(pid).unwrap(), grown));
        worker.kill().and_then(|()| worker.wait()).unwrap();
        for tick in 0..2 {
            let now = start + Duration::from_millis(tick);
            assert!(capture.begin_tick(now, 1.0));
            for (identity, grown) in processes {
                let sample = Sample { resident_bytes: Some((tick * grown) << 20), ..Sample::default() };
                capture.add(identity, &target, &sample, now);
            }
        }
        let (report, _) = capture.result(start + Duration::from_millis(2));
        report.notes.iter().any(|note| note.message.contains("warms up"))
    };
    assert_eq!([1, 5].map(has_note), [false, true]);
}

#[test]
fn a_busy_native_thread_does_not_crowd_out_the_only_interpreted_stacks_that_there_are() {
    let (start, (identity, target)) = (Instant::now(), own_process());
    let mut capture = recording("kind=cpu,rate=100", Span::Capture, start);
    for tick in 0..200 {
        let (now, cpu_nanos) = (start + Duration::from_millis(10 * tick), 5_000_000 * tick);
        let thread = running_in(Stack::default().call(Frame::marker("serve"))).threads.remove(0);
        let threads = vec![
            Thread { cpu_nanos, vantage: Vantage::Preempted, ..thread.clone() },
            Thread { id: 8, cpu_nanos, is_native: true, vantage: Vantage::OtherCpu, ..thread },
        ];
        assert!(capture.begin_tick(now, 1.0));
        capture.add(identity, &target, &Sample { threads, cpu_nanos: 2 * cpu_nanos, ..Sample::default() }, now);
    }
    let (report, _) = capture.result(start + Duration::from_secs(2));
    assert!(report.samples > 350, "{report:?}");
    assert!(report.notes.iter().any(|note| note.message.contains("share the app's CPU")), "{report:?}");
}

#[test]
fn a_sample_that_waited_for_a_thread_to_sleep_counts_as_the_work_that_held_it_up() {
    let (start, (identity, target)) = (Instant::now(), own_process());
    let mut capture = recording("kind=wall,rate=100", Span::Capture, start);
    // Each row is a tick: its time in ms, the method, its state, and by how many ms the thread put the tick off.
    let ticks =
        [(0, "work", State::Running, None), (13, "nap", State::Blocked, Some(3)), (20, "nap", State::Blocked, None)];
    for (millis, method, state, delay) in ticks {
        let now = start + Duration::from_millis(millis);
        let mut sample = running_in(Stack::default().call(Frame::marker(method)));
        (sample.threads[0].state, sample.threads[0].delay_before_sleep) = (state, delay.map(Duration::from_millis));
        assert!(capture.begin_tick(now, 1.0));
        capture.add(identity, &target, &sample, now);
    }
    let (_, profile) = capture.result(start + Duration::from_millis(20));
    let leaf = |stack| profile.string(profile.frame(profile.walk(stack).next().unwrap()).name);
    let millis: Vec<_> = profile.samples().map(|sample| (leaf(sample.stack), sample.values[1] / 1_000_000)).collect();
    assert_eq!(millis, [("work", 20), ("nap", 10)]);
}

#[test]
fn a_sampler_that_turns_a_stack_down_goes_where_it_can_get_a_better_one() {
    let start = Instant::now();
    let (identity, target) = own_process();
    let mut capture = recording("kind=cpu,rate=100", Span::Capture, start);
    // Each row is a tick: how the thread is seen, whether the sampler was late, and whether it is then to move.
    let ticks =
        [(Vantage::OtherCpu, false, false), (Vantage::OtherCpu, true, false), (Vantage::Displaced, false, true)];
    for (tick, (vantage, is_late, is_to_move)) in (0..).zip(ticks) {
        let now = start + Duration::from_millis(10 * tick);
        let mut sample = Sample { is_late, ..running_in(Stack::default().call(Frame::marker("work"))) };
        sample.threads[0].vantage = vantage;
        capture.add(identity, &target, &sample, now);
        assert_eq!(wake::wants_other_cpu(), is_to_move, "at tick {tick}");
    }
    assert_eq!(capture.samples(), 1);
}

#[test]
fn a_starved_sampler_does_not_call_a_working_app_idle() {
    let error_with_ticks_every = |millis: u64| {
        let start = Instant::now();
        let (identity, target) = own_process();
        let mut capture = recording("kind=cpu,rate=100", Span::Capture, start);
        capture.enrol(identity, &target, Ok(Member { identity, attachment: 1 }), start);
        for at in (0..=2000).step_by(millis as usize) {
            let now = start + Duration::from_millis(at);
            assert!(capture.begin_tick(now, 1.0));
            capture.add(identity, &target, &Sample { cpu_nanos: at * 50_000, ..Sample::default() }, now);
        }
        capture.result(start + Duration::from_secs(2)).0.error.map(|error| error.code)
    };
    assert_eq!(
        [10, 100].map(error_with_ticks_every),
        [Some(podspy_api::Code::Idle), Some(podspy_api::Code::RateReduced)]
    );
}
