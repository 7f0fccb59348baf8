//! Containers, as far as they can be tested with no engine. `scripts/guest-checks/docker` has the rest.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_wrong_option_for_a_container_is_named,
        with_no_engine_nothing_runs_and_nothing_is_left,
        an_engine_on_another_machine_is_refused,
    ]);
}

fn without_engine<'a>(world: &'a World, line: &str) -> Launch<'a> {
    world.command(line).env("DOCKER_HOST", format!("unix://{}", world.path("absent").display()))
}

fn a_wrong_option_for_a_container_is_named(world: &World) {
    for (line, culprit) in [
        ("run --backend docker", "needs --image"),
        ("run --mount .:/app", "--image"),
        ("run --image ../up", "../up"),
        ("run --image box --mount missing:/app", "missing"),
        ("run --image box --mount .:app", ".:app"),
        ("run --image box --env =value", "=value"),
        ("run --image box --publish 80", "both numbers"),
        ("run --image box --publish 80:80 --network host", "--publish"),
        ("run --image box --network vpn:x", "vpn:x"),
        ("run --image box --workdir app", "--workdir"),
        ("run --image box --slice agent", "--slice none"),
        ("serve web --image box --ready http:/", "--publish"),
    ] {
        without_engine(world, &format!("tenure {line} -- true")).run().exits(125).mentions(culprit);
    }
}

fn with_no_engine_nothing_runs_and_nothing_is_left(world: &World) {
    for verb in ["run", "serve web"] {
        let line = format!("tenure {verb} --image box -- touch started");
        without_engine(world, &line).run().exits(125).mentions("absent does not answer");
    }
    assert!(!world.path("started").exists(), "the command ran outside a container");
    assert!(world.live().is_empty());
    // It would exit 2 if a container might be left.
    without_engine(world, "tenure sweep").run().exits(0);
    without_engine(world, "tenure doctor --require docker").run().exits(1).mentions("absent");
}

fn an_engine_on_another_machine_is_refused(world: &World) {
    let run = world.command("tenure run --image box -- true").env("DOCKER_HOST", "ssh://elsewhere.invalid");
    run.run().exits(125).mentions("unix:///PATH");
}
