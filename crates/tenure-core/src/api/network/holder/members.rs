//! The processes that are in a network, which keep it in being and from which a new holder takes it over.

use std::path::Path;
use std::{io, thread};

use tenure_sys::log::LogFailure;
use tenure_sys::network::Namespaces;
use tenure_sys::{clock, fd, process, procfs};

use super::{LONG_WAIT, RETRY_INTERVAL, ssh};
use crate::backend;
use crate::guard::stop;
use crate::model::error::Result;
use crate::model::names::Name;
use crate::model::process::Identity;
use crate::store::Store;
use crate::store::live::Live;

/// The workloads in the network. Those whose guards have died are ended first.
///
/// A whole sweep could meet the holder's own service. It would stop this process, and nobody could then end it.
pub(super) fn members(store: &Store, network: &Name) -> Result<Vec<Live>> {
    let (deadline, mut tried) = (clock::awake() + RETRY_INTERVAL, Vec::new());
    // Killing an abandoned workload can abandon those nested in it, so the list is read again after each.
    loop {
        let mut entries = store.entries()?;
        entries.retain(|it| it.live.network.as_ref() == Some(network));
        // The newest goes first, so that an inner workload gets its own record.
        let Some(abandoned) = entries.iter().rfind(|it| !it.guarded && !tried.contains(&it.live.record.id)) else {
            backend::tidy_after(store, &tried);
            return Ok(entries.into_iter().filter(|it| it.guarded).map(|it| it.live).collect());
        };
        tried.push(abandoned.live.record.id.clone());
        stop::settle(store, abandoned, Some(deadline)).log_failure();
    }
}

pub(super) fn wait_for_exit(entrant: Identity) {
    let handle = process::open_handle(entrant.pid).log_failure();
    while procfs::is_running(entrant) {
        if !handle.as_ref().is_some_and(|handle| fd::is_ready(handle, LONG_WAIT)) {
            thread::sleep(RETRY_INTERVAL);
        }
    }
}

pub(super) fn take_over_or_create(members: &[Live], entrants: &[Identity], scratch: &Path) -> io::Result<Namespaces> {
    let to_copy = ssh::included_files();
    for inside in members.iter().flat_map(Live::guards).chain(entrants.iter().copied()) {
        if let Some(namespaces) = Namespaces::open(Some(inside), &to_copy, scratch).log_failure() {
            return Ok(namespaces);
        }
    }
    // A second network of this name would divide the worktree in two. A fence can keep this process from the first.
    if members.iter().flat_map(Live::guards).any(procfs::is_running) {
        return Err(io::Error::other("its workloads are closed to this process; ask again from outside any fence"));
    }
    Namespaces::open(None, &to_copy, scratch)
}
