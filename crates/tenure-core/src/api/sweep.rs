//! Settling the workloads whose guards have both died, which means killing what is left and writing their records.
//! Every listing does this first.

use std::time::Duration;

use tenure_sys::clock;

use crate::backend;
use crate::guard::stop;
use crate::model::error::{Error, Result};
use crate::model::names::{Id, SessionName};
use crate::model::record::Record;
use crate::store::Store;
use crate::store::live::Entry;

/// How long a listing waits for a dead session's services to stop, or for another process that is settling a workload.
/// Most stop at once. For any that takes its grace period, the listing shows the dead workload as unknown instead.
const LISTING_TIMEOUT: Duration = Duration::from_millis(250);

pub struct Sweep {
    pub settled: Vec<Record>,
    /// What is live afterwards, with any that could not be settled.
    pub(super) remaining: Vec<Entry>,
    pub failures: Vec<Error>,
}

impl Sweep {
    /// The workloads that have lost their guards, and could not be settled from here.
    pub fn unsettled(&self) -> Vec<&Id> {
        self.remaining.iter().filter(|entry| !entry.guarded).map(|entry| &entry.live.record.id).collect()
    }
}

/// With a `deadline`, it waits for no teardown beyond that.
pub(super) fn settle_abandoned(store: &Store, deadline: Option<Duration>) -> Result<Sweep> {
    let mut sweep = Sweep { settled: Vec::new(), remaining: store.entries()?, failures: Vec::new() };
    let mut tried = Vec::new();
    // Killing an abandoned workload can abandon those nested in it, so the list is read again.
    loop {
        let abandoned: Vec<&Entry> =
            sweep.remaining.iter().filter(|entry| !entry.guarded && !tried.contains(&entry.live.record.id)).collect();
        if abandoned.is_empty() {
            break;
        }
        // The newest goes first, so that an inner workload gets its own record before the outer one is killed.
        for entry in abandoned.into_iter().rev() {
            tried.push(entry.live.record.id.clone());
            match stop::settle(store, entry, deadline) {
                Ok(record) => sweep.settled.extend(record),
                Err(error) => sweep.failures.push(error),
            }
        }
        sweep.remaining = store.entries()?;
    }
    backend::tidy_after(store, &tried);
    Ok(sweep)
}

/// Every live workload, oldest first. One that is abandoned and can't be settled is listed, as unknown.
pub(crate) fn inventory(store: &Store) -> Result<Vec<Entry>> {
    Ok(settle_abandoned(store, Some(clock::awake() + LISTING_TIMEOUT))?.remaining)
}

/// [`inventory`] for a caller that is about to start a service in `session`. If the `session run` that owns it has lost
/// its guards, that is settled in full first. Otherwise a later listing would end the session, with the new service.
pub(crate) fn inventory_before_start(store: &Store, session: &SessionName) -> Result<Vec<Entry>> {
    let entries = inventory(store)?;
    for entry in &entries {
        if !entry.guarded && entry.live.owns_session && store.lineage(session).is_within(&entry.live.record.session) {
            return Ok(settle_abandoned(store, None)?.remaining);
        }
    }
    Ok(entries)
}

/// Also clears away files that nothing needs any more.
pub fn sweep() -> Result<Sweep> {
    let store = &Store::open()?;
    store.clear_debris();
    store.prune_sessions();
    let mut sweep = settle_abandoned(store, None)?;
    sweep.failures.extend(backend::tidy_all(store));
    Ok(sweep)
}
