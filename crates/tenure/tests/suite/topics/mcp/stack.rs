//! The tools for a project's services, the size of results, progress, and the server that only reads.

use super::Client;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![a_read_only_server_runs_no_git].needs(Need::Program("git")));
    suite.add(tests![
        a_day_with_a_projects_services,
        a_stack_that_fails_says_why_and_runs_no_test,
        a_test_whose_server_is_replaced_does_not_pass,
        a_refused_test_takes_the_place_of_an_earlier_pass,
        a_cancelled_test_never_starts,
        a_long_call_sends_progress,
        a_result_has_a_cap_and_keeps_its_verdict,
        a_read_only_server_starts_and_stops_nothing,
    ]);
}

const WEB: &str = "[services.web]\ncommand = ['fixture', 'app']\nsources = ['code']\n";

fn fetch() -> Value {
    json!({"services": ["web"], "command": "fixture fetch web", "name": "e2e", "cwd": "shop"})
}

fn a_day_with_a_projects_services(world: &World) {
    world.run("mkdir shop").exits(0);
    world.write("shop/tenure.toml", WEB);
    world.write("shop/code", "one");
    let mut client = Client::start(world, "a");
    assert_eq!(client.call("ps", json!({}), false)["answer"], "nothing is running");
    assert_eq!(client.call("up", json!({}), true)["error"]["kind"], "usage");
    let up = client.call("up", json!({"cwd": "shop"}), false);
    assert_eq!(http::get(text(&up["services"][0]["url"]), "/").body, "one");
    assert_eq!(up["answer"], format!("web is ready at {}", text(&up["services"][0]["url"])));
    assert_eq!(client.call("up", json!({"cwd": "shop"}), false)["services"], up["services"]);

    let accepted = "pass: succeeded (exit 0); generation 1 of web is accepted";
    assert_includes(&client.call("with", fetch(), false), json!({"answer": accepted, "output": "one\n"}));
    world.write("shop/code", "two");
    assert!(text(&client.call("report", json!({}), false)["answer"]).contains("may have, changed (e2e)"));
    let after_edit = client.call("with", fetch(), false);
    assert_eq!(after_edit["output"], "two\n");
    assert_eq!(after_edit["notes"][0], "restarting web: its sources have changed (code)");

    world.write("shop/tenure.toml", format!("{WEB}env = {{ SETTING = 'new' }}"));
    client.call("restart", json!({"name": "web", "cwd": "shop"}), false);
    assert_eq!(client.call("with", fetch(), false)["output"], "two new\n");
    assert_includes(&client.call("ps", json!({}), false), json!({"workloads": [{"name": "web", "state": "ready"}]}));
    client.call("stop", json!({"name": "web", "cwd": "shop"}), false);
    world.assert_nothing_left();
    client.call("restart", json!({"name": "web", "cwd": "shop"}), false);
    client.call("stop", json!({"name": "web", "cwd": "shop"}), false);
    world.assert_all_settled();
}

fn a_stack_that_fails_says_why_and_runs_no_test(world: &World) {
    world.write("tenure.toml", "[services.web]\ncommand = 'echo no database; exit 3'");
    let mut client = Client::start(world, "a");
    assert_includes(&client.call("up", json!({}), true), json!({"output": "no database\n"}));
    let refused = client.call("with", json!({"services": ["web"], "command": "touch ran"}), true);
    assert_eq!(refused["record"]["outcome"], "not_started");
    assert!(text(&refused["notes"][0]).ends_with("\nno database"), "{refused}");
    assert_eq!(client.call("with", json!({"services": [], "command": "touch ran"}), true)["error"]["kind"], "usage");
    assert!(!world.path("ran").exists());
    assert_eq!(client.call("report", json!({}), false)["verdict"], "fail");
}

fn a_test_whose_server_is_replaced_does_not_pass(world: &World) {
    world.write("tenure.toml", "[services.web]\ncommand = ['fixture', 'app']");
    let mut client = Client::start(world, "a");
    let ran = client.call("with", json!({"services": ["web"], "command": "tenure restart web"}), true);
    assert_includes(&ran["record"], json!({"exit": {"code": 0}, "attribution": [{"verdict": "rejected"}]}));
    assert!(text(&ran["answer"]).starts_with("fail") && !text(&ran["answer"]).contains("is accepted"), "{ran}");
    client.call("stop", json!({"name": "web"}), false);
}

fn a_refused_test_takes_the_place_of_an_earlier_pass(world: &World) {
    let mut client = Client::start(world, "a");
    let serve = |client: &mut Client| {
        let web = json!({"name": "web", "command": "test ! -e broken && exec fixture app", "sources": ["code"]});
        client.call("serve", web, false);
    };
    let test = || json!({"services": ["web"], "command": "true", "name": "e2e"});
    let assert_refusal_counts = |client: &mut Client| {
        assert_eq!(client.call("with", test(), true)["record"]["outcome"], "not_started");
        let report = client.call("report", json!({}), false);
        assert_eq!(report["verdict"], "fail");
        assert!(report["failed"].as_array().unwrap().iter().any(|record| record["name"] == "e2e"), "{report}");
    };
    let pass = |client: &mut Client| {
        serve(client);
        client.call("with", test(), false);
        assert_eq!(client.call("report", json!({}), false)["verdict"], "pass");
    };
    world.write("code", "one");

    // It is not running.
    pass(&mut client);
    client.call("stop", json!({"name": "web"}), false);
    assert_refusal_counts(&mut client);

    // Only another session has one of that name.
    pass(&mut client);
    client.call("stop", json!({"name": "web"}), false);
    let mut other = Client::start(world, "b");
    serve(&mut other);
    assert_refusal_counts(&mut client);
    other.call("stop", json!({"name": "web"}), false);

    // It is stale, and does not start again.
    pass(&mut client);
    world.write("code", "two");
    world.write("broken", "");
    assert_refusal_counts(&mut client);
}

