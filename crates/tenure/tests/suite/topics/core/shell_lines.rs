//! A service whose `command` is a string is stopped as one whose `command` is an array.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        the_server_of_an_array_stops_its_own_workers,
        the_server_of_a_string_stops_its_own_workers,
        the_string_may_set_a_variable_and_redirect,
        the_string_may_run_another_command_first,
    ]);
}

/// TERM interrupts the first `wait`. The second lasts as long as the worker does.
const SERVER: &str = "trap 'touch asked' TERM; fixture signals >worker & wait; wait; touch finished";

fn assert_only_the_server_is_asked(world: &World, command: &str) {
    world.write("server", SERVER);
    world.write("worker", "");
    let grace = seconds(forever());
    world.write("tenure.toml", format!("[services.jobs]\ncommand = {command}\nready = 'none'\ngrace = {grace}"));
    world.run("tenure up").exits(0);
    eventually("the worker is ready", || world.read("worker").ends_with('\n'));
    let worker = Process::open(world.read("worker").trim().trim_start_matches("ready ").parse().unwrap());

    let down = world.command("tenure down").start();
    eventually("the server has been asked to stop", || world.path("asked").exists());
    // The worker takes the lowest signal first, so it would print a TERM before this one.
    worker.signal(Signal::WINCH);
    eventually("the worker has answered", || world.read("worker").contains("WINCH"));
    assert!(!world.read("worker").contains("TERM"), "the worker got TERM before its server had finished");

    worker.signal(Signal::KILL);
    down.finish().exits(0);
    assert!(world.path("finished").exists());
    world.assert_all_settled();
}

fn the_server_of_an_array_stops_its_own_workers(world: &World) {
    assert_only_the_server_is_asked(world, "['sh', 'server']");
}

fn the_server_of_a_string_stops_its_own_workers(world: &World) {
    assert_only_the_server_is_asked(world, "'sh server'");
}

fn the_string_may_set_a_variable_and_redirect(world: &World) {
    assert_only_the_server_is_asked(world, "'QUEUE=mail sh server --port $PORT 2>&1'");
}

fn the_string_may_run_another_command_first(world: &World) {
    assert_only_the_server_is_asked(world, "'cd . && sh server'");
}
