//! One capture by JFR. It is taken in parts, and ends early if the app runs short of anything.

use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::{Duration, Instant};

use podspy_api::settings::DEFAULT_DURATION;
use podspy_api::{Code, Problem};
use podspy_profile::mebibytes;

use super::events::{DATA_LOSS, Events};
use super::jfr::{self, Chunk};
use super::notes::{self, Cost};
use super::recorder::{self, Recorder};
use super::socket::{Jvm, SHORT_WAIT};
use super::weights::Weights;
use super::{events, room, tasks};
use crate::clocks::{Clocks, Spent};
use crate::process::exited;
use crate::{Request, Taken, ended_early, with_cost};

const WATCH_GAP: Duration = Duration::from_millis(100);
/// A shorter last part would cost more than it shows.
const MIN_PART: Duration = Duration::from_millis(500);
/// JFR keeps a stack in memory at three or four times its size on the disk. A part ends once the app has grown by this.
const MAX_GROWTH_IN_PART: u64 = 3 * room::DISK_TO_WRITE;
/// JFR's buffers hold 10 MB, and it silently drops the oldest events when they are nearly full.
const OVERFLOW_BYTES: usize = 8 << 20;

/// Why a part has ended.
enum End {
    Due,
    Stopped,
    Short(Problem),
}

struct Capture<'a> {
    jvm: &'a Jvm<'a>,
    request: &'a Request<'a>,
    recorder: &'a Recorder<'a>,
    weights: Weights,
    raw: Raw,
    has_overflowed: bool,
}

/// The file for JDK Mission Control. JFR's chunks stand alone, so the parts are simply joined.
enum Raw {
    Unopened,
    Kept(File, u64),
    /// It has the earlier parts, and no room for more.
    Full,
    Withheld(Problem),
}

pub fn take(jvm: &Jvm<'_>, request: &Request<'_>) -> Result<Taken, Problem> {
    let release = jvm.release()?;
    let flags = jvm.command("VM.flags", SHORT_WAIT)?;
    room::check_heap(jvm, &flags)?;

    let is_first_start = !recorder::has_run(jvm.process);
    let (began, clocks, memory) = (Instant::now(), Clocks::read(jvm.process), room::anonymous_bytes(jvm.process));
    let recorder = Recorder::prepare(jvm, release, Events::of(request.settings, release))?;
    let duration = request.settings.duration().unwrap_or(DEFAULT_DURATION);
    let mut recording = recorder.start(duration.min(recorder.events.part))?;
    let (start_time, grown_bytes) = (began.elapsed(), room::anonymous_bytes(jvm.process).saturating_sub(memory));
    let cost = || {
        let cpu_time = tasks::spent_for_us(&Clocks::read(jvm.process).since(&clocks));
        let is_beside_another = recorder.is_beside_another;
        Cost { release, is_first_start, is_beside_another, start_time, cpu_time, grown_bytes }
    };

    // The first start takes seconds, which are no part of the capture.
    let deadline = Instant::now() + duration;
    let weights = Weights::new(request.settings.kind, &recorder.events);
    let mut capture = Capture { jvm, request, recorder: &recorder, weights, raw: Raw::Unopened, has_overflowed: false };
    let next_length = || deadline.saturating_duration_since(Instant::now()).min(recorder.events.part);
    let end = loop {
        match capture.take_part(recording, next_length()) {
            Err(problem) if capture.weights.recorded.is_zero() => return Err(with_cost(problem, &cost().note())),
            Err(problem) => break End::Short(problem),
            Ok(End::Due) if next_length() >= MIN_PART => {}
            Ok(end) => break end,
        }
        recording = match recorder.start(next_length()) {
            Ok(next) => next,
            Err(problem) => break End::Short(problem),
        };
    };
    Ok(capture.finish(&cost(), &flags, end))
}

