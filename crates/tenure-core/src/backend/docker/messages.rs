//! What the relay does while the command runs: it passes signals in, notes what init reports, and has hooks run.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use tenure_sys::fd;
use tenure_sys::log::LogFailure;
use tenure_sys::signals::{self, Received, Signals};

use super::channel::Channel;
use super::hooks::{Hooks, RunningHooks, Stage};
use super::relay::Relay;
use crate::backend::container::exec_socket::ExecListener;
use crate::backend::container::protocol::{InitEvent, InitRequest};
use crate::backend::container::relay::{self, Reaction};
use crate::model::error::{Cannot, Result};
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::spec::OnExit;
use crate::stderr::say;

const LAST_HOOK_TIMEOUT: Duration = Duration::from_secs(2);

impl Relay {
    /// The keeper's time limits also bound `post_start`.
    pub(super) fn finish_start(&mut self, post_start: Option<Hooks>) -> Result<()> {
        if let Some(hooks) = post_start {
            self.running_hooks = Some(hooks.start(None).cannot("run `post_start`")?);
        }
        self.config.notes.notify();
        Ok(())
    }

    /// After a failure the command is stopped, and the attempt fails.
    fn end_post_start(&mut self, channel: &Channel, result: io::Result<()>) {
        match result {
            Ok(()) => {
                self.status.is_in_post_start = false;
                self.save().log_failure();
                self.config.notes.notify();
            }
            Err(why) => {
                say(format_args!("`post_start` has failed: {why}"));
                self.has_failed_post_start = true;
                self.deny_success();
                self.save().log_failure();
                self.ask_to_stop(channel, Ok(()));
            }
        }
    }

    /// A failure of the command's own stands, since it may be why the hook has failed.
    fn deny_success(&mut self) {
        if self.has_failed_post_start && self.status.exit.is_some_and(|exit| self.config.spec.accepts(exit)) {
            self.status.exit = Some(Exit::with_code(125));
        }
    }

    /// Returns when init has gone.
    pub(super) fn pass_messages(&mut self, mut channel: Channel, signals: &Signals, for_exec: Option<&ExecListener>) {
        loop {
            let hooks = self.running_hooks.as_ref();
            let others = [Some(signals.as_fd()), hooks.map(RunningHooks::event_source), for_exec.map(AsFd::as_fd)];
            let time_left = hooks.and_then(RunningHooks::time_left);
            let Some([has_event, signalled, hooks_ended, has_exec]) = channel.wait(others, time_left).log_failure()
            else {
                break;
            };
            // An exit is noted before the hooks are looked at, because it decides what their failure means.
            if has_event {
                let Some(event) = channel.receive() else { break };
                self.note(event);
            } else if let Some(hooks) = self.running_hooks.take_if(|_| hooks_ended || time_left == Some(Duration::ZERO))
            {
                match (hooks.stage, hooks.result()) {
                    (Stage::PostStart, result) => self.end_post_start(&channel, result),
                    (Stage::PreStop, result) => self.ask_to_stop(&channel, result),
                }
            }
            if has_exec && let Some(connection) = for_exec.and_then(ExecListener::accept) {
                channel.send_with_descriptor(&InitRequest::Exec, connection.as_fd()).log_failure();
            }
            if signalled {
                for received in signals.take() {
                    self.pass_on(&channel, received);
                }
            }
        }
        if let Some(hooks) = self.running_hooks.take_if(|hooks| hooks.stage == Stage::PostStart) {
            // The command may have exited because the hook is done, which the engine has not reported yet.
            let result = if fd::is_ready(hooks.event_source(), LAST_HOOK_TIMEOUT) {
                hooks.result()
            } else {
                Err(io::Error::other("the command has ended before it"))
            };
            self.end_post_start(&channel, result);
        }
    }

    /// `pre_stop` may take half of the grace period, so that the command has the rest.
    fn begin_stop(&mut self, channel: &Channel) {
        self.running_hooks.take_if(|hooks| hooks.stage == Stage::PostStart);
        match self.pre_stop.take().map(|hooks| hooks.start(Some(self.grace / 2))) {
            Some(Ok(hooks)) => self.running_hooks = Some(hooks),
            Some(Err(why)) => self.ask_to_stop(channel, Err(why)),
            None if self.running_hooks.is_some() => {}
            None => self.ask_to_stop(channel, Ok(())),
        }
    }

    fn ask_to_stop(&self, channel: &Channel, pre_stop: io::Result<()>) {
        if let Err(why) = pre_stop {
            say(format_args!("`pre_stop` has failed: {why}"));
        }
        channel.send(&InitRequest::SignalCommand(self.stop_signal));
        channel.send(&InitRequest::WindDown);
    }

    fn pass_on(&mut self, channel: &Channel, received: Received) {
        match relay::reaction(received, self.config.keeper, &self.config.spec) {
            Reaction::Ignore => {}
            Reaction::Suspend => {
                channel.send(&InitRequest::SignalAll(Signal::STOP));
                signals::stop_self(received.signal, || false);
                channel.send(&InitRequest::SignalAll(Signal::CONT));
            }
            Reaction::Stop => self.begin_stop(channel),
            Reaction::Send(requests) => {
                for request in &requests {
                    channel.send(request);
                }
            }
        }
    }

    fn note(&mut self, event: InitEvent) {
        let status = &mut self.status;
        let is_over = matches!(event, InitEvent::Exited { .. }) && self.config.spec.on_exit == OnExit::Kill;
        match event {
            InitEvent::Here { .. } => {}
            InitEvent::Refused(refusal) => status.refusal = Some(refusal),
            InitEvent::Exited { exit, out_of_memory } => {
                (status.exit, status.out_of_memory) = (Some(exit), out_of_memory)
            }
            InitEvent::Leftovers(leftovers) => status.leftovers = leftovers,
            InitEvent::Used(used) => status.usage.add_attempt(&used),
        }
        self.deny_success();
        // On a full disk the keeper still has this process's own exit.
        self.save().log_failure();
        if is_over {
            // The time that the engine takes to end the container must not count towards the command's timeout.
            self.config.notes.notify();
        }
    }
}
