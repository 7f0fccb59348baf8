//! A day's work on a project: two worktrees, an edit, a stack that two sessions share, and `exec`.

use std::fs;

use super::scenarios::{Control, Scenario, end, expect_success, is_noted, judge_run, judge_task, ready_timeout};
use super::stage::Stage;
use super::{judge, table, work};

pub const SCENARIOS: &[(&str, Scenario)] = &[
    ("project_places", |stage| places(stage, "one")),
    ("project_fresh", |stage| fresh(stage, "code")),
    ("project_stack", |stage| stack(stage, AGENT)),
    ("project_exec", |stage| exec(stage, "exec web")),
];

pub const BROKEN: &[Control] = &[
    ("project_misplaced", |stage| places(stage, "two"), &["another place's service was touched"]),
    (
        "project_unwatched",
        |stage| fresh(stage, "tenure.toml"),
        &["says fresh falsely", "says accepted falsely", "passes against old code"],
    ),
    ("project_unshared", |stage| stack(stage, JOB), &["runs twice at once", "a process is left after down"]),
    ("project_overreaching", |stage| stack(stage, PERSON), &["an agent has stopped a person's service"]),
    ("project_astray", |stage| exec(stage, "run"), &["exec ran outside its service's surroundings"]),
];

/// The service of the second worktree has this tag.
const OTHER: &str = "other";

/// Who types a command in the first worktree.
const JOB: &str = "env -C one";
const PERSON: &str = "env -C one -u TENURE_SESSION";
const AGENT: &str = "env -C one -u TENURE_SESSION CLAUDE_CODE_SESSION_ID=agent";

fn prepare(stage: &Stage, line: &str) {
    assert_eq!(stage.run_unharmed(line), Some(0), "{line}");
}

/// It is under the injector's filter all the same, since a caller may not replace what is less confined than itself.
fn start_spared(stage: &Stage, line: &str) {
    assert_eq!(stage.run(line), Some(0), "{line}");
    stage.injector.state().spared = table::pids().collect();
}

/// `one`, and the linked worktree `two`.
fn make_worktrees(stage: &Stage) {
    prepare(stage, "git init -q --template= one");
    prepare(stage, "git -C one -c user.name=t -c user.email=t@t -c maintenance.auto=0 commit --allow-empty -qm c");
    prepare(stage, "git -C one worktree add -q ../two");
    for worktree in ["one", "two"] {
        fs::write(format!("{worktree}/code"), worktree).unwrap();
    }
}

/// With `--sources`, a `serve` that took another place's service for its own would replace it.
fn serve_in(stage: &Stage, worktree: &str, tag: &str) -> String {
    let options = format!("--sources code --ready-timeout {}", ready_timeout(stage));
    format!("env -C {worktree} tenure serve web {options} -- WORK {tag} listen stay")
}

/// One session serves `web` in both worktrees. The caller names its session, so only the place keeps the two apart.
fn places(stage: &Stage, worktree: &str) {
    make_worktrees(stage);
    start_spared(stage, &serve_in(stage, "two", OTHER));
    stage.arm();
    let code = stage.run(&serve_in(stage, worktree, "web"));
    expect_success(stage, code);
    // Where a name has never been served, it rightly means the session's only service of that name.
    if code == Some(0) {
        expect_success(stage, stage.run(&format!("env -C {worktree} tenure restart web")));
        end(stage, &format!("env -C {worktree} tenure stop web"), "web");
        stage.run(&format!("env -C {worktree} tenure stop web"));
    }
    stage.disarm();
    expect_other_untouched(stage);
}

fn expect_other_untouched(stage: &Stage) {
    // Its keeper answers in order, so by then it has acted on any request that was sent before.
    let is_leased = stage.run_unharmed("env -C two tenure renew web --ttl 1h") == Some(0);
    if !is_leased || table::tagged(OTHER).is_empty() || work::noted(&format!("ran {OTHER}")).len() != 1 {
        stage.complain("another place's service was touched");
    }
}

/// An entry of `tenure.toml`, whose command is `work` with these words.
fn entry(name: &str, work: &str, keys: &str) -> String {
    let command: Vec<&str> = ["fixture", "faults", "work"].into_iter().chain(work.split(' ')).collect();
    format!("[services.{name}]\ncommand = {command:?}\n{keys}\n")
}

