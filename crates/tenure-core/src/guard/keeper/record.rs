//! The record while it is being made, and every place that it is written to.

use std::path::Path;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{clock, debug, fd};

use super::leftovers::Listening;
use super::notice;
use super::tree::Tree;
use crate::backend::leftovers::recordable;
use crate::guard::attachments::Attachments;
use crate::guard::{panic, stop};
use crate::model::error::{Cannot, Error, Result};
use crate::model::place::Place;
use crate::model::record::{Cleanup, CleanupState, Containment, Exit, Kind, Outcome, Record};
use crate::model::sandbox;
use crate::model::shorten;
use crate::model::time::Timestamp;
use crate::model::trace::{self, Trace};
use crate::model::verdict::{Refusal, Verdict};
use crate::plan::Plan;
use crate::stderr::say;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::ANSWER_TIMEOUT;
use crate::store::state::WorkloadState;
use crate::workspace::place;

pub(in crate::guard) struct Recorder {
    pub state: WorkloadState,
    pub attachments: Attachments,
    is_quiet: bool,
    has_reported: bool,
    began: Duration,
}

/// A task's name may be used in several worktrees, and a pass in one says nothing of another.
fn place_of(plan: &Plan, cwd: Option<&Path>) -> Option<Place> {
    if plan.place.is_some() || plan.spec.name.is_none() || plan.spec.kind() == Kind::Service {
        return plan.place.clone();
    }
    cwd.map(place::around)
}

fn first_state(plan: &Plan, attachments: &Attachments) -> Live {
    let (spec, cwd) = (&plan.spec, std::env::current_dir().ok());
    let words = plan
        .recorded_command
        .as_ref()
        .unwrap_or(&spec.command)
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let traceparent = plan.environment.get(trace::VARIABLE).unwrap_or_default();
    let mut record = Record {
        parent: plan.enclosing.first().map(|outer| outer.record.id.clone()),
        kind: spec.kind(),
        name: spec.name.clone(),
        labels: spec.labels.clone(),
        command: recordable(words, spec.omit_arguments),
        arguments_omitted: spec.omit_arguments,
        place: place_of(plan, cwd.as_deref()),
        cwd: cwd.map(|cwd| cwd.to_string_lossy().into_owned()),
        outcome: Outcome::Running,
        attribution: attachments.bindings.iter().map(|binding| binding.unconcluded()).collect(),
        containment: Containment {
            slice: plan.enclosing.first().and_then(|outer| outer.record.containment.slice.clone()),
            ..Containment::default()
        },
        open_files_limit: fd::open_files_limit(),
        trace: Trace::join(&traceparent.to_string_lossy(), &plan.id),
        ..Record::blank(plan.id.clone(), plan.session.clone(), Timestamp::now())
    };
    plan.note_network(&mut record.containment);
    Live {
        network: plan.network.as_ref().map(|membership| membership.network.clone()),
        enclosing: plan.enclosing.iter().map(|outer| outer.record.id.clone()).collect(),
        owns_session: plan.owns_session,
        in_foreground: spec.is_foreground_service(),
        grace: spec.grace,
        // Only a service's command is ever compared, and a digest would give a weak secret away.
        command_digest: if spec.kind() == Kind::Service { spec.command_digest() } else { 0 },
        origin: plan.origin.clone().map(Box::new),
        ..Live::new(record)
    }
}

impl Recorder {
    pub fn new(plan: &Plan, store: Result<Store>, attachments: Attachments) -> Self {
        let is_quiet = plan.spec.quiet;
        let state = WorkloadState::new(first_state(plan, &attachments), store, is_quiet);
        if let Some(file) = &attachments.record_file {
            file.clear();
        }
        Self { state, attachments, is_quiet, has_reported: false, began: clock::awake() }
    }

    /// Sends the record to the process that launched front or asked for events, if there is one. It may have gone.
    pub fn report(&mut self) {
        let record = &self.state.live.record;
        if let Some(events) = &self.attachments.events
            && (!self.has_reported || record.ended.is_some())
        {
            events.tell(record);
        }
        self.has_reported = true;
        if let Some(pipe) = &self.attachments.report {
            let mut line = shorten::json_within(&self.state.live.record, shorten::STORED);
            line.push(b'\n');
            fd::write_to_pipe(pipe, &line).log_failure();
        }
    }

    /// A task's launcher hears of it once before its end: when it has started, or has to wait for its slot.
    pub fn report_once(&mut self) {
        if !self.has_reported {
            self.report();
        }
    }

    /// A service's launcher gets the record as soon as the service is ready, and is then free to go.
    pub fn report_and_detach(&mut self) {
        self.report();
        (self.attachments.report, self.attachments.control) = (None, None);
    }

