//! Steps through a program, and at each instruction holds the stack to the calls that were seen to be made.

use std::collections::BTreeSet;

use super::stepped::{Builds, Stop, TRUNCATED, folded};

const BREAKPOINT: u8 = 0xcc;

/// The stacks that were seen between a program's two breakpoints.
struct Seen {
    command: String,
    stacks: BTreeSet<String>,
    whole_share: f64,
}

/// A call that has yet to return.
struct Call {
    /// It has returned once the stack pointer is above this.
    lowest_sp: u64,
    /// The address that its caller's frame should have.
    address: u64,
}

fn follow_calls(calls: &mut Vec<Call>, before: &Stop, after: &Stop) {
    calls.retain(|call| after.sp() <= call.lowest_sp);
    let follows = |address: u64| (1..=15).contains(&address.wrapping_sub(before.pc()));
    let call = Call { lowest_sp: after.sp(), address: after.top_of_stack().wrapping_sub(1) };
    if !follows(after.pc()) && after.sp() + 8 == before.sp() && follows(after.top_of_stack()) {
        calls.push(call);
    } else if !follows(after.pc()) && after.sp() + 128 < before.sp() {
        // The kernel has delivered a signal. Its handler returns to code that resumes what it interrupted.
        calls.extend([Call { lowest_sp: after.sp() + 8, address: before.pc() }, call]);
    }
}

/// Fails at any frame that is wrong, missing or added. A stack may end early only if it says so.
fn step_through(builds: &Builds, command: &str) -> Seen {
    let mut program = builds.start(&[&builds.build("app", command)]);
    let first = program.frames();
    assert_ne!(first.last().unwrap().name, TRUNCATED, "{command}: {}", folded(&first));
    let roots: Vec<_> = first[1..].iter().map(|frame| frame.address.unwrap()).collect();
    let (mut calls, mut stacks, mut steps, mut whole) = (Vec::new(), BTreeSet::new(), 0, 0);
    while program.stop.next_byte != BREAKPOINT {
        let before = program.stop.clone();
        program.step();
        follow_calls(&mut calls, &before, &program.stop);
        let inner = [program.stop.pc()].into_iter().chain(calls.iter().rev().map(|call| call.address));
        let truth: Vec<_> = inner.chain(roots.iter().copied()).collect();
        let frames = program.frames();
        let found: Vec<_> = frames.iter().filter_map(|frame| frame.address).collect();
        let is_whole = frames.last().unwrap().name != TRUNCATED;
        let is_right = if is_whole { found == truth } else { truth.starts_with(&found) };
        assert!(is_right, "{command}: {}\nfound {found:x?}\ntruth {truth:x?}", folded(&frames));
        stacks.insert(folded(&frames));
        steps += 1;
        whole += u32::from(is_whole);
    }
    Seen { command: command.to_owned(), stacks, whole_share: f64::from(whole) / f64::from(steps) }
}

impl Seen {
    /// In each pattern, `*` stands for anything.
    #[track_caller]
    fn assert_has(&self, least_whole_share: f64, patterns: &[&str]) {
        let Self { command, stacks, whole_share } = self;
        println!("{command}: {:.1}% whole", 100.0 * whole_share);
        assert!(*whole_share >= least_whole_share, "{command}: {whole_share} are whole: {stacks:#?}");
        for pattern in patterns {
            let matches = |stack: &String| {
                pattern.split('*').try_fold(stack.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
            };
            assert!(stacks.iter().any(matches), "{command}: no stack is like {pattern}: {stacks:#?}");
        }
    }
}

const C_STACKS: [&str; 4] = [
    "_start;*;main;outer;realigned;leaf",
    "main;outer;in_library;*qsort*;compare",
    "main;outer;in_library;*clock_gettime;*clock_gettime",
    "main;outer;*kill;[signal];handler;realigned;leaf",
];

#[test]
fn c_is_unwound_at_every_instruction_however_it_is_built() {
    let builds = Builds::new();
    for flags in [
        "-O0",
        "-O2 -fomit-frame-pointer",
        "-O2 -fno-omit-frame-pointer -no-pie -fcf-protection -Wl,-z,ibtplt",
        "-O2 -static -Wl,--no-eh-frame-hdr",
    ] {
        let seen = step_through(&builds, &format!("cc calls.c {flags}"));
        seen.assert_has(1.0, &C_STACKS);
        seen.assert_has(1.0, &["in_library;[PLT]"]);
    }
}

#[test]
fn a_stripped_program_has_one_name_for_each_function() {
    let seen = step_through(&Builds::new(), "cc calls.c -O2 -s");
    seen.assert_has(1.0, &["app+0x*;__libc_start_main;*;app+0x*;[signal];app+0x"]);
    let names: BTreeSet<_> = seen.stacks.iter().flat_map(|stack| stack.split(';')).collect();
    // They are the seven of calls.c, and `_start`.
    assert_eq!(names.iter().filter(|name| name.starts_with("app+")).count(), 8, "{names:?}");
}

#[test]
fn code_without_unwind_tables_is_unwound_where_that_is_certain() {
    let builds = Builds::new();
    let seen = step_through(&builds, "cc calls.c -O2 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer");
    seen.assert_has(0.8, &["_start;*;main;outer;in_library;*qsort"]);
}

#[test]
fn musl_is_unwound_although_it_has_no_unwind_tables() {
    let builds = Builds::new();
    for flags in ["", "-static"] {
        let seen = step_through(&builds, &format!("musl-gcc calls.c -O2 {flags}"));
        seen.assert_has(0.5, &["main;outer;in_library;strlen", "main;outer;kill;[signal];handler;realigned;leaf"]);
    }
    step_through(&builds, "musl-gcc calls.c -O2 -static -s").assert_has(0.5, &[]);
}

#[test]
fn cpp_is_unwound_at_every_instruction_and_demangled() {
    let stacks = ["main;shop::Cart::operator<<;*operator new;*malloc", "main;shop::checkout;std::*;shop::Cart::price"];
    step_through(&Builds::new(), "c++ cart.cpp -O2 -Wl,-z,now").assert_has(1.0, &stacks);
}

#[test]
fn rust_is_unwound_at_every_instruction_and_demangled_in_both_schemes() {
    let builds = Builds::new();
    for flags in ["-Cforce-frame-pointers=no", "-Cforce-frame-pointers=yes -Csymbol-mangling-version=v0"] {
        let stack = "_start;*;cart::main;cart::checkout;cart::checkout::{*;<cart::Cart as cart::Priced>::price;*malloc";
        step_through(&builds, &format!("rustc cart.rs -O {flags}")).assert_has(1.0, &[stack]);
    }
}
