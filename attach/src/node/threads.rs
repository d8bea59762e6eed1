//! `kind=threads`: the stack of each JavaScript thread, and whether the main thread's event loop is blocked.

use std::time::{Duration, Instant};

use podspy_api::text::one_line;
use podspy_api::{Code, Problem};
use podspy_procinfo::clock::monotonic;
use podspy_procinfo::processes;
use podspy_profile::{LOOP_BLOCKED_MILLIS, Label, Profile, StackId, ValueType};
use serde::Deserialize;

use super::activity::{State, Thread};
use super::connection::{Connection, Cost};
use super::frames::{CallFrame, TRUNCATED, marker, thread_labels};
use super::guards::children;
use super::internals::Internals;
use super::opening::{Failure, may_open, wait_until};
use super::session::{JsThread, Session, cost_note};
use crate::{Request, Taken};

const STACK: &str = include_str!("stack.js");
const PATIENCE: Duration = Duration::from_secs(4);
/// A loop is blocked once it has not turned for as long as a probe waits by default.
const MIN_BLOCK: Duration = Duration::from_secs(1);
const MAX_WATCH: Duration = Duration::from_secs(2);
/// A loop that has just woken has not read the clock yet. It has by the time that it has used this much CPU time.
const MIN_PROOF_CPU: Duration = Duration::from_millis(20);
/// An inspector that takes longer than this to answer has waited for a native call to return.
const PROMPT_ANSWER: Duration = Duration::from_millis(500);

const IDLE: &str = "[waiting for events]";
const NO_JAVASCRIPT: &str = "[Node.js itself]";
const RETURNED: &str = "[busy in a call that has since returned]";

#[derive(Deserialize)]
struct Stack {
    frames: Vec<Site>,
    is_truncated: bool,
}

#[derive(Deserialize)]
struct Site {
    name: String,
    url: String,
    first_line: i64,
    line: u32,
}

/// A turn of the main loop that has lasted too long.
#[derive(Clone, Copy)]
struct Block {
    began: Duration,
    length: Duration,
    state: State,
}

struct Stacks {
    main: Stack,
    /// The main thread's stack is of the same turn of the loop as the block, if there was one.
    is_of_block: bool,
    was_late: bool,
    main_state: Option<State>,
    workers: Vec<(JsThread, Option<State>, Stack)>,
    lost: Option<Problem>,
}

pub fn take(request: &Request<'_>, internals: &Internals<'_>) -> Result<Taken, Problem> {
    let target = &internals.process.target;
    let mut profile = Profile::new(vec![ValueType::new("threads", "count")]);
    profile.start_unix_nanos = podspy_profile::unix_nanos_now();
    let block = watch_loop(internals);
    let child = children(target.pid).pop();
    let mut cost = Cost::default();
    let stacks = match read_stacks(request, internals, block, &mut cost) {
        Err(Failure::Unresponsive) if block.is_some() => None,
        stacks => Some(stacks.map_err(|failure| failure.into_problem(internals))?),
    };

    let mut notes = vec![match stacks {
        Some(_) => cost_note(target, cost, ""),
        None => note_on_unanswered(internals),
    }];
    let mut labels = vec![profile.text_label("thread", "main"), profile.number_label("tid", target.pid.into())];
    labels.extend(block.map(|block| profile.number_label(LOOP_BLOCKED_MILLIS, block.length.as_millis() as i64)));
    match (stacks.as_ref().filter(|stacks| stacks.is_of_block), block) {
        (Some(stacks), _) => {
            add(&mut profile, labels, block.map(|block| block.state).or(stacks.main_state), &stacks.main);
            if stacks.was_late {
                let message = format!(
                    "the main thread of {target} was slow to answer. If it was in a native call, its stack is of the \
                     moment after that call."
                );
                notes.push(Problem::new(Code::Approximate, message));
            }
        }
        (None, Some(block)) => {
            // The inspector has answered after the block, which may then have been JavaScript that ended just before.
            let is_unsure = stacks.is_some() && matches!(block.state, State::Runnable | State::Parked);
            let stack = marker(&mut profile, if is_unsure { RETURNED } else { native_call(block.state) });
            labels.push(profile.text_label("state", state_label(Some(block.state))));
            let labels = profile.intern_labels(labels);
            profile.add(stack, labels, &[1]);
            notes.push(if is_unsure {
                note_on_returned(internals)
            } else {
                note_on_native_call(internals, block.state, child)
            });
        }
        (None, None) => {}
    }
    if let Some(stacks) = stacks {
        for (thread, state, stack) in &stacks.workers {
            let labels = thread_labels(&mut profile, thread);
            add(&mut profile, labels, *state, stack);
        }
        notes.extend(stacks.lost);
    }
    let scope = "this shows the JavaScript that runs now. A request that awaits something has no stack, and Node's pool \
                 for crypto, zlib and files is not shown.";
    notes.push(Problem::new(Code::Approximate, scope));
    Ok(Taken { profile, notes, stopped_early: false, has_recording: false })
}

