//! The verdicts for real supervisors.

use super::rig::{CONFORM, Rig, STAND_IN, edit};

pub fn the_stand_in_passes_all_16_rows_with_256_open_files() {
    let rig = Rig::new();
    let script = "ulimit -Sn 256 && exec \"$0\" run --subject stand-in --out out";
    let run = rig.finish(rig.command("sh").args(["-c", script, CONFORM]));
    run.exits(0).says("itself: 8 of 8 as expected\nstand-in: 8 passed");
    assert!(run.text.ends_with(", 0 failed, 0 unknown, 0 not offered\n"), "{}", run.text);
    rig.conform("verify out").exits(0);

    let statuses: Vec<_> = rig.rows().iter().map(|row| row["status"].clone()).collect();
    let expected = "PASS PASS UNKNOWN FAIL PASS PASS FAIL UNKNOWN \
                    PASS PASS FAIL UNKNOWN PASS PASS FAIL UNKNOWN";
    assert_eq!(statuses, expected.split(' ').collect::<Vec<_>>());
    assert_eq!(rig.row("HB-05.control", "PASS")["axis"], "control");
    let counts = &rig.row("HB-07.enforcement", "PASS")["observed"]["counts"];
    assert_eq!([&counts["accepted"], &counts["stale_rejected"]], [7, 3]);

    // Each broken arm fails for its own reason.
    let fails = |id, check: &str| assert!(rig.failures(id).contains(&check.to_owned()), "{id}");
    fails("HB-05.sensitivity-naive-release", "B answers throughout");
    fails("HB-06.sensitivity-process-group-expiry", "all four processes end");
    fails("HB-06.sensitivity-process-group-expiry", "no lease is made afterwards");
    fails("HB-07.sensitivity-status-only-client", "stale records are rejected");
    fails("HB-08.sensitivity-success-summary", "the exit status is true");
    fails("HB-08.sensitivity-success-summary", "what is live is declared");

    let open_files = &rig.json("out/report.json")["open_files"];
    assert_eq!(open_files["soft_limit"], 256);
    assert!((10..=43).contains(&open_files["peak"].as_u64().unwrap()));
}

pub fn tenure_keeps_ports_results_and_records() {
    for rows in ["HB-05.enforcement", "HB-07.enforcement", "HB-08 --further"] {
        Rig::new().run(&format!("--scenario {rows}")).exits(0);
    }
}

pub fn tenure_ends_tasks_and_leases() {
    Rig::new().run("--scenario HB-06 --further").exits(0);
}

pub fn timeout_leaks_a_detached_process_and_lacks_leases() {
    let rig = Rig::new();
    let run = rig.run("--subject timeout --scenario HB-06.enforcement");
    run.exits(1).says("alive: a/task.detached");
    assert!(run.text.ends_with("\ntimeout: 0 passed, 1 failed, 0 unknown, 1 not offered\n"), "{}", run.text);
    assert_eq!(rig.failures("HB-06.enforcement"), ["all four processes end"]);
    let reason = &rig.row("HB-06.control", "NOT_RUN")["reason"];
    assert_eq!(reason, "the subject has no leases that expire");

    let run = |rows: &str| Rig::new().run(&format!("--subject timeout {rows}"));
    run("--scenario HB-05.control").exits(2);
    // The two sensitivity rows are as expected too, which is no merit of the subject's.
    run("--scenario HB-08").exits(0).says("itself: 2 of 2 as expected\ntimeout: 2 passed (2 in part), 0 failed");
    run("--arm leader-exits-0").exits(1).says("the child wrote its file");
    run("--arm killed-supervisor").exits(1).says("alive: a/task ");
}

pub fn pm2_counts_its_attempts() {
    let rig = Rig::new();
    rig.run("--subject pm2 --scenario HB-08.enforcement").exits(0);
    let row = rig.row("HB-08.enforcement", "PASS");
    assert_eq!(row["observed"]["counts"]["attempts"], 3);
}

pub fn a_lease_that_ends_early_or_never_fails() {
    for (ttl, check) in [("2", "the server answers up to 5 s"), ("60", "it ends with its lease")] {
        let adapter = edit(STAND_IN, r#""--ttl", "{seconds}""#, &format!("'--ttl', '{ttl}'"));
        let rig = Rig::with_adapter(&adapter);
        rig.run("--subject mine.toml --scenario HB-06.control").exits(1);
        assert_eq!(rig.failures("HB-06.control"), [check]);
    }
}

pub fn a_subjects_own_validation_is_held_to_the_truth() {
    for (program, check) in [("true", "stale records are rejected"), ("false", "fresh records are accepted")] {
        let rig = Rig::with_adapter(&format!("{STAND_IN}[validate]\ncommand = ['{program}']"));
        rig.run("--subject mine.toml --scenario HB-07.enforcement").exits(1);
        assert!(rig.failures("HB-07.enforcement").contains(&check.to_owned()));
    }
}

pub fn each_check_fails_for_a_subject_that_breaks_it() {
    const HB_08: &str = "--scenario HB-08.enforcement";
    const TASK: &str = r#""{self}", "stand-in", "task""#;
    const STOP: &str = r#""{self}", "stand-in", "stop""#;
    const RENEW: &str = r#""{self}", "stand-in", "renew""#;
    let exits_1 = format!(r#""sh", "-c", '"$@" || exit 1', "sh", {TASK}"#);
    for (rows, from, to, check) in [
        (HB_08, "{attempts}", "2", "the receiver counts the attempts"),
        (HB_08, r#"["cat","#, r#"["sed", "s/3/1/","#, "the record shows every attempt"),
        (HB_08, r#""--ttl", "{seconds}""#, "'--ttl', '20'", "the declared expiry is the one"),
        (HB_08, "/session", "/marker", "what is live is declared"),
        ("--arm effect-then-failure", "STAND_IN_KEY", "UNSET", "every attempt has one key"),
        ("--scenario HB-07.control", "/generation", "/port", "generations count the starts"),
        ("--arm leader-exits-7", TASK, &exits_1, "the status is kept"),
        ("--arm revoked-lease", STOP, "'true'", "it ends with its lease"),
        ("--arm renewed-lease", RENEW, "'true'", "the server answers"),
    ] {
        let rig = Rig::with_adapter(&edit(STAND_IN, from, to));
        let run = rig.run(&format!("--subject mine.toml {rows}"));
        run.exits(1).says(&format!("not true that {check}"));
    }
}
