//! Tests arm64's rules, and Go's, at every instruction of programs that QEMU runs one step at a time.
//!
//! QEMU is installed only for `--all-versions`. Without it, the rules are tried at the entries of functions.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use gimli::UnwindContext;
use object::{Object, ObjectSymbol};
use podspy_procinfo::clock::monotonic;

use super::image::Image;
use super::module::Module;
use super::registers::{LINK, StackCopy};
use super::site::Step;
use super::{Registers, Snapshot, Unwinder};
use crate::os::memory::{Fields, Memory};
use crate::os::platform::Architecture::{self, Amd64, Arm64};

#[path = "../../tests/runtimes/versions.rs"]
#[expect(dead_code, clippy::duplicate_mod, reason = "only the place of the tools is needed here")]
mod versions;

const MAX_STEPS: u32 = 5000;

/// A program in QEMU, which speaks GDB's remote protocol.
struct Emulated {
    qemu: Child,
    socket: BufReader<UnixStream>,
    architecture: Architecture,
}

impl Emulated {
    fn run_to(program: &Path, architecture: Architecture, function: &str) -> Self {
        let path = program.with_extension(function.replace('.', "-"));
        let name = if architecture == Arm64 { "qemu-aarch64-static" } else { "qemu-x86_64-static" };
        let mut qemu = Command::new(versions::prefix("qemu/usr/bin").join(name));
        qemu.args(["-L", "/usr/aarch64-linux-gnu", "-g"]).arg(&path).arg(program);
        qemu.env("GODEBUG", "asyncpreemptoff=1").env("GOGC", "off").env("GOMAXPROCS", "1");
        let mut qemu = qemu.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        qemu.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        let socket = loop {
            assert!(qemu.try_wait().unwrap().is_none());
            match UnixStream::connect(&path) {
                Ok(socket) => break BufReader::new(socket),
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        };
        let mut emulated = Self { qemu, socket, architecture };
        let address = address_of(program, function);
        emulated.ask(&format!("Z0,{address:x},4"));
        assert!(emulated.ask("c").starts_with("T05"));
        emulated.ask(&format!("z0,{address:x},4"));
        emulated
    }

    fn ask(&mut self, request: &str) -> String {
        let checksum = request.bytes().fold(0, u8::wrapping_add);
        self.socket.get_mut().write_all(format!("+${request}#{checksum:02x}").as_bytes()).unwrap();
        let mut answer = Vec::new();
        self.socket.skip_until(b'$').unwrap();
        self.socket.read_until(b'#', &mut answer).unwrap();
        self.socket.read_exact(&mut [0; 2]).unwrap();
        String::from_utf8(answer).unwrap()
    }

    fn registers(&mut self) -> Registers {
        let text = self.ask("g");
        let value = |index: usize| u64::from_str_radix(&text[16 * index..][..16], 16).unwrap().swap_bytes();
        match self.architecture {
            Arm64 => Registers::from_signal(Arm64, &(0..33).map(value).collect::<Vec<_>>()),
            Amd64 => Registers::from_perf(&(0..8).chain([16]).chain(8..16).map(value).collect::<Vec<_>>()),
        }
    }

    /// QEMU only reads the program's code, so its maps call none of that executable.
    fn unwinder(&self, maps: &Path) -> Unwinder {
        let text = std::fs::read_to_string(format!("/proc/{}/maps", self.qemu.id())).unwrap();
        let lines = text.lines().filter(|line| line.contains('/') && !line.contains("qemu"));
        let as_code = |line: &str| line.replace(" r--p ", " r-xp ") + "\n";
        std::fs::write(maps, lines.map(as_code).collect::<String>()).unwrap();
        Unwinder::with_maps(self.qemu.id(), maps.into()).unwrap()
    }
}

impl Drop for Emulated {
    fn drop(&mut self) {
        self.qemu.kill().unwrap();
        self.qemu.wait().unwrap();
    }
}

fn address_of(program: &Path, function: &str) -> u64 {
    let bytes = std::fs::read(program).unwrap();
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&bytes[..]).unwrap();
    file.symbols().find(|symbol| symbol.name() == Ok(function)).unwrap().address()
}

/// The address of each frame, its name, and whether the stack is whole. The chain is made as the kernel makes it.
fn unwind(unwinder: &mut Unwinder, memory: Memory, registers: &Registers) -> (Vec<u64>, Vec<String>, bool) {
    let mut bytes = vec![0; 8192];
    let count = memory.fill_some(registers.sp().unwrap(), &mut bytes);
    let records = std::iter::successors(registers.fp(), |&fp| memory.word(fp)).take(127);
    let chain: Vec<_> = records.map_while(|fp| Some(memory.word(fp.wrapping_add(8))? & ((1 << 48) - 1))).collect();
    let snapshot = Snapshot { time: monotonic(), registers, stack_bytes: &bytes[..count], return_addresses: &chain };
    let mut sites = Vec::new();
    let is_whole = unwinder.walk(snapshot, &mut sites).is_some();
    let frames = || sites.iter().map(|site| &site.frames.last().unwrap().frame);
    let addresses = frames().filter_map(|frame| Some(frame.address.as_ref()?.value));
    (addresses.collect(), frames().map(|frame| frame.name.to_string()).collect(), is_whole)
}

