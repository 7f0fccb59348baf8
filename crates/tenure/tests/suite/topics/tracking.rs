//! The `darwin` back end: each kind of evidence, the strangers that it must miss, and what it can't hold.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        an_orphan_does_not_come_back_to_the_keeper,
        an_orphan_without_the_marker_is_known_by_its_os_session,
        an_orphan_without_the_marker_is_remembered,
        an_orphan_with_no_trace_is_named_and_left_alone,
        an_orphan_in_an_older_os_session_is_no_suspect,
        a_strangers_orphan_in_the_callers_os_session_is_never_signalled,
        work_handed_to_a_running_daemon_is_left_alone,
        a_neighbours_orphans_are_neither_ended_nor_suspected,
        a_leased_services_orphan_outlives_the_task,
        the_orphans_of_a_nested_run_whose_guards_are_killed_are_ended,
        an_orphan_has_no_more_authority_than_its_workload,
        a_later_attempt_does_not_get_an_earlier_ones_signal,
        what_cannot_be_honoured_is_refused,
        caps_are_sampled_over_orphans_too,
    ];
    suite.add(tests.on(&[Backend::DARWIN]).by_each_user());
}

/// Has nothing in its environment that Tenure put there.
const BARE: &str = r#"env -i TETHER="$TETHER" "$(command -v fixture)""#;

#[track_caller]
fn assert_clean(world: &World) {
    assert_includes(&world.last_record(), json!({"cleanup": {"state": "clean", "suspects": []}}));
}

#[track_caller]
fn assert_spared(stranger: &Process) {
    assert!(!stranger.ends_within(millis(50)) && !stranger.is_stopped(), "a stranger was signalled");
    stranger.signal(Signal::KILL);
}

/// Starts `script` while the keeper is frozen, so that it sees only what is left afterwards.
/// Returns the `count` fixtures that it leaves.
fn behind_its_back(world: &World, options: &str, script: &str, count: usize) -> (Running, Vec<Process>) {
    let script = format!("echo ready $$; read go; ({script}) >>orphans; echo done; read code; exit $code");
    let mut run = world.command(format!("tenure run {options} --")).sh(script).start();
    let keeper = run.ready().parent();
    keeper.freeze_with_front();
    run.say("go");
    run.expect("done");
    eventually("the orphans are ready", || world.read("orphans").lines().count() == count);
    let orphans = world.read("orphans");
    let orphans = orphans.lines().map(|line| Process::open(line["ready ".len()..].parse().unwrap())).collect();
    keeper.continue_with_front();
    (run, orphans)
}

/// Otherwise every test of this back end could pass by a subreaper's help.
fn an_orphan_does_not_come_back_to_the_keeper(world: &World) {
    let (mut run, orphans) = behind_its_back(world, "", "fixture with own-session -- fixture idle &", 1);
    let guards: Vec<_> = run.process.children().map(|child| child.pid).chain([run.process.pid]).collect();
    assert!(!guards.contains(&orphans[0].stat().parent));
    run.say("0");
    run.finish().exits(0);
    world.assert_nothing_left();
    assert_clean(world);
}

fn an_orphan_without_the_marker_is_known_by_its_os_session(world: &World) {
    world.write("both", format!("{BARE} idle & fixture idle &"));
    let (mut run, _) = behind_its_back(world, "", "fixture with own-session -- sh both & wait", 2);
    run.say("0");
    run.finish().exits(0);
    world.assert_nothing_left();
    assert_clean(world);
}

fn an_orphan_without_the_marker_is_remembered(world: &World) {
    let script = format!("fixture with own-session -- {BARE} idle & exec fixture signals");
    let mut run = world.command("tenure run --").sh(script).start();
    let _both = [run.ready(), run.ready()];
    // The keeper looks before it passes a signal on.
    run.signal(Signal::USR1);
    run.expect("USR1");
    run.say("exit 0");
    run.finish().exits(0);
    world.assert_nothing_left();
    assert_clean(world);
}

/// This is the shape that the back end can't hold.
fn an_orphan_with_no_trace_is_named_and_left_alone(world: &World) {
    for (options, status) in [("", 0), ("--fail-on-leak", 2)] {
        world.write("orphans", "");
        let script = format!("fixture with own-session -- {BARE} idle &");
        let (mut run, orphans) = behind_its_back(world, options, &script, 1);
        run.say("0");
        run.finish().exits(status).mentions(&format!("pid {}", orphans[0].pid));
        let cleanup = json!({"state": "unknown", "survivors": [], "suspects": [{"pid": orphans[0].pid}]});
        assert_includes(&world.last_record(), json!({"outcome": "succeeded", "cleanup": cleanup}));
        world.run("tenure report").exits(2);
        assert_spared(&orphans[0]);
    }
}

/// Its OS session has lost its leader, so only an older process in there shows whose it is.
fn an_orphan_in_an_older_os_session_is_no_suspect(world: &World) {
    world.write("tab", "(echo waiting; read go <go; (fixture idle &); : >orphaned; exec fixture idle >/dev/null) &");
    let mut tab = world.sh("mkfifo go; fixture with own-session -- sh tab & wait; echo left; read end").start();
    let mut lines = [tab.expect(""), tab.expect("")];
    lines.sort();
    assert_eq!(lines, ["left", "waiting"]);
    let mut run = world.command("tenure run --").sh("echo >go; read end").start();
    let stranger = tab.ready();
    eventually("it is an orphan", || world.path("orphaned").exists());
    run.say("end");
    run.finish().exits(0).is_quiet();
    assert_clean(world);
    assert_spared(&stranger);
}

