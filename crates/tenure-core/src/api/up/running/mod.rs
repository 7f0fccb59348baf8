//! The loop of `up`: start all whose needs are met, and wait for any of them.

mod finish;
mod steps;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tenure_sys::clock;
use tenure_sys::fd::{self, AsFd};
use tenure_sys::interrupts::Interrupts;
use tenure_sys::log::LogFailure;

use super::pending::Pending;
use super::step_status::Progress;
use super::unit::{self, Addresses, Draft, Unit, Work};
use super::update::Updater;
use super::{Event, Failure, Request, UpResult};
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::api::fresh::Inputs;
use crate::api::references;
use crate::api::serve::{PROGRESS_INTERVAL, Served};
use crate::model::error::{Cannot, Error, Result};
use crate::model::fresh::Demand;
use crate::model::names::{Id, Name};
use crate::model::record::{Outcome, Record};
use crate::plan::StartGroup;

struct Running<'a, 't> {
    caller: &'a Caller,
    project: &'a Project,
    request: &'a Request<'a>,
    selected: &'a [&'a Definition],
    interrupts: Interrupts,
    /// The entries whose turn has not come yet.
    waiting: Vec<Unit<'a>>,
    pending: Vec<(&'a Name, Pending<'a>)>,
    /// The entries that are up or done.
    reached: BTreeSet<Name>,
    progress: Progress,
    /// What each running step was started with.
    inputs: BTreeMap<&'a Name, Inputs>,
    /// The steps that this call has run to a success, and that are compared with the whole worktree.
    done: Vec<(Name, Inputs, Record)>,
    addresses: Addresses,
    /// For each service, an entry that was given its address.
    address_given_to: BTreeMap<&'a Name, &'a Name>,
    /// The services that this call has started, which a failure stops again.
    started: BTreeSet<Id>,
    failure: Option<Failure>,
    on_event: &'t mut dyn FnMut(Event<'_>),
}

pub(super) fn run<'a>(
    caller: &'a Caller,
    project: &'a Project,
    request: &'a Request<'a>,
    selected: &'a [&'a Definition],
    on_event: &mut dyn FnMut(Event<'_>),
) -> Result<UpResult> {
    let (waiting, addresses) = unit::prepare(caller, project, selected, request.verb)?;
    let is_missing = |unit: &&Unit<'_>| matches!(unit.work, Work::Service(_));
    let missing = waiting.iter().filter(is_missing).map(|unit| unit.definition.name.clone()).collect();
    let stale = steps::stale_services(caller, project, request, &waiting)?;
    let mut up = Running {
        caller,
        project,
        request,
        selected,
        interrupts: Interrupts::catch().cannot("watch for Ctrl-C")?,
        waiting,
        pending: Vec::new(),
        reached: BTreeSet::new(),
        progress: Progress { missing, stale, ..Progress::default() },
        inputs: BTreeMap::new(),
        done: Vec::new(),
        addresses,
        address_given_to: BTreeMap::new(),
        started: BTreeSet::new(),
        failure: None,
        on_event,
    };
    up.bring_all_up();
    Ok(up.finish())
}

