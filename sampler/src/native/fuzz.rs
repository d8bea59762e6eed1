//! Fuzzes the unwinder with broken ELF files, and with a real process whose stack and memory are damaged at random.

use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};

use fastrand::Rng;
use gimli::UnwindContext;
use object::elf;
use podspy_procinfo::clock::monotonic;

use super::image::Image;
use super::module::{Function, Module};
use super::registers::StackCopy;
use super::site::Step;
use super::{Registers, Snapshot, Unwinder, demangle, maps};
use crate::os::garble;
use crate::os::platform::Architecture::{Amd64, Arm64};
use crate::sample::stack::MAX_FRAMES;

/// `PROPTEST_CASES` makes these tests longer, as it does the property tests.
fn cases() -> u64 {
    std::env::var("PROPTEST_CASES").map_or(300, |cases| cases.parse().unwrap())
}

fn registers(random: &mut Rng, pc: u64, mut word: impl FnMut(&mut Rng) -> u64) -> Registers {
    let values: Vec<_> = (0..33).map(|_| word(random)).collect();
    let mut registers = Registers::from_signal([Amd64, Arm64][random.usize(..2)], &values);
    registers.pc = pc;
    registers
}

fn extreme(random: &mut Rng) -> u64 {
    [0, 8, u64::MAX, u64::MAX - 7, 1 << 63, u32::MAX.into(), random.u64(..), random.u64(..4096)][random.usize(..8)]
}

#[test]
fn no_file_makes_a_module_panic_or_hang() {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtimes/programs/unwinding/calls.c");
    let originals = ["-Wl,--eh-frame-hdr", "-Wl,--no-eh-frame-hdr"].map(|flag| {
        let path = folder.path().join("app");
        let flags = ["-O2", "-rdynamic", "-Wl,-z,noseparate-code,-z,norelro", flag, "-o"];
        assert!(Command::new("cc").arg(source).args(flags).arg(&path).status().unwrap().success());
        std::fs::read(path).unwrap()
    });
    let (mut rules, mut names) = (0, 0);
    for seed in 0..cases() {
        let random = &mut Rng::with_seed(seed);
        let file = tempfile::tempfile().unwrap();
        let original = &originals[random.usize(..2)];
        file.write_all_at(original, 0).unwrap();
        for _ in 0..1 << random.u32(..9) {
            let width = 1 << random.usize(..4);
            let offset = random.usize(..original.len()) & !(width - 1);
            file.write_all_at(&extreme(random).to_le_bytes()[..width], offset as u64).unwrap();
        }
        if seed % 10 == 9 {
            file.set_len(random.u64(..original.len() as u64)).unwrap();
        }
        let Some(image) = Image::of_file(file) else { continue };
        let base = image.segments(elf::PT_LOAD.0).next().map_or(0, |segment| segment.address);
        let (module, mut context) = (Module::new(image), UnwindContext::new());
        for pc in (0..4096).step_by(13).map(|offset| base.wrapping_add(offset)) {
            let frame = registers(random, pc, extreme);
            let place = module.place(frame.architecture, &mut context, pc, random.bool());
            if let Step::Rule(rule) = place.step {
                rule.caller(&frame, StackCopy { start: frame.sp().unwrap(), bytes: original });
                rules += 1;
            }
            if let Function::Named(start) = place.function {
                names += module.symbol_name(start).map(|name| demangle::readable(&name)).iter().count();
            }
        }
    }
    assert!(rules > 0 && names > 0, "{rules} rules and {names} names were found");
}

#[test]
fn no_symbol_makes_demangling_panic() {
    let originals = [
        "_ZNSt8_Rb_treeIiSt4pairIKiSsESt10_Select1stIS2_ESt4lessIiESaIS2_EE8_M_eraseEPSt13_Rb_tree_nodeIS2_E",
        "_ZN70_$LT$alloc..vec..Vec$LT$T$C$A$GT$$u20$as$u20$core..ops..drop..Drop$GT$4drop17h0123456789abcdefE",
        "_RINvNtCs1234_4core3ptr13drop_in_placeINtNtCs567_5alloc3vec3VecNtB2_6StringEEB4_",
    ];
    for seed in 0..20 * cases() {
        let mut random = Rng::with_seed(seed);
        let mut symbol = originals[random.usize(..3)].as_bytes().to_vec();
        for _ in 0..random.usize(..4) {
            let (to, from) = (random.usize(2..symbol.len()), random.usize(..symbol.len()));
            symbol[to] = if random.bool() { symbol[from] } else { random.u8(..) };
        }
        assert!(demangle::readable(&String::from_utf8_lossy(&symbol)).len() < 300);
    }
}

/// Once `cat` echoes, its loader has done its work.
fn start_cat() -> Child {
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    cat
}

#[test]
fn no_stack_and_no_memory_make_the_unwinder_panic_or_hang() {
    let mut cat = start_cat();
    let text = std::fs::read(format!("/proc/{}/maps", cat.id())).unwrap();
    let regions = maps::parse(&text[..]).unwrap().regions;
    let mut deepest = 0;
    for seed in 0..cases() {
        let random = &mut Rng::with_seed(seed);
        // A module whose first bytes are damaged no longer matches its file, and is read from memory.
        if seed % 2 == 1 {
            garble::start(seed, [2, 10, 50][seed as usize % 3]);
        }
        let mut unwinder = Unwinder::new(cat.id()).unwrap();
        let sp = [0x7000_0000, u64::MAX - 1023, 0][random.usize(..3)];
        let code = |random: &mut Rng| {
            let region = &regions[random.usize(..regions.len())];
            random.u64(region.span.clone())
        };
        let word = |random: &mut Rng| match random.u8(..8) {
            0 => extreme(random),
            1..4 => sp.wrapping_add(8 * random.u64(..256)),
            _ => code(random),
        };
        for _ in 0..20 {
            let pc = code(random);
            let mut registers = registers(random, pc, word);
            registers.set(super::registers::stack_pointer(registers.architecture), Some(sp));
            let stack_bytes: Vec<_> = (0..256).flat_map(|_| word(random).to_ne_bytes()).collect();
            let chain: Vec<_> = (0..8).map(|_| word(random)).collect();
            let snapshot = Snapshot {
                time: monotonic(),
                registers: &registers,
                stack_bytes: &stack_bytes,
                return_addresses: &chain,
            };
            deepest = deepest.max(unwinder.stack_of(snapshot).depth());
        }
        garble::stop();
    }
    cat.wait().unwrap();
    assert!((4..=MAX_FRAMES + 16).contains(&deepest), "{deepest}");
}
