//! The job itself: who is in it, who may leave, and its caps.

use std::io::{Read, Write};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::endings::Family;
use super::sys::{self, Job};
use super::world::{FIXTURE, Remote, Running, Said, TENURE, World, until};

super::tests![
    the_command_never_starts_outside_its_job,
    no_handle_to_the_job_reaches_the_command,
    a_child_cannot_break_away,
    breakaway_can_be_allowed,
    what_windows_cannot_do_is_refused,
    a_cap_is_held_or_refused,
    a_memory_cap_ends_the_run,
    a_cap_on_processes_fails_the_run,
];

/// Wine takes a job's limits and enforces none.
pub const KERNEL_CAPS: super::Tests = &[("jobs::the_kernel_holds_every_cap", the_kernel_holds_every_cap)];

/// Jobs nest in one order only. So once Tenure's job has a process from under another job, it can
/// take none from under Tenure's own.
fn the_command_never_starts_outside_its_job(world: &World) {
    // With no state folder Tenure warns between making the job and the spawn. A full pipe holds it there.
    let (mut warnings, writer) = std::io::pipe().unwrap();
    let (mut filler, (progress, written)) = (writer.try_clone().unwrap(), mpsc::channel());
    let filling = thread::spawn(move || while filler.write_all(&[b' '; 1024]).is_ok() && progress.send(()).is_ok() {});
    while written.recv_timeout(Duration::from_secs(2)).is_ok() {}
    drop(written);
    std::fs::write(world.path("file"), "").unwrap();
    let mut tenure = world.tenure(&["run", "--", FIXTURE, "touch", "ran"]);
    let run = Running::of(
        tenure.env("TENURE_HOME", world.path("file")).stdout(Stdio::null()).stderr(writer).spawn().unwrap(),
    );
    drop(tenure);

    let job = until("its job", || Job::of(&run.process));
    let (around_tenure, around_stranger) = (Job::new(false), Job::new(false));
    let stranger = Running::start(&mut world.fixture(&["wait", "stranger"]));
    around_tenure.add(&run.process);
    around_stranger.add(&stranger.process);
    job.add(&stranger.process);
    stranger.process.terminate();
    stranger.status();
    drop(job);

    let mut said = String::new();
    warnings.read_to_string(&mut said).unwrap();
    filling.join().unwrap();
    assert_eq!(run.status(), 125, "{}", said.trim());
    assert!(said.contains("job object"), "{}", said.trim());
    assert!(!world.path("ran").exists());
}

fn no_handle_to_the_job_reaches_the_command(world: &World) {
    let count = |words: &[&str]| Said::by(&mut world.fixture(words)).exits(0).stdout.trim().parse::<usize>().unwrap();
    // The second shows that one would be found, and that Tenure passes on its caller's handles.
    let own = world.run(&["run", "--", FIXTURE, "job-handles"]).exits(0).stdout.trim().parse::<usize>().unwrap();
    let bare = count(&["job-handles"]);
    assert_eq!([own, count(&["with-job-handle", TENURE, "run", "--", FIXTURE, "job-handles"])], [bare, bare + 1]);
}

fn a_child_cannot_break_away(world: &World) {
    let run = world.start(&["run", "--", FIXTURE, "break-away"]);
    let family = Family::watch(world);
    assert!(Job::of(&run.process).unwrap().holds(&family.child));
    world.tell("leader", 0);
    assert_eq!(run.status(), 0);
    family.is_gone();
}

fn breakaway_can_be_allowed(world: &World) {
    let run = world.start(&["run", "--allow-breakaway", "--", FIXTURE, "break-away"]);
    let family = Family::watch(world);
    world.tell("leader", 0);
    assert_eq!(run.status(), 0);
    assert_eq!(family.faults(), ["the child runs", "the child wrote"]);
    assert_eq!(world.last_record()["containment"]["breakaway"], true);
}

fn what_windows_cannot_do_is_refused(world: &World) {
    let flags: [&[&str]; 8] = [
        &["--fence"],
        &["--keep", "sccache"],
        &["--slice", "agent"],
        &["--image", "alpine"],
        &["--backend", "cgroup"],
        &["--backend", "subreaper"],
        &["--signal", "USR1"],
        &["--signal", "INT"],
    ];
    for flag in flags {
        let said = world.run(&[&["run"], flag, &["--", FIXTURE, "touch", "ran"]].concat());
        said.exits(125).complains(flag[0]).complains("Windows");
    }
    assert!(!world.path("ran").exists());
    for verb in [&["audit"][..], &["slices", "list"], &["shim", "install", "cargo"]] {
        world.run(verb).exits(125).complains("Windows");
    }
    world
        .run(&["run", "--best-effort", "--fence", "--slice", "agent", "--keep", "x", "--", FIXTURE, "exit", "0"])
        .exits(0);
    assert_eq!(world.last_record()["containment"]["unenforced"], json!(["fence", "keep", "slice"]));
    assert_eq!(world.run(&["doctor", "--json", "--require", "job,ports,state"]).exits(0).json()["backend"], "job");
}

fn a_cap_is_held_or_refused(world: &World) {
    for (flag, value) in [("--memory", "1G"), ("--pids", "50"), ("--cpus", "1")] {
        let said = world.run(&["run", flag, value, "--", FIXTURE, "exit", "0"]);
        if sys::is_wine() {
            said.exits(125).complains(&format!("cannot enforce {flag}"))
        } else {
            said.exits(0)
        };
    }
}

/// By the kernel on Windows, and by sampling under Wine.
fn a_memory_cap_ends_the_run(world: &World) {
    let said = world.run(&["run", "--memory", "128M", "--best-effort", "--", FIXTURE, "hog"]);
    let record = world.last_record();
    assert_eq!([&record["outcome"], &record["cleanup"]["state"]], ["out_of_memory", "clean"], "{said:?}");
    assert_eq!(record["containment"]["sampled"], if sys::is_wine() { json!(["memory"]) } else { json!([]) });
}

fn a_cap_on_processes_fails_the_run(world: &World) {
    let said = world.run(&["run", "--pids", "3", "--best-effort", "--", FIXTURE, "crowd"]);
    assert_eq!(world.last_record()["outcome"], "failed");
    said.complains("cap");
}

fn the_kernel_holds_every_cap(world: &World) {
    let mut task =
        Remote::start(world.tenure(&["run", "--memory", "1G", "--pids", "50", "--cpus", "1", "--", FIXTURE, "remote"]));
    let service = task.tenure(&["serve", "web", "--json", "--", FIXTURE, "server"]).exits(0).json();
    assert_eq!(service["containment"]["limits"], json!({"memory_bytes": 1 << 30, "pids": 50, "cpus": 1.0}));
    assert_eq!(task.leave(), 0);
    assert!(world.last_record()["usage"]["peak_memory_bytes"].as_u64() > Some(0));
    world.run(&["doctor", "--require", "memory,pids,cpus"]).exits(0);
}
