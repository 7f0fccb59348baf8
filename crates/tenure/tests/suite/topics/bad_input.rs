//! A mistake gives 125 and a message that names it, before the command starts.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_wrong_option_of_run_is_named,
        a_wrong_default_is_named,
        wrong_usage_of_a_verb_is_named,
        an_id_is_not_a_name,
        help_and_version_are_no_mistakes,
        control_characters_do_not_reach_the_terminal,
        control_characters_in_a_mistake_do_not_either,
        a_service_is_stopped_by_name_from_its_folder_that_is_gone,
        a_working_folder_that_is_gone_is_no_obstacle,
    ]);
    suite.add(tests![a_record_path_that_cannot_be_written_is_named].by(User::Ordinary));
    let tests = tests![a_cgroup_that_is_not_ours_is_refused].needs(Need::ForeignCgroup);
    suite.add(tests.by(User::Ordinary));
}

#[track_caller]
fn assert_refused(world: &World, launch: Launch, culprit: &str) {
    launch.arg("--").arg("touch").arg("started").run().exits(125).mentions(culprit).prints("");
    assert!(!world.path("started").exists(), "the command ran");
}

fn a_wrong_option_of_run_is_named(world: &World) {
    for (options, culprit) in [
        ("--timout 5s", "--timout"),
        ("--label tenure.holds=1", "tenure.holds"),
        ("--label tenure.left_by=1", "tenure.left_by"),
        ("--label tenure.idle_shell=1", "tenure.idle_shell"),
        ("--timeout soon", "soon"),
        ("--timeout 5x", "5x"),
        ("--timeout=-1s", "-1s"),
        ("--timeout=", "--timeout"),
        ("--timeout nan", "nan"),
        ("--timeout inf", "inf"),
        ("--timeout 99999999999999999999999h", "99999999999999999999999h"),
        ("--grace 1.2.3", "1.2.3"),
        ("--attempts 2 --backoff ms", "--backoff"),
        ("--signal NOPE", "NOPE"),
        ("--signal 0", "--signal"),
        ("--signal 999", "999"),
        ("--backend chroot", "chroot"),
        ("--on-exit linger", "linger"),
        ("--label novalue", "novalue"),
        ("--label =value", "--label"),
        ("--name=", "--name"),
        ("--name ../up", "../up"),
        ("--session ../up", "../up"),
        ("--attempts 0", "--attempts"),
        ("--attempts many", "many"),
        ("--ok-codes 0,x", "--ok-codes"),
        ("--attempts 2 --retry-on 1,,2", "--retry-on"),
    ] {
        assert_refused(world, world.command(format!("tenure run {options}")), culprit);
    }
    world.run("tenure run --json -- touch started").exits(125).mentions_in_json("--json").prints("");
    assert!(world.live().is_empty() && !world.path("started").exists());
}

fn a_wrong_default_is_named(world: &World) {
    for name in ["TENURE_DEFAULT_TIMEOUT", "TENURE_DEFAULT_GRACE", "TENURE_DEFAULT_BACKEND", "TENURE_SESSION"] {
        assert_refused(world, world.command("tenure run").env(name, "../wrong"), name);
    }
}

fn wrong_usage_of_a_verb_is_named(world: &World) {
    for (line, culprit) in [
        ("rnu", "rnu"),
        ("run", "run"),
        ("run --", "run"),
        ("show", "show"),
        ("stop", "stop"),
        ("wait", "wait"),
        ("ps --limit 3", "--limit"),
        ("history --limit few", "few"),
        ("history --outcome great", "great"),
        ("history --label novalue", "novalue"),
        ("doctor --require magic", "magic"),
    ] {
        world.run(format!("tenure {line}")).exits(125).mentions(culprit).prints("");
    }
}

fn an_id_is_not_a_name(world: &World) {
    world.run("tenure run -- true").exits(0);
    let record = world.last_record();
    let id = text(&record["id"]);
    assert_refused(world, world.command(format!("tenure run --name {id}")), id);
}

fn help_and_version_are_no_mistakes(world: &World) {
    assert!(world.run("tenure --version").exits(0).is_quiet().stdout.starts_with("tenure "));
    assert!(world.run("tenure --help").exits(0).is_quiet().stdout.contains("history"));
    assert!(world.run("tenure run --help").exits(0).is_quiet().stdout.contains("--timeout"));
}

fn a_record_path_that_cannot_be_written_is_named(world: &World) {
    world.sh("mkdir folder closed; chmod 555 closed; touch file").run().exits(0);
    for path in ["missing/record.json", "folder", "closed/record.json", "file/record.json", "/dev/fd/77"] {
        assert_refused(world, world.command(format!("tenure run --record {path}")), path);
    }
}

fn a_cgroup_that_is_not_ours_is_refused(world: &World) {
    assert_refused(world, world.command("tenure run --backend cgroup"), "cgroup");
    world.run("tenure doctor --require subreaper,cgroup").exits(1);
    world.run("tenure run -- true").exits(0).is_quiet();
    assert_includes(&world.last_record(), json!({"containment": {"backend": "subreaper"}}));
}

/// Clears the screen, sets the window title, starts a forged row, and reverses the text after it.
const HOSTILE: &str = "\x1b[2J\x1b]0;title\x07\u{9b}31m\r\nforged\x08\u{202e}";

#[track_caller]
fn assert_harmless(output: &str) {
    assert_printable(output);
    assert!(!output.contains("\nforged") && !output.contains('\u{202e}'), "{output:?}");
}

fn control_characters_do_not_reach_the_terminal(world: &World) {
    let script = r#"mkdir "$0"; cd "$0"
        exec tenure run --session a --name job --label "k=$0" -- fixture tree own_session -- "$0""#;
    let mut run = world.sh(script).arg(HOSTILE).start();
    run.ready();
    let assert_all_harmless = |verbs: [&str; 2]| {
        for verb in verbs {
            let finished = world.run(format!("tenure {verb} --session a"));
            assert!(finished.exits(0).stdout.contains("fixture"));
            assert_harmless(&finished.stdout);
        }
    };
    assert_all_harmless(["ps", "show job"]);
    run.say("0");
    assert_harmless(&run.finish().exits(0).stderr);
    assert_all_harmless(["history", "show job"]);
    assert_eq!(world.last_record()["command"][4], HOSTILE);
}

fn control_characters_in_a_mistake_do_not_either(world: &World) {
    assert_harmless(&world.command("tenure run --").arg(HOSTILE).run().exits(127).stderr);
    for option in ["--timeout", "--name", "--record"] {
        let launch = world.command(format!("tenure run {option}")).arg(format!("{HOSTILE}/x"));
        assert_harmless(&launch.arg("true").run().exits(125).stderr);
    }
    let finished = world.command("tenure show").arg(HOSTILE).run();
    assert!(!finished.status.success());
    assert_harmless(&finished.stderr);
}

fn a_working_folder_that_is_gone_is_no_obstacle(world: &World) {
    world.sh("mkdir gone; cd gone; rmdir ../gone; exec tenure run -- true").run().exits(0);
    assert_includes(&world.last_record(), json!({"outcome": "succeeded"}));
}

fn a_service_is_stopped_by_name_from_its_folder_that_is_gone(world: &World) {
    let script = "mkdir gone; cd gone; tenure serve web -- fixture listener; rmdir ../gone; tenure stop web";
    world.sh(script).env("TENURE_SESSION", "job").run().exits(0);
    world.assert_nothing_left();
}
