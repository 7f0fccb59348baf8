//! One conversation in several worktrees and folders.

use std::fs;

use super::{COMMIT, Shell, answer};
use crate::support::*;
use crate::topics::mcp::Client;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            each_worktree_serves_its_own,
            each_worktree_brings_up_its_own,
            no_verb_reaches_another_worktrees_service,
            a_worktree_inside_another_is_a_place_of_its_own,
            a_submodule_belongs_to_its_worktree,
            a_second_stop_does_not_move_on_to_another_place,
            a_worktree_that_is_made_again_is_another_place,
            a_moved_worktree_keeps_its_service,
            another_folder_of_the_worktree_is_refused,
            a_pass_in_one_worktree_hides_no_failure_in_another,
            the_mcp_tools_look_in_the_place_of_their_cwd,
            each_worktree_has_a_stable_url,
        ]
        .needs(Need::Program("git"))
        .by(User::Ordinary),
    );
    suite.add(tests![a_job_may_serve_in_one_folder_and_test_in_another, a_file_that_defines_the_name_hides_others]);
    suite.add(tests![a_service_without_the_fence_is_not_given_out_as_fenced].needs(Need::Fence));
}

const FILE: &str = "services.web.command = 'exec fixture app'";

fn each_worktree_serves_its_own(world: &World) {
    let one = Shell::in_repository(world);
    let two = one.add_worktree("two");
    let (first, second) = (one.serve(""), two.serve(""));
    assert_eq!([answer(&first), answer(&second)], ["one", "two"]);
    assert_eq!([one.serve(""), two.serve("")], [first.clone(), second]);
    one.test("").exits(0).is_quiet().prints("one\n");
    two.test("").exits(0).is_quiet().prints("two\n");
    assert_eq!(one.show("web")["session"], two.show("web")["session"]);

    two.run("tenure stop web").exits(0);
    two.test("").exits(1).prints("");
    assert_eq!(answer(&first), "one");
}

fn each_worktree_brings_up_its_own(world: &World) {
    let one = Shell::in_repository(world);
    one.write("tenure.toml", FILE);
    one.run(COMMIT).exits(0);
    let two = one.add_worktree("two");
    one.run("tenure up").exits(0);
    two.test("").exits(0).prints("two\n");
    two.run("tenure up").exits(0);
    assert_eq!([one.ask("web"), two.ask("web")], ["one", "two"]);
    for _ in 0..2 {
        two.run("tenure down").exits(0);
        assert_eq!((world.live().len(), one.ask("web")), (1, "one".into()));
    }
}

fn no_verb_reaches_another_worktrees_service(world: &World) {
    let one = Shell::in_repository(world);
    let two = one.add_worktree("two");
    let url = one.serve("");
    let before = one.show("web");
    let verbs = ["stop web", "restart web", "renew web --ttl 1", "url web", "url web --stable", "logs web", "show web"];
    for verb in verbs.iter().chain(&["wait web", "probe web", "with web -- echo ran"]) {
        let finished = two.run(format!("tenure {verb}"));
        let said = format!("{}{}", finished.exits(1).stdout, finished.stderr);
        assert!(said.contains("another worktree's") && !said.contains("ran\n"), "{verb}: {said}");
    }
    two.run("tenure env").exits(0).prints("");
    two.run(format!("tenure port {} --release", http::port_of(&url))).exits(3);
    assert_eq!(one.show("web")["lease"], before["lease"]);

    // A caller that gives the id or names the session knows whose it is.
    let (id, session) = (text(&before["id"]), text(&before["session"]));
    two.run(format!("tenure with {id} -- fixture fetch web")).exits(0).prints("one\n");
    two.test(&format!("--session {session}")).exits(0).prints("one\n").mentions("work/one");
}

fn a_worktree_inside_another_is_a_place_of_its_own(world: &World) {
    let one = Shell::in_repository(world);
    let url = one.serve("");
    let inner = one.add_worktree("one/.claude/worktrees/inner");
    inner.test("").exits(1).prints("");
    assert_eq!(answer(&inner.serve("")), inner.folder);
    // Its files are no change of the outer worktree.
    one.test("").exits(0).is_quiet().prints("one\n");
    assert_eq!(answer(&url), "one");
}

fn a_second_stop_does_not_move_on_to_another_place(world: &World) {
    let (one, other) = (Shell::in_repository(world), Shell::in_folder(world, "other"));
    let url = other.serve("");
    one.serve("");
    one.run("tenure stop web").exits(0);
    let again = one.run("tenure stop web");
    assert!(format!("{}{}", again.exits(0).stdout, again.stderr).contains("had already ended"));
    one.test("").exits(1).prints("");
    assert_eq!(answer(&url), "other");
}

fn a_worktree_that_is_made_again_is_another_place(world: &World) {
    let one = Shell::in_repository(world);
    let two = one.add_worktree("two");
    two.serve("");
    let old = two.show("web");
    one.run("git worktree remove --force ../two").exits(0);
    let two = one.add_worktree("two");
    two.write("code", "new");

    two.test("").exits(1).prints("");
    two.test(&format!("--session {}", text(&old["session"]))).exits(1).prints("");
    two.run(format!("tenure with {} -- fixture fetch web", text(&old["id"]))).exits(1).prints("");
    two.run("tenure serve web -- fixture app").exits(0).mentions(&format!("tenure stop {}", text(&old["id"])));
    two.test("").exits(0).prints("new\n");
    two.run(format!("tenure stop {}", text(&old["id"]))).exits(0);
    assert_eq!(two.ask("web"), "new");
}