impl Capture<'_> {
    fn take_part(&mut self, recording: recorder::Recording<'_>, length: Duration) -> Result<End, Problem> {
        let before = Clocks::read(self.jvm.process);
        let end = self.watch(length)?;
        let spent = Clocks::read(self.jvm.process).since(&before);
        let bytes = recording.finish(self.request.max_bytes.min(room::DISK_TO_WRITE))?;
        self.add(&bytes, &spent).map_err(|damage| {
            let message = format!(
                "cannot read the recording of {}: {damage}. Take a shorter capture, and report it if it repeats.",
                self.jvm.process.target
            );
            Problem::new(Code::AttachFailed, message)
        })?;
        Ok(end)
    }

    fn watch(&self, length: Duration) -> Result<End, Problem> {
        let process = self.jvm.process;
        let (deadline, memory) = (Instant::now() + length, room::anonymous_bytes(process));
        loop {
            sleep(deadline.saturating_duration_since(Instant::now()).min(WATCH_GAP));
            if !process.identity.is_current() {
                return Err(exited(process));
            } else if let Err(shortage) = self.recorder.room.require_to_go_on() {
                return Ok(End::Short(shortage));
            } else if self.request.stop.load(Ordering::Relaxed) {
                return Ok(End::Stopped);
            } else if Instant::now() >= deadline || room::anonymous_bytes(process) > memory + MAX_GROWTH_IN_PART {
                return Ok(End::Due);
            }
        }
    }

    fn add(&mut self, bytes: &[u8], spent: &Spent) -> Result<(), jfr::Damage> {
        let chunks = jfr::parse(bytes)?;
        self.weights.add(&chunks, spent);
        chunks.iter().try_for_each(Chunk::verify)?;

        let names = || chunks.iter().flat_map(Chunk::events).map(jfr::Value::type_name);
        let Recorder { events, is_beside_another, .. } = self.recorder;
        let has_filled_buffers = !is_beside_another && chunks.iter().any(|chunk| chunk.event_bytes >= OVERFLOW_BYTES);
        self.has_overflowed |= has_filled_buffers || names().any(|name| name == DATA_LOSS);
        let is_unasked = |name: &str| name.starts_with("jdk.") && name != DATA_LOSS && !events.has(name);
        if *is_beside_another || names().any(is_unasked) {
            self.withhold("it has events of the app's own recording, which may hold its environment and arguments");
        }
        self.keep(bytes);
        Ok(())
    }

    fn keep(&mut self, bytes: &[u8]) {
        if let Raw::Unopened = self.raw {
            match File::create(self.request.recording) {
                Ok(file) => self.raw = Raw::Kept(file, 0),
                Err(error) => self.withhold(&format!("it cannot be stored: {error}")),
            }
        }
        let Raw::Kept(file, length) = &mut self.raw else { return };
        *length += bytes.len() as u64;
        if *length > self.request.max_bytes {
            self.raw = Raw::Full;
        } else if let Err(error) = file.write_all(bytes) {
            self.withhold(&format!("it cannot be stored: {error}"));
        }
    }

    fn withhold(&mut self, cause: &str) {
        self.raw = Raw::Withheld(Problem::new(Code::Truncated, format!("JFR's own file is not kept, since {cause}.")));
        // There may be no such file yet.
        let _ = fs::remove_file(self.request.recording);
    }

    fn finish(self, cost: &Cost, flags: &str, end: End) -> Taken {
        let mut notes = vec![cost.note()];
        if let End::Short(problem) = &end {
            notes.push(ended_early(problem));
        }
        let recorded = &self.recorder.events;
        if recorded.has(events::EXECUTION_SAMPLE) {
            notes.extend(notes::on_cpu(self.weights.coverage, flags));
        } else if recorded.has(events::MONITOR_ENTER) {
            notes.push(notes::on_waits(recorded.interval(events::MONITOR_ENTER).unwrap_or_default()));
        }
        let builder = self.weights.finish();
        if recorded.has(events::ALLOCATION_SAMPLE) || recorded.has(events::ALLOCATION_IN_NEW_TLAB) {
            notes.push(notes::on_allocations(builder.profile.total(0), recorded.has(events::ALLOCATION_SAMPLE)));
        }
        notes.extend(builder.notes(
            "JFR's depth is fixed at its first use: start the JVM with -XX:FlightRecorderOptions=stackdepth=2048, \
             which is the most.",
        ));
        if self.has_overflowed {
            let message =
                "JFR's buffers filled up and it dropped events, so the totals are too low. Take a shorter capture.";
            notes.push(Problem::new(Code::SamplesDropped, message));
        }
        let has_recording = matches!(self.raw, Raw::Kept(..) | Raw::Full);
        match self.raw {
            Raw::Withheld(note) => notes.push(note),
            Raw::Full => {
                let limit = mebibytes(self.request.max_bytes);
                let message =
                    format!("JFR's own file has only the capture's first {limit}. The profile has all of it.");
                notes.push(Problem::new(Code::Truncated, message));
            }
            Raw::Unopened | Raw::Kept(..) => {}
        }
        Taken { profile: builder.profile, notes, stopped_early: !matches!(end, End::Due), has_recording }
    }
}
