//! Tells from a profile's frames that its threads switch between greenlets or Trio's tasks, of which a stack shows only one.

use podspy_api::{Code, Problem};

/// Each of these functions is the outermost of a greenlet, so while it runs, at least the thread's first greenlet waits.
/// An app that only imports these libraries, or `greenlet` itself, never gets to them.
const GREENLETS: [(&str, &str); 5] = [
    ("/gevent/hub.py", "run"),
    ("/gevent/greenlet.py", "run"),
    ("/gevent/baseserver.py", "_handle_and_close_when_done"),
    ("/eventlet/hubs/hub.py", "run"),
    ("/eventlet/greenthread.py", "main"),
];

/// Trio's event loop. Its own first task always waits.
const TRIO: [(&str, &str); 1] = [("/trio/_core/_run.py", "run")];

/// Takes the name and the file of each frame.
pub fn note<'a>(mut frames: impl Iterator<Item = (&'a str, &'a str)>) -> Option<Problem> {
    let message = frames.find_map(|(name, file)| {
        let is_among = |functions: &[(&str, &str)]| {
            functions.iter().any(|&(path, function)| file.ends_with(path) && name.rsplit('.').next() == Some(function))
        };
        let of_greenlets = "the app runs greenlets (gevent or eventlet), and each thread shows only the one that is \
                            running. Those that wait are left out, and their time shows as the hub's. No kind reads them.";
        let of_trio = "the app runs Trio, and each thread shows only the task that is running. Those that wait are left \
                       out, and their time shows as the event loop's. No kind reads them.";
        is_among(&GREENLETS).then_some(of_greenlets).or(is_among(&TRIO).then_some(of_trio))
    })?;
    Some(Problem::new(Code::WaitsLeftOut, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trio_is_noted_once_its_loop_runs_and_not_when_it_is_imported() {
        let note_on = |name| note([(name, "/venv/site-packages/trio/_core/_run.py")].into_iter());
        assert!(note_on("run").unwrap().message.contains("Trio"));
        assert_eq!(note_on("<module>"), None);
    }
}
