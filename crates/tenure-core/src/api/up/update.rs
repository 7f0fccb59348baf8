//! Bringing live services of a `tenure.toml` up to date, one at a time.

use std::collections::BTreeSet;

use super::unit::{self, Addresses, Draft};
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::api::fresh::{Assessor, Refresh, Refreshed};
use crate::api::references;
use crate::api::serve::{self, PROGRESS_INTERVAL, Prepared, Served};
use crate::api::sharing;
use crate::model::error::Result;
use crate::model::fresh::Demand;
use crate::model::names::Name;
use crate::model::record::{Kind, Record};
use crate::store::live::Live;

pub(in crate::api) struct Updater<'a> {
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

    /// The file's live services that were given an address which is out of date, each with the services that have moved.
    pub fn with_old_addresses(&self) -> Result<Vec<(&Definition, Live, BTreeSet<Name>)>> {
        let assessor = Assessor::new(self.caller)?;
        let mut found = Vec::new();
        for live in super::live_in_place(self.caller, self.project)? {
            let moved = BTreeSet::from_iter(assessor.moved_addresses(&live));
            if let Some(definition) = live.record.name.as_ref().and_then(|name| self.project.get(name))
                && live.record.kind == Kind::Service
                && !definition.is_step()
                && !moved.is_empty()
            {
                found.push((definition, live, moved));
            }
        }
        found.sort_by_key(|(definition, ..)| self.project.depth(&definition.name));
        Ok(found)
    }
}
