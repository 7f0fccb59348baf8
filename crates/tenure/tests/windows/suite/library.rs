//! The library, in this threaded program, which runs itself again as the keeper.

use std::io::{Read, Write};
use std::process::Stdio;

use tenure::{Backend, CleanupState, Outcome, Session, Workload};

use super::endings::Family;
use super::world::{Running, World};

super::tests![
    a_workload_outlives_its_thread_and_is_cleaned_up,
    dropping_the_handle_ends_the_tree,
    the_death_of_the_host_ends_the_tree,
    pipes_and_async_waits_work,
];

fn fixture(world: &World, words: &[&str]) -> Workload {
    let workload = Workload::new(std::env::current_exe().unwrap()).arg("fixture").args(words);
    workload.current_dir(world.path("")).state_folder(world.path("state")).session("library")
}

fn a_workload_outlives_its_thread_and_is_cleaned_up(world: &World) {
    let workload = fixture(world, &["leader", "orphan"]);
    let mut handle = std::thread::spawn(|| workload.spawn().unwrap()).join().unwrap();
    let family = Family::watch(world);
    assert_eq!(Session::named("library").state_folder(world.path("state")).live().unwrap()[0].id, *handle.id());
    world.tell("leader", 7);
    let record = handle.wait().unwrap();
    family.is_gone();
    assert_eq!((record.outcome, record.exit.unwrap().code), (Outcome::Failed, Some(7)));
    assert_eq!((record.containment.backend, record.cleanup.unwrap().state), (Backend::Job, CleanupState::Clean));
}

fn dropping_the_handle_ends_the_tree(world: &World) {
    let handle = fixture(world, &["leader", "orphan"]).spawn().unwrap();
    let family = Family::watch(world);
    drop(handle);
    family.is_gone();
}

fn the_death_of_the_host_ends_the_tree(world: &World) {
    let host = Running::start(&mut world.fixture(&["host"]));
    let family = Family::watch(world);
    host.process.terminate();
    family.goes();
}

fn pipes_and_async_waits_work(world: &World) {
    let mut handle = fixture(world, &["cat"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    handle.stdin.as_mut().unwrap().write_all(b"hello").unwrap();
    let record = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(handle.wait_async()).unwrap();
    let mut output = String::new();
    handle.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    assert_eq!((record.outcome, output.as_str()), (Outcome::Succeeded, "hello"));
}
