//! `--stop-on` names the signals that start the grace period.
//!
//! The grace period here is 0, so a signal that starts it kills the command at once.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_signal_that_is_not_named_is_only_passed_on,
        each_named_signal_starts_the_grace_period,
        a_service_takes_the_flag_too,
        a_wrong_name_runs_nothing,
    ]);
    suite.add(tests![pid_1_passes_hup_on, pid_1_stops_on_hup_by_default].needs(Need::Namespaces));
}

/// `with web` needs the service that [`with_a_service`] starts.
const VERBS: [&str; 3] = ["run", "session run", "with web"];

fn with_a_service(world: &World, body: impl FnOnce()) {
    world.serve("web -- fixture listener");
    body();
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

/// Front takes signals in order, so it has dealt with this one once the second has arrived.
fn assert_passed_on(run: &mut Running, front: &Process, signal: Signal) {
    for signal in [signal, Signal::USR2] {
        front.signal(signal);
        run.expect(signal::name(signal));
    }
}

/// Starts `fixture signals`, and returns it with its front.
fn start(world: &World, verb: &str, signals: &str) -> (Running, Process) {
    let options = format!("--stop-on {signals} --grace 0 --record record");
    world.run(format!("tenure {verb} {options} -- false")).exits(1);
    let mut run = world.command(format!("tenure {verb} {options} -- fixture signals")).start();
    run.ready();
    let front = Process::open(run.process.pid);
    (run, front)
}

fn a_signal_that_is_not_named_is_only_passed_on(world: &World) {
    with_a_service(world, || {
        for verb in VERBS {
            for (named, sent) in [("TERM", Signal::HUP), ("HUP,USR1", Signal::TERM)] {
                let (mut run, front) = start(world, verb, named);
                assert_passed_on(&mut run, &front, sent);
                run.say("exit 5");
                assert_eq!(run.finish().exits(5).count(signal::name(sent)), 1);
                assert_includes(&world.read_json("record"), json!({"outcome": "failed"}));
            }
        }
    });
}

fn each_named_signal_starts_the_grace_period(world: &World) {
    with_a_service(world, || {
        for verb in VERBS {
            for sent in [Signal::TERM, Signal::USR1] {
                let (run, front) = start(world, verb, "TERM,USR1");
                front.signal(sent);
                let _ = run.finish();
                let expected = json!({"outcome": "interrupted", "exit": {"signal": "KILL"}});
                assert_includes(&world.read_json("record"), expected);
            }
        }
    });
}

fn a_service_takes_the_flag_too(world: &World) {
    world.run("tenure serve web --stop-on TERM --grace 0 --ready log:^ready -- fixture signals").exits(0);
    let log = || world.run("tenure logs web").stdout;
    let pid = log().lines().find_map(|line| line.strip_prefix("ready ")).unwrap().parse().unwrap();
    let server = Process::open(pid);
    let front = server.parent().parent();
    for signal in [Signal::HUP, Signal::USR2] {
        front.signal(signal);
        eventually("the server has got the signal", || log().contains(signal::name(signal)));
    }
    world.run("tenure renew web --ttl 1h").exits(0);
    front.signal(Signal::TERM);
    server.wait_until_gone();
    world.wait_until_all_settled();
}

fn a_wrong_name_runs_nothing(world: &World) {
    world.run("tenure run --stop-on TERM,NOPE -- touch ran").exits(125).mentions("NOPE");
    assert!(!world.path("ran").exists());
}

/// Returns the container and its first process.
fn start_as_pid_1(world: &World, options: &str) -> (Running, Process) {
    let run = format!("fixture with pid-namespace -- tenure run --grace 0 {options} --");
    world.run(format!("{run} true")).exits(0);
    let mut container = world.command(format!("{run} fixture signals")).start();
    container.expect("ready");
    let init = container.process.children().next().unwrap();
    (container, init)
}

fn pid_1_passes_hup_on(world: &World) {
    let (mut container, init) = start_as_pid_1(world, "--stop-on TERM");
    assert_passed_on(&mut container, &init, Signal::HUP);
    container.say("exit 0");
    container.finish().exits(0);
    assert_includes(&world.last_record(), json!({"outcome": "succeeded"}));
}

fn pid_1_stops_on_hup_by_default(world: &World) {
    let (container, init) = start_as_pid_1(world, "");
    init.signal(Signal::HUP);
    container.finish().exits(137);
    assert_includes(&world.last_record(), json!({"outcome": "interrupted"}));
}
