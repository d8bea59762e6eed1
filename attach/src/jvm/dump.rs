//! Parses HotSpot's thread dump as it arrives, and keeps only a handle for each stack.

use std::io::{self, BufRead, Read};

use podspy_api::text::one_line;
use podspy_profile::StackId;

use super::builder::{Builder, Function};

/// HotSpot stops after so many frames by default, and does not say that it has.
const DEFAULT_MAX_FRAMES: usize = 1024;
const MAX_FRAMES: usize = 4096;
const MAX_LINE_BYTES: u64 = 2048;
const MAX_NAME_CHARACTERS: usize = 128;
const MAX_THREADS: usize = 50_000;
const MAX_MONITORS_OF_THREAD: usize = 32;

#[derive(Default)]
pub struct Dump {
    /// The threads that have a Java stack.
    pub threads: Vec<Thread>,
    pub deadlocks: Vec<Deadlock>,
    /// Whether the list of threads was read to its end.
    pub is_whole: bool,
    pub has_virtual_threads: bool,
}

#[derive(Default)]
pub struct Thread {
    pub name: String,
    pub tid: Option<u32>,
    /// The name of a `Thread.State`, such as `BLOCKED`.
    pub state: String,
    pub stack: StackId,
    /// Whether it is in native code or in the JVM, where it is `RUNNABLE` even while it sleeps.
    pub is_outside_java: bool,
    /// The address and the class of the monitor that it waits to enter, or of what it has parked on.
    pub awaited: Option<(u64, String)>,
    /// The addresses of the monitors that it holds.
    pub monitors: Vec<u64>,
}

/// The locks of one deadlock by their addresses, each with the name of its holder.
pub type Deadlock = Vec<(u64, String)>;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Threads,
    Deadlock,
    Other,
}

struct Parser<'a> {
    builder: &'a mut Builder,
    dump: Dump,
    section: Section,
    thread: Thread,
    /// The thread's frames so far, innermost first.
    frames: Vec<(Function, u32)>,
    /// Its own frames, if `frames` are those of a virtual thread that it carries.
    carrier: Vec<(Function, u32)>,
    /// The monitor on which the thread waits to be notified. The dump lists it as locked all the same.
    released: Option<u64>,
    /// The first line of a name that has line breaks.
    unfinished_name: Option<String>,
    awaited_in_deadlock: Option<u64>,
    deadlocked_locks: usize,
}

pub fn parse(mut text: impl BufRead, builder: &mut Builder) -> io::Result<Dump> {
    let mut parser = Parser {
        builder,
        dump: Dump::default(),
        section: Section::Threads,
        thread: Thread::default(),
        frames: Vec::new(),
        carrier: Vec::new(),
        released: None,
        unfinished_name: None,
        awaited_in_deadlock: None,
        deadlocked_locks: 0,
    };
    let mut line = Vec::new();
    while parser.dump.threads.len() < MAX_THREADS
        && text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0
    {
        if !line.ends_with(b"\n") {
            text.skip_until(b'\n')?;
        }
        parser.take_line(String::from_utf8_lossy(&line).trim_end());
        line.clear();
    }
    Ok(parser.dump)
}

