//! The findings that rest on stacks.

use podspy_api::FindingCode::{self, *};
use podspy_api::{Kind, Vitals};
use podspy_profile::{Merger, Quota};

use crate::pod::{Step, assert_found, cpu, dump, goroutines, healthy, socket_wait, step, wall, wall_of_processes};
use crate::vitals::throttled;

const FOREVER: &str = "blocked with no timeout";
const RANK: &str = "Search#rank@/app/search.rb";
const PUMA_IDLE: &str =
    "spawn_thread@/gems/puma-6/lib/puma/thread_pool.rb;Thread::Mutex#synchronize;Thread::Mutex#sleep";
const TAX_CALL: &str = "handle@/gems/puma-6/lib/puma/request.rb;Tax#get@/app/tax.rb;rbuf_fill@/usr/lib/ruby/net/protocol.rb;IO#wait_readable";
const TAX: &str = "10.0.3.7:8080";

#[track_caller]
fn check(threads: &[&[Step<'_>]], expected: &[(FindingCode, &str)]) {
    assert_found(healthy(), &[(Kind::Wall, &wall(threads))], expected);
}

#[test]
fn the_gvl_is_contended_within_one_process_and_names_its_holder() {
    let (work, wait) = (step(10, "running", RANK), step(20, "waiting for the GVL", RANK));
    let queueing = &[work, wait][..];
    check(&[queueing; 3], &[(LockContended, "2.0 threads of one process were waiting for the GVL")]);
    check(&[queueing; 3], &[(LockContended, "held most by Search#rank (/app/search.rb:7).")]);
    check(&[&[work], &[step(1, FOREVER, PUMA_IDLE)]], &[]);

    let brief: &[&[Step<'_>]] = &[&[work, step(2, "waiting for the GIL", RANK)]];
    assert_found(healthy(), &[(Kind::Wall, &wall_of_processes(&[brief; 8]))], &[]);
    let symptom = (LockContended, "short of CPU time, so mend that first");
    check(&[&[work, wait, step(15, "waiting for a CPU", RANK)][..]; 3], &[(LockContended, "also waited for a CPU")]);
    assert_found(throttled(), &[(Kind::Wall, &wall(&[queueing; 3]))], &[(CpuThrottled, ""), symptom]);
}

#[test]
fn the_collector_needs_a_large_share_of_enough_samples() {
    let check = |stacks: &[_], expected: &[_]| assert_found(healthy(), &[(Kind::Cpu, &cpu(stacks))], expected);
    let ruby = "Report#rows@/app/report.rb;[GC]";
    check(
        &[(300, ruby), (200, RANK)],
        &[(GcHeavy, "60% of its CPU time collecting garbage (3.0 s of 5.0 s). Report#")],
    );
    check(&[(300, ruby), (200, RANK)], &[(GcHeavy, "RUBY_GC_")]);
    check(&[(300, "rows@/app/report.py;[GC]"), (200, RANK)], &[(GcHeavy, "gc.freeze")]);
    check(&[(150, ruby), (850, RANK)], &[]);
    check(&[(15, ruby), (5, RANK)], &[]);
    check(&[(33, ruby), (67, RANK)], &[]);

    let (work, marking) = ("main.serve@/src/main.go", "runtime.gcBgMarkWorker@runtime/mgc.go");
    check(&[(300, marking), (200, work)], &[(GcHeavy, "GOGC")]);
    let idle = &format!("{marking};runtime.gcDrainMarkWorkerIdle@runtime/mgcmark.go");
    check(&[(300, idle), (200, work)], &[]);
    check(&[(640, idle), (230, marking), (130, work)], &[(GcHeavy, "87% of its CPU time")]);
}

#[test]
fn an_event_loop_is_blocked_by_a_sleep_in_a_callback_and_not_by_work_or_by_its_own_wait() {
    let runner = "<module>@/app/api.py;Runner.run@/usr/lib/python3.11/asyncio/runners.py";
    let asyncio = format!("{runner};BaseEventLoop._run_once@/usr/lib/python3.11/asyncio/base_events.py");
    let select = format!("{asyncio};EpollSelector.select@/usr/lib/python3.11/selectors.py");
    let callback = format!("{asyncio};Handle._run@/usr/lib/python3.11/asyncio/events.py");
    // The second pair is uvloop's.
    for (idle, callback) in [(&*select, &*callback), (runner, runner)] {
        let login = format!("{callback};login@/app/api.py;lookup@/app/ldap.py");
        let idle = step(70, "blocked", idle);
        let found = "blocked for 30% of the time (3.0 s of 10 s), most of all in lookup (/app/ldap.py:7).";
        check(&[&[idle, step(30, "blocked", &login)]], &[(LoopBlocked, found)]);
        check(&[&[idle, socket_wait(30, TAX, &login)]], &[(LoopBlocked, TAX)]);
        let named = format!("{login};time.sleep");
        check(&[&[idle, step(30, "blocked", &named)]], &[(LoopBlocked, "(/app/ldap.py:7), waiting in time.sleep.")]);
        let library = format!("{callback};getaddrinfo@/usr/lib/python3.11/socket.py;_socket.getaddrinfo");
        let found = "in getaddrinfo (/usr/lib/python3.11/socket.py:7), waiting in _socket.getaddrinfo.";
        check(&[&[idle, step(30, "blocked", &library)]], &[(LoopBlocked, found)]);
        let forked = format!("{login};BaseProcess._bootstrap@/usr/lib/python3.11/multiprocessing/process.py;get@/q.py");
        check(&[&[step(1, "blocked", &forked)]], &[]);
        // The loop may only be waiting for the GIL, unless such waits are seen to be told apart.
        let busy = step(1, "running", RANK);
        check(&[&[idle, step(30, "blocked", &login)], &[busy]], &[]);
        let told = [idle, step(30, "blocked", &login), step(1, "waiting for the GIL", &login)];
        check(&[&told, &[busy]], &[(LoopBlocked, "")]);
        check(&[&[idle, step(2, "blocked", &login)]], &[]);
        check(&[&[idle, step(300, "running", &login)]], &[]);
        check(&[&[idle], &[step(1, "blocked", "lookup@/app/ldap.py")]], &[]);
    }
}

#[test]
fn threads_that_never_get_a_lock_are_stuck_and_idle_ones_are_not() {
    let transfer = step(1, FOREVER, "transfer@/app/bank.py");
    let reconcile = step(1, FOREVER, "reconcile@/app/bank.py");
    let join = step(1, FOREVER, "<module>@/app/bank.py;Thread.join@/usr/lib/python3.13/threading.py");
    let pool = step(1, FOREVER, "_worker@/usr/lib/python3.13/concurrent/futures/thread.py");
    let timer = step(1, "blocked", "tick@/app/bank.py");
    let places =
        "2 threads waited for a lock without moving for 10 s or more: 1 in reconcile (/app/bank.py:7) and 1 in";
    check(&[&[transfer], &[reconcile], &[join], &[pool], &[timer]], &[(ThreadsStuck, places)]);
    check(&[&[transfer], &[transfer], &[join], &[pool], &[timer]], &[]);

    let mutex = step(99, FOREVER, "Cache#get@/app/cache.rb;Thread::Mutex#synchronize");
    let idle = [PUMA_IDLE, "<main>@/app/main.rb;Thread#join", "work@/app/jobs.rb;Thread::Queue#pop"];
    let [puma, main, worker] = idle.map(|stack| [step(1, FOREVER, stack)]);
    check(&[&[mutex], &puma, &main, &worker], &[(ThreadsStuck, "1 in Cache#get")]);
    check(&[&[mutex, step(1, "running", RANK)], &puma, &main, &worker], &[]);
    check(&[&[mutex], &[socket_wait(1, TAX, TAX_CALL)]], &[(SlowDownstream, TAX), (ThreadsStuck, "")]);
}

#[test]
fn php_is_stuck_in_a_lock_and_has_a_slow_downstream_only_while_it_serves_a_request() {
    check(
        &[&[step(1, "blocked", "{main}@/app/index.php;Cache::fill@/app/Cache.php;flock")]],
        &[(ThreadsStuck, "Cache::fill")],
    );
    check(&[&[step(1, "blocked", "{main}@/app/worker.php;sleep")]], &[]);

    let check_wait = |interface: &str, callee: &str, expected: &[_]| {
        let stack = format!("{{main}}@/app/index.php;Tax::get@/app/Tax.php;{callee}");
        let profile = wall(&[&[socket_wait(1, TAX, &stack)]]);
        let mut merger = Merger::within(Quota::up_to(u64::MAX));
        merger.add(&profile, |it| vec![it.text_label("thread", interface), it.text_label("script", "/app/index.php")]);
        assert_found(healthy(), &[(Kind::Wall, &merger.finish().unwrap())], expected);
    };
    check_wait("fpm-fcgi", "curl_exec", &[(SlowDownstream, "Tax::get")]);
    check_wait("fpm-fcgi", "Redis::blPop", &[]);
    check_wait("cli", "fread", &[]);
}

#[test]
fn the_name_of_a_c_function_tells_a_python_lock_from_a_queue() {
    let check_both = |callee: &str, expected: &[_]| {
        let stacks = ["transfer", "reconcile"].map(|function| format!("{function}@/app/bank.py;{callee}"));
        check(&[&[step(1, FOREVER, &stacks[0])], &[step(1, FOREVER, &stacks[1])]], expected);
    };
    check_both("_thread.lock.__enter__", &[(ThreadsStuck, "(/app/bank.py:7). That is a deadlock, or a holder")]);
    check_both("_queue.SimpleQueue.get", &[]);
    check_both("Condition.wait@/usr/lib/python3.14/threading.py;_thread.lock.acquire", &[]);
    for stack in
        ["get@/app/cache.py;_thread.RLock.acquire", "__enter__@/usr/lib/python3.9/threading.py;_thread.lock.__enter__"]
    {
        check(&[&[step(1, FOREVER, stack)]], &[(ThreadsStuck, "1 thread waited")]);
    }
}

#[test]
fn dumps_show_a_stuck_thread_only_if_the_last_ones_agree() {
    let (mutex, work) = (step(1, FOREVER, "get@/app/cache.rb;Monitor#enter"), step(1, "running", RANK));
    let check = |dumps: &[(i64, Step<'_>)], expected: &[_]| {
        let dumps: Vec<_> = dumps.iter().map(|&(second, thread)| dump(second, &[thread])).collect();
        assert_found(healthy(), &Vec::from_iter(dumps.iter().map(|dump| (Kind::Threads, dump))), expected);
    };
    check(&[(20, mutex), (0, work), (30, mutex), (10, mutex)], &[(ThreadsStuck, "for 20 s or more")]);
    check(&[(0, mutex)], &[]);
    check(&[(0, mutex), (1, mutex)], &[]);
    check(&[(0, mutex), (10, work), (20, mutex)], &[]);
    let hung = socket_wait(1, TAX, TAX_CALL);
    check(&[(0, hung), (10, hung)], &[(SlowDownstream, "1 thread waited for 10.0.3.7:8080 in every thread dump")]);
}

#[test]
fn goroutines_are_stuck_if_their_queues_never_shrink_while_nothing_runs() {
    let lock = "main.transfer@/src/bank.go;sync.(*Mutex).Lock@sync/mutex.go;runtime.gopark@runtime/proc.go";
    let pool = "main.work@/src/bank.go;runtime.chanrecv1@runtime/chan.go;runtime.gopark@runtime/proc.go";
    let check = |cores, [before, after]: [i64; 2], expected: &[_]| {
        let [before, after] =
            [(0, before), (10, after)].map(|(at, count)| goroutines(at, &[(count, lock), (50, pool)]));
        assert_found(Vitals { cores, ..healthy() }, &[(Kind::Goroutine, &before), (Kind::Goroutine, &after)], expected);
    };
    check(0.001, [2, 9], &[(ThreadsStuck, "9 in main.transfer")]);
    check(0.001, [9, 2], &[]);
    check(0.001, [0, 9], &[]);
    check(0.5, [2, 9], &[]);
}

#[test]
fn a_downstream_is_slow_by_its_long_waits() {
    let (work, idle) = (step(1, "running", RANK), step(19, FOREVER, PUMA_IDLE));
    let slow = "waited 8.0 s in 10 s for 10.0.3.7:8080, typically for 790 ms at a stretch, most of all in Tax#get";
    check(&[&[socket_wait(80, TAX, TAX_CALL), work, idle]], &[(SlowDownstream, slow)]);
    check(&[&[socket_wait(1, "[fd00::7]:50051", TAX_CALL)]], &[(SlowDownstream, "[fd00::7]:50051")]);
    let polling = "total@/app/tax.py;wait@/site-packages/psycopg/waiting.py;select.poll.poll";
    check(&[&[socket_wait(80, TAX, polling), work, idle]], &[(SlowDownstream, "most of all in total")]);
    let payment = [socket_wait(30, TAX, TAX_CALL), work];
    check(&[&payment, &[idle], &[idle], &[idle]], &[]);
    check(&[&payment, &payment, &payment, &[idle]], &[(SlowDownstream, "typically for 290 ms")]);
    // Many quick queries, and one slow call now and then.
    check(&[&[socket_wait(5, TAX, TAX_CALL), work][..]; 4], &[]);
    check(&[&[socket_wait(50, TAX, TAX_CALL), step(950, FOREVER, PUMA_IDLE)]], &[]);
}

#[test]
fn waiting_for_a_client_or_a_message_is_no_slow_downstream() {
    let keep_alive =
        "<module>@/app/api.py;handle@/usr/lib/python3.11/http/server.py;readinto@/usr/lib/python3.11/socket.py";
    for (remote, stack) in [
        ("10.0.0.9:1025", keep_alive),
        ("10.0.0.5:6379", "fetch@/gems/sidekiq-7/lib/sidekiq/fetch.rb;IO#wait_readable"),
        ("52.0.0.1:443", "work@/app/jobs.py;_api_call@/site-packages/botocore/client.py"),
        ("10.0.0.5:6379", "work@/app/jobs.py;ListCommands.blpop@/site-packages/redis/commands.py"),
    ] {
        check(&[&[socket_wait(200, remote, stack), step(1, "running", RANK)]], &[]);
    }
    check(&[&[socket_wait(1, "10.0.0.5:4222", "follow@/app/feed.py")]], &[]);
}

#[test]
fn a_functions_name_cannot_make_a_finding_long_or_unprintable() {
    let stack = format!("\u{1b}[2J\u{202e}{}@/app/a.rb;Mutex#lock", "x".repeat(10_000));
    let found = podspy_profile::findings(&[], &[(Kind::Wall, &wall(&[&[step(1, FOREVER, &stack)]]))], &[]);
    let message = &found[0].message;
    assert!(message.len() < 500 && message.chars().all(|it| it == ' ' || it.is_ascii_graphic()), "{message}");
}
