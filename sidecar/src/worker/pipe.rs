//! How a worker talks to the server. It takes JSON on standard input, answers in lines of JSON on standard output, and
//! reports a failure as a `Problem` on the last line of standard error.

use std::io::{self, Write};

use podspy_api::Problem;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads one job, does it, and answers.
pub fn serve<Job: DeserializeOwned, Answer: Serialize>(
    work: fn(Job) -> Result<Answer, Problem>,
) -> Result<(), Problem> {
    answer(&work(read_job()?)?)
}

pub fn read_job<Job: DeserializeOwned>() -> Result<Job, Problem> {
    serde_json::from_reader(io::stdin().lock()).map_err(|error| Problem::internal("read a worker's job", error))
}

pub fn answer(value: &impl Serialize) -> Result<(), Problem> {
    let line = serde_json::to_string(value).map_err(io::Error::from);
    line.and_then(|line| writeln!(io::stdout(), "{line}"))
        .map_err(|error| Problem::internal("answer the server", error))
}

pub fn report(problem: &Problem) {
    eprintln!("{}", serde_json::json!(problem));
}
