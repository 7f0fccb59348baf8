//! Which later runs make up for an earlier one, or only keep the agent from being held back.

use super::*;
use crate::model::attribution::{Acceptance, Attribution};

#[test]
fn a_pass_while_changes_are_stashed_replaces_nothing() {
    let (fails, passes) = (("npm test", 1), ("npm test", 0));
    for stashed in [
        &[("git stash && npm test && git stash pop", 0)][..],
        &[("git stash -u; npm test", 0), ("git stash pop", 0)],
        &[("git stash push -m x", 0), passes, ("git stash apply | tail", 0)],
        &[("git -C . stash && npm test && git --no-pager stash branch x", 0)],
        &[("git stash", 0), passes, ("git stash", 0), ("git stash pop", 0)],
        &[("git stash && git stash && git stash pop", 0), passes, ("git stash && git stash pop && git stash pop", 0)],
    ] {
        assert_eq!(after(&[&[fails], stashed].concat()), Fail, "{stashed:?}");
        assert!(holds_back(&[&[fails], stashed].concat()), "{stashed:?}");
        assert_eq!(after(stashed), Grade::Unknown, "{stashed:?}");
        assert_eq!(after(&[&[fails], stashed, &[passes]].concat()), Pass, "{stashed:?}");
    }
    // These passes are of what is on disk in the end.
    assert_eq!(after(&[fails, ("git stash", 0), passes]), Pass);
    let both = ("git stash && git stash pop", 0);
    assert_eq!(after(&[fails, both, passes, both]), Pass);
    assert_eq!(after(&[fails, passes, ("git stash && npm ci && git stash pop", 0)]), Pass);
}

#[test]
fn equal_calls_in_one_line_get_their_records_in_order() {
    let judge = |line: &str, first_status, second_status| {
        let whole = reported(line, 0);
        let at = |seconds| whole.started.plus(Duration::from_secs(seconds));
        let call = |seconds: u64, status| Record {
            id: Id::from_random(seconds),
            command: vec!["pytest".into()],
            started: at(seconds),
            ended: Some(at(seconds)),
            ..workload("", status)
        };
        verdict(&[], &[Record { ended: Some(at(9)), ..whole.clone() }, call(5, second_status), call(2, first_status)])
    };
    assert_eq!(judge("tenure run -- pytest; git stash; tenure run -- pytest; git stash pop", 1, 0), Fail);
    assert_eq!(judge("git stash; tenure run -- pytest; git stash pop; tenure run -- pytest", 1, 0), Pass);
}

#[test]
fn a_stash_bears_on_what_tenure_ran_in_its_own_worktree() {
    let around = |folder: &str| {
        let git = |line| Record { cwd: Some(folder.into()), ..reported(line, 0) };
        verdict(&[], &[git("git stash pop"), workload("npm test", 0), git("git stash"), workload("npm test", 1)])
    };
    assert_eq!([around("/p/web"), around("/other")], [Fail, Pass]);
}

/// A `tenure with` of the given services.
fn with(services: &[&str], status: u32) -> Record {
    let mut record = workload("sh e2e.sh", status);
    for name in services {
        let (name, session, verdict) = (name.parse().unwrap(), record.session.clone(), Acceptance::Accepted);
        let (reason, build, evidence, fresh, warning) = Default::default();
        record.attribution.push(Attribution {
            name,
            session,
            generation: 1,
            verdict,
            reason,
            build,
            evidence,
            fresh,
            warning,
        });
    }
    record
}

