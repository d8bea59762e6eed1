//! Starts and stops JFR so that nothing depends on podspy's next step.
//!
//! A recording stays in the JVM's memory and ends by itself. Only `JFR.stop` makes it write a file, right after the disk
//! was seen to have room. So if podspy dies, the JVM writes nothing, and a disk that fills up later cannot end it.
//! Beside a recording of the app's own, ours shares its disk, and writes its file when it ends by itself.

use std::io::Read;
use std::time::{Duration, SystemTime};

use podspy_api::{Code, Problem};
use podspy_profile::mebibytes;
use podspy_sampler::survey::Process;

use super::events::Events;
use super::room::Room;
use super::socket::{Jvm, LONG_WAIT, quoted};
use super::tasks;
use super::tmp::{OwnFile, unwritable};

/// The names of podspy's recordings begin so.
const PREFIX: &str = "podspy-";
/// This is the most that JFR allows. Its default of 64 frames loses the outer part of most servers' stacks.
const STACK_DEPTH: u32 = 2048;
/// A recording ends by itself this long after podspy should have stopped it.
const GRACE: Duration = Duration::from_secs(20);
const FIRST_WITH_SETTINGS_AS_ARGUMENTS: u32 = 17;

/// Whether JFR has been set up. Since Java 17 even `JFR.check` sets it up, at the full cost of a first start.
pub fn has_run(process: &Process) -> bool {
    tasks::has(process, tasks::RECORDER)
}

pub struct Recorder<'a> {
    jvm: &'a Jvm<'a>,
    release: u32,
    pub room: Room<'a>,
    pub events: Events,
    /// Whether the app has a recording of its own. Ours then shares its files, since JFR has one set of buffers.
    pub is_beside_another: bool,
}

/// A recording that runs. Dropping it discards it.
pub struct Recording<'a> {
    recorder: &'a Recorder<'a>,
    name: String,
    is_running: bool,
}

impl<'a> Recorder<'a> {
    pub fn prepare(jvm: &'a Jvm<'a>, release: u32, mut events: Events) -> Result<Self, Problem> {
        let room = Room::of(jvm.process, &jvm.tmp);
        let mut is_beside_another = false;
        if has_run(jvm.process) {
            let listing = jvm.command("JFR.check verbose=true", LONG_WAIT)?;
            is_beside_another = running(&listing).next().is_some();
            if is_beside_another && !room.has_repository() {
                let cause = "has a recording of its own with disk=false, whose events a second one would take away. \
                             Dump that one with jcmd, or start it with disk=true";
                return Err(busy(jvm, cause));
            }
            events.yield_to(&listing);
        } else {
            // The depth is fixed from JFR's first use on, for all recordings.
            let reply = jvm.command(&format!("JFR.configure stackdepth={STACK_DEPTH}"), LONG_WAIT)?;
            if !reply.contains("Stack depth") {
                return Err(refusal(jvm, &reply));
            }
        }
        Ok(Self { jvm, release, room, events, is_beside_another })
    }

    pub fn start(&self, length: Duration) -> Result<Recording<'_>, Problem> {
        let Jvm { process, tmp, .. } = self.jvm;
        let name = format!("{PREFIX}{}", SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis());
        let takes_arguments = self.release >= FIRST_WITH_SETTINGS_AS_ARGUMENTS;
        let (settings, _removal) = if takes_arguments {
            (self.events.as_arguments(), None)
        } else {
            let file = tmp.create(OwnFile::Settings, &self.events.as_file()).map_err(|it| unwritable(process, it))?;
            (format!("settings={}", tmp.path_in_app(OwnFile::Settings)), Some(file))
        };
        let place = if self.is_beside_another {
            // Without a file to go to, a recording that has ended would keep its chunks until the JVM exits.
            format!("disk=true filename={}", tmp.path_in_app(OwnFile::Recording))
        } else if takes_arguments {
            // Java 21 would otherwise make a file in the app's working folder.
            "disk=false filename=/dev/null".to_owned()
        } else {
            "disk=false".to_owned()
        };
        let seconds = (length + GRACE).as_secs();
        let command = format!("JFR.start name={name} duration={seconds}s dumponexit=false {place} {settings}");
        let reply = self.jvm.command(&command, LONG_WAIT)?;
        if !reply.contains("Started recording") {
            tmp.remove_own_files();
            return Err(refusal(self.jvm, &reply));
        }
        Ok(Recording { recorder: self, name, is_running: true })
    }
}

