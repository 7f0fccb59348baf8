//! The help of every verb, the shape of all JSON, the MCP tools and the hooks' answers, held to `tests/snapshots`.
//!
//! All are promised for good: a snapshot may gain a flag or a field, and must lose none. `docs/record.schema.json`
//! has the fields of a record that need another system or a container.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::{env, fs};

use super::mcp::Client;
use crate::support::*;

const UPDATE: &str = "TENURE_TEST_UPDATE=1 cargo test -p tenure --test suite snapshots";
/// These need systemd. A unit test beside their types holds their fields.
const ELSEWHERE: [&str; 2] = ["tenure slices list", "tenure slices kill"];

pub fn register(suite: &mut Suite) {
    suite.add(tests![help_is_unchanged, mcp_is_unchanged, hook_answers_are_unchanged].needs(Need::Checkout));
    suite.add(tests![json_is_unchanged].needs(Need::Checkout).needs(Need::Program("git")));
}

fn stored(name: &str) -> String {
    fs::read_to_string(checkout().join("crates/tenure/tests/snapshots").join(name)).unwrap_or_default()
}

fn hold_to(name: &str, now: &str) {
    if env::var_os("TENURE_TEST_UPDATE").is_some() {
        return fs::write(checkout().join("crates/tenure/tests/snapshots").join(name), now).unwrap();
    }
    let before = stored(name);
    let only_in = |one: &str, other: &str, sign: char| {
        let lines = one.lines().filter(|line| !other.lines().any(|known| known == *line));
        lines.map(|line| format!("{sign} {line}\n")).collect::<String>()
    };
    let (lost, gained) = (only_in(&before, now, '-'), only_in(now, &before, '+'));
    assert!(before == now, "{name} has changed:\n{lost}{gained}If that is meant, run: {UPDATE}");
}

/// The help of `verb` and of each verb under it.
fn helps(world: &World, verb: &str) -> Vec<(String, String)> {
    let help = world.run(format!("{verb} --help")).exits(0).is_quiet().stdout.clone();
    // Before the options, only a verb is a word in lower case that is indented by two spaces.
    let listed = help.lines().take_while(|line| *line != "Options:").filter_map(|line| line.strip_prefix("  "));
    let words = listed.filter_map(|line| line.split(' ').next());
    let names = words.filter(|word| word.starts_with(|c: char| c.is_ascii_lowercase()) && *word != "help");
    let under: Vec<_> = names.flat_map(|name| helps(world, &format!("{verb} {name}"))).collect();
    [vec![(verb.to_owned(), help)], under].concat()
}

fn help_is_unchanged(world: &World) {
    let pages: Vec<_> = helps(world, "tenure").iter().map(|(verb, help)| format!("$ {verb} --help\n{help}")).collect();
    hold_to("help.txt", &pages.join("\n"));
}

