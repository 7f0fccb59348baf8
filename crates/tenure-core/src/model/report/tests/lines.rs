//! What the status of a line shows about the commands in it.

use super::*;

#[test]
fn a_masked_status_is_unknown_and_replaces_nothing() {
    let lines = [
        "npm test 2>&1 | tail",
        "npm test || true",
        "npm test; echo $?",
        "npm test\necho done",
        "npm test &",
        "npm test & wait",
        "! npm test",
        "if npm test; then echo ok; fi",
        "npm test && echo ok || echo no",
        "true || npm test",
        "echo $(npm test)",
        "diff <(npm test) x",
        "test -f x || exit 0; npm test",
        "trap 'exit 0' EXIT; npm test",
        "set -e; npm test | tail",
        "set -e; npm test && echo ok; echo done",
        "set -e; set +e; npm test; echo done",
        "set -e; { npm test; echo ok; } && echo done",
        "set -o pipefail; bash -c 'npm test | tail'",
        "(set -o pipefail); npm test | tail",
        "(npm test || exit 1); echo done",
        "f() { npm test; }; echo defined",
        "setsid -f npm test",
    ];
    for line in lines {
        assert_eq!(after(&[(line, 0)]), Grade::Unknown, "{line}");
        assert_eq!(after(&[("npm test", 1), (line, 0)]), Fail, "{line}");
        assert_eq!(after(&[(line, 0), ("npm test", 0)]), Pass, "{line}");
        let judged = report(&[], &[reported(line, 0), reported("npm test", 0)]);
        assert_eq!((judged.verdict, judged.passed.len()), (Grade::Unknown, 1), "{line}");
    }
    assert_eq!(after(&[("npm test | grep FAIL", 1)]), Grade::Unknown);
    assert_eq!(after(&[("./run-tests.sh | tail", 0)]), Grade::Unknown);
    assert_eq!(after(&[("npm install | tail; git add -A; npm test", 0)]), Pass);
}

#[test]
fn the_shells_options_unmask_a_status() {
    let lines = [
        "set -o pipefail; npm test 2>&1 | tail",
        "set -o pipefail && npm test | tee log",
        "set -euo pipefail\nnpm test | tail\necho done",
        "bash -eo pipefail -c 'npm test | tail; echo done'",
        "npm test || exit 1; echo done",
    ];
    for line in lines {
        assert_eq!(after(&[("npm test", 1), (line, 0)]), Pass, "{line}");
        assert_eq!(after(&[("npm test", 0), (line, 1)]), Fail, "{line}");
    }
}

#[test]
fn claude_codes_shell_ignores_errexit() {
    let by_claude =
        |line, status| verdict(&[], &[Record { reported_by: Some("claude".into()), ..reported(line, status) }]);
    assert_eq!(by_claude("set -e; npm test; echo done", 0), Grade::Unknown);
    assert_eq!(by_claude("(set -e; npm test; echo done)", 0), Grade::Unknown);
    assert_eq!(by_claude("set -e; npm test; echo done", 1), Fail);
    assert_eq!(by_claude("set -eo pipefail; npm test | tail", 0), Pass);
    assert_eq!(by_claude("bash -ec 'npm test; echo done'", 0), Pass);
}

#[test]
fn a_line_beyond_the_parsers_limits_is_no_pass() {
    assert_eq!(after(&[(&format!("npm test{}", "; true".repeat(2000)), 0)]), Grade::Unknown);
    assert_eq!(after(&[(&format!("{}npm test\ntrue", "true\n".repeat(2000)), 0)]), Grade::Unknown);
}

#[test]
fn a_status_that_claude_code_excuses_may_be_a_tests() {
    let excused = |line| Record { exit: None, ..reported(line, 0) };
    assert_eq!(verdict(&[], &[excused("npm test && grep ok log")]), Grade::Unknown);
    assert_eq!(verdict(&[], &[excused("grep ok log"), reported("make", 0)]), Pass);
}

#[test]
fn a_test_inside_any_construct_is_seen() {
    let lines = [
        "while read l; do :; done < <(npm test)",
        "{ cat; } <<<$(npm test)",
        "[[ $(npm test) == ok ]]",
        "[[ ! ( -n \"`npm test`\" && a ) ]]",
        "(( $(npm test) > 0 ))",
        "echo $(( $(npm test) + 1 ))",
        "case $(npm test) in *) ;; esac",
        "echo \"${X:-$(npm test)}\"",
        "results=($(npm test))",
        "cat <<END\nit's $(echo ')'; npm test)\nEND",
    ];
    for line in lines {
        assert_eq!(after(&[("make", 0), (line, 0)]), Grade::Unknown, "{line}");
        assert_eq!(after(&[(line, 0), ("npm test", 0)]), Pass, "{line}");
    }
    for line in ["cat <<'END'\n$(npm test)\nEND", "cat <<END\n\\$(npm test)\nEND", "[[ a == '$(npm test)' ]]"] {
        assert_eq!(after(&[("make", 0), (line, 0)]), Pass, "{line}");
    }
}

