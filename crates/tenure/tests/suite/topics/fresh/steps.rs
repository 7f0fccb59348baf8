//! One-shot steps between an edit and the server that is to run it.

use std::time::Duration;

use super::{COMMIT, Shell};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_build_runs_before_every_restart,
        a_step_follows_a_step_that_has_run_again,
        a_failed_or_changed_step_is_not_passed_over,
        a_server_that_started_before_its_build_is_restarted,
        a_server_whose_sources_miss_its_build_is_restarted,
        a_steps_sources_are_part_of_the_code_that_was_tested,
        an_edit_during_a_build_is_not_fresh,
        a_step_may_rewrite_its_own_lock_file,
        a_step_whose_sources_cannot_be_compared_leaves_a_doubt,
        a_steps_sources_count_beside_a_service_that_is_in_doubt,
        a_reloader_gets_time_to_see_what_a_step_has_made,
        without_either_key_a_restart_runs_no_step_again,
        a_build_follows_the_address_that_it_was_given,
    ]);
    suite.add(
        tests![
            a_server_that_is_older_than_its_build_is_named,
            a_restart_without_the_build_is_not_fresh,
            a_build_with_no_sources_is_not_skipped_in_silence,
            a_build_with_no_sources_depends_on_files_that_git_does_not_track_yet,
            what_a_later_step_writes_is_no_edit,
        ]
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
    assert_eq!(shell.test("").exits(0).stderr.lines().count(), 1);
    // The second time it is a new start, for its changed definition.
    for edit in ["true", "echo ttl = 600 >> tenure.toml"] {
        shell.run(format!("{edit}; tenure restart web")).exits(0).mentions("since build ran (source)");
        shell.test("").exits(0).prints("first\n").mentions("since build ran (source)");
        assert_eq!(shell.fresh(), None);
    }
    shell.test("--fresh").exits(0).prints("second\n");
    assert_eq!(shell.fresh(), Some(true));
    shell.test("--fresh").exits(0).is_quiet();
}

fn a_build_with_no_sources_is_not_skipped_in_silence(world: &World) {
    let shell = Shell::in_repository(world);
    write_project(shell, "", "sources = 'code'");
    shell.run(format!("git rm -q code && {COMMIT} && tenure up")).exits(0);
    shell.test("").exits(0).is_quiet();
    shell.write("source", "second");
    shell.test("").exits(0).prints("first\n").mentions("give build its `sources`");
    assert_eq!(shell.fresh(), None);
    shell.test("--fresh").exits(0).prints("second\n");
    assert_eq!(shell.fresh(), Some(true));
}

/// Git neither tracks nor ignores `source` and `code`.
fn a_build_with_no_sources_depends_on_files_that_git_does_not_track_yet(world: &World) {
    let shell = Shell::in_repository(world);
    shell.run(format!("git rm -q code && {COMMIT} --allow-empty")).exits(0);
    write_project(shell, "", "sources = 'code'");
    shell.run("tenure up").exits(0);
    shell.test("").exits(0).is_quiet();
    assert_eq!(shell.fresh(), Some(true));
    for (file, served) in [("source", "first\n"), ("new-page", "second\n")] {
        shell.write(file, "second");
        shell.test("").exits(0).prints(served).mentions(&format!("since build ran ({file})"));
        assert_eq!(shell.fresh(), None);
        shell.test("--fresh").exits(0).prints("second\n");
        assert_eq!(shell.fresh(), Some(true));
    }
}

fn what_a_later_step_writes_is_no_edit(world: &World) {
    let shell = Shell::in_repository(world);
    let file = r#"
        services.first = { command = "echo >> first.out", oneshot = true }
        services.second = { command = "echo >> second.out", oneshot = true, needs = "first" }
        services.web = { command = "exec fixture app", needs = "second", sources = "code" }"#;
    shell.write("tenure.toml", file);
    shell.run("tenure up").exits(0);
    shell.test("--fresh").exits(0).is_quiet();
    shell.write("new", "");
    shell.test("--fresh").exits(0).mentions("running first again: the worktree has changed (new)");
    shell.test("--fresh").exits(0).is_quiet();
    assert_eq!((world.read("one/first.out").len(), shell.fresh()), (2, Some(true)));
}

fn a_server_whose_sources_miss_its_build_is_restarted(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "sources = 'source'", "sources = 'server'");
    shell.run("touch server && tenure up").exits(0);
    shell.write("source", "second");
    shell.test("").exits(0).prints("second\n").mentions("build has run again");
    shell.test("").exits(0).is_quiet();
    assert_eq!((shell.generation("web"), shell.fresh()), (json!(2), Some(true)));
}

