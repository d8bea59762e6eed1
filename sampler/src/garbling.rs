//! Fuzzes the Ruby reader: a real Ruby's memory, with words of each read replaced at random.

use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use fastrand::Rng;
use podspy_api::Settings;

use crate::follow::{Followed, Method};
use crate::look::{Stacks, Want};
use crate::survey::{Identity, Surveyor};

const RUBIES: [&str; 6] = ["2.7", "3.1", "3.2", "3.3", "3.4", "4.0"];
const EXTREMES: [u64; 8] = [0, 1, 8, u32::MAX as u64, 1 << 20, (1 << 56) - 8, 1 << 63, u64::MAX];

struct Garbler {
    random: Rng,
    one_read_in: u32,
    /// Words that were read before. They make pointers that lead somewhere, and so loops.
    seen: [u64; 256],
}

thread_local! {
    static GARBLER: RefCell<Option<Garbler>> = const { RefCell::new(None) };
}

pub fn garble(bytes: &mut [u8]) {
    GARBLER.with_borrow_mut(|garbler| {
        let (Some(Garbler { random, one_read_in, seen }), (words @ [_, ..], _)) = (garbler, bytes.as_chunks_mut())
        else {
            return;
        };
        seen[random.usize(..256)] = u64::from_ne_bytes(words[random.usize(..words.len())]);
        let count = if random.u32(..*one_read_in) == 0 { 1 + random.usize(..=words.len() / 8) } else { 0 };
        for _ in 0..count {
            let word = &mut words[random.usize(..words.len())];
            let old = u64::from_ne_bytes(*word);
            let choices = [
                old ^ 1 << random.u32(..64),
                old.wrapping_add(8),
                EXTREMES[random.usize(..8)],
                seen[random.usize(..256)],
                random.u64(..),
            ];
            *word = choices[random.usize(..choices.len())].to_ne_bytes();
        }
    });
}

/// `PROPTEST_CASES` makes it longer, as it does the property tests.
#[test]
fn no_memory_makes_the_ruby_reader_panic_or_hang() {
    let tools = std::env::var("PODSPY_TOOLS").expect("`cargo xtask test` sets PODSPY_TOOLS");
    let cases = std::env::var("PROPTEST_CASES").map_or(60, |cases| cases.parse().unwrap());
    for version in RUBIES {
        let mut command = Command::new(Path::new(&tools).join(format!("ruby-{version}/bin/ruby")));
        command.arg("tests/runtimes/programs/parked.rb").env("LANG", "C.UTF-8");
        let mut ruby = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(ruby.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        let process = Surveyor::default().inspect(Identity::of(ruby.id()).unwrap()).unwrap();
        let method = Method::of(podspy_api::Engine::Ruby, &process.target, &Settings::default()).unwrap();

        let (mut whole, mut dropped) = (0, 0);
        for seed in 0..cases {
            let one_read_in = [3, 20, 200][seed as usize % 3];
            let garbler = || Some(Garbler { random: Rng::with_seed(seed), one_read_in, seen: [0; 256] });
            GARBLER.set(garbler().filter(|_| seed % 10 == 9));
            let Ok(mut followed) = Followed::attach(&process, method) else { continue };
            GARBLER.set(garbler());
            for _ in 0..3 {
                let look =
                    followed.look(Want { stacks: Some(Stacks::All), resident_bytes: None, is_full: true }).unwrap();
                whole += look.threads.iter().filter(|thread| thread.stack.is_some()).count();
                dropped += look.dropped;
            }
        }
        GARBLER.set(None);
        ruby.kill().and_then(|()| ruby.wait()).unwrap();
        assert!(whole > 0 && dropped > 0, "Ruby {version}: {whole} stacks were read and {dropped} dropped");
    }
}
