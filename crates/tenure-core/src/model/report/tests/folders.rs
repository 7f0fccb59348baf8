//! Which folder the commands of a line are taken to have run in.

use super::*;
use crate::model::report::folders::{LABEL, OnDisk, survey};

const NO_WEB: &str = "bash: line 1: cd: web: No such file or directory";

/// A line in `/p`, which has the folder `a`, and `link` that leads to it.
fn surveyed(line: &str, status: u32, output: &str) -> Record {
    let mut record = Record { reported_by: Some("claude".into()), ..reported(line, status) };
    let found = survey(&record, output, |path| match path {
        "/p" | "/p/a" => OnDisk::Folder(path.into()),
        "/p/link" => OnDisk::Folder("/p/a".into()),
        _ if path.contains('$') => OnDisk::NotKnown,
        _ => OnDisk::Nothing,
    });
    record.labels.insert(LABEL.into(), serde_json::to_string(&found).unwrap());
    record
}

#[test]
fn a_test_after_a_failed_cd_ran_where_the_line_began() {
    let lines = [
        "cd web; make test",
        "set -e; cd web; make test >log 2>&1",
        "cd web; make test >log 2>&1; exit $?",
        "cd web || make test >log 2>&1",
        "cd web && ls; make test",
    ];
    for line in lines {
        for output in [NO_WEB, ""] {
            let failed = surveyed(line, 2, output);
            assert_eq!(verdict(&[], &[failed.clone(), reported("make", 0)]), Fail, "{line}");
            assert_eq!(verdict(&[], &[reported("make test", 0), failed]), Pass, "{line}");
        }
    }
    assert_eq!(verdict(&[], &[surveyed("cd web; make test", 0, ""), reported("cd web && make test", 2)]), Fail);
}

#[test]
fn what_needed_a_failed_cd_is_left_out_only_on_the_shells_word() {
    for line in ["cd web && npm ci && npm test && git push", "cd web || exit 1; npm test", "(cd web && npm test)"] {
        assert_eq!(verdict(&[], &[surveyed(line, 1, NO_WEB), reported("make", 0)]), Pass, "{line}");
        assert_eq!(verdict(&[], &[surveyed(line, 1, "1 failed"), reported("make", 0)]), Fail, "{line}");
    }
    // The folder is there, so the message came from inside the test.
    assert_eq!(verdict(&[], &[surveyed("cd a && make", 2, "sh: cd: a: No such file or directory")]), Fail);
}

#[test]
fn a_cd_that_may_not_have_happened_makes_up_for_nothing() {
    let lines = [
        "test -f nope && cd a; make test",
        "test -d . || cd a && make test",
        "cd gone; make test && cd .. && rm -r gone",
    ];
    for line in lines {
        for failed in ["cd a && make test", "make test"] {
            assert_eq!(verdict(&[], &[surveyed(line, 0, ""), reported(failed, 2)]), Fail, "{failed}, then {line}");
        }
    }
    assert_eq!(verdict(&[], &[workload("cd a; make test", 0), reported("cd a && make test", 2)]), Fail);
}

#[test]
fn a_folder_is_known_by_its_real_path() {
    for line in ["cd link && make test", "make -C link test", "cd a; make test", "cd a && ls; make test"] {
        assert_eq!(verdict(&[], &[reported("make -C a test", 0), surveyed(line, 2, "")]), Pass, "{line}");
    }
}
