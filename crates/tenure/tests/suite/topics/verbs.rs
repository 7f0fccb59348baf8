//! `ps`, `history`, `show`, `stop`, `wait`, `sweep`, and the table of `doctor`.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        with_no_state_there_is_nothing_to_list,
        ps_lists_live_workloads,
        listings_keep_to_the_callers_session,
        history_is_newest_first_and_can_be_filtered,
        show_takes_an_id_or_the_latest_of_a_name,
        what_does_not_exist_is_exit_1,
        a_listing_survives_a_reader_that_leaves,
        wait_returns_when_all_have_ended,
        wait_fails_if_one_did,
        wait_notices_a_lost_keeper,
        stop_is_denied_across_sessions,
        doctor_reports_as_text_and_as_json,
    ]);
    suite.add(
        tests![
            stop_returns_once_the_tree_is_gone_and_recorded,
            a_command_that_exits_0_when_stopped_gives_143,
            stop_spares_the_shell_that_shares_the_group,
            stop_ends_a_job_that_is_suspended,
            sweep_leaves_live_workloads_alone,
            sweep_names_what_it_settled,
            doctor_confirms_a_back_end_that_works,
        ]
        .on_each_backend(),
    );
    suite.add(tests![a_cgroup_is_used_when_it_is_ours].needs(Need::Cgroup).by_each_user());
}

fn start(world: &World, options: &str) -> Running {
    let mut run = world.command(format!("tenure run {options} -- fixture tree")).start();
    run.ready();
    run
}

fn end(mut run: Running, code: i32) {
    run.say(&code.to_string());
    run.finish().exits(code);
}

/// The names in what a listing verb prints with `--json`.
#[track_caller]
fn listed(world: &World, line: &str) -> Vec<String> {
    let records = world.run(format!("{line} --json")).exits(0).is_quiet().list();
    records.iter().map(|record| text(&record["name"]).to_owned()).collect()
}

/// Runs a verb without `--json`, and checks that one line of its output has all these words.
#[track_caller]
fn assert_row(world: &World, line: &str, words: &[&str]) {
    let finished = world.run(line);
    assert_printable(&finished.exits(0).stdout);
    let has_all = |row: &str| words.iter().all(|word| row.contains(word));
    assert!(finished.stdout.lines().any(has_all), "no line has {words:?}");
}

fn with_no_state_there_is_nothing_to_list(world: &World) {
    for verb in ["ps", "history", "sweep"] {
        assert_eq!(world.run(format!("tenure {verb} --json")).exits(0).is_quiet().json(), json!([]));
        world.run(format!("tenure {verb}")).exits(0);
    }
}

fn ps_lists_live_workloads(world: &World) {
    world.run("tenure run --name ended -- true").exits(0);
    let run = start(world, "--name live");
    assert_eq!(listed(world, "tenure ps"), ["live"]);
    assert_eq!(listed(world, "tenure history"), ["ended"]);
    assert_row(world, "tenure ps", &[text(&world.live()[0]["id"]), "live", "fixture tree"]);
    end(run, 0);
    assert!(listed(world, "tenure ps").is_empty());
}

fn listings_keep_to_the_callers_session(world: &World) {
    let runs = [start(world, "--name here"), start(world, "--name there --session other")];
    let assert_scoped = |verb| {
        assert_eq!(listed(world, &format!("tenure {verb} --session other")), ["there"]);
        let launch = world.command(format!("tenure {verb} --json")).env("TENURE_SESSION", "other");
        assert_includes(&launch.run().exits(0).json(), json!([{"name": "there"}]));
        assert!(listed(world, &format!("tenure {verb} --session third")).is_empty());
        assert!(listed(world, &format!("tenure {verb}")).contains(&"here".into()));
        let elsewhere = world.sh(format!("cd ../home; tenure {verb} --json")).run();
        assert_eq!(elsewhere.exits(0).json(), json!([]));
        assert_eq!(listed(world, &format!("tenure {verb} --all")).len(), 2);
    };
    assert_scoped("ps");
    runs.into_iter().for_each(|run| end(run, 0));
    assert_scoped("history");
}

