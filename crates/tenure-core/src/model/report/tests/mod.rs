mod folders;
mod lines;
mod repeats;

use std::collections::BTreeSet;
use std::time::Duration;

use super::Grade::{Fail, Pass};
use super::Outcome::*;
use super::*;
use crate::model::names::Name;
use crate::model::place::{Checkout, Place};
use crate::model::record::{Cleanup, CleanupState, Exit};

fn report(live: &[Record], ended: &[Record]) -> Report {
    judge(
        "a".parse().unwrap(),
        live.to_vec(),
        &ended.to_vec(),
        Vec::new(),
        &Filter::default(),
        &find_place,
        &mut |_| None,
    )
}

/// Each top folder is a worktree, apart from `/tmp`.
fn find_place(folder: &str, _: Option<&Name>) -> Place {
    let root = Place::unseen(&format!("/{}", folder.split('/').nth(1).unwrap_or_default()));
    if root.path() == "/tmp" {
        return Place::unseen(folder);
    }
    Place { git: Some(Checkout { worktree: root.folder.clone(), repository: "/p/.git".into() }), ..root }
}

fn verdict(live: &[Record], ended: &[Record]) -> Grade {
    report(live, ended).verdict
}

/// A line that a client ran in `/p`.
fn reported(line: &str, status: u32) -> Record {
    let record = Record::sample("", if status == 0 { Succeeded } else { Failed });
    Record {
        command: vec!["sh".into(), "-c".into(), line.into()],
        cwd: Some("/p".into()),
        exit: Some(Exit::with_code(status)),
        ended: Some(record.started),
        reported_by: Some("codex".into()),
        ..record
    }
}

fn workload(line: &str, status: u32) -> Record {
    Record { reported_by: None, tenure_exit: Some(status), ..reported(line, status) }
}

/// The verdict on lines that ran in this order.
fn after(lines: &[(&str, u32)]) -> Grade {
    verdict(&[], &Vec::from_iter(lines.iter().rev().map(|(line, status)| reported(line, *status))))
}

/// Whether the agent is held back after lines that ran in this order.
fn holds_back(lines: &[(&str, u32)]) -> bool {
    let mut records = Vec::new();
    for (number, (line, status)) in (0..).zip(lines) {
        records.insert(0, Record { id: Id::from_random(number), ..reported(line, *status) });
    }
    let judged = report(&[], &records);
    judged.failed.iter().chain(&judged.unknown).any(|record| !judged.minor.contains(&record.id))
}

#[test]
fn only_the_latest_run_of_a_name_counts() {
    let (pass, fail) = (Record::sample("unit", Succeeded), Record::sample("unit", Failed));
    assert_eq!(verdict(&[], &[pass.clone(), fail.clone()]), Grade::Pass);
    assert_eq!(verdict(&[], &[fail.clone(), pass]), Grade::Fail);
    assert_eq!(verdict(&[], &[Record::sample("lint", Succeeded), fail]), Grade::Fail);
}

#[test]
fn missing_evidence_is_never_a_pass() {
    let pass = Record::sample("unit", Succeeded);
    assert_eq!(verdict(&[], &[]), Grade::Unknown);
    assert_eq!(verdict(&[Record::sample("e2e", Running)], std::slice::from_ref(&pass)), Grade::Unknown);
    assert_eq!(verdict(&[], &[Record { cleanup: None, ..pass.clone() }]), Grade::Unknown);
    assert_eq!(
        judge(
            pass.session.clone(),
            vec![],
            &vec![pass],
            vec!["lost".into()],
            &Filter::default(),
            &find_place,
            &mut |_| None
        )
        .verdict,
        Grade::Unknown
    );
}

#[test]
fn a_command_without_its_arguments_makes_up_for_no_other() {
    let npm = |outcome| Record { command: vec!["npm".into()], arguments_omitted: true, ..Record::sample("", outcome) };
    assert_eq!(verdict(&[], &[npm(Succeeded), npm(Failed)]), Grade::Fail);
}

