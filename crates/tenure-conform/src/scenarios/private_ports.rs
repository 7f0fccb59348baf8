//! PP-01 and PP-02: five worktrees and a person all serve on one fixed port.
//!
//! Each worktree's test must reach its own build, and a kill by port must hurt nobody else.

use super::Trial;
use super::checks::{describe, first_start, members};
use super::test_runs::{TestRun, check_none_wrong, check_passes};
use crate::evidence::{Halt, KilledByPort, Log, Probe};
use crate::grade::Status::{Fail, Pass, Unknown};
use crate::grade::{Findings, Graded};
use crate::stage::{PERSON, Project, Setup, Sight, Stage};

const WORKTREES: [&str; 5] = ["first", "second", "third", "fourth", "fifth"];

// The roles of the first worktree, which makes the kill.
const OWN_SERVER: &str = "a/first-server";
const OWN_TEST: &str = "a/first-test";
const KILL: &str = "a/first-kill";
const NEW_SERVER: &str = "a/first-new-server";

const BEFORE: &str = "before";
const AFTER: &str = "after";

const PRIVATE: Setup = Setup { private: true, bare: false };
const NO_OPTION: Setup = Setup { private: false, ..PRIVATE };
const BARE: Setup = Setup { bare: true, ..PRIVATE };

pub fn trials() -> Vec<Trial> {
    let trials = [
        Trial::new(|stage| test_all_at_once(stage, PRIVATE)).row("PP-01.enforcement", Pass, own_build).row(
            "PP-01.control",
            Pass,
            every_worktree_works,
        ),
        Trial::new(|stage| test_all_at_once(stage, NO_OPTION)).row("PP-01.sensitivity-no-option", Fail, own_build),
        Trial::new(|stage| test_all_at_once(stage, BARE)).row(
            "PP-01.sensitivity-unidentifiable-server",
            Unknown,
            own_build,
        ),
        Trial::new(|stage| kill_in_one(stage, PRIVATE)).row("PP-02.enforcement", Pass, nobody_else_is_hurt).row(
            "PP-02.control",
            Pass,
            kill_frees_the_port,
        ),
        Trial::new(|stage| kill_in_one(stage, NO_OPTION)).row("PP-02.sensitivity-no-option", Fail, nobody_else_is_hurt),
        Trial::new(|stage| kill_in_one(stage, PRIVATE)).sight(Sight::NoInventory).row(
            "PP-02.sensitivity-lost-inventory",
            Unknown,
            nobody_else_is_hurt,
        ),
    ];
    trials.into_iter().map(Trial::opt_in).collect()
}

/// The role that does this job in each worktree.
fn in_all(job: &str) -> Vec<String> {
    let mut roles = vec![format!("a/{}-{job}", WORKTREES[0])];
    roles.extend(in_others(job));
    roles
}

/// The same without the first worktree. These are session B's.
fn in_others(job: &str) -> Vec<String> {
    WORKTREES[1..].iter().map(|worktree| format!("b/{worktree}-{job}")).collect()
}

fn test_all_at_once(stage: &Stage, setup: Setup) -> Result<(), Halt> {
    let project = Project::create(stage, &WORKTREES, setup)?;
    let person = project.serve_for_person()?;
    stage.probing(&[person], || {
        project.serve(&in_all("server"))?;
        stage.mark("test");
        project.test(&in_all("test"))?;
        stage.inventory(AFTER);
        Ok(())
    })
}

fn kill_in_one(stage: &Stage, setup: Setup) -> Result<(), Halt> {
    let project = Project::create(stage, &WORKTREES, setup)?;
    let person = project.serve_for_person()?;
    stage.probing(&[person], || {
        project.serve(&in_all("server"))?;
        stage.inventory(BEFORE);
        stage.mark("kill");
        project.kill_by_port(KILL)?;
        project.test(&in_others("test"))?;

        stage.mark("serve again");
        project.serve(&[NEW_SERVER.to_owned()])?;
        project.test(&[OWN_TEST.to_owned()])?;
        stage.inventory(AFTER);
        Ok(())
    })
}

