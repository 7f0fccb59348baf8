//! `init`: editing a client's settings.

mod opt_in;
mod plugins;
mod undo;

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        hooks_are_added_once_and_can_be_undone,
        every_other_byte_is_kept,
        a_byte_order_mark_is_read_and_kept,
        settings_that_cannot_be_read_are_untouched,
        a_link_and_a_mode_are_kept,
        a_missing_tenure_blocks_no_client,
        a_hook_whose_program_has_gone_is_replaced,
        a_tenure_that_is_on_the_path_for_one_command_gets_a_warning,
        a_hook_for_other_tools_is_no_guard,
        hooks_that_are_turned_off_get_a_warning,
    ]);
    opt_in::register(suite);
    plugins::register(suite);
    undo::register(suite);
}

const FILES: [(&str, &str); 3] =
    [("claude", ".claude/settings.json"), ("codex", ".codex/hooks.json"), ("gemini", ".gemini/settings.json")];

fn write_settings(world: &World, file: &str, text: impl AsRef<[u8]>) {
    world.command("mkdir -p").arg(world.path(file).parent().unwrap()).run().exits(0);
    world.write(file, text);
}

fn hooks_are_added_once_and_can_be_undone(world: &World) {
    for (client, file) in FILES {
        let shown = world.run(format!("tenure init {client} --dry-run"));
        assert!(shown.exits(0).stdout.contains(&format!("tenure hook {client}")) && !world.path(file).exists());
        for (flag, file) in [("", file.into()), ("--user", format!("../home/{file}"))] {
            world.run(format!("tenure init {client} {flag}")).exits(0);
            let first = world.read(&file);
            assert_includes(&world.read_json(&file), json!({"hooks": {"SessionStart": [{"hooks": [{}]}]}}));
            let again = world.run(format!("tenure init {client} {flag} --json")).exits(0).json();
            assert_includes(&again, json!({"added": [], "written": false}));
            assert_eq!(world.read(&file), first);
            world.run(format!("tenure init {client} {flag} --undo")).exits(0);
            assert!(!world.path(&file).exists());
        }
    }
    world.run("tenure init emacs").exits(125).mentions("claude, codex or gemini");
}

fn every_other_byte_is_kept(world: &World) {
    let file = ".gemini/settings.json";
    let before = r#"{
    // Mine.
    "zebra": 1.50,
    "hooks": {
        "BeforeTool": [
            { "matcher": "run_shell_command", "hooks": [{ "type": "command", "command": "my hook gemini" }] }
        ],
        "Novel": []
    },
    "big": 123456789012345678901234567890
}
"#;
    write_settings(world, file, before);
    world.run("tenure init gemini").exits(0);
    let after = world.read(file);
    assert!(before.lines().all(|line| after.contains(line)), "{after}");
    assert_eq!(after.matches("tenure hook gemini").count(), 5);
    world.run("tenure init gemini --undo").exits(0);
    assert_eq!(world.read(file), before);
}

fn a_byte_order_mark_is_read_and_kept(world: &World) {
    for (client, file) in FILES {
        let before = "\u{feff}{\r\n  \"mine\": 1\r\n}\r\n";
        write_settings(world, file, before);
        world.run(format!("tenure init {client}")).exits(0);
        let after: Value = serde_json::from_str(world.read(file).strip_prefix('\u{feff}').unwrap()).unwrap();
        assert_includes(&after, json!({"mine": 1, "hooks": {"SessionStart": [{}]}}));
        world.run(format!("tenure init {client} --undo")).exits(0);
        assert_eq!(world.read(file), before);
    }
}

fn settings_that_cannot_be_read_are_untouched(world: &World) {
    let file = ".claude/settings.json";
    let deep = "[".repeat(100_000);
    for (text, why) in [
        (&b"{\"model\": \n oops"[..], "line 2"),
        (b"{\"a\": 1,}", "not valid JSON"),
        (b"// Claude Code ignores a file with this.\n{}", "Comments"),
        (b"[]", "not a JSON object"),
        (b"{\"hooks\": []}", "\"hooks\" is not an object"),
        (b"{\"hooks\": {\"Stop\": 1}}", "\"Stop\" is not an array"),
        (b"{\"hooks\": {}, \"hooks\": {}}", "twice"),
        (b"{\"a\": \"\xff\"}", "UTF-8"),
        (deep.as_bytes(), "not valid JSON"),
    ] {
        write_settings(world, file, text);
        world.run("tenure init claude").exits(125).mentions(file).mentions(why);
        assert_eq!(fs::read(world.path(file)).unwrap(), text);
    }
}