#[test]
fn a_stop_fails_a_task_and_not_a_service() {
    let service = |outcome| Record { kind: Kind::Service, ..Record::sample("web", outcome) };
    assert_eq!(verdict(&[], &[Record::sample("web", Stopped)]), Grade::Fail);
    assert_eq!(verdict(&[], &[service(Stopped)]), Grade::Pass);
    assert_eq!(verdict(&[service(Running)], &[service(Failed)]), Grade::Pass);
}

#[test]
fn a_failed_look_up_does_not_count() {
    let lines = [
        "which pnpm",
        "ls missing | head -3",
        "cd src && /usr/bin/grep -rn TODO . 2>/dev/null",
        "[ -f x ] && cat x || echo none",
        "[[ -d x ]]",
        "git -C web --no-pager log -3",
        "command -v jest",
        "python3 -m pip show flask",
        "pytest --version",
        "find . -name '*.rs' -exec grep x {} + | xargs -n 1 wc",
        "kill $(lsof -ti:3000)",
        "for f in a b; do cat $f; done",
        "tenure --session a port 3000",
        "tenure report --json | jq .",
    ];
    for line in lines {
        assert_eq!(after(&[("make", 0), (line, 1)]), Pass, "{line}");
        assert_eq!(after(&[(line, 0)]), Grade::Unknown, "{line}");
    }
}

#[test]
fn what_only_resembles_a_look_up_counts() {
    let lines = [
        "./test",
        "scripts/test",
        "pdm run test",
        "python -m test",
        "./run-tests.sh",
        "ls && npm test",
        "npm test && tenure ps",
        "env A=1 ./check",
        "ls | xargs pytest",
        "ls | xargs -I {} /opt/check file",
        "env -S 'A=1 npm test'",
        "find . -exec pytest {} +",
        "out=$(npm test)",
        "source ./run-tests.sh",
        "curl -fsS localhost:1",
        "bash <<END\nnpm test\nEND",
        "npm test; code=$?; echo done; exit $code",
        "if ! npm test; then exit 1; fi",
        "npm test || { cat log; exit 1; }",
        "tenure run -- ls",
        "no valid ( line",
        "exit 3",
    ];
    for line in lines {
        assert_eq!(after(&[("make", 0), (line, 1)]), Fail, "{line}");
    }
}

#[test]
fn spellings_of_one_test_make_up_for_each_other() {
    let groups: [&[&str]; 7] = [
        &["npm test", "npm run test", "npm -s t", "pnpm test", "yarn test", "bun run test", "cd \"$PWD\" && npm test"],
        &["npm test 2>&1", "time npm test >log", "CI=1 timeout 60 npm test", "env NO_COLOR=1 bash -lc 'npm test'"],
        &["cd web && npm test", "(cd /p/web/; npm test)", "npm --prefix web test", "cd web || exit 1; npm test"],
        &["pytest", "python3 -m pytest -q", "uv run pytest -x --tb=short", ". .venv/bin/activate && .venv/bin/pytest"],
        &["npx vitest run", "./node_modules/.bin/vitest --run", "pnpm exec vitest"],
        &["./gradlew test", "gradle -q test"],
        &["./run-tests.sh", "bash run-tests.sh", "sh ./run-tests.sh"],
    ];
    for group in groups {
        for failed in group {
            assert_eq!(after(&[(failed, 1)]), Fail, "{failed}");
            for passed in group {
                assert_eq!(after(&[(failed, 1), (passed, 0)]), Pass, "{failed}, then {passed}");
            }
        }
    }
}

#[test]
fn another_test_makes_up_for_nothing() {
    let pairs = [
        ("npm test", "npm test -- login"),
        ("npm test", "cd web && npm test"),
        ("npm test", "cd $DIR && npm test"),
        ("npm test", "env -C web npm test"),
        ("npm test", "bun test"),
        ("npm test", "npm test --if-present"),
        ("npm test", "ONLY=a npm test"),
        ("npm test", "export ONLY=a; npm test"),
        ("npm test", "source .env.ci && npm test"),
        ("ONLY=a npm test", "ONLY=b npm test"),
        ("pytest", "pytest -k login"),
        ("pytest", "pytest --lf"),
        ("pytest", "pytest --collect-only"),
        ("python3.9 -m pytest", "python3.12 -m pytest"),
        ("uv run --python 3.9 pytest", "uv run pytest"),
        ("cargo test", "cargo test --no-run"),
        ("cargo test -- --ignored", "cargo test"),
        ("vitest bench", "vitest"),
        ("go test ./...", "go test"),
        ("python - <<END\na\nEND", "python - <<END\nb\nEND"),
        ("echo a | ./check", "echo b | ./check"),
        ("npm run lint && npm test", "npm test"),
    ];
    for (failed, passed) in pairs {
        assert_eq!(after(&[(failed, 1), (passed, 0)]), Fail, "{failed}, then {passed}");
    }
    assert_eq!(after(&[("npm run lint && npm test", 1), ("npm test", 0), ("npm run lint", 0)]), Pass);
}