    /// Ends the rest of the session, if this workload owns it. Returns `false` if any of that may be left.
    pub fn end_session(&self, within: Option<Duration>, tree: &mut Tree<'_>) -> bool {
        let owner = &self.state.live;
        let (Some(store), true) = (self.state.published_in(), owner.owns_session) else { return true };
        // If this workload's own state is gone, so may be that of the services that it is to end.
        let state_was_intact = matches!(store.entry(&owner.record.id), Ok(Some(_)));
        if !state_was_intact {
            self.state.warn("the state folder has lost this session's workloads, so its services may still be running");
        }
        let began = clock::awake();
        let ended = stop::end_owned_session(store, owner, within);
        if ended.is_err() && clock::awake() < began + ANSWER_TIMEOUT {
            // Nobody will come back for these leases. The first try's records are lost, so this one proves nothing.
            stop::end_owned_session(store, owner, within).log_failure();
        }
        let lost_leases_are_gone = tree.reap_ended_leases();
        if !lost_leases_are_gone && state_was_intact {
            self.state.warn("a service of this session has lost its state, and may still be running");
        }
        let all_are_clean = ended.inspect_err(|error| self.state.warn(error)).unwrap_or(false);
        state_was_intact && lost_leases_are_gone && all_are_clean
    }

    /// Records that the command never ran.
    pub fn refuse(&mut self, refusal: Refusal) -> Exit {
        self.conclude(refusal.into(), Cleanup { state: CleanupState::Clean, ..Cleanup::default() }, None)
    }

    /// Writes the final record everywhere, and returns how Tenure is to exit.
    pub fn conclude(&mut self, verdict: Verdict, cleanup: Cleanup, listening: Option<&Listening>) -> Exit {
        // The port is let go before anyone hears of the end, so that the next start of this name finds it free.
        (self.attachments.port_claim, self.attachments.port) = (None, None);
        let has_launcher = self.attachments.report.is_some();
        let Verdict { mut outcome, mut exit, mut reason } = verdict;
        // A client stops a background call by sending TERM to each of its processes.
        if outcome == Outcome::Interrupted
            && sandbox::is_by_term(exit)
            && self.state.live.call_sandbox().is_some()
            && self.state.live.was_in_order()
        {
            (outcome, reason) = (Outcome::Stopped, Some("it was sent TERM, as when its call is stopped".into()));
        }
        let record = &mut self.state.live.record;
        if outcome == Outcome::NotStarted && !record.attempts.is_empty() {
            // Only a later attempt was refused. The command has run, and may have had its effects.
            outcome = Outcome::Failed;
            if !has_launcher && let Some(reason) = &reason {
                say(reason);
            }
        }
        if outcome != Outcome::Succeeded
            && let Ok(store) = &self.state.store
        {
            panic::add_to_reason(store, &record.id, &mut reason);
        }
        debug!("records workload {} as {outcome}, with cleanup {}", record.id, cleanup.state);
        (record.outcome, record.reason, record.tenure_exit) = (outcome, reason, Some(exit.status()));
        (record.ended, record.cleanup) = (Some(Timestamp::now()), Some(cleanup));
        record.exit = record.attempts.last().and_then(|attempt| attempt.exit);
        record.usage.wall_seconds = Some((clock::awake() - self.began).as_micros() as u64 as f64 / 1e6);

        // The caller's file comes first, so that the journal can tell of its failure.
        let file_error = self.attachments.record_file.as_ref().and_then(|file| file.write(record).err());
        if let Some(error) = &file_error {
            exit = Exit::with_code(error.exit_code().into());
            (record.tenure_exit, record.reason) = (Some(exit.status()), Some(error.to_string()));
        }
        let journal_error = self.enter_in_journal().err();
        // With no record of what may be left, the state file must stay for a sweep.
        if let Some(file) = &self.state.file
            && (journal_error.is_none() || self.state.live.record.is_clean())
        {
            file.remove();
        }
        self.report();

        // The messages come last, because a write to stderr can block. The library leaves them to the record.
        if !(has_launcher && crate::host::is_library()) {
            for line in notice::lines(&self.state.live.record, listening, self.is_quiet, has_launcher) {
                say(line);
            }
        }
        if let Some(error) = file_error {
            say(error);
        }
        // A run without a state file has been told at its start that it keeps no history.
        if let (Some(error), Some(_)) = (journal_error, &self.state.file) {
            self.state.warn(error);
        }
        exit
    }

    fn enter_in_journal(&self) -> Result<()> {
        let store = self.state.store.as_ref().map_err(Error::clone)?;
        store.append_or_note_loss(&self.state.live.record).cannot("add this run to the history")
    }
}
