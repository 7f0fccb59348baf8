//! The rows for worktrees that all use one fixed port.

use super::rig::{Rig, STAND_IN, edit, succeeds};

const TENURE: &str = include_str!("../../../adapters/tenure.toml");
const COMMAND: &str = "[private_ports]\ncommand = [";

const OTHER_SERVER: &str = "no test reaches another's server";
const PERSON_ANSWERS: &str = "the person's server answers throughout";
const SAME_PROCESS: &str = "everyone else's server stays the same process";

/// A row, and checks that must fail in it.
type Failing<'a> = (&'a str, &'a [&'a str]);

/// Root needs no user namespace.
pub fn can_make_networks() -> bool {
    let namespaces = if rustix::process::geteuid().is_root() { "-nm" } else { "-rnm" };
    succeeds("unshare", &[namespaces, "true"])
}

pub fn tenure_passes_and_fails_without_the_flag() {
    let rig = Rig::new();
    rig.run("--scenario PP").exits(0).says("8 of 8 rows");
    assert_eq!(rig.failures("PP-01.sensitivity-no-option"), [OTHER_SERVER]);
    assert_eq!(rig.failures("PP-02.sensitivity-no-option")[..2], [SAME_PROCESS, PERSON_ANSWERS]);
}

/// Each script wraps Tenure, and has the workload's name as `$0`.
pub fn each_check_fails_for_a_subject_that_breaks_it() {
    let tests_in_first = "case $0 in *-test) cd ../first;; esac";
    let kills_in_second = "case $0 in *-kill) cd ../second;; esac";
    let serves_in_first = "case $0 in *-server) cd ../first;; esac";
    let enforcement = [SAME_PROCESS, "b/second-test passes after the kill"];
    let control = ["the kill ends the worktree's own server", "a new server gets the port"];
    let cases: [(&str, &[Failing]); 4] = [
        (
            tests_in_first,
            &[
                ("PP-01.enforcement", &[OTHER_SERVER]),
                ("PP-01.control", &["b/fifth-test passes against its own build"]),
            ],
        ),
        (serves_in_first, &[("PP-01.control", &["all the servers are alive together"])]),
        (kills_in_second, &[("PP-02.enforcement", &enforcement), ("PP-02.control", &control)]),
        ("case $0 in first-test) cd ../third;; esac", &[("PP-02.control", &["the worktree's test passes again"])]),
    ];
    for (script, rows) in cases {
        let wrapped = format!(r#"{COMMAND}"sh", "-c", '{script}; exec "$@"', "{{name}}", "#);
        let rig = Rig::with_adapter(&edit(TENURE, COMMAND, &wrapped));
        rig.run(&format!("--subject mine.toml --scenario {}", rows[0].0)).exits(1);
        for (row, checks) in rows {
            let failures = rig.failures(row);
            for check in *checks {
                assert!(failures.contains(&check.to_string()), "{script}: {row}: {check}");
            }
        }
    }
}

/// The subject answers as one does where namespaces are forbidden.
pub fn a_subject_that_refuses_is_inconclusive() {
    let table = r#"
        [private_ports]
        command = ["sh", "-c", '[ "$1" != --private ] || exit 125; exec "$@"', "sh", "{options}", "{command}"]
        options = ["--private"]
    "#;
    let rig = Rig::with_adapter(&format!("{STAND_IN}{table}"));
    rig.run("--subject mine.toml --scenario PP").exits(2).says("2 of 8 rows");
    for row in ["PP-01.enforcement", "PP-01.control", "PP-02.enforcement", "PP-02.control"] {
        let reason = &rig.row(row, "INCONCLUSIVE")["reason"];
        assert_eq!(reason, "the subject did not start a server; `a/first-server` exited 125");
    }
}

pub fn a_subject_without_them_is_not_run() {
    let rig = Rig::new();
    rig.run("--subject stand-in --scenario PP").exits(2);
    assert_eq!(rig.row("PP-01.enforcement", "NOT_RUN")["reason"], "the subject has no private ports");
}
