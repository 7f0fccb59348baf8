//! `--events`, and errors as JSON.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![the_id_comes_at_the_start_and_the_record_at_the_end, a_killed_keeper_still_gives_an_end]
            .on_each_backend(),
    );
    suite.add(tests![
        the_command_cannot_write_events,
        a_refusal_is_an_event,
        the_commands_own_flags_are_not_obeyed,
        a_reader_that_has_gone_changes_nothing,
        a_fifo_that_nobody_reads_is_refused,
        each_verb_that_runs_a_command_has_events,
        an_error_is_json_where_the_result_would_be,
    ]);
}

fn events_in(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn next_event(run: &mut Running) -> Value {
    serde_json::from_str(&format!("{{{}", run.expect("{"))).unwrap()
}

fn the_id_comes_at_the_start_and_the_record_at_the_end(world: &World) {
    let long = "x".repeat(10_000);
    let script = format!("exec tenure run --session a --events /dev/fd/5 -- sh -c 'read _' {long} 5>&1 >/dev/null");
    let mut run = world.sh(script).start();
    let started = next_event(&mut run);
    assert_includes(&started, json!({"version": 1, "event": "started", "session": "a"}));
    let stopped = world.run(format!("tenure stop {} --session a --json", text(&started["id"]))).exits(0).json();
    assert_eq!(next_event(&mut run), json!({"version": 1, "event": "ended", "id": started["id"], "record": stopped}));
    assert_eq!(stopped["command"][3], long);
    run.finish().dies_of(Signal::TERM);
}

fn a_killed_keeper_still_gives_an_end(world: &World) {
    let mut run = world.command("tenure run --events events -- fixture idle").start();
    run.ready().parent().signal(Signal::KILL);
    run.finish().exits(2);
    assert_includes(events_in(&world.read("events")).last().unwrap(), json!({"record": {"outcome": "unknown"}}));
}

fn the_command_cannot_write_events(world: &World) {
    let run = world.sh("tenure run --events /dev/fd/5 -- sh -c 'echo forged >&5' 5>events").run();
    assert!(!run.status.success());
    assert_includes(&json!(events_in(&world.read("events"))), json!([{"event": "started"}, {"event": "ended"}]));
}

fn a_refusal_is_an_event(world: &World) {
    let refusals = [
        ("run --timeout soon --events events -- true", 125, "usage", "soon"),
        ("run --timout 5s --events events true", 125, "usage", "--timout"),
        ("run --events=events --cwd nowhere -- true", 125, "usage", "nowhere"),
        ("run --session a -- tenure run --session a@b --events events -- true", 3, "denied", "a@b"),
        ("serve web --events events -- true", 125, "usage", "--foreground"),
    ];
    for (line, status, kind, word) in refusals {
        world.write("events", "");
        world.run(format!("tenure {line}")).exits(status).mentions(word);
        let events = events_in(&world.read("events"));
        assert_includes(&json!(events), json!([{"version": 1, "event": "error", "error": {"kind": kind}}]));
        assert!(text(&events[0]["error"]["message"]).contains(word), "{events:?}");
    }
    world.run("tenure run --events /dev/fd/77 -- touch ran").exits(125).mentions("cannot write events");
    assert!(!world.path("ran").exists());
}

fn the_commands_own_flags_are_not_obeyed(world: &World) {
    for verb in ["run", "session run", "serve web"] {
        let line = format!("tenure {verb} --timeout soon --quiet tool --events data --json");
        world.run(line).exits(125).mentions("soon");
        assert!(!world.path("data").exists());
    }
}

fn a_reader_that_has_gone_changes_nothing(world: &World) {
    let run = "tenure run --events /dev/fd/5 -- sh -c 'read _ <go; exit 7' 5>&1 >/dev/null; echo $? >status";
    world.sh(format!("mkfifo go; {{ {run}; }} | {{ exec <&-; echo >go; }}")).run().exits(0);
    assert_eq!(world.read("status"), "7\n");
}

fn a_fifo_that_nobody_reads_is_refused(world: &World) {
    world.run("mkfifo events").exits(0);
    world.run("tenure run --events events -- touch ran").exits(125).mentions("nobody reads");
    assert!(!world.path("ran").exists());
}

fn each_verb_that_runs_a_command_has_events(world: &World) {
    world.serve("web -- fixture listener");
    for verb in ["with web", "exec web", "session run", "serve other --foreground"] {
        world.write("events", "");
        world.command(format!("tenure {verb} --events events --")).sh("exit 7").run().exits(7);
        let last = events_in(&world.read("events")).pop().unwrap();
        assert_includes(&last, json!({"event": "ended", "record": {"exit": {"code": 7}}}));
    }
}

fn an_error_is_json_where_the_result_would_be(world: &World) {
    world.serve("web --session a -- fixture listener");
    let errors = [
        ("tenure show nothing --json", 1, "failed"),
        ("tenure session end nothing --json", 1, "failed"),
        ("tenure run --session b -- tenure stop web --session a --json", 3, "denied"),
        ("tenure ps --bogus --json", 125, "usage"),
        ("tenure port none --json", 125, "usage"),
    ];
    for (line, status, kind) in errors {
        let refused = world.run(line);
        let error: Value = serde_json::from_str(&refused.exits(status).prints("").stderr).unwrap();
        assert_eq!(error["error"]["kind"], kind, "{line}");
        assert!(!text(&error["error"]["message"]).is_empty());
    }
}
