//! One line of what `check` prints.

use podspy_api::{Code, Problem};
use serde::Serialize;
use strum::IntoStaticStr;

use crate::stored::exits::is_symptom;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Ok,
    /// The finding is worth knowing, or says that something could not be checked.
    Note,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    pub status: Status,
    subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    code: Option<Code>,
    message: String,
}

impl Finding {
    pub fn new(status: Status, subject: &str, message: impl Into<String>) -> Self {
        Self { status, subject: subject.to_owned(), code: None, message: message.into() }
    }

    pub fn of_outcome(subject: &str, outcome: Result<String, Problem>) -> Self {
        match outcome {
            Ok(message) => Self::new(Status::Ok, subject, message),
            Err(problem) => Self::of_problem(Status::Problem, subject, problem),
        }
    }

    pub fn of_problem(status: Status, subject: &str, problem: Problem) -> Self {
        Self { code: Some(problem.code), ..Self::new(status, subject, problem.message) }
    }

    /// Between a loop's runs there is no process, and the loop says why. During a run it is only a note.
    pub fn add_crash_loop(findings: &mut Vec<Self>, subject: &str, cause: Problem) {
        match findings.iter_mut().find(|it| it.status == Status::Problem && it.code.is_some_and(is_symptom)) {
            Some(symptom) => symptom.message = cause.message,
            None => findings.push(Self::of_problem(Status::Note, subject, cause)),
        }
    }

    pub fn cells(&self) -> Vec<String> {
        let status: &str = self.status.into();
        vec![status.to_owned(), self.subject.clone(), self.message.clone()]
    }
}
