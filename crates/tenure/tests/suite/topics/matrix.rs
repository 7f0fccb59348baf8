//! Every shape of descendant against every ending: nothing is left, and the record is true.

use crate::fixture::SHAPES;
use crate::support::*;

/// Ends `command`, which is a `fixture tree`, and judges what follows. `tenure` is the start of a
/// command line, up to the options of `run`.
type Ending = fn(world: &World, tenure: &str, command: &str);

const ENDINGS: &[(&str, Ending)] = &[
    ("exit_0", |world, tenure, command| exit(world, tenure, command, 0, "succeeded")),
    ("exit_7", |world, tenure, command| exit(world, tenure, command, 7, "failed")),
    ("timeout", timeout),
    ("term", term),
    ("ctrl_c", ctrl_c),
    ("kill_front", |world, tenure, command| kill_caller(world, tenure, command, Running::signal)),
    ("kill_group", |world, tenure, command| kill_caller(world, tenure, command, Running::signal_group)),
    ("kill_keeper", kill_keeper),
    ("kill_both", kill_both),
];

pub fn register(suite: &mut Suite) {
    let mut cells = Tests::default();
    for &(ending, judge) in ENDINGS {
        for shape in SHAPES {
            let command = format!("fixture tree {}", shape.name);
            let name = format!("matrix::{}::{ending}", shape.name);
            cells = cells.with(name, move |world| judge(world, "tenure run", &command));
        }
        // More processes than descriptors, so a teardown can't hold a pidfd for each.
        let shapes: Vec<_> = SHAPES.iter().rev().map(|shape| shape.name).collect();
        let command = format!("fixture tree own_session*80 {}", shapes.join(" "));
        cells = cells.with(format!("matrix::all_with_64_files::{ending}"), move |world| {
            judge(world, "fixture with files=64 -- tenure run", &command)
        });
    }
    cells = cells.on_each_backend().by_each_user();
    if User::current() == User::Root {
        // On `darwin` a test with a fork loop must run alone. Both of these have one, so each user takes one of them.
        cells = cells.without("matrix::fork_loop", "darwin::as_user").without("matrix::all_with", "darwin::as_root");
    }
    suite.add(cells);

    let mut controls = Tests::default();
    for shape in SHAPES {
        for (reach, suffices) in [("leader", false), ("group", shape.stays_in_group)] {
            let name = format!("matrix::{}::control_{reach}_only", shape.name);
            controls = controls.with(name, move |world| control(world, reach, shape.name, suffices));
        }
    }
    suite.add(controls);
}

/// Short, because several shapes sit it out.
const GRACE: &str = "--grace 50ms";

fn start(world: &World, line: String) -> (Running, Process) {
    let mut run = world.command(line).start();
    let leader = run.ready();
    assert!(world.is_anything_left());
    (run, leader)
}

#[track_caller]
fn assert_settled(world: &World, expected: Value) {
    let record = world.last_record();
    assert_includes(&record, expected);
    let clean = json!({"state": "clean", "survivors": []});
    let containment = json!({"backend": world.backend().name});
    assert_includes(&record, json!({"cleanup": clean, "containment": containment}));
    assert_eq!(world.live(), [] as [Value; 0]);
    assert_eq!(world.cgroups(), [] as [std::path::PathBuf; 0]);
}

/// The shapes that show no environment. A tracker holds one only if it has looked while the command
/// lived, or the system remembers its parent.
const UNMARKED: [&str; 3] = ["empty_environment", "main_thread_gone", "disguised"];

fn can_lose_a_child(world: &World, command: &str) -> bool {
    world.backend() == Backend::DARWIN && UNMARKED.iter().any(|shape| command.contains(shape))
}

/// For an ending at which the command dies before the keeper has heard of anything.
fn may_escape(world: &World, command: &str, leader: &Process) -> Vec<Process> {
    if can_lose_a_child(world, command) { leader.children().collect() } else { Vec::new() }
}

/// If any of them is alive, the record must not be clean and must name exactly those. Nothing else may be left.
#[track_caller]
fn has_escaped(world: &World, mut children: Vec<Process>) -> bool {
    children.retain(Process::is_alive);
    if children.is_empty() {
        return false;
    }
    let cleanup = &world.last_record()["cleanup"];
    assert_eq!(cleanup["state"], "unknown");
    let suspects = cleanup["suspects"].as_array().expect("suspects");
    assert!(suspects.len() == children.len() && children.len() <= UNMARKED.len(), "{cleanup}");
    for child in &children {
        assert!(suspects.iter().any(|suspect| suspect["pid"] == child.pid), "{cleanup}");
        child.signal(Signal::KILL);
    }
    children.iter().for_each(Process::wait_until_gone);
    world.assert_nothing_left();
    true
}

fn exit(world: &World, tenure: &str, command: &str, code: i32, outcome: &str) {
    let (mut run, leader) = start(world, format!("{tenure} {GRACE} -- {command}"));
    let children = may_escape(world, command, &leader);
    run.say(&code.to_string());
    let finished = run.finish();
    finished.exits(code);
    if has_escaped(world, children) {
        return;
    }
    world.assert_nothing_left();
    let exit = json!({"code": code, "signal": null});
    assert_settled(world, json!({"outcome": outcome, "exit": exit, "tenure_exit": code}));
}

