//! Whether another attempt or generation follows the one that has ended, and when.

use std::time::Duration;

use super::{Effect, Machine, Phase};
use crate::model::lease::{STEADY, restart_pause};
use crate::model::record::Exit;
use crate::model::spec::Restart;
use crate::model::teardown::Time;
use crate::model::verdict::{Cause, Disruption, Ending, UNKNOWN};

impl Machine<'_> {
    /// Whether the command may yet be started again.
    pub fn may_continue(&self) -> bool {
        let has_reason =
            self.restarts() || self.attempt < self.spec.attempts || self.ending.cause == Some(Cause::Restart);
        has_reason && !self.is_last
    }

    /// Whether a generation that fails is followed by another. A first start that fails is reported instead.
    pub fn restarts_after_failure(&self) -> bool {
        self.restarts() && self.has_served
    }

    pub(super) fn restarts(&self) -> bool {
        self.is_watched || self.spec.service.as_ref().is_some_and(|service| service.restart != Restart::Never)
    }

    pub(super) fn on_empty(&mut self, now: Time) -> Vec<Effect> {
        match self.pause_before_next(now) {
            None if self.is_watched && self.has_served && !self.is_last => {
                self.phase = Phase::AwaitingEdit;
                Vec::new()
            }
            None => self.finish(),
            Some(Duration::ZERO) => self.start_attempt(),
            Some(pause) => {
                self.phase = Phase::Pausing { until: now + pause };
                Vec::new()
            }
        }
    }

    /// `None` if no attempt follows by itself.
    pub(super) fn pause_before_next(&mut self, now: Time) -> Option<Duration> {
        let Ending { exit, cause, was_ready, unseen, .. } = self.ending;
        let exit = exit?;
        if !self.may_continue() {
            return None;
        }
        if cause == Some(Cause::Restart) {
            return Some(Duration::ZERO);
        }
        let has_failed =
            cause.is_some() || unseen || !self.spec.accepts(exit) || (self.spec.service.is_some() && !was_ready);
        // A service's first start is tried as often as a task, whatever its restart rule is.
        if let Some(service) = &self.spec.service
            && self.has_served
        {
            let pause = self.count_ended_generation(now);
            let restarts = service.restart == Restart::Always || (service.restart == Restart::OnFailure && has_failed);
            return restarts.then_some(pause);
        }
        let is_listed = self.spec.retry_on.is_empty() || self.spec.retry_on.contains(&status_for_retry(exit, cause));
        (has_failed && is_listed && self.attempt < self.spec.attempts).then_some(self.spec.backoff)
    }

    /// Returns the pause before a restart, which grows while generations do not last.
    fn count_ended_generation(&mut self, now: Time) -> Duration {
        if self.ending.was_ready && now >= self.released_at + STEADY {
            (self.short_lives, self.crashes) = (0, 0);
        }
        let pause = restart_pause(self.spec.backoff, self.short_lives);
        self.crashes = self.crashes.saturating_add(1);
        self.short_lives = self.short_lives.saturating_add(1);
        pause
    }

    pub(super) fn start_attempt(&mut self) -> Vec<Effect> {
        *self = Self {
            phase: Phase::Starting,
            attempt: self.attempt.saturating_add(1),
            has_served: self.has_served,
            short_lives: self.short_lives,
            crashes: self.crashes,
            is_watched: self.is_watched,
            ..Self::new(self.spec)
        };
        vec![Effect::Start]
    }
}

/// The status that is looked for in `--retry-on`.
fn status_for_retry(exit: Exit, cause: Option<Cause>) -> u32 {
    match cause {
        Some(Cause::Timeout | Cause::ReadyTimeout) => 124,
        Some(Cause::Disrupted(Disruption::Lost)) => UNKNOWN.status(),
        Some(Cause::Disrupted(Disruption::OutputFailed)) => 125,
        Some(Cause::Disrupted(_)) if exit.status() == 0 => 143,
        _ => exit.status(),
    }
}
