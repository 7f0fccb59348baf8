//! Rare states, each of which Tenure once got wrong.

use std::{io, process};

use rustix::process::{WaitOptions, waitpid};

use crate::support::*;

/// More than a keeper reaps in one turn.
const BACKLOG: usize = 4200;

pub fn register(suite: &mut Suite) {
    let tests = tests![an_orphan_of_a_kept_program_is_ended_or_admitted, each_attempt_has_one_readiness_helper];
    suite.add(tests.on(&[Backend::SUBREAPER, Backend::CGROUP]));
    suite.add(tests![a_workload_under_a_kept_program_keeps_its_cgroup].on(&[Backend::CGROUP]));
    suite.add(tests![a_command_that_sweeps_its_own_workload_does_not_stop_itself].on(&[Backend::SUBREAPER]));
    suite.add(tests![a_run_that_has_lost_its_keeper_is_not_called_fresh]);
    suite.add(tests![a_backlog_of_zombies_is_reaped, a_lost_record_does_not_lead_to_another_place]);
}

/// The process that has written `ready PID` to this file.
fn ready_in(world: &World, file: &str) -> Process {
    eventually("it is ready", || world.path(file).exists() && world.read(file).contains('\n'));
    Process::open(world.read(file).split_whitespace().nth(1).unwrap().parse().unwrap())
}

fn a_command_that_sweeps_its_own_workload_does_not_stop_itself(world: &World) {
    world.run("mkfifo gate").exits(0);
    let mut task = world.command("tenure run --").sh("echo ready $$; read go <gate; exec tenure sweep").start();
    let command = task.ready();
    kill_pair(&command.parent(), &task.process);
    world.sh("echo >gate").run().exits(0);
    command.wait_until_gone();
    let _ = world.run("tenure sweep");
    assert_eq!(world.live(), [] as [Value; 0]);
}

fn a_run_that_has_lost_its_keeper_is_not_called_fresh(world: &World) {
    world.write("code", "old");
    world.serve("web --sources code -- fixture listener");
    let mut run = world.command("tenure with web --record record -- fixture idle").start();
    let keeper = run.ready().parent();
    world.write("code", "new");
    keeper.signal(Signal::KILL);
    run.finish().exits(2);
    assert_includes(&world.read_json("record"), json!({"attribution": [{"verdict": "unknown", "fresh": null}]}));
    world.run("tenure stop web").exits(0);
}

fn a_lost_record_does_not_lead_to_another_place(world: &World) {
    world.run("mkdir one two new").exits(0);
    let run_in = |folder: &str, line: &str| world.run(format!("env -C {folder} TENURE_SESSION=job tenure {line}"));
    let other = Served::from(run_in("two", "serve web --json -- fixture listener").exits(0).json());
    run_in("one", "serve web -- fixture listener").exits(0);
    run_in("one", "stop web").exits(0);
    std::fs::write(world.state().join("journal/current.jsonl"), "").unwrap();
    for line in ["stop web", "restart web", "with web -- true"] {
        run_in("one", line).exits(1).mentions("has no record of its end");
    }
    other.assert_untouched();
    run_in("new", "stop web").exits(0);
    other.assert_gone();
}

fn an_orphan_of_a_kept_program_is_ended_or_admitted(world: &World) {
    world.write("kept", "echo up; read go <gate; (fixture idle >orphan &); read never <unused");
    let script = "mkfifo gate unused; fixture idle >other & sh kept & read go";
    let mut task = world.command("tenure run --keep sh,fixture --").sh(script).start();
    task.expect("up");
    let other = ready_in(world, "other");
    task.say("go");
    task.finish().exits(0);
    world.sh("echo >gate").run().exits(0);
    let orphan = ready_in(world, "orphan");
    eventually("the keeper has adopted it", || orphan.stat().parent == other.stat().parent);

    let _ = world.run("tenure stop sh");
    let is_told_apart = world.backend() == Backend::CGROUP;
    assert_eq!((orphan.is_alive(), other.is_alive()), (!is_told_apart, true));
    assert_includes(&world.show("sh"), json!({"cleanup": {"state": if is_told_apart { "clean" } else { "unknown" }}}));
    world.run("tenure stop fixture").exits(0);
    world.assert_all_settled();
}

fn a_workload_under_a_kept_program_keeps_its_cgroup(world: &World) {
    world.write("kept", "tenure run --name inner -- fixture idle; exit");
    let mut task = world.command("tenure run --keep sh --").sh("sh kept & read go").start();
    let inner = task.ready();
    let before = inner.read("cgroup");
    task.say("go");
    task.finish().exits(0);
    assert_eq!(inner.read("cgroup"), before);
    assert_includes(&world.show("inner"), json!({"outcome": "running"}));
    world.run("tenure stop sh").exits(0);
    assert_includes(&world.show("inner"), json!({"outcome": "stopped", "cleanup": {"state": "clean"}}));
    world.assert_all_settled();
}

/// A launcher that exits 0 and leaves nothing is followed by the next attempt with no teardown between.
fn each_attempt_has_one_readiness_helper(world: &World) {
    let script = "[ $TENURE_ATTEMPT = 3 ] || exit 0; exec fixture listener after=gate >server";
    let serve = world.command("tenure serve web --attempts 3 --backoff 0 --").sh(script).start();
    let keeper = ready_in(world, "server").parent();
    assert!(keeper.children().count() <= 2, "the keeper has more children than the server and one helper");
    world.write("gate", "");
    serve.finish().exits(0);
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn a_backlog_of_zombies_is_reaped(world: &World) {
    let mut run = world.command("tenure run -- fixture faults zombies").start();
    let command = run.ready();
    let keeper = command.parent();
    let children = || keeper.read(&format!("task/{}/children", keeper.pid)).split_whitespace().count();
    // So that it hears of them all by one SIGCHLD.
    keeper.freeze_with_front();
    run.say("go");
    run.expect("orphaned");
    assert!(children() > BACKLOG);
    keeper.continue_with_front();
    eventually("only the command is left", || children() == 1);
    run.say("go");
    run.finish().exits(0);
}

/// `fixture faults zombies`: after a line on stdin it orphans the backlog, and after another it exits.
pub fn zombies() -> ! {
    let mut lines = io::stdin().lines();
    println!("ready {}", process::id());
    lines.next();
    let Some(parent) = sys::fork() else {
        let children: Vec<_> = (0..BACKLOG).map(|_| sys::fork().unwrap_or_else(|| process::exit(0))).collect();
        for child in children {
            use rustix::process::{WaitId, WaitIdOptions, waitid};
            waitid(WaitId::Pid(child), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
        }
        process::exit(0)
    };
    waitpid(Some(parent), WaitOptions::empty()).unwrap();
    println!("orphaned");
    lines.next();
    process::exit(0)
}
