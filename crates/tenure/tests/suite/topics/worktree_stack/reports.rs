//! The failures of a worktree's stack are in the report of whoever has used it.

use std::fs;

use super::{SHARED, User, stack, stop_all};
use crate::support::{Need, Signal, Suite, World, eventually, tests};

pub fn register(suite: &mut Suite) {
    let tests = tests![a_crash_reaches_those_who_used_it, a_failed_step_reaches_the_agent_that_asked];
    suite.add(tests.needs(Need::Program("git")));
}

fn a_crash_reaches_those_who_used_it(world: &World) {
    let person = User::person(world, stack());
    person.run("tenure up").exits(0);
    let (user, bystander, parent) = (person.agent("one"), person.agent("two"), person.agent("three"));
    user.test();
    parent.run("tenure session run -- tenure with web -- true").exits(0);
    user.run("tenure report").exits(0);

    let db = person.server("db");
    db.server.signal(Signal::KILL);
    eventually("the crash is recorded", || world.show(db.id())["outcome"] == "failed");
    for reporter in [user, parent, person] {
        assert_eq!(reporter.run("tenure report --json").exits(1).json()["failed"][0]["id"], db.id());
    }
    bystander.run("tenure report").exits(0);
    assert_eq!(bystander.run("tenure show db --json").exits(0).json()["id"], db.id());

    person.run("tenure up").exits(0);
    user.run("tenure report").exits(0);

    let journal = world.state().join("journal/current.jsonl");
    let damaged = fs::read_to_string(&journal).unwrap().replace(r#""outcome":"failed""#, r#""outcome":7"#);
    fs::write(&journal, damaged).unwrap();
    assert!(user.run("tenure report").exits(2).stdout.contains("damaged"));
    stop_all(world);
}

fn a_failed_step_reaches_the_agent_that_asked(world: &World) {
    let file = format!("{SHARED}[services.migrate]\ncommand = 'echo no table; test -e mended'\noneshot = true");
    let person = User::person(world, file);
    let agent = person.agent("one");
    agent.run("tenure up").exits(1);
    assert_eq!(agent.run("tenure report --json").exits(1).json()["failed"][0]["name"], "migrate");
    assert!(agent.run("tenure logs migrate").exits(0).stdout.contains("no table"));
    person.run("touch mended && tenure up").exits(0);
    agent.run("tenure report").exits(0);
    stop_all(world);
}
