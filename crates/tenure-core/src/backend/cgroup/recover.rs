//! Emptying a cgroup from outside: after both guards have died, or for `slices kill`.

use std::io;
use std::path::Path;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{process, procfs};

use super::{cgroupfs, pending};
use crate::backend::subreaper::Subreaper;
use crate::backend::terminate::{self, Targets};
use crate::backend::{Driver, Recovery, leftovers};
use crate::model::process::Pid;
use crate::model::record::{Cleanup, CleanupState};
use crate::model::signal::Signal;
use crate::store::Store;
use crate::store::live::Live;

const REMOVAL_PAUSE: Duration = Duration::from_millis(20);

pub(super) fn recover(store: &Store, live: &Live, spared: &[Pid]) -> Recovery {
    let Some(has_no_strays) = end_unpublished_leases(store, live, spared) else { return Recovery::OutOfReach };
    let Ok(cgroup) = cgroupfs::look_for(live) else { return Recovery::OutOfReach };
    if let Some(cleanup) = cgroup.and_then(|cgroup| kill_and_remove(cgroup, live, spared)) {
        return Recovery::Done(cleanup.proven_if(has_no_strays));
    }
    // A cgroup may also have been made in the moment before its id was recorded.
    let Some(cgroup) = cgroup.or(cgroupfs::unconfirmed(live)) else { return Recovery::NoEvidence };
    let by_ancestry = Subreaper.recover(store, live, spared);
    let is_settled_here = matches!(by_ancestry, Recovery::Done(_)) && live.realm.same_pids(procfs::realm());
    if is_settled_here && !cgroupfs::remove_when_empty(cgroup, cgroupfs::EXIT_TIMEOUT) {
        pending::note(store, &live.record.id, cgroup).log_failure();
    }
    by_ancestry
}

/// A kept program is moved to a cgroup of its own before its lease is published. Returns whether all that were caught
/// in between are proven gone, or `None` if the state folder can't be read.
fn end_unpublished_leases(store: &Store, live: &Live, spared: &[Pid]) -> Option<bool> {
    let mut proven = true;
    for cgroup in pending::noted_for(store, &live.record.id).ok()? {
        let Some(lease) = cgroupfs::workload_of(&cgroup) else { continue };
        if cgroup.exists() && store.entry(&lease).ok()?.is_none() {
            proven &= kill_and_remove(&cgroup, live, spared).is_some_and(|it| it.state == CleanupState::Clean);
        }
    }
    Some(proven)
}

/// `None` if the cgroup can't be killed from here, or holds a lease.
fn kill_and_remove(cgroup: &Path, live: &Live, spared: &[Pid]) -> Option<Cleanup> {
    let members = cgroupfs::processes(cgroup);
    // A caller that is itself inside is part of the workload, and goes with it.
    if members.iter().any(|pid| spared.contains(pid) && *pid != process::own_pid()) {
        return None;
    }
    let omit_arguments = live.record.arguments_omitted;
    let cleanup = leftovers::listing(members, omit_arguments);
    if terminate::end_all(&mut Abandoned(cgroup), Duration::ZERO).log_failure()? {
        return Some(Cleanup { state: CleanupState::Clean, ..cleanup });
    }
    Some(cleanup.with_survivors(leftovers::listing(cgroupfs::processes(cgroup), omit_arguments).ended))
}

/// The cgroup of a workload. Its removal proves that it was empty.
struct Abandoned<'a>(&'a Path);

impl Targets for Abandoned<'_> {
    fn are_gone(&mut self) -> bool {
        cgroupfs::remove_when_empty(self.0, Duration::ZERO)
    }

    fn remaining(&mut self) -> Vec<Pid> {
        cgroupfs::processes(self.0)
    }

    /// It takes rounds, because one write can miss a process that is forking.
    fn kill(&mut self) -> io::Result<()> {
        cgroupfs::kill(self.0)
    }

    fn pause(&mut self) {
        cgroupfs::remove_when_empty(self.0, REMOVAL_PAUSE);
    }
}

/// Kills every process in a slice's cgroup, which stays. Returns whether it is empty.
pub(crate) fn kill_all_in(cgroup: &Path) -> bool {
    terminate::end_all(&mut Slice(cgroup), Duration::ZERO).unwrap_or(false)
}

struct Slice<'a>(&'a Path);

impl Targets for Slice<'_> {
    fn are_gone(&mut self) -> bool {
        !cgroupfs::is_populated(self.0)
    }

    fn remaining(&mut self) -> Vec<Pid> {
        cgroupfs::processes(self.0)
    }

    fn kill(&mut self) -> io::Result<()> {
        if cgroupfs::kill(self.0).is_ok() {
            return Ok(());
        }
        // `cgroup.kill` is missing before Linux 5.14. The cgroup is listed twice, so that a number which has changed
        // hands in between is left alone.
        let found: Vec<_> = self.remaining().into_iter().filter_map(procfs::identity).collect();
        let still_inside = self.remaining();
        for member in found {
            if still_inside.contains(&member.pid) {
                process::signal(member, &[Signal::KILL]).log_failure();
            }
        }
        Ok(())
    }
}