impl Recording<'_> {
    /// Stops the recording, and returns its file, which is gone from the app's `/tmp` by then.
    pub fn finish(mut self, max_bytes: u64) -> Result<Vec<u8>, Problem> {
        let Recorder { jvm, room, is_beside_another, .. } = self.recorder;
        let listing = jvm.command("JFR.check", LONG_WAIT)?;
        if running(&listing).all(|name| name != self.name) {
            let message = format!(
                "the recording of {} had ended before podspy could fetch it. Another tool stopped it, or the sidecar \
                 was held up for over {} s. Try again.",
                jvm.process.target,
                GRACE.as_secs()
            );
            return Err(Problem::new(Code::Interrupted, message));
        }
        if !is_beside_another && running(&listing).any(|name| name != self.name) {
            return Err(busy(jvm, "began a recording of its own meanwhile, which took podspy's events. Try again"));
        }
        room.require_to_write()?;

        let removal = jvm.tmp.removal(OwnFile::Recording);
        let path = jvm.tmp.path_in_app(OwnFile::Recording);
        let reply = jvm.command(&format!("JFR.stop name={} filename={path}", self.name), LONG_WAIT)?;
        if !reply.contains("Stopped recording") {
            return Err(jvm.unexpected("write its recording", &reply));
        }
        self.is_running = false;
        let file = jvm.tmp.open(OwnFile::Recording);
        drop(removal);

        let unreadable = |error| jvm.unexpected(&format!("leave a recording that can be read ({error})"), &reply);
        let file = file.map_err(unreadable)?;
        let length = file.metadata().map_err(unreadable)?.len();
        if length > max_bytes {
            let message = format!(
                "the recording of {} takes {}, which is over the limit of {}. Take a shorter capture or a lower rate.",
                jvm.process.target,
                mebibytes(length),
                mebibytes(max_bytes)
            );
            return Err(Problem::new(Code::TooLarge, message));
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length as usize).map_err(|error| Problem::internal("hold a recording", error))?;
        file.take(length).read_to_end(&mut bytes).map_err(unreadable)?;
        Ok(bytes)
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        if self.is_running {
            discard(self.recorder.jvm, &self.name);
            self.recorder.jvm.tmp.remove_own_files();
        }
    }
}

/// Stops any recording that a killed worker has left running.
pub fn discard_ours(jvm: &Jvm<'_>) {
    if has_run(jvm.process)
        && let Ok(listing) = jvm.command("JFR.check", LONG_WAIT)
    {
        let is_ours = |name: &&str| name.strip_prefix(PREFIX).is_some_and(|time| time.parse::<u64>().is_ok());
        running(&listing).filter(is_ours).take(8).for_each(|name| discard(jvm, name));
    }
}

fn discard(jvm: &Jvm<'_>, name: &str) {
    // A recording that was started with a file would be written to it, on a disk that may be full.
    let place = if jvm.tmp.has(OwnFile::Recording) { " filename=/dev/null" } else { "" };
    // If this fails, the recording still ends by itself.
    let _ = jvm.command(&format!("JFR.stop name={name}{place}"), LONG_WAIT);
}

/// The names in lines such as `Recording 1: name=app maxsize=250.0MB (running)`.
fn running(listing: &str) -> impl Iterator<Item = &str> {
    let lines = listing.lines().filter(|line| line.starts_with("Recording ") && line.trim_end().ends_with("(running)"));
    lines.filter_map(|line| line.split_once(" name=")?.1.split(' ').next())
}

fn busy(jvm: &Jvm<'_>, cause: &str) -> Problem {
    Problem::new(Code::ProfilerBusy, format!("{} {cause}.", jvm.process.target))
}

fn refusal(jvm: &Jvm<'_>, reply: &str) -> Problem {
    let says = |words: &[&str]| words.iter().any(|words| reply.contains(words));
    let remedy = if says(&["jdk.jfr not found"]) {
        "Add jdk.jfr to the modules that jlink puts into its image."
    } else if says(&["Unknown diagnostic command", "commercial"]) {
        "Run it on OpenJDK 8u272 or later, which has JFR."
    } else if says(&["is disabled"]) {
        "Take -XX:-FlightRecorder out of its options."
    } else if says(&["create Flight Recorder", "repository"]) {
        "Point java.io.tmpdir at a folder that it can write to."
    } else {
        return jvm.unexpected("start JFR", reply);
    };
    let target = &jvm.process.target;
    let message = format!("{target} cannot run JFR: {} {remedy} kind=threads needs no JFR.", quoted(reply));
    Problem::new(Code::NoAttach, message)
}