fn a_cancelled_test_never_starts(world: &World) {
    world.write("tenure.toml", "[services.web]\ncommand = ['fixture', 'app', 'closed=closed']");
    world.write("closed", "");
    let mut client = Client::start(world, "a");
    let id = client.send("tools/call", json!({"name": "with", "arguments": {"services": ["web"], "command": ">ran"}}));
    eventually("the service is starting", || world.is_anything_left());
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
    client.server.say(&cancel.to_string());
    // The server reads in order, so it has seen the cancellation by the time that it answers.
    client.ask("ping", json!({}));
    std::fs::remove_file(world.path("closed")).unwrap();
    eventually("the run has a record", || !world.history().is_empty());
    assert_eq!(world.last_record()["outcome"], "not_started");
    assert!(!world.path("ran").exists());
    client.call("stop", json!({"name": "web"}), false);
}

fn a_long_call_sends_progress(world: &World) {
    world.write("closed", "");
    let mut client = Client::start(world, "a");
    let calls = [
        ("run", json!({"command": "echo step one; exec fixture idle >/dev/null", "name": "long"}), "step one"),
        ("serve", json!({"command": "exec fixture app closed=closed", "name": "slow"}), "ready "),
    ];
    for (tool, arguments, line) in calls {
        client.send("tools/call", json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": tool}}));
        loop {
            let message: Value = serde_json::from_str(&client.server.expect("")).unwrap();
            let progress = &message["params"];
            if progress["progressToken"] == tool && text(&progress["message"]).starts_with(line) {
                break;
            }
        }
        client.call("stop", json!({"name": arguments["name"]}), false);
    }
    world.assert_nothing_left();
}

fn a_result_has_a_cap_and_keeps_its_verdict(world: &World) {
    let mut client = Client::start(world, "a");
    for number in 0..12 {
        let command = format!("exit 1 # {}", "x".repeat(4000));
        client.call("run", json!({"name": format!("test-{number}"), "command": command}), true);
    }
    let report = client.call("report", json!({}), false);
    assert!(report.to_string().len() <= 32 * 1024);
    assert_includes(&report, json!({"verdict": "fail", "shortened": true}));
    assert!(report.to_string().starts_with(r#"{"answer":"fail; 12 failed (test-11, "#), "{report}");
}

/// The repository is made after the service has started, and is compared all the same.
fn a_read_only_server_runs_no_git(world: &World) {
    world.serve("web -- fixture listener");
    world.sh(format!("git init -q; echo 'code filter=f' >.gitattributes; touch code; {COMMIT}")).run().exits(0);
    world.run("tenure with web -- true").exits(0);
    world.sh("git config filter.f.clean 'touch ../filtered; cat'; touch -d tomorrow code").run().exits(0);
    let mut client = Client::greet(world.command("tenure mcp").env("TENURE_MCP_READ_ONLY", "1").start());
    client.call("ps", json!({}), false);
    assert!(text(&client.call("report", json!({}), false)["stale"][0]["reason"]).starts_with("not compared"));
    assert!(!world.path("../filtered").exists());
    world.write("code", "two");
    assert!(text(&world.run("tenure report --json").json()["stale"][0]["reason"]).contains("has changed since"));
    assert!(world.path("../filtered").exists(), "the filter does not work, so this test shows nothing");
}

fn a_read_only_server_starts_and_stops_nothing(world: &World) {
    let web = world.serve("web -- fixture listener");
    let port = &world.show("web")["lease"]["port"];
    let start = |value| Client::greet(world.command("tenure mcp").env("TENURE_MCP_READ_ONLY", value).start());
    let tools_of = |client: &mut Client| client.ask("tools/list", json!({}))["result"]["tools"].clone();
    assert_eq!(tools_of(&mut start("true")).as_array().unwrap().len(), 10);

    let mut client = start("1");
    assert!(text(&client.greeting["instructions"]).contains("only read"));
    let tools = tools_of(&mut client);
    let tools = tools.as_array().unwrap();
    assert_eq!(tools.iter().map(|tool| text(&tool["name"])).collect::<Vec<_>>(), ["port", "ps", "logs", "report"]);
    assert!(tools.iter().all(|tool| tool["annotations"]["readOnlyHint"] == true));
    for tool in ["run", "serve", "with", "up", "restart", "stop"] {
        assert_eq!(
            client.ask("tools/call", json!({"name": tool, "arguments": {"name": "web"}}))["error"]["code"],
            -32602
        );
    }
    assert_eq!(client.call("port", json!({"port": port, "release": true}), true)["error"]["kind"], "usage");
    assert_includes(&client.call("port", json!({"port": port}), false), json!({"listeners": [{"owner": "mine"}]}));
    web.assert_untouched();
}
