//! However a workload ends, a child that is ready to write afterwards never does.

use serde_json::json;

use super::sys::Watched;
use super::world::{FIXTURE, PATIENCE, Running, Said, World, until};

super::tests![
    exit_0_ends_the_child,
    exit_7_ends_the_child,
    a_timeout_ends_the_child,
    ctrl_c_ends_the_child,
    stop_ends_the_child,
    terminating_tenure_ends_the_child,
    the_death_of_the_caller_ends_the_child,
    the_judge_catches_a_cleanup_of_the_parent_alone,
    a_fully_joined_run_has_nothing_to_end,
    on_exit_wait_lets_the_child_finish,
    a_leak_can_fail_the_run,
    a_command_may_survive_ctrl_c,
    each_attempt_is_cleaned_up_before_the_next,
    a_nested_run_writes_its_own_record,
    a_slot_is_held_until_its_holder_is_gone,
];

const CONTROL_C_EXIT: u32 = 0xC000_013A;

/// The fixture `leader` and its child, both seen to be running.
pub struct Family<'a> {
    world: &'a World,
    pub leader: Watched,
    pub child: Watched,
}

impl<'a> Family<'a> {
    pub fn watch(world: &'a World) -> Self {
        Self { world, leader: world.watch("leader"), child: world.watch("child") }
    }

    /// What is wrong at this moment. A child that still runs is told to write, and so shows itself twice.
    pub fn faults(&self) -> Vec<&'static str> {
        let (leader_runs, child_runs) = (!self.leader.has_ended(), !self.child.has_ended());
        self.world.tell("child", 0);
        self.child.ends_within(PATIENCE);
        let wrote = self.world.path("child.wrote").exists();
        let faults = [(leader_runs, "the leader runs"), (child_runs, "the child runs"), (wrote, "the child wrote")];
        faults.into_iter().filter_map(|(is_so, fault)| is_so.then_some(fault)).collect()
    }

    #[track_caller]
    pub fn is_gone(&self) {
        assert_eq!(self.faults(), [""; 0]);
    }

    /// It is gone at the moment that `run` returns, and the record agrees.
    fn was_ended_by(&self, run: Running, status: u32, outcome: &str) {
        assert_eq!(run.status(), status, "{:?}", run.finish());
        self.is_gone();
        let record = self.world.last_record();
        let (cleanup, backend) = (&record["cleanup"], &record["containment"]["backend"]);
        assert_eq!([&record["outcome"], &cleanup["state"], backend], [outcome, "clean", "job"], "{record}");
        let ended = cleanup["ended"].as_array().unwrap();
        let child = ended.iter().find(|process| process["pid"] == self.child.pid).expect("the child is not listed");
        assert!(child["command"].as_str().unwrap().ends_with(" fixture child"), "{child}");
    }

    /// For when nothing is left to wait for it.
    #[track_caller]
    pub fn goes(&self) {
        assert!(self.leader.ends_within(PATIENCE) && self.child.ends_within(PATIENCE));
        self.is_gone();
    }
}

/// Runs the leader under `flags`, once with a child and once with a detached orphan.
fn ends(flags: &[&str], status: u32, outcome: &str, end: impl Fn(&World, &Running)) {
    for how in ["child", "orphan"] {
        let world = &World::new();
        let run = world.start(&[&["run", "--name", "it"], flags, &["--", FIXTURE, "leader", how]].concat());
        let family = Family::watch(world);
        end(world, &run);
        family.was_ended_by(run, status, outcome);
    }
}

fn exit_0_ends_the_child(_: &World) {
    ends(&[], 0, "succeeded", |world, _| world.tell("leader", 0));
}

fn exit_7_ends_the_child(_: &World) {
    ends(&[], 7, "failed", |world, _| world.tell("leader", 7));
}

fn a_timeout_ends_the_child(_: &World) {
    // A slow machine may not have started the family by then, and gets longer.
    for timeout in ["2s", "6s", "20s", "60s"] {
        let world = &World::new();
        let run = world.start(&["run", "--timeout", timeout, "--", FIXTURE, "leader", "orphan"]);
        let watch = |name| until(name, || world.try_watch(name).map(Some).or(run.process.status().map(|_| None)));
        if let Some((leader, child)) = watch("leader").zip(watch("child")) {
            return Family { world, leader, child }.was_ended_by(run, 124, "timed_out");
        }
    }
    panic!("the family never started in time");
}

pub fn press_ctrl_c(world: &World, on_console_of: &Watched) {
    Said::by(&mut world.fixture(&["ctrl-c", &on_console_of.pid.to_string()])).exits(0);
}

fn ctrl_c_ends_the_child(_: &World) {
    let flags = ["--grace", "200ms", "--attempts", "3"];
    ends(&flags, CONTROL_C_EXIT, "interrupted", |world, run| press_ctrl_c(world, &run.process));
}

fn stop_ends_the_child(_: &World) {
    ends(&[], 143, "stopped", |world, _| drop(world.run(&["stop", "it"]).exits(0)));
}

