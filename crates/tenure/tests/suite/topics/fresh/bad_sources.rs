//! Globs and files that can't be compared. `fresh` is then never true.

use std::fs;

use super::Shell;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_malformed_glob_is_named_and_starts_nothing,
        a_glob_that_matches_nothing_is_named,
        a_loop_of_links_is_named,
        too_many_files_are_refused,
        a_fifo_among_the_sources_is_not_opened,
        a_damaged_cache_changes_no_result,
    ]);
    suite.add(tests![what_cannot_be_read_is_named].by(User::Ordinary));
    suite.add(tests![a_worktree_that_git_cannot_read_is_not_fresh].needs(Need::Program("git")));
}

#[track_caller]
fn assert_in_doubt(shell: Shell<'_>, words: &str) {
    shell.test("").exits(0).mentions(words);
    assert_eq!(shell.fresh(), None);
    shell.test("--fresh").exits(2).mentions(words);
    assert_includes(&shell.attribution(), json!([{"verdict": "unknown", "fresh": null}]));
}

fn a_malformed_glob_is_named_and_starts_nothing(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let refused = shell.run("tenure serve web --sources 'src/[a' -- touch ran");
    assert!(refused.exits(125).stderr.contains("'src/[a' is not a valid glob"));
    shell.write("tenure.toml", "[services.web]\ncommand = 'touch ran'\nsources = ['code', '{a,b']");
    shell.run("tenure up").exits(125).mentions("tenure.toml:3: services.web.sources").mentions("'{a,b'");
    assert!(!world.path("one/ran").exists());
}

fn a_glob_that_matches_nothing_is_named(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let served = shell.run("tenure serve web --sources code --sources 'scr/**' -- fixture app");
    served.exits(0).mentions("'scr/**' matches no file");
    assert_in_doubt(shell, "'scr/**' matches no file");
    // The other glob still counts.
    shell.write("code", "two");
    shell.test("").exits(0).prints("two\n");
}

fn a_loop_of_links_is_named(world: &World) {
    for (folder, link) in [("one", "ln -s .. src/up"), ("two", "ln -s self src/self")] {
        let shell = Shell::in_folder(world, folder);
        shell.run(format!("mkdir src && echo > src/a && {link}")).exits(0);
        shell.serve("--sources src");
        assert_in_doubt(shell, &format!("work/{folder}/src/"));
    }
}

fn what_cannot_be_read_is_named(world: &World) {
    for (folder, hidden) in [("one", "src/deep/a"), ("two", "src/deep")] {
        let shell = Shell::in_folder(world, folder);
        shell.run(format!("mkdir -p src/deep && echo > src/a && echo > src/deep/a && chmod 0 {hidden}")).exits(0);
        shell.serve("--sources src");
        assert_in_doubt(shell, &format!("{hidden}: Permission denied"));
        shell.run(format!("chmod 700 {hidden}")).exits(0);
        shell.test("--fresh").exits(0);
        assert_eq!(shell.fresh(), Some(true));
    }
}

/// Links make 201,000 files out of 1,000.
fn too_many_files_are_refused(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.run("mkdir files src").exits(0);
    for number in 0..1000 {
        shell.write(&format!("files/{number}"), "");
    }
    for number in 0..201 {
        std::os::unix::fs::symlink("../files", world.path(&format!("one/src/{number}"))).unwrap();
    }
    shell.serve("--sources 'src/**'");
    shell.test("").exits(0).mentions("'src/**' covers more than 200000 files");
    assert_eq!(shell.fresh(), None);
}

fn a_fifo_among_the_sources_is_not_opened(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.run("mkfifo pipe && ln -s nowhere dangling").exits(0);
    shell.serve("--sources '*'");
    shell.test("").exits(0).is_quiet();
}

fn a_damaged_cache_changes_no_result(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("--sources code");
    let found = world.sh("find \"$TENURE_HOME\" -name sources").run();
    let cache = found.exits(0).stdout.trim();
    fs::write(cache, "{\"signature\":").unwrap();
    shell.test("").exits(0).is_quiet();
    assert_eq!(shell.fresh(), Some(true));
    fs::remove_file(cache).unwrap();
    shell.write("code", "two");
    shell.test("").exits(0).prints("two\n");
}

fn a_worktree_that_git_cannot_read_is_not_fresh(world: &World) {
    let shell = Shell::in_repository(world);
    shell.serve("");
    shell.write(".git/index", "damaged");
    shell.test("").exits(0).mentions("cannot tell whether web is fresh: `git status` failed");
    assert_eq!(shell.fresh(), None);
}