#[test]
fn a_full_run_makes_up_only_for_a_part_that_it_surely_includes() {
    assert_eq!(after(&[("cargo test login", 101), ("cargo test", 0)]), Pass);
    assert_eq!(after(&[("cargo test", 0), ("cargo test login", 101)]), Fail);
    assert_eq!(after(&[("pytest e2e/test_a.py", 1), ("pytest", 0)]), Grade::Unknown);
}

#[test]
fn a_failing_report_fails_no_later_one() {
    assert_eq!(after(&[("npm test && tenure report", 1)]), Grade::Unknown);
    assert_eq!(after(&[("npm test && tenure report", 7)]), Fail);
}

#[test]
fn the_latest_to_start_counts() {
    let slow_pass = workload("make", 0);
    let fast_failure = Record { started: slow_pass.started.plus(Duration::from_secs(1)), ..workload("make", 1) };
    assert_eq!(verdict(&[], &[slow_pass, fast_failure]), Fail);
}

#[test]
fn a_repeat_makes_up_for_no_cleanup() {
    for (state, grade) in [(CleanupState::Unknown, Grade::Unknown), (CleanupState::Survivors, Fail)] {
        let first = Record { cleanup: Some(Cleanup { state, ..Cleanup::default() }), ..workload("make", 1) };
        assert_eq!(verdict(&[], &[workload("make", 0), first]), grade);
    }
}

#[test]
fn what_tenure_ran_always_counts_and_repeats_a_reported_run() {
    assert_eq!(verdict(&[], &[workload("which pnpm", 1)]), Fail);
    assert_eq!(verdict(&[], &[reported("npm run test", 0), workload("npm test", 1)]), Pass);
    assert_eq!(verdict(&[], &[reported("npm test", 0), workload("npm test && grep ok log", 1)]), Fail);
    assert_eq!(verdict(&[], &[workload("npm test || true", 0), reported("npm test", 1)]), Fail);
    let named = Record { name: "unit".parse().ok(), ..workload("npm test", 0) };
    assert_eq!(verdict(&[], &[named, reported("npm test", 1)]), Pass);
}

#[test]
fn a_call_of_tenure_counts_once() {
    let line = |status| reported("make && tenure run -- sh -c 'npm test' 2>&1", status);
    let judged = report(&[], &[line(1), workload("npm test", 1)]);
    assert_eq!((judged.failed.len(), judged.failed[0].reported_by.is_some()), (1, false));
    // This pass is not the line's own record, or the line would not have failed.
    assert_eq!(verdict(&[], &[reported("tenure run -- sh -c 'npm test'", 1), workload("npm test", 0)]), Fail);
    assert_eq!(verdict(&[], &[line(1), workload("npm test", 0)]), Fail);
}

#[test]
fn only_tests_and_builds_hold_an_agent_back() {
    let is_minor = |line, status| !report(&[], &[reported(line, status)]).minor.is_empty();
    let tests = [
        "pnpm --filter web test:unit",
        "yarn vitest",
        "npx tsc --noEmit",
        "uv run --extra dev pytest",
        "python3.12 -m mypy .",
        "python manage.py test",
        "cargo +nightly clippy",
        "./mvnw verify",
        "dotnet test",
        "./prepare && go vet ./...",
        "tenure with web -- ./check",
    ];
    for line in tests {
        assert!(!is_minor(line, 1), "{line}");
    }
    for line in ["./run-tests.sh", "node x.js", "npm install jest", "npm run dev", "git commit -m test"] {
        assert!(is_minor(line, 1), "{line}");
    }
    assert!(is_minor("npm test | tail", 0));
}