fn a_link_and_a_mode_are_kept(world: &World) {
    write_settings(world, ".claude/real.json", "{\"env\": {\"KEY\": \"secret\"}}");
    fs::set_permissions(world.path(".claude/real.json"), Permissions::from_mode(0o640)).unwrap();
    symlink("real.json", world.path(".claude/settings.json")).unwrap();
    world.run("tenure init claude").exits(0);
    assert!(world.path(".claude/settings.json").is_symlink());
    assert_includes(&world.read_json(".claude/real.json"), json!({"env": {"KEY": "secret"}, "hooks": {}}));
    assert_eq!(fs::metadata(world.path(".claude/real.json")).unwrap().permissions().mode() & 0o777, 0o640);
}

fn a_missing_tenure_blocks_no_client(world: &World) {
    let change = world.run("tenure init gemini --json").exits(0).json();
    world.sh(format!("PATH=/none; {}", text(&change["added"][0]["command"]))).run().exits(0).prints("");
}

fn a_hook_whose_program_has_gone_is_replaced(world: &World) {
    world
        .sh("mkdir 'old place'; cp \"$(command -v tenure)\" 'old place'; PATH=/none 'old place/tenure' init claude")
        .run()
        .exits(0);
    assert_includes(&world.run("tenure init claude --json").json(), json!({"written": false}));
    fs::remove_file(world.path("old place/tenure")).unwrap();
    world.run("tenure init claude").exits(0);
    let settings = world.read(".claude/settings.json");
    assert!(!settings.contains("old place") && settings.matches("\"tenure hook claude").count() == 7, "{settings}");
}

fn a_tenure_that_is_on_the_path_for_one_command_gets_a_warning(world: &World) {
    for folder in ["_npx/0a/node_modules/.bin", "uv/archive-v0/0a/bin"] {
        world.sh(format!("mkdir -p {folder}; ln -s \"$(command -v tenure)\" {folder}")).run().exits(0);
        let init = |rest: &str| world.sh(format!("PATH=\"$PWD/{folder}{rest}\"; tenure init claude")).run();
        init("").exits(0).mentions("only for this command");
        init(":$PATH").exits(0).is_quiet();
    }
}

fn a_hook_for_other_tools_is_no_guard(world: &World) {
    let file = ".claude/settings.json";
    for (matcher, groups) in [("mcp__.*", 2), ("BashOutput", 2), ("Edit|Bash", 1), (".*", 1), ("*", 1)] {
        let group = json!({"matcher": matcher, "hooks": [{"type": "command", "command": "tenure hook claude"}]});
        write_settings(world, file, json!({"hooks": {"PreToolUse": [group]}}).to_string());
        world.run("tenure init claude").exits(0);
        assert_eq!(world.read_json(file)["hooks"]["PreToolUse"].as_array().unwrap().len(), groups, "{matcher}");
    }
}

fn hooks_that_are_turned_off_get_a_warning(world: &World) {
    for (client, file, setting) in [
        ("claude", ".claude/settings.json", r#"{"disableAllHooks": OFF}"#),
        ("codex", ".codex/config.toml", "[features]\nhooks = ON\n"),
        ("gemini", ".gemini/settings.json", "// Mine.\n{\"hooksConfig\": {\"enabled\": ON}}"),
    ] {
        let init = format!("tenure init {client} --json");
        world.run(&init).exits(0).is_quiet();
        write_settings(world, &format!("../home/{file}"), setting.replace("OFF", "true").replace("ON", "false"));
        let change = world.run(&init).exits(0).mentions("turned off").json();
        assert!(text(&change["warnings"][0]).contains(&format!("home/{file}")), "{change}");
        write_settings(world, file, setting.replace("OFF", "false").replace("ON", "true"));
        world.run(&init).exits(0).is_quiet();
    }
}
