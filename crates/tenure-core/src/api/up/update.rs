//! Bringing live services of a `tenure.toml` up to date, one at a time.

use super::unit::{self, Addresses, Draft};
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::api::fresh::{Assessor, Refresh, Refreshed};
use crate::api::serve::{self, PROGRESS_INTERVAL, Prepared, Served};
use crate::api::{places, references, sharing};
use crate::model::error::Result;
use crate::model::fresh::Demand;
use crate::model::names::Name;
use crate::model::record::{Kind, Record};
use crate::store::live::Live;

/// A live service that was given an address which is out of date.
pub(super) struct Outdated<'a> {
    pub definition: &'a Definition,
    pub service: Live,
    /// The services that have moved.
    pub moved: Vec<Name>,
}

pub(super) struct Updater<'a> {
    pub caller: &'a Caller,
    pub project: &'a Project,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

impl Updater<'_> {
    /// `None` if the service is left as it is. `addresses` are those of services that are about to start.
    pub fn update(
        &self,
        definition: &Definition,
        service: &Record,
        demand: Demand,
        addresses: &Addresses,
    ) -> Result<Option<Served>> {
        let Self { caller, project, is_cancelled } = *self;
        // A mistake in an env file must show while the service still runs.
        let can_replace = &|| {
            definition.env.await_fifos(caller, &definition.wait(is_cancelled))?;
            Draft::new(caller, project, definition).map(drop)
        };
        match (Refresh { can_replace, is_cancelled, ..Refresh::by_keeper(caller, demand) }).apply(service)? {
            Refreshed::Kept => Ok(None),
            Refreshed::Restarted(served) => Ok(Some(*served)),
            Refreshed::Gone => {
                let served = self.start(definition, addresses.clone())?;
                if !served.existed {
                    sharing::note_restart(caller, &served.record);
                }
                Ok(Some(served))
            }
        }
    }

    fn start(&self, definition: &Definition, mut addresses: Addresses) -> Result<Served> {
        definition.env.await_fifos(self.caller, &definition.wait(self.is_cancelled))?;
        let mut draft = Draft::new(self.caller, self.project, definition)?;
        let start = match serve::prepare(self.caller, draft.plan.clone())? {
            // Another caller has started it in the meantime.
            Prepared::Existing(served) => return Ok(*served),
            Prepared::New(start) => start,
        };
        if let Some(port) = start.port() {
            addresses.insert(definition.name.clone(), references::expected(self.project, &definition.name, port));
        }
        unit::add_references(self.caller, self.project, definition, &mut addresses)?;
        let command = draft.complete(self.caller, self.project, &addresses)?;
        let starting = start.with_plan(draft.plan).begin(command)?;
        while !starting.launched.has_record(PROGRESS_INTERVAL) {
            if (self.is_cancelled)() {
                starting.launched.stop(true);
            }
        }
        starting.finish().map(|(served, _front)| served)
    }
}

/// Each comes after those that it needs.
pub(super) fn with_old_addresses<'a>(caller: &Caller, project: &'a Project) -> Result<Vec<Outdated<'a>>> {
    let assessor = Assessor::new(caller)?;
    let mut found = Vec::new();
    for service in places::live_in_place(caller, project)? {
        let moved = assessor.moved_addresses(&service);
        if let Some(definition) = service.record.name.as_ref().and_then(|name| project.service(name))
            && service.record.kind == Kind::Service
            && !moved.is_empty()
        {
            found.push(Outdated { definition, service, moved });
        }
    }
    found.sort_by_key(|outdated| project.depth(&outdated.definition.name));
    Ok(found)
}
