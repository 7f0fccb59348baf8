//! `--slot`.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![a_waiter_can_be_ended_in_every_way, a_killed_holder_frees_its_place].on_each_backend());
    suite.add(tests![
        waiters_of_any_session_start_in_order,
        no_more_run_at_once_than_there_are_places,
        the_timeout_starts_after_the_wait,
        nested_work_shares_its_holders_place,
        a_waiter_is_never_woken,
        ctrl_z_and_ctrl_c_reach_a_waiter,
        a_service_holds_its_place_until_it_ends,
        a_slot_that_cannot_be_had_is_refused,
    ]);
}

/// It runs until it is told an exit code.
fn holder(world: &World, slot: &str) -> (Running, Process) {
    let mut run = world.command(format!("tenure run --slot {slot} -- fixture tree")).start();
    let command = run.ready();
    (run, command)
}

fn await_queued(world: &World, name: &str) {
    let waits = |record: &Value| record["name"] == name && record["slot"]["places"].is_u64();
    eventually("it is in the queue", || world.live().iter().any(waits));
}

fn waiter(world: &World, name: &str, options: &str) -> Running {
    let run = world.command(format!("tenure run --name {name} {options} --")).sh(format!("echo {name} >> ran")).start();
    await_queued(world, name);
    run
}

fn release(mut holder: Running) {
    holder.say("0");
    holder.finish().exits(0);
}

fn waiters_of_any_session_start_in_order(world: &World) {
    let (first, _) = holder(world, "s");
    // The last asks for more places, which must not let it overtake.
    let waiters = [("a", 1), ("b", 1), ("c", 1), ("d", 1), ("e", 9)]
        .map(|(name, places)| waiter(world, name, &format!("--session {name} --slot s={places}")));
    world.run("tenure run --slot other -- true").exits(0).is_quiet();
    assert!(world.run("tenure ps --all").stdout.contains("waits for slot s") && !world.path("ran").exists());
    release(first);
    waiters.into_iter().for_each(|waiter| _ = waiter.finish().exits(0).mentions("waiting for slot s"));
    assert_eq!(world.read("ran"), "a\nb\nc\nd\ne\n");
}

fn no_more_run_at_once_than_there_are_places(world: &World) {
    let job = || world.command("tenure run --slot s=3 --").sh("echo + >> log; sleep 0.02; echo - >> log").start();
    let jobs: Vec<_> = (0..24).map(|_| job()).collect();
    jobs.into_iter().for_each(|job| _ = job.finish().exits(0));
    let (log, mut running) = (world.read("log"), 0);
    for line in log.lines() {
        running += if line == "+" { 1 } else { -1 };
        assert!(running <= 3, "{log}");
    }
    [(); 3].map(|()| holder(world, "s=3").0).into_iter().for_each(release);
}

fn a_killed_holder_frees_its_place(world: &World) {
    for (kill_front, kill_keeper) in [(true, false), (false, true), (true, true)] {
        let (run, command) = holder(world, "s");
        let (keeper, next) = (command.parent(), waiter(world, "next", "--slot s"));
        match (kill_front, kill_keeper) {
            (true, true) => kill_pair(&keeper, &run.process),
            (true, false) => run.signal(Signal::KILL),
            _ => keeper.signal(Signal::KILL),
        }
        next.finish().exits(0);
        let _ = world.run("tenure sweep");
        command.wait_until_gone();
    }
}

fn a_waiter_can_be_ended_in_every_way(world: &World) {
    let (first, _) = holder(world, "s");
    let ended_as = |outcome: &str| {
        eventually("it is recorded", || world.live().len() == 1);
        let expected = json!({"outcome": outcome, "attempts": [], "exit": null, "cleanup": {"state": "clean"}});
        assert_includes(&world.last_record(), expected);
    };
    let run = waiter(world, "w", "--slot s --attempts 2");
    world.run("tenure stop w").exits(0);
    run.finish().exits(143);
    ended_as("stopped");
    for (signal, to_group) in [(Signal::INT, true), (Signal::TERM, false), (Signal::KILL, true)] {
        let run = waiter(world, "w", "--slot s");
        if to_group {
            run.signal_group(signal)
        } else {
            run.signal(signal)
        }
        run.finish().dies_of(signal);
        ended_as("interrupted");
    }
    let last = waiter(world, "last", "--slot s");
    release(first);
    last.finish().exits(0);
    assert_eq!(world.read("ran"), "last\n");
}

fn the_timeout_starts_after_the_wait(world: &World) {
    let (first, _) = holder(world, "s");
    let run = waiter(world, "w", "--slot s --timeout 2s");
    // A run that meets the same timeout is the proof that this much time has passed.
    world.run("tenure run --timeout 2s -- sleep $FOREVER").exits(124);
    release(first);
    run.finish().exits(0);
    assert!(world.last_record()["slot"]["waited_seconds"].as_f64().unwrap() >= 2.0);
}

fn nested_work_shares_its_holders_place(world: &World) {
    world.run("tenure run --slot s -- tenure run -- tenure run --slot s -- echo in").exits(0).prints("in\n").is_quiet();
}

fn a_waiter_is_never_woken(world: &World) {
    let (first, _) = holder(world, "s");
    let run = waiter(world, "w", "--slot s");
    let keeper = run.process.children().find(|child| child.read("comm").trim() == "tenure-keeper").unwrap();
    keeper.wait_until_asleep();
    release(first);
    run.finish().exits(0);
}

fn ctrl_z_and_ctrl_c_reach_a_waiter(world: &World) {
    let (first, _) = holder(world, "s");
    let (_shell, mut terminal) = world.command("sh -i").start_in_terminal();
    terminal.enter("tenure run --slot s -- touch ran");
    terminal.expect("waiting for slot s");
    terminal.press("\x1a");
    terminal.expect("Stopped");
    let shell = terminal.foreground_group();
    terminal.enter("fg");
    eventually("it is in the foreground", || terminal.foreground_group() != shell);
    terminal.press("\x03");
    eventually("it has left the queue", || world.live().len() == 1);
    release(first);
    assert!(!world.path("ran").exists());
}

fn a_service_holds_its_place_until_it_ends(world: &World) {
    let (first, _) = holder(world, "s");
    let serve = world.command("tenure serve web --slot s -- fixture reveal").start();
    await_queued(world, "web");
    release(first);
    serve.finish().exits(0);
    let run = waiter(world, "w", "--slot s");
    assert!(!world.path("ran").exists());
    world.run("tenure stop web").exits(0);
    run.finish().exits(0);
}

fn a_slot_that_cannot_be_had_is_refused(world: &World) {
    for slot in ["s=0", "s=x", "../s"] {
        world.run(format!("tenure run --slot {slot} -- touch ran")).exits(125);
    }
    let homeless =
        |flag| world.command(format!("tenure run -q --slot s {flag} -- touch ran")).env("TENURE_HOME", "/dev/null/x");
    homeless("").run().exits(125).mentions("cannot queue for slot s");
    assert!(!world.path("ran").exists());
    homeless("--best-effort --record r").run().exits(0);
    assert_eq!(world.read_json("r")["containment"]["unenforced"], json!(["slot"]));
}
