//! `report`: a session's truth.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![a_vanished_runner_is_unknown].on_each_backend());
    suite.add(tests![
        no_records_are_no_pass,
        the_latest_run_of_each_name_or_command_counts,
        a_lease_is_retained_and_a_running_task_is_unknown,
        a_service_that_crashed_fails_it,
        a_crash_loop_is_no_pass,
        children_count_and_other_sessions_do_not,
        a_lost_inventory_is_unknown,
        since_leaves_out_what_is_older,
        the_latest_to_start_counts,
        a_failure_counts_behind_thousands_of_records,
        filters_choose_the_runs_and_must_match,
        a_junit_file_that_cannot_be_written_is_an_error,
    ]);
    suite.add(tests![a_rerun_does_not_make_up_for_survivors].needs(Need::Seccomp));
    suite.add(tests![a_rerun_does_not_make_up_for_an_unknown_cleanup]);
    suite.add(tests![junit_is_valid_and_shows_only_passes_as_passes].needs(Need::Program("python3")));
    suite.add(tests![a_report_that_cannot_write_is_no_pass, a_full_disk_is_no_pass].needs(Need::Namespaces));
}

#[track_caller]
fn assert_report(world: &World, verdict: &str, expected: Value) {
    let code = ["pass", "fail", "unknown"].iter().position(|known| *known == verdict).unwrap();
    let report = world.run("tenure report --session a --json").exits(code as i32).json();
    assert_includes(&report, json!({"session": "a", "verdict": verdict}));
    assert_includes(&report, expected);
}

fn run(world: &World, words: &str) {
    let _ = world.run(format!("tenure run --session a {words}"));
}

fn no_records_are_no_pass(world: &World) {
    assert_report(world, "unknown", json!({"failed": [], "unknown": [], "running": [], "retained": []}));
    // The task that asks is no evidence either way.
    world.run("tenure session run -- tenure report").exits(2);
    world.command("tenure session run --").sh("tenure run -- true; tenure report").run().exits(0);
}

fn the_latest_run_of_each_name_or_command_counts(world: &World) {
    run(world, "--name unit --attempts 3 -- false");
    run(world, "-- test -e built");
    run(world, "-- true");
    assert_report(world, "fail", json!({"failed": [{"name": null}, {"name": "unit", "attempts": [{}, {}, {}]}]}));
    run(world, "--name unit -- true");
    assert_report(world, "fail", json!({"failed": [{"name": null}]}));
    world.write("built", "");
    run(world, "-- test -e built");
    assert_report(world, "pass", json!({"failed": []}));
}

fn a_lease_is_retained_and_a_running_task_is_unknown(world: &World) {
    run(world, "-- tenure serve web -- fixture listener");
    let lease = world.show("web --session a")["lease"].take();
    assert_report(world, "pass", json!({"retained": [{"name": "web", "lease": lease}], "running": []}));
    let mut task = world.command("tenure run --session a --name slow -- fixture tree").start();
    task.ready();
    assert_report(world, "unknown", json!({"running": [{"name": "slow"}]}));
    task.say("0");
    task.finish().exits(0);
    world.run("tenure stop web --session a").exits(0);
    assert_report(world, "pass", json!({"retained": []}));
}

fn a_service_that_crashed_fails_it(world: &World) {
    world.serve("web --session a -- fixture listener").server.signal(Signal::KILL);
    world.run("tenure wait web --session a").exits(1);
    assert_report(world, "fail", json!({"failed": [{"name": "web"}]}));
    world.serve("web --session a -- fixture listener");
    assert_report(world, "pass", json!({"failed": []}));
}

fn a_crash_loop_is_no_pass(world: &World) {
    world.serve("web --session a --restart always --backoff $FOREVER -- fixture listener").server.signal(Signal::KILL);
    eventually("the crash is on record", || !world.show("web --session a")["attempts"][0]["exit"].is_null());
    assert_report(world, "unknown", json!({"retained": [{"name": "web"}]}));
}

fn children_count_and_other_sessions_do_not(world: &World) {
    run(world, "-- true");
    world.run("tenure run --session b -- false").exits(1);
    assert_report(world, "pass", json!({}));
    world.run("env TENURE_SESSION=a tenure run --session child -- false").exits(1);
    assert_report(world, "fail", json!({"failed": [{"session": "child"}]}));
}

fn a_vanished_runner_is_unknown(world: &World) {
    run(world, "-- true");
    let mut task = world.command("tenure run --session a --name lost -- fixture idle").start();
    kill_pair(&task.ready().parent(), &task.process);
    assert_report(world, "unknown", json!({"unknown": [{"name": "lost"}], "running": []}));
}

fn a_lost_inventory_is_unknown(world: &World) {
    run(world, "-- true");
    assert_report(world, "pass", json!({}));
    std::fs::remove_dir(world.state().join("live")).unwrap();
    assert_report(
        world,
        "unknown",
        json!({"gaps": [world.run("tenure ps").stderr.trim().trim_start_matches("tenure: ")]}),
    );
}

fn since_leaves_out_what_is_older(world: &World) {
    run(world, "-- false");
    world.run("tenure report --session a --since 1h").exits(1);
    eventually("the failure is too old", || {
        world.run("tenure report --session a --since 50ms").status.code() == Some(2)
    });
}

fn the_latest_to_start_counts(world: &World) {
    let mut slow = world.command("tenure run --session a --name unit -- fixture tree").start();
    slow.ready();
    // This run makes sure that the two starts are more than a millisecond apart.
    run(world, "-- true");
    run(world, "--name unit -- false");
    slow.say("0");
    slow.finish().exits(0);
    assert_report(world, "fail", json!({"failed": [{"command": ["false"]}]}));
}