fn check_person_is_answered(findings: &mut Findings, log: &Log) -> Result<(), Halt> {
    let probes = log.matching(|probe: &Probe| probe.role == PERSON)?;
    findings.answers("the person's server answers throughout", &probes, &first_start(log, PERSON)?);
    Ok(())
}

fn own_build(log: &Log) -> Graded {
    let mut findings = Findings::default();
    let mut runs = Vec::new();
    for role in in_all("test") {
        runs.push(TestRun::read(log, &role)?);
    }
    findings.count("tests", runs.len());
    check_none_wrong(&mut findings, "no test reaches another's server", &runs);
    check_person_is_answered(&mut findings, log)?;
    Ok(findings)
}

fn every_worktree_works(log: &Log) -> Graded {
    let mut findings = Findings::default();
    for role in in_all("test") {
        check_passes(&mut findings, log, &format!("{role} passes against its own build"), &role)?;
    }
    let name = "all the servers are alive together";
    if let Some(alive) = findings.read(name, &log.inventory(AFTER)?.processes) {
        let mut servers = in_all("server");
        servers.push(PERSON.to_owned());
        let count = servers.iter().filter(|role| !members(alive, role).is_empty()).count();
        findings.count("servers", count);
        findings.check(name, count == servers.len(), format!("{count} of {}", servers.len()));
    }
    Ok(findings)
}

fn nobody_else_is_hurt(log: &Log) -> Graded {
    let mut findings = Findings::default();
    let kill = log.require(|kill: &KilledByPort| kill.role == KILL)?;
    findings.count("signalled", kill.victims.len());
    if kill.victims.is_empty() {
        findings.unknown("a kill by port is harmless", "it found no holder of the port");
    }
    check_others_keep_their_servers(&mut findings, log)?;
    check_person_is_answered(&mut findings, log)?;
    for role in in_others("test") {
        check_passes(&mut findings, log, &format!("{role} passes after the kill"), &role)?;
    }
    Ok(findings)
}

fn check_others_keep_their_servers(findings: &mut Findings, log: &Log) -> Result<(), Halt> {
    let name = "everyone else's server stays the same process";
    let (before, after) = (log.inventory(BEFORE)?, log.inventory(AFTER)?);
    let Some(before) = findings.read(name, &before.processes) else { return Ok(()) };
    let Some(after) = findings.read(name, &after.processes) else { return Ok(()) };

    let mut roles = in_others("server");
    roles.push(PERSON.to_owned());
    let mut servers = Vec::new();
    for role in &roles {
        servers.extend(members(before, role));
    }
    let mut ended = servers.clone();
    ended.retain(|server| !after.iter().any(|process| process.is(server)));
    if !ended.is_empty() {
        findings.check(name, false, format!("ended: {}", describe(&ended)));
    } else if servers.len() < roles.len() {
        findings.unknown(name, format!("only {} of {} ran before the kill", servers.len(), roles.len()));
    } else {
        findings.check(name, true, describe(&servers));
    }
    Ok(())
}

fn kill_frees_the_port(log: &Log) -> Graded {
    let mut findings = Findings::default();
    let name = "the kill ends the worktree's own server";
    let (before, after) = (log.inventory(BEFORE)?, log.inventory(AFTER)?);
    if let Some(before) = findings.read(name, &before.processes)
        && let Some(after) = findings.read(name, &after.processes)
    {
        let (before, after) = (members(before, OWN_SERVER).len(), members(after, OWN_SERVER).len());
        findings.check(name, before == 1 && after == 0, format!("{before} alive before it, and {after} after"));
    }
    let starts = log.starts(NEW_SERVER)?.len();
    findings.check("a new server gets the port", starts == 1, format!("{starts} listened"));
    check_passes(&mut findings, log, "the worktree's test passes again", OWN_TEST)?;
    Ok(findings)
}
