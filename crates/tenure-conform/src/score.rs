//! The closing score. The subject's own rows are counted apart from those by which the observer checks itself.

use crate::evidence::Halt;
use crate::grade::{RowResult, Status};
use crate::scenarios::{Supervisor, Trial};

#[derive(Default)]
pub struct Score {
    passed: usize,
    /// Of those that have passed, the rows that left a check out because the subject lacks its operation.
    passed_in_part: usize,
    failed: usize,
    /// The evidence can't decide, or the scenario could not be played.
    unknown: usize,
    not_offered: usize,
    /// The sensitivity rows, and any other in which the subject does not supervise.
    checks: usize,
    checks_as_expected: usize,
}

impl Score {
    pub fn of(trials: &[Trial], rows: &[RowResult]) -> Self {
        let mut score = Self::default();
        for row in rows {
            let trial = trials.iter().find(|trial| trial.evidence_path() == row.evidence);
            if row.axis == "sensitivity" || !trial.is_some_and(|trial| matches!(trial.supervisor, Supervisor::Subject))
            {
                score.checks += 1;
                score.checks_as_expected += usize::from(row.matches());
                continue;
            }
            let is_lacking = row.reason.as_ref().is_some_and(|why| why.starts_with(Halt::SUBJECT_LACKS));
            match row.status {
                Status::Pass => {
                    score.passed += 1;
                    let has_skipped = row.observed.checks.iter().any(|check| check.status == Status::NotRun);
                    score.passed_in_part += usize::from(has_skipped);
                }
                Status::Fail => score.failed += 1,
                Status::NotRun if is_lacking => score.not_offered += 1,
                // A row that the machine can't run says nothing of what the subject offers.
                Status::Unknown | Status::Inconclusive | Status::NotRun => score.unknown += 1,
            }
        }
        score
    }

    pub fn of_subject(&self, name: &str) -> String {
        let Self { passed, passed_in_part, failed, unknown, not_offered, .. } = self;
        let in_part = if *passed_in_part > 0 { format!(" ({passed_in_part} in part)") } else { String::new() };
        format!("{name}: {passed} passed{in_part}, {failed} failed, {unknown} unknown, {not_offered} not offered")
    }

    pub fn of_observer(&self) -> String {
        match self.checks {
            0 => "the observer's checks of itself: none was selected".to_owned(),
            all => format!("the observer's checks of itself: {} of {all} as expected", self.checks_as_expected),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenarios::catalogue;

    #[test]
    fn only_what_the_subject_lacks_is_not_offered() {
        let trials: Vec<_> = catalogue().into_iter().filter(|trial| trial.name == "HB-08.control").collect();
        let score = |halt: Halt| Score::of(&trials, &trials[0].grade(Err(&halt))).of_subject("it");
        assert_eq!(score(Halt::not_offered("leases")), "it: 0 passed, 0 failed, 0 unknown, 1 not offered");
        for halt in [Halt::NotRun("git is not on PATH".into()), Halt::from("the trial did not finish")] {
            assert_eq!(score(halt), "it: 0 passed, 0 failed, 1 unknown, 0 not offered");
        }
    }
}
