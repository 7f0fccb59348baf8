//! The record while it is being made, and every place that it is written to.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use tenure_sys::{clock, fd};

use super::notice::{self, Listening, say};
use super::tree::Tree;
use super::{Attachments, Plan, closing};
use crate::backend::Container;
#[cfg(unix)]
use crate::backend::subreaper::Subreaper;
use crate::model::caps::Cap;
use crate::model::error::{Cannot, Error, Result};
use crate::model::place::Place;
use crate::model::record::{Attempt, Backend, Cleanup, CleanupState, Containment, Exit, Kind, Outcome, Record};
use crate::model::shorten;
use crate::model::time::Timestamp;
use crate::model::trace::{self, Trace};
use crate::model::verdict::{Refusal, Verdict};
use crate::store::Store;
use crate::store::live::{Live, LiveFile};
use crate::store::mailbox::PROMPTLY;
use crate::workspace::place;

/// A service that restarts for weeks lists only its latest starts.
const MAX_ATTEMPTS_LISTED: usize = 100;

pub(super) struct Ledger<'a> {
    plan: &'a Plan,
    store: Result<Store>,
    pub live: Live,
    pub file: Option<LiveFile>,
    pub attachments: Attachments,
    began: Duration,
}

/// The command as it may be recorded.
pub(super) fn recordable(mut words: Vec<String>, omit_arguments: bool) -> Vec<String> {
    if omit_arguments {
        words.truncate(1);
    }
    words
}

/// A task's name may be used in several worktrees, and a pass in one says nothing of another.
fn place_of(plan: &Plan, cwd: Option<&Path>) -> Option<Place> {
    if plan.place.is_some() || plan.spec.name.is_none() || plan.spec.kind() == Kind::Service {
        return plan.place.clone();
    }
    cwd.map(place::around)
}

impl<'a> Ledger<'a> {
    pub fn new(plan: &'a Plan, store: Result<Store>, attachments: Attachments) -> Self {
        let (spec, cwd) = (&plan.spec, std::env::current_dir().ok());
        let record = Record {
            parent: plan.enclosing.first().map(|outer| outer.record.id.clone()),
            kind: spec.kind(),
            name: spec.name.clone(),
            labels: spec.labels.clone(),
            command: recordable(
                spec.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
                spec.omit_arguments,
            ),
            arguments_omitted: spec.omit_arguments,
            place: place_of(plan, cwd.as_deref()),
            cwd: cwd.map(|cwd| cwd.to_string_lossy().into_owned()),
            outcome: Outcome::Running,
            attribution: attachments.bindings.iter().map(|binding| binding.attribution.clone()).collect(),
            containment: Containment {
                slice: plan.enclosing.first().and_then(|outer| outer.record.containment.slice.clone()),
                ..Containment::default()
            },
            open_files_limit: fd::open_files_limit(),
            trace: std::env::var(trace::VARIABLE).ok().and_then(|parent| Trace::join(&parent, &plan.id)),
            ..Record::blank(plan.id.clone(), plan.session.clone(), Timestamp::now())
        };
        let live = Live {
            enclosing: plan.enclosing.iter().map(|outer| outer.record.id.clone()).collect(),
            owns_session: plan.owns_session,
            grace: spec.grace,
            // Only a service's command is ever compared, and a digest gives a weak secret away.
            command_digest: if spec.kind() == Kind::Service { spec.command_digest() } else { 0 },
            origin: plan.origin.clone().map(Box::new),
            ..Live::new(record)
        };
        if let Some(file) = &attachments.record_file {
            file.clear();
        }
        Self { plan, store, live, file: None, attachments, began: clock::awake() }
    }

    pub fn store(&self) -> Option<&Store> {
        self.store.as_ref().ok()
    }

    /// A task runs even if this fails. A service that nobody could find or stop does not.
    pub fn publish(&mut self) -> Result<()> {
        let published = self.store.clone().and_then(|store| {
            LiveFile::publish(&store, &self.live).cannot(format_args!("write to {}", store.home().display()))
        });
        match published {
            Ok(file) => self.file = Some(file),
            Err(error) if self.plan.spec.kind() == Kind::Service => return Err(error),
            Err(error) => self.warn(format_args!("this run keeps no history: {error}")),
        }
        Ok(())
    }

    fn warn(&self, text: impl std::fmt::Display) {
        if !self.plan.spec.quiet {
            say(text);
        }
    }

    pub fn save(&mut self) {
        // The state before stays readable, and the final record does not depend on this.
        let _ = self.try_save();
    }

    pub fn try_save(&mut self) -> std::io::Result<()> {
        self.file.as_mut().map_or(Ok(()), |file| file.update(&self.live))
    }

    /// Notes that the slice and the caps were not to be had, and returns the container that needs nothing.
    #[cfg(unix)]
    pub fn go_without_placement(&mut self) -> Box<dyn Container> {
        let unenforced = self.plan.spec.limits.caps().map(Cap::name).chain(["slice"]).map(String::from).collect();
        self.live.cgroup = None;
        self.live.record.containment =
            Containment { backend: Backend::Subreaper, unenforced, ..Containment::default() };
        Box::new(Subreaper)
    }

    pub fn begin_attempt(&mut self) {
        let record = &mut self.live.record;
        if record.attempts.len() >= MAX_ATTEMPTS_LISTED {
            record.attempts.remove(0);
            record.shortened = true;
        }
        record.attempts.push(Attempt { started: Timestamp::now(), ended: None, exit: None });
    }