impl Parser<'_> {
    fn take_line(&mut self, line: &str) {
        match self.section {
            Section::Threads if line.starts_with("JNI global ref") => {
                self.end_thread();
                self.dump.is_whole = true;
                self.section = Section::Other;
            }
            Section::Threads => self.take_line_of_threads(line),
            _ if line == "Found one Java-level deadlock:" && self.dump.deadlocks.len() < MAX_THREADS => {
                self.dump.deadlocks.push(Deadlock::new());
                self.section = Section::Deadlock;
            }
            _ if line.starts_with("Java stack information") => self.section = Section::Other,
            Section::Deadlock => self.take_line_of_deadlock(line.trim_start()),
            Section::Other => {}
        }
    }

    fn take_line_of_threads(&mut self, line: &str) {
        if let Some(frame) = line.strip_prefix("\tat ") {
            self.thread.is_outside_java |= self.frames.is_empty() && frame.ends_with("Native Method)");
            self.dump.has_virtual_threads |= frame.starts_with("jdk.internal.vm.Continuation.run");
            self.frames.extend(parse_frame(frame).filter(|_| self.frames.len() < MAX_FRAMES));
        } else if let Some(remark) = line.strip_prefix("\t- ") {
            self.take_remark(remark);
        } else if let Some(state) = line.strip_prefix("   java.lang.Thread.State: ") {
            self.thread.state = one_line(state.split(' ').next().unwrap_or_default(), 16);
        } else if line.starts_with("   Carrying virtual thread") {
            // A carrier has no state in the dump, so the kernel's decides.
            self.thread.state = "RUNNABLE".into();
            self.thread.is_outside_java = true;
        } else if line.starts_with("   Mounted virtual thread") {
            // These frames come after the carrier's, although they lie inside them.
            self.carrier = std::mem::take(&mut self.frames);
        } else if let Some((name, details)) = line.rsplit_once("\" ").filter(|(_, rest)| rest.contains(" tid=0x")) {
            self.end_thread();
            let name = self.unfinished_name.take().unwrap_or_else(|| name_in(name));
            self.dump.has_virtual_threads |= name.starts_with("VirtualThread-");
            // A thread that waits for a class to be initialised is in the JVM, and has no native frame.
            let is_outside_java = details.contains("Object.wait()");
            self.thread = Thread { name, tid: parse_tid(details), is_outside_java, ..Thread::default() };
        } else if line.starts_with('"') {
            self.unfinished_name.get_or_insert_with(|| name_in(line));
        }
    }

    fn take_remark(&mut self, remark: &str) {
        let Some((verb, rest)) = remark.split_once('<') else { return };
        let Some(address) = parse_address(rest) else { return };
        match verb.trim_end() {
            "waiting to lock" | "waiting to re-lock in wait()" | "parking to wait for" => {
                let class = rest.split_once("(a ").map_or("", |(_, class)| class.trim_end_matches(')'));
                self.thread.awaited = Some((address, one_line(class, MAX_NAME_CHARACTERS)));
            }
            "waiting on" => self.released = Some(address),
            "locked" if self.thread.monitors.len() < MAX_MONITORS_OF_THREAD => self.thread.monitors.push(address),
            _ => {}
        }
    }

    fn end_thread(&mut self) {
        let mut thread = std::mem::take(&mut self.thread);
        let released = self.released.take();
        let is_truncated = [DEFAULT_MAX_FRAMES, MAX_FRAMES].contains(&self.frames.len());
        let carrier = std::mem::take(&mut self.carrier);
        if !is_truncated {
            self.frames.extend(carrier);
        }
        if self.frames.is_empty() {
            return;
        }
        // Java 8 has the same words for a thread that was notified, and now waits to get its monitor back.
        if thread.state == "BLOCKED" && thread.awaited.is_none() {
            thread.awaited = released.map(|address| (address, String::new()));
        }
        let awaited = thread.awaited.as_ref().map(|(address, _)| *address);
        thread.monitors.retain(|&monitor| ![released, awaited].contains(&Some(monitor)));
        thread.stack = self.builder.stack(is_truncated, self.frames.iter().rev().map(|(it, line)| (it, *line)));
        self.frames.clear();
        self.dump.threads.push(thread);
    }

    fn take_line_of_deadlock(&mut self, line: &str) {
        if let Some((_, holder)) = line.split_once("which is held by ") {
            if let (Some(address), Some(deadlock)) = (self.awaited_in_deadlock.take(), self.dump.deadlocks.last_mut())
                && self.deadlocked_locks < MAX_THREADS
            {
                deadlock.push((address, name_in(holder.strip_suffix('"').unwrap_or(holder))));
                self.deadlocked_locks += 1;
            }
        } else if line.starts_with("waiting ") {
            let lock = line.split_once("(object ").or_else(|| line.split_once("ownable synchronizer "));
            self.awaited_in_deadlock = lock.and_then(|(_, rest)| parse_address(rest));
        }
    }
}

fn name_in(quoted: &str) -> String {
    one_line(quoted.strip_prefix('"').unwrap_or(quoted), MAX_NAME_CHARACTERS)
}

/// The ID is hexadecimal before Java 19. A carrier of a virtual thread has it only in brackets, as in `#22 [104]`.
fn parse_tid(details: &str) -> Option<u32> {
    let id = details.split_once(" nid=").or_else(|| details.split_once(" ["))?.1.split([' ', ']']).next()?;
    id.strip_prefix("0x").map_or_else(|| id.parse(), |digits| u32::from_str_radix(digits, 16)).ok()
}

