//! The loop of `up`: start all whose needs are met, wait for any of them, and undo it after a failure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tenure_sys::clock;
use tenure_sys::fd::{self, AsFd};
use tenure_sys::interrupts::Interrupts;
use tenure_sys::log::LogFailure;

use super::pending::Pending;
use super::step::Step;
use super::step_status::{self, Context, Inputs};
use super::unit::{self, Addresses, Draft, Unit, Work};
use super::update::Updater;
use super::{Event, Failure, Request, Started, UpResult, Verb, live_in_place, undo};
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::api::fresh::{self, Assessor, Refresh};
use crate::api::references;
use crate::api::serve::{self, Output, PROGRESS_INTERVAL, Served};
use crate::model::error::{Cannot, Error, Result};
use crate::model::fresh::{Demand, Remedy};
use crate::model::names::{Id, Name};
use crate::model::record::{Kind, Outcome, Record};
use crate::model::step;
use crate::plan::StartGroup;

struct Running<'a, 't> {
    caller: &'a Caller,
    project: &'a Project,
    request: &'a Request<'a>,
    selected: &'a [&'a Definition],
    interrupts: Interrupts,
    waiting: Vec<Unit<'a>>,
    pending: Vec<(&'a Name, Pending<'a>)>,
    /// What each running step was started with.
    inputs: BTreeMap<&'a Name, Inputs>,
    /// The steps that this call has run to a success, and that are compared with the whole worktree.
    done: Vec<(Name, Inputs, Record)>,
    /// The entries that are up or done.
    reached: BTreeSet<Name>,
    records: BTreeMap<Name, Record>,
    addresses: Addresses,
    /// For each service, an entry that was given its address.
    address_given_to: BTreeMap<&'a Name, &'a Name>,
    /// The services that were not live at first, and what has been restarted or run.
    missing: BTreeSet<Name>,
    restarted: BTreeSet<Name>,
    /// The live services that were stale at first, of those for which that decides whether a step runs.
    stale: BTreeSet<Name>,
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
    let stale = stale_after_steps(caller, project, request, &waiting)?;
    let interrupts = Interrupts::catch().cannot("watch for Ctrl-C")?;
    let (pending, inputs, done, reached, records, address_given_to, restarted, started) = Default::default();
    let mut up = Running {
        caller,
        project,
        request,
        selected,
        interrupts,
        waiting,
        pending,
        inputs,
        done,
        reached,
        records,
        addresses,
        address_given_to,
        missing,
        restarted,
        stale,
        started,
        failure: None,
        on_event,
    };
    up.bring_all_up();
    if up.failure.is_none()
        && let Err(error) = up.follow_moved_addresses()
    {
        up.fail(Failure::Error(error));
    }
    if up.failure.is_none()
        && let Err(error) = up.check_all_still_up()
    {
        up.fail(Failure::Error(error));
    }
    up.take_interrupts();
    up.finish()
}

