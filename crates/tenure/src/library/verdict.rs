//! Judging one record, or a whole session.

use std::fmt;

use tenure_core::model::names::SessionName;
use tenure_core::model::record::Record;
use tenure_core::model::report::{self, Grade};

/// Whether a result can be relied on. Take anything but [`Self::Pass`] as no success.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// It succeeded, it was seen to leave nothing, and each service that it was bound to was accepted.
    Pass,
    /// It did not succeed, processes have survived it, or a service that it was bound to was rejected.
    Fail,
    /// Nothing is known to have failed, but evidence is missing, or it is still running.
    Unknown,
}

impl Verdict {
    /// Judges a record as `tenure report` and `tenure wait` do. A service that was ready and was then stopped has passed.
    pub fn of(record: &Record) -> Self {
        Self::from_grade(Grade::of(record))
    }

    /// Whether it is [`Self::Pass`].
    pub fn is_pass(self) -> bool {
        self == Self::Pass
    }

    /// What `tenure report` exits with: 0 for a pass, 1 for a failure, and 2 if it is unknown.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => Grade::Pass.exit_code(),
            Self::Fail => Grade::Fail.exit_code(),
            Self::Unknown => Grade::Unknown.exit_code(),
        }
    }

    fn from_grade(grade: Grade) -> Self {
        match grade {
            Grade::Pass => Self::Pass,
            Grade::Fail => Self::Fail,
            Grade::Unknown => Self::Unknown,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Unknown => "unknown",
        })
    }
}

/// What `tenure report` says of a session. Of a command that has run several times, only the latest run counts.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The session, which stands for its descendants too.
    pub session: SessionName,
    /// It fails if anything has failed. Otherwise it is unknown if anything is unknown or running, or there is a gap.
    pub verdict: Verdict,
    /// The workloads that have passed.
    pub passed: Vec<Record>,
    /// The workloads that have failed.
    pub failed: Vec<Record>,
    /// The workloads whose result is not known.
    pub unknown: Vec<Record>,
    /// The tasks that are still running.
    pub running: Vec<Record>,
    /// The services that are live. They leave the verdict as it is.
    pub retained: Vec<Record>,
    /// The passes that were of code which has changed since. They leave the verdict as it is.
    pub stale: Vec<Record>,
    /// Evidence that should be there and is not, in words for people.
    pub gaps: Vec<String>,
}

impl Report {
    pub(super) fn new(report: report::Report) -> Self {
        let report::Report { session, verdict, passed, failed, unknown, running, retained, stale, gaps, .. } = report;
        Self { session, verdict: Verdict::from_grade(verdict), passed, failed, unknown, running, retained, stale, gaps }
    }
}

#[cfg(test)]
mod tests {
    use tenure_core::model::names::Id;
    use tenure_core::model::record::{Cleanup, CleanupState, Exit, Outcome};
    use tenure_core::model::time::Timestamp;

    use super::*;

    #[test]
    fn a_success_passes_only_with_a_clean_cleanup() {
        let judge = |state| {
            let mut record = Record::blank(Id::from_random(1), "job".parse().unwrap(), Timestamp::now());
            (record.outcome, record.exit, record.tenure_exit) = (Outcome::Succeeded, Some(Exit::with_code(0)), Some(0));
            record.cleanup.insert(Cleanup::default()).state = state;
            let verdict = Verdict::of(&record);
            (verdict, verdict.exit_code())
        };
        assert_eq!(judge(CleanupState::Clean), (Verdict::Pass, 0));
        assert_eq!(judge(CleanupState::Survivors), (Verdict::Fail, 1));
        assert_eq!(judge(CleanupState::Unknown), (Verdict::Unknown, 2));
    }
}
