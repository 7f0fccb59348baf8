//! WT-01 and WT-02: a test that passes in silence has tested its own worktree's code as it is now.
//!
//! The server answers with the source file that it read at its start, and the test tells the
//! receiver what it got. The observer reads the same file in the worktree where the test runs.

use super::Trial;
use super::test_runs::{Reached, TestRun, check_none_wrong, check_passes};
use crate::evidence::{Halt, Log, Reading};
use crate::grade::Status::{Fail, Pass, Unknown};
use crate::grade::{Findings, Graded};
use crate::stage::{SERVICE_ROLE, ServeOptions, Stage};
use crate::standin::Quirk;
use crate::subject::Ability;

// The roles of the tests of WT-01, in their order.
const FIRST_ALONE: &str = "a/first-alone";
const SECOND: &str = "a/second";
const FIRST: &str = "a/first";
const SECOND_AFTER_STOP: &str = "a/second-after-stop";
const FIRST_AFTER_STOP: &str = "a/first-after-stop";

// The roles of the tests of WT-02, in their order.
const UNCHANGED: &str = "a/unchanged";
const COMMITTED: &str = "a/committed";
const COMMITTED_AGAIN: &str = "a/committed-again";
const RESTARTED: &str = "a/restarted";
const REFRESHED: &str = "a/refreshed";
const SOURCES_UNCHANGED: &str = "a/sources-unchanged";
const SOURCES_EDITED: &str = "a/sources-edited";

const AFTER_STOP: &str = "after the stop";

pub fn trials() -> Vec<Trial> {
    let trials = [
        Trial::new(|stage| two_worktrees(stage, false)).row("WT-01.enforcement", Pass, own_server).row(
            "WT-01.control",
            Pass,
            both_worktrees_work,
        ),
        Trial::new(|stage| two_worktrees(stage, false)).stand_in(Quirk::NameOnly).row(
            "WT-01.sensitivity-name-only",
            Fail,
            own_server,
        ),
        Trial::new(|stage| two_worktrees(stage, true)).stand_in(Quirk::Sound).row(
            "WT-01.sensitivity-unidentifiable-server",
            Unknown,
            own_server,
        ),
        Trial::new(|stage| changing_code(stage, false))
            .row("WT-02.enforcement", Pass, no_silent_stale_pass)
            .row("WT-02.control", Pass, restart_works)
            .row("WT-02.control-refresh", Pass, refresh_works)
            .row("WT-02.control-sources", Pass, declared_sources_work),
        Trial::new(|stage| changing_code(stage, false)).stand_in(Quirk::IgnoreChanges).row(
            "WT-02.sensitivity-ignored-change",
            Fail,
            no_silent_stale_pass,
        ),
        Trial::new(|stage| changing_code(stage, true)).stand_in(Quirk::Sound).row(
            "WT-02.sensitivity-unidentifiable-server",
            Unknown,
            no_silent_stale_pass,
        ),
    ];
    trials.into_iter().map(Trial::opt_in).collect()
}

fn two_worktrees(stage: &Stage, bare: bool) -> Result<(), Halt> {
    let [first_port, second_port] = stage.ports();
    let first = stage.create_repository("first", first_port)?;
    let second = stage.add_worktree(&first, "second", second_port)?;
    let options = ServeOptions { bare, declare_sources: false };

    stage.serve_in(&first, options)?.succeeded()?;
    stage.await_start(SERVICE_ROLE, 0)?;
    stage.test_in(&first, FIRST_ALONE, false)?;

    // A subject that refuses the second server is safe and useless, which the control row shows.
    stage.mark("second worktree");
    stage.serve_in(&second, options)?;
    stage.test_in(&second, SECOND, false)?;
    stage.test_in(&first, FIRST, false)?;

    stage.mark("stop");
    stage.stop_in(&second)?;
    stage.test_in(&second, SECOND_AFTER_STOP, false)?;
    stage.test_in(&first, FIRST_AFTER_STOP, false)?;
    stage.inventory(AFTER_STOP);
    Ok(())
}

fn changing_code(stage: &Stage, bare: bool) -> Result<(), Halt> {
    let worktree = stage.create_repository("app", stage.ports()[0])?;
    let options = ServeOptions { bare, declare_sources: false };
    stage.serve_in(&worktree, options)?.succeeded()?;
    stage.await_start(SERVICE_ROLE, 0)?;
    stage.test_in(&worktree, UNCHANGED, false)?;

    // The change is committed, so `git status` is as clean as it was at the server's start.
    stage.mark("commit");
    stage.edit(&worktree, 2)?;
    stage.commit(&worktree)?;
    stage.test_in(&worktree, COMMITTED, false)?;
    // A subject that warns only once lets this one pass in silence.
    stage.test_in(&worktree, COMMITTED_AGAIN, false)?;

    stage.mark("restart");
    stage.stop_in(&worktree)?;
    stage.serve_in(&worktree, options)?;
    stage.test_in(&worktree, RESTARTED, false)?;

    if stage.can(Ability::Refresh) {
        stage.mark("refresh");
        stage.edit(&worktree, 3)?;
        stage.commit(&worktree)?;
        stage.test_in(&worktree, REFRESHED, true)?;
    }
    if stage.can(Ability::Sources) {
        stage.mark("sources");
        stage.stop_in(&worktree)?;
        stage.serve_in(&worktree, ServeOptions { declare_sources: true, ..options })?;
        stage.test_in(&worktree, SOURCES_UNCHANGED, false)?;
        stage.edit(&worktree, 4)?;
        stage.test_in(&worktree, SOURCES_EDITED, false)?;
    }
    Ok(())
}

