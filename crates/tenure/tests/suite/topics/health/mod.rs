//! The truth after the start: health tests, restarts on an edit, and what `ps` and `restart` make of a service's state.

mod checks;
mod restart;
mod states;
mod watch;

use std::fs;

use crate::support::{Launch, Process, Running, Suite, Value, World, eventually, forever, seconds};

pub fn register(suite: &mut Suite) {
    checks::register(suite);
    restart::register(suite);
    states::register(suite);
    watch::register(suite);
}

/// The time between two tries of a health test, and the limit of one.
const PACE: &str = "TENURE_INTERNAL_HEALTH_PACE";

/// A command whose services are tested often, with no try cut short by a busy machine.
fn paced(world: &World, line: impl AsRef<str>) -> Launch<'_> {
    world.command(line).env(PACE, format!("0.02,{}", seconds(forever())))
}

#[track_caller]
fn lease(world: &World, name: &str) -> Value {
    world.show(name)["lease"].take()
}

/// The line of `ps` for this name, or nothing.
#[track_caller]
fn row(world: &World, name: &str) -> String {
    let listed = world.run("tenure ps");
    let mut rows = listed.exits(0).stdout.lines();
    rows.find(|row| row.split_whitespace().nth(1) == Some(name)).unwrap_or_default().into()
}

#[track_caller]
fn await_state(world: &World, name: &str, words: &str) {
    eventually(&format!("`ps` shows {name} as {words:?}"), || row(world, name).contains(words));
}

/// The processes that `top` lists for the only live workload.
#[track_caller]
fn processes(world: &World) -> Vec<Process> {
    let sample = world.run("tenure top --json").exits(0).json();
    let listed = sample[0]["processes"].as_array().unwrap().iter();
    listed.map(|process| Process::open(process["pid"].as_i64().unwrap() as i32)).collect()
}

/// The keeper's child with this process name, once there is one.
#[track_caller]
fn helper(keeper: &Process, name: &str) -> Process {
    let mut found = None;
    eventually(&format!("{name} runs"), || {
        found = keeper.children().find(|child| child.is_alive() && child.read("comm").trim() == name);
        found.is_some()
    });
    found.unwrap()
}

/// A `with` that lasts until it is told its exit code.
#[track_caller]
fn begin_run(world: &World, words: &str) -> Running {
    let mut run = world.command(format!("tenure with {words} -- fixture tree")).start();
    run.ready();
    run
}

fn remove(world: &World, name: &str) {
    fs::remove_file(world.path(name)).unwrap();
}