/// A timeout that comes while the tree still grows can miss a child that is forked between the census and the signal.
/// The record must then say so. Returns whether it does, and ends those children, so that the test can try again.
fn kill_suspects(world: &World) -> bool {
    let cleanup = &world.last_record()["cleanup"];
    let suspects = cleanup["suspects"].as_array().cloned().unwrap_or_default();
    for suspect in &suspects {
        assert_eq!(cleanup["state"], "unknown");
        let process = Process::open(suspect["pid"].as_i64().expect("a PID") as i32);
        assert!(world.holds(&process), "a suspect is not of this test: {cleanup}");
        process.signal(Signal::KILL);
        process.wait_until_gone();
    }
    !suspects.is_empty()
}

fn timeout(world: &World, tenure: &str, command: &str) {
    let launch = |timeout: &str| world.command(format!("{tenure} {GRACE} --timeout {timeout} -- {command}"));
    let was_growing = || can_lose_a_child(world, command) && kill_suspects(world);
    world.run_into_timeout_unless(launch, was_growing).exits(124);
    world.assert_nothing_left();
    let exit = json!({"code": null, "signal": "TERM"});
    assert_settled(world, json!({"outcome": "timed_out", "exit": exit, "tenure_exit": 124}));
}

fn term(world: &World, tenure: &str, command: &str) {
    let (run, _) = start(world, format!("{tenure} {GRACE} -- {command}"));
    run.signal(Signal::TERM);
    run.finish().dies_of(Signal::TERM);
    world.assert_nothing_left();
    assert_settled(world, json!({"outcome": "interrupted", "exit": {"signal": "TERM"}}));
}

fn ctrl_c(world: &World, tenure: &str, command: &str) {
    let launch = world.command(format!("{tenure} {GRACE} -- {command}"));
    let (run, mut terminal) = launch.start_in_terminal();
    let children = may_escape(world, command, &terminal.ready());
    terminal.press(Terminal::CTRL_C);
    run.finish().dies_of(Signal::INT);
    if has_escaped(world, children) {
        return;
    }
    world.assert_nothing_left();
    assert_settled(world, json!({"outcome": "interrupted", "exit": {"signal": "INT"}}));
}

/// The caller may have moved on, so the keeper must not wait for the grace period.
fn kill_caller(world: &World, tenure: &str, command: &str, send: fn(&Running, Signal)) {
    let (run, leader) = start(world, format!("{tenure} --grace $FOREVER -- {command}"));
    let (keeper, children) = (leader.parent(), may_escape(world, command, &leader));
    send(&run, Signal::KILL);
    let finished = run.finish();
    keeper.wait_until_gone();
    finished.dies_of(Signal::KILL);
    if has_escaped(world, children) {
        return;
    }
    world.assert_nothing_left();
    assert_settled(world, json!({"outcome": "interrupted", "exit": {"signal": "KILL"}}));
}

fn kill_keeper(world: &World, tenure: &str, command: &str) {
    let (run, leader) = start(world, format!("{tenure} {GRACE} -- {command}"));
    leader.parent().signal(Signal::KILL);
    let finished = run.finish();
    world.assert_nothing_left();
    finished.exits(2);
    assert_settled(world, json!({"outcome": "unknown", "tenure_exit": 2}));
}

fn kill_both(world: &World, tenure: &str, command: &str) {
    let (run, leader) = start(world, format!("{tenure} {GRACE} -- {command}"));
    let (keeper, children) = (leader.parent(), Vec::from_iter(leader.children()));
    kill_pair(&keeper, &run.process);
    let _stdin_stays_open = run.finish();
    assert!(world.is_anything_left());

    let swept = world.run("tenure sweep");
    assert!(!leader.is_alive(), "the command outlived the sweep");
    if world.backend().outlives_the_pair {
        world.assert_nothing_left();
        swept.exits(0);
        assert_settled(world, json!({"outcome": "unknown"}));
    } else {
        // Orphans have gone to init, where nothing marks them as the workload's.
        let expected = json!({"outcome": "unknown", "cleanup": {"state": "unknown"}});
        assert_includes(&world.last_record(), expected);
        assert_eq!(world.live(), [] as [Value; 0]);
        children.iter().for_each(Process::kill_tree);
    }
}

/// The same judge, with a supervisor that falls short in Tenure's place.
fn control(world: &World, reach: &str, shape: &str, suffices: bool) {
    let line = format!("fixture supervise {reach} -- fixture tree {shape}");
    let (mut run, leader) = start(world, line);
    let children = Vec::from_iter(leader.children());
    run.say("7");
    run.finish().exits(7);
    if suffices {
        world.wait_until_nothing_left();
    } else {
        // Long enough for a process that was sent KILL to be gone.
        std::thread::sleep(millis(50));
        assert!(world.is_anything_left(), "the judge missed what the supervisor left");
    }
    children.iter().for_each(Process::kill_tree);
}
