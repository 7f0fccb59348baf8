//! What a record holds, and where `--record` puts it.

use std::fs;

use jiff::Timestamp;

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![a_kill_by_oomd_is_for_lack_of_memory].on(&[Backend::CGROUP]));
    suite.add(
        tests![
            a_record_has_every_field_of_the_contract,
            usage_counts_descendants,
            a_command_that_never_started_has_a_record,
            the_file_is_written_when_front_is_killed,
            the_file_is_written_when_the_keeper_is_killed,
        ]
        .on_each_backend(),
    );
    suite.add(tests![
        a_live_record_has_no_ending,
        the_file_is_never_seen_in_part,
        an_earlier_record_is_not_taken_for_this_runs,
        stderr_takes_a_record_as_a_file_and_as_a_pipe,
        a_symbolic_link_is_written_through,
        ok_codes_change_the_outcome_and_not_the_status,
        every_exit_code_comes_through,
        arguments_can_be_left_out,
        the_environment_is_never_stored,
    ]);
    let tests = tests![a_mounted_file_is_written_in_place, a_mounted_file_gets_at_most_4096_bytes];
    suite.add(tests.needs(Need::Namespaces));
}

fn time(value: &Value) -> Timestamp {
    assert!(text(value).ends_with('Z'), "{value} is not in UTC");
    text(value).parse().unwrap()
}

fn a_record_has_every_field_of_the_contract(world: &World) {
    let options = "--session a --name build --label k=v --label url=a=b --record record.json";
    let before = Timestamp::now().as_millisecond();
    world.command(format!("tenure run {options} --")).sh("sleep 0.05; exit 7").run().exits(7);
    let after = Timestamp::now().as_millisecond();

    let record = world.read_json("record.json");
    let exit = json!({"code": 7, "signal": null});
    let expected = json!({
        "schema": 1, "parent": null, "session": "a", "kind": "task", "name": "build",
        "labels": {"k": "v", "url": "a=b"},
        "command": ["sh", "-c", "sleep 0.05; exit 7"],
        "cwd": fs::canonicalize(world.path("")).unwrap(),
        "outcome": "failed", "exit": exit, "tenure_exit": 7, "reason": null,
        "attempts": [{"exit": exit}],
        "cleanup": {"state": "clean", "ended": [], "survivors": []},
        "retained": [], "lease": null,
        "containment": {
            "backend": world.backend().name, "fence": false,
            "limits": {}, "sampled": [], "unenforced": [],
        },
    });
    assert_includes(&record, expected);
    assert!(record["containment"].get("slice").is_some());
    assert!(record["usage"]["wall_seconds"].as_f64().unwrap() >= 0.05);
    assert_eq!(record["open_files_limit"].as_array().unwrap().len(), 2);
    let attempt = &record["attempts"][0];
    let times = [&record["started"], &attempt["started"], &attempt["ended"], &record["ended"]];
    let times = times.map(|value| time(value).as_millisecond());
    assert!([&[before], &times[..], &[after]].concat().is_sorted(), "{before} {times:?} {after}");

    assert_eq!(world.last_record(), record);
    let show = format!("tenure show --session a --json {}", text(&record["id"]));
    assert_eq!(world.run(show).exits(0).json(), record);
}

