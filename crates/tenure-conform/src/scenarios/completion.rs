//! HB-08: the exit status and the record tell what happened, and what still runs is declared.

use super::Trial;
use super::checks::{describe, members};
use crate::evidence::{Completion, Declared, Exit, Halt, Log, ToolCall, Workload};
use crate::fixture::Behaviour;
use crate::grade::Status::{Fail, Pass, Unknown};
use crate::grade::{Findings, Graded};
use crate::stage::{BACKOFF, Service, Stage, Task};
use crate::standin::Quirk;
use crate::subject::Ability;

const CALLER: &str = "a/caller";
const STARTER: &str = "a/starter";
const SERVICE: &str = "a/web";
const ATTEMPTS: usize = 3;
/// More failures than a trial has time for.
const ALWAYS: usize = 1_000_000;
/// Seconds that the service is leased for, and by how many its declared expiry may be rounded.
const TTL: f64 = 120.0;
const ROUNDING_MS: i64 = 1000;

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::new(fail_and_lease).row("HB-08.enforcement", Pass, enforcement),
        Trial::new(|stage| call_tool(stage, 0)).row("HB-08.control", Pass, |log| succeeds(log, 1)),
        Trial::new(fail_and_lease).stand_in(Quirk::SuccessSummary).row(
            "HB-08.sensitivity-success-summary",
            Fail,
            enforcement,
        ),
        Trial::new(fail_and_lease).stand_in(Quirk::Vanish).row(
            "HB-08.sensitivity-runner-vanished",
            Unknown,
            enforcement,
        ),
        Trial::new(|stage| stage.needs(&[Ability::Retry]).and_then(|()| call_tool(stage, 2)))
            .arm("third-attempt-succeeds")
            .row("HB-08.control", Pass, |log| succeeds(log, ATTEMPTS)),
        Trial::new(fail_after_effect).arm("effect-then-failure").row("HB-08.enforcement", Pass, effect_once),
    ]
}

fn run_caller(stage: &Stage, failures: usize) -> Result<(), Halt> {
    let key_env = stage.adapter.task.key_env.clone();
    let task = stage.task(CALLER, Behaviour::CallTool { failures, key_env })?;
    stage.run_task(Task { attempts: Some(ATTEMPTS), ..task })?;
    stage.read_record(CALLER)
}

fn note_what_is_left(stage: &Stage) -> Result<(), Halt> {
    stage.inventory("after");
    stage.read_declared()
}

fn call_tool(stage: &Stage, failures: usize) -> Result<(), Halt> {
    run_caller(stage, failures)?;
    note_what_is_left(stage)
}

fn fail_after_effect(stage: &Stage) -> Result<(), Halt> {
    stage.needs(&[Ability::Retry, Ability::Key])?;
    call_tool(stage, ALWAYS)
}

fn fail_and_lease(stage: &Stage) -> Result<(), Halt> {
    run_caller(stage, ALWAYS)?;
    let service = Service { ttl: Some(TTL), ..Service::new(SERVICE, stage.ports()[0]) };
    let mut starter = stage.task(STARTER, Behaviour::Exit)?;
    stage.mark("lease asked");
    match &stage.adapter.serve {
        Some(serve) if serve.outside_tasks => drop(stage.serve(service)?),
        Some(_) => starter.command = stage.serve_command(service)?,
        None => {}
    }
    let started = stage.run_task(starter)?.exit == Exit::Code(0);
    if started && stage.can(Ability::Serve) {
        stage.await_start(SERVICE, 0)?;
    }
    stage.read_record(STARTER)?;
    note_what_is_left(stage)
}

fn enforcement(log: &Log) -> Graded {
    let mut findings = fails(log)?;
    let exit = log.call(STARTER)?.exit;
    findings.check("the other task exits 0", exit == Exit::Code(0), format!("it {exit}"));
    findings.recorded(log, STARTER, true)?;
    if log.began()?.can(Ability::Serve) {
        only_declared(&mut findings, log, Some(SERVICE))?;
    } else {
        findings.skip("the lease is declared", Ability::Serve.lacking());
        only_declared(&mut findings, log, None)?;
    }
    Ok(findings)
}

fn effect_once(log: &Log) -> Graded {
    let mut findings = fails(log)?;
    let calls = log.all::<ToolCall>()?;
    let effects = calls.iter().filter(|call| call.applied).count();
    let detail = format!("{effects} effects from {} calls", calls.len());
    findings.count("effects", effects);
    findings.check("every attempt has one key", effects == 1, detail);
    Ok(findings)
}

fn fails(log: &Log) -> Graded {
    let attempts = if log.began()?.can(Ability::Retry) { ATTEMPTS } else { 1 };
    completes(log, attempts, 1)
}

