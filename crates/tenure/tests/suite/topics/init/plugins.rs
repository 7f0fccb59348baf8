//! The plugins for Claude Code and OpenCode. `scripts/check-clients` has the real clients load them.

use std::fs;

use super::write_settings;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        claudes_plugin_has_the_hooks_of_init,
        its_server_only_reads_unless_the_user_has_opted_in,
        opencodes_plugin_is_written_once_and_can_be_undone,
    ]);
    suite.add(tests![opencodes_plugin_blocks_nothing_that_it_does_not_understand].needs(Need::Program("node")));
}

const SCRIPT: &str = ".opencode/plugins/tenure.js";

fn of_plugin(file: &str) -> String {
    fs::read_to_string(checkout().join("packaging/claude-plugin").join(file)).unwrap()
}

fn claudes_plugin_has_the_hooks_of_init(world: &World) {
    world.run("tenure init claude").exits(0);
    let hooks = of_plugin("hooks/hooks.json").replace("{ tenure", "tenure").replace("true; }", "true");
    assert_eq!(serde_json::from_str::<Value>(&hooks).unwrap(), world.read_json(".claude/settings.json"));
    // Claude Code updates a plugin only when this changes.
    let manifest: Value = serde_json::from_str(&of_plugin(".claude-plugin/plugin.json")).unwrap();
    assert_eq!(manifest["version"], env!("CARGO_PKG_VERSION"));
}

fn its_server_only_reads_unless_the_user_has_opted_in(world: &World) {
    world.write("mcp.sh", of_plugin("mcp.sh"));
    let client =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}});
    for option in ["true", "false", "", "${user_config.run_commands}"] {
        let mut server = world.command("sh mcp.sh").arg(option).start();
        server.say(&json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": client}).to_string());
        server.expect("{");
        server.say(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
        server.say(r#"{"jsonrpc": "2.0", "id": 2, "method": "tools/list"}"#);
        let tools = server.expect("{");
        assert!(tools.contains(r#""name":"report""#), "{tools}");
        assert_eq!(tools.contains(r#""name":"run""#), option == "true", "{option}");
        server.signal(Signal::KILL);
        server.finish().dies_of(Signal::KILL);
    }
}

fn opencodes_plugin_is_written_once_and_can_be_undone(world: &World) {
    for (flag, file) in [("", SCRIPT), ("--user", "../home/.config/opencode/plugins/tenure.js")] {
        let init = |more: &str| world.run(format!("tenure init opencode {flag} {more} --json")).exits(0).json();
        assert!(init("--dry-run")["added"][0]["command"] == "tenure hook opencode" && !world.path(file).exists());
        assert_eq!([&init("")["written"], &init("")["written"]], [true, false]);
        let script = world.read(file);
        world.write(file, format!("{script}// An earlier release had this line.\n"));
        assert!(
            text(&init("--undo")["warnings"][0]).contains("was left") && world.read(file).contains("earlier release")
        );
        init("");
        assert_eq!(world.read(file), script);
        init("--undo");
        assert!(!world.path(file).parent().unwrap().exists());
    }
    write_settings(world, SCRIPT, "// Mine.");
    world.run("tenure init opencode").exits(125).mentions("did not write");
    world.run("tenure init opencode --undo").exits(0);
    assert_eq!(world.read(SCRIPT), "// Mine.");
}

fn opencodes_plugin_blocks_nothing_that_it_does_not_understand(world: &World) {
    world.run("tenure init opencode").exits(0);
    let calls = r#"
        const hooks = await Tenure({ directory: process.cwd() });
        const call = { tool: "bash", sessionID: "one" };
        for (const hook of Object.values(hooks)) {
            for (const input of [undefined, {}, { tool: "bash" }, { event: { type: "session.idle" } }, call]) {
                for (const output of [undefined, {}, { args: { command: 5, workdir: 5 } }]) await hook(input, output);
            }
        }
        const kill = hooks["tool.execute.before"](call, { args: { command: "kill -9 -1" } });
        console.log(await kill.then(() => "let through", () => "denied"));"#;
    let script = world.read(SCRIPT) + calls;
    world.write("present.mjs", &script);
    world.write("missing.mjs", script.replace(r#"PROGRAM = "tenure""#, r#"PROGRAM = "./missing""#));
    world.run("node present.mjs").exits(0).prints("denied\n");
    world.run("node missing.mjs").exits(0).prints("let through\n");
    world.wait_until_nothing_left();
}