fn history_is_newest_first_and_can_be_filtered(world: &World) {
    world.run("tenure run --name a --label suite=unit -- true").exits(0);
    world.run("tenure run --name b --label suite=unit --label os=linux -- false").exits(1);
    world.run("tenure run --name c --label suite=e2e -- true").exits(0);
    for (options, expected) in [
        ("", &["c", "b", "a"][..]),
        ("--limit 2", &["c", "b"]),
        ("--label suite=unit", &["b", "a"]),
        ("--label suite=unit --label os=linux", &["b"]),
        ("--outcome succeeded", &["c", "a"]),
        ("--outcome failed --limit 1", &["b"]),
        ("--outcome timed_out", &[]),
    ] {
        assert_eq!(listed(world, &format!("tenure history {options}")), expected, "{options}");
    }
    assert_row(world, "tenure history", &[text(&world.history()[1]["id"]), "failed", "false"]);
}

fn show_takes_an_id_or_the_latest_of_a_name(world: &World) {
    world.run("tenure run --name job -- true").exits(0);
    world.run("tenure run --name job -- false").exits(1);
    let history = world.history();
    let show = |what: &str| world.run(format!("tenure show {what} --json")).exits(0).json();
    assert_eq!(show("job"), history[0]);
    assert_eq!(show(text(&history[1]["id"])), history[1]);
    for word in [text(&history[0]["id"]), "failed", "false"] {
        assert_row(world, "tenure show job", &[word]);
    }
    let run = start(world, "--name job");
    assert_includes(&show("job"), json!({"outcome": "running"}));
    end(run, 0);
}

fn what_does_not_exist_is_exit_1(world: &World) {
    world.run("tenure run --name job -- true").exits(0);
    for verb in ["show", "stop", "wait"] {
        world.run(format!("tenure {verb} absent")).exits(1).mentions("absent").prints("");
    }
}

fn a_listing_survives_a_reader_that_leaves(world: &World) {
    world.run("tenure run --name job -- true").exits(0);
    for verb in ["history", "history --json", "show job", "doctor", "--help"] {
        let script = format!("mkfifo pipe$$; exec 3<>pipe$$ >pipe$$ 3<&-; exec tenure {verb}");
        world.sh(script).run().is_quiet();
    }
    world.sh("tenure history --json >/dev/full").run().exits(125).mentions_in_json("No space left");
}

fn stop_returns_once_the_tree_is_gone_and_recorded(world: &World) {
    let line = "tenure run --name job --grace 100ms -- fixture tree double_fork ignores_term";
    for by_id in [false, true] {
        let mut run = world.command(line).start();
        run.ready();
        let id = world.live()[0]["id"].clone();
        let line = if by_id { format!("{} --json", text(&id)) } else { "job".into() };
        let stopped = world.run(format!("tenure stop {line}"));
        world.assert_nothing_left();
        stopped.exits(0);
        let expected = json!({"id": id, "outcome": "stopped", "cleanup": {"state": "clean"}});
        assert_includes(&world.last_record(), expected.clone());
        if by_id {
            assert_includes(&stopped.json(), expected);
        }
        run.finish().dies_of(Signal::TERM);
    }
}

fn a_command_that_exits_0_when_stopped_gives_143(world: &World) {
    let script = "trap 'exit 0' TERM; fixture idle & wait";
    let mut run = world.command("tenure run --name job --grace $FOREVER --").sh(script).start();
    run.ready();
    world.run("tenure stop job").exits(0);
    run.finish().exits(143);
    let expected = json!({"outcome": "stopped", "exit": {"code": 0}, "tenure_exit": 143});
    assert_includes(&world.last_record(), expected);
}

fn stop_spares_the_shell_that_shares_the_group(world: &World) {
    let script = "
        sleep $FOREVER & sibling=$!
        tenure run --name job -- fixture idle &
        read go; tenure stop job >/dev/null; echo stopped $?
        kill -USR1 $sibling; wait $sibling; echo sibling $(kill -l $?)";
    let mut shell = world.sh(script).start();
    shell.ready();
    shell.say("go");
    assert_eq!(shell.expect("stopped"), "0");
    world.assert_nothing_left();
    assert_eq!(shell.expect("sibling"), "USR1");
    shell.finish().exits(0);
}

