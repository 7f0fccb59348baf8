//! A verb that only reads does not wait for another session's teardown.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        port_does_not_wait_for_a_lost_session,
        ps_does_not_wait_for_a_lost_session,
        a_new_service_is_not_ended_with_a_lost_session
    ];
    suite.add(tests.on(&[Backend::SUBREAPER, Backend::CGROUP]));
}

/// Kills both guards of a `session run` whose service ignores TERM.
fn lose_a_session(world: &World, grace: &str) -> Served {
    let serve = format!("tenure serve web --grace {grace} -- fixture with ignore=TERM -- fixture listener");
    let session = world.command("tenure session run --session lost --name agent --grace $FOREVER --");
    let mut agent = session.sh(format!("{serve} && exec fixture idle")).start();
    let keeper = agent.ready().parent();
    let web = Served::from(world.show("web --session lost"));
    kill_pair(&keeper, &agent.process);
    web
}

/// Not to wait must not mean that the lost session is forgotten.
fn assert_it_is_settled_later(world: &World, web: &Served) {
    if web.server.is_alive() {
        web.server.signal(Signal::KILL);
    }
    world.wait_until_all_settled();
    assert_includes(&world.show("agent --session lost"), json!({"outcome": "unknown"}));
}

fn port_does_not_wait_for_a_lost_session(world: &World) {
    let web = lose_a_session(world, "$FOREVER");
    // The first call finds the loss, and the second finds a teardown that has begun.
    for _ in 0..2 {
        let port = world.run(format!("tenure port {} --session other --json", spare_port())).exits(0).json();
        assert_includes(&port, json!({"listeners": []}));
    }
    assert_it_is_settled_later(world, &web);
}

fn ps_does_not_wait_for_a_lost_session(world: &World) {
    let web = lose_a_session(world, "$FOREVER");
    world.run("tenure ps").exits(0);
    world.run("tenure ps --all").exits(0);
    assert_it_is_settled_later(world, &web);
}

/// The old service takes longer to stop than a listing waits.
fn a_new_service_is_not_ended_with_a_lost_session(world: &World) {
    let old = lose_a_session(world, "1s");
    let new = world.serve("api --session lost -- fixture listener");
    old.server.wait_until_gone();
    world.run("tenure ps --all").exits(0);
    new.assert_untouched();
    world.run("tenure stop api --session lost").exits(0);
}
