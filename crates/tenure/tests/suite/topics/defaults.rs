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
    world.command("grep -r hunter2").arg(world.state()).run().exits(1);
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
