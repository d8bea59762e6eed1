//! Stacks stay true while frames are overwritten, and while code is freed and its addresses are reused.

use std::time::Duration;

use super::Execution;
use super::fastcgi::{self, Load};
use super::servers::Server;
use crate::program::Program;
use crate::sampling::{Captured, sample};
use crate::versions::{NEWEST_PHP, phps};

/// The share of the samples in which names of several families meet. A name's family is its last letter.
fn mixed_share(captured: &Captured, families: &str) -> f64 {
    let mut mixed = 0;
    for sample in captured.profile.samples() {
        let frames = captured.frames(sample);
        let script = captured.label(sample, "script");
        let names = frames.iter().flat_map(|frame| [&frame.name, &frame.file]).chain(&script);
        let names: Vec<_> = names.flat_map(|name| name.rsplit('/').next().unwrap().split(['.', ':', '('])).collect();
        let has = |family: &char| names.iter().any(|name| name.ends_with(&format!("_{family}")));
        if families.chars().filter(has).count() > 1 {
            println!("mixed: {script:?} {frames:?}");
            mixed += sample.values[0];
        }
    }
    mixed as f64 / captured.report.samples as f64
}

/// Scripts of one shape get the same addresses, so only the text of their names tells them apart.
fn script_of(family: char) -> String {
    format!(
        "class Class_{family} {{ function method_{family}() {{ return (fn () => spin_{family}())(); }} }}
         function spin_{family}() {{ for ($n = 0; $n < 200000; $n++); return $n; }}
         echo (new Class_{family}())->method_{family}();"
    )
}

#[test]
fn scripts_that_take_each_others_addresses_never_mix_after_a_request_or_a_restart_of_opcache() {
    for runtime in phps().into_iter().filter(|runtime| !runtime.starts_with("debian")) {
        for execution in [Execution::Plain, Execution::Opcache] {
            let server = Server::fastcgi(runtime, execution);
            let reset =
                server.add_script("reset.php", "echo function_exists('opcache_reset') && opcache_reset() ? 1 : 0;");
            let is_reset = fastcgi::request(server.port, &reset).unwrap().ends_with('1');
            assert_eq!(is_reset, execution == Execution::Opcache, "{runtime}");
            let scripts = "abc".chars().map(|it| server.add_script(&format!("page_{it}.php"), &script_of(it)));
            // A script runs several times, so that it is cached and is worth more time than the restart.
            let round = scripts.flat_map(|script| [vec![script; 8], vec![reset.clone()]].concat());
            let _load = Load::start(server.port, round.collect(), Duration::ZERO);
            let cpu = sample(server.program.pid(), "rate=997", 600);
            assert_eq!(mixed_share(&cpu, "abc"), 0.0, "{runtime} {execution:?}");
            // A cache that never noticed would show one script under every name.
            let times = ["spin_a", "spin_b", "spin_c"].map(|name| cpu.under(name));
            assert!(times.iter().all(|time| *time > 0.15 * times.iter().sum::<f64>()), "{runtime}: {}", cpu.text());
        }
    }
}

/// The reader has one cache for all processes. The child ends with its input.
#[test]
fn workers_with_other_code_at_the_same_addresses_keep_their_own_names() {
    let script = r#"$child = pcntl_fork(); $name = $child ? 'wait_a' : 'wait_b';
        eval("function $name() { echo getmypid() . PHP_EOL; fgets(STDIN); } $name();");"#;
    let mut program = Program::start(NEWEST_PHP, &["-r", script]);
    let pids = [program.first_line.clone(), program.read_line()].map(|line| line.trim().parse::<u32>().unwrap());
    for pid in [pids, pids].concat() {
        let wall = sample(pid, "kind=wall", 3);
        let (own, other) = if pid == program.pid() { ("wait_a", "wait_b") } else { ("wait_b", "wait_a") };
        assert!(wall.under(own) > 0.0 && wall.under(other) == 0.0, "{}", wall.text());
    }
}

#[test]
fn closures_and_evaluated_code_that_are_freed_at_once_keep_their_callers() {
    let script = "function spin_a() { for ($n = 0; $n < 2000; $n++); }
        function spin_b() { for ($n = 0; $n < 2000; $n++); }
        function make_a() { (function () { spin_a(); })(); eval('spin_a();'); }
        function make_b() { (function () { spin_b(); })(); eval('spin_b();'); }
        echo \"\\n\"; while (true) { make_a(); make_b(); }";
    let program = Program::start(NEWEST_PHP, &["-r", script]);
    let cpu = sample(program.pid(), "rate=997", 1000);
    assert!(mixed_share(&cpu, "ab") < 0.01, "{}", cpu.text());
    assert!(cpu.under("make_a") + cpu.under("make_b") > 0.8 * cpu.total(), "{}", cpu.text());
}

#[test]
fn calls_of_nanoseconds_are_seldom_torn_or_dropped() {
    for runtime in phps() {
        let program = Program::start(runtime, &["php/flicker.php"]);
        let cpu = sample(program.pid(), "rate=997", 1500);
        let dropped = cpu.report.quality.dropped as f64 / cpu.report.samples as f64;
        let mixed = mixed_share(&cpu, "ab");
        println!("{runtime}: {mixed:.4} mixed, {dropped:.4} dropped\n{}", cpu.text());
        assert!(mixed < 0.01 && dropped < 0.05, "{runtime}: {mixed} mixed, {dropped} dropped");
        assert!(cpu.under("leaf_a") + cpu.under("leaf_b") > 0.0, "{runtime}: {}", cpu.text());
    }
}
