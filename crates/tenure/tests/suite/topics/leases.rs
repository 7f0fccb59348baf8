//! What a lease outlives, when it ends, and when it is refused.

use std::time::{Duration, Instant};

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let everywhere = tests![
        a_lease_outlives_its_task_and_that_tasks_cgroup,
        a_lease_outlives_nested_tasks_however_they_end,
        a_lease_from_a_term_trap_is_denied,
        a_lease_ends_on_time_with_no_command_to_help,
    ];
    suite.add(everywhere.on_each_backend().by_each_user());
    let by_backend = tests![
        a_lease_cannot_overtake_a_signal_to_the_group,
        a_lease_outlives_the_service_that_asked_for_it,
        a_task_inside_a_service_outlives_the_task_around_it,
        an_inner_task_gives_no_lease_once_the_outer_is_ending,
    ];
    suite.add(by_backend.on_each_backend());
    suite.add(tests![renewing_moves_the_end_either_way]);
    let sandboxed = tests![a_lease_in_a_sandbox_says_that_it_cannot_last, a_sandbox_sees_a_lease_outside_it];
    suite.add(sandboxed.needs(Need::Namespaces).on_each_backend());
}

const SERVE: &str = "tenure serve web -- fixture listener";

fn a_lease_outlives_its_task_and_that_tasks_cgroup(world: &World) {
    let script = format!("{SERVE}; fixture tree double_fork ignores_term </dev/null");
    world.command("tenure run --grace 0 --record task --").sh(script).run().exits(0);
    let (task, web) = (world.read_json("task"), Served::from(world.show("web")));
    let retained = json!([{"id": web.id(), "name": "web", "generation": 1, "expires": web.record["lease"]["expires"]}]);
    assert_includes(&task, json!({"cleanup": {"state": "clean", "ended": [{}, {}]}, "retained": retained}));
    assert_includes(&web.record, json!({"parent": task["id"], "session": task["session"]}));
    let of_task = |cgroup: &std::path::PathBuf| cgroup.to_string_lossy().contains(text(&task["id"]));
    assert!(!world.cgroups().iter().any(of_task));
    Served::from(world.run("tenure restart web --json").exits(0).json());
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn a_lease_outlives_nested_tasks_however_they_end(world: &World) {
    let endings: [fn(&Process, &Process); 4] = [
        |front, _| front.signal(Signal::TERM),
        |front, _| front.signal(Signal::KILL),
        |_, keeper| keeper.signal(Signal::KILL),
        |front, keeper| kill_pair(keeper, front),
    ];
    for end in endings {
        let script = format!("tenure run -- {SERVE}; exec fixture idle");
        let mut task = world.command("tenure run --").sh(script).start();
        let (command, web) = (task.ready(), Served::from(world.show("web")));
        end(&task.process, &command.parent());
        eventually("only the lease is live", || world.live().len() == 1);
        command.wait_until_gone();
        web.assert_untouched();
        world.run("tenure stop web").exits(0);
    }
    world.wait_until_all_settled();
}

const TRAP: &str = "trap 'tenure serve late --ready none -- touch ran; echo serve $?; exit' TERM; fixture idle & wait";

#[track_caller]
fn assert_denied(world: &World, mut task: Running) {
    assert_eq!(task.expect("serve"), "3");
    task.finish().mentions("denied");
    world.assert_all_settled();
    assert!(!world.path("ran").exists());
}

fn a_lease_from_a_term_trap_is_denied(world: &World) {
    for verb in ["run", "session run"] {
        let mut task = world.command(format!("tenure {verb} --name task --grace $FOREVER --")).sh(TRAP).start();
        task.ready();
        world.run("tenure stop task").exits(0);
        assert_denied(world, task);
    }
}

/// With front held back, the trap asks before the keeper has been told of the signal.
fn a_lease_cannot_overtake_a_signal_to_the_group(world: &World) {
    let mut task = world.command("tenure run --grace $FOREVER --").sh(TRAP).start();
    task.ready();
    task.process.freeze();
    task.signal_group(Signal::TERM);
    assert_denied(world, task);
}

fn an_inner_task_gives_no_lease_once_the_outer_is_ending(world: &World) {
    let script = TRAP.replace("tenure serve", "tenure run -- tenure serve");
    let mut task = world.command("tenure run --grace $FOREVER --").sh(script).start();
    task.ready();
    task.signal(Signal::TERM);
    assert_denied(world, task);
}

fn a_lease_ends_on_time_with_no_command_to_help(world: &World) {
    let began = Instant::now();
    world.run("tenure run -- tenure serve web --ttl 400ms --ready none -- fixture idle").exits(0);
    eventually("the lease has been recorded", || !world.state().join("live").read_dir().unwrap().any(|_| true));
    world.assert_nothing_left();
    assert!(began.elapsed() >= Duration::from_millis(400));
    assert_includes(&world.show("web"), json!({"outcome": "expired", "cleanup": {"state": "clean"}}));
    world.wait_until_all_settled();
}

fn a_lease_outlives_the_service_that_asked_for_it(world: &World) {
    world.write("server", format!("{SERVE}; exec fixture listener"));
    let api = Served::from(world.run("tenure run -- tenure serve api --json -- sh server").exits(0).json());
    let web = Served::from(world.show("web"));
    assert_ne!(api.port, web.port);
    assert_includes(&world.run("tenure stop api --json").exits(0).json(), json!({"retained": [{"name": "web"}]}));
    web.assert_untouched();
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn a_task_inside_a_service_outlives_the_task_around_it(world: &World) {
    let line = "tenure run --grace 0 -- tenure serve web --json -- tenure run -- fixture listener";
    Served::from(world.run(line).exits(0).json());
    world.run("tenure stop web").exits(0);
    world.assert_all_settled();
}

fn renewing_moves_the_end_either_way(world: &World) {
    let web = world.serve("web --ttl 1h -- fixture listener");
    let renew = |ttl: &str| world.run(format!("tenure renew web --json --ttl {ttl}")).exits(0).json();
    assert!(text(&renew("2h")["lease"]["expires"]) > text(&web.record["lease"]["expires"]));
    assert_includes(&renew("none"), json!({"lease": {"expires": null, "generation": 1}}));
    web.assert_untouched();
    renew("300ms");
    web.server.wait_until_gone();
    world.run("tenure wait web").exits(0);
    assert_includes(&world.show("web"), json!({"outcome": "expired"}));
    world.run("tenure renew web --ttl 1h").exits(1).mentions("expired");
}

fn a_lease_in_a_sandbox_says_that_it_cannot_last(world: &World) {
    let sandbox = "fixture with pid-namespace --";
    world.run(format!("{sandbox} {SERVE}")).exits(125).mentions("can't last").mentions("outside the sandbox");
    let in_a_shell = world.command(sandbox).sh(format!("{SERVE}; exit $?")).run();
    in_a_shell.exits(0).mentions("can't last").mentions("outside the sandbox");
    world.assert_all_settled();
    assert_includes(&world.show("web"), json!({"outcome": "unknown"}));
    let in_a_session = world.run(format!("{sandbox} tenure session run -- {SERVE}"));
    assert!(!in_a_session.exits(0).stderr.contains("can't last"));
}

fn a_sandbox_sees_a_lease_outside_it(world: &World) {
    let web = world.serve("web -- fixture listener");
    let inside = |line: &str| world.command("fixture with pid-namespace --").sh(format!("{line}; exit $?")).run();
    inside(SERVE).exits(0).prints(&format!("{}\n", web.url));
    let port = inside(&format!("tenure port {} --json", web.port)).exits(0).json();
    assert_includes(&port["listeners"], json!([{"owner": "mine", "workload": web.id()}]));
    web.assert_untouched();
    inside(&format!("tenure port {} --release", web.port)).exits(0);
    world.assert_all_settled();
}
