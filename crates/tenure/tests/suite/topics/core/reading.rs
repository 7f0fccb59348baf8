//! A verb that only reads does not wait for another session's teardown.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![port_does_not_wait_for_a_lost_session, ps_does_not_wait_for_a_lost_session];
    suite.add(tests.on(&[Backend::SUBREAPER, Backend::CGROUP]));
}

/// Kills both guards of a `session run` whose service ignores TERM for longer than the test waits.
fn lose_a_session(world: &World) -> Served {
    let serve = "tenure serve web --grace $FOREVER -- fixture with ignore=TERM -- fixture listener";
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
    let web = lose_a_session(world);
    // The first call finds the loss, and the second finds a teardown that has begun.
    for _ in 0..2 {
        let port = world.run(format!("tenure port {} --session other --json", spare_port())).exits(0).json();
        assert_includes(&port, json!({"listeners": []}));
    }
    assert_it_is_settled_later(world, &web);
}

fn ps_does_not_wait_for_a_lost_session(world: &World) {
    let web = lose_a_session(world);
    world.run("tenure ps").exits(0);
    world.run("tenure ps --all").exits(0);
    assert_it_is_settled_later(world, &web);
}