fn a_strangers_orphan_in_the_callers_os_session_is_never_signalled(world: &World) {
    let script = "mkfifo go; exec 3<&0; tenure run --grace 0 -- fixture tree background ignores_term <&3 &
        run=$!; read go <go; (sh -c 'echo ready $$; exec sleep $FOREVER' &); wait $run";
    let mut shell = world.sh(script).start();
    shell.ready();
    world.sh("echo >go").run().exits(0);
    let stranger = Process::open(shell.expect("ready").parse().unwrap());
    shell.say("7");
    shell.finish().exits(7);
    world.assert_nothing_left();
    assert_spared(&stranger);
}

/// As a build server does, it runs each job in its client's environment.
fn work_handed_to_a_running_daemon_is_left_alone(world: &World) {
    let job = r#"export TENURE_KEEPERS="$marker"; fixture idle & (fixture idle &); wait"#;
    let mut daemon = world.sh(format!("mkfifo jobs; echo listening; read marker <jobs; {job}")).start();
    daemon.expect("listening");
    let client = r#"echo "${TENURE_KEEPERS:?}" >jobs; exec fixture tree"#;
    let mut run = world.command("tenure run --").sh(client).start();
    let jobs = [daemon.ready(), daemon.ready()];
    run.say("0");
    run.finish().exits(0).is_quiet();
    jobs.iter().for_each(assert_spared);
}

fn a_neighbours_orphans_are_neither_ended_nor_suspected(world: &World) {
    let start = || {
        let mut run = world.command("tenure run --").sh("echo waiting; read go; (fixture idle &); read go").start();
        run.expect("waiting");
        run
    };
    let mut runs = [start(), start(), start()];
    let orphans = runs.each_mut().map(|run| {
        run.say("go");
        run.ready()
    });
    let [earlier, mut middle, later] = runs;
    middle.say("go");
    middle.finish().exits(0);
    assert_eq!(orphans.each_ref().map(Process::is_alive), [true, false, true]);
    for mut run in [earlier, later] {
        run.say("go");
        run.finish().exits(0);
    }
    world.assert_nothing_left();
}

fn a_leased_services_orphan_outlives_the_task(world: &World) {
    let serve = "tenure run --grace 0 -- tenure serve web --json -- fixture listener daemon";
    let web = Served::from(world.run(serve).exits(0).json());
    assert_clean(world);
    web.assert_untouched();
    let port = web.port;
    let holder = json!({"owner": "mine", "workload": web.id(), "pid": web.server.pid});
    assert_includes(&world.run(format!("tenure port {port} --json")).json(), json!({"listeners": [holder]}));
    world.run("tenure stop web").exits(0);
    world.assert_nothing_left();
    assert_clean(world);
}

fn the_orphans_of_a_nested_run_whose_guards_are_killed_are_ended(world: &World) {
    let mut run =
        world.command("tenure run --").sh("tenure run -- fixture tree double_fork; echo lost; read go").start();
    let keeper = run.ready().parent();
    kill_pair(&keeper, &keeper.parent());
    run.expect("lost");
    run.signal(Signal::TERM);
    run.finish().dies_of(Signal::TERM);
    world.assert_nothing_left();
}

fn an_orphan_has_no_more_authority_than_its_workload(world: &World) {
    let web = world.serve("web --session b -- fixture listener");
    world.write("orphan", "read go <go; TENURE_SESSION=b tenure stop web --session b; echo $? >status");
    let script = "mkfifo go status; (sh orphan &); echo >go; cat status";
    world.command("tenure run --session a --").sh(script).run().prints("3\n");
    web.assert_untouched();
    world.run("tenure stop web --session b").exits(0);
}

/// Its process has been waiting in the caller's group since the start.
fn a_later_attempt_does_not_get_an_earlier_ones_signal(world: &World) {
    let script = "[ $TENURE_ATTEMPT = 2 ] || exec fixture signals";
    let mut run = world.command("tenure run --attempts 2 --backoff 0 --").sh(script).start();
    run.ready();
    run.signal_group(Signal::USR1);
    run.expect("USR1");
    run.say("exit 7");
    run.finish().exits(0);
}

fn what_cannot_be_honoured_is_refused(world: &World) {
    for option in ["--memory 64M", "--pids 9", "--cpus 1", "--slice agent", "--attempts 33"] {
        let flag = option.split(' ').next().unwrap();
        world.run(format!("tenure run {option} -- touch ran")).exits(125).mentions(flag).mentions("macOS");
    }
    assert!(!world.path("ran").exists());
    world.run("tenure run --best-effort --cpus 1 --pids 9 --slice agent -- true").exits(0);
    let containment = json!({"slice": null, "sampled": ["pids"], "unenforced": ["cpus", "slice"]});
    assert_includes(&world.last_record(), json!({"containment": containment}));
}

fn caps_are_sampled_over_orphans_too(world: &World) {
    let script = "exec 3<&0; for n in 1 2 3; do (fixture hog 30 0 <&3 &); done; read go";
    let run = world.command("tenure run --best-effort --memory 64M --").sh(script).start();
    run.finish().dies_of(Signal::KILL);
    world.assert_nothing_left();
    assert_includes(&world.last_record(), json!({"outcome": "out_of_memory", "containment": {"sampled": ["memory"]}}));
}
