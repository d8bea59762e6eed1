//! A session does with each process what its plan says, and does not decide again.

use std::process::Command;

use podspy_api::{Code, Engine, Problem, Settings};
use podspy_sampler::plan::{Plan, plan};
use podspy_sampler::survey::survey;
use podspy_sampler::{Report, Session};

use crate::program::Program;
use crate::sampling::{ROOMY, Sampling, capture_id, settings_for};
use crate::versions::NEWEST_RUBY;

/// A Ruby that sleeps, and the settings and the plan of a `wall` capture of it.
fn planned_ruby() -> (Program, Settings, Plan) {
    let program = Program::start(NEWEST_RUBY, &["-e", "puts; $stdout.flush; sleep"]);
    let settings = settings_for(program.pid(), "wall");
    let plan = plan(survey(settings.pid), &settings).unwrap();
    assert_eq!(plan.sampled.iter().map(|assignment| assignment.engine).collect::<Vec<_>>(), [Engine::Ruby]);
    (program, settings, plan)
}

fn start(settings: Settings, plan: Plan) -> Sampling {
    let mut session = Session::new(ROOMY);
    session.start_planned(capture_id(0), settings, plan);
    Sampling::drive(session, 1)
}

/// The report of a capture that has nothing to sample, and so ends at its first step.
fn report_of_empty(settings: Settings, plan: Plan) -> Report {
    start(settings, plan).take_latest().unwrap().report
}

#[test]
fn a_process_is_read_by_the_engine_in_the_plan_and_reported_as_the_plan_has_it() {
    let (_program, settings, mut plan) = planned_ruby();
    plan.sampled[0].engine = Engine::Rbspy;
    plan.sampled[0].process.target.command = "as surveyed".to_owned();
    let expected = plan.sampled[0].process.target.clone();
    let mut sampling = start(settings, plan);
    sampling.until_samples(3);
    let report = sampling.stop().report;
    assert_eq!(report.targets, [expected]);
    assert!(report.notes[0].message.starts_with("rbspy sees only"), "{:?}", report.notes);
}

#[test]
fn a_process_that_is_left_out_is_reported_with_its_problem_and_not_sampled() {
    let (_program, settings, mut plan) = planned_ruby();
    let mut process = plan.sampled.remove(0).process;
    process.target.problem = Some(Problem::new(Code::NoPrivilege, "the survey could not read it."));
    let expected = process.target.clone();
    plan.left_out.push(process);
    let report = report_of_empty(settings, plan);
    assert_eq!(report.samples, 0);
    assert_eq!(report.error, expected.problem);
    assert_eq!(report.targets, [expected]);
}

#[test]
fn a_process_that_is_asked_is_neither_sampled_nor_reported() {
    let (_program, settings, mut plan) = planned_ruby();
    plan.asked.append(&mut plan.sampled);
    let report = report_of_empty(settings, plan);
    assert_eq!(report.samples, 0);
    assert_eq!(report.targets, []);
}

#[test]
fn a_process_that_exits_after_the_survey_is_not_called_unreadable() {
    let (program, settings, plan) = planned_ruby();
    drop(program);
    assert_eq!(report_of_empty(settings, plan).error.unwrap().code, Code::TargetExited);
}

/// No registry here has .NET, so `sed` stands in for it, with a library of its runtime's name loaded.
#[test]
fn dotnet_is_refused_with_the_tools_that_can_profile_it() {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("libcoreclr.so");
    let compiled = Command::new("gcc").args(["-shared", "-xc", "/dev/null", "-o"]).arg(&library).status();
    assert!(compiled.unwrap().success());
    let program =
        Program::spawn(Command::new("sed").args(["-u", "1i ready", "/etc/passwd", "-"]).env("LD_PRELOAD", library));
    let problem = plan(survey(Some(program.pid())), &settings_for(program.pid(), "cpu")).err().unwrap();
    assert!(problem.code == Code::UnsupportedRuntime && problem.message.contains("dotnet-trace"), "{problem:?}");
}
