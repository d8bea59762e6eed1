//! Counts each task once, for `kind=tasks`. That takes as many ticks as the processes have slices of tasks.

use podspy_api::{Code, Problem};
use podspy_procinfo::Identity;
use rustc_hash::FxHashMap;

use crate::heap;
use crate::process::AttachedProcess;
use crate::recording::builder::ProcessWriter;
use crate::runtimes::TaskReader;

#[derive(Default)]
pub struct Tasks {
    /// One process is read at a time, which bounds the memory for its list and the length of a tick.
    current: Option<(Identity, Box<dyn TaskReader>)>,
    processes: FxHashMap<Identity, Progress>,
    /// Whether any process has imported asyncio.
    has_asyncio: bool,
    dropped: u64,
    notes: Vec<Problem>,
    failures: Vec<Problem>,
}

#[derive(Default)]
struct Progress {
    is_done: bool,
    unread: u64,
}

impl Tasks {
    /// Adds the process's next slice, if it is that process's turn. Returns how many tasks were dropped.
    pub fn read(&mut self, process: &AttachedProcess, writer: &mut ProcessWriter<'_>) -> u64 {
        let is_done = self.processes.entry(process.identity).or_default().is_done;
        if is_done || self.current.as_ref().is_some_and(|(current, _)| *current != process.identity) {
            return 0;
        }
        let dropped_before = self.dropped;
        if let Err(problem) = self.read_slice(process, writer) {
            self.failures.push(problem);
        }
        self.processes.entry(process.identity).or_default().is_done = self.current.is_none();
        self.dropped - dropped_before
    }

    fn read_slice(&mut self, process: &AttachedProcess, writer: &mut ProcessWriter<'_>) -> Result<(), Problem> {
        let current = self.current.take();
        if heap::is_low() {
            let message = format!(
                "the sidecar has too little memory left to read the tasks of {}. Raise it with podspy/resources, or run \
                 fewer captures at once.",
                process.target
            );
            return Err(Problem::new(Code::OutOfMemory, message));
        }
        let mut reader = match current {
            Some((_, reader)) => reader,
            None => match process.tasks()? {
                Some(reader) => reader,
                None => return Ok(()),
            },
        };
        self.has_asyncio = true;
        let slice = reader.read_slice().map_err(|error| process.unreadable_tasks(error))?;
        for group in &slice.groups {
            writer.add_tasks(group);
        }
        self.dropped += slice.dropped;
        self.processes.entry(process.identity).or_default().unread = slice.unread;
        for note in slice.notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
        self.current = (!slice.is_last).then_some((process.identity, reader));
        Ok(())
    }

    pub fn is_unfinished(&self) -> bool {
        self.processes.values().any(|progress| !progress.is_done)
    }

    pub fn forget(&mut self, identity: Identity) {
        self.current.take_if(|(current, _)| *current == identity);
        self.processes.entry(identity).or_default().is_done = true;
    }

    pub fn notes(&self) -> Vec<Problem> {
        let mut notes = self.notes.clone();
        let unread: u64 = self.processes.values().map(|progress| progress.unread).sum();
        if self.is_unfinished() {
            let message = "the capture ended before it had read all tasks, so its counts are too low. Let it finish.";
            notes.push(Problem::new(Code::Truncated, message));
        } else if unread > 0 {
            let message = format!("{unread} tasks were not read, so the counts are too low.");
            notes.push(Problem::new(Code::Truncated, message));
        }
        notes.extend(self.failures.first().cloned());
        notes
    }

    /// Why there is no task to show, if that lies with the tasks.
    pub fn absence(&self) -> Option<Problem> {
        if let Some(failure) = self.failures.first() {
            return Some(failure.clone());
        }
        if self.is_unfinished() || self.processes.values().any(|progress| progress.unread > 0) {
            return Some(Problem::new(
                Code::Interrupted,
                "the capture ended before it had read a task. Let it finish.",
            ));
        }
        let cause = if self.dropped > 0 {
            let message = format!("all {} tasks ended or changed while they were read. Try again.", self.dropped);
            return Some(Problem::new(Code::SamplesDropped, message));
        } else if self.has_asyncio {
            "the app has imported asyncio, but has no pending task just now"
        } else {
            "the app does not use asyncio, so it has no tasks"
        };
        Some(Problem::new(Code::Idle, format!("{cause}. Take kind=threads to see where its threads are.")))
    }
}
