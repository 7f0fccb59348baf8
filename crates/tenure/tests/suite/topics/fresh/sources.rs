//! Code that changes under a running server.

use std::fs;
use std::time::{Duration, Instant};

use super::{COMMIT, Shell, answer, end};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![every_verb_restarts_for_changed_sources].on_each_backend().by_each_user());
    suite.add(tests![
        only_content_is_a_change,
        new_removed_and_renamed_files_are_changes,
        a_change_during_the_run_fails_it_only_under_fresh,
        a_reloader_is_restarted_only_for_its_sources,
        a_step_runs_again_for_its_sources,
        a_restart_waits_for_another_run,
        a_restart_gives_up_on_a_run_that_goes_on,
        a_restart_does_not_wait_for_the_run_around_it,
        a_waiting_restart_holds_up_nothing_inside_the_run,
        callers_at_once_restart_it_once,
        a_change_is_seen_after_the_cache_has_settled,
        the_report_lists_a_pass_of_code_that_has_changed,
    ]);
    suite.add(
        tests![
            undeclared_code_is_never_stale_in_silence,
            a_glob_covers_what_git_ignores,
            a_glob_does_not_enter_another_worktree,
            an_ignored_env_file_is_part_of_the_worktree,
            an_edit_during_the_start_is_named,
            a_reloader_gets_time_to_see_an_edit,
            the_report_follows_the_worktree_of_a_reloader,
            the_report_lists_a_pass_that_git_cannot_compare,
        ]
        .needs(Need::Program("git"))
        .by(User::Ordinary),
    );
}

fn every_verb_restarts_for_changed_sources(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("--sources code");
    shell.test("").exits(0).is_quiet().prints("one\n");
    assert_eq!((shell.fresh(), shell.generation("web")), (Some(true), json!(1)));
    shell.write("code", "two");
    shell.test("").exits(0).prints("two\n").mentions("restarting web: its sources have changed (code)");
    assert_eq!(shell.fresh(), Some(true));
    shell.write("code", "six");
    assert_eq!(answer(&shell.serve("--sources code")), "six");

    let project = Shell::in_folder(world, "project");
    project.write("tenure.toml", "[services.web]\ncommand = 'exec fixture app'\nsources = 'code'");
    project.run("tenure up").exits(0);
    project.write("code", "up");
    project.run("tenure up").exits(0);
    assert_eq!(project.ask("web"), "up");
    project.write("code", "with");
    project.test("").exits(0).prints("with\n");
    project.test("").exits(0).is_quiet();
}

fn only_content_is_a_change(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("--sources '*'");
    shell.run("touch code && mkdir __pycache__ && echo > __pycache__/a.pyc && echo > .code.swp").exits(0);
    shell.test("").exits(0).is_quiet();
    assert_eq!((shell.fresh(), shell.generation("web")), (Some(true), json!(1)));

    // Each edit keeps the file's size, inode and time of modification.
    let path = world.path("one/code");
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    for code in ["aaa", "bbb", "ccc"] {
        shell.write("code", code);
        fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
        shell.test("").exits(0).prints(&format!("{code}\n"));
    }
}

fn new_removed_and_renamed_files_are_changes(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.run("mkdir -p src/deep src/tests lib && echo > src/a.py && ln -s ../lib src/linked").exits(0);
    shell.serve("--sources 'src/**/*.py' --sources '!src/tests'");
    let edits = [
        ("echo > src/deep/b.py", 2),
        ("mv src/deep/b.py src/deep/c.py", 3),
        ("rm src/deep/c.py", 4),
        ("echo > src/notes.txt; echo > src/tests/t.py; echo > outside.py", 4),
        ("echo > lib/d.py", 5),
    ];
    for (edit, generation) in edits {
        shell.run(edit).exits(0);
        shell.test("").exits(0);
        assert_eq!(shell.generation("web"), generation, "after {edit}");
    }
}

fn a_change_during_the_run_fails_it_only_under_fresh(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("--sources code");
    for (flag, code, verdict) in [("", 0, "accepted"), ("--fresh", 1, "rejected")] {
        let run = shell.begin(&format!("web {flag}"));
        shell.write("code", verdict);
        end(run).exits(code).mentions("during the run, its sources have changed");
        assert_includes(&shell.attribution(), json!([{"verdict": verdict, "fresh": false}]));
    }
    shell.test("--fresh").exits(0).prints("rejected\n");
}

fn undeclared_code_is_never_stale_in_silence(world: &World) {
    let shell = Shell::in_repository(world);
    shell.write("code", "uncommitted");
    shell.serve("");
    shell.run(format!("touch code && {COMMIT}")).exits(0);
    shell.test("").exits(0).is_quiet();
    assert_eq!(shell.fresh(), Some(true));

    shell.write("code", "broken");
    shell.run(COMMIT).exits(0);
    let stale = shell.test("");
    stale.exits(0).prints("uncommitted\n").mentions("the worktree has changed (code)").mentions("tenure restart web");
    assert_eq!((stale.stderr.lines().count(), shell.fresh()), (1, None));
    shell.run("tenure serve web -- fixture app").exits(0).mentions("may be stale");

    shell.test("--fresh").exits(0).prints("broken\n");
    assert_eq!(shell.fresh(), Some(true));
    shell.write("code", "mended");
    shell.run("tenure restart web").exits(0);
    shell.test("").exits(0).is_quiet().prints("mended\n");
}

