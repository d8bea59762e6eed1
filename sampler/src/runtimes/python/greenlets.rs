//! Tells from a profile's frames that its threads switch between greenlets, of which a stack shows only one.

use podspy_api::{Code, Problem};

/// Each of these functions is the outermost of a greenlet, so while it runs, at least the thread's first greenlet waits.
/// An app that only imports these libraries, or `greenlet` itself, never gets to them.
const ENTRY_POINTS: [(&str, &str); 5] = [
    ("/gevent/hub.py", "run"),
    ("/gevent/greenlet.py", "run"),
    ("/gevent/baseserver.py", "_handle_and_close_when_done"),
    ("/eventlet/hubs/hub.py", "run"),
    ("/eventlet/greenthread.py", "main"),
];

/// Takes the name and the file of each frame.
pub fn note<'a>(mut frames: impl Iterator<Item = (&'a str, &'a str)>) -> Option<Problem> {
    let is_entry_point = |(name, file): (&str, &str)| {
        ENTRY_POINTS.iter().any(|&(path, function)| file.ends_with(path) && name.rsplit('.').next() == Some(function))
    };
    let message = "the app runs greenlets (gevent or eventlet), and each thread shows only the one that is running. Those \
                   that wait are left out, and their time shows as the hub's. No kind reads them.";
    frames.any(is_entry_point).then(|| Problem::new(Code::WaitsLeftOut, message))
}
