//! `--cwd` and `wait --timeout`.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        the_command_starts_in_the_folder_and_the_caller_keeps_its_session,
        the_folders_defaults_apply,
        a_wait_that_times_out_leaves_the_task_running,
    ]);
    suite.add(tests![a_service_and_an_exec_take_a_folder].needs(Need::Program("git")));
}

fn real(world: &World, name: &str) -> String {
    world.path(name).canonicalize().unwrap().display().to_string()
}

fn the_command_starts_in_the_folder_and_the_caller_keeps_its_session(world: &World) {
    world.run("mkdir sub").exits(0);
    let folder = real(world, "sub");
    world.run("tenure run --cwd sub --record record -- printenv PWD").exits(0).prints(&format!("{folder}\n"));
    assert_eq!(world.read_json("record")["cwd"], folder);
    world.command("tenure run --cwd sub --").sh("touch here; false").run().exits(1);
    assert!(world.path("sub/here").exists());
    world.run("tenure report").exits(1);
    world.run("tenure run --cwd record -- true").exits(125).mentions("--cwd: cannot enter record");
}

fn the_folders_defaults_apply(world: &World) {
    world.run("mkdir sub").exits(0);
    world.write("sub/tenure.toml", "defaults.timeout = '50ms'");
    world.run("tenure run --cwd sub -- sleep $FOREVER").exits(124);
}

fn a_service_and_an_exec_take_a_folder(world: &World) {
    world.sh("git init -q .; mkdir -p api/tests; echo one >api/code").run().exits(0);
    world.run("tenure serve api --cwd api -- fixture app").exits(0);
    world.run("tenure with api --cwd api/tests -- fixture fetch api").exits(0).prints("one\n");
    world.run("tenure exec api --cwd tests -- pwd -P").exits(0).prints(&format!("{}\n", real(world, "api/tests")));
    world.run("tenure exec api --cwd nowhere -- true").exits(125).mentions("--cwd: cannot enter");
}

fn a_wait_that_times_out_leaves_the_task_running(world: &World) {
    world.run("tenure run --name quick -- true").exits(0);
    let mut slow = world.command("tenure run --name slow -- fixture tree").start();
    let command = slow.ready();
    let waited = world.run("tenure wait slow quick --timeout 50ms --json");
    waited.exits(124).mentions("slow is still running");
    assert_includes(&waited.json(), json!([{"outcome": "running"}, {"outcome": "succeeded"}]));
    assert!(command.is_alive());
    let waiting = world.command("tenure wait slow --timeout $FOREVER").start();
    slow.say("7");
    waiting.finish().exits(1);
    slow.finish().exits(7);
}