fn a_glob_covers_what_git_ignores(world: &World) {
    let shell = Shell::in_repository(world);
    shell.run("echo dist > .gitignore && mkdir dist && echo 1 > dist/app.js").exits(0);
    shell.serve("--sources 'dist/**'");
    shell.run("echo 2 > dist/app.js").exits(0);
    shell.test("").exits(0).mentions("dist/app.js");
    assert_eq!(shell.generation("web"), 2);
}

fn a_reloader_is_restarted_only_for_its_sources(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.write("lock", "1");
    shell.serve("--reloads --sources lock");
    shell.write("code", "two");
    for flag in ["", "--fresh"] {
        shell.test(flag).exits(0).is_quiet().prints("one\n");
        assert_eq!(shell.fresh(), None);
    }
    shell.write("lock", "2");
    shell.test("").exits(0).prints("two\n");
    assert_eq!(shell.fresh(), None);
}

fn a_step_runs_again_for_its_sources(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let file = r#"
        services.migrate = { command = "cat schema >> applied; test ! -e broken", oneshot = true, sources = "schema" }
        services.web = { command = "exec fixture app", needs = "migrate", sources = [] }"#;
    shell.write("tenure.toml", file);
    shell.write("schema", "1");
    shell.run("tenure up && tenure up").exits(0);
    shell.test("").exits(0);
    assert_eq!(world.read("one/applied"), "1");
    shell.write("schema", "2");
    shell.test("").exits(0).mentions("running migrate again");
    shell.test("").exits(0).is_quiet();
    assert_eq!((world.read("one/applied"), shell.generation("web")), ("12".into(), json!(1)));

    // Going back to the sources of a success does not undo a failure after it.
    shell.run("printf 3 > schema; touch broken").exits(0);
    shell.test("").exits(1).prints("");
    shell.run("printf 2 > schema; rm broken").exits(0);
    shell.run("tenure up").exits(0);
    assert_eq!(world.read("one/applied"), "1232");
}

fn a_restart_waits_for_another_run(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let url = shell.serve("--sources code");
    let first = shell.begin("web --name first");
    shell.write("code", "two");
    let mut second = shell.command("exec tenure with web -- fixture fetch web 2>&1").start();
    assert!(second.expect("tenure: waiting for").starts_with("first"));
    assert_eq!(answer(&url), "one");
    end(first).exits(0);
    assert_eq!(second.finish().exits(0).count("two"), 1);
}

fn a_restart_gives_up_on_a_run_that_goes_on(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve_with_short_timeout("--sources code -- fixture app");
    let first = shell.begin("web --name first");
    shell.write("code", "two");
    shell.test("").exits(1).prints("").mentions("web is stale, and was not restarted: first");
    end(first).exits(0);
}

fn a_restart_does_not_wait_for_the_run_around_it(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("--sources code --ready-timeout $FOREVER");
    let nested = shell.run("tenure with web -- sh -c 'echo two > code; tenure with web -- fixture fetch web'");
    nested.exits(1).prints("two\n").mentions("it was restarted");
}

fn callers_at_once_restart_it_once(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("--sources code");
    shell.write("code", "two");
    let runs: Vec<Running> = (0..6).map(|_| shell.command("tenure with web -- fixture fetch web").start()).collect();
    for run in runs {
        run.finish().exits(0).prints("two\n");
    }
    assert_eq!(shell.generation("web"), 2);
}

#[track_caller]
fn stale_passes(shell: Shell<'_>) -> Value {
    shell.run("tenure report --json").exits(0).json()["stale"].take()
}

fn the_report_lists_a_pass_of_code_that_has_changed(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("--sources code");
    shell.test("--name e2e").exits(0);
    assert_eq!(stale_passes(shell), json!([]));
    shell.write("code", "two");
    let expected = json!([{"name": "e2e", "reason": "the sources of web have changed since (code)"}]);
    assert_includes(&stale_passes(shell), expected);
    assert!(shell.run("tenure report").exits(0).stdout.contains("have changed since"));
    shell.test("--name e2e").exits(0);
    assert_eq!(stale_passes(shell), json!([]));
}

