//! The server's side of the workers that do one job and exit.

use std::io;

use axum::body::Bytes;
use futures_util::Stream;
use podspy_api::{Finding, Problem, Settings};
use podspy_sampler::plan::Assignment;
use podspy_sampler::survey::Process;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::attacher::Attacher;
use super::drawing;
use super::running::Running;
use super::turns::{Need, Turn, Turns, is_worth_whole_share};
use crate::worker::{assemble, attach, dump, examine, render, survey, upload, walk};

/// Runs one survey, one upload, one walk or attachment, and one other job at a time, as the memory budget assumes.
#[derive(Clone, Default)]
pub struct Jobs {
    survey_turn: Turns,
    job_turn: Turns,
    upload_turn: Turns,
    attacher: Attacher,
}

impl Jobs {
    pub async fn survey(&self, only: Option<u32>) -> Result<Vec<Process>, Problem> {
        Running::start(self.survey_turn.take(Need::WholeShare).await, survey::ROLE, "list the pod's processes", &only)
            .await?
            .answer()
            .await
    }

    pub async fn assemble(&self, job: &assemble::Job) -> Result<assemble::Assembled, Problem> {
        self.run(assemble::ROLE, "read the result", job).await
    }

    pub async fn attach(&self, job: &attach::Job, stop: &CancellationToken) -> Result<attach::Outcomes, Problem> {
        self.attacher.run(&self.job_turn, job, stop).await
    }

    /// Runs for ever.
    pub async fn keep_cleaning_up(self) {
        self.attacher.keep_cleaning_up(self.job_turn).await;
    }

    /// Says for each process whether attaching would fail, and sends it nothing.
    pub async fn check_attach(
        &self,
        assignments: &[Assignment],
        settings: &Settings,
    ) -> Result<Vec<Result<(), Problem>>, Problem> {
        self.run(attach::CHECK_ROLE, "check whether it can attach", &(assignments, settings)).await
    }

    pub async fn dump(&self, job: &dump::Job) -> Result<dump::Dumped, Problem> {
        self.run(dump::ROLE, "read a snapshot from Go's memory", job).await
    }

    pub async fn examine(&self, job: &examine::Job) -> Result<Vec<Finding>, Problem> {
        self.run(examine::ROLE, "look for findings", job).await
    }

    pub async fn upload(&self, job: &upload::Job) -> Result<upload::Reply, Problem> {
        Running::start(self.upload_turn.take(Need::WholeShare).await, upload::ROLE, "send to the collector", job)
            .await?
            .answer()
            .await
    }

    pub async fn render(&self, job: render::Job) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>, Problem> {
        drawing::draw(self.job_turn.clone(), job).await
    }

    /// A walk's job depends on when its turn comes, so that is taken first.
    pub async fn turn_to_walk(&self) -> Turn {
        self.job_turn.take_to_walk().await
    }

    /// Returns `None` if `stop` comes first.
    pub async fn walk(
        &self,
        turn: Turn,
        job: &walk::Job,
        stop: &CancellationToken,
    ) -> Option<Result<walk::Walked, Problem>> {
        match Running::start(turn, walk::ROLE, "walk a heap", job).await {
            Ok(worker) => worker.answer_unless(stop).await,
            Err(problem) => Some(Err(problem)),
        }
    }

    /// A job that does not fit beside a walk is done again after it.
    async fn run<T: DeserializeOwned>(
        &self,
        role: &str,
        doing: &'static str,
        job: &impl Serialize,
    ) -> Result<T, Problem> {
        let turn = self.job_turn.take(Need::WhatIsFree).await;
        let is_beside_walk = turn.is_beside_walk();
        match Running::start(turn, role, doing, job).await?.answer().await {
            Err(problem) if is_beside_walk && is_worth_whole_share(&problem) => {
                Running::start(self.job_turn.take(Need::WholeShare).await, role, doing, job).await?.answer().await
            }
            answer => answer,
        }
    }
}
