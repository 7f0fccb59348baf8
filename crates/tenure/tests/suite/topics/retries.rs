//! `--attempts`, `--backoff` and `--retry-on`.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(
        tests![
            what_an_earlier_attempt_left_is_no_leak,
            a_command_that_has_run_is_never_recorded_as_not_started,
            attempts_share_one_id_and_stop_at_the_first_success,
            each_attempt_is_cleaned_up_before_the_next,
            each_attempt_has_its_own_timeout,
            a_signal_from_the_caller_ends_the_attempts,
            a_backoff_can_be_cut_short,
        ]
        .on_each_backend(),
    );
    suite.add(tests![
        the_last_failure_is_the_result,
        retry_on_picks_the_codes,
        an_ok_code_is_not_tried_again,
        backoff_comes_between_attempts,
    ]);
}

fn retried<'a>(world: &'a World, options: &str, script: &str) -> Launch<'a> {
    world.command(format!("tenure run {options} --")).sh(script)
}

fn exit_codes(world: &World) -> Value {
    let record = world.last_record();
    let attempts = record["attempts"].as_array().unwrap();
    attempts.iter().map(|attempt| attempt["exit"]["code"].clone()).collect()
}

fn attempts_share_one_id_and_stop_at_the_first_success(world: &World) {
    let script = "echo $TENURE_ATTEMPT $TENURE_WORKLOAD; [ $TENURE_ATTEMPT = 3 ]";
    let finished = retried(world, "--attempts 5 --backoff 0", script).run();
    let history = world.history();
    let id = text(&history[0]["id"]);
    finished.exits(0).prints(&format!("1 {id}\n2 {id}\n3 {id}\n"));
    assert_includes(&json!(history), json!([{"outcome": "succeeded", "exit": {"code": 0}}]));
    assert_eq!(exit_codes(world), json!([1, 1, 0]));
}

fn the_last_failure_is_the_result(world: &World) {
    retried(world, "--attempts 3 --backoff 0", "exit $((10 + TENURE_ATTEMPT))").run().exits(13);
    assert_includes(&world.last_record(), json!({"outcome": "failed", "exit": {"code": 13}}));
    assert_eq!(exit_codes(world), json!([11, 12, 13]));
}

fn each_attempt_is_cleaned_up_before_the_next(world: &World) {
    let script = "echo attempt $TENURE_ATTEMPT; read go; fixture tree deep_chain </dev/null; exit 1";
    let mut run = retried(world, "--attempts 3 --backoff 0 --grace 50ms", script).start();
    for attempt in ["1", "2", "3"] {
        assert_eq!(run.expect("attempt"), attempt);
        world.assert_nothing_left();
        run.say("go");
        run.expect("ready");
    }
    run.finish().exits(1);
    world.assert_nothing_left();
}

fn each_attempt_has_its_own_timeout(world: &World) {
    let options = "--attempts 3 --backoff 0 --timeout 100ms";
    let finished = retried(world, options, "exec sleep $FOREVER").run();
    assert!(finished.exits(124).elapsed.as_millis() >= 300, "{:?}", finished.elapsed);
    let attempt = json!({"exit": {"signal": "TERM"}});
    let expected = json!({"outcome": "timed_out", "attempts": [attempt, attempt, attempt]});
    assert_includes(&world.last_record(), expected);
}

fn retry_on_picks_the_codes(world: &World) {
    let options = "--attempts 9 --backoff 0 --retry-on 11,12,14";
    retried(world, options, "exit $((10 + TENURE_ATTEMPT))").run().exits(13);
    assert_eq!(exit_codes(world), json!([11, 12, 13]));
}

fn an_ok_code_is_not_tried_again(world: &World) {
    retried(world, "--attempts 3 --backoff 0 --ok-codes 0,5", "exit 5").run().exits(5);
    assert_eq!(exit_codes(world), json!([5]));
}

fn backoff_comes_between_attempts(world: &World) {
    let finished = retried(world, "--attempts 3 --backoff 150ms", "exit 1").run();
    assert!(finished.exits(1).elapsed.as_millis() >= 300, "{:?}", finished.elapsed);
    retried(world, "--attempts 1 --backoff $FOREVER", "exit 1").run().exits(1);
}

fn a_signal_from_the_caller_ends_the_attempts(world: &World) {
    for send in [Running::signal, Running::signal_group] {
        for signal in [Signal::TERM, Signal::INT] {
            let mut run = retried(world, "--attempts 3 --backoff 0", "exec fixture idle").start();
            run.ready();
            send(&run, signal);
            run.finish().dies_of(signal);
            assert_includes(&world.last_record(), json!({"outcome": "interrupted", "attempts": [{}]}));
        }
    }
}

fn a_backoff_can_be_cut_short(world: &World) {
    let into_backoff = || {
        let options = "--name job --attempts 2 --backoff $FOREVER";
        let mut run = retried(world, options, "exec fixture tree").start();
        let command = run.ready();
        let keeper = command.parent();
        run.say("7");
        eventually("the command is reaped", || keeper.children().all(|child| child.pid != command.pid));
        run
    };
    let run = into_backoff();
    run.signal_group(Signal::INT);
    assert!(!run.finish().status.success());
    assert_includes(&world.last_record(), json!({"outcome": "interrupted", "attempts": [{}]}));

    let run = into_backoff();
    world.run("tenure stop job").exits(0);
    assert!(!run.finish().status.success());
    assert_includes(&world.last_record(), json!({"outcome": "stopped", "attempts": [{}]}));
}

fn a_command_that_has_run_is_never_recorded_as_not_started(world: &World) {
    world.sh(r#"printf '#!/bin/sh\nrm "$0"; exit 1\n' >once; chmod +x once"#).run().exits(0);
    world.run("tenure run --attempts 2 -- ./once").exits(127).mentions("./once");
    assert_includes(&world.last_record(), json!({"outcome": "failed", "attempts": [{"exit": {"code": 1}}]}));
}

fn what_an_earlier_attempt_left_is_no_leak(world: &World) {
    let script = r#"[ "$TENURE_ATTEMPT" = 2 ] || { fixture tree own_session; exit 1; }"#;
    world.command("tenure run --fail-on-leak --attempts 2 --").sh(script).run().exits(0);
    assert_includes(&world.last_record(), json!({"outcome": "succeeded", "cleanup": {"ended_count": 1}}));
}
