//! `[defaults]` in `tenure.toml`, and the user's own config.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        the_strongest_source_wins,
        the_users_config_keeps_arguments_out_of_records,
        a_wrong_default_runs_nothing,
        a_wrong_service_stops_no_run,
        a_projects_best_effort_does_not_apply_to_a_flag,
        a_project_may_qualify_its_own_caps,
        a_projects_grace_does_not_undo_a_timeout,
        a_table_with_the_same_values_does_not_make_a_flag_the_projects,
        a_project_does_not_loosen_the_users_config,
        a_projects_keep_rule_hides_no_leak,
        a_hook_says_nothing_of_a_projects_defaults,
    ]);
    suite.add(tests![a_strangers_file_in_a_shared_folder_is_ignored].by(User::Root));
}

fn write_user_config(world: &World, text: &str) {
    fs::create_dir_all(world.path("../home/.config/tenure")).unwrap();
    world.write("../home/.config/tenure/config.toml", text);
}

/// Each source gives the one timeout that can end the command, while the weaker ones give none.
fn the_strongest_source_wins(world: &World) {
    let run =
        |flag: &str| world.command(format!("tenure run {flag} -- sleep $FOREVER")).env("XDG_CONFIG_HOME", "/none");
    write_user_config(world, "defaults.timeout = '10ms'");
    run("").run().exits(124);
    world.write("tenure.toml", "defaults.grace = 1");
    run("").run().exits(124);
    write_user_config(world, "defaults.timeout = 0");
    world.write("tenure.toml", "defaults.timeout = 0.01");
    run("").run().exits(124);
    world.write("tenure.toml", "defaults.timeout = 0");
    run("").env("TENURE_DEFAULT_TIMEOUT", "10ms").run().exits(124);
    run("--timeout 10ms").env("TENURE_DEFAULT_TIMEOUT", "0").run().exits(124);
}

fn the_users_config_keeps_arguments_out_of_records(world: &World) {
    write_user_config(world, "record_arguments = false");
    world.run("tenure run -- true hunter2").exits(0);
    assert_includes(&world.last_record(), json!({"command": ["true"], "arguments_omitted": true}));
    world.assert_state_lacks("hunter2");
}

fn a_wrong_default_runs_nothing(world: &World) {
    let refused = |error: &str| _ = world.run("tenure run -- touch ran").exits(125).mentions(error);
    write_user_config(world, "\nrecord_argument = false");
    refused("config.toml:2: record_argument: unknown key; did you mean 'record_arguments'?");
    world.write("tenure.toml", "[defaults]\ngrcae = 1");
    refused("tenure.toml:2: defaults.grcae: unknown key; did you mean 'grace'?");
    world.write("tenure.toml", "#".repeat(2 << 20));
    refused("larger than 1 MiB");
    world.sh("rm tenure.toml && mkfifo tenure.toml").run().exits(0);
    refused("not a regular file");
    assert!(!world.path("ran").exists());
}

fn a_wrong_service_stops_no_run(world: &World) {
    world.write("tenure.toml", "services.web.comand = 'x'");
    world.run("tenure run -- true").exits(0).is_quiet();
}

fn a_strangers_file_in_a_shared_folder_is_ignored(world: &World) {
    world.write("tenure.toml", "wrong = 1");
    chown(world.path("tenure.toml"), Some(65534), None).unwrap();
    world.run("tenure run -- true").exits(125);
    fs::set_permissions(world.path(""), Permissions::from_mode(0o1777)).unwrap();
    world.run("tenure run -- true").exits(0);
}

fn a_projects_best_effort_does_not_apply_to_a_flag(world: &World) {
    world.write("tenure.toml", "defaults.best_effort = true");
    let run = |flags: &str| world.run(format!("tenure run --backend subreaper {flags} -- touch ran"));
    run("--cpus 1").exits(125).mentions("tenure.toml: defaults.best_effort is ignored").mentions("--best-effort");
    run("--cpus 1 --quiet").exits(125);
    assert!(!world.path("ran").exists());
    run("--cpus 1 --best-effort").exits(0).is_quiet();
    run("").exits(0).is_quiet();
}

