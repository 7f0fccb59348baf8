//! `init CLIENT --undo` gives each file back as it was.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::write_settings;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        json_comes_back_byte_for_byte,
        toml_comes_back_byte_for_byte,
        later_edits_are_kept,
        a_formatter_makes_no_edit,
        a_server_with_a_comment_or_without_a_key_stays,
        tools_left_approved_outside_the_sandbox_get_a_warning,
        a_folder_that_a_variable_names_stays,
        a_hook_that_also_runs_something_else_is_the_users,
        a_setting_that_init_did_not_add_stays,
        a_copy_of_settings_is_rare_and_private,
    ]);
}

const CONFIG: &str = ".codex/config.toml";

#[track_caller]
fn check_round_trip(world: &World, files: &[&str], before: &str, inits: &[&str]) {
    for file in files {
        write_settings(world, file, before);
    }
    for init in inits {
        world.run(format!("tenure init {init}")).exits(0);
    }
    world.run(format!("tenure init {} --undo", inits[0])).exits(0);
    for file in files {
        assert_eq!(world.read(file), before, "{file}");
    }
}

fn json_comes_back_byte_for_byte(world: &World) {
    let state =
        json!(fs::canonicalize(world.state().parent().unwrap()).unwrap().join(world.state().file_name().unwrap()));
    for before in [
        "",
        "{}",
        "\u{feff}{ }\r\n",
        r#"{"a":1}"#,
        r#"{"hooks":{"Stop":[]},"sandbox":{"filesystem":{"allowWrite":[ ]}},"permissions":{}}"#,
        "{\r\n\t\"permissions\": {\"allow\": [\"Bash(tenure ps)\", \"Read\"]}\n\n}",
        &format!("{{\n  \"sandbox\": {{\"enabled\": true, \"filesystem\": {{\"allowWrite\": [{state}]}}}}\n}}\n"),
    ] {
        let project = [".claude/settings.json", ".claude/settings.local.json"];
        check_round_trip(world, &project, before, &["claude"]);
        check_round_trip(world, &project, before, &["claude --sandbox --allow-reads"]);
        let one_by_one = ["claude --user", "claude --user --sandbox", "claude --user --allow-reads"];
        check_round_trip(world, &["../home/.claude/settings.json"], before, &one_by_one);
    }
}

fn toml_comes_back_byte_for_byte(world: &World) {
    for before in [
        "",
        "# Only a comment.",
        "\u{feff}model = 'x'\r\n\r\n[mcp_servers.other]\r\ncommand = 'y'\n",
        "[sandbox_workspace_write]\nnetwork_access   =   false # Never.\n",
        "[sandbox_workspace_write]\nnetwork_access = true\n",
        "# Mine.\n[sandbox_workspace_write]\n\n[mcp_servers]\n",
        "sandbox_workspace_write = { writable_roots = [] }\nmcp_servers = {}",
        "mcp_servers.a.command = 'a'\nmodel = 'x'\nmcp_servers.b.command = 'b'\n",
        "[mcp_servers.tenure]\ncommand = 'tenure'\nargs = [\n  'mcp', # Mine.\n]\nenv_vars = ['TENURE_HOME']\n",
    ] {
        write_settings(world, CONFIG, before);
        world.run("tenure init codex --sandbox").exits(0);
        // A second run parses what the first has written, and finds every setting in it.
        assert_includes(&world.run("tenure init codex --sandbox --json").json(), json!({"written": false}));
        assert!(world.read(CONFIG).contains("\"--sandbox\"") && !world.read(CONFIG).contains("false"));
        world.run("tenure init codex --undo").exits(0);
        assert_eq!(world.read(CONFIG), before);
    }
}