/// The work is done by an orphan, whose time no shell adds to its own.
fn usage_counts_descendants(world: &World) {
    let work = r#"until read -r _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ </proc/$$/stat
        [ $((user + system)) -ge 12 ]; do :; done"#;
    let launch = world.command("tenure run --on-exit wait --").sh(r#"sh -c "$0" &"#);
    launch.arg(work).run().exits(0).is_quiet();
    let usage = &world.last_record()["usage"];
    if world.backend() == Backend::DARWIN {
        // The orphan's figures went to init.
        return assert_includes(usage, json!({"cpu_seconds": null, "peak_memory_bytes": null}));
    }
    assert!(usage["cpu_seconds"].as_f64().unwrap() >= 0.1, "{usage}");
    let memory = usage.get("peak_memory_bytes").unwrap();
    assert!(memory.is_null() || memory.as_u64().unwrap() > 100_000, "{usage}");
}

fn a_command_that_never_started_has_a_record(world: &World) {
    world.write("plain", "");
    for (program, code) in [("no-such-program", 127), ("./missing", 127), ("./plain", 126), ("/", 126)] {
        let finished = world.run(format!("tenure run --record record.json -- {program}"));
        finished.exits(code).mentions(program).prints("");
        let record = world.read_json("record.json");
        let expected = json!({"outcome": "not_started", "command": [program], "tenure_exit": code});
        assert_includes(&record, expected);
        assert!(!text(&record["reason"]).is_empty());
        assert_eq!(world.last_record(), record);
    }
    assert!(world.live().is_empty() && world.cgroups().is_empty());
}

const RECORDED_TREE: &str = "tenure run --record record.json -- fixture tree own_session";

fn the_file_is_written_when_front_is_killed(world: &World) {
    let mut run = world.command(RECORDED_TREE).start();
    let keeper = run.ready().parent();
    run.signal(Signal::KILL);
    keeper.wait_until_gone();
    let expected = json!({"outcome": "interrupted", "cleanup": {"state": "clean"}});
    assert_includes(&world.read_json("record.json"), expected);
}

fn the_file_is_written_when_the_keeper_is_killed(world: &World) {
    let mut run = world.command(RECORDED_TREE).start();
    run.ready().parent().signal(Signal::KILL);
    run.finish().exits(2).mentions("keeper");
    let expected = json!({"outcome": "unknown", "tenure_exit": 2, "cleanup": {"state": "clean"}});
    assert_includes(&world.read_json("record.json"), expected);
    assert_eq!(world.history().len(), 1);
}

fn a_live_record_has_no_ending(world: &World) {
    let mut run = world.command("tenure run --session a --name job -- fixture tree").start();
    run.ready();
    let record = world.run("tenure show --session a job --json").exits(0).json();
    let expected = json!({
        "session": "a", "command": ["fixture", "tree"], "outcome": "running",
        "ended": null, "tenure_exit": null, "cleanup": null,
    });
    assert_includes(&record, expected);
    run.say("0");
    run.finish().exits(0);
    assert_includes(&world.last_record(), json!({"id": record["id"], "started": record["started"]}));
}

fn the_file_is_never_seen_in_part(world: &World) {
    let mut run = world.command(RECORDED_TREE).arg("--").arg("x".repeat(100_000)).start();
    run.ready();
    assert!(!world.path("record.json").exists(), "an empty file is a record in part");
    run.say("0");
    while !world.path("record.json").exists() && !run.process.ends_within(millis(0)) {
        std::thread::yield_now();
    }
    assert_includes(&world.read_json("record.json"), json!({"outcome": "succeeded"}));
    run.finish().exits(0);
    assert_eq!(fs::read_dir(world.path("")).unwrap().count(), 1, "a draft was left");
}

fn an_earlier_record_is_not_taken_for_this_runs(world: &World) {
    world.command("tenure run --record record.json -- true").arg("x".repeat(5_000)).run().exits(0);
    world.run("tenure run --record record.json -- false").exits(1);
    assert_includes(&world.read_json("record.json"), json!({"command": ["false"]}));
}

fn stderr_takes_a_record_as_a_file_and_as_a_pipe(world: &World) {
    let run = "tenure run --record /dev/stderr -- sh -c 'echo earlier >&2; exit 7'";
    let to_pipe = format!("{run} 2>&1 | cat >&2");
    let to_file = format!("{run} 2>log; cat log >&2");
    for script in [run, &to_pipe, &to_file] {
        let stderr = world.sh(script).run().stderr;
        let record = stderr.strip_prefix("earlier\n").expect("the command's own output first");
        assert_includes(&serde_json::from_str(record).unwrap(), json!({"tenure_exit": 7}));
    }
}

fn a_symbolic_link_is_written_through(world: &World) {
    world.write("target.json", "");
    std::os::unix::fs::symlink("target.json", world.path("link.json")).unwrap();
    world.run("tenure run --record link.json -- true").exits(0);
    assert!(world.path("link.json").is_symlink());
    assert_includes(&world.read_json("target.json"), json!({"outcome": "succeeded"}));
}

/// As a pod's termination log is: a file mounted on its own, which no rename can replace.
fn run_with_a_mounted_file<'a>(world: &'a World, command: &str) -> Launch<'a> {
    world.write("outside", "stale ".repeat(600));
    world.write("inside", "");
    let run = "tenure run --quiet --record inside";
    world.command(format!("fixture with bind=outside:inside -- {run} -- {command}"))
}