fn terminating_tenure_ends_the_child(world: &World) {
    let run = world.start(&["run", "--record", "record.json", "--", FIXTURE, "leader", "orphan"]);
    let family = Family::watch(world);
    run.process.terminate();
    family.goes();
    assert!(!world.path("record.json").exists());
    assert_eq!(world.run(&["ps", "--json"]).json(), json!([]));
    let record = world.last_record();
    assert_eq!([&record["outcome"], &record["cleanup"]["state"]], ["unknown"; 2], "nobody saw the job empty");
    world.run(&["report"]).exits(2);
}

fn the_death_of_the_caller_ends_the_child(world: &World) {
    let words = ["/d", "/c", super::world::TENURE, "run", "--die-with-parent", "--"];
    let mut caller = world.command("cmd");
    let caller =
        Running::start(caller.args(words).arg(std::env::current_exe().unwrap()).args(["fixture", "leader", "orphan"]));
    let family = Family::watch(world);
    caller.process.terminate();
    family.goes();
    until("its record", || (world.last_record()["outcome"] == "interrupted").then_some(()));
}

fn the_judge_catches_a_cleanup_of_the_parent_alone(world: &World) {
    let _leader = Running::start(&mut world.fixture(&["leader", "child"]));
    let family = Family::watch(world);
    family.leader.terminate();
    assert!(family.leader.ends_within(PATIENCE));
    assert_eq!(family.faults(), ["the child runs", "the child wrote"]);
}

fn a_fully_joined_run_has_nothing_to_end(world: &World) {
    let run = world.start(&["run", "--fail-on-leak", "--record", "record.json", "--", FIXTURE, "leader", "joined"]);
    let child = world.watch("child");
    world.tell("child", 0);
    world.tell("leader", 0);
    assert_eq!(run.finish().exits(0).stderr, "");
    assert_eq!((child.status(), world.path("child.wrote").exists()), (Some(0), true));
    let record: serde_json::Value = serde_json::from_slice(&std::fs::read(world.path("record.json")).unwrap()).unwrap();
    assert_eq!(record["cleanup"], json!({"state": "clean", "ended": [], "ended_count": 0, "survivors": []}));
    assert_eq!(record, world.last_record());
    world.run(&["report"]).exits(0);
}

fn on_exit_wait_lets_the_child_finish(world: &World) {
    let run = world.start(&["run", "--on-exit", "wait", "--", FIXTURE, "leader", "orphan"]);
    let family = Family::watch(world);
    world.tell("leader", 0);
    assert!(family.leader.ends_within(PATIENCE));
    assert_eq!(world.run(&["ps", "--json"]).json()[0]["outcome"], "running");
    world.tell("child", 0);
    assert_eq!((run.status(), family.child.status()), (0, Some(0)));
}

fn a_leak_can_fail_the_run(world: &World) {
    let run = world.start(&["run", "--fail-on-leak", "--", FIXTURE, "leader", "child"]);
    let family = Family::watch(world);
    world.tell("leader", 0);
    run.finish().exits(1).complains("ended 1 leftover process");
    family.is_gone();
}

fn a_command_may_survive_ctrl_c(world: &World) {
    let run = world.start(&["run", "--grace", "0", "--", FIXTURE, "survivor"]);
    let leader = world.watch("leader");
    press_ctrl_c(world, &run.process);
    until("the command to get it", || world.path("interrupted").exists().then_some(()));
    world.tell("leader", 5);
    assert_eq!((run.status(), leader.status()), (5, Some(5)));
}

fn each_attempt_is_cleaned_up_before_the_next(world: &World) {
    let run = world.start(&["run", "--attempts", "2", "--", FIXTURE, "attempts"]);
    let first = world.watch("left-1");
    world.tell("attempt-1", 3);
    let second = world.watch("left-2");
    assert!(first.has_ended());
    world.tell("attempt-2", 0);
    assert_eq!((run.status(), second.has_ended()), (0, true));
}

fn a_nested_run_writes_its_own_record(world: &World) {
    let inner = [super::world::TENURE, "run", "--name", "inner", "--", FIXTURE, "leader", "orphan"];
    let run = world.start(&[&["run", "--name", "outer", "--grace", "60s", "--"][..], &inner].concat());
    let family = Family::watch(world);
    let outer = world.run(&["stop", "outer", "--json"]).exits(0).json();
    family.is_gone();
    assert_eq!(run.status(), 143);
    let inner = world.run(&["show", "inner", "--json"]).json();
    assert_eq!([&inner["outcome"], &inner["cleanup"]["state"]], ["interrupted", "clean"], "{inner}");
    assert_eq!(inner["parent"], outer["id"]);
}

fn a_slot_is_held_until_its_holder_is_gone(world: &World) {
    let first = world.start(&["run", "--slot", "one", "--", FIXTURE, "wait", "first"]);
    let _holder = world.watch("first");
    let second = world.start(&["run", "--slot", "one", "--", FIXTURE, "touch", "ran"]);
    until("it to queue", || (!world.run(&["ps", "--json"]).json()[1]["slot"].is_null()).then_some(()));
    assert!(!world.path("ran").exists());
    first.process.terminate();
    second.finish().exits(0).complains("waiting for slot one");
    assert!(world.path("ran").exists());
}