fn a_moved_worktree_keeps_its_service(world: &World) {
    let one = Shell::in_repository(world);
    let url = one.add_worktree("two").serve("");
    one.run("git worktree move ../two ../moved").exits(0);
    let (moved, newcomer) = (Shell { world, folder: "moved" }, one.add_worktree("two"));
    newcomer.write("code", "newcomer");
    newcomer.test("").exits(1).prints("");
    moved.write("code", "edited");
    moved.run("tenure restart web").exits(0);
    assert_eq!(answer(&url), "edited");
    moved.test("").exits(0).is_quiet().prints("edited\n");
}

fn another_folder_of_the_worktree_is_refused(world: &World) {
    let one = Shell::in_repository(world);
    let inner = Shell::in_folder(world, "one/inner");
    let url = one.serve("");
    inner.run("tenure serve web -- fixture app").exits(1).prints("").mentions("another folder");
    inner.test("").exits(0).is_quiet().prints("one\n");
    // Nothing is started, so no cap is set.
    one.run("tenure serve web --memory 1G -- fixture app").exits(1).prints("").mentions("--memory 1G");
    assert_eq!((world.live().len(), answer(&url)), (1, "one".into()));
}

fn a_service_without_the_fence_is_not_given_out_as_fenced(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("");
    shell.run("tenure serve web --fence -- fixture app").exits(1).prints("").mentions("--fence");
}

fn a_job_may_serve_in_one_folder_and_test_in_another(world: &World) {
    let [server, tests, third] = ["server", "tests", "third"].map(|folder| Shell::in_folder(world, folder));
    server.serve("");
    tests.test("").exits(0).prints("server\n").mentions("work/server");
    third.serve("");
    tests.test("").exits(1).prints("").mentions("work/server").mentions("work/third");
    tests.run("tenure stop web").exits(1);
    assert_eq!(world.live().len(), 2);
}

fn a_file_that_defines_the_name_hides_others(world: &World) {
    let [other, project] = ["other", "project"].map(|folder| Shell::in_folder(world, folder));
    let url = other.serve("");
    project.write("tenure.toml", FILE);
    project.run("tenure stop web").exits(1).mentions("tenure up");
    project.run("tenure down").exits(0);
    project.test("").exits(0).prints("project\n");
    assert_eq!(answer(&url), "other");
}

fn a_pass_in_one_worktree_hides_no_failure_in_another(world: &World) {
    let one = Shell::in_repository(world);
    let (two, inner) = (one.add_worktree("two"), Shell::in_folder(world, "one/inner"));
    one.run("tenure run --name unit -- false").exits(1);
    two.run("tenure run --name unit -- true").exits(0);
    two.run("tenure report").exits(1);
    fs::remove_dir_all(world.path("two")).unwrap();
    one.run("tenure report").exits(1);
    inner.run("tenure run --name unit -- true").exits(0);
    one.run("tenure report").exits(0);
}

fn the_mcp_tools_look_in_the_place_of_their_cwd(world: &World) {
    let one = Shell::in_repository(world);
    let two = one.add_worktree("two");
    let mut client = Client::greet(one.command("exec tenure mcp --session agent").start());
    client.call("serve", json!({"name": "only", "command": "exec fixture app"}), false);
    client.call("stop", json!({"name": "only", "cwd": "../two"}), true);
    client.call("stop", json!({"name": "only"}), false);
    let mut serve = |cwd: &str| {
        let arguments = json!({"name": "web", "command": "exec fixture app", "cwd": cwd, "sources": ["code"]});
        client.call("serve", arguments, false)
    };
    let (first, second) = (serve("."), serve("../two"));
    assert_eq!([answer(text(&first["url"])), answer(text(&second["url"]))], ["one", "two"]);
    two.write("code", "edited");
    let again = serve("../two");
    assert_eq!(answer(text(&again["url"])), "edited");
    assert!(text(&again["notes"][0]).contains("restarting web"), "{again}");

    client.call("stop", json!({"name": "web", "cwd": "../two"}), false);
    assert_eq!((world.live().len(), answer(text(&first["url"]))), (1, "one".into()));
}

fn each_worktree_has_a_stable_url(world: &World) {
    let _proxy = crate::topics::attribution::Proxy(world);
    let one = Shell::in_repository(world);
    let two = one.add_worktree("two");
    let urls = [one, two].map(|shell| {
        shell.serve("");
        let url = shell.command("tenure url web --stable").env("TENURE_PROXY_IDLE", seconds(forever())).run();
        url.exits(0).stdout.trim().to_owned()
    });
    assert_eq!([answer(&urls[0]), answer(&urls[1])], ["one", "two"]);
    two.test("--pinned").exits(0).prints("two\n");
    two.run("tenure stop web").exits(0);
    http::get(&urls[1], "/").has(503, "");
    assert_eq!(answer(&urls[0]), "one");
}

fn a_submodule_belongs_to_its_worktree(world: &World) {
    let one = Shell::in_repository(world);
    Shell::in_folder(world, "library").run(format!("git init -q && {COMMIT}")).exits(0);
    let submodule = "git -c protocol.file.allow=always submodule -q";
    one.run(format!("{submodule} add ../library sub && {COMMIT}")).exits(0);
    one.add_worktree("two").run(format!("{submodule} update --init")).exits(0);
    let url = Shell { world, folder: "one/sub" }.serve("");
    for folder in ["two", "two/sub"] {
        Shell { world, folder }.run("tenure stop web").exits(1).mentions("another worktree's");
    }
    assert_eq!(answer(&url), "library");
}