/// Watches the main loop from outside, until it turns or is proven to be blocked.
fn watch_loop(internals: &Internals<'_>) -> Option<Block> {
    let mut main = Thread::main(internals);
    let began = internals.loop_time()?;
    let first_cpu_time = main.cpu_time()?;
    let descriptor = internals.loop_descriptor()?;
    let mut block = None;
    wait_until(MAX_WATCH, || {
        let length = monotonic().saturating_sub(began);
        let state = main.state().unwrap_or(State::Runnable);
        let has_run = main.cpu_time().is_some_and(|time| time >= first_cpu_time + MIN_PROOF_CPU);
        // The loop's time is read last, so that all the above is of this turn.
        if state.may_idle_on(Some(descriptor)) || internals.loop_time() != Some(began) {
            return true;
        }
        if length >= MIN_BLOCK && (has_run || state != State::Runnable) {
            block = Some(Block { began, length, state });
        }
        block.is_some()
    });
    block
}

fn read_stacks(
    request: &Request<'_>,
    internals: &Internals<'_>,
    block: Option<Block>,
    cost: &mut Cost,
) -> Result<Stacks, Failure> {
    let pid = internals.process.target.pid;
    let main_state = Thread::main(internals).state();
    let mut connection = Connection::open(internals, cost, PATIENCE, request.max_bytes)?;
    let asked_at = Instant::now();
    let main = connection.evaluate(STACK)?;
    let mut stacks = Stacks {
        was_late: asked_at.elapsed() > PROMPT_ANSWER,
        is_of_block: block.is_none_or(|block| internals.loop_time() == Some(block.began)),
        main: connection.parse(&main)?,
        main_state,
        workers: Vec::new(),
        lost: None,
    };
    let mut add_workers = || {
        let mut session = Session::begin(&mut connection, 10 * PATIENCE)?;
        for thread in session.threads.clone().into_iter().filter(|thread| !thread.is_main()) {
            let state = thread.tid.and_then(|tid| Thread::of(pid, tid).state());
            let stack = session.evaluate(&mut connection, &thread, STACK)?;
            stacks.workers.extend(stack.map(|stack| (thread, state, stack)));
        }
        Ok(session.note_on_lost_threads(&internals.process.target))
    };
    let lost = add_workers().unwrap_or_else(|failure: Failure| {
        Some(
            failure
                .into_problem(internals)
                .reworded(|cause| format!("any worker threads are missing, because {cause}")),
        )
    });
    Ok(Stacks { lost, ..stacks })
}

fn add(profile: &mut Profile, mut labels: Vec<Label>, state: Option<State>, stack: &Stack) {
    let mut id = if stack.is_truncated { marker(profile, TRUNCATED) } else { StackId::default() };
    for site in stack.frames.iter().rev() {
        let line_number = site.first_line.saturating_sub(1);
        let frame = CallFrame { function_name: site.name.clone(), url: site.url.clone(), line_number };
        id = frame.push(profile, id, site.line);
    }
    // The state is of a moment before the stack, and the loop may have gone on since.
    let state = match (stack.frames.is_empty(), state) {
        (true, Some(State::Polling(_))) => {
            id = marker(profile, IDLE);
            "idle"
        }
        (true, _) => {
            id = marker(profile, NO_JAVASCRIPT);
            "running"
        }
        (false, Some(State::Polling(_))) => "running",
        (false, state) => state_label(state),
    };
    labels.push(profile.text_label("state", state));
    let labels = profile.intern_labels(labels);
    profile.add(id, labels, &[1]);
}

fn state_label(state: Option<State>) -> &'static str {
    match state {
        Some(State::Runnable) | None => "running",
        Some(State::Polling(_) | State::Parked | State::Sleeping) => "blocked",
    }
}

fn native_call(state: State) -> &'static str {
    match state {
        State::Runnable => "[computing in a native call]",
        State::Polling(_) => "[waiting for a child process]",
        State::Parked => "[waiting for a lock in a native call]",
        State::Sleeping => "[waiting in a system call]",
    }
}

fn note_on_native_call(internals: &Internals<'_>, state: State, child: Option<u32>) -> Problem {
    // A child's arguments may hold secrets, so only its name is shown.
    let name = child.and_then(|child| processes::thread_name(child, child));
    let hint = match (state, name) {
        (State::Polling(_), Some(name)) => {
            format!("execSync or spawnSync. Its newest child is {}", one_line(&name, 16))
        }
        (State::Polling(_), None) => "execSync or spawnSync".to_owned(),
        (State::Runnable, _) => "pbkdf2Sync, gzipSync or a call of an add-on".to_owned(),
        (State::Parked, _) => "a call of an add-on".to_owned(),
        (State::Sleeping, _) => "readFileSync, or a write to a pipe that is full".to_owned(),
    };
    let message = format!(
        "the main thread of {} has no JavaScript stack here, as the inspector could not interrupt it while it was \
         blocked. Look for a synchronous call such as {hint}.",
        internals.process.target
    );
    Problem::new(Code::ThinPicture, message)
}

fn note_on_returned(internals: &Internals<'_>) -> Problem {
    let message = format!(
        "the main thread of {} has no JavaScript stack here, as its block ended before the inspector answered. That was \
         JavaScript which ended just then, or a native call such as pbkdf2Sync. Take cpu to see which.",
        internals.process.target
    );
    Problem::new(Code::ThinPicture, message)
}

fn note_on_unanswered(internals: &Internals<'_>) -> Problem {
    let target = &internals.process.target;
    let message = if may_open(internals) {
        format!(
            "this did not stall {target}. Its inspector may be open on loopback when the call returns, until podspy has closed it."
        )
    } else {
        format!("this cost {target} nothing, as podspy sent it no signal.")
    };
    Problem::new(Code::CostToApp, message)
}