/// Its sources are those of the build, so it has seen the edit and not the build's result.
fn a_server_that_started_before_its_build_is_restarted(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "sources = 'source'", "sources = 'source'\nrestart = 'always'");
    shell.run("tenure up").exits(0);
    shell.write("source", "second");
    let port = shell.show("web")["lease"]["port"].take();
    let listeners = shell.run(format!("tenure port {port} --json")).exits(0).json();
    Process::open(listeners["listeners"][0]["pid"].as_i64().unwrap() as i32).signal(Signal::KILL);
    eventually("it has been restarted", || shell.generation("web") == 2);
    shell.test("").exits(0).prints("second\n");

    let file = world.read("one/tenure.toml").replace("cp source code", "echo other > code");
    shell.write("tenure.toml", file);
    shell.test("").exits(0).prints("other\n");
}

fn a_steps_sources_are_part_of_the_code_that_was_tested(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "sources = 'source'", "sources = 'code'");
    shell.run("tenure with web --fresh -- sh -c 'echo second > source'").exits(1).mentions("changed (source)");
    shell.test("--name e2e").exits(0).prints("second\n");
    shell.write("source", "third");
    let stale = shell.run("tenure report --name e2e --json").exits(0).json()["stale"].take();
    assert_includes(&stale, json!([{"reason": "the sources of build have changed since (source)"}]));
}

fn an_edit_during_a_build_is_not_fresh(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "sources = 'source'", "sources = 'code'");
    shell.run("sed 's/cp source code/&; printf + >> source/' tenure.toml > new && mv new tenure.toml").exits(0);
    shell.test("--fresh").exits(1).prints("").mentions("its sources have changed (source)");
    assert_eq!(shell.fresh(), Some(false));
}

fn a_step_may_rewrite_its_own_lock_file(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "sources = ['source', 'lock']", "sources = 'code'");
    shell.run("sed 's/cp source code/cp lock code; cp source lock/' tenure.toml > new && mv new tenure.toml").exits(0);
    shell.write("lock", "old");
    shell.test("--fresh").exits(0).prints("first\n");
    assert_eq!(shell.fresh(), Some(true));
}

/// The sparse files are over the limit on the size of all sources.
fn a_step_whose_sources_cannot_be_compared_leaves_a_doubt(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "sources = ['source', 'data']", "sources = 'tenure.toml'");
    shell.run("mkdir data && touch data/0 && tenure up").exits(0);
    shell.run("for n in $(seq 17); do dd if=/dev/null of=data/$n bs=1048576 seek=250; done").exits(0);
    shell.write("source", "second");
    for (flags, code) in [("", 0), ("--fresh", 2)] {
        shell.test(flags).exits(code).prints("second\n").mentions("cannot tell whether web is fresh");
        assert_eq!(shell.fresh(), None);
    }
}

/// Outside git, `db` is never known to be fresh.
fn a_steps_sources_count_beside_a_service_that_is_in_doubt(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "sources = 'source'", "sources = 'code'\n[services.db]\ncommand = 'exec fixture app'");
    shell.write("code", "first");
    shell.run("tenure with web db --fresh -- true").exits(0);
    shell.run("tenure with web db --fresh -- sh -c 'printf second > source'").exits(1).mentions("during the run");
}

fn a_reloader_gets_time_to_see_what_a_step_has_made(world: &World) {
    let shell = Shell::in_folder(world, "one");
    write_project(shell, "sources = 'source'", "reloads = true");
    shell.run("tenure up").exits(0);
    shell.write("source", "second");
    assert!(shell.test("").exits(0).elapsed > Duration::from_millis(1900));
    assert_eq!(shell.generation("web"), 1);
}

fn without_either_key_a_restart_runs_no_step_again(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let file = r#"
        services.db.command = "exec fixture app"
        services.migrate = { command = "true", oneshot = true, needs = "db" }
        services.seed = { command = "mkdir seeded", oneshot = true, needs = "migrate" }"#;
    shell.write("tenure.toml", file);
    shell.run("tenure up && tenure restart db && tenure up && tenure up migrate && tenure up").exits(0);
}

fn a_build_follows_the_address_that_it_was_given(world: &World) {
    for (folder, build_keys) in [("one", "sources = 'source'"), ("two", "")] {
        let shell = Shell::in_folder(world, folder);
        shell.write("source", "");
        let start_api_on = |port: u16| {
            let api = format!("[services.api]\ncommand = 'exec fixture app'\nport = {port}\nsources = []");
            let build = format!("[services.build]\ncommand = 'echo {{api.port}} >code'\noneshot = true\n{build_keys}");
            let web = "[services.web]\ncommand = 'exec fixture app'\nneeds = 'build'\nsources = 'code'";
            shell.write("tenure.toml", format!("{api}\n{build}\n{web}"));
            shell.run("tenure up api").exits(0);
            format!("{}\n", shell.show("api")["lease"]["port"])
        };
        let first = start_api_on(spare_port());
        shell.test("").exits(0).prints(&first);
        let second = start_api_on(spare_port());
        assert_ne!(first, second);
        if build_keys.is_empty() {
            shell.test("").exits(0).prints(&first).mentions("build was given an address that api no longer has");
            assert_eq!(shell.fresh(), None);
        }
        shell.test(if build_keys.is_empty() { "--fresh" } else { "" }).exits(0).prints(&second);
        assert_eq!(shell.fresh(), Some(true));
    }
}
