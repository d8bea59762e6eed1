//! How an ephemeral container tells the plugin why it gave up.

use podspy_api::Problem;
use podspy_api::visit::TERMINATION_MESSAGE_FILE;

/// Does nothing if another of our processes has written one, as that one was nearer to the cause.
pub fn write_message(problem: &Problem) {
    if std::fs::metadata(TERMINATION_MESSAGE_FILE).is_ok_and(|file| file.len() == 0) {
        // If this fails, the log still has the problem.
        let _ = std::fs::write(TERMINATION_MESSAGE_FILE, serde_json::json!(problem).to_string());
    }
}
