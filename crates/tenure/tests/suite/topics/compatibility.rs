//! State folders that earlier releases wrote. The samples are never changed.

use std::fs;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![format_1_opens_whole, a_later_format_is_refused_and_left_alone]);
}

/// Built in, since the suite also runs where the checkout is not.
macro_rules! sample {
    ($folder:literal: $($path:literal),+ $(,)?) => {
        [$(($path, include_str!(concat!("../../samples/", $folder, "/", $path)))),+]
    };
}

fn format_1_opens_whole(world: &World) {
    let files = sample!("format-1":
        "format",
        "journal/current.jsonl",
        "live/7jt2sagg1y7w",
        "ports",
        "sessions/a/services/web/generation.2",
        "sessions/a/services/web/lock",
        "sessions/a/services/web/log",
        "sessions/a/services/web/port",
        "sessions/a/session.json",
        "sessions/child/session.json",
    );
    for (path, content) in files {
        let path = world.state().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    let history = world.run("tenure history --session a --json").exits(0).is_quiet().list();
    assert_includes(&history[0], json!({"name": "lost", "outcome": "unknown", "cleanup": {"state": "unknown"}}));
    let stored: Vec<Value> = files[1].1.lines().rev().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!((stored.len(), history.len()), (5, 6));
    history[1..].iter().zip(stored).for_each(|(read, stored)| assert_includes(read, stored));

    assert_eq!(world.run("tenure logs web --session a").exits(0).count("hello"), 2);
    let served = world.run("tenure serve web --session a --ready none --json -- fixture idle").exits(0).json();
    assert_includes(&served, json!({"lease": {"generation": 3}}));
    world.run("tenure session end a").exits(0);
}

fn a_later_format_is_refused_and_left_alone(world: &World) {
    fs::create_dir_all(world.state()).unwrap();
    fs::write(world.state().join("format"), "2\n").unwrap();
    world.run("tenure ps").exits(125).mentions("later release");
    world.run("tenure run -- true").exits(0).mentions("no history");
    assert_eq!(fs::read_dir(world.state()).unwrap().count(), 1);
}
