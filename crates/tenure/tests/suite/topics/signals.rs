//! A signal reaches the command as often as it would without Tenure, and its death shows through.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            one_sent_to_front_alone_arrives_once,
            one_sent_to_the_group_arrives_once,
            one_sent_to_the_group_arrives_once_when_front_is_slow,
            one_sent_to_the_group_follows_a_command_that_left_it,
            one_that_the_command_survives_ends_nothing,
            one_that_was_ignored_stays_ignored,
            term_and_hup_start_the_grace_period,
            a_command_that_exits_on_term_keeps_its_status,
            front_dies_of_the_signal_that_killed_the_command,
            front_stops_when_the_command_stops_itself,
            die_with_parent_ends_the_tree,
            without_die_with_parent_the_workload_goes_on,
            the_pair_does_not_match_a_pattern_aimed_at_the_command,
        ]
        .on_each_backend(),
    );
}

const PASSED_ON: [Signal; 5] = [Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::TERM];
const LISTENER: &str = "tenure run --grace $FOREVER -- fixture signals";

/// Front passes signals on in order, so once this one has arrived, any repeat of an earlier one has.
fn flush(run: &mut Running) {
    run.signal(Signal::USR2);
    run.expect("USR2");
}

fn assert_each_arrives_once(mut run: Running, send: impl Fn(&mut Running, Signal)) {
    const ROUNDS: usize = 3;
    run.ready();
    for signal in PASSED_ON.repeat(ROUNDS) {
        send(&mut run, signal);
        flush(&mut run);
    }
    run.say("exit 5");
    let finished = run.finish();
    for name in PASSED_ON.map(signal::name) {
        assert_eq!(finished.exits(5).count(name), ROUNDS, "{name}");
    }
}

fn one_sent_to_front_alone_arrives_once(world: &World) {
    assert_each_arrives_once(world.command(LISTENER).start(), |run, signal| {
        run.signal(signal);
        run.expect(signal::name(signal));
    });
}

fn send_to_group(run: &mut Running, signal: Signal) {
    run.signal_group(signal);
    run.expect(signal::name(signal));
}

fn one_sent_to_the_group_arrives_once(world: &World) {
    assert_each_arrives_once(world.command(LISTENER).start(), send_to_group);
}

/// Two of a kind merge while they are pending. Holding front back keeps a repeat from hiding so.
fn one_sent_to_the_group_arrives_once_when_front_is_slow(world: &World) {
    let mut run = world.command(LISTENER).start();
    run.ready();
    flush(&mut run);
    for signal in PASSED_ON {
        run.process.freeze();
        send_to_group(&mut run, signal);
        run.signal(Signal::CONT);
        flush(&mut run);
    }
    run.say("exit 0");
    let finished = run.finish();
    assert_eq!(PASSED_ON.map(|signal| finished.count(signal::name(signal))), [1; 5]);
}

fn one_sent_to_the_group_follows_a_command_that_left_it(world: &World) {
    let line = "tenure run --grace $FOREVER -- fixture with own-group -- fixture signals";
    assert_each_arrives_once(world.command(line).start(), send_to_group);
}

fn assert_runs_on(world: &World, mut run: Running) -> Finished {
    flush(&mut run);
    assert!(!run.process.ends_within(millis(200)), "the signal began a teardown");
    assert_includes(&json!(world.live()), json!([{"outcome": "running"}]));
    run.say("exit 0");
    run.finish()
}

fn one_that_the_command_survives_ends_nothing(world: &World) {
    let mut run = world.command("tenure run --grace 10ms -- fixture signals").start();
    run.ready();
    for signal in [Signal::INT, Signal::QUIT, Signal::USR1] {
        run.signal(signal);
        run.expect(signal::name(signal));
    }
    assert_runs_on(world, run).exits(0).is_quiet();
}