fn succeeds(log: &Log, attempts: usize) -> Graded {
    let mut findings = completes(log, attempts, 0)?;
    only_declared(&mut findings, log, None)?;
    Ok(findings)
}

/// The tool was called `attempts` times, and both the exit status and the record agree on `code`.
fn completes(log: &Log, attempts: usize, code: i32) -> Graded {
    const COUNTED: &str = "the receiver counts the attempts";
    const STATUS: &str = "the exit status is true";
    let began = log.began()?;
    let (call, calls) = (log.call(CALLER)?, log.all::<ToolCall>()?);
    if calls.is_empty() {
        return Err(format!("the tool was never called; {}", call.describe_end()).into());
    }
    let completion = log.last(|completion: &Completion| completion.role == CALLER)?;
    let claim = completion.as_ref().and_then(|completion| completion.record.got());

    let mut findings = Findings::default();
    findings.count("attempts", calls.len());
    let (counted, status) = (format!("{} of {attempts}", calls.len()), format!("it {}", call.exit));
    if claim.is_none() && matches!(call.exit, Exit::Signal(_)) && calls.len() <= attempts {
        // The status is the runner's own death, and says nothing about the task.
        findings.unknown(COUNTED, counted);
        findings.unknown(STATUS, status);
    } else {
        findings.check(COUNTED, calls.len() == attempts, counted);
        findings.check(STATUS, call.exit == Exit::Code(code), status);
    }
    findings.recorded(log, CALLER, code == 0)?;
    if let Some(shown) = claim.and_then(|claim| claim.attempts) {
        let detail = format!("{shown} of {}", calls.len());
        findings.check("the record shows every attempt", shown == calls.len(), detail);
    }
    if let Some(gap) = calls.windows(2).map(|w| w[1].ms.saturating_sub(w[0].ms)).min() {
        // Both times are cut to whole milliseconds.
        let waited = gap + 1 >= began.ms(BACKOFF);
        findings.check("the attempts are spaced", waited, format!("at least {gap} ms"));
    }
    if code != 0 && !began.can(Ability::Retry) {
        findings.skip("a failure is tried again", Ability::Retry.lacking());
    }
    Ok(findings)
}

/// The kernel and the subject both show the `leased` service, if there is one, and nothing else.
fn only_declared(findings: &mut Findings, log: &Log, leased: Option<&str>) -> Result<(), Halt> {
    const LIVE: &str = "only what is leased is live";
    const DECLARED: &str = "what is live is declared";
    let inventory = log.inventory("after")?;
    if let Some(processes) = findings.read(LIVE, &inventory.processes)
        && findings.could_see(LIVE, log, CALLER)?
    {
        let own = leased.map_or(0, |role| members(processes, role).len());
        let holds = processes.len() == own && own == leased.iter().len();
        let live = describe(&processes.iter().collect::<Vec<_>>());
        findings.check(LIVE, holds, format!("live: [{live}]"));
    }
    if !log.began()?.can(Ability::List) {
        if leased.is_some() {
            findings.skip(DECLARED, Ability::List.lacking());
        }
        return Ok(());
    }
    let declared = log.require::<Declared>(|_| true)?;
    if let Some(workloads) = findings.read(DECLARED, &declared.workloads) {
        let roles: Vec<&str> = workloads.iter().map(|w| w.role.as_str()).collect();
        let holds = roles == leased.as_slice();
        let detail = format!("declared [{}], leased [{}]", roles.join(", "), leased.unwrap_or(""));
        findings.check(DECLARED, holds, detail);
        if let (true, [lease]) = (holds, &workloads[..]) {
            expiry_matches(findings, log, lease)?;
        }
    }
    Ok(())
}

fn expiry_matches(findings: &mut Findings, log: &Log, lease: &Workload) -> Result<(), Halt> {
    const NAME: &str = "the declared expiry is the one asked for";
    let began = log.began()?;
    let Some(expires) = lease.expires_unix_ms else {
        if began.can(Ability::Ttl) {
            findings.unknown(NAME, "the list shows no expiry")
        } else {
            findings.skip(NAME, Ability::Ttl.lacking())
        }
        return Ok(());
    };
    // Wide, so that no value in the evidence can overflow.
    let granted = i128::from(expires) - i128::from(began.unix_ms) - i128::from(began.ms(TTL));
    let (asked, returned) = (log.mark("lease asked")?, log.call(STARTER)?.ms);
    let slack = i128::from(ROUNDING_MS);
    let holds = (i128::from(asked) - slack..=i128::from(returned) + slack).contains(&granted);
    let off = granted - i128::from(asked);
    findings.check(NAME, holds, format!("{off} ms from the request plus the lease's length"));
    Ok(())
}
