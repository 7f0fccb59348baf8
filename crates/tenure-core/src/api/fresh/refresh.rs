//! Bringing one live service up to date: by its keeper if the definition is the same, else by stopping it.

use std::time::Duration;

use tenure_sys::{clock, procfs};

use super::assess::{self, Assessor};
use super::{rule, under_policy};
use crate::api::caller::Caller;
use crate::api::serve::{self, Served};
use crate::api::{sandbox, sharing};
use crate::guard;
use crate::model::error::{Cannot, Error, Result};
use crate::model::fresh::{Change, Demand, Remedy};
use crate::model::record::Record;
use crate::model::text::{clip, shell_line};
use crate::model::time::format_duration;
use crate::net::binding;
use crate::store::live::Live;
use crate::workspace::place;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(in crate::api) struct Refresh<'a> {
    pub caller: &'a Caller,
    pub demand: Demand,
    /// The flags of `serve` that differ from those of the running service.
    pub changed_flags: &'a [String],
    /// This is called before the service is stopped. An error leaves the service running.
    pub can_replace: &'a dyn Fn() -> Result<()>,
    pub is_cancelled: &'a dyn Fn() -> bool,
}

pub(in crate::api) enum Refreshed {
    Kept,
    /// Its keeper has started the next generation, which may have failed.
    Restarted(Box<Served>),
    /// The service is no longer live, and the caller has to start it.
    Gone,
}

impl<'a> Refresh<'a> {
    /// A refresh that only the keeper can do, for a caller that has no definition to start the service from.
    pub fn by_keeper(caller: &'a Caller, demand: Demand) -> Self {
        let can_replace = &|| Err(Error::failed("its definition has changed, and `tenure restart` applies that"));
        Self { caller, demand, changed_flags: &[], can_replace, is_cancelled: &|| false }
    }

    pub fn apply(&self, service: &Record) -> Result<Refreshed> {
        let (store, title, began) = (self.caller.store()?, service.title(), clock::awake());
        loop {
            // Of several callers that find the service stale, the first restarts it and the others then find it fresh.
            // An explicit `tenure restart` does not wait for the lock, because the others may be stuck until it is
            // done.
            let lock = match store.folder_of(service) {
                Some(folder) if self.demand != Demand::Restart => {
                    Some(folder.lock().cannot(format_args!("restart {title}"))?)
                }
                _ => None,
            };
            let Some(live) = store.entry(&service.id)?.map(|entry| entry.live) else { return Ok(Refreshed::Gone) };
            let remedy = self.decide(&live)?;
            if remedy == Remedy::Keep {
                return Ok(Refreshed::Kept);
            }
            let runs = self.other_runs(&live)?;
            if self.demand == Demand::Restart || runs.is_empty() {
                for run in &runs {
                    self.caller.inform(format!("this fails {}, which is running against {title}", describe(run)));
                }
                return self.apply_remedy(remedy, &live);
            }
            // A command inside one of those runs may need the lock before it can end.
            drop(lock);
            self.wait_for_other_runs(&live, began).map_err(|why| {
                Error::failed(format!(
                    "{title} is stale, and was not restarted: {why}, or use `tenure restart {title}`"
                ))
            })?;
        }
    }

    /// Decides what the service needs, and prints the reason for a restart. Fails if this caller can't do that restart.
    fn decide(&self, service: &Live) -> Result<Remedy> {
        let title = service.record.title();
        let mut findings = Assessor::new(self.caller)?.assess_for(self.demand, service);
        if !self.changed_flags.is_empty() {
            findings.changes.insert(0, Change::Definition(self.changed_flags.to_vec()));
        }
        let remedy = rule::remedy(self.caller, service, &findings, self.demand);
        if remedy == Remedy::Keep {
            return Ok(remedy);
        }
        sharing::authorise_restart(self.caller, format_args!("restart {title}"), service)?;
        let checked = if remedy == Remedy::Replace {
            check_replacement(service).and_then(|()| (self.can_replace)())
        } else {
            check_restart(service).and_then(|()| check_folder(service))
        };
        checked.map_err(|why| why.prefixed(format_args!("cannot restart {title}")))?;
        if let Some(changes) = findings.describe_changes() {
            self.caller.inform(format!("restarting {title}: {changes}"));
        } else if self.demand != Demand::Restart {
            self.caller.inform(format!("restarting {title}: it is not known to be fresh"));
        }
        Ok(remedy)
    }

