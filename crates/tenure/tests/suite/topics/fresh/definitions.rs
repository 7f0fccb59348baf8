//! A command, an env file, a folder or an address that changes under a running server.

use std::net::TcpListener;

use super::Shell;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        an_undeclared_service_is_named_and_restart_applies_the_change,
        a_declared_service_follows_its_definition,
        a_run_by_id_follows_the_service_that_it_has_replaced,
        the_callers_variables_are_no_part_of_it,
        a_mistake_in_the_new_definition_leaves_it_running,
        a_restart_enters_the_folder_that_is_there_now,
        what_refers_to_a_moved_address_is_restarted,
        a_worktrees_stack_follows_an_address_that_moves_late,
        a_served_service_is_not_taken_for_the_files,
        a_mistake_in_another_entry_does_not_make_a_served_service_fresh,
        up_fails_if_a_service_dies_while_another_starts,
    ]);
    suite.add(tests![a_sandboxed_caller_may_use_but_not_restart_or_redefine].needs(Need::Seccomp));
}

fn project<'a>(world: &'a World, keys: &str) -> Shell<'a> {
    let shell = Shell::in_folder(world, "one");
    shell.write("tenure.toml", format!("[services.web]\ncommand = 'exec fixture app'\nenv_file = '.env'\n{keys}"));
    shell.write(".env", "SETTING=secret-old");
    shell.run("tenure up").exits(0);
    shell
}

const REPLACE_COMMAND: &str =
    "sed 's/exec fixture/SETTING=typed exec fixture/' tenure.toml > new && mv new tenure.toml";

fn an_undeclared_service_is_named_and_restart_applies_the_change(world: &World) {
    let shell = project(world, "");
    shell.write(".env", "SETTING=secret-new");
    shell.run("tenure up").exits(0).mentions("web is stale: its definition has changed").mentions("tenure restart web");
    shell.test("").exits(0).prints("one secret-old\n").mentions("web is stale");
    assert_eq!(shell.fresh(), Some(false));
    shell.run("tenure restart web").exits(0);
    shell.test("").exits(0).is_quiet().prints("one secret-new\n");

    shell.run(REPLACE_COMMAND).exits(0);
    shell.run("tenure up").exits(1).mentions("another command");
    shell.test("--fresh").exits(0).prints("one typed\n");
    world.sh("grep -r -D skip secret- \"$TENURE_HOME\"").run().exits(1);
}

fn a_declared_service_follows_its_definition(world: &World) {
    let shell = project(world, "reloads = true");
    shell.write(".env", "# A comment is no change.\r\nSETTING=secret-old\r\n");
    shell.test("").exits(0).is_quiet();
    shell.write(".env", "SETTING=new");
    shell.run("tenure up").exits(0).mentions("restarting web: its definition has changed");
    assert_eq!(shell.ask("web"), "one new");
    shell.run(REPLACE_COMMAND).exits(0);
    shell.test("").exits(0).prints("one typed\n").mentions("(command)");
    assert_eq!((shell.generation("web"), world.live().len()), (json!(3), 1));
}

fn a_run_by_id_follows_the_service_that_it_has_replaced(world: &World) {
    let shell = project(world, "sources = 'code'");
    let old = shell.show("web")["id"].take();
    let by_old_id = format!("tenure with {} -- fixture fetch web", old.as_str().unwrap());
    shell.write(".env", "SETTING=new");
    shell.run(&by_old_id).exits(0).prints("one new\n");
    assert_ne!(shell.show("web")["id"], old);
    assert_eq!(shell.fresh(), Some(true));
    shell.run(&by_old_id).exits(1).prints("").mentions("is not running");
}

fn the_callers_variables_are_no_part_of_it(world: &World) {
    let shell = project(world, "sources = 'code'");
    shell.write(".env", "SETTING=${MINE}");
    shell.run("MINE=first tenure up").exits(0);
    shell.run("MINE=second tenure with web -- fixture fetch web").exits(0).is_quiet().prints("one first\n");
    shell.write("code", "two");
    shell.test("").exits(0).prints("two first\n");
}

fn a_mistake_in_the_new_definition_leaves_it_running(world: &World) {
    let shell = project(world, "sources = 'code'");
    shell.write(".env", "SETTING='never closed");
    for verb in ["up", "restart web", "with web -- echo ran"] {
        shell.run(format!("tenure {verb}")).exits(125).prints("").mentions(".env");
    }
    assert_eq!(shell.ask("web"), "one secret-old");
}

