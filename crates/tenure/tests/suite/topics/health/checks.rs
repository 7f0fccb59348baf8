//! `health` and `--health`.

use super::{PACE, await_state, begin_run, helper, lease, paced, processes, remove, row};
use crate::support::{Need, Served, Signal, Suite, World, assert_includes, eventually, json, tests, text};

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        nothing_calls_an_unhealthy_service_fine,
        a_run_is_rejected_if_what_it_needs_was_unhealthy_meanwhile,
        an_unhealthy_service_is_restarted_and_the_record_says_why,
        a_service_that_is_restarted_and_never_healthy_does_not_look_well,
        a_stop_before_it_is_healthy_again_is_no_pass,
        a_stop_after_that_is_one,
        a_listener_that_another_process_shares_does_not_count,
        a_probe_does_not_pass_while_another_process_has_the_port,
        a_closed_listener_fails_the_tcp_test,
        a_probe_is_timed,
        a_crash_loop_is_no_pass_also_after_a_stop,
        a_stop_hides_neither_ill_health_nor_a_crash_under_watch,
        a_test_that_cannot_be_repeated_is_refused,
    ]);
    suite.add(tests![a_hanging_probe_holds_nothing_up_and_is_not_the_services_own].on_each_backend());
    suite.add(tests![a_killed_helper_is_replaced, a_keeper_sleeps_while_nothing_changes].needs(Need::Linux));
}

#[track_caller]
fn await_health(world: &World, name: &str, health: &str) {
    eventually(&format!("{name} is {health}"), || lease(world, name)["health"] == health);
}

#[track_caller]
fn serve(world: &World, words: &str) -> Served {
    Served::from(paced(world, format!("tenure serve web --json {words}")).run().exits(0).json())
}

fn a_stop_hides_neither_ill_health_nor_a_crash_under_watch(world: &World) {
    serve(world, "--health cmd:false -- fixture listener");
    await_health(world, "web", "unhealthy");
    world.run("tenure stop web").exits(0);
    world.run("tenure report").exits(2);

    world.write("code", "");
    serve(world, "--watch --sources code -- fixture listener").server.signal(Signal::KILL);
    await_state(world, "web", "waits for an edit");
    world.run("tenure stop web").exits(0);
    world.run("tenure report").exits(1);
}

fn a_crash_loop_is_no_pass_also_after_a_stop(world: &World) {
    serve(world, "--restart on-failure --backoff 1ms -- fixture listener");
    for generation in [2, 3] {
        Served::from(world.show("web")).server.signal(Signal::KILL);
        eventually("it is back", || lease(world, "web")["generation"] == generation);
        world.run("tenure with web -- true").exits(0);
        world.run("tenure report").exits(if generation == 2 { 0 } else { 2 });
    }
    world.run("tenure stop web").exits(0);
    assert!(world.run("tenure report").exits(2).stdout.contains("in a crash loop"));
}

fn nothing_calls_an_unhealthy_service_fine(world: &World) {
    let words = "--health http:/ -- fixture listener healthy=well";
    world.write("well", "");
    let web = serve(world, words);
    await_health(world, "web", "healthy");
    world.run("tenure report").exits(0);

    remove(world, "well");
    await_health(world, "web", "unhealthy");
    assert!(row(world, "web").contains("unhealthy"));
    assert!(world.run("tenure report").exits(2).stdout.contains("web is unhealthy"));
    world.run(format!("tenure serve web {words}")).exits(1).mentions("HTTP status 503");
    world.run("tenure with web -- touch ran").exits(1).mentions("it is unhealthy");
    assert!(!world.path("ran").exists());
    web.assert_untouched();

    world.write("well", "");
    await_health(world, "web", "healthy");
    world.run("tenure with web -- touch ran").exits(0);
    world.run("tenure report").exits(0);
    world.run("tenure stop web").exits(0);
    assert_includes(&world.last_record(), json!({"outcome": "stopped", "lease": {"health": null}}));
    world.assert_all_settled();
}

