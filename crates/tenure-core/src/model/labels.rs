//! The labels by which Tenure marks a workload whose command is no result, so that only its cleanup is judged.

use super::record::{Outcome, Record};

/// A task that holds a session open. The value is the session's title.
pub const HOLDS: &str = "tenure.holds";
/// What a task has left to its session. The value is that task's id.
pub(crate) const LEFT_BY: &str = "tenure.left_by";
/// An interactive shell that was waiting for a line when it was told to stop.
pub(crate) const IDLE_SHELL: &str = "tenure.idle_shell";

/// A caller that could set one of these could turn its failure into a pass.
pub(crate) fn is_reserved(key: &str) -> bool {
    [HOLDS, LEFT_BY, IDLE_SHELL].contains(&key)
}

pub(crate) fn is_judged_by_cleanup_alone(record: &Record) -> bool {
    let has = |label| record.labels.contains_key(label);
    has(HOLDS) || has(LEFT_BY) || (has(IDLE_SHELL) && matches!(record.outcome, Outcome::Stopped | Outcome::Interrupted))
}

/// A holder is no work. It must neither keep a report from passing, nor make an empty session pass. Nor has what a task
/// left behind passed anything by ending cleanly.
pub(crate) fn is_left_out_of_reports(record: &Record) -> bool {
    let has = |label| record.labels.contains_key(label);
    if record.outcome == Outcome::Running {
        return has(HOLDS);
    }
    (has(HOLDS) || has(LEFT_BY)) && record.is_clean() && !was_left_unfinished(record)
}

/// Whether this is the holder of a session that nobody has ended, as when the harness was killed between two steps.
/// The steps that never ran have no record, so those that did prove nothing.
pub(crate) fn was_left_unfinished(record: &Record) -> bool {
    record.labels.contains_key(HOLDS) && !matches!(record.outcome, Outcome::Succeeded | Outcome::Stopped)
}
