//! A `.git` that appears while a service runs: a sandboxed agent's own repository, or Codex's placeholder.

use super::{COMMIT, Shell};
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            a_repository_in_place_of_a_file_is_not_asked,
            a_repository_made_around_a_service_is_not_asked,
            a_repository_made_around_a_step_is_not_asked,
            each_edit_in_a_submodule_is_seen,
            a_placeholder_in_a_subfolder_changes_nothing,
        ]
        .needs(Need::Program("git")),
    );
    suite.add(tests![an_empty_git_folder_marks_a_project_unless_it_is_codexs]);
}

/// Makes a repository in which `git status` leaves the file `filtered` in the home folder.
fn plant(shell: Shell<'_>, folder: &str) {
    let filter = "git config filter.a.clean 'touch \"$HOME/filtered\"; cat'; echo 'f filter=a' >.git/info/attributes";
    shell.run(format!("git init -q {folder}; cd {folder}; echo one >f; {COMMIT}; {filter}; echo two >f")).exits(0);
}

#[track_caller]
fn assert_not_filtered(world: &World) {
    assert!(!world.path("../home/filtered").exists(), "git has run in the planted repository");
}

fn a_repository_in_place_of_a_file_is_not_asked(world: &World) {
    let one = Shell::in_repository(world);
    one.run(format!("echo >notes; {COMMIT}")).exits(0);
    one.serve("");
    one.test("").exits(0).is_quiet();
    one.run("rm notes").exits(0);
    plant(one, "notes");
    assert!(one.run("tenure report").exits(0).stdout.contains("has changed since (notes)"));
    one.test("").exits(0).mentions("may be stale");
    assert_not_filtered(world);
}

fn a_repository_made_around_a_service_is_not_asked(world: &World) {
    let one = Shell::in_repository(world);
    Shell::in_folder(world, "one/api");
    one.write("tenure.toml", "[services.web]\ncommand = 'exec fixture app'\ncwd = 'api'");
    one.run("tenure up").exits(0);
    plant(one, "api");
    one.test("").exits(0).mentions("another git repository");
    one.run("tenure ps && tenure report").exits(0);
    assert_not_filtered(world);
}

fn a_repository_made_around_a_step_is_not_asked(world: &World) {
    let (one, app) = (Shell::in_repository(world), Shell::in_folder(world, "one/app"));
    let step = "[services.step]\ncommand = 'true'\noneshot = true\n";
    app.write("tenure.toml", format!("{step}[services.web]\ncommand = 'exec fixture app'\nneeds = 'step'"));
    app.run("tenure up").exits(0);
    plant(one, "app");
    assert!(one.run("tenure ps").exits(0).stdout.contains("web"));
    assert_not_filtered(world);
}

fn each_edit_in_a_submodule_is_seen(world: &World) {
    let one = Shell::in_repository(world);
    Shell::in_folder(world, "library").run(format!("git init -q && {COMMIT}")).exits(0);
    one.run(format!("git -c protocol.file.allow=always submodule -q add ../library 's[u]b' && {COMMIT}")).exits(0);
    one.write("s[u]b/code", "first");
    one.serve("");
    one.test("").exits(0).is_quiet();
    one.write("s[u]b/code", "second");
    one.test("").exits(0).mentions("may be stale");
}

fn a_placeholder_in_a_subfolder_changes_nothing(world: &World) {
    let (one, app) = (Shell::in_repository(world), Shell::in_folder(world, "one/app"));
    one.write("tenure.toml", "[services.api]\ncommand = 'exec fixture app'");
    let url = app.serve("");
    app.run("mkdir .git").exits(0);
    assert_eq!(app.serve(""), url);
    app.write("code", "edited");
    app.test("").exits(0).mentions("may be stale");
    app.run("tenure up api").exits(0);
}

fn an_empty_git_folder_marks_a_project_unless_it_is_codexs(world: &World) {
    for (folders, session) in [("shop/.git shop/sub", "shop@"), ("shop/.agents", "sub@")] {
        world.sh(format!("mkdir -p {folders}; cd shop/sub; tenure run -- true")).run().exits(0);
        assert!(text(&world.last_record()["session"]).starts_with(session));
    }
}