    pub fn end_attempt(&mut self, exit: Exit) {
        if let Some(attempt) = self.live.record.attempts.last_mut() {
            (attempt.ended, attempt.exit) = (Some(Timestamp::now()), Some(exit));
        }
        self.live.leader = None;
    }

    /// Sends the record to a caller that launched this front. It may have gone.
    pub fn report(&self) {
        if let Some(mut pipe) = self.attachments.report.as_ref() {
            let _ = pipe.write_all(&[&shorten::json_within(&self.live.record, shorten::STORED)[..], b"\n"].concat());
        }
    }

    /// A task's caller hears of it once before its end: when it has started, or has to wait for its slot.
    pub fn report_once(&mut self) {
        if !std::mem::replace(&mut self.attachments.has_reported, true) {
            self.report();
        }
    }

    /// A service's caller gets its record as soon as it is ready.
    pub fn report_and_detach(&mut self) {
        self.report();
        (self.attachments.report, self.attachments.control) = (None, None);
    }

    /// Takes over what a killed keeper had written. If that was all of it, returns how it ended.
    pub fn catch_up(&mut self) -> Option<Exit> {
        let store = self.store.as_ref().ok()?;
        if let Ok(Some(record)) = store.find_record(&self.plan.id) {
            self.file.iter().for_each(LiveFile::remove);
            let by_signal = record.exit.filter(|exit| Some(exit.status()) == record.tenure_exit);
            let exit = by_signal.unwrap_or(Exit::with_code(record.tenure_exit.unwrap_or(2)));
            self.live.record = record;
            self.report();
            return Some(exit);
        }
        if let Some(entry) = store.entry(&self.plan.id).ok().flatten().filter(|entry| !entry.damaged) {
            self.live = entry.live;
        }
        None
    }

    /// Ends the rest of the session if this workload owns it. `false` if any of it may be left.
    pub fn end_session(&self, within: Option<Duration>, tree: &mut Tree<'_>) -> bool {
        let Some(store) = self.store().filter(|_| self.plan.owns_session && self.file.is_some()) else { return true };
        // If this workload's own state is gone, so may be that of the services that it is to end.
        let state_was_intact = matches!(store.entry(&self.plan.id), Ok(Some(_)));
        if !state_was_intact {
            self.warn("the state folder has lost this session's workloads, so its services may still be running");
        }
        let began = clock::awake();
        let ended = closing::end_owned_session(store, &self.live, within);
        if ended.is_err() && clock::awake() < began + PROMPTLY {
            // Nobody will come back for these leases. The first try's records are lost, so this proves nothing.
            let _ = closing::end_owned_session(store, &self.live, within);
        }
        let lost_leases_are_gone = tree.reap_ended_leases();
        if !lost_leases_are_gone && state_was_intact {
            self.warn("a service of this session has lost its state, and may still be running");
        }
        let all_are_clean = ended.inspect_err(|error| self.warn(error)).unwrap_or(false);
        state_was_intact && lost_leases_are_gone && all_are_clean
    }

    /// Records that the command never ran.
    pub fn refuse(&mut self, refusal: Refusal) -> Exit {
        self.conclude(refusal.into(), Cleanup { state: CleanupState::Clean, ..Cleanup::default() }, &[])
    }

    /// Writes the final record everywhere, and returns how Tenure is to exit.
    pub fn conclude(&mut self, verdict: Verdict, cleanup: Cleanup, listening: &[Listening]) -> Exit {
        // Before anyone hears of the end, so that the next start of this name finds its port free.
        self.attachments.port = None;
        let Verdict { mut outcome, mut exit, reason } = verdict;
        let record = &mut self.live.record;
        if outcome == Outcome::NotStarted && !record.attempts.is_empty() {
            // Only a later attempt was refused. The command has run, and may have had its effects.
            outcome = Outcome::Failed;
            reason.iter().filter(|_| self.attachments.report.is_none()).for_each(say);
        }
        (record.outcome, record.reason, record.tenure_exit) = (outcome, reason, Some(exit.status()));
        (record.ended, record.cleanup) = (Some(Timestamp::now()), Some(cleanup));
        record.exit = record.attempts.last().and_then(|attempt| attempt.exit);
        record.usage.wall_seconds = Some((clock::awake() - self.began).as_micros() as u64 as f64 / 1e6);

        // The caller's file comes first, so that the journal can tell of its failure.
        let unwritten = self.attachments.record_file.as_ref().and_then(|file| file.write(record).err());
        if let Some(error) = &unwritten {
            exit = Exit::with_code(error.exit_code().into());
            (record.tenure_exit, record.reason) = (Some(exit.status()), Some(error.to_string()));
        }
        let unkept = self.enter_in_journal().err().filter(|_| self.file.is_some());
        // With no record of what may be left, the file must stay for a sweep.
        if unkept.is_none() || self.live.record.is_clean() {
            self.file.iter().for_each(LiveFile::remove);
        }
        self.report();

        // Last, because a write to stderr can block. A launching caller has the record instead.
        let told = self.attachments.report.is_some();
        notice::lines(&self.live.record, listening, self.plan.spec.quiet, told).iter().for_each(say);
        unwritten.iter().for_each(say);
        unkept.iter().for_each(|error| self.warn(error));
        exit
    }

    fn enter_in_journal(&self) -> Result<()> {
        let store = self.store.as_ref().map_err(Error::clone)?;
        store.append_or_note_loss(&self.live.record).cannot("add this run to the history")
    }
}
