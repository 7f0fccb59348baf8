//! What the health test and the watch on sources have in common: a long-lived helper, and lines in the log and the record.

use tenure_sys::procfs;

use super::Keeper;
use crate::model::process::Pid;

impl Keeper<'_> {
    /// Tells other processes that this child is no part of the service.
    pub(super) fn publish_helper(&mut self, helper: Pid) {
        self.recorder.state.live.monitoring.helpers.extend(procfs::identity(helper));
        self.recorder.state.save();
    }

    pub(super) fn end_published_helper(&mut self, helper: Pid) {
        self.tree.end_helper(helper);
        self.recorder.state.live.monitoring.helpers.retain(|other| other.pid != helper);
    }

    /// Adds a line to the service's log, and says it to a caller that has the service in the foreground.
    pub(super) fn note(&mut self, text: &str) {
        if let Some(service) = &mut self.service {
            service.note(text);
        }
        self.say_in_foreground(&format!("- {text}"));
    }

    /// For the generation that the keeper is about to end.
    pub(super) fn record_why_ended(&mut self, reason: String) {
        if let Some(attempt) = self.recorder.state.live.record.attempts.last_mut() {
            attempt.reason = Some(reason);
        }
    }
}