fn a_restart_enters_the_folder_that_is_there_now(world: &World) {
    let dist = Shell::in_folder(world, "one/dist");
    let shell = project(world, "cwd = 'dist'");
    shell.run("rm -r dist").exits(0);
    shell.run("tenure restart web").exits(1).mentions("is gone");
    shell.run("mkdir dist").exits(0);
    dist.write("code", "rebuilt");
    shell.test("").exits(0).mentions("its folder has been replaced");
    assert_eq!(shell.fresh(), Some(false));
    shell.run("tenure restart web").exits(0);
    shell.test("").exits(0).is_quiet().prints("rebuilt secret-old\n");
}

fn what_refers_to_a_moved_address_is_restarted(world: &World) {
    let (shell, first_port) = (Shell::in_folder(world, "one"), spare_port());
    let file = |keys: &str, port: u16| {
        let web = "[services.web]\ncommand = 'exec fixture app'\nenv.SETTING = '{db.port}'\nneeds = 'db'";
        shell
            .write("tenure.toml", format!("{web}\n[services.db]\ncommand = 'exec fixture app'\nport = {port}\n{keys}"));
    };
    file("sources = []", first_port);
    shell.run("tenure up").exits(0);
    assert_eq!(shell.ask("web"), format!("one {first_port}"));
    file("sources = []", first_port + 1);
    shell.test("").exits(0).prints(&format!("one {}\n", first_port + 1)).mentions("the address of db has changed");

    // It comes back by another way, and on another port.
    shell.run("tenure stop db").exits(0);
    let _stranger = TcpListener::bind(("127.0.0.1", first_port + 1)).unwrap();
    shell.run("tenure up").exits(0).mentions("web is stale: the address of db has changed");
    shell.run("tenure restart web").exits(0);
    assert_eq!(shell.ask("web"), format!("one {}", shell.show("db")["lease"]["port"]));
}

/// `web` does not need `db`, so its turn is over before `db` has picked its port.
fn a_worktrees_stack_follows_an_address_that_moves_late(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let file = r#"
        scope = "worktree"
        services.web = { command = "exec fixture app", env.SETTING = "{db.port}" }
        services.db.command = "PORT=$(cat port) exec fixture app""#;
    shell.write("tenure.toml", file);
    let first_port = spare_port();
    shell.write("port", first_port.to_string());
    shell.run("tenure up db && tenure up && tenure stop db").exits(0);
    shell.write("port", (first_port + 1).to_string());
    shell.run("tenure up").exits(0).mentions("restarting web: the address of db has changed");
    assert_eq!(shell.ask("web"), format!("one {}", first_port + 1));
}

fn up_fails_if_a_service_dies_while_another_starts(world: &World) {
    let shell = Shell::in_folder(world, "one");
    let file = r#"
        services.db.command = "echo $$ > db.pid; exec fixture app"
        services.api = { command = "kill $(cat db.pid); tenure wait db; exec fixture app", needs = "db" }"#;
    shell.write("tenure.toml", file);
    shell.run("tenure up").exits(1).prints("").mentions("db");
    assert_eq!(world.live(), [] as [Value; 0]);
}

fn a_sandboxed_caller_may_use_but_not_restart_or_redefine(world: &World) {
    let shell = project(world, "sources = 'code'");
    let test = "fixture with lack=clone3 -- tenure with web -- fixture fetch web";
    shell.run(test).exits(0).prints("one secret-old\n");
    for (file, text) in [("code", "two"), (".env", "SETTING=new")] {
        shell.write(file, text);
        shell.run(test).exits(3).prints("").mentions("outside the sandbox");
        assert_eq!(shell.ask("web"), "one secret-old");
    }
}

fn a_served_service_is_not_taken_for_the_files(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("--sources code");
    shell.write("tenure.toml", "services.web = { command = ['fixture', 'app'], env.SETTING = 'new' }");
    shell.run("tenure up").exits(0).mentions("not as its tenure.toml has it");
    shell.test("").exits(0).mentions("not as its tenure.toml has it");
    assert_eq!(shell.fresh(), None);
}

fn a_mistake_in_another_entry_does_not_make_a_served_service_fresh(world: &World) {
    let shell = Shell::in_folder(world, "one");
    shell.serve("--sources code");
    shell.write("tenure.toml", "services.web.command = ['fixture', 'app']\nservices.other.comand = 'x'");
    shell.test("").exits(0).mentions("not as its tenure.toml has it");
    assert_eq!(shell.fresh(), None);
}