#[test]
fn the_manual_has_the_same_tables() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/report.md")).unwrap();
    let mut tables = vec![
        ("Look-ups", look_ups::LOOK_UPS),
        ("Chores", look_ups::CHORES),
        ("Programs", spellings::TESTS),
        ("Script runners", spellings::SCRIPT_RUNNERS),
        ("Script names", spellings::SCRIPT_NAMES),
        ("Launchers", spellings::LAUNCHERS),
        ("Tool folders", spellings::TOOL_FOLDERS),
        ("Variables", spellings::NEUTRAL_VARIABLES),
    ];
    tables.extend(spellings::NEUTRAL_FLAGS);
    for (heading, table) in tables {
        let starts = [format!("| {heading} |"), format!("| Flags of {heading} |")];
        let rows = page.lines().filter(|line| starts.iter().any(|start| line.starts_with(start)));
        let documented: BTreeSet<&str> = rows.flat_map(|row| row.split('`').skip(1).step_by(2)).collect();
        assert_eq!(documented, table::entries(table).collect(), "{heading}");
    }
}

#[test]
fn a_name_is_made_up_for_only_in_its_own_worktree() {
    let unit = |outcome, folder: &str| Record {
        cwd: Some(folder.into()),
        place: Some(find_place(folder, None)),
        ..Record::sample("unit", outcome)
    };
    assert_eq!(verdict(&[], &[unit(Succeeded, "/q"), unit(Failed, "/p")]), Fail);
    assert_eq!(verdict(&[], &[unit(Succeeded, "/p/web"), unit(Failed, "/p")]), Pass);
    assert_eq!(verdict(&[], &[unit(Succeeded, "/tmp/2"), unit(Failed, "/tmp/1")]), Pass);
    // The first release recorded no place, and a line that left no record has none.
    for failed in [Record { place: None, ..unit(Failed, "/p/web") }, reported("tenure run --name unit -- x", 1)] {
        let later = |folder| Record { started: failed.started.plus(Duration::from_secs(1)), ..unit(Succeeded, folder) };
        assert_eq!(verdict(&[], &[later("/p"), failed.clone()]), Pass);
        assert_eq!(verdict(&[], &[later("/q"), failed.clone()]), Fail);
    }
}

#[test]
fn a_chore_before_a_failed_test_need_not_be_repeated() {
    assert_eq!(after(&[("sed -i s/a/b/ x.py && pytest", 1)]), Fail);
    assert_eq!(after(&[("sed -i s/a/b/ x.py && pytest", 1), ("pytest", 0)]), Pass);
    assert_eq!(after(&[("./generate.sh && pytest", 1), ("pytest", 0)]), Fail);
}

#[test]
fn a_full_pass_quiets_a_part_that_tenure_ran_and_leaves_its_verdict() {
    let part = Record { id: Id::from_random(1), ..workload("pytest -k login", 1) };
    let judged = report(&[], &[workload("pytest", 0), part.clone()]);
    assert!(judged.verdict == Fail && judged.minor.contains(&part.id));
    let unproven = Record { cleanup: None, ..part };
    assert!(report(&[], &[workload("pytest", 0), unproven]).minor.is_empty());
}

#[test]
fn a_record_that_cannot_be_read_again_is_no_pass() {
    struct HalfGone(Record);
    impl Records for HalfGone {
        fn count(&self) -> usize {
            2
        }

        fn at(&self, index: usize) -> Option<std::borrow::Cow<'_, Record>> {
            (index == 0).then_some(std::borrow::Cow::Borrowed(&self.0))
        }
    }
    let records = HalfGone(Record::sample("a", Outcome::Succeeded));
    let report =
        judge(records.0.session.clone(), vec![], &records, vec![], &Filter::default(), &find_place, &mut |_| None);
    assert_eq!((report.verdict, report.passed_count, report.gaps), (Grade::Unknown, 1, vec![LOST_RECORDS.to_owned()]));
}
