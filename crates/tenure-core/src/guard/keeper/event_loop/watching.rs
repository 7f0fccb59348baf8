//! The part of the loop that restarts a service when its sources change. The source watcher tells it what they are now.

use std::time::Duration;

use tenure_sys::clock;
use tenure_sys::fd::{AsFd, BorrowedFd};

use super::Keeper;
use crate::guard::keeper::machine::{Event, Phase};
use crate::guard::source_watcher::{Report, SourceWatcher};
use crate::model::error::Result;
use crate::model::fresh::{Change, Files};
use crate::model::monitoring::RepeatedChange;
use crate::model::record::Record;
use crate::model::text::{clip, printable, shell_line};
use crate::model::time::format_duration;
use crate::model::verdict::Cause;
use crate::net::binding;
use crate::workspace::sources::Scan;

/// How often the keeper looks whether the runs that it waits for have ended.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// The same, once they have outlasted the service's ready timeout.
const LOOK_EVERY_WHEN_LATE: Duration = Duration::from_secs(1);
/// A change that comes this soon after a generation's start or readiness may be that generation's own doing.
const JUST_STARTED: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Watch {
    watcher: Option<SourceWatcher>,
    /// The attempt for which a watcher was last started. One that fails is replaced only with the next generation.
    tried_for: u32,
    /// The generation waits at its gate until the watcher is in place, so that no change falls between the two.
    is_awaited: bool,
    /// What the watcher has last seen, unless that has been dealt with.
    latest: Option<Scan>,
    delay: Option<Delay>,
    repeated: RepeatedChange,
    /// When the current generation was started, or became ready.
    pub started_at: Duration,
    pub next_look: Option<Duration>,
}

/// A restart that is due, and has not begun.
struct Delay {
    since: Duration,
    not_before: Duration,
    /// The latest line about it in the log.
    told: String,
}

impl Watch {
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.as_ref().map(AsFd::as_fd)
    }
}

