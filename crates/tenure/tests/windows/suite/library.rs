//! The library, in this threaded program, which runs itself again as the keeper.

use std::io::{Read, Write};
use std::process::Stdio;

use tenure::{Backend, CleanupState, Outcome, OwnedSession, Session, Verdict, Workload};

use super::endings::Family;
use super::world::{Running, World, server_at};

super::tests![
    a_workload_outlives_its_thread_and_is_cleaned_up,
    dropping_the_handle_ends_the_tree,
    the_death_of_the_host_ends_the_tree,
    pipes_and_async_waits_work,
    an_owned_session_serves_binds_and_ends,
    private_ports_are_refused,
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

fn an_owned_session_serves_binds_and_ends(world: &World) {
    let session = OwnedSession::start_in(world.path("state"), "a test").unwrap();
    let in_session = |words: &[&str]| fixture(world, words).session(session.name().as_str());
    let web = in_session(&["server"]).service("web").start().unwrap();
    let (url, binding) = (web.url().unwrap(), web.bind().unwrap());
    let server = server_at(&url);
    binding.finish().unwrap();

    let (record, output) = in_session(&["variable", "TENURE_URL_WEB"]).with(&web).output().unwrap();
    assert_eq!((Verdict::of(&record), record.attribution.len()), (Verdict::Pass, 1));
    assert_eq!(output.text().trim(), format!("{:?}", Some(Vec::from_iter(url.encode_utf16()))));
    assert_eq!(session.finish().unwrap().verdict, Verdict::Pass);
    assert!(server.has_ended());
}

fn private_ports_are_refused(world: &World) {
    let error = fixture(world, &["exit", "0"]).private_ports(true).run().unwrap_err();
    assert!(error.to_string().contains("only Linux"), "{error}");
}
