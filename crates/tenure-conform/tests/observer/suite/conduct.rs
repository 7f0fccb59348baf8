//! The observer's own conduct. Every run here also checks that nothing is left: see `Rig::finish`.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use super::rig::{CONFORM, Rig, STAND_IN, edit, eventually};

/// A subject whose task is this shell script. The fixture is `"$@"`.
fn scripted(script: &str) -> Rig {
    Rig::with_adapter(&format!(
        "name = 'mine'\npatience = 3\n[task]\ncommand = ['sh', '-c', '''{script}''', 'sh', '{{command}}']\n"
    ))
}

/// Signals the observer's process group, as a terminal or a CI runner does, in mid-scenario.
fn signal_a_run(rig: &Rig, signal: Signal) -> ExitStatus {
    let mut command = rig.command(CONFORM);
    command.args("run --subject stand-in --scenario HB-06 --out out".split(' '));
    let mut observer = command.stdout(Stdio::null()).spawn().unwrap();
    let evidence = rig.path("out/evidence/HB-06.enforcement.jsonl");
    eventually("a lease is asked for", || fs::read_to_string(&evidence).is_ok_and(|text| text.contains("lease asked")));
    assert!(rig.leftovers().iter().any(|p| p.contains("b/web.detached")));
    kill_process_group(Pid::from_child(&observer), signal).unwrap();
    observer.wait().unwrap()
}

pub fn an_interrupted_run_leaves_nothing_and_says_so() {
    let rig = Rig::new();
    let status = signal_a_run(&rig, Signal::INT);
    assert_eq!(rig.leftovers(), [""; 0]);
    assert_eq!(status.signal(), Some(Signal::INT.as_raw()));
    let row = rig.row("HB-06.enforcement", "INCONCLUSIVE");
    assert_eq!(row["reason"], "the observer was interrupted");
    rig.conform("verify out").exits(0);
}

pub fn a_killed_run_leaves_nothing() {
    let rig = Rig::new();
    signal_a_run(&rig, Signal::KILL);
    eventually("nothing is left", || rig.leftovers().is_empty());
    rig.conform("verify out").exits(1).says("MANIFEST.json");
}

/// The subject's rows are lost, for this reason, and the others are graded.
fn costs_its_row(rig: &Rig, reason: &str) {
    rig.run("--subject mine.toml --scenario HB-08").exits(2).says(reason);
    rig.row("HB-08.control", "INCONCLUSIVE");
    rig.row("HB-08.sensitivity-success-summary", "FAIL");
}

pub fn a_subject_that_hangs_costs_its_row() {
    costs_its_row(&scripted("trap '' TERM; sleep 60"), "`a/caller` did not return");
}

pub fn a_subject_that_crashes_or_floods_costs_its_row() {
    costs_its_row(&scripted("ulimit -c 0; kill -SEGV $$"), "died of signal 11");
    costs_its_row(&scripted("exec yes"), "printed more than 1 MiB");
}

pub fn a_subject_that_kills_its_trial_costs_its_row() {
    costs_its_row(&scripted("kill -KILL $PPID; sleep 60"), "the trial did not finish");
}

pub fn damaged_evidence_costs_its_row() {
    let rig = scripted(r#"echo torn >> "{here}/out/evidence/HB-08.control.jsonl"; exec "$@""#);
    costs_its_row(&rig, "of the evidence can't be read");
    rig.row("HB-08.enforcement", "PASS");
}

pub fn a_failed_cleanup_is_the_observers_failure() {
    for (leftovers, words) in [("'echo', 'box'", "it left box"), ("'false'", "exited 1")] {
        let rig = Rig::with_adapter(&format!("{STAND_IN}[cleanup]\nleftovers = [{leftovers}]"));
        let run = rig.run("--subject mine.toml --scenario HB-08.control");
        run.exits(125).says("cleanup failed").says(words);
    }
}

pub fn ten_repetitions_stay_within_43_descriptors() {
    let rig = Rig::new();
    rig.conform("run --subject stand-in --scenario HB-08 --repeat 10 --out out").exits(0);
    for round in 1..=10 {
        let report = rig.json(&format!("out/{round}/report.json"));
        let peak = report["open_files"]["peak"].as_u64().unwrap();
        assert!((5..=43).contains(&peak), "{peak} in round {round}");
    }
}

pub fn bad_input_is_refused_before_anything_runs() {
    let rig = Rig::with_adapter("name = 'x'\n\n[task]\ncommand = ['{comand}']\n");
    let absent = "name = 'x'\n[task]\ncommand = ['not-installed', '{command}']";
    fs::write(rig.path("absent.toml"), absent).unwrap();
    for (arguments, words) in [
        ("--subject mine.toml", "mine.toml:4: {comand} has no value"),
        ("--subject absent.toml", "not-installed is not on PATH"),
        ("--subject nobody", "one of tenure, tenure-docker, timeout"),
        ("--subject /dev/zero", "at most 64 KiB"),
        ("--subject stand-in --scenario HB-09", "no scenario HB-09"),
        ("--subject stand-in --arm other", "killed-supervisor"),
        // With a subject that is absent, even a broken guard could not step this machine's clock.
        ("--subject absent.toml --arm stepped-clock", "--disposable-machine"),
        ("--subject stand-in --time-scale nan", "from 0.1 to 100"),
    ] {
        rig.conform(&format!("run --out out {arguments}")).exits(125).says(words);
        assert!(!rig.path("out").exists());
    }
    rig.conform("run --subject stand-in --out .").exits(125).says("is not empty");
}

pub fn a_subjects_words_stay_text() {
    let rig = scripted(r"printf '<script>\033[2J' >&2; exit 9");
    let adapter = edit(&rig.read("mine.toml"), "'mine'", "'<script>'");
    fs::write(rig.path("mine.toml"), adapter).unwrap();
    let run = rig.run("--subject mine.toml --scenario HB-08.control");
    assert!(!run.says("<script>").text.contains('\x1b'));
    let page = rig.read("out/report.html");
    assert!(page.contains("&#60;script&#62;") && !page.contains("<script"));
}

pub fn a_terminal_shows_what_is_running() {
    let rig = Rig::new();
    let line = "\"$CONFORM\" run --subject stand-in --scenario HB-08.control --out out";
    let mut terminal = rig.command("script");
    terminal.env("CONFORM", CONFORM).args(["-qec", line, "/dev/null"]);
    rig.finish(&mut terminal).exits(0).says("[0/1 trials, 0 s] HB-08.control");
}
