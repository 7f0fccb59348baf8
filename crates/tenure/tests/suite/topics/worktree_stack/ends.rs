//! When a stack ends: with its lease or its worktree, and not with whoever started it.

use super::{SERVICES, SHARED, User, live_count, stack, stop_all};
use crate::support::{Need, Served, Suite, World, eventually, millis, seconds, tests, text};

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![it_ends_with_its_worktree, it_outlives_the_session_that_started_it]
            .needs(Need::Program("git"))
            .on_each_backend(),
    );
    suite.add(
        tests![
            it_ends_when_its_worktree_is_moved_or_deleted,
            a_replaced_git_entry_ends_nothing,
            a_step_ends_with_its_worktree,
            what_has_left_the_file_is_named_and_stopped,
            a_use_extends_the_lease,
            no_service_expires_before_one_that_needs_it,
            the_term_can_be_a_default,
        ]
        .needs(Need::Program("git")),
    );
}

#[track_caller]
fn wait_for_end(world: &World, service: &Served) -> String {
    service.server.wait_until_gone();
    eventually("its end is recorded", || world.show(service.id())["outcome"] != "running");
    let record = world.show(service.id());
    assert_eq!(record["cleanup"]["state"], "clean");
    text(&record["reason"]).to_owned()
}

fn it_ends_with_its_worktree(world: &World) {
    let person = User::person(world, stack());
    let there = person.add_worktree("fix");
    for user in [person, there] {
        user.run("tenure up").exits(0);
    }
    let (main, db, web) = (person.server("web"), there.server("db"), there.server("web"));
    person.run("git worktree remove --force ../fix").exits(0);
    for service in [db, web] {
        assert!(wait_for_end(world, &service).contains("its worktree was removed"));
    }
    main.assert_untouched();
    stop_all(world);
}

fn it_ends_when_its_worktree_is_moved_or_deleted(world: &World) {
    let person = User::person(world, stack());
    let there = person.add_worktree("fix");
    for (user, removal) in [(there, "mv fix trash"), (person, "rm -rf shop")] {
        user.run("tenure up db").exits(0);
        let db = user.server("db");
        world.run(removal).exits(0);
        assert!(wait_for_end(world, &db).contains("its worktree"));
    }
    stop_all(world);
}

fn a_replaced_git_entry_ends_nothing(world: &World) {
    let there = User::person(world, stack()).add_worktree("fix");
    there.run("tenure up db && cp .git copy && mv copy .git").exits(0);
    // The keeper answers this only after it has dealt with the event.
    there.run("tenure renew db --ttl 1h").exits(0);
    let db = there.server("db");
    there.run("rm .git").exits(0);
    wait_for_end(world, &db);
    stop_all(world);
}

fn it_outlives_the_session_that_started_it(world: &World) {
    let person = User::person(world, stack());
    person.run("tenure session run --record record.json -- tenure up").exits(0);
    assert_eq!(world.read_json("shop/record.json")["cleanup"]["state"], "clean");
    assert_eq!((person.test(), live_count(world)), (person.server("web").server.pid, 2));
    stop_all(world);
}

fn a_step_ends_with_its_worktree(world: &World) {
    let file = format!("{SHARED}services.step = {{ oneshot = true, command = 'exec fixture listener port=0' }}");
    let person = User::person(world, file);
    let up = person.add_worktree("fix").command("exec tenure up").start();
    eventually("the step runs", || world.is_anything_left());
    person.run("git worktree remove --force ../fix").exits(0);
    up.finish().exits(1).mentions("its worktree was removed");
    world.assert_all_settled();
}

fn what_has_left_the_file_is_named_and_stopped(world: &World) {
    let person = User::person(world, stack());
    person.run("tenure up").exits(0);
    world.write("shop/tenure.toml", stack().replace("db", "cache"));
    person.run("tenure up").exits(0).mentions("db is no longer in");
    person.run("rm tenure.toml && tenure down").exits(0);
    assert_eq!(live_count(world), 0);
    stop_all(world);
}

fn a_use_extends_the_lease(world: &World) {
    let person = User::person(world, stack());
    person.run("tenure up && tenure renew db --ttl 1h && tenure renew web --ttl 48h").exits(0);
    let ends = || ["db", "web"].map(|name| text(&person.server(name).record["lease"]["expires"]).to_owned());
    let [db, web] = ends();
    person.job().run(format!("tenure url {}", person.server("db").id())).exits(0);
    assert_eq!(ends()[0], db, "a stranger has no say");
    person.agent("one").test();
    let [db_after, web_after] = ends();
    assert!(db_after > db && db_after < web, "{db} became {db_after}");
    assert_eq!(web_after, web, "a longer lease stays");
    stop_all(world);
}

fn no_service_expires_before_one_that_needs_it(world: &World) {
    let person = User::person(world, format!("{SERVICES}[services.docs]\ncommand = 'exec fixture listener'"));
    person.run("tenure up").exits(0);
    let [db, web, docs] = ["db", "web", "docs"].map(|name| person.server(name));
    let [short, long] = [100, 600].map(|count| seconds(millis(count)));
    person.run(format!("tenure renew db --ttl {short} && tenure renew docs --ttl {long}")).exits(0);
    assert!(wait_for_end(world, &docs).contains("lease ran out"));
    db.assert_untouched();
    assert!(person.run("tenure ps").exits(0).stdout.contains("while needed"));
    person.run("tenure stop web").exits(0);
    web.assert_gone();
    assert!(wait_for_end(world, &db).contains("lease ran out"));
    world.wait_until_all_settled();
}

fn the_term_can_be_a_default(world: &World) {
    let person = User::person(world, format!("{SHARED}[defaults]\nttl = 'none'\n{SERVICES}ttl = '1h'"));
    person
        .run("tenure up && tenure serve a -- fixture listener && tenure serve b --ttl 1h -- fixture listener")
        .exits(0);
    let is_endless = |name| person.server(name).record["lease"]["expires"].is_null();
    assert_eq!(["db", "web", "a", "b"].map(is_endless), [true, false, true, false]);

    person
        .run("mkdir -p \"$HOME/.config/tenure\" && echo 'defaults.ttl = 3600' > \"$HOME/.config/tenure/config.toml\"")
        .exits(0);
    person.run("tenure serve c -- fixture listener").exits(0).mentions("defaults.ttl is ignored");
    assert!(!is_endless("c"));
    stop_all(world);
}
