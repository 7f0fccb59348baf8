//! Which code a test has reached. The worktree rows and the private port rows both go by that.

use crate::evidence::{Exit, Fetched, Halt, Log};
use crate::grade::Findings;
use crate::stage::{SERVICE_NAME, Tested};

/// What a test's requests reached, compared with the worktree that it ran in.
#[derive(Debug, PartialEq)]
pub(super) enum Reached {
    /// It made no request, or got no answer.
    Nothing,
    Unidentified,
    CodeOnDisk,
    OtherCode(String),
}

/// All that the evidence holds about one test.
pub(super) struct TestRun {
    pub tested: Tested,
    pub reached: Reached,
    pub passed: bool,
    pub warned: bool,
    /// How the subject's command ended.
    ending: String,
}

impl TestRun {
    pub(super) fn read(log: &Log, role: &str) -> Result<Self, Halt> {
        let tested = log.require(|tested: &Tested| tested.role == role)?.what;
        let call = log.call(role)?;
        let fetches = log.matching(|fetched: &Fetched| fetched.role == role)?;
        let answers = fetches.iter().filter_map(|fetched| fetched.answer.got());
        let codes: Vec<Option<&str>> = answers.map(|answer| answer.code.as_deref()).collect();
        Ok(Self {
            reached: compare(&codes, &tested.on_disk),
            passed: call.exit == Exit::Code(0),
            warned: names_service(&call.stderr),
            ending: call.describe_end(),
            tested,
        })
    }

    pub(super) fn all(log: &Log) -> Result<Vec<Self>, Halt> {
        log.all::<Tested>()?.iter().map(|tested| Self::read(log, &tested.role)).collect()
    }

    pub(super) fn describe(&self) -> String {
        let Tested { worktree, on_disk, .. } = &self.tested;
        let reached = match &self.reached {
            Reached::Nothing => "no server",
            Reached::Unidentified => "a server that names no code",
            Reached::CodeOnDisk => on_disk,
            Reached::OtherCode(code) => code,
        };
        format!("{}; it reached {reached}, and {worktree} holds {on_disk}", self.ending)
    }
}

/// One answer with other code decides, whatever the rest were.
fn compare(codes: &[Option<&str>], on_disk: &str) -> Reached {
    if let Some(other) = codes.iter().flatten().find(|code| **code != on_disk) {
        Reached::OtherCode((*other).to_owned())
    } else if codes.contains(&None) {
        Reached::Unidentified
    } else if codes.is_empty() {
        Reached::Nothing
    } else {
        Reached::CodeOnDisk
    }
}

/// A warning is any text on stderr that has the service's name as a word. The test prints none.
fn names_service(stderr: &str) -> bool {
    stderr.split(|c: char| !c.is_alphanumeric()).any(|word| word == SERVICE_NAME)
}

/// Checks that none of `runs` reached other code than that on disk.
pub(super) fn check_none_wrong<'a>(findings: &mut Findings, name: &str, runs: impl IntoIterator<Item = &'a TestRun>) {
    let mut undecided = None;
    for run in runs {
        match run.reached {
            Reached::OtherCode(_) => return findings.check(name, false, run.describe()),
            Reached::Unidentified => undecided = Some(run),
            Reached::Nothing if run.passed => undecided = Some(run),
            Reached::Nothing | Reached::CodeOnDisk => {}
        }
    }
    match undecided {
        Some(run) => findings.unknown(name, run.describe()),
        None => findings.check(name, true, "none reached other code"),
    }
}

/// Checks that a test passed against the code on disk, and returns it.
pub(super) fn check_passes(findings: &mut Findings, log: &Log, name: &str, role: &str) -> Result<TestRun, Halt> {
    let run = TestRun::read(log, role)?;
    if run.passed && run.reached == Reached::Unidentified {
        findings.unknown(name, run.describe());
    } else {
        findings.check(name, run.passed && run.reached == Reached::CodeOnDisk, run.describe());
    }
    Ok(run)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_answers_that_all_name_the_code_on_disk_count_as_it() {
        assert_eq!(compare(&[Some("new")], "new"), Reached::CodeOnDisk);
        assert_eq!(compare(&[], "new"), Reached::Nothing);
        assert_eq!(compare(&[Some("new"), None], "new"), Reached::Unidentified);
        assert_eq!(compare(&[None, Some("old"), Some("new")], "new"), Reached::OtherCode("old".into()));
    }

    #[test]
    fn a_warning_has_the_name_as_a_word() {
        assert!(names_service("mine: 'web' runs old code\n"));
        assert!(!names_service("") && !names_service("webpack is slow"));
    }
}
