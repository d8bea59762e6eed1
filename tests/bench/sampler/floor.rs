//! The least that any sampler from outside can cost: it must wake up, and read something of the process.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::Duration;

use super::RUBY;
use super::targets::Deep;
use crate::measure::{Report, cpu_time};

const RATE: u32 = 99;
const TICKS: u32 = 10 * RATE;
const PAGE_BYTES: usize = 4096;

pub fn measure(_: &mut Report) {
    let deep = Deep::start(RUBY, "deep.rb");
    let maps = fs::read_to_string(format!("/proc/{}/maps", deep.pid())).unwrap();
    let (heap, _) = maps.lines().find(|line| line.ends_with("[heap]")).unwrap().split_once('-').unwrap();
    let heap = u64::from_str_radix(heap, 16).unwrap();
    let memory = File::open(format!("/proc/{}/mem", deep.pid())).unwrap();

    let waking = micros_per_tick(|| {});
    let reading = micros_per_tick(|| memory.read_exact_at(&mut [0; PAGE_BYTES], heap).unwrap());
    println!("a bare wake-up costs {waking:.0} µs, and {reading:.0} µs with one read of a page");
}

fn micros_per_tick(work: impl Fn()) -> f64 {
    let before = cpu_time(std::process::id());
    for _ in 0..TICKS {
        sleep(Duration::from_secs(1) / RATE);
        work();
    }
    (cpu_time(std::process::id()) - before).as_secs_f64() * 1e6 / f64::from(TICKS)
}