fn a_mounted_file_is_written_in_place(world: &World) {
    run_with_a_mounted_file(world, "false").run().exits(1).is_quiet();
    assert_eq!(world.read_json("outside"), world.last_record());
    assert_eq!(fs::read_dir(world.path("")).unwrap().count(), 2, "a draft was left");
}

fn a_mounted_file_gets_at_most_4096_bytes(world: &World) {
    let long = "é\"\n".repeat(3_000);
    for (command, argument) in [("fixture tree own_session*90 --", ""), ("fixture tree --", &*long)] {
        run_with_a_mounted_file(world, command).arg(argument).run().exits(0);
        assert!(world.read("outside").len() <= 4096);
        let whole = world.last_record();
        assert_ne!(whole["shortened"], true, "the journal has room for all of it");
        let expected = json!({
            "shortened": true, "id": whole["id"], "outcome": "succeeded",
            "exit": {"code": 0}, "cleanup": {"state": "clean"},
        });
        assert_includes(&world.read_json("outside"), expected);
    }
}

fn ok_codes_change_the_outcome_and_not_the_status(world: &World) {
    for (code, outcome) in [(0, "succeeded"), (3, "succeeded"), (4, "failed")] {
        let launch = world.command("tenure run --ok-codes 0,3,5 --");
        launch.sh(format!("exit {code}")).run().exits(code);
        assert_includes(&world.last_record(), json!({"outcome": outcome, "tenure_exit": code}));
    }
}

/// The record tells a command's own 124 or 127 from Tenure's.
fn every_exit_code_comes_through(world: &World) {
    for code in [1, 2, 124, 125, 126, 127, 130, 143, 255] {
        world.command("tenure run --").sh(format!("exit {code}")).run().exits(code).is_quiet();
        let expected = json!({"outcome": "failed", "exit": {"code": code, "signal": null}});
        assert_includes(&world.last_record(), expected);
    }
}

#[track_caller]
fn assert_no_file_holds(world: &World, secret: &str) {
    let search = world.command("grep -r -l -D skip").arg(secret).arg(world.state());
    search.arg(".").run().prints("").exits(1);
}

fn arguments_can_be_left_out(world: &World) {
    let launch = world.command(RECORDED_TREE).arg("--").arg("hunter2");
    let mut run = launch.env("TENURE_RECORD_ARGUMENTS", "0").start();
    run.ready();
    assert_no_file_holds(world, "hunter2");
    run.say("0");
    run.finish().exits(0);
    // The leftover has the same arguments as the command.
    assert_no_file_holds(world, "hunter2");
    assert_includes(&world.last_record(), json!({"command": ["fixture"], "cleanup": {"ended": [{}]}}));
}

fn the_environment_is_never_stored(world: &World) {
    let mut run = world.command(RECORDED_TREE).env("API_TOKEN", "hunter2").start();
    run.ready();
    assert_no_file_holds(world, "hunter2");
    run.say("0");
    run.finish().exits(0);
    assert_no_file_holds(world, "hunter2");
}

/// The test does what systemd-oomd does: it raises the count on the cgroup, and then kills.
fn a_kill_by_oomd_is_for_lack_of_memory(world: &World) {
    for (is_counted, outcome) in [(true, "out_of_memory"), (false, "failed")] {
        let mut run = world.command("tenure run -- fixture idle").start();
        let command = run.ready();
        if is_counted {
            let flags = rustix::fs::XattrFlags::empty();
            rustix::fs::setxattr(&world.cgroups()[0], "user.oomd_ooms", b"1", flags).unwrap();
        }
        command.signal(Signal::KILL);
        run.finish().dies_of(Signal::KILL);
        assert_includes(&world.last_record(), json!({"outcome": outcome, "cleanup": {"state": "clean"}}));
    }
}