fn later_edits_are_kept(world: &World) {
    let before = "[sandbox_workspace_write]\r\nnetwork_access = false # Never.\r\n";
    write_settings(world, CONFIG, before);
    world.run("tenure init codex --sandbox").exits(0);
    world.write(CONFIG, format!("model = 'x'\r\n{}", world.read(CONFIG)));
    let change = world.run("tenure init codex --undo --json").exits(0).json();
    assert_includes(&change["settings"][1], json!({"added": "false", "removed": "true"}));
    assert_eq!(world.read(CONFIG), format!("model = 'x'\r\n{before}"));

    world.run("tenure init codex --sandbox").exits(0);
    world.write(CONFIG, world.read(CONFIG) + "[mcp_servers.tenure.env]\r\nMINE = 'kept'\r\n");
    world.run("tenure init codex --undo").exits(0).mentions("still has [mcp_servers.tenure]");
    assert!(["MINE = 'kept'", "--sandbox", "network_access = false"].iter().all(|it| world.read(CONFIG).contains(it)));

    let file = ".claude/settings.json";
    write_settings(world, file, r#"{"permissions": {"allow": ["Bash(tenure ps)"]}}"#);
    world.run("tenure init claude --allow-reads").exits(0);
    let mut settings = world.read_json(file);
    settings["model"] = "x".into();
    world.write(file, settings.to_string());
    world.run("tenure init claude --undo").exits(0);
    assert_eq!(world.read_json(file), json!({"model": "x", "permissions": {"allow": ["Bash(tenure ps)"]}}));
}

const PLAIN_SERVER: &str = "[mcp_servers.tenure]\ncommand = 'tenure'\nargs = ['mcp']\n";

fn a_formatter_makes_no_edit(world: &World) {
    for before in [PLAIN_SERVER, "model = 'x'\n"] {
        write_settings(world, CONFIG, before);
        world.run("tenure init codex --sandbox").exits(0);
        world.write(CONFIG, world.read(CONFIG).replace('"', "'").replace("1800", "1_800"));
        world.run("tenure init codex --undo").exits(0).is_quiet();
        assert_eq!(world.read(CONFIG), before);
    }
}

fn a_server_with_a_comment_or_without_a_key_stays(world: &World) {
    let (timeout, last) = ("tool_timeout_sec = 1800\n", "default_tools_approval_mode");
    for (old, new) in [(last, format!("# {last}")), (timeout, format!("# Mine.\n{timeout}")), (timeout, String::new())]
    {
        write_settings(world, CONFIG, "");
        world.run("tenure init codex --sandbox").exits(0);
        world.write(CONFIG, world.read(CONFIG).replace(old, &new));
        world.run("tenure init codex --undo").exits(0).mentions("still has [mcp_servers.tenure]");
        assert!(world.read(CONFIG).contains("--sandbox"), "{new}");
    }
}

fn tools_left_approved_outside_the_sandbox_get_a_warning(world: &World) {
    write_settings(world, CONFIG, PLAIN_SERVER);
    world.run("tenure init codex --sandbox --user").exits(0);
    world.run("tenure init codex --sandbox").exits(0).is_quiet();
    world.run("tenure init codex --undo").exits(0).mentions("outside the sandbox without asking");
    world.run("tenure init codex --undo --user").exits(0).is_quiet();
}

fn a_folder_that_a_variable_names_stays(world: &World) {
    world.run("mkdir mine").exits(0);
    for (client, variable) in [("codex", "CODEX_HOME"), ("claude", "CLAUDE_CONFIG_DIR")] {
        for flag in ["--sandbox", "--undo"] {
            world
                .command(format!("tenure init {client} --user {flag}"))
                .env(variable, world.path("mine"))
                .run()
                .exits(0);
        }
        assert_eq!(fs::read_dir(world.path("mine")).unwrap().count(), 0);
    }
}

fn a_hook_that_also_runs_something_else_is_the_users(world: &World) {
    let file = ".claude/settings.json";
    for start in
        ["./guard.sh && /opt/tenure", "./a;/opt/tenure", "./a; '/my tools/tenure'", "'./a'; '/my tools/tenure'"]
    {
        let hook = json!({"type": "command", "command": format!("{start} hook claude")});
        let before = json!({"hooks": {"PreToolUse": [{"matcher": "Edit", "hooks": [hook]}]}}).to_string();
        write_settings(world, file, &before);
        world.run("tenure init claude").exits(0);
        assert_eq!(world.read_json(file)["hooks"]["PreToolUse"][1]["matcher"], "Bash");
        world.run("tenure init claude --undo").exits(0);
        assert_eq!(world.read(file), before);
    }
}

fn a_setting_that_init_did_not_add_stays(world: &World) {
    world.command("tenure init codex --sandbox").env("HOME", world.path("colleague")).run().exits(0);
    let theirs = world.read(CONFIG);
    world.run("tenure init codex --undo").exits(0).mentions("still gives the sandbox the network");
    assert_eq!(world.read(CONFIG), theirs);
}

fn a_copy_of_settings_is_rare_and_private(world: &World) {
    let file = "../home/.claude/settings.json";
    let copies = || {
        let found = world.sh(r#"grep -rl hunter2 "$HOME/.local" "$TENURE_HOME""#).run().stdout;
        Vec::from_iter(found.lines().map(String::from))
    };
    write_settings(world, file, "{\n  \"key\": \"hunter2\"\n}\n");
    world.run("tenure init claude --user --sandbox").exits(0);
    assert_eq!(copies().len(), 0);
    world.run("tenure init claude --user --undo").exits(0);

    world.write(file, r#"{"key": "hunter2", "hooks": {}}"#);
    world.run("tenure init claude --user --sandbox").exits(0);
    let [copy] = &copies()[..] else { panic!("{:?}", copies()) };
    assert!(copy.contains("/.local/share/"), "a sandbox could forge {copy}");
    assert_eq!(fs::metadata(copy).unwrap().permissions().mode() & 0o777, 0o600);
    world.run("tenure init claude --user --undo").exits(0);
    assert_eq!(copies().len(), 0);
}