/// Steps through a function and holds each stack to the calls that were seen to be made. Gives the functions that were
/// seen in whole stacks, and the share of those.
fn step_through(program: &Path, architecture: Architecture, function: &str) -> (String, f64) {
    let mut emulated = Emulated::run_to(program, architecture, function);
    let (mut unwinder, memory) =
        (emulated.unwinder(&program.with_extension("maps")), Memory { pid: emulated.qemu.id() });
    let mut before = emulated.registers();
    let (roots, names, is_whole) = unwind(&mut unwinder, memory, &before);
    assert!(is_whole, "{names:?}");
    // Each call has the address at which it resumes, the stack pointer there, and the address of its caller's frame.
    let mut calls: Vec<(u64, u64, u64)> = Vec::new();
    let (mut seen, mut steps, mut whole) = (std::collections::BTreeSet::new(), 0, 0);
    while steps < MAX_STEPS {
        // The answer names a signal that is due, which the next step must pass on.
        let is_signal = emulated.ask("s").starts_with("T1e");
        let mut after = emulated.registers();
        let (sp, instruction) = (before.sp().unwrap(), memory.array::<4>(before.pc).unwrap().u32(0));
        if is_signal {
            calls.push((after.pc, after.sp().unwrap(), after.pc));
            emulated.ask("S1e");
            after = emulated.registers();
            calls.push((after.get(LINK).unwrap(), 0, after.get(LINK).unwrap() - 1));
        } else if architecture == Arm64 && (instruction >> 26 == 0x25 || instruction & 0xffff_fc1f == 0xd63f_0000) {
            calls.push((before.pc + 4, sp, before.pc + 3));
        } else if let Some(top) = memory.word(sp - 8).filter(|top| (1..8).contains(&top.wrapping_sub(before.pc)))
            && after.sp() == Some(sp - 8)
            && after.pc != top
        {
            calls.push((top, sp, top - 1));
        }
        calls.pop_if(|&mut (resumes_at, sp, _)| after.pc == resumes_at && after.sp() >= Some(sp));
        let (found, names, is_whole) = unwind(&mut unwinder, memory, &after);
        // From those of Go's runtime, a goroutine does not come back by a return.
        if after.pc == roots[1] + 1 || names[0].contains("morestack") || names[0].contains("mcall") {
            break;
        }
        let inner = [after.pc].into_iter().chain(calls.iter().rev().map(|&(.., address)| address));
        let truth: Vec<_> = inner.chain(roots[1..].iter().copied()).collect();
        let is_right = if is_whole { found == truth } else { truth.starts_with(&found) };
        assert!(is_right, "{architecture:?}: {names:?}\nfound {found:x?}\ntruth {truth:x?}");
        seen.extend(names.into_iter().filter(|_| is_whole));
        (before, steps, whole) = (after, steps + 1, whole + u32::from(is_whole));
    }
    println!("{architecture:?} {function}: {whole} of {steps} stacks are whole");
    (Vec::from_iter(seen).join(" "), f64::from(whole) / f64::from(steps))
}

#[test]
fn c_and_go_are_unwound_on_arm64() {
    let folder = tempfile::tempdir().unwrap();
    for (name, flags) in [("signed", "-mbranch-protection=standard"), ("bare", "-fomit-frame-pointer")] {
        let program = folder.path().join(name);
        let mut compiler = Command::new("aarch64-linux-gnu-gcc");
        compiler.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/runtimes/programs/unwinding/calls.c"));
        assert!(compiler.args(["-O2", "-no-pie", flags, "-o"]).arg(&program).status().unwrap().success());

        let module = Module::new(Image::of_file(std::fs::File::open(&program).unwrap()).unwrap());
        let step_at = |function, offset| {
            module.place(Arm64, &mut UnwindContext::new(), address_of(&program, function) + offset, false).step
        };
        let Step::Rule(rule) = step_at("outer", 0) else { panic!("outer has no rule") };
        let caller =
            rule.caller(&Registers::from_signal(Arm64, &Vec::from_iter(0..33)), StackCopy { start: 31, bytes: &[] });
        assert_eq!(caller.map(|caller| (caller.pc, caller.sp(), caller.fp())), Some((30, Some(31), Some(29))));
        // `_start` says that it has no caller only from its second instruction on.
        assert!(matches!((step_at("_start", 4), step_at("restorer", 0)), (Step::Root, Step::Signal)));

        if versions::wants_all_versions() {
            let (seen, whole_share) = step_through(&program, Arm64, "outer");
            assert!(
                whole_share > 0.99 && ["[PLT]", "[signal]", "compare"].iter().all(|it| seen.contains(it)),
                "{seen}"
            );
        }
    }
    for (architecture, name) in
        [(Arm64, "arm64"), (Amd64, "amd64")].into_iter().filter(|_| versions::wants_all_versions())
    {
        let program = folder.path().join(name);
        let mut go = Command::new(versions::prefix("go/bin/go"));
        go.args(["build", "-C", concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/apps/go/mixed"), "-trimpath", "-o"]);
        assert!(go.arg(&program).env("GOARCH", name).env("CGO_ENABLED", "0").status().unwrap().success());
        for (function, callee) in [("main.allocate", "runtime.systemstack"), ("main.readClock", "runtime.nanotime1")] {
            let (seen, whole_share) = step_through(&program, architecture, function);
            assert!(whole_share > 0.97 && seen.contains(callee), "{seen}");
        }
    }
}