fn stale_after_steps(
    caller: &Caller,
    project: &Project,
    request: &Request<'_>,
    units: &[Unit<'_>],
) -> Result<BTreeSet<Name>> {
    let (mut assessor, mut stale) = (Assessor::new(caller)?, BTreeSet::new());
    for Unit { definition, work } in units {
        let (name, demand) = (&definition.name, request.demand_on(&definition.name));
        if let Work::Live(served) = work
            && project.own_steps(name).iter().any(|step| step.tracked.sources.is_none())
            && let Some(entry) = caller.store()?.entry(&served.record.id)?
            && assessor.assess_for(demand, &entry.live).remedy(demand) != Remedy::Keep
        {
            stale.insert(name.clone());
        }
    }
    Ok(stale)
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

    /// `None` if it does not have to run.
    fn start_step(&mut self, definition: &'a Definition) -> Result<Option<Step>> {
        let name = &definition.name;
        let context = Context {
            project: self.project,
            selected: self.selected,
            records: &self.records,
            missing: &self.missing,
            restarted: &self.restarted,
            stale: &self.stale,
            verb: self.request.verb,
        };
        let is_named = self.request.names.contains(name);
        let status = step_status::of(self.caller, &mut Assessor::new(self.caller)?, &context, definition, is_named)?;
        if !status.is_due {
            self.reached.insert(name.clone());
            if let Some(record) = status.record {
                self.record_result(
                    name,
                    Served { record, log_tail: String::new(), existed: true, retry_reason: None },
                )?;
            }
            return Ok(None);
        }
        if let Some(change) = status.change {
            (self.on_event)(Event::Busy);
            self.check_restarts_after(name)?;
            // One of those runs may itself have called `up`, and so have run the step.
            if !is_named && self.request.verb != Verb::Restart && self.wait_for_runs_around(name)? {
                return self.start_step(definition);
            }
            self.caller.inform(format!("running {name} again: {change}"));
        }
        let mut draft = self.draft(definition)?;
        let command = draft.complete(self.caller, self.project, &self.addresses)?;
        step_status::forget(self.caller, self.project, name)?;
        let mut inputs = status.inputs;
        for other in definition.references() {
            inputs.addresses.extend(self.addresses.get(other).map(|address| (other.clone(), address.port)));
        }
        self.inputs.insert(name, inputs);
        if self.project.declares_any() || self.request.verb != Verb::Up {
            self.restarted.insert(name.clone());
        }
        Step::begin(self.caller.store()?, name, draft.plan, command).map(Some)
    }

    /// In a sandbox, refuses a changed step if that would be followed by a restart that is refused.
    fn check_restarts_after(&self, step: &Name) -> Result<()> {
        for Unit { definition, work } in &self.waiting {
            let (name, tracked) = (&definition.name, &definition.tracked);
            let is_kept = self.request.demand_on(name) == Demand::IfDeclared && !tracked.is_declared();
            if let Work::Live(served) = work
                && !is_kept
                && step::can_outdate(tracked)
                && self.project.own_steps(name).iter().any(|own| own.name == *step)
                && let Some(entry) = self.caller.store()?.entry(&served.record.id)?
            {
                fresh::check_restart(&entry.live)?;
                crate::api::sandbox::check_restart(&entry.live)
                    .map_err(|why| why.prefixed(format_args!("cannot restart {name}")))?;
            }
        }
        Ok(())
    }

    /// A step that nobody has asked for by name must not change a database or a build under another caller's `with`.
    /// Returns whether there was one to wait for.
    fn wait_for_runs_around(&self, step: &Name) -> Result<bool> {
        let is_cancelled = &|| fd::is_ready(&self.interrupts, Duration::ZERO);
        let (refresh, began) =
            (Refresh { is_cancelled, ..Refresh::by_keeper(self.caller, Demand::IfChanged) }, clock::awake());
        let mut has_waited = false;
        for service in live_in_place(self.caller, self.project)? {
            let is_related = |name: &Name| self.project.depends(name, step) || self.project.depends(step, name);
            if service.record.name.as_ref().is_some_and(is_related) {
                let not_run =
                    |why| Error::failed(format!("{step} was not run again: {why}, or use `tenure up {step}`"));
                has_waited |= refresh.wait_for_other_runs(&service, began).map_err(not_run)?;
            }
        }
        Ok(has_waited)
    }

    /// Restarts a live service if it is stale. The loop waits meanwhile, and the pending entries go on by themselves.
    fn update(&mut self, definition: &Definition, service: &Record, demand: Demand) -> Result<Option<Served>> {
        (self.on_event)(Event::Busy);
        let is_cancelled = &|| fd::is_ready(&self.interrupts, Duration::ZERO);
        let updater = Updater { caller: self.caller, project: self.project, is_cancelled };
        let updated = updater.update(definition, service, demand, &self.addresses)?;
        if updated.is_some() {
            self.restarted.insert(definition.name.clone());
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
        self.records.insert(name.clone(), served.record.clone());
        if !served.is_up() && (served.record.lease.is_some() || served.record.outcome != Outcome::Succeeded) {
            self.fail(Failure::Start(Box::new(served)));
            return Ok(());
        }
        self.reached.insert(name.clone());
        if let Some(inputs) = self.inputs.remove(name) {
            self.done.push((name.clone(), inputs, served.record.clone()));
            step_status::remember(self.caller, self.project, &mut self.done)?;
            self.done.retain(|(_, inputs, _)| inputs.worktree.is_some());
        }
        if self.missing.contains(name) {
            self.started.insert(served.record.id.clone());
        }
        (self.on_event)(Event::Up(&served));
        let Some(actual) = references::of_record(self.caller.store()?, self.project, &served.record) else {
            return Ok(());
        };
        let expected = self.addresses.insert(name.clone(), actual.clone()).filter(|expected| *expected != actual);
        // What was given the old address of a restarted service is itself restarted afterwards.
        let other = if self.restarted.contains(name) { None } else { self.address_given_to.get(name) };
        let Some((expected, other)) = expected.zip(other) else { return Ok(()) };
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

    /// Restarts what refers to a service that this call has moved, which may move that too.
    fn follow_moved_addresses(&mut self) -> Result<()> {
        let updater = Updater { caller: self.caller, project: self.project, is_cancelled: &|| false };
        // Each service is restarted at most once. Otherwise two servers that pick their own ports would restart each
        // other for ever.
        let mut followed = BTreeSet::new();
        while self.failure.is_none() {
            let mut behind = updater.with_old_addresses()?;
            behind.retain(|(definition, _, moved)| {
                let is_wanted_fresh =
                    definition.tracked.is_declared() || self.request.verb == Verb::With(Demand::Fresh);
                let is_due =
                    !moved.is_disjoint(&self.restarted) || (is_wanted_fresh && self.reached.contains(&definition.name));
                is_due && !followed.contains(&definition.name)
            });
            let Some((definition, live, _)) = behind.into_iter().next() else { break };
            followed.insert(definition.name.clone());
            if let Some(served) = self.update(definition, &live.record, Demand::IfChanged)? {
                self.record_result(&definition.name, served)?;
            }
        }
        Ok(())
    }

    /// A service that was ready early on may have died while the others started.
    fn check_all_still_up(&mut self) -> Result<()> {
        let store = self.caller.store()?;
        let mut services = Vec::new();
        for (name, record) in self.records.clone().into_iter().filter(|(_, record)| record.kind == Kind::Service) {
            let joined = match store.entry(&record.id)? {
                Some(entry) => serve::join(store, &entry.live)?,
                None => None,
            };
            let is_new = self.missing.contains(&name) || self.restarted.contains(&name);
            let mut served = match joined {
                Some(served) if served.is_up() => served,
                joined => {
                    let record = store.find_record(&record.id)?.unwrap_or(record);
                    let log_tail = Output::of_ended(store, &record).tail();
                    self.records.insert(name, record.clone());
                    let retry_reason = joined.and_then(|served| served.retry_reason);
                    self.fail(Failure::Died(Box::new(Served { record, log_tail, existed: true, retry_reason })));
                    return Ok(());
                }
            };
            // `with` waits longer for a listener, and has its own warnings.
            if self.request.verb == Verb::Up {
                let live = serve::check_address(self.caller, &mut served, is_new)?;
                if let Some(live) = live {
                    services.push((live, is_new));
                }
            }
            self.records.insert(name, served.record);
        }
        (self.on_event)(Event::Busy);
        Assessor::new(self.caller)?.warn(&services);
        Ok(())
    }

    /// The first failure stays. Nothing more is started, and what is starting is asked to stop.
    fn fail(&mut self, failure: Failure) {
        if self.failure.is_none() || matches!(failure, Failure::Interrupted(_)) {
            self.failure = Some(failure);
        }
        self.waiting.clear();
        for (_, entry) in &self.pending {
            entry.launched().stop(true);
        }
    }

    fn finish(self) -> Result<UpResult> {
        let Self { caller, project, interrupts, mut records, started, failure, on_event, .. } = self;
        let mut kept = None;
        if failure.is_none() {
            let services = records.values().filter(|record| record.kind == Kind::Service).cloned().collect();
            kept = Some(Started { caller: caller.clone(), interrupts, ids: started, services });
        } else {
            drop(interrupts);
            let undone = live_in_place(caller, project).and_then(|mut live| {
                live.retain(|live| started.contains(&live.record.id));
                undo(caller, project, live)
            });
            match undone {
                Ok(stopped) => {
                    for record in stopped {
                        on_event(Event::Note(&format!("{} is stopped again", record.title())));
                        if let Some(name) = record.name.clone() {
                            records.insert(name, record);
                        }
                    }
                }
                Err(error) => on_event(Event::Note(&error.to_string())),
            }
        }
        let records = project.services.iter().filter_map(|service| records.remove(&service.name)).collect();
        Ok(UpResult { records, failure, started: kept })
    }

    fn show_progress(&mut self, waited: Duration) {
        let names: Vec<_> = self.pending.iter().map(|(name, _)| name.as_str()).collect();
        if let Some((_, entry)) = self.pending.first_mut() {
            (self.on_event)(Event::Waiting { names: &names, waited, latest: &entry.latest_line() });
        }
    }
}