impl<'a> Running<'a, '_> {
    fn bring_all_up(&mut self) {
        let began = clock::awake();
        let mut next_progress = began + PROGRESS_INTERVAL;
        self.start_all_that_can();
        while !self.pending.is_empty() {
            let pending = self.pending.iter().flat_map(|(_, entry)| entry.descriptors());
            let sources: Vec<_> = pending.chain([self.interrupts.as_fd()]).collect();
            // Every source is polled below, so it does not matter which one ended the wait.
            fd::wait_many(&sources, Some(PROGRESS_INTERVAL)).log_failure();
            self.take_interrupts();
            self.collect_finished();
            self.start_all_that_can();
            if clock::awake() >= next_progress {
                next_progress = clock::awake() + PROGRESS_INTERVAL;
                self.show_progress(clock::awake() - began);
            }
        }
    }

    fn take_interrupts(&mut self) {
        if let Some(signal) = self.interrupts.take() {
            self.fail(Failure::Interrupted(signal));
        }
    }

    fn start_all_that_can(&mut self) {
        let mut group = None;
        while let Some(index) =
            self.waiting.iter().position(|unit| unit.definition.needs.iter().all(|need| self.reached.contains(need)))
        {
            let unit = self.waiting.remove(index);
            // Anything but the plain start of a service may take time, or change files.
            if !matches!(unit.work, Work::Service(_)) || unit.definition.env.has_fifo() {
                group = None;
            }
            if let Err(error) = self.start(unit, &mut group) {
                self.fail(Failure::Error(error));
            }
        }
    }

    fn start(&mut self, Unit { definition, work }: Unit<'a>, group: &mut Option<StartGroup>) -> Result<()> {
        let entry = match work {
            Work::Live(served) => {
                let updated = self.update(definition, &served.record, self.request.demand_on(&definition.name))?;
                return self.record_result(&definition.name, updated.unwrap_or(*served));
            }
            Work::Service(start) => {
                let mut draft = self.draft(definition)?;
                let command = draft.complete(self.caller, self.project, &self.addresses)?;
                let group = group.get_or_insert_with(|| StartGroup::led_by(&draft.plan, &definition.name));
                draft.plan.start_group = Some(group.clone());
                Pending::Service(Box::new(start.with_plan(draft.plan).begin(command)?))
            }
            Work::Step => match self.start_step(definition)? {
                Some(step) => Pending::Step(Box::new(step)),
                None => return Ok(()),
            },
        };
        self.address_given_to.extend(definition.references().map(|service| (service, &definition.name)));
        self.pending.push((&definition.name, entry));
        Ok(())
    }

    fn draft(&mut self, definition: &'a Definition) -> Result<Draft<'a>> {
        if definition.env.has_fifo() {
            (self.on_event)(Event::Busy);
            let is_cancelled = &|| fd::is_ready(&self.interrupts, Duration::ZERO);
            definition.env.await_fifos(self.caller, &definition.wait(is_cancelled))?;
        }
        Draft::new(self.caller, self.project, definition)
    }

    /// Restarts a live service if it is stale. The loop waits meanwhile, and the pending entries go on by themselves.
    fn update(&mut self, definition: &Definition, service: &Record, demand: Demand) -> Result<Option<Served>> {
        (self.on_event)(Event::Busy);
        let is_cancelled = &|| fd::is_ready(&self.interrupts, Duration::ZERO);
        let updater = Updater { caller: self.caller, project: self.project, is_cancelled };
        let updated = updater.update(definition, service, demand, &self.addresses)?;
        if updated.is_some() {
            self.progress.restarted.insert(definition.name.clone());
        }
        Ok(updated)
    }

    fn collect_finished(&mut self) {
        let mut finished = Vec::new();
        for (name, entry) in std::mem::take(&mut self.pending) {
            match entry.try_finish() {
                Ok(result) => finished.push((name, result)),
                Err(entry) => self.pending.push((name, entry)),
            }
        }
        for (name, result) in finished {
            if let Err(error) = result.and_then(|served| self.record_result(name, served)) {
                self.fail(Failure::Error(error));
            }
        }
    }

    fn record_result(&mut self, name: &Name, served: Served) -> Result<()> {
        self.progress.records.insert(name.clone(), served.record.clone());
        let is_done_step = served.record.lease.is_none() && served.record.outcome == Outcome::Succeeded;
        if !served.is_up() && !is_done_step {
            self.fail(Failure::Start(Box::new(served)));
            return Ok(());
        }
        self.reached.insert(name.clone());
        self.note_if_step(name, &served.record)?;
        if self.progress.missing.contains(name) {
            self.started.insert(served.record.id.clone());
        }
        (self.on_event)(Event::Up(&served));
        self.update_address(name, &served.record)
    }

    /// Notes where a service has turned out to listen. Fails if another entry has been given another port for it.
    fn update_address(&mut self, name: &Name, service: &Record) -> Result<()> {
        let Some(actual) = references::of_record(self.caller.store()?, self.project, service) else { return Ok(()) };
        let Some(expected) = self.addresses.insert(name.clone(), actual.clone()) else { return Ok(()) };
        // What was given the old address of a restarted service is itself restarted afterwards.
        if expected == actual || self.progress.restarted.contains(name) {
            return Ok(());
        }
        let Some(other) = self.address_given_to.get(name) else { return Ok(()) };
        let moved =
            format!("{other} was told {} before {name} started, but it listens on {}", expected.shown, actual.shown);
        if expected.port != actual.port {
            return Err(Error::failed(format!(
                "{moved}: pass $PORT or {{port}} to it, or put it in {other}'s `needs`"
            )));
        }
        (self.on_event)(Event::Note(&moved));
        Ok(())
    }

    /// The first failure stays, unless an interrupt follows. Nothing more is started, and what is starting is asked
    /// to stop.
    fn fail(&mut self, failure: Failure) {
        if self.failure.is_none() || matches!(failure, Failure::Interrupted(_)) {
            self.failure = Some(failure);
        }
        self.waiting.clear();
        for (_, entry) in &self.pending {
            entry.launched().stop(true);
        }
    }

    fn show_progress(&mut self, waited: Duration) {
        let names: Vec<_> = self.pending.iter().map(|(name, _)| name.as_str()).collect();
        if let Some((_, entry)) = self.pending.first_mut() {
            (self.on_event)(Event::Waiting { names: &names, waited, latest: &entry.latest_line() });
        }
    }
}