fn the_report_follows_the_worktree_of_a_reloader(world: &World) {
    let shell = Shell::in_repository(world);
    shell.serve("--reloads");
    shell.write("code", "two");
    shell.test("").exits(0);
    shell.run(COMMIT).exits(0);
    assert_eq!(stale_passes(shell), json!([]));
    shell.write("code", "six");
    assert_includes(&stale_passes(shell), json!([{"reason": "the worktree has changed since (code)"}]));

    // A link to itself can't be looked at, even by root. That is no proof that the worktree has been removed.
    shell.run("mv .git git && ln -s .git .git").exits(0);
    let stale = stale_passes(shell);
    assert!(text(&stale[0]["reason"]).starts_with("not compared: cannot look at"), "{stale}");
}

fn a_waiting_restart_holds_up_nothing_inside_the_run(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let web = "[services.web]\ncommand = 'exec fixture app'\nsources = 'code'\nready_timeout = 0";
    shell.write("tenure.toml", format!("services.other.command = 'exec fixture app'\n{web}"));
    let script = "exec tenure with web -- sh -c 'fixture tree && tenure with other -- true && tenure with web -- true'";
    let mut first = shell.command(script).start();
    first.ready();
    shell.write("code", "two");
    let mut second = shell.command("exec tenure with web -- fixture fetch web 2>&1").start();
    second.expect("tenure: waiting for");
    // Its own last command restarts web.
    end(first).exits(1).mentions("it was restarted");
    assert_eq!(second.finish().exits(0).count("two"), 1);
}

/// No folder is read again while its stamp is the same, once the stamps are old enough to be trusted.
fn a_change_is_seen_after_the_cache_has_settled(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.run("mkdir -p src/empty src/full && echo > src/a.py && echo > src/full/b.py").exits(0);
    shell.serve("--sources 'src/**/*.py' --sources code");
    let settle = || {
        eventually("the stamps are trusted", || {
            shell.test("").exits(0);
            world.sh("! grep -rq -D skip '\"signature\":null' \"$TENURE_HOME\"").run().status.success()
        });
    };
    let during_a_run = |edit: &str| {
        settle();
        shell.run(format!("tenure with web --fresh -- sh -c '{edit}'"))
    };
    for edit in ["echo > src/empty/c.py", "echo > src/d.py", "echo 2 > src/full/b.py", "rm src/a.py", "echo 2 > code"] {
        during_a_run(edit).exits(1).mentions("during the run");
    }
    during_a_run("echo > src/notes.txt; touch code; ln -s ../later src/link").exits(0);
    during_a_run("mkdir later; echo > later/e.py").exits(1);

    shell.remove("src/link");
    settle();
    shell.serve("--sources 'src/*.txt'");
    shell.run("tenure with web --fresh -- sh -c 'echo 2 > src/notes.txt'").exits(1);
}

fn a_glob_does_not_enter_another_worktree(world: &World) {
    let shell = Shell::in_repository(world);
    shell.serve("--sources '**/code'");
    shell.add_worktree("one/.claude/worktrees/inner");
    shell.test("").exits(0).is_quiet();
    assert_eq!((shell.generation("web"), shell.fresh()), (json!(1), Some(true)));
}

fn an_ignored_env_file_is_part_of_the_worktree(world: &World) {
    let shell = Shell::in_repository(world);
    shell.run("printf '.env\\n*.log\\n' > .gitignore && mkdir api && echo A=1 > api/.env").exits(0);
    shell.serve("");
    shell.run("echo > server.log && touch api/.env").exits(0);
    shell.test("").exits(0).is_quiet();
    shell.write("api/.env", "A=2");
    shell.test("").exits(0).mentions("the worktree has changed (api/.env)");
}

fn an_edit_during_the_start_is_named(world: &World) {
    let shell = Shell::in_repository(world);
    shell.write("tenure.toml", "services.web.command = 'echo > own.pid; exec fixture app'");
    assert!(!shell.test("").exits(0).stderr.contains("stale"));
    shell.write("tenure.toml", "services.web.command = 'echo edited > code; exec fixture app'");
    shell.run("tenure down; tenure with web -- true").exits(0).mentions("the worktree has changed (code)");
}

/// The times are lower bounds, which a busy machine can't break.
fn a_reloader_gets_time_to_see_an_edit(world: &World) {
    let shell = Shell::in_repository(world);
    shell.serve("--reloads");
    // The second edit leaves nothing for git to report, and the third is git's own.
    for edit in ["printf two > code", "printf one > code", "printf six > code && git checkout -q code"] {
        let began = Instant::now();
        shell.run(format!("{edit} && tenure with web -- true")).exits(0);
        assert!(began.elapsed() > Duration::from_millis(1900), "{edit}");
    }
    shell.test("").exits(0).is_quiet();
}

fn the_report_lists_a_pass_that_git_cannot_compare(world: &World) {
    let shell = Shell::in_repository(world);
    shell.serve("");
    shell.test("").exits(0);
    assert_eq!(stale_passes(shell), json!([]));
    shell.run("printf two > code && printf damaged > .git/index").exits(0);
    let stale = stale_passes(shell);
    assert!(stale[0]["reason"].as_str().is_some_and(|reason| reason.starts_with("not compared: ")), "{stale}");
}
