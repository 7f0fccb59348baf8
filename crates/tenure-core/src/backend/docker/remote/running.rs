//! A container whose init has been reached: its hooks, and what is noted when the connection ends too soon.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use serde_json::Value;
use tenure_sys::log::LogFailure;

use super::attached::Attached;
use crate::backend::container::attempt::Attempt;
use crate::backend::container::protocol::InitRequest;
use crate::backend::container::remote::exchange::Remote;
use crate::backend::container::timing::Timing;
use crate::backend::docker::lifecycle::Lifecycle;
use crate::backend::docker::relay::Relay;
use crate::model::error::Result;
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::model::teardown::Time;
use crate::model::time::MAX_DURATION;
use crate::model::verdict::Disruption;

/// How long the engine may take to report that the container has ended.
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// The status of a container whose first process was killed.
const KILLED: &str = "137";

pub(super) struct RunningContainer<'a> {
    pub relay: Relay<'a>,
    pub id: String,
    pub lifecycle: Lifecycle,
}

impl Remote for RunningContainer<'_> {
    type Connection = Attached;

    fn attempt(&mut self) -> &mut Attempt {
        &mut self.relay.status.latest
    }

    fn save(&mut self) -> Result<()> {
        self.lifecycle.update(&mut self.relay.status.latest, &self.relay.config.spec);
        self.relay.save()
    }

    /// To give the connection up would end a service, whose VM may only be paused.
    fn longest_silence(&self, timing: Timing) -> Duration {
        if self.relay.config.spec.service.is_some() { MAX_DURATION } else { timing.lost_after() }
    }

    fn reason_for_stop(&mut self) -> Disruption {
        Disruption::StoppedByEngine
    }

    fn reconnect(&mut self, _: Time) -> Option<(Attached, Vec<u8>)> {
        let events = self.relay.engine.with_timeout(REPORT_TIMEOUT).events(&self.id).log_failure();
        settle(&mut self.relay.status.latest, events.into_iter().flatten());
        None
    }

    fn stop(&mut self, _: Signal) -> Vec<InitRequest> {
        self.lifecycle.stop()
    }

    fn advance(&mut self) -> Vec<InitRequest> {
        let requests = self.lifecycle.advance();
        self.relay.note_hooks(&self.lifecycle);
        requests
    }

    fn next_advance(&self) -> (Option<BorrowedFd<'_>>, Option<Duration>) {
        self.lifecycle.next_advance()
    }

    fn finish(&mut self) {
        self.lifecycle.finish();
        self.relay.note_hooks(&self.lifecycle);
    }
}

/// Completes an attempt whose init has not finished. Only if init was killed is it known how the command has ended: the
/// kernel has then killed that too.
fn settle(attempt: &mut Attempt, events: impl Iterator<Item = Value>) {
    let mut out_of_memory = false;
    for event in events {
        out_of_memory |= event["Action"] == "oom";
        if event["Action"] != "die" && event["Action"] != "died" {
            continue;
        }
        // If the command had ended by itself, some of its output may be missing.
        let had_ended = attempt.exit.is_some_and(|exit| exit != Exit::by_signal(Signal::KILL));
        // Some releases of Podman say `died`, and have the second key.
        let was_killed =
            ["exitCode", "containerExitCode"].iter().any(|key| event["Actor"]["Attributes"][key] == KILLED);
        if was_killed && !had_ended {
            attempt.exit = Some(Exit::by_signal(Signal::KILL));
            attempt.out_of_memory |= out_of_memory;
            return;
        }
        break;
    }
    attempt.disruption = Some(Disruption::Lost);
}

#[test]
fn only_a_killed_init_tells_how_the_command_has_ended() {
    let die = |code: &str| serde_json::json!({ "Action": "die", "Actor": { "Attributes": { "exitCode": code } } });
    let settled = |exit, events: &[Value]| {
        let mut attempt = Attempt { exit, ..Attempt::default() };
        settle(&mut attempt, events.iter().cloned());
        (attempt.disruption, attempt.out_of_memory)
    };
    assert_eq!(settled(None, &[serde_json::json!({ "Action": "oom" }), die("137")]), (None, true));
    for (exit, events) in [(None, vec![]), (None, vec![die("0")]), (Some(Exit::with_code(0)), vec![die("137")])] {
        assert_eq!(settled(exit, &events), (Some(Disruption::Lost), false));
    }
}