#[test]
fn find_masks_the_status_of_each_exec() {
    for line in ["find . -exec pytest {} \\;", "find . -exec ls {} + -execdir sh -c 'make test' ';' -print"] {
        assert_eq!(after(&[("make", 0), (line, 0)]), Grade::Unknown, "{line}");
    }
    for line in ["find . -exec rm {} \\;", "find . -exec grep x {} \\;", "find . -exec pytest {} +"] {
        assert_eq!(after(&[("make", 0), (line, 0)]), Pass, "{line}");
    }
}

#[test]
fn a_look_up_that_can_give_the_status_shares_the_blame() {
    let shared = [
        ("make test && ls dist", if tenure_sys::IS_LINUX { 2 } else { 1 }),
        ("make test && grep -c foo F", 1),
        ("test -f x && make test", 1),
        ("make test && git diff --exit-code", 1),
        ("set -o pipefail; make test | grep -i error", 1),
        ("set -o pipefail; make test | head -5", 141),
    ];
    for line in shared {
        assert_eq!((after(&[line]), holds_back(&[line])), (Grade::Unknown, false), "{line:?}");
        assert_eq!(after(&[("make test", 2), line]), Fail, "{line:?}");
        assert_eq!(after(&[line, ("make test", 0)]), Pass, "{line:?}");
    }
    let failures = [
        ("npm test && tenure ps", 1),
        ("cd web && npm test", 1),
        ("echo x && npm test", 1),
        ("npm test && git diff", 1),
        ("npm test && grep ok log", 7),
        ("npm test || cat log", 1),
        ("npm test; code=$?; cat log; exit $code", 1),
        ("if ! npm test; then cat log; exit 1; fi", 1),
        ("set -o pipefail; npm test | tail -n 5", 1),
        ("set -o pipefail; npm test | tee log", 1),
        ("set -o pipefail; make test | grep -i error", 2),
    ];
    for line in failures {
        assert_eq!((after(&[line]), holds_back(&[line])), (Fail, true), "{line:?}");
    }
}

#[test]
fn only_what_surely_never_ran_is_left_out_as_not_found() {
    let verdict_on = |line, missing: &str| {
        let labels = [(not_found::LABEL.into(), missing.into())].into();
        verdict(&[], &[Record { labels, ..reported(line, 127) }, reported("make", 0)])
    };
    assert_eq!(verdict_on("cd a && ./test.sh", "./test.sh"), Pass);
    assert_eq!(verdict_on("ruff check . && ruff format --check .", "ruff"), Pass);
    assert_eq!(verdict_on("python -m mypy app", "module mypy"), Pass);
    assert_eq!(verdict_on("make test || pnpm test", "pnpm"), Fail);
    let doubtful = [
        ("for d in a b; do (cd $d && ./test.sh); done", "./test.sh"),
        ("(cd a && ./test.sh); (cd b && ./test.sh)", "./test.sh"),
        ("(cd a && npm test); npm test", "script test"),
        ("PATH=bin pytest; pytest", "pytest"),
        ("make test && pnpm lint", "pnpm"),
    ];
    for (line, missing) in doubtful {
        assert_eq!(verdict_on(line, missing), Grade::Unknown, "{line}");
    }
}

#[test]
fn the_body_of_a_here_document_is_not_limited() {
    for body in ["if (a) {b();}\n".repeat(140), "a = b;\n".repeat(1100), "f({".repeat(7) + "\n"] {
        for start in ["cat >x.js <<END", "cat <<-'END' | tee x.js"] {
            assert_eq!(after(&[("make", 0), (&format!("{start}\n{body}END"), 0)]), Pass, "{start}");
        }
        assert_eq!(after(&[(&format!("git commit -m \"$(cat <<'END'\n{body}END\n)\""), 0)]), Pass);
        assert_eq!(after(&[(&format!("cat >x <<END\n{body}END\nmake test"), 2), ("make test", 0)]), Pass);
        assert_eq!(after(&[("make", 0), (&format!("cat <<END\n{body}$(npm test)\nEND"), 0)]), Grade::Unknown);
    }
    // This only looks like a here-document, and the test runs.
    let line = format!("echo '<<true'\nnpm test\n{}\ntrue", "echo;".repeat(1100));
    assert_eq!(after(&[("make", 0), (&line, 0)]), Grade::Unknown);
    assert_eq!(after(&[("make", 0), ("cat a.json | python3 -m json.tool | head", 0)]), Pass);
}

#[test]
fn a_switch_of_tenure_does_not_take_the_next_word() {
    for switch in ["--foreground", "--strict-port", "--reloads", "--watch", "--json", "--private-ports"] {
        assert_eq!(after(&[("npm test", 0), (&format!("tenure serve {switch} web -- x"), 125)]), Fail, "{switch}");
    }
    assert_eq!(after(&[("tenure run --private-ports cargo test", 1), ("cargo test", 0)]), Pass);
}
