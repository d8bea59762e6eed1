//! The server's side of the workers that do one job and exit.

use std::io;

use axum::body::Bytes;
use futures_util::Stream;
use podspy_api::{Finding, Problem};
use podspy_sampler::survey::Process;

use super::drawing;
use super::running::Running;
use super::turns::Turns;
use crate::worker::{assemble, examine, render, survey, upload};

/// Runs one survey, one upload and one other job at a time, as the memory budget assumes.
#[derive(Clone, Default)]
pub struct Jobs {
    survey_turn: Turns,
    job_turn: Turns,
    upload_turn: Turns,
}

impl Jobs {
    pub async fn survey(&self, only: Option<u32>) -> Result<Vec<Process>, Problem> {
        Running::start(self.survey_turn.take().await, survey::ROLE, "list the pod's processes", &only)
            .await?
            .answer()
            .await
    }

    pub async fn assemble(&self, job: &assemble::Job) -> Result<assemble::Assembled, Problem> {
        Running::start(self.job_turn.take().await, assemble::ROLE, "read the result", job).await?.answer().await
    }

    pub async fn examine(&self, job: &examine::Job) -> Result<Vec<Finding>, Problem> {
        Running::start(self.job_turn.take().await, examine::ROLE, "look for findings", job).await?.answer().await
    }

    pub async fn upload(&self, job: &upload::Job) -> Result<upload::Reply, Problem> {
        Running::start(self.upload_turn.take().await, upload::ROLE, "send to the collector", job).await?.answer().await
    }

    pub async fn render(&self, job: render::Job) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>, Problem> {
        drawing::draw(self.job_turn.clone(), job).await
    }
}