fn parse_address(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?.split(|c: char| !c.is_ascii_hexdigit()).next()?, 16).ok()
}

/// Parses `java.lang.Thread.run(java.base@21/Thread.java:1583)`.
fn parse_frame(text: &str) -> Option<(Function, u32)> {
    let (name, place) = text.strip_suffix(')')?.rsplit_once('(')?;
    let (class, method) = name.rsplit_once('.')?;
    let place = place.rsplit('/').next()?;
    let (source, line) = place.split_once(':').unwrap_or((place, ""));
    let source = Some(source).filter(|source| source.contains('.'));
    Some((Function::method(class, method, source), line.parse().unwrap_or(0)))
}

#[cfg(test)]
pub mod tests {
    use podspy_profile::{Profile, ValueType};

    use super::*;

    /// Java 8's form, in which a deadlock also lists a thread that only leads into it.
    pub const DEADLOCKED: &str = "Full thread dump OpenJDK 64-Bit Server VM (25.472-b08 mixed mode):

\"notified\" #9 prio=5 os_prio=0 tid=0x01 nid=0x1d0c in Object.wait() [0x02]
   java.lang.Thread.State: BLOCKED (on object monitor)
\tat java.lang.Object.wait(Native Method)
\t- waiting on <0x00a0> (a java.lang.Object)
\tat shop.Till.await(Till.java:9)
\t- locked <0x00a0> (a java.lang.Object)

\"seller\" #10 prio=5 os_prio=0 tid=0x01 nid=0x1d0d waiting for monitor entry [0x02]
   java.lang.Thread.State: BLOCKED (on object monitor)
\tat shop.Till.sell(Till.java:20)
\t- waiting to lock <0x00b0> (a shop.Ledger)
\t- locked <0x00a0> (a java.lang.Object)

\"auditor\" #11 prio=5 os_prio=0 tid=0x01 nid=0x1d0e waiting for monitor entry [0x02]
   java.lang.Thread.State: BLOCKED (on object monitor)
\tat shop.Till.audit(Till.java:30)
\t- waiting to lock <0x00a0> (a java.lang.Object)
\t- locked <0x00b0> (a shop.Ledger)

\"VM Thread\" os_prio=0 tid=0x01 nid=0x1cf9 runnable

JNI global references: 251

Found one Java-level deadlock:
=============================
\"notified\":
  waiting to lock monitor 0x07 (object 0x00a0, a java.lang.Object),
  which is held by \"seller\"
\"seller\":
  waiting to lock monitor 0x08 (object 0x00b0, a shop.Ledger),
  which is held by \"auditor\"
\"auditor\":
  waiting to lock monitor 0x07 (object 0x00a0, a java.lang.Object),
  which is held by \"seller\"
";

    pub fn parsed(text: &[u8]) -> Dump {
        parse(text, &mut Builder::new(Profile::new(vec![ValueType::new("threads", "count")]))).unwrap()
    }

    #[test]
    fn a_monitor_that_is_waited_on_is_not_held() {
        let dump = parsed(DEADLOCKED.as_bytes());
        assert!(dump.is_whole);
        let threads: Vec<_> = dump.threads.iter().map(|it| (&*it.name, it.tid.unwrap(), &it.monitors[..])).collect();
        assert_eq!(threads, [("notified", 0x1d0c, &[][..]), ("seller", 0x1d0d, &[0xa0]), ("auditor", 0x1d0e, &[0xb0])]);
    }

    #[test]
    fn a_dump_that_is_cut_anywhere_is_not_whole_and_has_no_half_stack() {
        for length in 0..DEADLOCKED.find("JNI global").unwrap() {
            let dump = parsed(&DEADLOCKED.as_bytes()[..length]);
            assert!(!dump.is_whole);
            assert!(dump.threads.iter().all(|thread| thread.awaited.is_some()));
        }
    }

    #[test]
    fn a_frame_loses_its_module() {
        let (function, line) = parse_frame("java.lang.Thread.run(java.base@21.0.1/Thread.java:1583)").unwrap();
        assert_eq!((&*function.name, &*function.file, line), ("java.lang.Thread.run", "java/lang/Thread.java", 1583));
        let (function, line) = parse_frame("sun.nio.ch.Net.accept(java.base@25/Native Method)").unwrap();
        assert_eq!((&*function.file, line), ("sun/nio/ch/Net.class", 0));
    }
}
