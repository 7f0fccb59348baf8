//! `shim`. The slice here does not exist, so these are the paths that fail open. The guest proves the other.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        the_program_runs_as_typed_and_the_miss_is_recorded,
        it_is_wrapped_once_however_it_comes_back,
        a_wrapper_that_finds_the_shim_again_does_not_loop,
        it_runs_without_tenure,
        it_runs_without_state_and_with_a_broken_config,
        a_shim_takes_its_slot,
        only_shims_are_replaced_or_removed,
    ]);
    suite.add(tests![a_git_hook_keeps_its_verdict].needs(Need::Program("git")));
}

const SHIMS: &str = "$HOME/.local/share/tenure/shims";

fn program(world: &World, path: &str, script: &str) {
    fs::create_dir_all(world.path(path).parent().unwrap()).unwrap();
    // By another process: a file that a fork of this one holds open for writing can't be run.
    world.sh("printf '#!/bin/sh\\n%s\\n' \"$1\" > \"$0\"").arg(path).arg(script).run().exits(0);
    fs::set_permissions(world.path(path), Permissions::from_mode(0o755)).unwrap();
}

fn install(world: &World, script: &str) {
    program(world, "bin/heavy", script);
    world.run("tenure shim install heavy --slice tenuretestabsent").exits(0).mentions("export PATH=");
}

fn shimmed<'a>(world: &'a World, line: &str) -> Launch<'a> {
    world.sh(format!("PATH=\"{SHIMS}:$PWD/wrappers:$PWD/bin:$PATH\"; {line}"))
}

fn last_miss(world: &World) -> String {
    text(&world.run("tenure shim list --json").exits(0).json()[0]["last_miss"]["reason"]).into()
}

fn the_program_runs_as_typed_and_the_miss_is_recorded(world: &World) {
    install(world, "printf '<%s>' \"$@\"; cat; exit 7");
    let listed = || shimmed(world, "tenure shim list --json").run().json();
    assert_includes(&listed(), json!([{"program": "heavy", "active": true, "last_miss": null}]));
    shimmed(world, "echo in | heavy '' 'a  b' '$x' -- --help")
        .run()
        .exits(7)
        .prints("<><a  b><$x><--><--help>in\n")
        .is_quiet();
    let expected = json!({"labels": {"tenure.shim": "heavy"}, "containment": {"unenforced": ["slice"]}});
    assert_includes(&world.last_record(), expected);
    assert!(last_miss(world).contains("ran without tenuretestabsent.slice"));
    fs::remove_file(world.path("bin/heavy")).unwrap();
    shimmed(world, "heavy").run().exits(127).mentions("not found");
}

fn it_is_wrapped_once_however_it_comes_back(world: &World) {
    let script = format!(
        r#"echo $1; case $1 in
            1) heavy 2 ;;
            2) exec "{SHIMS}/heavy" 3 ;;
            3) env -i PATH="$PATH" HOME="$HOME" TENURE_HOME="$TENURE_HOME" setsid -w heavy 4 ;;
            4) tenure shim run --slice tenuretestabsent -- "{SHIMS}/heavy" 5 ;;
        esac"#
    );
    install(world, &script);
    shimmed(world, "heavy 1").run().exits(0).prints("1\n2\n3\n4\n5\n");
    assert_eq!(world.history().len(), 1);
}

fn a_wrapper_that_finds_the_shim_again_does_not_loop(world: &World) {
    install(world, "echo real");
    for wrapper in ["exec heavy", "heavy; exit $?"] {
        program(world, "wrappers/heavy", wrapper);
        shimmed(world, "heavy").run().exits(0).prints("real\n");
    }
}

fn it_runs_without_tenure(world: &World) {
    program(world, "bin/heavy", "echo \"$@\"; exit 7");
    world.sh("cp \"$(command -v tenure)\" gone && ./gone shim install heavy && rm gone").run().exits(0);
    world.sh(format!("PATH=\"{SHIMS}:$PWD/bin\"; heavy '*' b")).run().exits(7).prints("* b\n").is_quiet();
    assert_eq!(last_miss(world), "Tenure was not found");
}

fn it_runs_without_state_and_with_a_broken_config(world: &World) {
    install(world, "echo $1; [ $1 = 2 ] || heavy 2");
    shimmed(world, "heavy 1").env("TENURE_HOME", "/dev/null/x").run().exits(0).prints("1\n2\n");
    assert!(last_miss(world).contains("state folder"));
    world.write("tenure.toml", "[defaults");
    shimmed(world, "heavy 2").run().exits(0).prints("2\n").mentions("heavy runs outside tenuretestabsent.slice");
    assert!(last_miss(world).contains("tenure.toml:1"));
}

fn a_shim_takes_its_slot(world: &World) {
    program(world, "bin/heavy", "touch ran; [ -n \"$1\" ] || heavy again");
    world.run("tenure shim install heavy --slice tenuretestabsent --slot s").exits(0);
    let mut holder = world.command("tenure run --slot s -- fixture tree").start();
    holder.ready();
    let run = shimmed(world, "heavy").start();
    eventually("it waits", || world.run("tenure ps").stdout.contains("waits for slot s"));
    assert!(!world.path("ran").exists());
    holder.say("0");
    run.finish().exits(0);
    assert_eq!(world.history().len(), 2);
}

fn only_shims_are_replaced_or_removed(world: &World) {
    install(world, "true");
    let own = "../home/.local/share/tenure/shims/own";
    world.write(own, "mine");
    world.run("tenure shim install other own").exits(1).mentions("not a shim");
    world.run("tenure shim remove heavy own").exits(1).mentions("no shim for own");
    for bad in ["../x", "tenure", "x --slice human", "x --slot s=0"] {
        world.run(format!("tenure shim install {bad}")).exits(125);
    }
    assert_includes(&world.run("tenure shim list --json").json(), json!([{"program": "heavy", "active": false}]));
    world.run("tenure shim remove heavy --json").exits(0).prints("[]\n");
    assert_eq!(world.read(own), "mine");
}

fn a_git_hook_keeps_its_verdict(world: &World) {
    world.run("git init -q").exits(0);
    program(world, "check", "test -e fine");
    program(world, ".git/hooks/pre-commit", "exec tenure shim run --slice tenuretestabsent -- ./check");
    let commit = || world.run("git -c user.name=t -c user.email=t@example.test commit -q --allow-empty -m x");
    commit().exits(1);
    world.write("fine", "");
    commit().exits(0);
    assert!(last_miss(world).contains("ran without"));
}
