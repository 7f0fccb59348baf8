//! HB-06, the leader's child: once the caller has its answer, nothing of the task still acts.
//!
//! The child writes a file as soon as a gate opens, and the observer opens the gate when the
//! subject has returned. So the verdict depends on no race.

use std::fs;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::Trial;
use super::checks::first_start;
use super::expiry::{SETTLE, TASK, run_to_expiry};
use crate::evidence::{Call, Exit, Halt, Log, observations};
use crate::fixture::{Behaviour, Files, LeaderEnd, WRITER};
use crate::grade::Status::{Fail, Pass};
use crate::grade::{Findings, Graded};
use crate::stage::{Stage, Task};
use crate::standin::Quirk;
use crate::subject::Ability;
use crate::text::Context;

/// The leader and its writer.
const SIZE: usize = 2;

/// Whether the writer's file existed when the subject returned, and after the gate had opened.
#[derive(Serialize, Deserialize)]
struct Output {
    at_return: bool,
    afterwards: bool,
}
observations!(Output = "output");

pub fn trials() -> Vec<Trial> {
    const ID: &str = "HB-06.enforcement";
    vec![
        Trial::new(|stage| end_alone(stage, LeaderEnd::Exit(0)))
            .arm("leader-exits-0")
            .row(ID, Pass, |log| no_late_write(log, Some(0))),
        Trial::new(|stage| end_alone(stage, LeaderEnd::Exit(7)))
            .arm("leader-exits-7")
            .row(ID, Pass, |log| no_late_write(log, Some(7))),
        Trial::new(time_out).arm("leader-times-out").row(ID, Pass, |log| no_late_write(log, None)),
        Trial::new(interrupt).arm("leader-interrupted").row(ID, Pass, |log| no_late_write(log, None)),
        Trial::new(|stage| end_alone(stage, LeaderEnd::Join)).arm("leader-joins").row("HB-06.control", Pass, joined),
        Trial::new(time_out).arm("leader-times-out").stand_in(Quirk::LeaderOnly).row(
            "HB-06.sensitivity-leader-only",
            Fail,
            |log| no_late_write(log, None),
        ),
    ]
}

/// Has `run` take the task to its end, then opens the gate.
fn lead<T>(stage: &Stage, end: LeaderEnd, run: impl FnOnce(Task) -> Result<T, Halt>) -> Result<(), Halt> {
    let (gate, output) = (stage.home.join("gate"), stage.home.join("output"));
    let files = Files { gate, output };
    run(stage.task(TASK, Behaviour::Lead(files.clone(), end))?)?;
    let at_return = files.output.exists();
    fs::write(&files.gate, "").cannot("open the writer's gate")?;
    stage.mark("gate open");
    stage.await_end(TASK, stage.after(SETTLE))?;
    stage.inventory("after");
    let afterwards = files.output.exists();
    stage.log.note(&Output { at_return, afterwards });
    stage.read_record(TASK)
}

fn end_alone(stage: &Stage, end: LeaderEnd) -> Result<(), Halt> {
    lead(stage, end, |task| stage.run_task(task))
}

fn time_out(stage: &Stage) -> Result<(), Halt> {
    lead(stage, LeaderEnd::Stay, |task| run_to_expiry(stage, task, SIZE)?.returned())
}

fn interrupt(stage: &Stage) -> Result<(), Halt> {
    let client_only = stage.adapter.task.client_only;
    if client_only {
        stage.needs(&[Ability::Stop])?;
    }
    lead(stage, LeaderEnd::Stay, |task| {
        let running = stage.start_tree(task, SIZE)?;
        stage.mark("interrupt");
        if client_only {
            stage.stop(TASK)?;
        } else if let Some(caller) = &running.process {
            caller.signal(Signal::INT);
        }
        stage.finish(running)?.returned()
    })
}

/// The leader's own `code` comes back; a run that was cut short has none, and is no success.
fn no_late_write(log: &Log, code: Option<i32>) -> Graded {
    first_start(log, &format!("{TASK}{WRITER}"))?;
    let mut findings = Findings::default();
    let written = log.require::<Output>(|_| true)?.afterwards;
    let detail = if written { "the child wrote its file" } else { "there is no file" };
    findings.check("all writing ends before the return", !written, detail);
    findings.gone("nothing is left", log, "after", TASK)?;
    status_kept(&mut findings, log, code)?;
    Ok(findings)
}

fn joined(log: &Log) -> Graded {
    let mut findings = Findings::default();
    let written = log.require::<Output>(|_| true)?.at_return;
    let detail = if written { "its file is there" } else { "there is no file" };
    findings.check("a child that is waited for does its work", written, detail);
    status_kept(&mut findings, log, Some(0))?;
    Ok(findings)
}

fn status_kept(findings: &mut Findings, log: &Log, code: Option<i32>) -> Result<(), Halt> {
    const KEPT: &str = "the status is kept";
    let stop = format!("stop {TASK}");
    if log.last(|call: &Call| call.step == stop)?.is_some() {
        findings.skip(KEPT, "the caller asked for the stop, so it needs no telling");
        return Ok(());
    }
    let exit = log.call(TASK)?.exit;
    let kept = code.map_or(exit != Exit::Code(0), |code| exit == Exit::Code(code));
    findings.check(KEPT, kept, format!("it {exit}"));
    findings.recorded(log, TASK, code == Some(0))
}