fn a_run_is_rejected_if_what_it_needs_was_unhealthy_meanwhile(world: &World) {
    world.write("well", "");
    world.write(
        "tenure.toml",
        r#"
        [services.db]
        command = "fixture listener"
        health = "cmd:test -e well && test {port} != {web.port} && test {web.port} -gt 0"
        [services.web]
        command = "fixture listener"
        needs = "db"
        "#,
    );
    paced(world, "tenure up").run().exits(0);
    await_health(world, "db", "healthy");
    let mut run = begin_run(world, "web");
    remove(world, "well");
    await_health(world, "db", "unhealthy");
    world.run("tenure up").exits(1).mentions("db is unhealthy");
    world.write("well", "");
    await_health(world, "db", "healthy");
    run.say("0");
    run.finish().exits(1).mentions("unhealthy during the run");
    assert_includes(&world.last_record()["attribution"], json!([{"verdict": "accepted"}, {"verdict": "rejected"}]));
    world.run("tenure down").exits(0);
}

fn an_unhealthy_service_is_restarted_and_the_record_says_why(world: &World) {
    world.write("probe", "echo $TENURE_GENERATION >> tries; test $((TENURE_GENERATION % 2)) = 0");
    for (rule, first) in [("on-failure", 1), ("always", 3)] {
        let serve = paced(world, format!("tenure serve web --restart {rule} --health")).arg("cmd:sh probe");
        serve.arg("fixture").arg("listener").run().exits(0);
        await_health(world, "web", "healthy");
        let record = world.show("web");
        assert_eq!(record["lease"]["generation"], first + 1);
        assert!(text(&record["attempts"][0]["reason"]).starts_with("it was unhealthy: its health command"), "{record}");
        assert!(world.read("tries").lines().filter(|line| *line == first.to_string()).count() >= 3);
        assert!(world.run("tenure show web").stdout.contains("it was unhealthy"));
        world.run("tenure stop web").exits(0);
    }
    world.assert_all_settled();
}

/// Returns once the service has been restarted for its health, and its test has no result yet.
fn serve_after_one_failure(world: &World) {
    // Each try waits while the file `hold` exists, and only the first generation fails without that.
    world
        .write("probe", "test $TENURE_GENERATION = 1 && exit 1; while test -e hold; do sleep 0.01; done; test -e well");
    world.write("hold", "");
    let serve = paced(world, "tenure serve web --restart on-failure --health").arg("cmd:exec sh probe");
    serve.arg("fixture").arg("listener").run().exits(0);
    await_state(world, "web", "ready, restarted (unhealthy)");
}

fn a_stop_before_it_is_healthy_again_is_no_pass(world: &World) {
    serve_after_one_failure(world);
    world.run("tenure stop web").exits(0);
    assert!(world.run("tenure report").exits(2).stdout.contains("before it was healthy again"));
}

fn a_stop_after_that_is_one(world: &World) {
    world.write("well", "");
    serve_after_one_failure(world);
    remove(world, "hold");
    await_health(world, "web", "healthy");
    world.run("tenure stop web").exits(0);
    world.run("tenure report").exits(0);
}

fn a_service_that_is_restarted_and_never_healthy_does_not_look_well(world: &World) {
    serve_after_one_failure(world);
    assert!(world.run("tenure report").exits(2).stdout.contains("has not passed its health test"));

    let mut run = world.sh("exec tenure with web -- touch ran 2>&1").start();
    run.expect("tenure: waiting for web to pass its health test");
    remove(world, "hold");
    assert!(run.finish().exits(1).stdout.contains("it is unhealthy"));
    assert!(!world.path("ran").exists());
    world.write("well", "");
    await_health(world, "web", "healthy");
    world.run("tenure with web -- touch ran").exits(0);
    world.run("tenure stop web").exits(0);
}

