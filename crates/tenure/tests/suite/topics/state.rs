//! The state folder: private, and safe against damage, reboots and a full disk.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        it_is_private_whatever_the_umask,
        the_default_folder_is_under_home_and_ignores_xdg,
        without_a_writable_folder_a_run_says_so_once,
        runs_at_the_same_time_lose_no_record,
        a_torn_journal_line_loses_nothing_else,
        a_damaged_live_file_affects_its_workload_alone,
        records_from_a_later_version_are_read,
    ]);
    suite.add(
        tests![
            listing_settles_a_lost_workload,
            sweeps_at_the_same_time_write_one_record,
            a_keeper_whose_file_is_damaged_still_cleans_up,
        ]
        .on_each_backend(),
    );
    let tests = tests![a_process_from_another_boot_is_a_stranger, a_reused_pid_is_a_stranger];
    suite.add(tests.on(&[Backend::SUBREAPER]));
    let tests = tests![a_disk_that_is_full_from_the_start, a_disk_that_fills_during_the_run];
    suite.add(tests.needs(Need::Namespaces).on_each_backend());
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file()).collect()
}

fn append_to_journal(world: &World, bytes: &[u8]) {
    let segment = files_in(&world.state().join("journal"))
        .into_iter()
        .filter(|path| fs::read_to_string(path).map_or(true, |content| content.contains("\"schema\"")));
    let mut file = fs::File::options().append(true).open(segment.max().unwrap()).unwrap();
    file.write_all(bytes).unwrap();
}

fn names(records: &[Value]) -> Vec<&str> {
    records.iter().filter_map(|record| record["name"].as_str()).collect()
}

fn start_named(world: &World, name: &str) -> (Running, Process, PathBuf) {
    let mut run = world.command(format!("tenure run --name {name} -- fixture tree")).start();
    let command = run.ready();
    let record = world.run(format!("tenure show {name} --json")).exits(0).json();
    (run, command, world.state().join("live").join(text(&record["id"])))
}

/// Leaves a workload whose front and keeper are both dead. Returns its command, its state file,
/// and the finished front, which keeps the command's stdin open.
fn lose_a_workload(world: &World, name: &str) -> (Process, PathBuf, Finished) {
    let (run, command, file) = start_named(world, name);
    kill_pair(&command.parent(), &run.process);
    (command, file, run.finish())
}

fn it_is_private_whatever_the_umask(world: &World) {
    world.sh("umask 0; tenure run -- true").run().exits(0);
    let mode = fs::metadata(world.state()).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o700);
    let open_to_others = world.command("find").arg(world.state()).arg("-perm").arg("/077");
    open_to_others.run().exits(0).prints("");
}

fn the_default_folder_is_under_home_and_ignores_xdg(world: &World) {
    let by_default = |line| world.command(line).without_env("TENURE_HOME");
    let launch = by_default("tenure run --name found -- printenv TENURE_HOME");
    let launch = launch.env("XDG_STATE_HOME", world.path("xdg"));
    let finished = launch.env("XDG_RUNTIME_DIR", world.path("xdg")).run();
    let folder = Path::new(finished.exits(0).is_quiet().stdout.trim_end());
    assert!(folder.starts_with(world.state().with_file_name("home")), "{folder:?}");
    assert_eq!(names(&by_default("tenure history --json").run().exits(0).list()), ["found"]);
}

fn without_a_writable_folder_a_run_says_so_once(world: &World) {
    world.write("file", "");
    let line = "tenure run --record record.json --attempts 2 --backoff 0 --";
    let launch = world.command(line).sh("fixture tree double_fork; exit 7");
    let finished = launch.env("TENURE_HOME", world.path("file/state")).run();
    world.assert_nothing_left();
    assert_eq!(finished.exits(7).stderr.matches("history").count(), 1);
    assert_includes(&world.read_json("record.json"), json!({"cleanup": {"state": "clean"}}));
}

fn runs_at_the_same_time_lose_no_record(world: &World) {
    let script = "for n in $(seq 40); do tenure run --name run$n -- true & done; wait";
    world.sh(script).run().exits(0).is_quiet();
    let history = world.history();
    for field in ["id", "name"] {
        let distinct: std::collections::HashSet<_> = history.iter().map(|record| text(&record[field])).collect();
        assert_eq!((history.len(), distinct.len()), (40, 40));
    }
}

fn a_torn_journal_line_loses_nothing_else(world: &World) {
    world.run("tenure run --name first -- true").exits(0);
    append_to_journal(world, b"\n\0\0\xff\n[1]\n{\"schema\":1,\"id\":\"cut sh");
    assert_eq!(names(&world.history()), ["first"]);
    world.run("tenure run --name second -- true").exits(0).is_quiet();
    assert_eq!(names(&world.history()), ["second", "first"]);
}

fn records_from_a_later_version_are_read(world: &World) {
    world.run("tenure run --name first -- true").exits(0);
    let mut record = world.last_record();
    let id = text(&record["id"]);
    let last = if id.ends_with('0') { '1' } else { '0' };
    record["id"] = format!("{}{last}", &id[..id.len() - 1]).into();
    record["name"] = "later".into();
    record["outcome"] = "not_invented_yet".into();
    record["a_new_field"] = json!({"a": [1]});
    append_to_journal(world, format!("\n{record}\n").as_bytes());
    let expected = json!([{"name": "later", "outcome": "unknown"}, {"name": "first"}]);
    assert_includes(&json!(world.history()), expected);
}