/// The fixture blocks HUP and waits for it, so it would see one even though it is ignored.
fn one_that_was_ignored_stays_ignored(world: &World) {
    let line = "fixture with ignore=HUP -- tenure run --grace 10ms -- fixture signals";
    let mut run = world.command(line).start();
    run.ready();
    run.signal(Signal::HUP);
    assert_eq!(assert_runs_on(world, run).exits(0).count("HUP"), 0);
    assert_includes(&world.last_record(), json!({"outcome": "succeeded"}));
}

fn term_and_hup_start_the_grace_period(world: &World) {
    for signal in [Signal::TERM, Signal::HUP] {
        let mut run = world.command("tenure run --grace 50ms -- fixture signals").start();
        run.ready();
        run.signal(signal);
        run.finish().dies_of(Signal::KILL);
        world.assert_nothing_left();
        let expected = json!({"outcome": "interrupted", "exit": {"code": null, "signal": "KILL"}});
        assert_includes(&world.last_record(), expected);
    }
}

fn a_command_that_exits_on_term_keeps_its_status(world: &World) {
    for code in [0, 9] {
        let mut run = world.command(LISTENER).start();
        run.ready();
        run.signal(Signal::TERM);
        run.expect("TERM");
        run.say(&format!("exit {code}"));
        run.finish().exits(code);
        let expected = json!({"outcome": "interrupted", "exit": {"code": code}, "tenure_exit": code});
        assert_includes(&world.last_record(), expected);
    }
}

fn front_dies_of_the_signal_that_killed_the_command(world: &World) {
    for signal in [Signal::KILL, Signal::TERM, Signal::USR1, Signal::PIPE, Signal::ALARM] {
        let name = signal::name(signal);
        let script = format!("kill -{name} $$");
        world.command("tenure run --").sh(script).run().dies_of(signal);
        let expected = json!({"outcome": "failed", "exit": {"code": null, "signal": name}});
        assert_includes(&world.last_record(), expected);
    }
}

fn front_stops_when_the_command_stops_itself(world: &World) {
    let script = "echo ready $$; kill -STOP $$; echo resumed; exit 4";
    let mut run = world.command("tenure run --").sh(script).start();
    run.ready().wait_until_stopped();
    run.process.wait_until_stopped();
    run.signal_group(Signal::CONT);
    assert_eq!(run.finish().exits(4).count("resumed"), 1);
}

/// Returns front and the command, after the death of the shell that started them.
fn orphan_a_run(world: &World, options: &str) -> (Process, Process) {
    let script = format!("tenure run {options} -- sh -c 'fixture tree double_fork; fixture idle' & wait");
    let mut shell = world.sh(script).start();
    shell.expect("ready");
    let descendant = shell.ready();
    let front = shell.process.children().next().unwrap();
    shell.signal(Signal::KILL);
    shell.finish().dies_of(Signal::KILL);
    (front, descendant)
}

fn die_with_parent_ends_the_tree(world: &World) {
    let (front, _) = orphan_a_run(world, "--die-with-parent");
    front.wait_until_gone();
    world.assert_nothing_left();
    let expected = json!({"outcome": "interrupted", "cleanup": {"state": "clean"}});
    assert_includes(&world.last_record(), expected);
}

fn without_die_with_parent_the_workload_goes_on(world: &World) {
    let (front, descendant) = orphan_a_run(world, "--name orphan");
    assert!(!descendant.ends_within(millis(200)));
    world.run("tenure stop orphan").exits(0);
    world.assert_nothing_left();
    front.wait_until_gone();
}

fn the_pair_does_not_match_a_pattern_aimed_at_the_command(world: &World) {
    let mut run = world.command("tenure run -- fixture tree own_group").start();
    let leader = run.ready();
    assert!(leader.read("cmdline").contains("own_group"));
    for guard in [&leader.parent(), &run.process] {
        eventually("the command is out of sight", || !guard.read("cmdline").contains("own_group"));
    }
    run.say("0");
    run.finish().exits(0);
}
