//! One-shot steps between an edit and the server that is to run it.

use super::{COMMIT, Shell};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_build_runs_before_every_restart,
        a_step_follows_a_step_that_has_run_again,
        a_failed_or_changed_step_is_not_passed_over,
    ]);
    suite.add(
        tests![a_server_that_is_older_than_its_build_is_named, a_restart_without_the_build_is_not_fresh]
            .needs(Need::Program("git")),
    );
}

/// `web` serves what `build` has copied from the file `source`.
fn write_project(shell: Shell<'_>, build_keys: &str, web_keys: &str) {
    let build = format!("[services.build]\ncommand = 'cp source code'\noneshot = true\n{build_keys}");
    let web = format!("[services.web]\ncommand = 'exec fixture app'\nneeds = 'build'\n{web_keys}");
    shell.write("tenure.toml", format!("{build}\n{web}"));
    shell.write("source", "first");
}

fn in_repository<'a>(world: &'a World, build_keys: &str) -> Shell<'a> {
    let shell = Shell::in_repository(world);
    write_project(shell, build_keys, "");
    shell.run(format!("git rm -q code && echo code > .gitignore && {COMMIT} && tenure up")).exits(0);
    shell.write("source", "second");
    shell
}

fn a_build_runs_before_every_restart(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "", "sources = 'source'");
    shell.run("tenure up").exits(0);
    for (generation, verb) in (2..).zip(["up", "with web -- true", "restart web"]) {
        shell.write("source", verb);
        shell.run(format!("tenure {verb}")).exits(0);
        shell.test("").exits(0).is_quiet().prints(&format!("{verb}\n"));
        assert_eq!((shell.generation("web"), shell.fresh()), (json!(generation), Some(true)));
    }
    shell.remove("source");
    shell.run("tenure restart web").exits(1).prints("").mentions("web needs build, which has failed");
    assert_eq!(shell.ask("web"), "restart web");
}

fn a_step_follows_a_step_that_has_run_again(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let generate = "[services.generate]\ncommand = 'cp schema source'\noneshot = true\nsources = 'schema'";
    write_project(shell, "needs = 'generate'", &format!("sources = 'code'\n{generate}"));
    for schema in ["old", "new"] {
        shell.write("schema", schema);
        shell.test("").exits(0).prints(&format!("{schema}\n"));
    }
}

fn a_failed_or_changed_step_is_not_passed_over(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "", "sources = 'code'");
    shell.run("tenure up").exits(0);
    write_project(shell, "env.NEW = '1'", "sources = 'code'");
    shell.test("").exits(0).mentions("build has changed");
    assert_eq!(shell.fresh(), None);
    shell.run("rm source; tenure up").exits(1);
    shell.test("").exits(0).mentions("build did not succeed");
    assert_eq!(shell.fresh(), None);
    shell.test("--fresh").exits(1).prints("");
    shell.write("source", "mended");
    shell.test("--fresh").exits(0).prints("mended\n");
    assert_eq!(shell.fresh(), Some(true));
}

fn a_server_that_is_older_than_its_build_is_named(world: &World) {
    let shell = in_repository(world, "sources = 'source'");
    shell.run("tenure restart web").exits(0);
    shell.test("").exits(0).prints("first\n").mentions("web may be stale: build has run again");
    assert_eq!(shell.fresh(), None);
    shell.test("--fresh").exits(0).prints("second\n");
    assert_eq!(shell.fresh(), Some(true));
}

fn a_restart_without_the_build_is_not_fresh(world: &World) {
    let shell = in_repository(world, "");
    shell.run("tenure restart web").exits(0).mentions("build is not run again");
    shell.test("").exits(0).prints("first\n");
    assert_eq!(shell.fresh(), None);
    shell.test("--fresh").exits(0).prints("second\n");
    assert_eq!(shell.fresh(), Some(true));
}
