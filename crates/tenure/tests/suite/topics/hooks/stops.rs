//! A stop reads only the end of the journal, and must still tell what the whole of it would.

use std::fs;

use super::Client;
use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_pass_before_the_last_stop_makes_up_for_a_slower_failure,
        a_popped_stash_brings_back_an_old_failure,
        a_stop_that_is_not_heeded_loses_nothing,
        a_damaged_record_is_told_once,
    ]);
    suite.add(tests![a_stop_reads_little_of_a_long_session].needs(Need::Linux));
}

#[track_caller]
fn news(client: &mut Client<'_>) -> Option<String> {
    client.hook("Stop", json!({}))["reason"].as_str().map(String::from)
}

fn a_pass_before_the_last_stop_makes_up_for_a_slower_failure(world: &World) {
    world.run("mkfifo up go").exits(0);
    let mut client = Client::start(world, "", "claude");
    client.shell("tenure run --name unit -- sh -c 'echo >up; read -r _ <go; false' & read -r _ <up");
    client.shell("tenure run --name unit -- true");
    assert!(news(&mut client).is_some_and(|news| news.contains("Still running")));
    client.shell("echo >go; ! wait $!");
    assert_eq!(news(&mut client), None);
    client.shell("tenure report");
}

fn a_popped_stash_brings_back_an_old_failure(world: &World) {
    let mut client = Client::start(world, "", "claude");
    for (line, status) in [("npm test", 1), ("git stash", 0), ("npm test", 0)] {
        client.ran(line, status);
    }
    assert_eq!(news(&mut client), None);
    client.ran("git stash pop", 0);
    assert!(news(&mut client).is_some_and(|news| news.contains("Failed: `npm test`")));
}

fn a_stop_that_is_not_heeded_loses_nothing(world: &World) {
    let mut client = Client::start(world, "", "claude");
    client.ran("npm test", 1);
    assert_eq!(client.hook("Stop", json!({"stop_hook_active": true})), Value::Null);
    client.ran("npm run lint", 0);
    world.run("tenure run --session b -- true").exits(0);
    assert!(news(&mut client).is_some_and(|news| news.contains("Failed: `npm test`")));
    world.run("tenure run --session b -- false").exits(1);
    assert_eq!(news(&mut client), None);
}

fn append_to_journal(world: &World, text: &str) {
    let path = world.state().join("journal/current.jsonl");
    fs::write(&path, fs::read_to_string(&path).unwrap() + text).unwrap();
}

fn a_damaged_record_is_told_once(world: &World) {
    let mut client = Client::start(world, "", "claude");
    for count in ["1 damaged record", "2 damaged records"] {
        client.ran("npm test", 0);
        assert_eq!(news(&mut client), None);
        append_to_journal(world, "\n{\"schema\":1,\"id\n");
        assert!(news(&mut client).is_some_and(|news| news.contains(count)));
        assert_eq!(news(&mut client), None);
    }
}

fn a_stop_reads_little_of_a_long_session(world: &World) {
    let mut client = Client::start(world, "", "claude");
    client.ran("npm run lint", 0);
    let (record, mut copies) = (world.last_record(), String::new());
    let line = fs::read_to_string(world.state().join("journal/current.jsonl")).unwrap();
    for number in 0..10_000 {
        copies += &line.replace(text(&record["id"]), &format!("{number:012}"));
    }
    append_to_journal(world, &copies);
    assert_eq!(news(&mut client), None);
    client.ran("npm test", 1);

    world.write("event", json!({"hook_event_name": "Stop", "session_id": "one"}).to_string());
    // A process's count includes that of the children which it has waited for.
    client.shell("sh -c 'tenure hook claude <event >answer; cat /proc/$$/io >counts'");
    assert!(world.read("answer").contains("Failed: `npm test`"));
    let read: usize = world.read("counts").split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(read < copies.len() / 4, "it has read {read} bytes, and the journal has {}", copies.len());
}