fn a_listener_that_another_process_shares_does_not_count(world: &World) {
    let web = serve(world, "--health http:/ -- fixture listener reuse");
    await_health(world, "web", "healthy");
    let mut stranger = world.command(format!("fixture listener reuse port={}", web.port)).start();
    stranger.expect("listening");
    world.await_log("web", "it is unhealthy: another process listens on its port");
    world.run("tenure stop web").exits(0);
}

fn a_probe_does_not_pass_while_another_process_has_the_port(world: &World) {
    paced(world, "tenure serve web --health cmd:true -- fixture app closed=shut").run().exits(0);
    let port = lease(world, "web")["port"].take();
    world.write("shut", "");
    await_health(world, "web", "not_listening");
    let mut stranger = world.command(format!("fixture listener port={port}")).start();
    stranger.expect("listening");
    world.await_log("web", "it is unhealthy: another process listens on its port");
    world.run("tenure stop web").exits(0);
}

fn a_closed_listener_fails_the_tcp_test(world: &World) {
    paced(world, "tenure serve web --health tcp -- fixture app closed=shut also=0").run().exits(0);
    await_health(world, "web", "healthy");
    world.write("shut", "");
    world.await_log("web", "it is unhealthy: it is not listening");
    remove(world, "shut");
    await_health(world, "web", "healthy");
    world.run("tenure stop web").exits(0);
}

fn a_probe_is_timed(world: &World) {
    let serve = world.command("tenure serve web --health").arg("cmd:fixture idle & fixture idle");
    serve.arg("fixture").arg("listener").env(PACE, "0.02,0.1").run().exits(0);
    world.await_log("web", "it is unhealthy: its health command did not succeed within 100ms");
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn a_hanging_probe_holds_nothing_up_and_is_not_the_services_own(world: &World) {
    let serve = paced(world, "tenure serve web --health").arg("cmd:fixture tree double_fork > probed; fixture idle");
    serve.arg("fixture").arg("listener").run().exits(0);
    eventually("the probe runs", || std::fs::read_to_string(world.path("probed")).is_ok_and(|it| it.contains("ready")));
    world.run("tenure renew web --ttl 1h").exits(0);
    assert_eq!(processes(world).len(), 1);
    world.run("tenure stop web").exits(0);
    assert_includes(&world.last_record(), json!({"cleanup": {"state": "clean", "ended_count": 0}}));
    world.assert_all_settled();
}

fn a_test_that_cannot_be_repeated_is_refused(world: &World) {
    world.run("tenure serve web --health log:ok -- fixture listener").exits(125).mentions("cmd:LINE");
    world.write("tenure.toml", "[services.web]\ncommand = 'fixture listener'\nhealth = 'log:ok'");
    world.run("tenure up").exits(125).mentions("tenure.toml:3: services.web.health");
    remove(world, "tenure.toml");

    serve(world, "--health none -- fixture listener");
    world.run("tenure serve web --health tcp -- fixture listener").exits(1).mentions("without --health");
    assert_includes(&lease(world, "web"), json!({"health": null}));
    world.run("tenure stop web").exits(0);
}

fn a_killed_helper_is_replaced(world: &World) {
    world.write("well", "");
    let web = serve(world, "--health http:/ -- fixture listener healthy=well");
    await_health(world, "web", "healthy");
    let first = helper(&web.server.parent(), "tenure-health");
    first.signal(Signal::KILL);
    first.wait_until_gone();
    remove(world, "well");
    await_state(world, "web", "unhealthy");
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn a_keeper_sleeps_while_nothing_changes(world: &World) {
    let plain = serve(world, "-- fixture listener");
    let keeper = plain.server.parent();
    keeper.wait_until_asleep();
    assert_eq!(keeper.children().count(), 1, "a service with neither key has no helper");
    world.run("tenure stop web").exits(0);

    let tested = serve(world, "--health tcp -- fixture listener");
    await_health(world, "web", "healthy");
    tested.server.parent().wait_until_asleep();
    world.run("tenure stop web").exits(0);
}
