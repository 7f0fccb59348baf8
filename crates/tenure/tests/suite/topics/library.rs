//! The library, in a threaded host, and the examples that use the command line.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            each_way_to_end_leaves_nothing,
            a_workload_outlives_the_thread_that_spawned_it,
            a_workload_ends_with_its_host,
            many_threads_each_get_their_own_status,
        ]
        .on_each_backend()
        .by_each_user(),
    );
    suite.add(tests![the_python_harness_reads_the_record].needs(Need::Program("python3")));
    suite.add(tests![the_node_harness_reads_the_record].needs(Need::Program("node")));
}

fn each_way_to_end_leaves_nothing(world: &World) {
    for (scenario, returned, recorded) in [
        ("wait", "succeeded", "succeeded"),
        ("stop", "stopped", "stopped"),
        ("drop", "nothing", "stopped"),
        ("async", "stopped", "stopped"),
        ("session", "stopped", "stopped"),
        ("slot", "succeeded", "succeeded"),
        ("missing", "not_started", "not_started"),
        ("untouched", "succeeded", "succeeded"),
    ] {
        let mut host = world.command(format!("fixture host {scenario}")).start();
        assert_eq!(host.expect("done"), returned, "{scenario}");
        world.assert_nothing_left();
        assert_includes(&world.last_record(), json!({"outcome": recorded, "cleanup": {"state": "clean"}}));
    }
}

fn a_workload_outlives_the_thread_that_spawned_it(world: &World) {
    let mut host = world.command("fixture host thread").start();
    host.expect("grown");
    assert_includes(&world.live()[0], json!({"outcome": "running"}));
    assert!(world.is_anything_left());
    host.say("");
    assert_eq!(host.expect("done"), "succeeded");
    world.assert_nothing_left();
}

fn a_workload_ends_with_its_host(world: &World) {
    let mut host = world.command("fixture host hold").start();
    host.expect("grown");
    host.signal(Signal::KILL);
    world.wait_until_nothing_left();
    eventually("it is recorded", || world.history().len() == 1);
    assert_includes(&world.last_record(), json!({"outcome": "interrupted", "cleanup": {"state": "clean"}}));
}

fn many_threads_each_get_their_own_status(world: &World) {
    let mut host = world.command("fixture host many").start();
    host.expect("done");
    world.assert_nothing_left();
    assert_eq!(world.history().len(), 16);
}

fn harness_reads_the_record(world: &World, interpreter: &str, name: &str, source: &str) {
    world.write(name, source);
    let run = |script| world.command(format!("{interpreter} {name}")).sh(script).run();
    run("true").exits(0).prints("outcome: succeeded\n");
    let failed = run("fixture tree own_session >/dev/null; echo all tests passed; exit 3");
    assert!(failed.exits(1).stdout.contains("outcome: failed\nended a leftover: "), "{}", failed.stdout);
    world.assert_nothing_left();
}

fn the_python_harness_reads_the_record(world: &World) {
    let source = include_str!("../../../../../sdk/python/tests/command_line_harness.py");
    harness_reads_the_record(world, "python3", "harness.py", source);
}

fn the_node_harness_reads_the_record(world: &World) {
    harness_reads_the_record(world, "node", "harness.mjs", include_str!("../../harnesses/cli.mjs"));
}
