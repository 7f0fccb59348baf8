//! What an `up` has started, for a caller that stays in the foreground and stops it again at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tenure_sys::fd::{self, AsFd, BorrowedFd};
use tenure_sys::interrupts::Interrupts;

use super::undo;
use crate::api::caller::Caller;
use crate::api::config::Project;
use crate::api::places::live_in_place;
use crate::guard;
use crate::model::error::{Cannot, Result};
use crate::model::names::{Id, Name};
use crate::model::record::{Kind, Outcome, Record};
use crate::model::signal::Signal;
use crate::store::live::Live;

/// A service whose definition has changed is stopped and then started anew, with nothing live in between.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(1);

/// While this lives, Ctrl-C, TERM and HUP are still caught. So none comes between the start and the wait, and a second
/// one does not cut the stop short.
pub struct Started {
    pub(super) caller: Caller,
    pub(super) interrupts: Interrupts,
    /// The services that were not live before the call.
    pub(super) ids: BTreeSet<Id>,
    /// All services that the call has reached.
    pub(super) services: Vec<Record>,
}

pub enum End {
    Interrupted(Signal),
    Cancelled,
    /// No service is left. These are the latest records of each name.
    AllGone(Vec<Record>),
}

impl Started {
    /// Waits for a signal, for `cancel` to be ready, or for the end of all services, whoever has started them.
    /// `on_end` hears of each that ends.
    pub fn wait(&self, project: &Project, cancel: BorrowedFd<'_>, on_end: &mut dyn FnMut(&Record)) -> Result<End> {
        let store = self.caller.store()?;
        let mut known: Vec<Live> = self.services.iter().cloned().map(Live::new).collect();
        let mut ended: BTreeMap<Option<Name>, Record> = BTreeMap::new();
        let mut may_be_replaced = false;
        loop {
            let live = self.live(project)?;
            for gone in known.iter().filter(|known| live.iter().all(|live| live.record.id != known.record.id)) {
                let record = guard::stop::await_record(store, gone, None)?;
                on_end(&record);
                may_be_replaced = record.outcome == Outcome::Stopped;
                ended.insert(record.name.clone(), record);
            }
            known = live;
            let mut guards = Vec::new();
            for service in &known {
                guards.extend(store.connect(&service.address()).cannot("wait for the services")?);
            }
            if known.is_empty() && !std::mem::take(&mut may_be_replaced) {
                return Ok(End::AllGone(ended.into_values().collect()));
            }
            // One that can't be reached has just ended, or has lost its guards and is not settled yet.
            let timeout = (known.is_empty() || guards.len() < known.len()).then_some(REPLACEMENT_TIMEOUT);
            let mut sources = vec![cancel, self.interrupts.as_fd()];
            sources.extend(guards.iter().map(AsFd::as_fd));
            let ready = fd::wait_many(&sources, timeout).cannot("wait for the services")?;
            if let Some(signal) = self.interrupts.take() {
                return Ok(End::Interrupted(signal));
            }
            if ready[0] {
                return Ok(End::Cancelled);
            }
        }
    }

    /// Stops what the call has started, each before what it needs, and returns the records.
    pub fn stop(&self, project: &Project) -> Result<Vec<Record>> {
        let mut live = self.live(project)?;
        live.retain(|live| self.ids.contains(&live.record.id));
        undo(&self.caller, project, live)
    }

    /// The live tasks that `with` has bound to any service.
    pub fn bound_runs(&self) -> Result<Vec<Record>> {
        let records = self.caller.store()?.entries()?.into_iter().map(|entry| entry.live.record);
        Ok(records.filter(|record| !record.attribution.is_empty()).collect())
    }

    /// The names of the services that are live now.
    pub fn running(&self, project: &Project) -> Result<Vec<Name>> {
        Ok(self.live(project)?.into_iter().filter_map(|live| live.record.name).collect())
    }

    fn live(&self, project: &Project) -> Result<Vec<Live>> {
        let mut live = live_in_place(&self.caller, project)?;
        let is_reached = |record: &Record| self.services.iter().any(|service| service.name == record.name);
        live.retain(|live| live.record.kind == Kind::Service && is_reached(&live.record));
        Ok(live)
    }
}
