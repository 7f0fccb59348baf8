//! What the loop of `up` does when a one-shot step's turn has come, and when the step has succeeded.

use std::collections::BTreeSet;
use std::time::Duration;

use tenure_sys::{clock, fd};

use super::Running;
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::api::fresh::{self, Assessor, Refresh};
use crate::api::places;
use crate::api::serve::Served;
use crate::api::up::step::Step;
use crate::api::up::step_status::{self, Context};
use crate::api::up::unit::{Unit, Work};
use crate::api::up::{Event, Request, Verb};
use crate::model::error::{Error, Result};
use crate::model::fresh::{Change, Demand};
use crate::model::names::Name;
use crate::model::record::Record;
use crate::model::step;

/// The live services that are going to be restarted, and that have a step with no `sources`. That step runs first.
pub(super) fn stale_services(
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
            && fresh::needs_restart(caller, &entry.live, &assessor.assess_for(demand, &entry.live), demand)
        {
            stale.insert(name.clone());
        }
    }
    Ok(stale)
}

impl<'a> Running<'a, '_> {
    /// `None` if it does not have to run.
    pub(super) fn start_step(&mut self, definition: &'a Definition) -> Result<Option<Step>> {
        let (name, verb) = (&definition.name, self.request.verb);
        let context = Context { project: self.project, selected: self.selected, progress: &self.progress, verb };
        let is_named = self.request.names.contains(name);
        let status = step_status::of(self.caller, &mut Assessor::new(self.caller)?, &context, definition, is_named)?;
        if !status.is_due {
            self.reached.insert(name.clone());
            if let Some(record) = status.record {
                self.record_result(name, Served { existed: true, ..Served::new(record) })?;
            }
            return Ok(None);
        }
        if let Some(change) = status.change {
            (self.on_event)(Event::Busy);
            self.check_restarts_after(name)?;
            // One of those runs may itself have called `up`, and so have run the step.
            if !is_named && verb != Verb::Restart && self.wait_for_runs_around(name)? {
                return self.start_step(definition);
            }
            self.caller.inform(format!("running {name} again: {change}"));
        }
        let mut draft = self.draft(definition)?;
        let command = draft.complete(self.caller, self.project, &self.addresses)?;
        step_status::forget(self.caller, self.project, name)?;
        let mut inputs = status.inputs;
        for other in definition.references() {
            if let Some(address) = self.addresses.get(other) {
                inputs.addresses.insert(other.clone(), address.port);
            }
        }
        self.inputs.insert(name, inputs);
        if self.project.declares_any() || verb != Verb::Up {
            self.progress.restarted.insert(name.clone());
        }
        Step::begin(self.caller.store()?, name, draft.plan, command).map(Some)
    }

    /// Notes the success of an entry, if it is a step that this call has run.
    pub(super) fn note_if_step(&mut self, name: &Name, record: &Record) -> Result<()> {
        let Some(inputs) = self.inputs.remove(name) else { return Ok(()) };
        self.done.push((name.clone(), inputs, record.clone()));
        step_status::remember(self.caller, self.project, &mut self.done)?;
        self.done.retain(|(_, inputs, _)| inputs.worktree.is_some());
        Ok(())
    }

    /// In a sandbox, refuses a changed step if that would be followed by a restart that is refused.
    fn check_restarts_after(&self, step: &Name) -> Result<()> {
        for Unit { definition, work } in &self.waiting {
            let (name, demand) = (&definition.name, self.request.demand_on(&definition.name));
            if let Work::Live(served) = work
                && self.project.is_own_step(name, step)
                && step::can_outdate(&definition.tracked)
                && fresh::would_restart(self.project, definition, Change::Step(step.clone()), demand)
                && let Some(entry) = self.caller.store()?.entry(&served.record.id)?
            {
                fresh::check_restart(&entry.live).map_err(|why| why.prefixed(format_args!("cannot restart {name}")))?;
            }
        }
        Ok(())
    }

    /// A step that nobody has asked for by name must not change a database or a build under another caller's `with`.
    /// Returns whether there was one to wait for.
    fn wait_for_runs_around(&self, step: &Name) -> Result<bool> {
        let is_cancelled = &|| fd::is_ready(&self.interrupts, Duration::ZERO);
        let refresh = Refresh { is_cancelled, ..Refresh::by_keeper(self.caller, Demand::IfChanged) };
        let (began, mut has_waited) = (clock::awake(), false);
        for service in places::live_in_place(self.caller, self.project)? {
            let is_related = |name: &Name| self.project.depends(name, step) || self.project.depends(step, name);
            if service.record.name.as_ref().is_some_and(is_related) {
                let not_run =
                    |why| Error::failed(format!("{step} was not run again: {why}, or use `tenure up {step}`"));
                has_waited |= refresh.wait_for_other_runs(&service, began).map_err(not_run)?;
            }
        }
        Ok(has_waited)
    }
}
