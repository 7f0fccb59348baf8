//! A workload's state in a few words, as `ps` and `top` show it.

use std::time::Duration;

use super::lease::STEADY;
use super::monitoring::{Monitoring, WAS_UNHEALTHY};
use super::record::{Attempt, Exit, Health, Kind, Outcome, Record};
use super::signal::Signal;
use super::time::{Timestamp, format_duration};

/// How long a service that has died is still listed, once nothing that ran beside it is live.
pub(crate) const JUST_DIED: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, PartialEq)]
pub struct Status {
    pub text: String,
    pub level: Level,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Level {
    Plain,
    Good,
    Doubt,
    Bad,
}

impl Status {
    pub fn new(text: impl Into<String>, level: Level) -> Self {
        Self { text: text.into(), level }
    }

    /// For a workload that has not ended. `failed_command` is how a service's command has failed, if it has.
    pub(crate) fn of_live(
        record: &Record,
        is_ready: bool,
        failed_command: Option<Exit>,
        monitoring: &Monitoring,
        now: Timestamp,
    ) -> Self {
        if record.outcome != Outcome::Running {
            return Self::new(record.outcome.to_string(), Level::Doubt);
        }
        if let Some(slot) = record.slot.as_ref().filter(|slot| slot.waited_seconds.is_none()) {
            return Self::new(format!("waits for slot {}", slot.name), Level::Plain);
        }
        if record.kind != Kind::Service {
            return Self::new("running", Level::Plain);
        }
        let mut status = of_service(record, is_ready, failed_command, monitoring, now);
        if monitoring.unwatched.is_some() {
            status.add_doubt("not watched");
        }
        status
    }

    /// For a service that [`has_died`].
    pub(crate) fn of_dead(record: &Record, now: Timestamp) -> Self {
        let (what, level) = match record.outcome {
            Outcome::Succeeded => ("ended".into(), Level::Doubt),
            Outcome::Unknown => ("lost".into(), Level::Doubt),
            Outcome::Interrupted => ("killed".into(), Level::Bad),
            outcome => (outcome.to_string().replace('_', " "), Level::Bad),
        };
        let exit = record.exit.map(|exit| format!(" ({exit})")).unwrap_or_default();
        let age = Duration::from_secs(now.since(record.ended.unwrap_or(now)).as_secs().max(1));
        Self::new(format!("{what}{exit} {} ago", format_duration(age)), level)
    }

