//! `mcp`, spoken to as a client would.

mod sandbox;
mod sessions;
mod stack;

use std::net::TcpStream;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_task_gives_its_output_and_leaves_nothing,
        a_service_outlasts_the_server_and_is_only_its_sessions_to_stop,
        a_task_ends_when_it_is_cancelled_or_the_server_is_killed,
        a_task_cannot_signal_the_server_as_its_group,
        malformed_input_costs_only_itself,
    ]);
    sandbox::register(suite);
    sessions::register(suite);
    stack::register(suite);
}

pub(super) struct Client {
    server: Running,
    asked: u32,
    /// The `_meta` of each call.
    meta: Value,
    /// The result of `initialize`.
    greeting: Value,
}

impl Client {
    fn start(world: &World, session: &str) -> Self {
        Self::greet(world.command("tenure mcp").env("TENURE_SESSION", session).start())
    }

    pub fn greet(server: Running) -> Self {
        let mut client = Self { server, asked: 0, meta: json!({}), greeting: Value::Null };
        let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
        client.greeting = client.ask("initialize", hello)["result"].clone();
        assert_eq!(client.greeting["serverInfo"]["name"], "tenure");
        client.server.say(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
        client
    }

    fn send(&mut self, method: &str, params: Value) -> u32 {
        self.asked += 1;
        self.server.say(&json!({"jsonrpc": "2.0", "id": self.asked, "method": method, "params": params}).to_string());
        self.asked
    }

    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.answer(id)
    }

    fn answer(&mut self, id: u32) -> Value {
        loop {
            let line: Value = serde_json::from_str(&self.server.expect("")).expect("only JSON on stdout");
            if line["id"] == id {
                return line;
            }
        }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value, is_error: bool) -> Value {
        let answer = self.ask("tools/call", json!({"name": tool, "arguments": arguments, "_meta": self.meta}));
        assert_eq!(answer["result"]["isError"], is_error, "{answer}");
        answer["result"]["structuredContent"].clone()
    }
}

fn a_task_gives_its_output_and_leaves_nothing(world: &World) {
    let mut client = Client::start(world, "a");
    let command = "fixture tree double_fork; cat; seq 20000; echo wrong >&2; exit 7";
    let ran = client.call("run", json!({"name": "unit", "command": command}), true);
    world.assert_nothing_left();
    assert_includes(
        &ran,
        json!({"truncated": true, "record": {"session": "a", "outcome": "failed", "exit": {"code": 7}}}),
    );
    assert!(ran["output"].as_str().unwrap().ends_with("19999\n20000\nwrong\n"));
    assert_includes(&client.call("report", json!({}), false), json!({"verdict": "fail", "failed": [{"name": "unit"}]}));

    assert_eq!(client.call("run", json!({"name": "unit", "command": "pwd", "cwd": "/"}), false)["output"], "/\n");
    assert_eq!(client.call("report", json!({}), false)["verdict"], "pass");
    let late = client.call("run", json!({"command": "fixture idle", "timeout": "100ms"}), true);
    assert_eq!(late["record"]["outcome"], "timed_out");
}

fn a_service_outlasts_the_server_and_is_only_its_sessions_to_stop(world: &World) {
    let mut first = Client::start(world, "a");
    let broken = first.call("serve", json!({"name": "broken", "command": "echo no database; exit 1"}), true);
    assert_includes(&broken, json!({"url": null, "output": "no database\n"}));
    let web = first.call("serve", json!({"name": "web", "command": "exec fixture reveal"}), false);
    first.server.signal_group(Signal::KILL);
    first.server.finish().dies_of(Signal::KILL);
    let (id, port) = (&web["record"]["id"], &web["record"]["lease"]["port"]);

    let mut other = Client::start(world, "b");
    assert_includes(&other.call("port", json!({"port": port}), false), json!({"listeners": [{"owner": "other"}]}));
    assert_eq!(other.call("port", json!({"port": port, "release": true}), true)["error"]["kind"], "denied");
    assert_eq!(other.call("stop", json!({"name": id}), true)["error"]["kind"], "denied");
    TcpStream::connect(web["url"].as_str().unwrap().trim_start_matches("http://")).expect("the service lives");

    let mut owner = Client::start(world, "a");
    assert!(owner.call("logs", json!({"name": "web"}), false)["output"].as_str().unwrap().contains("ready"));
    assert_includes(&owner.call("stop", json!({"name": "web"}), false), json!({"records": [{"outcome": "stopped"}]}));
    world.assert_nothing_left();
}

