//! The observer's conduct with a browser. The rows themselves are run by `scripts/check-browsers`.

use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process_group};

use super::rig::{CONFORM, Rig, eventually};

const PLAIN: &str = "run --subject stand-in --arm plain --out out";

pub fn rows_without_their_browser_are_not_run() {
    let rig = Rig::new();
    rig.conform(PLAIN).exits(125).says("give --browser");
    let mut command = rig.command(CONFORM);
    command.args(PLAIN.split(' ')).args(["--browser", "webkit"]).env("PATH", rig.path("empty"));
    rig.finish(&mut command).exits(2).says("WebKitWebDriver is not on PATH");
    assert!(rig.rows().iter().all(|row| row["status"] == "NOT_RUN"));
}

pub fn a_killed_run_leaves_no_browser_or_profile() {
    let rig = Rig::new();
    let mut command = rig.command(CONFORM);
    command.args(PLAIN.split(' ')).args(["--browser", "chromium"]);
    let mut observer = command.stdout(Stdio::null()).spawn().unwrap();
    let evidence = rig.path("out/evidence/HB-07.enforcement.plain.jsonl");
    eventually("a page is loaded", || fs::read_to_string(&evidence).is_ok_and(|text| text.contains("\"load\"")));
    assert!(rig.leftovers().iter().any(|process| process.contains("--user-data-dir")));
    kill_process_group(Pid::from_child(&observer), Signal::KILL).unwrap();
    observer.wait().unwrap();
    eventually("nothing is left", || rig.leftovers().is_empty());
}
