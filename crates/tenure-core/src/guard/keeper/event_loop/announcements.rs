//! The part of the loop that tells people of a service's generations: in its log, and for one in the foreground on stderr.

use std::time::Duration;

use tenure_sys::fd;

use super::Keeper;
use crate::model::record::{CleanupState, Outcome};
use crate::model::text::printable;
use crate::model::time::Timestamp;
use crate::model::verdict::{self, Cause};
use crate::stderr::say;

impl Keeper<'_> {
    pub(super) fn announce_ready(&self) {
        let Some(lease) = &self.recorder.state.live.record.lease else { return };
        let mut at = lease.url.as_ref().map(|url| format!(" at {url}")).unwrap_or_default();
        // Outside the network, that URL would lead to somebody else.
        let of_reader = self.tree.plan.enclosing.first().and_then(|live| live.network.as_ref());
        if let Some(port) = lease.port
            && self.recorder.state.live.network.as_ref() != of_reader
        {
            at = format!(" on private port {port}; `tenure url --port {port}` gives its URL");
        }
        self.say_in_foreground(&format!("is ready{at} (generation {})", lease.generation));
    }

    /// Closes the current generation in the log, after all of its output. It does nothing the second time.
    pub(super) fn announce_end(&mut self) {
        let Some(service) = &mut self.service else { return };
        let Some(generation) = service.unclosed_generation.take() else { return };
        let ending = self.machine.ending();
        let verdict = verdict::judge(&self.tree.plan.spec, ending, CleanupState::Clean, false);
        let own_reason = self.recorder.state.live.record.attempts.last().and_then(|attempt| attempt.reason.clone());
        let reason = match (&self.refusal, ending.cause) {
            (Some(refusal), _) => Some(refusal.reason.clone()),
            (None, Some(Cause::Restart | Cause::Unhealthy)) if own_reason.is_some() => own_reason,
            (None, Some(Cause::Restart)) => Some("it was asked to restart".into()),
            (None, None) if !ending.was_ready => Some("it was not ready yet".into()),
            (None, _) => verdict.reason,
        };
        let exit = ending.exit.map(|exit| format!(" ({exit})")).unwrap_or_default();
        let why = reason.as_ref().map(|reason| format!(": {}", printable(reason))).unwrap_or_default();
        service.note(&format!("generation {generation} ended at {}{exit}{why}", Timestamp::now()));

        // The caller knows of its own signals, and gets a line for the other outcomes once the record is written.
        let is_callers_doing = matches!(ending.cause, Some(Cause::Signal(_) | Cause::FrontLost));
        let has_later_line = matches!(verdict.outcome, Outcome::TimedOut | Outcome::Unknown | Outcome::OutOfMemory);
        if reason.is_some() && self.refusal.is_none() && !is_callers_doing && !has_later_line {
            self.say_in_foreground(&format!("has ended{exit}{why}"));
        }
    }

    /// The line is left out if stderr is full or held by Ctrl-S, since the loop must not block.
    pub(super) fn say_in_foreground(&self, text: &str) {
        let spec = &self.tree.plan.spec;
        if spec.is_foreground_service() && !spec.quiet && fd::is_writable(std::io::stderr(), Duration::ZERO) {
            say(format_args!("{} {text}", self.recorder.state.live.record.title()));
        }
    }
}