    fn apply_remedy(&self, remedy: Remedy, service: &Live) -> Result<Refreshed> {
        let (store, title) = (self.caller.store()?, service.record.title());
        if remedy == Remedy::Restart {
            sharing::note_restart(self.caller, &service.record);
            let served = serve::next_generation(store, service, self.is_cancelled)?;
            return Ok(Refreshed::Restarted(Box::new(served)));
        }
        // The right to restart it has been checked, and covers this stop.
        if !guard::stop::stop_all(store, std::slice::from_ref(service), None)?.iter().all(Record::is_clean) {
            return Err(Error::unknown(format!("{title} was not started again: some of its processes may be left")));
        }
        Ok(Refreshed::Gone)
    }

    /// The `with` runs that are bound to the service, which a restart would fail. A run that encloses the caller is
    /// left out, since it is itself waiting for the caller.
    fn other_runs(&self, service: &Live) -> Result<Vec<Record>> {
        let mut runs = binding::runs_bound_to(self.caller.store()?, service)?;
        runs.retain(|run| !self.caller.runs_in(run));
        Ok(runs)
    }

    /// Returns whether there were any. Fails once the service's ready timeout has passed since `began`.
    pub fn wait_for_other_runs(&self, service: &Live, began: Duration) -> Result<bool> {
        let (title, timeout, mut has_waited) = (service.record.title(), super::ready_timeout(service), false);
        loop {
            let runs = self.other_runs(service)?;
            let Some(run) = runs.first() else { return Ok(has_waited) };
            has_waited = true;
            let whom = describe(run);
            if clock::awake() - began >= timeout || (self.is_cancelled)() {
                return Err(Error::failed(format!(
                    "{whom} is still running against {title} after {}. Try again when that has ended",
                    format_duration(clock::awake() - began)
                )));
            }
            self.caller.warn(format!("waiting for {whom}, which is running against {title}"));
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn describe(run: &Record) -> String {
    format!("{} (`{}`)", run.title(), clip(&shell_line(&run.command), 60))
}

/// Refuses a restart by the keeper if that would take what this caller has edited out of its sandbox.
pub(in crate::api) fn check_restart(service: &Live) -> Result<()> {
    under_policy::check_same_policy(service)?;
    sandbox::check_restart(service)
}

/// Refuses a caller in a tighter sandbox than the service's. The service would start again inside that sandbox, where
/// it could not do what it does now.
fn check_replacement(service: &Live) -> Result<()> {
    under_policy::check_same_policy(service)?;
    let own = tenure_sys::confinement::own();
    let is_tighter = match &service.origin {
        Some(origin) => own.is_tighter_than(&origin.confinement),
        None => service.realm != *procfs::realm() && !own.in_host_pid_namespace,
    };
    if is_tighter {
        return Err(Error::denied(
            "its definition has changed, and this command is in a sandbox that the service is not in. \
             Restart it from outside the sandbox",
        ));
    }
    Ok(())
}

/// Refuses a restart if the next generation would run in a folder that has been deleted.
fn check_folder(service: &Live) -> Result<()> {
    let (Some(origin), Some(snapshot)) = (&service.origin, &service.snapshot) else { return Ok(()) };
    let folder = assess::folder_of(origin, snapshot);
    let has_moved = service.record.place.as_ref().is_some_and(|own| !place::is_in_place(&own.folder));
    if folder.is_dir() || has_moved {
        Ok(())
    } else {
        Err(Error::failed(format!("its folder {} is gone; make it again first", folder.display())))
    }
}
