//! No deadline and no verb hangs on a keeper that someone has stopped with SIGSTOP.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_timeout_fires,
        a_lease_expires,
        stop_returns,
        wait_returns,
        renew_returns,
        restart_returns,
        session_end_returns,
        port_returns,
    ]);
    suite.add(tests![a_timeout_fires_under_pid_1].needs(Need::Namespaces));
}

/// It does not wait to see the keeper stopped, since Tenure may continue it at once.
fn serve_and_stop_the_keeper(world: &World) -> Served {
    let web = world.serve("web --session a -- fixture listener");
    web.server.parent().signal(Signal::STOP);
    web
}

fn a_timeout_fires(world: &World) {
    let script = "kill -STOP $PPID; exec fixture idle";
    world.run_into_timeout(|timeout| world.command(format!("tenure run --timeout {timeout} --")).sh(script)).exits(124);
    world.assert_all_settled();
    assert_includes(&world.last_record(), json!({"outcome": "timed_out", "cleanup": {"state": "clean"}}));
}

/// PID 1 reaps every orphan, and must not take the report of the keeper's stop along with those.
fn a_timeout_fires_under_pid_1(world: &World) {
    let script = "kill -STOP $PPID; exec fixture idle";
    let run = "fixture with pid-namespace -- tenure run --timeout";
    world.run_into_timeout(|timeout| world.command(format!("{run} {timeout} --")).sh(script)).exits(124);
    world.assert_nothing_left();
}

/// No `tenure` command runs between the signal and the end of the server.
fn a_lease_expires(world: &World) {
    let web = world.serve("web -- fixture listener");
    let keeper = web.server.parent();
    world.run(format!("tenure renew web --ttl {}", seconds(millis(2_000)))).exits(0);
    keeper.signal(Signal::STOP);
    web.server.wait_until_gone();
    world.wait_until_all_settled();
    assert_includes(&world.show("web"), json!({"outcome": "expired", "cleanup": {"state": "clean"}}));
}

fn stop_returns(world: &World) {
    serve_and_stop_the_keeper(world);
    let stopped = world.run("tenure stop web --session a --json").exits(0).json();
    assert_includes(&stopped, json!({"outcome": "stopped", "cleanup": {"state": "clean"}}));
    world.assert_all_settled();
}

fn wait_returns(world: &World) {
    let mut run = world.command("tenure run --name task -- fixture tree").start();
    run.ready().parent().signal(Signal::STOP);
    run.say("0");
    world.run("tenure wait task").exits(0);
    run.finish().exits(0);
    world.assert_all_settled();
}

fn renew_returns(world: &World) {
    let web = serve_and_stop_the_keeper(world);
    let renewed = world.run("tenure renew web --session a --ttl none --json").exits(0).json();
    assert_includes(&renewed, json!({"lease": {"expires": null}}));
    web.assert_untouched();
    world.run("tenure stop web --session a").exits(0);
}

fn restart_returns(world: &World) {
    let first = serve_and_stop_the_keeper(world);
    let second = Served::from(world.run("tenure restart web --session a --json").exits(0).json());
    first.assert_gone();
    assert_includes(&second.record, json!({"lease": {"generation": 2}}));
    world.run("tenure stop web --session a").exits(0);
}

fn session_end_returns(world: &World) {
    serve_and_stop_the_keeper(world);
    world.run("tenure session end a").exits(0);
    world.assert_all_settled();
}

fn port_returns(world: &World) {
    let web = serve_and_stop_the_keeper(world);
    let port = world.run(format!("tenure port {} --session a --json", web.port)).exits(0).json();
    assert_includes(&port["listeners"], json!([{"owner": "mine", "workload": web.id()}]));
    web.server.parent().signal(Signal::STOP);
    world.run(format!("tenure port {} --session a --release", web.port)).exits(0);
    world.assert_all_settled();
}