/// The types that were seen at each path of each output. All records share the paths under `record`.
#[derive(Default)]
struct Shapes(BTreeMap<String, BTreeSet<&'static str>>);

impl Shapes {
    fn note(&mut self, path: &str, value: &Value) {
        let kind = match value {
            Value::Null => None,
            Value::Bool(_) => Some("boolean"),
            Value::Number(_) => Some("number"),
            Value::String(_) => Some("string"),
            Value::Array(items) => {
                items.iter().for_each(|item| self.note(&format!("{path}[]"), item));
                Some("array")
            }
            Value::Object(fields) => {
                let is_record = fields.contains_key("schema");
                let path = if is_record { "record " } else { path };
                fields.iter().for_each(|(name, field)| self.note(&format!("{path}.{name}"), field));
                Some(if is_record { "record" } else { "object" })
            }
        };
        self.0.entry(path.into()).or_default().extend(kind);
    }

    fn of(&mut self, world: &World, verb: &str, rest: &str) -> Value {
        let json = world.run(format!("tenure {verb} --json {rest}")).json();
        self.note(&format!("tenure {verb} "), &json);
        json
    }

    /// What is null depends on the machine, so such a field keeps the type that it has in `known`.
    fn text(&self, known: &str) -> String {
        let line = |(path, kinds): (&String, &BTreeSet<&str>)| {
            let start = format!("{}: ", path.trim_end());
            let kinds = match Vec::from_iter(kinds.iter().copied())[..] {
                [] => known.lines().find_map(|line| line.strip_prefix(&start)).unwrap_or("null").into(),
                ref kinds => kinds.join(" or "),
            };
            format!("{start}{kinds}\n")
        };
        self.0.iter().map(line).collect()
    }
}

fn json_is_unchanged(world: &World) {
    let mut shapes = Shapes::default();
    world.sh(format!("git init -q && {COMMIT} --allow-empty")).run().exits(0);
    for part in [of_the_machine, of_services, of_events_and_errors, of_tasks] {
        part(world, &mut shapes);
    }
    for (verb, _) in helps(world, "tenure").iter().filter(|(_, help)| help.contains("--json  ")) {
        assert!(shapes.0.contains_key(&format!("{verb} ")) || ELSEWHERE.contains(&&verb[..]), "no sample of {verb}");
    }
    hold_to("json.txt", &shapes.text(&stored("json.txt")));
}

fn of_the_machine(world: &World, shapes: &mut Shapes) {
    // With no record yet, nothing is sent.
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    shapes.of(world, "export", &format!("--endpoint http://{}", collector.local_addr().unwrap()));
    shapes.of(world, "report", "");
    shapes.of(world, "doctor", "");
    shapes.of(world, "slices install", "--print");
    world.write("launch.sh", "systemd-run --user --scope make\n");
    shapes.of(world, "audit", "launch.sh");
    world.write("Procfile", "web: fixture site");
    shapes.of(world, "init", "--dry-run");
    shapes.of(world, "init", "claude");
    shapes.of(world, "init", "claude --sandbox");
    shapes.of(world, "init", "claude --undo");
    shapes.of(world, "shim install", "true --slice no_such_slice --slot one");
    world.sh(r#""$HOME/.local/share/tenure/shims/true""#).run().exits(0);
    shapes.of(world, "shim list", "");
    shapes.of(world, "shim remove", "true");
}

fn of_services(world: &World, shapes: &mut Shapes) {
    world.write("tenure.toml", "[services.api]\ncommand = ['fixture', 'site']\n");
    for verb in ["up", "restart", "down"] {
        shapes.of(world, verb, "");
    }
    shapes.of(world, "serve", "web -- fixture site marked");
    for (verb, rest) in [("restart", "web"), ("renew", "web --ttl 1h"), ("url", "web"), ("probe", "web")] {
        shapes.of(world, verb, rest);
    }
    let port = shapes.of(world, "show", "web")["lease"]["port"].to_string();
    shapes.of(world, "port", &port);
    shapes.of(world, "logs", "web");
    for verb in ["logs", "env", "ps", "top"] {
        shapes.of(world, verb, "");
    }
    world.run("tenure with web -- true").exits(0);
    world.run("tenure with web -- tenure restart web").exits(1);
    shapes.of(world, "stop", "web");
    shapes.of(world, "stop", "web api");
    for line in world.run("tenure logs web api --follow --json").exits(0).stdout.lines() {
        shapes.note("tenure logs --follow ", &serde_json::from_str(line).unwrap());
    }
}

fn of_events_and_errors(world: &World, shapes: &mut Shapes) {
    world.run("tenure run --events events -- true").exits(0);
    world.run("tenure run --events events --timeout soon -- true").exits(125);
    for line in world.read("events").lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        shapes.note(&format!("--events {} ", text(&event["event"])), &event);
    }
    let refused = world.run("tenure show nothing --json");
    shapes.note("--json, on stderr ", &serde_json::from_str(&refused.exits(1).stderr).unwrap());
}

fn of_tasks(world: &World, shapes: &mut Shapes) {
    let options = "--name unit --label key=value --slot one --backend subreaper --best-effort --memory 4G --pids 999";
    world
        .command(format!("tenure run {options} --cpus 1 --record full.json --"))
        .sh("tenure serve db --backend subreaper --ready none -- fixture idle; sleep $FOREVER & kill $$")
        .env("TRACEPARENT", "00-5ca1ab1e5ca1ab1e5ca1ab1e5ca1ab1e-00000000000000c1-01")
        .run()
        .dies_of(Signal::TERM);
    shapes.note("--record ", &world.read_json("full.json"));
    let long = world.command("tenure run --record /dev/stdout -- true").arg("x".repeat(5000)).run();
    shapes.note("--record ", &long.json());
    world.command("tenure run -- true secret").env("TENURE_RECORD_ARGUMENTS", "0").run().exits(0);
    let event = json!({
        "hook_event_name": "PostToolUse", "tool_name": "Bash", "tool_input": {"command": "make"}, "tool_response": {},
    });
    world.write("event", event.to_string());
    world.sh("tenure hook claude <event").run().exits(0).is_quiet();

    let mut lost = world.command("tenure run -- fixture idle").start();
    let keeper = lost.ready().parent();
    kill_pair(&keeper, &lost.process);
    shapes.of(world, "sweep", "");
    let mut running = world.command("tenure session run -- fixture idle").start();
    running.ready();
    shapes.of(world, "wait", "unit");
    for verb in ["history", "report", "session list", "session end"] {
        shapes.of(world, verb, "");
    }
    world.wait_until_nothing_left();
}

fn mcp_is_unchanged(world: &World) {
    let start =
        |read_only: &str| Client::greet(world.command("tenure mcp").env("TENURE_MCP_READ_ONLY", read_only).start());
    let mut client = start("0");
    let catalogues = catalogue("tool", &mut client) + &catalogue("read-only tool", &mut start("1"));

    let services = "services.api = { command = 'exec fixture app', sources = 'code' }\nservices.bad.command = 'false'";
    world.write("tenure.toml", services);
    world.write("code", "one");
    let mut shapes = Shapes::default();
    let mut call = |tool: &str, arguments: Value, is_error: bool| {
        let result = client.call(tool, arguments, is_error);
        shapes.note(&format!("result of {tool} "), &result);
        result
    };
    call("run", json!({"command": "true"}), false);
    call("run", json!({}), true);
    let web = call("serve", json!({"name": "web", "command": "exec fixture app"}), false);
    call("serve", json!({"name": "broken", "command": "false"}), true);
    call("port", json!({"port": web["record"]["lease"]["port"]}), false);
    for (name, is_error) in [("api", false), ("bad", true)] {
        call("up", json!({"names": [name]}), is_error);
        call("restart", json!({"name": name}), is_error);
    }
    world.write("code", "two");
    call("with", json!({"services": ["api"], "command": "true"}), false);
    call("ps", json!({}), false);
    call("logs", json!({"name": "web"}), false);
    call("report", json!({}), false);
    for name in ["web", "api"] {
        call("stop", json!({"name": name}), false);
    }
    // `json.txt` has the records.
    shapes.0.retain(|path, _| !path.starts_with("record "));
    hold_to("mcp.txt", &(catalogues + &shapes.text(&stored("mcp.txt"))));
}

/// A line for each tool and each of its arguments. Descriptions are left out, since they may change.
fn catalogue(prefix: &str, client: &mut Client) -> String {
    let mut lines = String::new();
    for tool in client.ask("tools/list", json!({}))["result"]["tools"].as_array().unwrap() {
        let (name, schema) = (text(&tool["name"]), &tool["inputSchema"]);
        lines += &format!("{prefix} {name}: requires {}, hints {}\n", schema["required"], tool["annotations"]);
        for (argument, described) in schema["properties"].as_object().unwrap() {
            let mut kind = described.clone();
            kind.as_object_mut().unwrap().remove("description");
            lines += &format!("{prefix} {name} .{argument}: {kind}\n");
        }
    }
    lines
}

fn hook_answers_are_unchanged(world: &World) {
    let usual = ["SessionStart", "SubagentStart", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"];
    let of_gemini = ["SessionStart", "BeforeTool", "AfterTool", "AfterAgent", "SessionEnd"];
    let of_cursor = ["sessionStart", "subagentStart", "preToolUse", "postToolUse", "stop", "sessionEnd"];
    let clients = [
        ("claude", "tenure hook claude", &usual[..], json!({"tool_name": "Bash"})),
        ("codex", "tenure hook codex", &usual, json!({"tool_name": "Bash"})),
        ("gemini", "tenure hook gemini", &of_gemini, json!({"tool_name": "run_shell_command"})),
        ("opencode", "tenure hook opencode", &usual, json!({"tool_name": "bash"})),
        ("copilot", "COPILOT_PROJECT_DIR=. tenure hook claude", &usual, json!({"tool_name": "Bash", "timestamp": 1})),
        ("cursor", "tenure hook claude", &of_cursor, json!({"tool_name": "Shell", "cursor_version": "3"})),
    ];
    // Only sentences have spaces, and they may change.
    let sentences = regex_lite::Regex::new(r#""(\\.|[^"\\])* (\\.|[^"\\])*""#).unwrap();
    let mut answers = String::new();
    for (client, hook, names, mut event) in clients {
        // The failure is news for the stop, and the line is denied. Nothing runs that line.
        world.run(format!("tenure run --session {client} -- false")).exits(1);
        event["tool_input"] = json!({"command": "fuser -k $UNKNOWN/tcp"});
        for name in names {
            event["hook_event_name"] = json!(name);
            world.write("event", event.to_string());
            let answer = world.sh(format!("{hook} <event")).env("TENURE_SESSION", client).run();
            let shown = sentences.replace_all(answer.exits(0).is_quiet().stdout.trim(), "TEXT");
            answers += &format!("{client} {name}: {}\n", if shown.is_empty() { "nothing" } else { &shown });
        }
    }
    hold_to("hooks.txt", &answers);
}
