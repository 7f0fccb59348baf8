//! What `ps` and `top` say of a service.

use super::{await_state, remove, row};
use crate::support::{Served, Signal, Suite, World, tests};

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_service_that_has_died_is_listed_until_it_is_dealt_with,
        a_crash_loop_has_its_count,
        a_changed_source_or_definition_shows_as_stale,
    ]);
}

const STACK: &str =
    "[services.web]\ncommand = ['fixture', 'listener']\n[services.worker]\ncommand = ['fixture', 'listener']\n";

fn a_service_that_has_died_is_listed_until_it_is_dealt_with(world: &World) {
    world.write("tenure.toml", STACK);
    for verb in ["up", "down"] {
        world.run("tenure up").exits(0);
        Served::from(world.show("worker")).server.signal(Signal::KILL);
        await_state(world, "worker", "failed (signal KILL)");
        assert!(!row(world, "worker").contains("http://"));
        assert_eq!(world.live().len(), 1, "JSON has only what is live");
        assert_eq!(world.run("tenure top --json").list().len(), 1);
        assert!(!world.run("tenure ps --session other").stdout.contains("worker"));

        let (top, mut terminal) = world.command("tenure top").start_in_terminal();
        terminal.expect("KILL)");
        terminal.press("q");
        top.finish().exits(0);

        world.run(format!("tenure {verb}")).exits(0);
        assert!(!world.run("tenure ps").stdout.contains("failed"));
    }
    assert!(world.run("tenure ps").stdout.starts_with("Nothing is running"));
}

fn a_crash_loop_has_its_count(world: &World) {
    // The first generation serves, the next two fail, and the fourth never becomes ready.
    let line = "case $TENURE_GENERATION in 2|3) exit 7;; *) exec fixture app closed=shut;; esac";
    world.command("tenure serve web --restart on-failure --backoff 10ms --").sh(line).run().exits(0);
    world.write("shut", "");
    super::processes(world).remove(0).signal(Signal::KILL);
    await_state(world, "web", "crash loop (3 times, exit 7)");
    remove(world, "shut");
    world.run("tenure restart web").exits(0);
    assert!(row(world, "web").contains(" ready  "), "a restart that was asked for starts the count again");
    world.run("tenure stop web").exits(0);
}

fn a_changed_source_or_definition_shows_as_stale(world: &World) {
    world.write("code", "one");
    world.write("tenure.toml", format!("{STACK}sources = 'code'"));
    world.run("tenure up").exits(0);
    assert!(!world.run("tenure ps").stdout.contains("stale"));
    world.write("code", "two");
    assert!(row(world, "worker").contains("ready, stale") && !row(world, "web").contains("stale"));
    world.write("code", "one");
    world.write("tenure.toml", format!("{}sources = 'code'", STACK.replacen("command", "env.A = 1\ncommand", 1)));
    assert!(row(world, "web").contains("ready, stale") && !row(world, "worker").contains("stale"));
    // A file that can't be read hides no workload.
    world.write("tenure.toml", "<<<<<<<");
    assert!(row(world, "web").contains("ready"));
    world.run("tenure down").exits(0);
}
