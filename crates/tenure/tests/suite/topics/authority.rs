//! From inside a workload, nothing gives authority over another session.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let everywhere = tests![no_verb_reaches_another_session, no_variable_or_detour_does_either];
    suite.add(everywhere.on_each_backend().by_each_user());
    suite.add(
        tests![a_service_is_bound_like_a_task, a_pid_namespace_is_no_way_out].needs(Need::Namespaces).on_each_backend(),
    );
    suite.add(tests![
        authority_runs_down_and_not_up,
        the_variable_binds_a_caller_outside_any_workload,
        a_session_whose_file_is_gone_is_not_there_for_the_taking,
    ]);
}

/// Runs each line in one workload of session `a`, and expects a denial that names session `b`.
#[track_caller]
fn assert_denied(world: &World, lines: &[String]) {
    let script: String =
        lines.iter().map(|line| format!("{line} 2>why; echo $? $(grep -c 'session b' why)\n")).collect();
    let output = world.command("tenure run --session a --").sh(script).run();
    assert_eq!(output.stdout.lines().count(), lines.len());
    lines.iter().zip(output.stdout.lines()).for_each(|(line, result)| assert_eq!(result, "3 1", "{line}"));
}

fn victim(world: &World) -> Served {
    world.serve("web --session b -- fixture listener")
}

#[track_caller]
fn assert_unchanged(world: &World, web: &Served) {
    web.assert_untouched();
    assert_includes(&json!(world.live()), json!([{"lease": web.record["lease"]}]));
    assert!(!world.path("ran").exists());
}

fn no_verb_reaches_another_session(world: &World) {
    let web = victim(world);
    let (id, port) = (web.id(), web.port);
    let by_id = [
        format!("stop {id}"),
        format!("restart {id}"),
        format!("renew {id} --ttl 1s"),
        format!("port {port} --release"),
    ];
    let by_name = [
        "stop web",
        "restart web",
        "renew web --ttl 1s",
        "session end",
        "serve web -- fixture listener",
        "serve api --ready none -- touch ran",
        "run -- touch ran",
        "session run -- touch ran",
    ];
    let named = by_id.iter().map(String::as_str).chain(by_name).map(|words| format!("tenure --session b {words}"));
    let plain = by_id.iter().map(String::as_str).chain(["session end b"]).map(|words| format!("tenure {words}"));
    assert_denied(world, &named.chain(plain).collect::<Vec<_>>());
    assert_unchanged(world, &web);
    // The control: an operator who names the session may.
    world.run("tenure --session b stop web").exits(0);
    web.assert_gone();
}

fn no_variable_or_detour_does_either(world: &World) {
    let web = victim(world);
    let prefixes = [
        "TENURE_SESSION=b".into(),
        "TENURE_SESSION=@shared".into(),
        format!("TENURE_SESSION=b TENURE_WORKLOAD={}", web.id()),
        "env -u TENURE_SESSION -u TENURE_WORKLOAD".into(),
        "env -i PATH=\"$PATH\" TENURE_HOME=\"$TENURE_HOME/../state/\"".into(),
        "env -C / -u TENURE_SESSION setsid --fork --wait".into(),
        "TENURE_SESSION=b tenure run --".into(),
        "tenure session run --".into(),
        "tenure run --session fresh --backend subreaper --".into(),
    ];
    assert_denied(world, &prefixes.map(|prefix: String| format!("{prefix} tenure stop web --session b")));
    assert_unchanged(world, &web);
}

fn a_service_is_bound_like_a_task(world: &World) {
    let web = victim(world);
    // The launcher leaves an orphan, which asks without the variables.
    let orphan = "(env -u TENURE_SESSION -u TENURE_WORKLOAD tenure stop web --session b; echo stop $?; fixture idle) &";
    world.command(r"tenure serve api --session a --ready log:^stop\s --").sh(orphan).run().exits(0);
    assert_eq!(world.run("tenure logs api --session a").count("stop 3"), 1);
    web.assert_untouched();
}

fn a_pid_namespace_is_no_way_out(world: &World) {
    let web = victim(world);
    let mut prefixes = vec!["TENURE_SESSION=b", "env -u TENURE_SESSION"];
    if [Backend::CGROUP, Backend::SYSTEMD].contains(&world.backend()) {
        prefixes.push("env -u TENURE_SESSION -u TENURE_WORKLOAD");
    }
    let line = |prefix| format!("{prefix} fixture with pid-namespace -- tenure stop web --session b");
    assert_denied(world, &prefixes.into_iter().map(line).collect::<Vec<_>>());
    assert_unchanged(world, &web);
}

fn authority_runs_down_and_not_up(world: &World) {
    let script = "
        tenure serve web -q -- fixture listener >/dev/null
        tenure serve api -q --session child -- fixture listener >/dev/null
        tenure run --session child -- tenure stop web --session a; echo up $?
        tenure run --session other -- tenure stop api --session child; echo across $?
        tenure run --session @shared -- true; echo shared $?
        tenure stop api >/dev/null; echo down $?";
    world.command("tenure run --session a --").sh(script).run().prints("up 3\nacross 3\nshared 3\ndown 0\n");
    assert_includes(&json!(world.live()), json!([{"name": "web"}]));
}

fn the_variable_binds_a_caller_outside_any_workload(world: &World) {
    let web = victim(world);
    world.run("env TENURE_SESSION=a tenure stop web --session b").exits(3).mentions("TENURE_SESSION");
    assert_unchanged(world, &web);
    world.run("env TENURE_SESSION=b tenure stop web").exits(0);
    web.assert_gone();
}

fn a_session_whose_file_is_gone_is_not_there_for_the_taking(world: &World) {
    let web = victim(world);
    std::fs::remove_file(world.state().join("sessions/b/session.json")).unwrap();
    assert_denied(
        world,
        &["session run -- touch ran", "stop web", "session end"].map(|it| format!("tenure --session b {it}")),
    );
    assert_unchanged(world, &web);
}
