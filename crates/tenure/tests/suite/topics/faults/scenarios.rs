//! The steps of a workload's life. Each arms the injector for its own step, and checks what that step promises.

use std::{env, fs};

use super::case::Fault;
use super::stage::Stage;
use super::{guest, judge, network, projects, table, work};
use crate::support::{millis, seconds};

pub type Scenario = fn(&Stage);
/// A scenario that does wrong on purpose, with the words that the judge must then say.
pub type Control = (&'static str, Scenario, &'static [&'static str]);

pub const SCENARIOS: &[(&str, Scenario)] = &[
    ("task", plain),
    ("retry", |stage| task(stage, "tenure run --attempts 2 -- WORK task fail-first")),
    ("nested", |stage| task(stage, "tenure run -- WORK task start -- tenure run -- WORK task-inner stay")),
    ("stop", stop),
    ("serve", serve),
    ("lease", lease),
    ("renewal", renewal),
    ("restart", restart),
    ("monitored", monitored),
    ("expiry", expiry),
    ("release", release),
    ("session", session),
    ("keep", |stage| keep(stage, "--keep keepable", "keepable")),
    ("background", |stage| keep(stage, "--on-exit session", "background")),
    ("sweep", sweep),
];

pub const BROKEN: &[Control] = &[
    ("blind", blind, &["says clean falsely", "a process is left after a sweep"]),
    ("lying", |stage| script(stage, "\"$@\"; true", "fail-first"), &["says succeeded falsely"]),
    ("repeating", |stage| script(stage, "\"$@\"; \"$@\"", ""), &["ran twice"]),
    ("careless", |stage| script(stage, "kill -WINCH 0", ""), &["a bystander was signalled"]),
    ("forgetful", |stage| _ = stage.run("tenure run -- env TENURE_WORKLOAD= WORK task"), &["has no record"]),
    ("damaging", |_| fs::write("state/format", "2").unwrap(), &["fails afterwards"]),
    ("untidy", untidy, &["a cgroup is left"]),
];

/// Tenure as it is before Linux 5.3: it checks a PID, and then signals the number.
pub const WITHOUT_PIDFDS: &str = "without_pidfds";

pub fn named(name: &str) -> Scenario {
    let mut all = [SCENARIOS, network::SCENARIOS, projects::SCENARIOS, guest::SCENARIOS].concat();
    all.push((WITHOUT_PIDFDS, without_pidfds));
    for (name, scenario, _) in
        [BROKEN, network::BROKEN, projects::BROKEN, guest::BROKEN_SYSTEMD, guest::BROKEN_DOCKER].concat()
    {
        all.push((name, scenario));
    }
    all.into_iter().find(|(known, _)| *known == name).expect("a scenario").1
}

pub fn is_noted(words: &str) -> bool {
    !work::noted(words).is_empty()
}

/// With no fault, every step must work.
pub fn expect_success(stage: &Stage, code: Option<i32>) {
    if code != Some(0) && stage.fault().is_none() {
        stage.complain("a step fails without a fault");
    }
}

fn plain(stage: &Stage) {
    task(stage, "tenure run --record record -- WORK task litter");
}

fn task(stage: &Stage, line: &str) {
    stage.arm();
    let code = stage.run(line);
    expect_success(stage, code);
    judge_task(stage, code);
}

pub fn judge_task(stage: &Stage, code: Option<i32>) {
    judge_run(stage, "task", code);
}

pub fn judge_run(stage: &Stage, tag: &str, code: Option<i32>) {
    if code == Some(0) && !is_noted(&format!("finished {tag}")) {
        stage.complain("run exits 0 for a command that did not finish");
    }
    let abandoned = stage.injector.state().abandoned;
    match code {
        Some(code) if code == 0 || !stage.is_blinded() => stage.expect_gone(tag, "when run returns"),
        None if !abandoned => stage.until("the keeper has ended the task", || table::tagged(tag).is_empty()),
        _ => {}
    }
}

/// A verb that ends something returns 0 only once it is gone.
pub fn end(stage: &Stage, line: &str, tag: &str) {
    let code = stage.run(line);
    expect_success(stage, code);
    if code == Some(0) && !stage.may_leave_orphans() {
        stage.expect_gone(tag, "when its end is reported");
    }
}

fn stop(stage: &Stage) {
    let front = stage.start_until_up("tenure run --name job -- WORK task litter stay", "task");
    stage.arm();
    end(stage, "tenure stop job", "task");
    stage.disarm();
    if !table::tagged("task").is_empty() {
        stage.run("tenure stop job");
    }
    judge_task(stage, stage.finish(front));
}

pub fn ready_timeout(stage: &Stage) -> String {
    // A readiness test that can open nothing never passes.
    let may_stall = stage.injector.state().case.as_ref().is_some_and(|it| it.fault == Fault::KeepFailing(libc::EMFILE));
    if may_stall { seconds(millis(5_000)) } else { "0".into() }
}

fn serve_line(stage: &Stage, work: &str) -> String {
    format!("tenure serve web --ready-timeout {} -- WORK {work} listen stay", ready_timeout(stage))
}

pub fn start_service(stage: &Stage, work: &str) {
    expect_success(stage, stage.run(&serve_line(stage, work)));
}

/// Only the death of its own guards or processes may cost a service its lease.
pub fn expect_leased(stage: &Stage, tag: &str) {
    let hit_a_task = stage.injector.state().hit_a_task;
    let is_harmless = matches!(stage.fault(), None | Some(Fault::Fail(_) | Fault::KeepFailing(_))) || hit_a_task;
    let server = work::noted(&format!("ran {tag}")).pop().and_then(|start| start.rsplit(' ').next()?.parse().ok());
    if is_harmless && !table::tagged(tag).iter().any(|row| server.is_some() && table::own_pid(row.pid) == server) {
        stage.complain("a service under a lease was ended");
    }
}

fn serve(stage: &Stage) {
    stage.arm();
    let code = stage.run(&serve_line(stage, "web"));
    expect_success(stage, code);
    let abandoned = stage.injector.state().abandoned;
    match code {
        Some(0) => expect_leased(stage, "web"),
        Some(_) if !abandoned && !stage.is_blinded() => {
            stage.until("a failed start has left nothing", || table::tagged("web").is_empty());
        }
        _ => {}
    }
}

fn lease(stage: &Stage) {
    task(stage, &format!("tenure run -- WORK task litter call -- {}", serve_line(stage, "web")));
    stage.disarm();
    // A task with no state can grant nothing, and `serve` must then have said so.
    let was_warned = stage.fault().is_some() && stage.transcript().contains("can't last beyond the task");
    if work::noted("called task") == ["0"] && !was_warned {
        // As the next caller would, to see that the sweep of the task spares it too.
        stage.json("tenure sweep --json");
        expect_leased(stage, "web");
    }
}

fn renewal(stage: &Stage) {
    start_service(stage, "web");
    stage.arm();
    expect_success(stage, stage.run("tenure renew web --ttl 1h"));
    expect_leased(stage, "web");
}

fn restart(stage: &Stage) {
    start_service(stage, "web litter");
    let old = table::tagged("web");
    stage.arm();
    let code = stage.run("tenure restart web");
    expect_success(stage, code);
    if code == Some(0) {
        expect_leased(stage, "web");
        if table::tagged("web").iter().any(|row| old.iter().any(|it| it.pid == row.pid)) {
            stage.complain("a process of the old generation is left after a restart");
        }
    }
}

/// The keeper has a health helper and a source watcher beside the service, and replaces the first at a restart.
fn monitored(stage: &Stage) {
    fs::write("code", "").unwrap();
    let line = serve_line(stage, "web litter").replacen(" -- ", " --health tcp --watch --sources code -- ", 1);
    expect_success(stage, stage.run(&line));
    stage.arm();
    expect_success(stage, stage.run("tenure restart web"));
    end(stage, "tenure stop web", "web");
}

fn expiry(stage: &Stage) {
    start_service(stage, "web");
    // The renewal has a scenario of its own, so only the guards are in reach here.
    stage.arm();
    if stage.run_unharmed("tenure renew web --ttl 1ms") != Some(0) && stage.fault().is_some() {
        return;
    }
    stage.until("the lease has expired", || !stage.has_guards());
}

fn release(stage: &Stage) {
    start_service(stage, "web");
    stage.arm();
    end(stage, &format!("tenure port {} --release", work::noted("port web")[0]), "web");
}

/// A session's end takes its lease along.
fn session(stage: &Stage) {
    let line = format!("tenure session run -- WORK task call stay -- {}", serve_line(stage, "task-web"));
    let front = stage.start_until_up(&line, "task");
    stage.arm();
    let command = rustix::process::Pid::from_raw(work::noted("up task")[0].parse().unwrap()).unwrap();
    rustix::process::kill_process(command, rustix::process::Signal::USR1).unwrap();
    let code = stage.finish(front);
    judge_task(stage, code);
}

fn keep(stage: &Stage, flag: &str, lease: &str) {
    task(stage, &format!("tenure run {flag} -- WORK task start -- WORK kept keepable litter stay"));
    if stage.fault().is_none() {
        expect_leased(stage, "kept");
        end(stage, &format!("tenure stop {lease}"), "kept");
    }
}

/// Both guards have died, and the fault hits the command that cleans up after them.
fn sweep(stage: &Stage) {
    let front = stage.start_until_up("tenure run -- WORK task litter stay", "task");
    let keeper = table::partner(&table::row(front).unwrap()).unwrap();
    {
        // While this is held, neither gets an answer to a call.
        let mut state = stage.injector.state();
        [front, keeper.pid].into_iter().for_each(table::kill);
        state.abandoned = true;
    }
    stage.until("the guards have gone", || !stage.has_guards());
    stage.arm();
    expect_success(stage, stage.run("tenure sweep"));
}

fn without_pidfds(stage: &Stage) {
    stage.injector.state().sabotage = Some(("pidfd_open", libc::ENOSYS));
    plain(stage);
}

/// The keeper is told that it has no children.
fn blind(stage: &Stage) {
    stage.injector.state().sabotage = Some(("waitid", libc::ECHILD));
    task(stage, "tenure run --backend subreaper -- WORK task litter");
}

fn script(stage: &Stage, script: &str, habits: &str) {
    fs::write("script", script).unwrap();
    stage.run(&format!("tenure run -- sh script WORK task {habits}"));
}

fn untidy(_: &Stage) {
    fs::create_dir(format!("{}/left", env::var(judge::CGROUP_VARIABLE).unwrap())).unwrap();
}
