//! Programs that need more than a job: those of the Microsoft Store, MSVC, batch files and PowerShell.

use serde_json::json;

use super::endings::Family;
use super::sys::Job;
use super::world::{FIXTURE, Running, Said, World};

super::tests![
    a_command_that_cannot_be_born_in_its_job_joins_it,
    a_store_program_is_never_called_clean,
    each_workload_has_its_own_pdb_server,
    a_batch_file_does_not_wait_out_the_grace,
    a_hook_has_a_line_for_powershell,
];

/// Only a debug build heeds it.
const SIMULATE: &str = "TENURE_TEST_SIMULATE";

fn a_command_that_cannot_be_born_in_its_job_joins_it(world: &World) {
    let run = Running::start(world.tenure(&["run", "--", FIXTURE, "leader", "orphan"]).env(SIMULATE, "no-job-list"));
    let family = Family::watch(world);
    assert!(Job::of(&run.process).unwrap().holds(&family.child));
    world.tell("leader", 0);
    assert_eq!(run.status(), 0);
    family.is_gone();
}

fn a_store_program_is_never_called_clean(world: &World) {
    let run = ["run", "--", FIXTURE, "exit", "0"];
    Said::by(world.tenure(&run).env(SIMULATE, "packaged")).exits(2).complains("Microsoft Store");
    let record = world.last_record();
    assert_eq!([&record["outcome"], &record["cleanup"]["state"]], ["succeeded", "unknown"]);
    world.run(&run).exits(0);
}

fn each_workload_has_its_own_pdb_server(world: &World) {
    const VARIABLE: &str = "_MSPDBSRV_ENDPOINT_";
    let show = [FIXTURE, "variable", VARIABLE];
    let run = [&["run", "--"], &show[..]].concat();
    let [first, second] = [(); 2].map(|()| world.run(&run).exits(0).stdout);
    assert!(first.starts_with("Some") && first != second, "{first} {second}");
    let is_passed_on = |value| {
        let shown = |mut command: std::process::Command| Said::by(command.env(VARIABLE, value)).exits(0).stdout;
        shown(world.tenure(&run)) == shown(world.fixture(&show[1..]))
    };
    assert_eq!(["the-users", "tenure-of-an-outer-run"].map(is_passed_on), [true, false]);
}

fn a_batch_file_does_not_wait_out_the_grace(world: &World) {
    world.run(&["serve", "web", "--grace", "20s", "--", FIXTURE, "batch"]).exits(0);
    let first = world.watch("batch-1");
    world.run(&["restart", "web"]).exits(0);
    let second = world.watch("batch-2");
    assert_eq!([first.status(), second.status()], [Some(5), None], "only the first has seen its input end");
    world.run(&["stop", "web"]).exits(0);
    assert_eq!(second.status(), Some(5));
}

fn a_hook_has_a_line_for_powershell(world: &World) {
    let init = |more: &[&str]| {
        let mut command = world.tenure(&[&["init", "gemini", "--json"], more].concat());
        Said::by(command.env("PATH", "")).exits(0).json()
    };
    let added = init(&[])["added"].take();
    let line = added[0]["command"].as_str().unwrap();
    assert!(line.starts_with("& '") && line.ends_with("tenure.exe' hook gemini; exit 0"), "{line}");
    assert_eq!(init(&[])["added"], json!([]));

    // A teammate on another system has committed the settings.
    let file = init(&[])["file"].as_str().unwrap().to_owned();
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap().replace("; exit 0", " || true")).unwrap();
    assert_eq!(init(&[])["added"], added);
    assert_eq!(init(&["--undo"])["removed"], added);
}