fn a_rerun_does_not_make_up_for_survivors(world: &World) {
    let leaky = "tenure run --session a --name unit --backend subreaper --grace 0 -- fixture tree own_session";
    world.run(format!("fixture with deny=kill -- {leaky}")).exits(2);
    run(world, "--name unit -- true");
    assert!(world.is_anything_left());
    assert_report(world, "fail", json!({"failed": [{"cleanup": {"state": "survivors"}}]}));
}

fn a_rerun_does_not_make_up_for_an_unknown_cleanup(world: &World) {
    let mut task = world.command("tenure run --session a --name unit --backend subreaper -- fixture idle").start();
    kill_pair(&task.ready().parent(), &task.process);
    let _ = world.run("tenure sweep");
    run(world, "--name unit -- true");
    assert_report(world, "unknown", json!({"unknown": [{"cleanup": {"state": "unknown"}}]}));
}

fn a_report_that_cannot_write_is_no_pass(world: &World) {
    let sandboxed = |line: &str| world.run(format!("fixture with read-only=../state -- tenure {line} --session a"));
    run(world, "-- true");
    world.run("fixture with read-only=../state -- tenure run --session a -- false").exits(1);
    assert!(sandboxed("report").exits(2).stdout.contains("cannot write to"));
    world.run("tenure session end a").exits(0);
    sandboxed("report").exits(0);
}

fn a_full_disk_is_no_pass(world: &World) {
    world.run("mkdir disk").exits(0);
    let script = "tenure run -- true; cat /dev/zero >disk/filler 2>/dev/null; tenure report";
    let launch = world.command("fixture with tmpfs=disk:256k --").sh(script);
    assert!(launch.env("TENURE_HOME", world.path("disk/state")).run().exits(2).stdout.contains("No space left"));
}

fn filters_choose_the_runs_and_must_match(world: &World) {
    run(world, "--name unit --label stage=merge --label os=linux -- true");
    run(world, "--name lint --label stage=merge -- false");
    let report = |filter: &str| world.run(format!("tenure report --session a {filter}"));
    report("--name unit").exits(0);
    report("--name unit --name lint").exits(1);
    report("--label stage=merge").exits(1);
    report("--label stage=merge --label os=linux").exits(0);
    assert!(report("--name unit --name e2e").exits(2).stdout.contains("no workload has the name e2e"));
    assert!(report("--label stage=nightly").exits(2).stdout.contains("the label stage=nightly"));
    report("--name lint --label os=linux").exits(2);
    report("--label stage").exits(125).mentions("KEY=VALUE");
}

fn junit_is_valid_and_shows_only_passes_as_passes(world: &World) {
    use std::os::unix::ffi::OsStrExt;
    let awkward = std::ffi::OsStr::from_bytes(b"<&\"]]>\x01\x1b[2J\n\xff\xef\xbf\xbf");
    world.command("tenure run --session a -- false").arg(awkward).run().exits(1);
    run(world, "--name unit -- true");
    let mut task = world.command("tenure run --session a --name slow -- fixture tree").start();
    task.ready();
    let cases = |filter: &str, code| {
        world.run(format!("tenure report --session a --junit out.xml {filter}")).exits(code);
        let script = "import json, xml.etree.ElementTree as tree
root = tree.parse('out.xml').getroot()
cases = [[case.get('name')[:11], *(child.tag for child in case)] for case in root.iter('testcase')]
print(json.dumps([[root.get(total) for total in ('tests', 'failures', 'errors')], *cases]))";
        world.command("python3 -c").arg(script).run().exits(0).json()
    };
    assert_eq!(cases("", 1), json!([["3", "1", "1"], ["false '<&\"]", "failure"], ["slow", "error"], ["unit"]]));
    assert_eq!(cases("--name e2e", 2), json!([["1", "0", "1"], ["missing evi", "error"]]));
    task.say("0");
    task.finish().exits(0);
}

fn a_junit_file_that_cannot_be_written_is_an_error(world: &World) {
    run(world, "-- true");
    world
        .run("tenure report --session a --junit missing/out.xml")
        .exits(125)
        .mentions("JUnit report to missing/out.xml");
    world.run("tenure report --session a --junit out.xml").exits(0);
    world.command("tenure report --junit out.xml").env("TENURE_SESSION", "no good").run().exits(125);
    assert!(!world.path("out.xml").exists(), "the earlier pass is still there");
}

/// A report holds only its first thousand records, and reads the others from the journal each time.
fn a_failure_counts_behind_thousands_of_records(world: &World) {
    run(world, "--name unit -- false");
    run(world, "-- true NUMBER");
    let (path, pass) = (world.state().join("journal/current.jsonl"), world.last_record());
    let mut journal = std::fs::read_to_string(&path).unwrap();
    let line = journal.lines().next_back().unwrap().to_owned();
    for number in 0..2500 {
        journal += &line.replace(text(&pass["id"]), &format!("{number:012}")).replace("NUMBER", &number.to_string());
        journal += "\n\n";
    }
    std::fs::write(&path, journal).unwrap();
    run(world, "-- true");
    assert!(!path.exists(), "no segment was closed");
    assert!(world.run("tenure report --session a").exits(1).stdout.contains("(2502 passed, 1 failed)"));
    assert_eq!(world.run("tenure history --session a --json").exits(0).list().len(), 2503);
    run(world, "--name unit -- true");
    assert_report(world, "pass", json!({"failed": []}));
}
