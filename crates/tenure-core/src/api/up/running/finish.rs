//! The end of an `up`: it checks what it has brought up, and after a failure stops that again.

use std::collections::BTreeSet;

use super::Running;
use crate::api::fresh::{self, Assessor};
use crate::api::places;
use crate::api::serve::{self, Output, Served};
use crate::api::up::update::{self, Outdated};
use crate::api::up::{Event, Failure, Started, UpResult, Verb, undo};
use crate::model::error::Result;
use crate::model::fresh::{Change, Demand};
use crate::model::record::Kind;

impl Running<'_, '_> {
    pub(super) fn finish(mut self) -> UpResult {
        if self.failure.is_none()
            && let Err(error) = self.follow_moved_addresses()
        {
            self.fail(Failure::Error(error));
        }
        if self.failure.is_none()
            && let Err(error) = self.check_all_still_up()
        {
            self.fail(Failure::Error(error));
        }
        self.take_interrupts();
        self.into_result()
    }

    /// Restarts what refers to a service that this call has moved, which may move that too.
    fn follow_moved_addresses(&mut self) -> Result<()> {
        // Each service is restarted at most once. Otherwise two servers that pick their own ports would restart each
        // other for ever.
        let mut followed = BTreeSet::new();
        while self.failure.is_none() {
            let mut outdated = update::with_old_addresses(self.caller, self.project)?.into_iter();
            let next = outdated.find(|it| !followed.contains(&it.definition.name) && self.has_to_follow(it));
            let Some(Outdated { definition, service, .. }) = next else { break };
            followed.insert(definition.name.clone());
            if let Some(served) = self.update(definition, &service.record, Demand::IfChanged)? {
                self.record_result(&definition.name, served)?;
            }
        }
        Ok(())
    }

    /// Any service follows one that this call has restarted. For another move, the usual rule holds of the services
    /// that the call is about.
    fn has_to_follow(&self, Outdated { definition, moved, .. }: &Outdated<'_>) -> bool {
        let (is_reached, demand) = (self.reached.contains(&definition.name), self.request.demand_on(&definition.name));
        moved.iter().any(|other| {
            self.progress.restarted.contains(other)
                || (is_reached
                    && fresh::would_restart(self.project, definition, Change::Address(other.clone()), demand))
        })
    }

    /// A service that was ready early on may have died while the others started.
    fn check_all_still_up(&mut self) -> Result<()> {
        let store = self.caller.store()?;
        let mut services = Vec::new();
        for (name, record) in self.progress.records.clone() {
            if record.kind != Kind::Service {
                continue;
            }
            let joined = match store.entry(&record.id)? {
                Some(entry) => serve::join(store, &entry.live)?,
                None => None,
            };
            let mut served = match joined {
                Some(served) if served.is_up() => served,
                joined => {
                    let record = store.find_record(&record.id)?.unwrap_or(record);
                    let log_tail = Output::of_ended(store, &record).tail();
                    self.progress.records.insert(name, record.clone());
                    let retry_reason = joined.and_then(|served| served.retry_reason);
                    self.fail(Failure::Died(Box::new(Served { record, log_tail, existed: true, retry_reason })));
                    return Ok(());
                }
            };
            let is_new = self.progress.missing.contains(&name) || self.progress.restarted.contains(&name);
            // `with` waits longer for a listener, and has its own warnings.
            if self.request.verb == Verb::Up
                && let Some(live) = serve::check_address(self.caller, &mut served, is_new)?
            {
                services.push((live, is_new));
            }
            self.progress.records.insert(name, served.record);
        }
        (self.on_event)(Event::Busy);
        Assessor::new(self.caller)?.warn(&services);
        Ok(())
    }

    fn into_result(self) -> UpResult {
        let Self { caller, project, interrupts, progress, started: ids, failure, on_event, .. } = self;
        let (mut records, mut started) = (progress.records, None);
        if failure.is_none() {
            let services = records.values().filter(|record| record.kind == Kind::Service).cloned().collect();
            started = Some(Started { caller: caller.clone(), interrupts, ids, services });
        } else {
            drop(interrupts);
            let undone = places::live_in_place(caller, project).and_then(|mut live| {
                live.retain(|live| ids.contains(&live.record.id));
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
        UpResult { records, failure, started }
    }
}