    /// Adds something that does not keep the service from answering.
    pub(crate) fn add_doubt(&mut self, words: &str) {
        self.text = format!("{}, {words}", self.text);
        if self.level != Level::Bad {
            self.level = Level::Doubt;
        }
    }
}

fn of_service(
    record: &Record,
    is_ready: bool,
    failed_command: Option<Exit>,
    monitoring: &Monitoring,
    now: Timestamp,
) -> Status {
    let last_ended = record.attempts.iter().rfind(|attempt| attempt.exit.is_some() || was_unhealthy(attempt));
    let last_exit = last_ended.and_then(|attempt| attempt.exit);
    let how = match last_exit {
        _ if last_ended.is_some_and(was_unhealthy) => "unhealthy".into(),
        Some(exit) => exit.to_string(),
        None => "no exit".into(),
    };
    if monitoring.awaits_edit {
        let has_failed = last_exit.is_none_or(|exit| exit.status() != 0);
        let (what, level) = if has_failed { ("failed", Level::Bad) } else { ("ended", Level::Doubt) };
        return Status::new(format!("{what} ({how}), waits for an edit"), level);
    }
    let lease = record.lease.clone().unwrap_or_default();
    match (lease.health, failed_command) {
        (Some(Health::NotListening), _) if is_ready => return Status::new("not listening", Level::Bad),
        (Some(Health::Unhealthy), _) if is_ready => return Status::new("unhealthy", Level::Bad),
        (_, Some(exit)) if is_ready && lease.url.is_none() => {
            return Status::new(format!("command failed ({exit})"), Level::Bad);
        }
        _ => {}
    }
    // The keeper does not wake to clear its count, so a generation that has lasted is told by its age.
    let has_lasted = is_ready && record.attempts.last().is_some_and(|attempt| now.since(attempt.started) >= STEADY);
    let ready = if lease.health == Some(Health::Healthy) { "healthy" } else { "ready" };
    match (if has_lasted { 0 } else { monitoring.crashes }, is_ready) {
        (0, true) => Status::new(ready, Level::Good),
        (0, false) if !record.attempts.last().is_some_and(was_unhealthy) => Status::new("not ready", Level::Doubt),
        (1, true) => Status::new(format!("{ready}, restarted ({how})"), Level::Doubt),
        (0 | 1, false) => Status::new(format!("restarting ({how})"), Level::Doubt),
        (crashes, _) => Status::new(format!("crash loop ({crashes} times, {how})"), Level::Bad),
    }
}

/// Whether a service has failed soon after several starts in a row, and its latest generation has not lasted yet.
pub(crate) fn keeps_failing(record: &Record, monitoring: &Monitoring, now: Timestamp) -> bool {
    let [.., before, latest] = &record.attempts[..] else { return false };
    let has_failed = was_unhealthy(before) || before.exit.is_none_or(|exit| exit.status() != 0);
    monitoring.crashes >= 2 && has_failed && latest.ended.unwrap_or(now).since(latest.started) < STEADY
}

fn was_unhealthy(attempt: &Attempt) -> bool {
    attempt.reason.as_ref().is_some_and(|why| why.starts_with(WAS_UNHEALTHY))
}

/// Whether this is the record of a service that ran, and has ended without anybody asking for that.
pub(crate) fn has_died(record: &Record) -> bool {
    let is_unasked = match record.outcome {
        Outcome::Stopped | Outcome::Expired | Outcome::NotStarted | Outcome::Running => false,
        Outcome::Interrupted => record.tenure_exit == Some(Exit::by_signal(Signal::KILL).status()),
        Outcome::Succeeded | Outcome::Failed | Outcome::TimedOut | Outcome::OutOfMemory | Outcome::Unknown => true,
    };
    record.kind == Kind::Service && is_unasked
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Lease;

    /// The state of a service whose first generation exited 3, and whose second started `age` seconds ago.
    fn text(is_ready: bool, health: Option<Health>, crashes: u32, age: u64) -> String {
        let mut record = Record { kind: Kind::Service, ..Record::sample("web", Outcome::Running) };
        let first = Attempt { exit: Some(Exit::with_code(3)), ..Attempt::starting(record.started) };
        record.attempts = vec![first, Attempt::starting(record.started)];
        record.lease = Some(Lease { health, ..Lease::default() });
        let now = record.started.plus(Duration::from_secs(age));
        Status::of_live(&record, is_ready, None, &Monitoring { crashes, ..Monitoring::default() }, now).text
    }

    #[test]
    fn a_crash_loop_is_over_once_a_generation_has_been_ready_and_lasted() {
        assert_eq!(text(true, None, 4, 59), "crash loop (4 times, exit 3)");
        assert_eq!(text(false, None, 4, 60), "crash loop (4 times, exit 3)");
        assert_eq!(text(true, None, 4, 60), "ready");
        assert_eq!(text(true, Some(Health::Healthy), 1, 5), "healthy, restarted (exit 3)");
    }

    #[test]
    fn what_is_wrong_now_comes_before_earlier_crashes() {
        assert_eq!(text(true, Some(Health::Unhealthy), 4, 5), "unhealthy");
        assert_eq!(text(true, Some(Health::NotListening), 0, 5), "not listening");
        assert_eq!(text(false, Some(Health::Unhealthy), 1, 5), "restarting (exit 3)");
    }
}
