//! A call is in the session of the agent's shell.

use super::Client;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![codex_names_its_conversation_in_each_call, the_server_follows_its_client_through_a_clear]);
}

pub(super) fn codex_ids(session: &str) -> Value {
    json!({"x-codex-turn-metadata": {}, "sessionId": session, "threadId": "of-a-subagent"})
}

fn session_of(client: &mut Client) -> Value {
    client.call("run", json!({"command": "true"}), false)["record"]["session"].clone()
}

fn codex_names_its_conversation_in_each_call(world: &World) {
    let mut client = Client::greet(world.command("tenure mcp").start());
    let of_worktree = session_of(&mut client);
    for (meta, session) in [
        (codex_ids("one"), json!("codex@one")),
        (codex_ids("two"), json!("codex@two")),
        (json!({"sessionId": "of-another-client"}), of_worktree.clone()),
        (json!({"x-codex-turn-metadata": 1, "sessionId": [], "threadId": ""}), of_worktree),
    ] {
        client.meta = meta;
        assert_eq!(session_of(&mut client), session);
    }

    world.run("tenure run --session mine -- true").exits(0);
    for line in ["env TENURE_SESSION=mine tenure mcp", "tenure mcp --session mine"] {
        let mut client = Client::greet(world.command(line).start());
        client.meta = codex_ids("one");
        assert_eq!(session_of(&mut client), "mine");
    }
}

/// It starts the server through a launcher, and then runs a hook for each line of the FIFO `events`.
const CLAUDE: &str = r#"
exec 3<&0 4<>events
sh -c 'true && tenure mcp' <&3 &
while read -r event <&4; do echo "$event" | tenure hook claude >/dev/null; echo >>handled; done"#;

fn the_server_follows_its_client_through_a_clear(world: &World) {
    world.write("claude", CLAUDE);
    world.write("handled", "");
    world.run("mkfifo events").exits(0);
    let mut client = Client::greet(world.command("sh ./claude").env("CLAUDE_CODE_SESSION_ID", "one").start());
    let hook = |event: &str, session: &str| {
        let before = world.read("handled");
        let event = json!({"hook_event_name": event, "session_id": session}).to_string();
        world.sh("echo \"$EVENT\" >events").env("EVENT", event).run().exits(0);
        eventually("the hook has run", || world.read("handled") != before);
    };
    let serve = |client: &mut Client| {
        client.call("serve", json!({"name": "web", "command": "exec fixture app"}), false)["record"]["session"].clone()
    };
    hook("SessionStart", "one");
    assert_eq!(serve(&mut client), "claude@one");
    hook("SessionEnd", "one");
    hook("SessionStart", "two");
    world.wait_until_nothing_left();
    assert_eq!(serve(&mut client), "claude@two");
    world.command("tenure url web").env("CLAUDE_CODE_SESSION_ID", "two").run().exits(0);
    client.server.signal(Signal::KILL);
    world.wait_until_nothing_left();
}