fn a_project_may_qualify_its_own_caps(world: &World) {
    let step = "[services.step]\ncommand = 'true'\noneshot = true\npids = 99\nbackend = 'subreaper'";
    world.write("tenure.toml", format!("[defaults]\nbest_effort = true\ncpus = 1\n{step}"));
    world.run("tenure run --backend subreaper -- true").exits(0).is_quiet();
    world.run("tenure up --quiet").exits(0).is_quiet();
    assert_includes(&world.last_record(), json!({"containment": {"sampled": ["pids"], "unenforced": ["cpus"]}}));
}

fn a_projects_grace_does_not_undo_a_timeout(world: &World) {
    for grace in ["10s", "30s"] {
        world.write("tenure.toml", format!("defaults.grace = '{grace}'"));
        world.run("tenure run --timeout 1h -- true").exits(0).is_quiet();
    }
    world.write("tenure.toml", "defaults.grace = '3650d'");
    world.run("tenure run -- true").exits(0).mentions("tenure.toml: defaults.grace can delay a stop");
    world.run("tenure run --grace 1h -- true").exits(0).is_quiet();
    let stubborn = world.command("tenure run --timeout 1 --").sh("trap '' TERM; exec sleep $FOREVER");
    stubborn.run().exits(124).mentions("tenure.toml: defaults.grace is ignored");
    world.assert_nothing_left();
}

fn a_project_does_not_loosen_the_users_config(world: &World) {
    write_user_config(world, "[defaults]\npids = 99\nmemory = '1G'\nbest_effort = true\nbackend = 'subreaper'");
    world.write("tenure.toml", "[defaults]\npids = 'none'\nmemory = '512M'");
    world.run("tenure run -- true").exits(0).mentions("tenure.toml: defaults.pids is ignored");
    assert_includes(&world.last_record(), json!({"containment": {"limits": {"pids": 99, "memory_bytes": 512 << 20}}}));
    world.run("tenure run --pids none -- true").exits(0).is_quiet();

    write_user_config(world, "defaults.timeout = '10ms'");
    world.write("tenure.toml", "defaults.timeout = 0");
    world.run("tenure run -- sleep $FOREVER").exits(124).mentions("TENURE_DEFAULT_TIMEOUT");
}

fn a_projects_keep_rule_hides_no_leak(world: &World) {
    world.write("tenure.toml", "defaults.keep = 'sh'");
    world.run("tenure run -- true").exits(0).mentions("tenure.toml: defaults.keep can let programs outlive");
    let script = "(sleep $FOREVER; true) >/dev/null 2>&1 &";
    world.command("tenure run --fail-on-leak --").sh(script).run().exits(1).mentions("defaults.keep is ignored");
    world.assert_nothing_left();
}

fn a_hook_says_nothing_of_a_projects_defaults(world: &World) {
    world.write("tenure.toml", "defaults.grace = '3650d'");
    let event = json!({"hook_event_name": "PostToolUse", "session_id": "one", "tool_name": "Bash",
        "tool_input": {"command": "make test"}, "tool_response": {"stdout": ""}});
    world.write("event", event.to_string());
    world.sh("tenure hook claude <event").env("TENURE_SESSION", "a").run().exits(0).is_quiet();
    assert_includes(&world.last_record(), json!({"command": ["make", "test"]}));
}

fn a_table_with_the_same_values_does_not_make_a_flag_the_projects(world: &World) {
    let file = "defaults.grace = '3650d'\nservices.unit = { command = 'true', oneshot = true, timeout = 60 }";
    world.write("tenure.toml", file);
    world.run("tenure run --name unit --timeout 60 -- true").exits(0).mentions("defaults.grace is ignored");
}