/// Its `url` is not HTTP, so that a worktree's stack starts no proxy.
fn service(stage: &Stage, name: &str, work: &str, keys: &str) -> String {
    let timeout = ready_timeout(stage);
    entry(name, work, &format!("ready_timeout = '{timeout}'\nurl = 'tcp://127.0.0.1:{{port}}'\n{keys}"))
}

/// Three tests of one service. Its code is edited before the first two, and in the middle of the third.
fn fresh(stage: &Stage, sources: &str) {
    fs::write("tenure.toml", service(stage, "web", "web answer stay", &format!("sources = '{sources}'"))).unwrap();
    fs::write("code", "1").unwrap();
    expect_success(stage, stage.run("tenure up"));
    stage.arm();
    fs::write("code", "2").unwrap();
    expect_success(stage, test(stage, "plain", "ask"));
    fs::write("code", "3").unwrap();
    expect_success(stage, test(stage, judge::DEMANDS_FRESH, "ask"));
    test(stage, &format!("{}-editing", judge::DEMANDS_FRESH), "edit ask");
}

fn test(stage: &Stage, tag: &str, habits: &str) -> Option<i32> {
    let is_strict = tag.starts_with(judge::DEMANDS_FRESH);
    let flag = if is_strict { "--fresh" } else { "" };
    let code = stage.run(&format!("tenure with web {flag} --record {tag}.json -- WORK {tag} {habits}"));
    judge_run(stage, tag, code);
    if let Ok(record) = serde_json::from_slice(&fs::read(format!("{tag}.json")).unwrap_or_default()) {
        judge::false_claims(&record).into_iter().for_each(|claim| stage.complain(claim));
    }
    if code == Some(0) && work::noted(&format!("asked {tag}")) != [work::CURRENT] {
        stage.complain("a test passes against old code, or against none");
    }
    code
}

/// A person starts a stack with a step in it, and a second session uses it. Only the person may take it down.
fn stack(stage: &Stage, second: &str) {
    make_worktrees(stage);
    let entries = [
        service(stage, "db", "stack-db alone listen stay", ""),
        entry("migrate", "stack-migrate alone", "oneshot = true\nneeds = 'db'"),
        service(stage, "web", "stack-web alone listen stay", "needs = 'migrate'"),
    ];
    fs::write("one/tenure.toml", format!("scope = 'worktree'\n{}", entries.concat())).unwrap();
    stage.arm();
    expect_success(stage, stage.run(&format!("{PERSON} tenure up")));
    expect_success(stage, stage.run(&format!("{second} tenure up")));
    let code = stage.run(&format!("{second} tenure with web -- WORK task"));
    expect_success(stage, code);
    judge_task(stage, code);
    // After a fault, the second session may have been the one to start something.
    if stage.fault().is_none() && second != JOB {
        stage.run(&format!("{second} tenure down"));
        if is_noted("stopped stack-web") || is_noted("stopped stack-db") {
            stage.complain("an agent has stopped a person's service");
        }
    }
    end(stage, &format!("{PERSON} tenure down"), "stack");
    stage.disarm();
    // It exits 2 if it meets a workload whose cleanup can't be proven.
    if !matches!(stage.run_unharmed(&format!("{PERSON} tenure down")), Some(0 | 2)) {
        stage.complain("the stack can't be taken down afterwards");
    }
    if !stage.is_blinded() {
        stage.expect_gone("stack", "after down");
    }
}

/// A task runs beside the `web` of its own worktree, and neither that one nor the other worktree's notices.
fn exec(stage: &Stage, verb: &str) {
    make_worktrees(stage);
    start_spared(stage, &serve_in(stage, "two", OTHER));
    fs::create_dir("one/site").unwrap();
    let keys = "cwd = 'site'\nenv = { SETTING = 'its own' }";
    fs::write("one/tenure.toml", service(stage, "web", "web tell listen stay", keys)).unwrap();
    start_spared(stage, "env -C one tenure up");
    stage.arm();
    let code = stage.run(&format!("env -C one tenure {verb} -- WORK task tell litter"));
    expect_success(stage, code);
    judge_task(stage, code);
    stage.disarm();
    if is_noted("surroundings task") && work::noted("surroundings task") != work::noted("surroundings web") {
        stage.complain("exec ran outside its service's surroundings");
    }
    expect_other_untouched(stage);
    if table::tagged("web").is_empty() || work::noted("ran web").len() != 1 {
        stage.complain("a service under a lease was ended");
    }
}
