//! `run` inside the sandbox of an agent client.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![without_sockets_and_clone3, without_anything_to_write_to];
    suite.add(tests.needs(Need::Seccomp).needs(Need::Namespaces).on_each_backend().by_each_user());
    suite.add(tests![a_refused_kill_does_not_make_a_workload_dead].needs(Need::Seccomp));
    suite.add(tests![a_refused_kill_is_never_recorded_as_clean].needs(Need::Seccomp));
    let tests = tests![
        a_workload_outside_the_sandbox_is_alive_from_inside,
        a_workload_inside_the_sandbox_is_alive_from_outside,
        a_sandbox_that_is_torn_down_leaves_an_unknown_record,
    ];
    suite.add(tests.needs(Need::Namespaces).on_each_backend());
}

const NO_SOCKETS: &str = "deny=socket deny=socketpair";
const TREE: &str = "tenure run --grace 50ms -- fixture tree double_fork ignores_term fork_loop";

fn without_sockets_and_clone3(world: &World) {
    for clone3 in ["deny=clone3", "lack=clone3"] {
        let mut run = world.command(format!("fixture with {NO_SOCKETS} {clone3} -- {TREE}")).start();
        run.say("7");
        run.finish().exits(7);
        world.assert_nothing_left();
        let containment = json!({"backend": world.backend().name});
        let expected = json!({"cleanup": {"state": "clean"}, "containment": containment});
        assert_includes(&world.last_record(), expected);
    }
}

fn a_refused_kill_is_never_recorded_as_clean(world: &World) {
    let line = "fixture with deny=kill -- tenure run --backend subreaper --grace 0 -- fixture tree own_session";
    world.run(line).exits(2).mentions("could not end 1 process");
    assert!(world.is_anything_left());
    let cleanup = json!({"state": "survivors", "survivors": [{}], "ended": [], "ended_count": 0});
    assert_includes(&world.last_record(), json!({"exit": {"code": 0}, "tenure_exit": 2, "cleanup": cleanup}));
}

fn without_anything_to_write_to(world: &World) {
    let sandbox = format!("fixture with read-only=../home {NO_SOCKETS} deny=clone3 --");
    let launch = world.command(format!("{sandbox} {TREE}")).without_env("TENURE_HOME");
    let mut run = launch.env("TMPDIR", world.path("missing")).start();
    run.say("7");
    let finished = run.finish();
    world.assert_nothing_left();
    assert_eq!(finished.exits(7).stderr.matches("history").count(), 1);
}

const SANDBOX: &str = "fixture with pid-namespace --";
const JOB: &str = "tenure run --name job -- fixture tree own_session";

/// Looks at the running job through `prefix`, and then stops it from there.
fn assert_alive_and_stoppable(world: &World, run: Running, prefix: &str) {
    world.run(format!("{prefix} tenure sweep")).exits(0);
    let listed = world.run(format!("{prefix} tenure ps --json")).exits(0).json();
    assert_includes(&listed, json!([{"name": "job", "outcome": "running"}]));
    assert!(world.history().is_empty() && run.process.is_alive());

    world.run(format!("{prefix} tenure stop job")).exits(0);
    world.assert_nothing_left();
    assert!(!run.finish().status.success());
    assert_includes(&json!(world.history()), json!([{"outcome": "stopped"}]));
}

fn a_refused_kill_does_not_make_a_workload_dead(world: &World) {
    let mut run = world.command(JOB).start();
    run.ready();
    assert_alive_and_stoppable(world, run, "fixture with deny=kill --");
}

fn a_workload_outside_the_sandbox_is_alive_from_inside(world: &World) {
    let mut run = world.command(JOB).start();
    run.ready();
    assert_alive_and_stoppable(world, run, SANDBOX);
}

fn start_job_in_a_sandbox(world: &World) -> Running {
    let mut sandbox = world.command(SANDBOX).sh(format!("{JOB}; exit $?")).start();
    sandbox.expect("ready");
    sandbox
}

fn a_workload_inside_the_sandbox_is_alive_from_outside(world: &World) {
    assert_alive_and_stoppable(world, start_job_in_a_sandbox(world), "");
}

/// The stored PIDs are those of the sandbox. The sweep runs in another one where the same numbers
/// are in use, so that a mistake can hit nothing but this test's own processes.
fn a_sandbox_that_is_torn_down_leaves_an_unknown_record(world: &World) {
    let sandbox = start_job_in_a_sandbox(world);
    let init = sandbox.process.children().next().unwrap();
    let front = init.children().next().unwrap();
    front.children().for_each(|child| child.freeze());
    front.freeze();
    init.signal(Signal::KILL);
    sandbox.finish().exits(137);

    let script = "
        for n in 1 2 3 4 5 6 7 8; do sleep $FOREVER & pids=\"$pids $!\"; done
        tenure sweep >/dev/null
        for pid in $pids; do kill -USR1 $pid; wait $pid; kill -l $?; done 2>/dev/null";
    world.command(SANDBOX).sh(script).run().prints(&"USR1\n".repeat(8));
    assert_includes(&json!(world.history()), json!([{"name": "job", "outcome": "unknown"}]));
}