fn stop_ends_a_job_that_is_suspended(world: &World) {
    let run = start(world, "--name job --grace $FOREVER");
    run.signal_group(Signal::STOP);
    run.process.wait_until_stopped();
    world.run("tenure stop job").exits(0);
    world.assert_nothing_left();
    run.finish().dies_of(Signal::TERM);
}

fn stop_is_denied_across_sessions(world: &World) {
    let run = start(world, "--name job --session b");
    let id = world.live()[0]["id"].clone();
    for caller in ["env TENURE_SESSION=a", "tenure run --session a -- env TENURE_SESSION=b"] {
        world.run(format!("{caller} tenure stop {}", text(&id))).exits(3);
        world.run(format!("{caller} tenure stop --session b job")).exits(3);
    }
    assert!(world.is_anything_left());
    world.run("tenure stop --session b job").exits(0);
    run.finish().dies_of(Signal::TERM);
}

fn wait_returns_when_all_have_ended(world: &World) {
    let runs = [start(world, "--name a"), start(world, "--name b")];
    let waiter = world.command("tenure wait a b --json").start();
    for run in runs {
        assert!(!waiter.process.ends_within(millis(100)));
        end(run, 0);
    }
    let expected = json!([{"name": "a", "outcome": "succeeded"}, {"name": "b"}]);
    assert_includes(&waiter.finish().exits(0).json(), expected);
}

fn wait_fails_if_one_did(world: &World) {
    world.run("tenure run --name good -- true").exits(0);
    let run = start(world, "--name bad");
    let waiter = world.command("tenure wait bad good").start();
    end(run, 7);
    waiter.finish().exits(1);
    world.run("tenure wait good").exits(0);
    world.run("tenure wait good bad").exits(1);
}

fn wait_notices_a_lost_keeper(world: &World) {
    let mut run = world.command("tenure run --name job -- fixture idle").start();
    let keeper = run.ready().parent();
    let waiter = world.command("tenure wait job").start();
    assert!(!waiter.process.ends_within(millis(100)));
    kill_pair(&keeper, &run.process);
    waiter.finish().exits(2);
    world.assert_nothing_left();
}

fn sweep_leaves_live_workloads_alone(world: &World) {
    let run = start(world, "");
    assert_eq!(world.run("tenure sweep --json").exits(0).json(), json!([]));
    end(run, 0);
}

fn sweep_names_what_it_settled(world: &World) {
    for format in ["", "--json"] {
        let mut run = world.command("tenure run -- fixture idle").start();
        let keeper = run.ready().parent();
        kill_pair(&keeper, &run.process);
        let swept = world.run(format!("tenure sweep {format}"));
        world.assert_nothing_left();
        let record = world.last_record();
        assert!(swept.stdout.contains(text(&record["id"])));
        if format == "--json" {
            assert_eq!(swept.json(), json!([record]));
        }
    }
}

fn doctor_reports_as_text_and_as_json(world: &World) {
    let json = world.run("tenure doctor --json").exits(0).is_quiet().json().to_string();
    for backend in [Backend::SUBREAPER, Backend::CGROUP] {
        assert_row(world, "tenure doctor", &[backend.name]);
        assert!(json.contains(backend.name));
    }
}

fn doctor_confirms_a_back_end_that_works(world: &World) {
    world.run(format!("tenure doctor --require {}", world.backend().name)).exits(0);
    assert!(world.cgroups().is_empty());
}

fn a_cgroup_is_used_when_it_is_ours(world: &World) {
    let mut run = world.command("tenure run -- fixture tree").start();
    let command = run.ready();
    for guard in [&command.parent(), &run.process] {
        assert_ne!(guard.read("cgroup"), command.read("cgroup"));
    }
    end(run, 0);
    assert_includes(&world.last_record(), json!({"containment": {"backend": "cgroup"}}));
}