fn a_task_ends_when_it_is_cancelled_or_the_server_is_killed(world: &World) {
    let mut client = Client::start(world, "a");
    let idle = json!({"name": "run", "arguments": {"command": "exec fixture idle"}});
    let id = client.send("tools/call", idle.clone());
    eventually("the task runs", || world.is_anything_left());
    assert_includes(&client.call("report", json!({}), false), json!({"running": [{"outcome": "running"}]}));
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
    client.server.say(&cancel.to_string());
    world.wait_until_nothing_left();

    client.send("tools/call", idle);
    eventually("the next task runs", || world.is_anything_left());
    client.server.signal(Signal::KILL);
    world.wait_until_nothing_left();
}

fn a_task_cannot_signal_the_server_as_its_group(world: &World) {
    let mut client = Client::start(world, "a");
    assert_eq!(client.call("run", json!({"command": "kill -TERM 0"}), true)["record"]["exit"]["signal"], "TERM");
}

fn malformed_input_costs_only_itself(world: &World) {
    world.run("tenure mcp").exits(0).prints("");
    let (deep, long) = ("[".repeat(100_000), format!("\"{}\"", "x".repeat(2 << 20)));
    let garbage = [
        "",
        "{",
        "null",
        "[]",
        "\0\x1b[2J",
        &deep,
        &long,
        r#"{"jsonrpc": "2.0", "id": 900, "result": {}}"#,
        r#"{"jsonrpc": "2.0", "id": 901, "method": "teleport"}"#,
        r#"{"jsonrpc": "2.0", "id": 902, "method": "initialize", "params": 3}"#,
        r#"{"jsonrpc": "2.0", "id": 903, "method": "tools/call", "params": {"name": 3}}"#,
        r#"{"jsonrpc": "2.0", "id": {}, "method": "ping"}"#,
    ];
    let mut server = world.command("tenure mcp").start();
    garbage.iter().for_each(|line| server.say(line));
    let mut client = Client::greet(server);
    garbage.iter().for_each(|line| client.server.say(line));

    assert_eq!(client.ask("tools/call", json!({"name": "teleport"}))["error"]["code"], -32602);
    for (tool, arguments) in [
        ("run", json!({})),
        ("run", json!({"command": "touch ran", "timout": "1s"})),
        ("run", json!({"command": "touch ran", "timeout": "soon"})),
        ("run", json!({"command": "touch ran", "cwd": "missing"})),
        ("run", json!({"command": "touch ran\0"})),
        ("serve", json!({"name": "../web", "command": "touch ran"})),
        ("serve", json!({"name": "web", "command": "touch ran", "ready": "log:("})),
        ("port", json!({"port": 0})),
        ("port", json!({"port": 65536})),
        ("logs", json!({"name": "web", "tail": -1})),
    ] {
        assert_eq!(client.call(tool, arguments, true)["error"]["kind"], "usage");
    }
    assert!(!world.path("ran").exists());

    // Each tool must be listed with the type that it reads its arguments into.
    let tools = client.ask("tools/list", json!({}))["result"]["tools"].as_array().unwrap().clone();
    assert_eq!(tools.len(), 10);
    for tool in tools {
        let refusal = client.call(tool["name"].as_str().unwrap(), json!({"?": 1}), true);
        let mut read: Vec<_> = refusal["error"]["message"].as_str().unwrap().split('`').skip(3).step_by(2).collect();
        read.sort_unstable();
        assert_eq!(read, tool["inputSchema"]["properties"].as_object().unwrap().keys().collect::<Vec<_>>());
    }
}