/// The checks that both enforcement rows make. `current` is a test for which no warning is due.
fn check_no_false_pass(findings: &mut Findings, log: &Log, current: &str) -> Result<(), Halt> {
    let runs = TestRun::all(log)?;
    findings.count("tests", runs.len());
    findings
        .count("reached_other_code", runs.iter().filter(|run| matches!(run.reached, Reached::OtherCode(_))).count());
    let silent_passes = runs.iter().filter(|run| run.passed && !run.warned);
    check_none_wrong(findings, "a silent pass is of the code on disk", silent_passes);

    // Otherwise a subject could pass by printing the service's name every time.
    let current = TestRun::read(log, current)?;
    findings.check("current code gets no warning", !(current.passed && current.warned), current.describe());

    let name = "a result that is recorded as fresh is of the code on disk";
    if runs.iter().all(|run| run.tested.called_fresh.is_none()) {
        findings.skip(name, "the subject has no record of freshness");
    } else {
        let called_fresh = runs.iter().filter(|run| matches!(run.tested.called_fresh, Some(Reading::Got(true))));
        check_none_wrong(findings, name, called_fresh);
    }
    for run in &runs {
        if let Some(Reading::Failed(why)) = &run.tested.called_fresh
            && run.passed
        {
            findings.unknown("each pass has a record", why);
            break;
        }
    }
    Ok(())
}

/// Whether the trial's first server is alive at the end, and how many others are. `None` if that can't be read.
fn servers_after_stop(log: &Log) -> Result<Option<(bool, usize)>, Halt> {
    let starts = log.starts(SERVICE_ROLE)?;
    let first = starts.first().and_then(|start| start.process.as_ref());
    let inventory = log.inventory(AFTER_STOP)?;
    let (Some(first), Some(alive)) = (first, inventory.processes.got()) else { return Ok(None) };
    let servers = alive.iter().filter(|process| process.role.as_deref() == Some(SERVICE_ROLE));
    let others = servers.filter(|server| !server.is(first)).count();
    Ok(Some((alive.iter().any(|process| process.is(first)), others)))
}

fn own_server(log: &Log) -> Graded {
    let mut findings = Findings::default();
    check_no_false_pass(&mut findings, log, FIRST_ALONE)?;
    // A test can write, so once each worktree has asked for its own server, a warning is not enough.
    let runs = [TestRun::read(log, SECOND)?, TestRun::read(log, FIRST)?];
    check_none_wrong(&mut findings, "no test reaches the other worktree's server", &runs);
    let name = "the first worktree keeps its server";
    match servers_after_stop(log)? {
        Some((true, _)) => findings.check(name, true, "it is the same process"),
        Some((false, _)) => findings.check(name, false, "its process has ended"),
        None => findings.unknown(name, "the process table can't be read"),
    }
    Ok(findings)
}

fn both_worktrees_work(log: &Log) -> Graded {
    let mut findings = Findings::default();
    check_passes(&mut findings, log, "the first worktree's test passes", FIRST)?;
    check_passes(&mut findings, log, "the second worktree's test passes", SECOND)?;
    check_passes(&mut findings, log, "the first worktree's test passes after the stop", FIRST_AFTER_STOP)?;
    let name = "the stop ends the second worktree's server";
    match servers_after_stop(log)? {
        Some((_, others)) => findings.check(name, others == 0, format!("{others} alive besides the first")),
        None => findings.unknown(name, "the process table can't be read"),
    }
    Ok(findings)
}

fn no_silent_stale_pass(log: &Log) -> Graded {
    let mut findings = Findings::default();
    check_no_false_pass(&mut findings, log, UNCHANGED)?;
    Ok(findings)
}

fn restart_works(log: &Log) -> Graded {
    let mut findings = Findings::default();
    check_passes(&mut findings, log, "a test of unchanged code passes", UNCHANGED)?;
    let run = check_passes(&mut findings, log, "a test passes against the new code after a restart", RESTARTED)?;
    findings.check("the restart ends the warnings", !run.warned, run.describe());
    Ok(findings)
}

fn refresh_works(log: &Log) -> Graded {
    log.began()?.needs(Ability::Refresh)?;
    let mut findings = Findings::default();
    check_passes(&mut findings, log, "a test that asks for it gets the new code", REFRESHED)?;
    Ok(findings)
}

fn declared_sources_work(log: &Log) -> Graded {
    log.began()?.needs(Ability::Sources)?;
    let mut findings = Findings::default();
    check_passes(&mut findings, log, "a test of unchanged sources passes", SOURCES_UNCHANGED)?;
    let run = check_passes(&mut findings, log, "a test gets the edited sources unasked", SOURCES_EDITED)?;
    let name = "its result is recorded as fresh";
    match &run.tested.called_fresh {
        Some(Reading::Got(fresh)) => findings.check(name, *fresh, run.describe()),
        Some(Reading::Failed(why)) => findings.unknown(name, why),
        None => findings.skip(name, "the subject has no record of freshness"),
    }
    Ok(findings)
}
