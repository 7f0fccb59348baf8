//! `tenure exec`.

use super::{API, down, port, variables_of};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![exec_is_a_task_in_the_services_folder].on_each_backend());
    suite.add(tests![
        exec_has_what_the_file_says_now,
        exec_needs_the_right_to_restart,
        an_agent_may_exec_in_the_worktrees_stack_and_a_job_may_not,
        exec_never_runs_on_the_host_in_place_of_a_container,
    ]);
}

fn exec_is_a_task_in_the_services_folder(world: &World) {
    world.sh("mkdir sub && cd sub && tenure serve web --session s -- fixture listener").run().exits(0);
    let exec = world.command("tenure exec web --session s --name look --record record.json --");
    let script = "pwd -P; echo $PORT ${TENURE_MARKER-none} $OWN; sleep $FOREVER & exit 7";
    let ran = exec.sh(script).env("TENURE_MARKER", "inherited").env("OWN", "own").env("PORT", "1").run();
    let folder = world.path("sub").canonicalize().unwrap();
    ran.exits(7).prints(&format!("{}\n{} none own\n", folder.display(), port(world, "web --session s")));
    let record = json!({"kind": "task", "name": "look", "cwd": folder, "cleanup": {"state": "clean"}});
    assert_includes(&world.read_json("record.json"), record);
    world.run("tenure stop web --session s").exits(0);
    world.run("tenure exec web --session s -- echo ran").exits(1).mentions("not running").prints("");
    world.assert_nothing_left();
}

fn exec_has_what_the_file_says_now(world: &World) {
    world.write("tenure.toml", format!("{API}env.A = 'old'"));
    world.run("tenure exec api -- echo ran").exits(1).mentions("`tenure up api` starts it").prints("");
    world.run("tenure up").exits(0);
    world.write("tenure.toml", format!("{API}env.A = 'new {{port}}'"));
    world.run("tenure exec api -- printenv A").exits(0).prints(&format!("new {}\n", port(world, "api")));
    assert_eq!(variables_of(world, "api")["A"], "old");
    down(world);
}

fn exec_needs_the_right_to_restart(world: &World) {
    let web = world.serve("web --session owner -- fixture listener");
    for target in [web.id(), "web --session owner"] {
        let other = world.command(format!("tenure exec {target} -- echo ran")).env("TENURE_SESSION", "other");
        other.run().exits(3).prints("");
    }
    world.command("tenure exec web -- echo ran").env("TENURE_SESSION", "owner").run().exits(0).prints("ran\n");
    world.run("tenure stop web --session owner").exits(0);
}

fn an_agent_may_exec_in_the_worktrees_stack_and_a_job_may_not(world: &World) {
    world.write(
        "tenure.toml",
        format!("scope = 'worktree'\nenv.API = '{{api.port}}'\n{API}url = 'tcp://localhost:{{port}}'"),
    );
    let agent = |line: &str| world.command(line).env("CLAUDE_CODE_SESSION_ID", "conversation").run();
    let early = agent("tenure env --json").exits(0).json();
    world.run("tenure up").exits(0);
    let port = port(world, "api").to_string();
    assert_eq!([&early["API"], &agent("tenure env --json").exits(0).json()["API"]], [&json!(port); 2]);
    agent("tenure exec api -- printenv API").exits(0).prints(&format!("{port}\n"));
    let by_id = format!("tenure exec {} -- echo ran", text(&world.show("api")["id"]));
    world.command(by_id).env("TENURE_SESSION", "job").run().exits(3).prints("");
    down(world);
}

/// There is no engine here, so the back end is written into the service's state.
fn exec_never_runs_on_the_host_in_place_of_a_container(world: &World) {
    let web = world.serve("web -- fixture listener");
    world.run("tenure exec web --image box -- echo ran").exits(125).prints("");
    let path = world.state().join("live").join(web.id());
    let states = std::fs::read_to_string(&path).unwrap();
    let mut state: Value = serde_json::from_str(states.lines().rfind(|line| !line.is_empty()).unwrap()).unwrap();
    state["record"]["containment"]["backend"] = json!("docker");
    std::fs::write(&path, format!("{states}{state}\n")).unwrap();
    world.run("tenure exec web -- echo ran").exits(125).mentions("it runs in a container").prints("");
    std::fs::write(&path, states).unwrap();
    world.run("tenure stop web").exits(0);
}
