//! What comes after a command's start and before its stop: a Compose service's hooks, and an image's own stop signal.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use tenure_sys::fd;

use super::hooks::{Hooks, RunningHooks, Stage};
use crate::backend::container::attempt::Attempt;
use crate::backend::container::protocol::InitRequest;
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::spec::Spec;
use crate::stderr::say;

const LAST_HOOK_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Lifecycle {
    /// The signal that asks the command to stop.
    pub stop_signal: Signal,
    pub grace: Duration,
    /// Each is here until it is started.
    post_start: Option<Hooks>,
    pre_stop: Option<Hooks>,
    running: Option<RunningHooks>,
    /// It stays set if `post_start` fails or is cut short.
    is_in_post_start: bool,
    has_failed_post_start: bool,
}

impl Lifecycle {
    pub fn new(spec: &Spec, post_start: Option<Hooks>, pre_stop: Option<Hooks>) -> Self {
        let (stop_signal, grace, is_in_post_start) = (spec.signal, spec.grace, post_start.is_some());
        Self { stop_signal, grace, post_start, pre_stop, running: None, is_in_post_start, has_failed_post_start: false }
    }

    /// `pre_stop` may take half of the grace period, so that the command has the rest.
    pub fn time_for_pre_stop(&self) -> Duration {
        if self.pre_stop.is_some() { self.grace / 2 } else { Duration::ZERO }
    }

    /// [`Self::advance`] is due when the first is readable, or after the second.
    pub fn next_advance(&self) -> (Option<BorrowedFd<'_>>, Option<Duration>) {
        match &self.running {
            Some(hooks) => (Some(hooks.event_source()), hooks.time_left()),
            None => (None, None),
        }
    }

    /// The first call starts `post_start`, which the keeper's time limits bound. Returns what init is to do.
    pub fn advance(&mut self) -> Vec<InitRequest> {
        match self.post_start.take().map(|hooks| hooks.start(None)) {
            Some(Ok(hooks)) => self.running = Some(hooks),
            Some(Err(why)) => return self.end_post_start(Err(why)),
            None => {}
        }
        let is_over = |hooks: &mut RunningHooks| {
            fd::is_ready(hooks.event_source(), Duration::ZERO) || hooks.time_left() == Some(Duration::ZERO)
        };
        let Some(hooks) = self.running.take_if(is_over) else { return Vec::new() };
        match (hooks.stage, hooks.result()) {
            (Stage::PostStart, result) => self.end_post_start(result),
            (Stage::PreStop, result) => self.ask_to_stop(result),
        }
    }

    /// Returns what init is to do now.
    pub fn stop(&mut self) -> Vec<InitRequest> {
        self.post_start = None;
        self.running.take_if(|hooks| hooks.stage == Stage::PostStart);
        let limit = self.time_for_pre_stop();
        match self.pre_stop.take().map(|hooks| hooks.start(Some(limit))) {
            Some(Ok(hooks)) => self.running = Some(hooks),
            Some(Err(why)) => return self.ask_to_stop(Err(why)),
            None if self.running.is_some() => {}
            None => return self.ask_to_stop(Ok(())),
        }
        Vec::new()
    }

    /// Call this once init has gone. The command may have exited because `post_start` is done, which the engine has not
    /// reported yet.
    pub fn finish(&mut self) {
        let Some(hooks) = self.running.take_if(|hooks| hooks.stage == Stage::PostStart) else { return };
        if fd::is_ready(hooks.event_source(), LAST_HOOK_TIMEOUT) {
            self.end_post_start(hooks.result());
        } else {
            self.end_post_start(Err(io::Error::other("the command has ended before it")));
        }
    }

    /// Returns whether it has changed the attempt. A failure of the command's own stands, since it may be why a hook has
    /// failed.
    pub fn update(&self, attempt: &mut Attempt, spec: &Spec) -> bool {
        let denies_success = self.has_failed_post_start && attempt.exit.is_some_and(|exit| spec.accepts(exit));
        let before = (attempt.is_in_post_start, attempt.exit);
        attempt.is_in_post_start = self.is_in_post_start;
        if denies_success {
            attempt.exit = Some(Exit::with_code(125));
        }
        before != (attempt.is_in_post_start, attempt.exit)
    }

    /// After a failure the command is stopped, and the attempt fails.
    fn end_post_start(&mut self, result: io::Result<()>) -> Vec<InitRequest> {
        let Err(why) = result else {
            self.is_in_post_start = false;
            return Vec::new();
        };
        say(format_args!("`post_start` has failed: {why}"));
        self.has_failed_post_start = true;
        self.ask_to_stop(Ok(()))
    }

    fn ask_to_stop(&self, pre_stop: io::Result<()>) -> Vec<InitRequest> {
        if let Err(why) = pre_stop {
            say(format_args!("`pre_stop` has failed: {why}"));
        }
        vec![InitRequest::SignalCommand(self.stop_signal), InitRequest::WindDown]
    }
}
