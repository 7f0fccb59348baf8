//! `init CLIENT --sandbox` and `--allow-reads`: what they add, what they say, and what they refuse.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::write_settings;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        claudes_sandbox_gets_the_state_folder_and_nothing_else,
        a_state_folder_that_would_open_more_is_refused,
        codex_gets_the_server_and_the_network_and_nothing_else,
        a_server_that_codex_has_already_is_confined,
        a_sandbox_that_is_off_or_open_gets_a_warning,
        a_tenure_that_the_sandbox_could_replace_gets_a_warning,
        a_state_folder_that_codexs_sandbox_can_write_gets_a_warning,
        one_file_that_cannot_be_read_stops_all,
        other_clients_are_refused,
        only_exact_lines_that_read_are_allowed,
    ]);
    suite.add(tests![one_file_that_cannot_be_written_stops_all].by(User::Ordinary));
}

const LOCAL: &str = ".claude/settings.local.json";
const CONFIG: &str = ".codex/config.toml";

fn claudes_sandbox_gets_the_state_folder_and_nothing_else(world: &World) {
    let state = fs::canonicalize(world.path("")).unwrap().join("new state");
    let init = |flags: &str| world.command(format!("tenure init claude {flags}")).env("TENURE_HOME", &state).run();
    let shown = init("--sandbox --dry-run").exits(0).stdout.clone();
    for words in
        ["allowWrite", "stop any of your workloads", "forge records", "signalled", "edited sources", "git status"]
    {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    assert!(!state.exists() && !world.path(".claude").exists() && !world.path("../home/.local").exists());

    let change = init("--sandbox --json").exits(0).json();
    assert_includes(&change, json!({"written": true, "settings": [{"key": "sandbox.filesystem.allowWrite"}]}));
    assert!(state.is_dir());
    let sandbox = json!({"filesystem": {"allowWrite": [state]}});
    assert_eq!(world.read_json(LOCAL), json!({"sandbox": sandbox}));
    assert_eq!(Vec::from_iter(world.read_json(".claude/settings.json").as_object().unwrap().keys()), ["hooks"]);
    assert_includes(&init("--sandbox --json").json(), json!({"written": false, "allows": change["allows"]}));

    init("--sandbox --user").exits(0);
    let user = world.read_json("../home/.claude/settings.json");
    assert!(user["sandbox"] == sandbox && user["hooks"].is_object(), "{user}");
    init("--undo").exits(0).mentions("home/.claude/settings.json still lets the sandbox write");
    init("--undo --user").exits(0).is_quiet();
    assert!(!world.path(".claude").exists() && !world.path("../home/.claude").exists());
}

fn a_state_folder_that_would_open_more_is_refused(world: &World) {
    for (state, why) in [("../home", "holds"), ("", "holds"), ("../home/.local", "holds"), ("a*", "pattern")] {
        let init = world.command("tenure init claude --sandbox").env("TENURE_HOME", world.path(state));
        init.run().exits(125).mentions(why);
        assert!(!world.path(".claude").exists());
    }
}

fn codex_gets_the_server_and_the_network_and_nothing_else(world: &World) {
    let shown = world.run("tenure init codex --sandbox --dry-run").exits(0).stdout.clone();
    for words in ["no server at all", "Every sandboxed command gets the network", "same policy", "read-only"] {
        assert!(shown.contains(words), "{words}: {shown}");
    }
    assert!(!world.path(".codex").exists());
    world.run("tenure init codex --sandbox").exits(0).is_quiet();
    let expected = r#"[mcp_servers.tenure]
command = "tenure"
args = ["mcp", "--sandbox"]
env_vars = ["TENURE_HOME", "TENURE_SESSION", "TENURE_RECORD_ARGUMENTS"]
tool_timeout_sec = 1800
default_tools_approval_mode = "approve"

[sandbox_workspace_write]
network_access = true
"#;
    assert_eq!(world.read(CONFIG), expected);
    assert_includes(&world.run("tenure init codex --sandbox --json").json(), json!({"written": false}));
    world.run("tenure init codex --undo").exits(0).is_quiet();
    assert!(!world.path(".codex").exists());
}

fn a_server_that_codex_has_already_is_confined(world: &World) {
    let server = "[mcp_servers.tenure]\ncommand = 'npx'\ndefault_tools_approval_mode = 'prompt'\n";
    write_settings(world, CONFIG, format!("{server}args = ['tenure', 'mcp']\n"));
    world.run("tenure init codex --sandbox --user").exits(0).mentions("run outside the sandbox");
    world.run("tenure init codex --sandbox").exits(0).is_quiet();
    assert!(world.read(CONFIG).starts_with(&format!("{server}args = ['tenure', 'mcp', \"--sandbox\"]\n")));

    // Here the flag would go to the shell, and the tools would run unasked outside the sandbox.
    let wrapped = "[mcp_servers.tenure]\ncommand = 'sh'\nargs = ['-c', 'tenure mcp']\n";
    world.write(CONFIG, wrapped);
    world.run("tenure init codex --sandbox").exits(125).mentions("args");
    assert_eq!(world.read(CONFIG), wrapped);
}

fn a_sandbox_that_is_off_or_open_gets_a_warning(world: &World) {
    let init = |client: &str| world.run(format!("tenure init {client} --sandbox"));
    init("claude").exits(0).mentions("not enabled");
    write_settings(world, "../home/.claude/settings.json", r#"{"sandbox": {"enabled": true}}"#);
    init("claude").exits(0).is_quiet();
    world.write(LOCAL, r#"{"sandbox": {"enabled": false, "excludedCommands": ["tenure *"]}}"#);
    init("claude").exits(0).mentions("not enabled").mentions("excludedCommands");
    assert_eq!(world.read_json(LOCAL)["sandbox"]["enabled"], false);

    for (line, words) in [
        ("sandbox_mode = 'danger-full-access'", "turned off"),
        ("sandbox_mode = 'read-only'", "no server"),
        ("default_permissions = 'mine'", "profile"),
    ] {
        write_settings(world, CONFIG, line);
        init("codex").exits(0).mentions(words);
        assert!(world.read(CONFIG).starts_with(line));
    }
}

fn a_tenure_that_the_sandbox_could_replace_gets_a_warning(world: &World) {
    for (client, folder) in [("codex", r#""$PWD/.venv""#), ("claude", r#""$TMPDIR/bin""#)] {
        let link = format!("mkdir {folder}; ln -s \"$(command -v tenure)\" {folder}; PATH={folder}:$PATH");
        world.sh(format!("{link}; tenure init {client} --sandbox")).run().exits(0).mentions("install Tenure elsewhere");
    }
}

fn a_state_folder_that_codexs_sandbox_can_write_gets_a_warning(world: &World) {
    for state in ["state", "../tmp/state"] {
        let init = world.command("tenure init codex --sandbox --dry-run").env("TENURE_HOME", world.path(state)).run();
        assert!(!init.exits(0).mentions("set TENURE_HOME").stdout.contains("read-only"), "{}", init.stdout);
    }
}

fn one_file_that_cannot_be_read_stops_all(world: &World) {
    let deep = format!("a = {}", "[".repeat(100_000));
    for (client, file, text, why) in [
        ("claude", LOCAL, &b"{\"a\": 1,}"[..], "not valid JSON"),
        ("claude", LOCAL, b"{\"sandbox\": true}", "\"sandbox\" is not an object"),
        ("claude", LOCAL, b"{\"sandbox\": {\"filesystem\": {\"allowWrite\": \"/\"}}}", "not an array"),
        ("claude", LOCAL, b"{\"sandbox\": {}, \"sandbox\": {}}", "twice"),
        ("codex", CONFIG, b"a = 1\nkey = hunter2\n", "line 2"),
        ("codex", CONFIG, b"mcp_servers = []", "not a table"),
        ("codex", CONFIG, b"[sandbox_workspace_write]\nnetwork_access = 'no'", "not a boolean"),
        ("codex", CONFIG, b"\xff\xfea\0", "UTF-8"),
        ("codex", CONFIG, deep.as_bytes(), "not valid TOML"),
    ] {
        write_settings(world, file, text);
        let refused = world.run(format!("tenure init {client} --sandbox"));
        assert!(!refused.exits(125).mentions(file).mentions(why).stderr.contains("hunter2"));
        assert_eq!(fs::read_dir(world.path(&format!(".{client}"))).unwrap().count(), 1);
        // The hooks alone have no need of that file.
        world.run(format!("tenure init {client}")).exits(0);
        world.run(format!("tenure init {client} --undo")).exits(0);
        assert_eq!(fs::read(world.path(file)).unwrap(), text);
    }
}

fn one_file_that_cannot_be_written_stops_all(world: &World) {
    write_settings(world, CONFIG, "");
    fs::set_permissions(world.path(CONFIG), Permissions::from_mode(0o444)).unwrap();
    world.run("tenure init codex --sandbox").exits(125).mentions(CONFIG);
    fs::remove_file(world.path(CONFIG)).unwrap();
    // Without its note, `--undo` would leave the network on.
    world.command("tenure init codex --sandbox").env("HOME", "/dev/null").run().exits(125).mentions("--undo");
    assert_eq!(fs::read_dir(world.path(".codex")).unwrap().count(), 0);
}

fn other_clients_are_refused(world: &World) {
    for line in ["gemini --sandbox", "opencode --sandbox", "codex --allow-reads", "gemini --allow-reads"] {
        world.run(format!("tenure init {line}")).exits(125).mentions("is for claude");
    }
    assert_eq!(fs::read_dir(world.path("")).unwrap().count(), 0);
}

fn only_exact_lines_that_read_are_allowed(world: &World) {
    assert!(world.run("tenure init claude").exits(0).stdout.contains("--allow-reads"));
    assert!(!world.read(".claude/settings.json").contains("permissions"));
    world.run("tenure init claude --allow-reads").exits(0);
    let settings = world.read_json(".claude/settings.json");
    let rules = settings["permissions"]["allow"].as_array().unwrap();
    assert!(rules.contains(&json!("Bash(tenure ps)")));
    for rule in rules {
        let line = text(rule).strip_prefix("Bash(").unwrap().strip_suffix(')').unwrap();
        assert!(!line.contains(['*', ':']), "{line}");
        // With no records, `report` has nothing to go by.
        world.run(line).exits(if line.contains("report") { 2 } else { 0 });
    }
    assert!(world.history().is_empty());
}
