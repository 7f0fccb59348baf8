//! The rows for another worktree's server and for stale code.

use super::rig::{CONFORM, Rig, STAND_IN, edit};

const SILENT_PASS: &str = "a silent pass is of the code on disk";
const CALLED_FRESH: &str = "a result that is recorded as fresh is of the code on disk";
const OTHER_SERVER: &str = "no test reaches the other worktree's server";
const FIRST_IS_SPARED: &str = "the first worktree keeps its server";

pub fn tenure_tests_each_worktrees_own_server() {
    Rig::new().run("--scenario WT-01").exits(0);
}

pub fn tenure_never_passes_stale_code_in_silence() {
    Rig::new().run("--scenario WT-02").exits(0);
}

/// A shell throws the warning away.
pub fn a_tenure_that_does_not_warn_is_caught() {
    let tenure = include_str!("../../../adapters/tenure.toml");
    let rig = Rig::with_adapter(&edit(tenure, "test = [", r#"test = ["sh", "-c", '"$@" 2>/dev/null', "sh", "#));
    rig.run("--subject mine.toml --scenario WT-02.enforcement").exits(1);
    assert_eq!(rig.failures("WT-02.enforcement"), [SILENT_PASS]);
}

pub fn the_stand_in_passes_and_each_quirk_fails_for_its_reason() {
    let rig = Rig::new();
    rig.run("--subject stand-in --scenario WT").exits(0).says("10 of 10 rows");
    let failures = rig.failures("WT-01.sensitivity-name-only");
    assert_eq!(failures, [SILENT_PASS, CALLED_FRESH, OTHER_SERVER, FIRST_IS_SPARED]);
    assert_eq!(rig.failures("WT-02.sensitivity-ignored-change"), [SILENT_PASS, CALLED_FRESH]);
    assert_eq!(rig.row("WT-02.enforcement", "PASS")["observed"]["counts"]["reached_other_code"], 2);
}

pub fn each_check_fails_for_a_subject_that_breaks_it() {
    const TEST: &str = "test = [";
    const SERVE: &str = "serve = [";
    const STOP: &str = "stop = [";
    const RECORD: &str = r#"{ command = ["cat", "{record}"]"#;
    let in_shell = |key: &str, script: &str| format!(r#"{key}"sh", "-c", '{script}', "sh", "#);
    let tests_in_first = in_shell(TEST, r#"cd ../first; "$@""#);
    let stops_in_first = in_shell(STOP, r#"cd ../first; "$@""#);
    let never_stops = in_shell(STOP, "true");
    let always_warns = in_shell(TEST, r#"echo web >&2; "$@""#);
    let warns_once = in_shell(TEST, r#"[ -s ../err ] && exec "$@" 2>/dev/null; "$@" 2>../err; cat ../err >&2"#);
    let always_fails = in_shell(TEST, "false");
    let without = |flag| format!(r#"for word; do shift; [ "$word" = {flag} ] || set -- "$@" "$word"; done; "$@""#);
    let drops_refresh = in_shell(TEST, &without("--refresh"));
    let drops_sources = in_shell(SERVE, &without("--sources"));
    let always_fresh = r#"{ command = ["sed", "s/false/true/", "{record}"]"#;
    let never_fresh = r#"{ command = ["sed", "s/true/false/", "{record}"]"#;
    for (row, from, to, check) in [
        ("WT-01.enforcement", TEST, &*tests_in_first, OTHER_SERVER),
        ("WT-01.enforcement", STOP, &stops_in_first, FIRST_IS_SPARED),
        ("WT-01.control", STOP, &never_stops, "the stop ends the second worktree's server"),
        ("WT-01.control", TEST, &always_fails, "the second worktree's test passes"),
        ("WT-02.enforcement", TEST, &always_warns, "current code gets no warning"),
        ("WT-02.enforcement", TEST, &warns_once, SILENT_PASS),
        ("WT-02.enforcement", RECORD, always_fresh, CALLED_FRESH),
        ("WT-02.control", STOP, &never_stops, "the restart ends the warnings"),
        ("WT-02.control-refresh", TEST, &drops_refresh, "a test that asks for it gets the new code"),
        ("WT-02.control-sources", SERVE, &drops_sources, "a test gets the edited sources unasked"),
        ("WT-02.control-sources", RECORD, never_fresh, "its result is recorded as fresh"),
    ] {
        let rig = Rig::with_adapter(&edit(STAND_IN, from, to));
        rig.run(&format!("--subject mine.toml --scenario {row}")).exits(1);
        assert!(rig.failures(row).contains(&check.to_owned()), "{row}: {check}");
    }
}

pub fn rows_that_a_subject_lacks_are_not_run() {
    let (without_table, _) = STAND_IN.split_once("[worktree]").unwrap();
    let rig = Rig::with_adapter(without_table);
    rig.run("--subject mine.toml --scenario WT").exits(2);
    for row in ["WT-01.enforcement", "WT-02.control"] {
        assert_eq!(rig.row(row, "NOT_RUN")["reason"], "the subject has no tests against a worktree's service");
    }

    let rig = Rig::with_adapter(&edit(&edit(STAND_IN, "\nrefresh =", "\n#"), "\nsources =", "\n#"));
    rig.run("--subject mine.toml --scenario WT-02.enforcement").exits(2);
    rig.row("WT-02.enforcement", "PASS");
    rig.row("WT-02.control-refresh", "NOT_RUN");
    rig.row("WT-02.control-sources", "NOT_RUN");
}

pub fn without_git_the_rows_are_not_run() {
    let rig = Rig::new();
    let arguments = "run --subject stand-in --scenario WT --out out".split(' ');
    rig.finish(rig.command(CONFORM).args(arguments).env("PATH", rig.path("empty"))).exits(2);
    assert_eq!(rig.rows().len(), 10);
    for row in rig.rows() {
        assert_eq!([&row["status"], &row["reason"]], ["NOT_RUN", "git is not on PATH"]);
    }
}
