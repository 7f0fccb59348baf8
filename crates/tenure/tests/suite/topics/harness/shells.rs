//! Interactive shells ignore TERM. The grace period here outlasts the test, so a stop that returns did not wait for it.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        an_idle_shell_ends_at_once_and_is_no_failure,
        the_jobs_of_an_idle_shell_get_term,
        a_shell_that_runs_a_command_is_a_failure,
        a_shell_that_was_left_ends_at_once,
        a_runners_kill_of_its_server_is_no_failure,
        a_server_that_its_runner_has_killed_is_no_leak,
    ];
    suite.add(tests.needs(Need::Linux).needs(Need::Program("bash")).on(&[Backend::SUBREAPER, Backend::CGROUP]));
}

const RUN: &str = "tenure run --session a --grace $FOREVER --";

fn wait_until_asleep(shell: &Process) {
    eventually("the shell waits", || shell.stat().state == 'S');
}

fn an_idle_shell_ends_at_once_and_is_no_failure(world: &World) {
    for shell in ["bash --norc -i", "sh -i"] {
        let mut run = world.command(format!("{RUN} {shell}")).start();
        run.say("echo ready $$");
        let shell = run.ready();
        wait_until_asleep(&shell);
        world.run("tenure session end a").exits(0);
        assert!(!shell.is_alive());
        world.run("tenure report --session a").exits(0);
    }
}

fn the_jobs_of_an_idle_shell_get_term(world: &World) {
    world.write("job", "trap 'echo TERM >got; exit' TERM; echo ready $$; sleep $FOREVER & wait");
    let (run, mut terminal) = world.command(format!("{RUN} bash --norc")).start_in_terminal();
    terminal.enter("sh job &");
    let shell = terminal.ready().parent();
    eventually("the shell has the terminal", || terminal.foreground_group() == shell.pid);
    wait_until_asleep(&shell);
    run.signal(Signal::TERM);
    run.finish().dies_of(Signal::HUP);
    assert_eq!(world.read("got"), "TERM\n");
    world.run("tenure report --session a").exits(0);
    world.assert_nothing_left();
}

fn a_shell_that_runs_a_command_is_a_failure(world: &World) {
    for line in ["fixture idle", "result=$(fixture idle >&2)", "fixture idle & wait"] {
        let (_run, mut terminal) =
            world.command("tenure run --name shell --grace 200ms -- bash --norc").start_in_terminal();
        terminal.enter(line);
        wait_until_asleep(&terminal.ready().parent());
        world.run("tenure stop shell").exits(0);
        world.run("tenure wait shell").exits(1);
    }
}

fn a_shell_that_was_left_ends_at_once(world: &World) {
    world.run("mkfifo lines up").exits(0);
    let script = "exec 5<>lines; bash --norc -i <&5 2>/dev/null & echo 'echo >up' >&5; read _ <up";
    world.command(RUN).sh(script).run().exits(0).mentions("bash --norc -i");
}

/// Playwright starts its `webServer` in a process group of its own, and ends that with KILL.
fn a_runners_kill_of_its_server_is_no_failure(world: &World) {
    let mut server = world.sh("tenure serve web --foreground --grace $FOREVER -- fixture listener 2>&1; exit").start();
    server.expect("tenure: web is ready");
    server.signal_group(Signal::KILL);
    world.run("tenure wait web").exits(0);
    world.run("tenure report").exits(0);
    world.assert_nothing_left();
}

/// The server's keeper may be at any step of its teardown when the runner exits, so this is tried many times.
fn a_server_that_its_runner_has_killed_is_no_leak(world: &World) {
    let runner = "tenure serve web --foreground -- fixture listener 2>&1 & read _; kill -KILL $!";
    for _ in 0..20 {
        let mut run = world.command("tenure run --fail-on-leak --grace $FOREVER --").sh(runner).start();
        run.expect("tenure: web is ready");
        run.say("");
        run.finish().exits(0).is_quiet();
    }
    world.assert_nothing_left();
}
