//! What an app's asyncio tasks wait for, by the line of its own code at which they do.

use podspy_api::{Code, Problem};
use podspy_profile::{Profile, StackFrame, StackGroup, View};
use serde::Serialize;

const MAX_ROWS: usize = 5;

#[derive(Debug, PartialEq, Serialize)]
pub struct TaskWait {
    pub tasks: i64,
    /// The app's innermost function and line, or the task's coroutine if it has none of the app's code.
    pub function: String,
    /// What that function awaits, or that the task waits only for its turn.
    pub waits_in: String,
}

/// Whether a capture's note says that the app has waiting tasks, which `kind=tasks` would show.
pub fn are_left_out(note: &Problem) -> bool {
    note.code == Code::WaitsLeftOut && note.message.contains("kind=tasks")
}

/// Lists the waits that most tasks are in.
pub fn commonest_waits(profile: &Profile) -> Vec<TaskWait> {
    let mut waits: Vec<TaskWait> = Vec::new();
    for wait in profile.stack_groups(&View::default()).into_iter().flatten().filter_map(wait_of) {
        match waits.iter_mut().find(|known| (&known.function, &known.waits_in) == (&wait.function, &wait.waits_in)) {
            Some(known) => known.tasks = known.tasks.saturating_add(wait.tasks),
            None => waits.push(wait),
        }
    }
    waits.sort_by_key(|wait| std::cmp::Reverse(wait.tasks));
    waits.truncate(MAX_ROWS);
    waits
}

fn wait_of(StackGroup { count, frames, .. }: StackGroup) -> Option<TaskWait> {
    let name = |frame: &StackFrame| frame.caption.split(" (").next().unwrap_or_default().to_owned();
    let leaf = name(frames.first()?);
    let own = frames.iter().position(|frame| frame.is_own).unwrap_or(frames.len() - 1);
    let waits_in = match leaf.as_str() {
        "[running]" => return None,
        "[ready to run]" | "[not started]" => "its turn on the event loop".to_owned(),
        _ => name(frames[..own].last()?).trim_matches(['[', ']']).trim_start_matches("awaiting ").to_owned(),
    };
    Some(TaskWait { tasks: count, function: frames[own].caption.clone(), waits_in })
}

#[cfg(test)]
mod tests {
    use podspy_profile::{LabelsId, StackId, ValueType};

    use super::*;

    #[test]
    fn tasks_are_counted_by_the_apps_innermost_line_and_what_it_awaits() {
        let mut profile = Profile::new(vec![ValueType::new("tasks", "count")]);
        for (chain, count) in [
            ("app.send;app.connect;Semaphore.acquire;[awaiting Future]", 2000),
            ("app.retry;app.connect;Semaphore.acquire;[awaiting Future]", 1000),
            ("app.poll;sleep;[ready to run]", 40),
            ("app.login;app.look_up;[running]", 1),
            ("app.main;[awaiting task app.send]", 2),
            ("Server.serve;Server.main_loop;sleep;[awaiting Future]", 1),
        ] {
            let stack = chain.split(';').fold(StackId::default(), |stack, name| {
                let file = if name.starts_with("app") { "/app.py" } else { "/usr/lib/python3.13/x.py" };
                let (file, line) = if name.starts_with('[') { ("", 0) } else { (file, 7) };
                let frame = profile.intern_named_frame(name, file, line);
                profile.intern_call(stack, frame)
            });
            profile.add(stack, LabelsId::default(), &[count]);
        }
        let rows: Vec<_> = commonest_waits(&profile)
            .iter()
            .map(|it| format!("{} {}: {}", it.tasks, it.function, it.waits_in))
            .collect();
        assert_eq!(
            rows,
            [
                "3000 app.connect (/app.py:7): Semaphore.acquire",
                "40 app.poll (/app.py:7): its turn on the event loop",
                "2 app.main (/app.py:7): task app.send",
                "1 Server.serve (/usr/lib/python3.13/x.py:7): Server.main_loop",
            ]
        );
    }
}