impl Keeper<'_> {
    /// Comes before a generation's sources are noted. Returns whether that must wait for a new watcher.
    pub(super) fn prepare_watch(&mut self) -> bool {
        let (Some(watch), Some(store)) = (&mut self.watch, &self.tree.store) else { return false };
        // The generation will start from files that are at least as new as all that has been reported.
        (watch.latest, watch.delay, watch.next_look, watch.started_at) = (None, None, None, clock::awake());
        if watch.watcher.is_some() || watch.tried_for == self.machine.attempt() {
            return false;
        }
        watch.tried_for = self.machine.attempt();
        match SourceWatcher::start(store, &self.recorder.state.live) {
            Ok(watcher) => {
                let pid = watcher.pid;
                (watch.watcher, watch.is_awaited) = (Some(watcher), true);
                self.tree.helpers.push(pid);
                self.publish_helper(pid);
                true
            }
            Err(error) => {
                self.stop_watching(format!("the process for that can't be started: {error}"));
                false
            }
        }
    }

    /// For when the watcher has written or gone.
    pub(super) fn take_watcher_reports(&mut self) {
        let Some(watcher) = self.watch.as_mut().and_then(|watch| watch.watcher.as_mut()) else { return };
        let reports =
            watcher.receive().unwrap_or_else(|| vec![Report::GivesUp("the process for that was killed".into())]);
        if reports.is_empty() {
            return;
        }
        for report in reports {
            match report {
                Report::Watching => {
                    self.recorder.state.live.monitoring.unwatched = None;
                    self.feed(Event::Watched(true));
                }
                Report::Scanned(scan) => {
                    if let Some(watch) = &mut self.watch {
                        (watch.latest, watch.next_look) = (Some(scan), None);
                    }
                }
                Report::Note(text) => self.note(&printable(&text)),
                Report::GivesUp(why) => self.stop_watching(why),
            }
        }
        let was_awaited = self.watch.as_mut().is_some_and(|watch| std::mem::take(&mut watch.is_awaited));
        if was_awaited && self.machine.phase() == Phase::Starting {
            self.prepare();
        }
    }

    /// The service runs on.
    fn stop_watching(&mut self, why: String) {
        if let Some(watcher) = self.watch.as_mut().and_then(|watch| watch.watcher.take()) {
            self.end_published_helper(watcher.pid);
        }
        self.note(&format!("its sources are not watched: {}", printable(&why)));
        self.recorder.state.live.monitoring.unwatched = Some(why);
        self.recorder.state.save();
        self.feed(Event::Watched(false));
    }

    /// A change that can't be acted on now is kept for a later turn, or until the next generation starts from it.
    pub(super) fn restart_if_sources_changed(&mut self) {
        let (Some(watch), now) = (&mut self.watch, clock::awake()) else { return };
        if watch.next_look.is_some_and(|at| now < at) {
            return;
        }
        watch.next_look = None;
        let (live, is_running) = (&self.recorder.state.live, self.machine.is_running());
        if !is_running && !self.machine.is_pausing() {
            return;
        }
        let Some(scan) = &watch.latest else { return };
        // Sources that could not be listed at the start count as changed.
        let started_from = live.snapshot.as_ref().and_then(|snapshot| snapshot.sources.as_ref());
        let Some(files) = started_from.map_or(Some(Files::default()), |digest| scan.changes_since(digest)) else {
            (watch.latest, watch.delay) = (None, None);
            return;
        };
        let change = printable(&Change::Sources(files.clone()).to_string()).into_owned();
        let is_early = now < watch.started_at + JUST_STARTED || (is_running && !live.ready);
        let delay = watch.delay.get_or_insert_with(|| Delay {
            since: now,
            not_before: now + watch.repeated.pause(files, is_early),
            told: String::new(),
        });
        let (since, not_before) = (delay.since, delay.not_before);
        if now < not_before {
            let fix = "If the service writes that itself, take it out of `sources` with a glob that starts with '!'";
            return self
                .delay_restart(not_before, format!("{change} at each start, so restarts are slowed down. {fix}"));
        }
        match self.first_bound_run() {
            Ok(Some(run)) => self.wait_for_run(&run, &change, now - since),
            Err(error) => {
                let why =
                    format!("{change}; the restart waits, since a run against it could not be ruled out: {error}");
                self.delay_restart(now + LOOK_EVERY_WHEN_LATE, why);
            }
            Ok(None) => {
                self.note(&format!("restarting: {change}"));
                if is_running {
                    self.record_why_ended(change);
                }
                self.feed(Event::Abort(Cause::Restart));
            }
        }
    }

    /// A `with` that a restart would fail.
    fn first_bound_run(&self) -> Result<Option<Record>> {
        match &self.tree.store {
            Some(store) if self.machine.is_running() => {
                Ok(binding::runs_bound_to(store, &self.recorder.state.live)?.into_iter().next())
            }
            _ => Ok(None),
        }
    }

    /// The run is never failed, and there is no caller to give up to. So past the ready timeout the keeper says that the
    /// service stays stale, and looks less often.
    fn wait_for_run(&mut self, run: &Record, change: &str, waited: Duration) {
        let whom = format!("{} (`{}`)", run.title(), printable(&clip(&shell_line(&run.command), 60)));
        let name = self.recorder.state.live.record.title();
        let (pause, line) = match self.service_spec().and_then(|spec| spec.ready_timeout) {
            Some(limit) if waited >= limit => (
                LOOK_EVERY_WHEN_LATE,
                format!(
                    "{whom} is still running against it after {}, so it stays stale until that ends, or until \
                     `tenure restart {name}`",
                    format_duration(limit)
                ),
            ),
            _ => (LOOK_EVERY, format!("{change}; the restart waits for {whom}, which is running against it")),
        };
        self.delay_restart(clock::awake() + pause, line);
    }

    fn delay_restart(&mut self, until: Duration, why: String) {
        let Some(watch) = &mut self.watch else { return };
        watch.next_look = Some(until);
        if let Some(delay) = watch.delay.as_mut().filter(|delay| delay.told != why) {
            delay.told.clone_from(&why);
            self.note(&why);
        }
    }
}
