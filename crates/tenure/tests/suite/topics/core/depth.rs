//! Workloads nest 32 deep, and no deeper.

use crate::support::*;

pub fn register(suite: &mut Suite) {
    suite.add(tests![one_more_than_the_limit_is_refused]);
    let stops = tests![a_stop_gives_every_level_a_clean_record, a_command_that_ignores_term_spoils_no_record];
    suite.add(stops.on(&[Backend::SUBREAPER, Backend::CGROUP]));
}

const LIMIT: usize = 32;

fn nested_runs(depth: usize) -> String {
    format!("tenure run --name outermost -- {}", "tenure run -- ".repeat(depth - 1))
}

fn one_more_than_the_limit_is_refused(world: &World) {
    world.run(format!("{} touch ran", nested_runs(LIMIT + 1))).exits(125).mentions(&LIMIT.to_string());
    assert!(!world.path("ran").exists());
    world.assert_all_settled();
}

fn assert_a_stop_is_recorded_at_every_level(world: &World, command: &str) {
    let mut run = world.command(format!("{} {command}", nested_runs(LIMIT))).start();
    run.ready();
    world.run("tenure stop outermost").exits(0);
    world.assert_nothing_left();
    let _ = run.finish();
    world.assert_all_settled();
    let records = world.history();
    assert_eq!(records.len(), LIMIT);
    for record in records {
        assert!(matches!(text(&record["outcome"]), "stopped" | "interrupted"), "{record}");
        assert_includes(&record, json!({"cleanup": {"state": "clean"}}));
    }
}

fn a_stop_gives_every_level_a_clean_record(world: &World) {
    assert_a_stop_is_recorded_at_every_level(world, "fixture idle");
}

/// Each level must be done before the one around it loses patience, within one default grace period.
fn a_command_that_ignores_term_spoils_no_record(world: &World) {
    assert_a_stop_is_recorded_at_every_level(world, "fixture with ignore=TERM -- fixture idle");
}
