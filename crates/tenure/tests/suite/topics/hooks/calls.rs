//! What the hook finds out about a command besides its status: its start, its folder and its variables.

use super::verdicts::{Agent, each_agent};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            calls_that_overlap_lose_no_failure,
            a_test_with_no_end_is_unknown,
            a_denied_command_leaves_nothing_for_good,
            a_report_leaves_out_the_line_that_runs_it,
            an_open_call_keeps_no_arguments_that_must_not_be_stored,
            a_variable_before_a_call_of_tenure_makes_another_test,
            a_failed_cd_changes_no_folder,
            each_way_to_a_folder_leads_to_the_same_test,
            the_table_shows_the_verdict_and_cuts_a_long_line,
        ]
        .needs(Need::Program("bash")),
    );
}

fn begin(agent: &Agent<'_>, line: &str) -> String {
    agent.hook(if agent.client == "gemini" { "BeforeTool" } else { "PreToolUse" }, agent.tool(line))
}

fn calls_that_overlap_lose_no_failure(world: &World) {
    let agent = Agent::new(world, "gemini");
    let send = |event, folder: &str, content: &str| {
        let mut fields = agent.tool("npm test");
        (fields["tool_input"]["dir_path"], fields["tool_response"]) = (folder.into(), json!({"llmContent": content}));
        agent.hook(event, fields);
    };
    let (failed, passed) = ("Output: no\nExit Code: 1", "Output: ok");
    for ends in [[("a", failed), ("b", passed)], [("a", failed), ("a", passed)], [("a", passed), ("a", failed)]] {
        for (folder, _) in ends {
            send("BeforeTool", folder, "");
        }
        for (folder, content) in ends {
            send("AfterTool", folder, content);
        }
        assert!(text(&agent.report("fail")["failed"][0]["cwd"]).ends_with("/a"));
        send("BeforeTool", "a", "");
        send("AfterTool", "a", passed);
        agent.report("pass");
    }
}

fn a_test_with_no_end_is_unknown(world: &World) {
    for agent in each_agent(world) {
        agent.run("npm test", 0);
        begin(&agent, "npm test");
        assert_eq!(agent.stop(), "");
        assert_includes(&agent.report("unknown"), json!({"unknown": [{"command": ["npm", "test"], "ended": null}]}));
        agent.run("tenure report", 2);
        agent.run("npm test", 0);
        agent.report("pass");
        begin(&agent, "pytest");
        agent.command("tenure session end").run().exits(0);
        agent.report("unknown");
    }
}

fn a_denied_command_leaves_nothing_for_good(world: &World) {
    for agent in each_agent(world) {
        agent.run("npm test", 0);
        begin(&agent, "./deploy.sh");
        // The hook only reads this line. Nothing runs it.
        assert!(begin(&agent, "fuser -k $UNKNOWN/tcp; pytest").contains("deny"));
        if agent.client == "codex" {
            begin(&agent, "pytest");
            agent
                .add_to_transcript(json!({"command": ["/bin/bash", "-lc", "pytest"], "status": "declined"}), json!({}));
        }
        assert_eq!(agent.stop(), "");
        agent.report("pass");
    }
}

fn a_report_leaves_out_the_line_that_runs_it(world: &World) {
    world.write("test.sh", "#!/bin/sh\ntenure report; exit $?\n");
    world.sh("mkdir bin; chmod +x test.sh; cp test.sh bin/make").run().exits(0);
    for agent in each_agent(world) {
        agent.run("npm test", 0);
        agent.run("npm test && exec tenure report", 0);
        agent.run("make check", 0);
    }
}

fn an_open_call_keeps_no_arguments_that_must_not_be_stored(world: &World) {
    let mut agent = Agent::new(world, "claude");
    agent.records_arguments = false;
    agent.run("npm test", 0);
    begin(&agent, "cd hunter2; npm test hunter2");
    agent.report("unknown");
    world.assert_state_lacks("hunter2");
}

fn a_variable_before_a_call_of_tenure_makes_another_test(world: &World) {
    for agent in each_agent(world) {
        agent.run("touch broken; pytest", 1);
        agent.run("rm broken; ONLY=one tenure run -- pytest", 0);
        agent.run("export ONLY=two; tenure run --name unit -- pytest", 0);
        agent.report("fail");
        agent.run("CI=1 tenure run -- pytest", 0);
        agent.report("pass");
    }
}

fn a_failed_cd_changes_no_folder(world: &World) {
    for agent in each_agent(world) {
        agent.run("touch broken", 0);
        agent.run("cd missing || pytest >log 2>&1", 1);
        agent.report("fail");
        agent.run("rm broken", 0);
        agent.run("cd missing; pytest", 0);
        agent.report("pass");
    }
}

fn each_way_to_a_folder_leads_to_the_same_test(world: &World) {
    let agent = Agent::new(world, "claude");
    world.sh("mkdir .git; ln -s web link").run().exits(0);
    let failed = |line: &str| {
        let mut fields = agent.tool(line);
        (fields["hook_event_name"], fields["error"]) = ("PostToolUseFailure".into(), "Exit code 1\n".into());
        fields["cwd"] = json!(world.path("bin"));
        world.write("event", fields.to_string());
        agent.command("sh -c").arg("exec tenure hook claude <event").env("HOME", world.path("")).run().exits(0);
    };
    for folder in ["../link", "~/web", "$HOME/web", "\"$(git rev-parse --show-toplevel)/web\""] {
        failed(&format!("cd {folder} && npm test"));
        agent.report("fail");
        agent.run("cd web && npm test", 0);
        agent.report("pass");
    }
}

fn the_table_shows_the_verdict_and_cuts_a_long_line(world: &World) {
    let agent = Agent::new(world, "claude");
    agent.run(&format!("npm test && grep {} run-tests.sh", "x".repeat(3000)), 1);
    let table = agent.command("tenure report").run().exits(2).stdout.clone();
    assert!(table.contains("unknown (reported)") && table.len() < 1000, "{table}");
}
