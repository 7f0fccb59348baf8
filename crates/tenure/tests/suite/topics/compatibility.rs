//! State folders that earlier releases wrote. A sample is never changed once its writer has been released.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![format_1_opens_whole, a_later_format_is_refused_and_left_alone]);
    let stacks = tests![
        every_record_of_the_stacks_sample_is_read,
        its_sessions_keep_their_family_and_their_verdicts,
        its_logs_keep_their_times,
        its_export_goes_on_where_it_stopped,
    ];
    suite.add(stacks.needs(Need::Checkout));
    let in_its_place = tests![its_project_goes_on_after_the_reboot].needs(Need::Checkout).needs(Need::Namespaces);
    suite.add(in_its_place.needs(Need::PrivatePorts).needs(Need::Program("git")).needs(Need::Program("ip")));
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

/// `scripts/make-sample` has written its `state`, and shows what the sessions did.
fn stacks_sample() -> PathBuf {
    checkout().join("crates/tenure/tests/samples/format-1-stacks")
}

/// Each file of the sample, by its path in the state folder.
fn stacks_files(world: &World) -> Vec<(String, Vec<u8>)> {
    let state = stacks_sample().join("state");
    let listed = world.sh(r#"cd "$0" && find . -type f"#).arg(&state).run();
    let names = listed.exits(0).stdout.lines().map(|line| line.trim_start_matches("./"));
    names.map(|name| (name.to_owned(), fs::read(state.join(name)).unwrap())).collect()
}

fn open_stacks_sample(world: &World) {
    world.command("cp -R").arg(stacks_sample().join("state")).arg(world.state()).run().exits(0);
    // The times of a log are named after its inode, which a copy does not keep.
    for (name, _) in stacks_files(world).iter().filter(|(name, _)| name.contains("/times.")) {
        let times = world.state().join(name);
        let inode = times.with_file_name("log").metadata().unwrap().ino();
        fs::rename(&times, times.with_file_name(format!("times.{inode}"))).unwrap();
    }
}

fn json_lines(bytes: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(bytes).into_iter().map(Result::unwrap).collect()
}

fn every_record_of_the_stacks_sample_is_read(world: &World) {
    open_stacks_sample(world);
    let settled = world.run("tenure sweep --json").is_quiet().list();
    assert_eq!(world.live(), [] as [Value; 0]);
    let history = world.history();
    assert_eq!((settled.len(), history.len()), (7, 19));
    let read = |id: &Value| history.iter().find(|record| record["id"] == *id).expect("a record with that id");

    for (name, content) in stacks_files(world) {
        if name == "journal/current.jsonl" {
            for stored in json_lines(&content) {
                assert_includes(read(&stored["id"]), stored);
            }
        } else if name.starts_with("live/") {
            let stored = json_lines(&content).pop().unwrap()["record"].take();
            let record = read(&stored["id"]);
            assert_includes(record, json!({"outcome": "unknown", "lease": {"marker": stored["lease"]["marker"]}}));
            for field in ["session", "name", "command", "labels", "place", "slot", "containment"] {
                assert_includes(&record[field], stored[field].clone());
            }
        }
        // The rest outlasts a sweep, but for the files of what was live, and the times, which have other names here.
        if !["live/", "slots/", "networks/", "/times."].iter().any(|part| name.contains(part)) {
            assert!(fs::read(world.state().join(&name)).is_ok_and(|now| now.starts_with(&content)), "{name} is lost");
        }
    }
    // The slot's holder has gone.
    world.run("tenure run --slot heavy -- true").exits(0).is_quiet();
}

fn its_sessions_keep_their_family_and_their_verdicts(world: &World) {
    open_stacks_sample(world);
    let sessions = world.run("tenure session list --json").exits(0).list();
    let children =
        sessions.iter().filter(|session| session["parent"].as_str().is_some_and(|it| it.starts_with("shop@")));
    assert_eq!(
        Vec::from_iter(children.map(|child| text(&child["name"]))),
        ["claude@one", "claude@two", "gemini@three"]
    );

    let report = |session: &str, status: i32| {
        world.run(format!("tenure report --session {session} --json")).exits(status).json()
    };
    let unknown_in = |report: &Value| {
        let records = report["unknown"].as_array().unwrap().iter();
        let mut titles =
            Vec::from_iter(records.map(|it| it["name"].as_str().map_or(it["command"].to_string(), String::from)));
        titles.sort();
        titles
    };
    // This one has a reported failure, a command that never ended, and services of the stack that it has used.
    let agent = report("claude@one", 1);
    let lint = json!({"command": ["npm", "run", "lint"], "exit": {"code": 7}, "reported_by": "claude"});
    assert_includes(&agent["failed"], json!([lint]));
    assert_eq!(unknown_in(&agent), [r#"["npm","test"]"#, "api", "web"]);
    assert_eq!(unknown_in(&report("claude@two", 2)), ["docs"]);
    assert_includes(&report(text(&sessions[0]["name"]), 1)["failed"], json!([lint]));
    // The session `shard` failed as a child of one of these, and then passed as a child of the other.
    assert_includes(&report("ci", 1)["failed"], json!([{"session": "shard", "name": "first"}]));
    report("nightly", 0);
    assert!(text(&report("unlucky", 2)["gaps"][0]).contains("has lost records"));

    let holder = world.run("tenure history --session ci --json").exits(0).list();
    let holder = holder.iter().find(|record| record["labels"]["tenure.holds"] == "a test").unwrap();
    world.run(format!("tenure run --session {} -- true", text(&holder["session"]))).exits(3).mentions("has ended");

    // Only the index of children leads to `gemini@three`, which has no record.
    world.run(format!("tenure session end {}", text(&sessions[0]["name"]))).exits(0);
    let left = world.run("tenure session list --json").exits(0).list();
    assert_eq!(left.len(), sessions.len() - 4, "{left:?}");
}

fn its_logs_keep_their_times(world: &World) {
    open_stacks_sample(world);
    let entries = world.run("tenure logs watched --session ci --timestamps --json").exits(0).json()["entries"].take();
    let printed = entries.as_array().unwrap().iter().filter(|entry| entry["text"] == "serving");
    let times = Vec::from_iter(printed.map(|entry| text(&entry["time"])));
    let attempts = world.show("watched --session ci")["attempts"].take();
    assert_includes(&attempts, json!([{"reason": "its sources have changed (code)"}, {}]));
    assert_eq!(times.len(), 2);
    for (time, attempt) in times.into_iter().zip(attempts.as_array().unwrap()) {
        assert!(text(&attempt["started"]) <= time && time <= text(&attempt["ended"]), "{time} is not in {attempt}");
    }
    world.run("tenure logs migrate --session shop").exits(0).prints("migrated\n");
}

fn its_export_goes_on_where_it_stopped(world: &World) {
    open_stacks_sample(world);
    world.run("tenure ps --all").exits(0);
    let address = format!("127.0.0.1:{}", spare_port());
    // A site answers with its name.
    let mut collector = world.command(format!("fixture site name={{}} at={address}")).start();
    collector.ready();
    let exported = world.run(format!("tenure export --json --endpoint http://{address}")).exits(0).json();
    assert_includes(&exported, json!({"sent": 9, "damaged": 0, "overtaken": false}));
}

/// It has the sample's own paths, inodes and ports, in namespaces that end with it.
const AFTER_THE_REBOOT: &str = r#"
    set -e
    out=$PWD PATH=$PWD:$PATH
    printf '#!/bin/sh\nexec fixture listener\n' >shop-server && chmod +x shop-server
    ip link set lo up
    sh make-shop.sh
    cd /srv/shop
    tenure report --session claude@one --json >"$out/unchanged" || true
    echo '{"hook_event_name": "Stop", "session_id": "one"}' | tenure hook claude >"$out/stop"
    tenure serve watched --session ci --json -- shop-server >"$out/watched"
    mkdir -p /srv/rival/shop && cp tenure.toml schema code /srv/rival/shop
    (cd /srv/rival/shop && tenure up docs >"$out/rival")
    tenure up --json >"$out/up"
    tenure url web --stable >"$out/stable"
    tenure logs api >"$out/log"
    echo two >code
    tenure report --session claude@one --json >"$out/edited" || true"#;

fn its_project_goes_on_after_the_reboot(world: &World) {
    open_stacks_sample(world);
    world.write("make-shop.sh", fs::read(stacks_sample().join("make-shop.sh")).unwrap());
    let unshare = if User::current() == User::Root { "unshare -n" } else { "unshare -rn" };
    let machine = world.command(format!("{unshare} fixture with tmpfs=/srv:1m pid-namespace --"));
    machine.sh(AFTER_THE_REBOOT).env("TENURE_DEFAULT_BACKEND", "subreaper").run().exits(0);

    // The code that a pass ran against is still known.
    assert_eq!(world.read_json("unchanged")["stale"], json!([]));
    let stale = json!([{"name": "e2e", "reason": "the sources of api have changed since (code)"}]);
    assert_includes(&world.read_json("edited")["stale"], stale);
    // So is what the agent has been told.
    let news = world.read("stop");
    assert!(news.contains("api") && !news.contains("npm run lint"), "{news}");

    assert_includes(&world.read_json("watched")["lease"], json!({"generation": 3, "port": 24680}));
    let generation = |name: &str, number: u64| json!({"name": name, "lease": {"generation": number}});
    let stack = json!([{"name": "migrate"}, generation("api", 3), generation("web", 2), generation("docs", 2)]);
    assert_includes(&world.read_json("up"), stack);
    assert_eq!(world.read("log").matches(" started at ").count(), 3);
    // Another folder of that name came first this time, and has not got the site.
    assert!(world.read("rival").contains("http://docs.shop-"));
    assert!(world.read("stable").starts_with("http://web.shop.localhost:"));
}
