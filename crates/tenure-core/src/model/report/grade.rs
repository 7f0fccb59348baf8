//! Pass, unknown or fail, for one record.

use serde::Serialize;

use super::line;
use crate::model::attribution::Acceptance;
use crate::model::labels;
use crate::model::monitoring::{IN_CRASH_LOOP, NOT_RECOVERED};
use crate::model::record::{CleanupState, Health, Kind, Outcome, Record};

/// Ordered so that the greatest of several is the grade of them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    Pass,
    Unknown,
    Fail,
}

impl Grade {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Unknown => 2,
        }
    }

    /// The grade of a workload that has ended.
    pub fn of(record: &Record) -> Self {
        // Only its status was reported. What it left behind belongs to the workload round it.
        if record.reported_by.is_some() && record.outcome == Outcome::Succeeded {
            return line::runs_alone(record, &[]).iter().map(|run| run.grade).max().unwrap_or(Self::Pass);
        }
        if labels::was_left_unfinished(record) {
            return Self::of_cleanup(record).max(Self::Unknown);
        }
        if labels::is_judged_by_cleanup_alone(record) {
            return Self::of_cleanup(record).max(Self::of_attribution(record));
        }
        let was_unhealthy = record.lease.as_ref().is_some_and(|lease| lease.health == Some(Health::Unhealthy));
        let kept_failing = record
            .reason
            .as_ref()
            .is_some_and(|reason| reason.ends_with(IN_CRASH_LOOP) || reason.ends_with(NOT_RECOVERED));
        let outcome = match record.outcome {
            // A command can succeed and still leave Tenure without the evidence for a pass.
            Outcome::Succeeded if record.tenure_exit != record.exit.map(|exit| exit.status()) => Self::Unknown,
            Outcome::Succeeded => Self::Pass,
            Outcome::Stopped | Outcome::Expired if was_unhealthy || kept_failing => Self::Unknown,
            Outcome::Stopped | Outcome::Expired if record.kind == Kind::Service => Self::Pass,
            Outcome::Running | Outcome::Unknown => Self::Unknown,
            Outcome::Failed
            | Outcome::TimedOut
            | Outcome::Interrupted
            | Outcome::Stopped
            | Outcome::Expired
            | Outcome::OutOfMemory
            | Outcome::NotStarted => Self::Fail,
        };
        outcome.max(Self::of_attribution(record)).max(Self::of_cleanup(record))
    }

    fn of_attribution(record: &Record) -> Self {
        let grades = record.attribution.iter().map(|service| match service.verdict {
            Acceptance::Accepted => Self::Pass,
            Acceptance::Rejected => Self::Fail,
            Acceptance::Unknown => Self::Unknown,
        });
        grades.max().unwrap_or(Self::Pass)
    }

    pub(super) fn of_cleanup(record: &Record) -> Self {
        match record.cleanup.as_ref().map(|cleanup| cleanup.state) {
            Some(CleanupState::Clean) => Self::Pass,
            Some(CleanupState::Survivors) => Self::Fail,
            Some(CleanupState::Unknown) | None => Self::Unknown,
        }
    }
}
