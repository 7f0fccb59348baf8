//! The real Tenure, behind an adapter that breaks one of its promises.

use super::rig::{Rig, edit};

const TENURE: &str = include_str!("../../../adapters/tenure.toml");

/// The checks that fail in a row, once `from` is replaced in the adapter.
fn failures(id: &str, from: &str, to: &str) -> Vec<String> {
    let rig = Rig::with_adapter(&edit(TENURE, from, to));
    rig.run(&format!("--subject mine.toml --scenario {id}")).exits(1);
    rig.failures(id)
}

/// Whoever asks, the release is made in the name of the port's owner.
pub fn no_ownership_check_is_caught() {
    let failures = failures(
        "HB-05.enforcement",
        r#""--release", "--session", "{session}""#,
        r#""--release", "--session", "{label}-b""#,
    );
    let expected = ["the release is denied", "B answers throughout", "B keeps its processes"];
    assert_eq!(failures, expected);
}

/// Front and keeper are put out of action when the task expires, and the process group, which
/// the observer made for this one command, is signalled in their place.
///
/// Front must die first: the keeper's death would continue it, and it would then end the whole tree.
pub fn group_only_cleanup_is_caught() {
    let group_only = r#"["sh", "-c", '''
        tenure "$@" & front=$!
        sleep 1
        kill -STOP $front
        children=$(grep -l "^[0-9]* (.*) . $front " /proc/[0-9]*/stat 2>/dev/null | cut -d / -f 3)
        kill -STOP $children
        kill -KILL $front $children
        kill -KILL 0
    ''', "sh", "run""#;
    // Tenure's own timeout must not win the race on a busy machine.
    let adapter = edit(TENURE, r#""--timeout", "{seconds}""#, r#""--timeout", "30""#);
    let rig = Rig::with_adapter(&edit(&adapter, r#"["tenure", "run""#, group_only));
    let run = rig.run("--subject mine.toml --scenario HB-06.enforcement");
    run.exits(1).says("(alive: a/task.detached");
    let mut failures = rig.failures("HB-06.enforcement");
    // Whether the task had a cgroup depends on the machine.
    failures.retain(|check| check != "its cgroup is gone");
    assert_eq!(failures, ["all four processes end"]);
}

/// The probe is content with any generation of the service.
pub fn an_ignored_generation_is_caught() {
    let failures = failures("HB-07.enforcement", r#" "--generation", "{generation}","#, "");
    assert_eq!(failures, ["accepted results are genuine", "stale records are rejected"]);
}

pub fn a_success_recorded_for_a_failure_is_caught() {
    let failures =
        failures("HB-08.enforcement", r#"["cat", "{record}"]"#, r#"["sed", 's/"failed"/"succeeded"/', "{record}"]"#);
    assert_eq!(failures, ["the record of a/caller is true"]);
}

/// The journal is changed before each export, or lost when one fails.
pub fn a_false_or_lost_span_is_caught() {
    let exporting = |script: &str| {
        let to = format!(r#"["sh", "-c", '''cd "$TENURE_HOME/journal"; {script}''', "sh", "export""#);
        edit(TENURE, r#"["tenure", "export""#, &to)
    };
    let changed = |change: &str| exporting(&format!(r#"sed -i '{change}' current.jsonl; tenure "$@""#));
    for (adapter, check) in [
        (exporting(r#"tenure "$@" || rm current.jsonl"#), "one span arrives after the outage"),
        (changed("s/c0ffee/decade/"), "it is in the caller's trace"),
        (changed(r#"s/"failed"/"succeeded"/"#), "it shows the failure"),
        (changed(r#"s/"attempts":\[{[^}]*}},/"attempts":[/"#), "it shows every attempt"),
    ] {
        let rig = Rig::with_adapter(&adapter);
        rig.run("--subject mine.toml --arm record-as-trace-span").exits(1);
        let rows = rig.rows();
        let checks = rows[0]["observed"]["checks"].as_array().unwrap().iter();
        let failed: Vec<_> = checks.filter(|it| it["status"] == "FAIL").map(|it| it["name"].clone()).collect();
        assert_eq!(failed, [check]);
    }
}
