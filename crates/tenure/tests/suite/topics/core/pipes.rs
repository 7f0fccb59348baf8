//! A leftover that reads the workload's own pipe may finish. Every other leftover is ended at once.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    let tests = tests![
        tee_writes_the_last_line,
        gzip_finishes_its_archive,
        a_reader_may_work_on_after_the_end_of_its_input,
        a_reader_that_has_closed_its_input_may_exit,
        a_busy_leftover_with_no_input_is_not_waited_for,
        a_leftover_beside_a_reader_is_ended_at_once,
        a_leftover_with_nothing_to_read_is_not_waited_for,
        a_reader_gets_no_more_than_the_grace_period,
        a_pipe_from_the_caller_does_not_count,
    ];
    let tests = tests.needs(Need::Program("bash")).needs(Need::Program("gzip"));
    suite.add(tests.on(&[Backend::SUBREAPER, Backend::CGROUP]));
}

/// A reader races with the teardown, so one good run proves little.
const ROUNDS: usize = 10;

/// The grace period outlasts the test, so a run that returns did not wait for its end.
fn run_bash(world: &World, script: &str) -> Finished {
    world.command("tenure run --grace $FOREVER --fail-on-leak --record record -- bash -c").arg(script).run()
}

#[track_caller]
fn assert_leftovers(world: &World, count: u64) {
    assert_includes(&world.read_json("record"), json!({"cleanup": {"state": "clean", "ended_count": count}}));
    world.assert_nothing_left();
}

fn tee_writes_the_last_line(world: &World) {
    for _ in 0..ROUNDS {
        world.write("log", "");
        let run = run_bash(world, "exec > >(tee log) 2>&1; echo why; exit 7");
        assert_eq!(world.read("log"), "why\n");
        run.exits(7).prints("why\n").is_quiet();
        assert_leftovers(world, 0);
    }
}

fn gzip_finishes_its_archive(world: &World) {
    world.sh("head -c 500000 /dev/urandom >data").run().exits(0);
    for script in ["cat data | tee >(gzip >data.gz) >/dev/null", "cat data > >(cat | cat | gzip >data.gz)"] {
        for _ in 0..ROUNDS {
            let run = run_bash(world, script);
            world.sh("gzip -dc data.gz | cmp - data && rm data.gz").run().exits(0);
            run.exits(0);
            assert_leftovers(world, 0);
        }
    }
}

/// This reader does most of its work after the command has exited, as `sort` and `xz` do.
fn a_reader_may_work_on_after_the_end_of_its_input(world: &World) {
    let reader = "input=$(cat); for ((count = 0; count < 100000; count++)); do :; done; echo $input >result";
    run_bash(world, &format!("exec > >({reader}); echo all")).exits(0);
    assert_eq!(world.read("result"), "all\n");
    assert_leftovers(world, 0);
}

/// The command exits only once the reader has closed its input. The reader then runs for a moment longer.
fn a_reader_that_has_closed_its_input_may_exit(world: &World) {
    let outlast = "while [[ -e /proc/$$ ]] && ((SECONDS < ${FOREVER%.*})); do :; done";
    // The file is opened first, or for a moment it would get the free descriptor 0 and be the reader's input.
    let close = "exec 6>closed; exec <&-; echo >&6";
    let reader = format!("{close}; {outlast}; for ((count = 0; count < 1000; count++)); do :; done");
    for _ in 0..ROUNDS {
        run_bash(world, &format!("rm -f closed; exec 5> >({reader}); until [[ -s closed ]]; do :; done")).exits(0);
        assert_leftovers(world, 0);
    }
}

fn a_busy_leftover_with_no_input_is_not_waited_for(world: &World) {
    let leftover = "exec <&- 9>\"$TETHER\"; : >closed; while ((SECONDS < ${FOREVER%.*})); do :; done";
    run_bash(world, &format!("({leftover}) & until [[ -e closed ]]; do :; done")).exits(1);
    assert_leftovers(world, 1);
}

/// The leftover holds the pipe open for writing, so `tee` can finish only after it has been ended.
fn a_leftover_beside_a_reader_is_ended_at_once(world: &World) {
    run_bash(world, "exec > >(exec tee log); fixture tree own_session; echo last").exits(1);
    assert_leftovers(world, 1);
    assert!(world.read("log").ends_with("last\n"));
    assert!(text(&world.read_json("record")["cleanup"]["ended"][0]["command"]).starts_with("fixture"));
}

fn a_leftover_with_nothing_to_read_is_not_waited_for(world: &World) {
    run_bash(world, "exec 5> >(exec sleep $FOREVER 9>\"$TETHER\")").exits(1);
    assert_leftovers(world, 1);
}

/// One of these works for ever, and the other never gets to the line that waits for it.
fn a_reader_gets_no_more_than_the_grace_period(world: &World) {
    for reader in ["read -r line; while ((SECONDS < ${FOREVER%.*})); do :; done", "exec sleep $FOREVER"] {
        let script = format!("exec 5> >(exec 9>\"$TETHER\"; {reader}); echo >&5");
        world.command("tenure run --grace 200ms --fail-on-leak --record record -- bash -c").arg(script).run().exits(1);
        assert_leftovers(world, 1);
    }
}

/// One of these writers keeps the reader busy, and the other leaves it waiting.
fn a_pipe_from_the_caller_does_not_count(world: &World) {
    let run = "tenure run --grace $FOREVER --fail-on-leak --record record -- bash -c 'cat <&0 >/dev/null &'";
    world.sh(format!("yes | {run}")).run().exits(1);
    assert_leftovers(world, 1);
    world.sh(run).start().finish().exits(1);
    assert_leftovers(world, 1);
}