fn a_damaged_live_file_affects_its_workload_alone(world: &World) {
    let (mut healthy, ..) = start_named(world, "healthy");
    for length in [0, 25] {
        let (command, file, _front) = lose_a_workload(world, "damaged");
        fs::File::options().write(true).open(&file).unwrap().set_len(length).unwrap();
        command.kill_tree();
        let _ = world.run("tenure sweep");
        assert_eq!(names(&world.live()), ["healthy"]);
        let id = file.file_name().unwrap().to_str();
        let expected = json!({"id": id, "outcome": "unknown", "cleanup": {"state": "unknown"}});
        assert_includes(&world.last_record(), expected);
    }
    healthy.say("0");
    healthy.finish().exits(0).is_quiet();
}

fn a_keeper_whose_file_is_damaged_still_cleans_up(world: &World) {
    let (mut run, command, file) = start_named(world, "damaged");
    fs::write(file, "{\"schema\":").unwrap();
    world.run("tenure sweep").exits(0);
    assert_includes(&json!(world.live()), json!([{"outcome": "unknown"}]));
    assert!(command.is_alive());
    run.say("7");
    run.finish().exits(7);
    assert_includes(&json!(world.history()), json!([{"name": "damaged", "outcome": "failed"}]));
    assert!(world.live().is_empty());
}

fn listing_settles_a_lost_workload(world: &World) {
    let (command, _, _front) = lose_a_workload(world, "lost");
    assert!(command.is_alive());
    world.run("tenure ps --json").exits(0).prints("[]\n");
    assert!(!command.is_alive());
    assert_includes(&json!(world.history()), json!([{"name": "lost", "outcome": "unknown"}]));
}

fn sweeps_at_the_same_time_write_one_record(world: &World) {
    let (command, _, _front) = lose_a_workload(world, "lost");
    world.sh("for n in 1 2 3 4 5 6; do tenure sweep & done; wait").run().exits(0);
    assert!(!command.is_alive());
    assert_eq!(names(&world.history()), ["lost"]);
}

/// Loses a workload, points its state at a process that is none of its own, and sweeps.
fn sweep_with_a_stranger(world: &World, boot: Option<&str>, start_offset: u64) {
    let mut stranger = world.command("fixture signals").start();
    let process = stranger.ready();
    let (command, file, _front) = lose_a_workload(world, "lost");
    command.kill_tree();

    let content = fs::read_to_string(&file).unwrap();
    let last = content.lines().rfind(|line| !line.is_empty()).unwrap();
    let mut state: Value = serde_json::from_str(last).unwrap();
    for role in ["front", "keeper", "leader"] {
        assert!(state[role]["start"].is_u64(), "no identity of {role} in {state}");
        state[role] = json!({"pid": process.pid, "start": process.stat().start - start_offset});
    }
    if let Some(boot) = boot {
        assert!(state["boot"].is_string());
        state["boot"] = boot.into();
    }
    fs::write(&file, format!("\n{state}\n")).unwrap();

    let _ = world.run("tenure sweep");
    assert_includes(&json!(world.history()), json!([{"name": "lost", "outcome": "unknown"}]));
    assert!(world.live().is_empty());
    stranger.signal(Signal::WINCH);
    stranger.expect("WINCH");
    stranger.say("exit 0");
    stranger.finish().exits(0).prints(&format!("ready {}\nWINCH\n", process.pid));
}

/// PID and start time both match, as they can after a reboot.
fn a_process_from_another_boot_is_a_stranger(world: &World) {
    sweep_with_a_stranger(world, Some("00000000-0000-4000-8000-000000000000"), 0);
}

fn a_reused_pid_is_a_stranger(world: &World) {
    sweep_with_a_stranger(world, None, 1);
}

const FILL: &str = "cat /dev/zero >disk/filler 2>/dev/null";

/// The state folder is on a small file system that only `script` sees.
fn assert_a_full_disk_is_reported(world: &World, script: &str) {
    fs::create_dir(world.path("disk")).unwrap();
    let launch = world.command("fixture with tmpfs=disk:256k --").sh(script);
    let finished = launch.env("TENURE_HOME", world.path("disk/state")).run();
    world.assert_nothing_left();
    finished.exits(7).mentions("No space left");
    let expected = json!({"exit": {"code": 7}, "cleanup": {"state": "clean"}});
    assert_includes(&world.read_json("record.json"), expected);
}

fn a_disk_that_is_full_from_the_start(world: &World) {
    let run = "tenure run --record record.json -- sh -c 'fixture tree double_fork; exit 7'";
    assert_a_full_disk_is_reported(world, &format!("{FILL}; {run}"));
}

fn a_disk_that_fills_during_the_run(world: &World) {
    let command = format!("sh -c '{FILL}; fixture tree double_fork; exit 7'");
    assert_a_full_disk_is_reported(world, &format!("tenure run --record record.json -- {command}"));
}