#[test]
fn a_repeat_needs_at_least_the_same_services() {
    let named = |record| Record { name: "e2e".parse().ok(), ..record };
    for later in [with(&["b"], 0), with(&[], 0), named(with(&["b"], 0)), reported("sh e2e.sh", 0)] {
        assert_eq!(verdict(&[], &[later, with(&["a"], 1)]), Fail);
    }
    let refused = Record { outcome: NotStarted, ..with(&[], 1) };
    for earlier in [with(&["a"], 1), with(&["a", "b"], 1), reported("sh e2e.sh", 1), refused] {
        assert_eq!(verdict(&[], &[with(&["b", "a"], 0), earlier]), Pass);
    }
    // These lines left no record of their own.
    let failed = ("tenure with --fresh a -- sh e2e.sh", 1);
    assert_eq!(after(&[failed, ("tenure with b -- sh e2e.sh", 0)]), Fail);
    assert_eq!(after(&[failed, ("tenure with a -- sh e2e.sh", 0)]), Pass);
}

#[test]
fn a_filter_brings_back_no_outdated_pass() {
    let judged = |filter: &Filter, ended: &[Record]| {
        judge("a".parse().unwrap(), Vec::new(), &ended.to_vec(), Vec::new(), filter, &find_place, &mut |_| None).verdict
    };
    let start = Record::sample("unit", Succeeded).started;
    let at = |seconds| start.plus(Duration::from_secs(seconds));
    let run = |outcome, started, ended| Record {
        started: at(started),
        ended: Some(at(ended)),
        ..Record::sample("unit", outcome)
    };
    let since = Filter { from: Some(at(5)), ..Filter::default() };
    assert_eq!(judged(&since, &[run(Succeeded, 1, 9), run(Failed, 2, 3)]), Fail);
    assert_eq!(judged(&since, &[run(Succeeded, 2, 9), run(Failed, 1, 3)]), Pass);

    let on = |system: &str, record| Record { labels: [("os".into(), system.into())].into(), ..record };
    let linux = Filter { labels: vec![("os".into(), "linux".into())], ..Filter::default() };
    assert_eq!(judged(&linux, &[run(Failed, 3, 4), on("linux", run(Succeeded, 1, 2))]), Fail);
    assert_eq!(judged(&linux, &[run(Succeeded, 3, 4), on("linux", run(Failed, 1, 2))]), Fail);
    assert_eq!(judged(&linux, &[on("mac", run(Failed, 3, 4)), on("linux", run(Succeeded, 1, 2))]), Pass);
}

#[test]
fn flags_that_only_change_the_output_make_no_other_test() {
    for failed in ["pytest --tb short -q", "pytest -sv", "pytest -vvv", "pytest -ra", "pytest f.py::t"] {
        assert_eq!(after(&[(failed, 1), ("pytest", 0), ("pytest f.py", 0)]), Pass, "{failed}");
    }
    assert_eq!(after(&[("pytest f.py::t", 1), ("pytest", 0)]), Grade::Unknown);
    assert_eq!(after(&[("pytest", 1), ("pytest -vk one", 0)]), Fail);
}

#[test]
fn a_pass_of_the_same_runner_leaves_the_verdict_and_lets_the_agent_stop() {
    let silent = [
        ("node --test test/sum.test.js", "npm test"),
        ("pytest --lf -l", "pytest"),
        ("/abs/venv/bin/pytest", "pytest"),
        ("/abs/venv/bin/python -m pytest", "pytest tests/"),
        ("cargo test -p a --lib", "cargo test --workspace"),
        ("make test V=1", "make test"),
        ("cd $DIR && make test", "make test"),
    ];
    for (failed, passed) in silent {
        let lines = [(failed, 1), (passed, 0)];
        assert_eq!((after(&lines), holds_back(&lines)), (Fail, false), "{failed}, then {passed}");
        assert!(holds_back(&[(passed, 0), (failed, 1)]), "{passed}, then {failed}");
    }
    let told = [
        ("pytest", "pytest -k one"),
        ("pytest", "cd api && pytest"),
        ("pytest -l", "pytest | tail"),
        ("pytest", "uv add pytest"),
        ("npm run build", "npm test"),
        ("make test", "make build"),
        ("cargo test", "cargo build"),
        ("tenure run -- pytest -l", "pytest"),
    ];
    for (failed, passed) in told {
        assert!(holds_back(&[(failed, 1), (passed, 0)]), "{failed}, then {passed}");
    }
}
