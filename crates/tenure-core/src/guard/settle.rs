//! Cleaning up after a workload whose front and keeper have both died.

use std::io;
use std::path::Path;
use std::time::Duration;

use tenure_sys::procfs;

use super::closing;
use crate::backend::darwin::Tracker;
use crate::backend::docker::notes::Notes;
use crate::backend::docker::{self};
use crate::backend::vigil::Vigil;
use crate::backend::walk::{self, Member};
use crate::backend::{Container, cgroupfs};
use crate::model::error::{Cannot, Result};
use crate::model::process::Pid;
use crate::model::record::{Backend, Cleanup, CleanupState, Outcome, Record};
use crate::model::signal::Signal;
use crate::model::time::Timestamp;
use crate::store::Store;
use crate::store::live::{Entry, Live};

const LOOK_EVERY: Duration = Duration::from_millis(2);

/// Ends what can be found of the workload and records it as unknown. `None` if it was not ours to
/// do: it is guarded or settled, or only a caller with more reach can end it.
pub(crate) fn settle(store: &Store, entry: &Entry) -> Result<Option<Record>> {
    let (live, id) = (&entry.live, &entry.live.record.id);
    // A caller that can't tell where it is would take the workload for one of an earlier boot.
    if !procfs::realm().knows_as_much_as(&live.realm) {
        return Ok(None);
    }
    let Some(claim) = store.claim(&live.address()).cannot(format_args!("settle workload {id}"))? else {
        return Ok(None);
    };
    // Read again under the claim: its guards may have written more since the listing.
    let Some(Entry { live, damaged, .. }) = store.entry(id)? else { return Ok(None) };
    let mut session_is_clean = true;
    if live.owns_session && live.realm.same_boot(procfs::realm()) && !has_successor(store, &live)? {
        session_is_clean = closing::end_owned_session(store, &live, None)?;
    }
    let Some(cleanup) = end_remains(store, &live) else { return Ok(None) };
    // The cleanup of a `session run` covers its whole session, as it does when its own keeper records it.
    let cleanup = cleanup.proven_if(session_is_clean);
    let recorded = store.find_record(id)?.is_some();
    let reason = if damaged {
        "its state file was damaged"
    } else {
        "its front and keeper died before they could record its end"
    };
    let record = Record {
        outcome: Outcome::Unknown,
        reason: Some(reason.into()),
        ended: Some(Timestamp::now()),
        cleanup: Some(cleanup),
        ..live.record
    };
    if !recorded {
        // If this fails the file stays, and goes on reading as unknown.
        store.append(&record).cannot(format_args!("record the loss of workload {id}"))?;
    }
    claim.remove();
    Ok((!recorded).then_some(record))
}

/// Whether a later `session run` has taken the session's name, and with it what is left there.
fn has_successor(store: &Store, lost: &Live) -> Result<bool> {
    Ok(store
        .entries()?
        .iter()
        .any(|entry| entry.guarded && entry.live.owns_session && entry.live.record.session == lost.record.session))
}

/// `None` if processes may be left which another caller could end and this one can't.
#[cfg(unix)]
fn end_remains(store: &Store, live: &Live) -> Option<Cleanup> {
    let here = procfs::realm();
    if live.record.containment.backend == Backend::Docker {
        // Its pilot died with the keeper. Without proof the notes stay, for `sweep` to try again.
        let removed = docker::release(&Notes::of(Some(store), &live.record.id)).is_ok();
        return Some(Cleanup { state: CleanupState::Clean, ..Cleanup::default() }.proven_if(removed));
    }
    let leases = store.entries().ok()?.into_iter().filter(|entry| entry.guarded && entry.live.record.lease.is_some());
    let spared: Vec<Pid> = leases.flat_map(|entry| entry.live.guards()).map(|guard| guard.pid).collect();
    let has_no_strays = end_unpublished_leases(store, live, &spared)?;
    let cgroup = cgroupfs::look_for(live).ok()?;
    if let Some(cleanup) = cgroup.and_then(|cgroup| by_cgroup(cgroup, live, &spared)) {
        return Some(cleanup.proven_if(has_no_strays));
    }
    if !live.realm.same_pids(here) {
        // The host's namespace is sure to be alive, and a command run there will find them.
        return (!(live.realm.same_boot(here) && live.realm.pid_namespace == procfs::HOST_PID_NAMESPACE))
            .then(Cleanup::default);
    }
    // One keeper's kept programs share a marker.
    if let Some(tracker) = Tracker::of(live).filter(|_| !live.kept) {
        return Some(by_tracking(&tracker, live, &spared)?.with_suspects(
            &tracker,
            Some(store),
            live.record.arguments_omitted,
        ));
    }
    let cleanup = by_identity(live, &spared).ok()?;
    // Also one that was made in the moment before its id was recorded.
    let unconfirmed = cgroupfs::unconfirmed(live);
    if let Some(cgroup) =
        cgroup.or(unconfirmed).filter(|cgroup| !cgroupfs::remove_when_empty(cgroup, cgroupfs::EXITING))
    {
        let _ = cgroupfs::note(store, &live.record.id, cgroup);
    }
    Some(cleanup)
}

/// A kept program is moved to a cgroup of its own before its lease is published. Returns whether
/// all that were caught in between are proven gone.
#[cfg(unix)]
fn end_unpublished_leases(store: &Store, live: &Live, spared: &[Pid]) -> Option<bool> {
    let mut proven = true;
    for cgroup in cgroupfs::noted_for(store, &live.record.id).ok()? {
        let Some(lease) = cgroupfs::workload_of(&cgroup) else { continue };
        if cgroup.exists() && store.entry(&lease).ok()?.is_none() {
            proven &= by_cgroup(&cgroup, live, spared).is_some_and(|cleanup| cleanup.state == CleanupState::Clean);
        }
    }
    Some(proven)
}

/// The system killed the members when the keeper's handle closed, but nobody saw the job empty.
#[cfg(windows)]
fn end_remains(_: &Store, live: &Live) -> Option<Cleanup> {
    if live.realm.same_pids(procfs::realm()) { by_identity(live, &[]).ok() } else { Some(Cleanup::default()) }
}

fn listing(pids: impl IntoIterator<Item = Pid>, live: &Live) -> Cleanup {
    Cleanup::listing(pids, live.record.arguments_omitted)
}

/// `None` if the cgroup can't be killed from here, or holds a lease.
#[cfg(unix)]
fn by_cgroup(cgroup: &Path, live: &Live, spared: &[Pid]) -> Option<Cleanup> {
    let members = cgroupfs::processes(cgroup);
    if members.iter().any(|pid| spared.contains(pid)) {
        return None;
    }
    let cleanup = listing(members, live);
    let mut vigil = Vigil::begin();
    // Again and again: one write can miss a process that is forking.
    while !vigil.is_over(|| cgroupfs::processes(cgroup)) {
        cgroupfs::kill(cgroup).ok()?;
        if cgroupfs::remove_when_empty(cgroup, 10 * LOOK_EVERY) {
            return Some(Cleanup { state: CleanupState::Clean, ..cleanup });
        }
    }
    Some(cleanup.with_survivors(listing(cgroupfs::processes(cgroup), live).ended))
}

/// `None` if no member may be signalled from here.
#[cfg(unix)]
fn by_tracking(tracker: &Tracker, live: &Live, spared: &[Pid]) -> Option<Cleanup> {
    let own = tenure_sys::process::own_pid();
    let mut spares = false;
    let mut find = || {
        let members = tracker.members(&mut |pid| {
            let is_spared = pid == own || spared.contains(&pid);
            spares |= is_spared;
            is_spared
        });
        (members, spares)
    };
    let cleanup = listing(find().0.into_iter().map(Member::pid), live);
    let mut vigil = Vigil::begin();
    while !tracker.is_empty(Some(&mut |pid| pid == own || spared.contains(&pid))) {
        let (members, spares) = find();
        if vigil.is_over(|| members.iter().map(|member| member.pid()).collect()) {
            return Some(cleanup.with_survivors(listing(members.into_iter().map(Member::pid), live).ended));
        }
        if !spares {
            tracker.kill_all();
        }
        if !members.is_empty() && members.iter().filter(|member| member.signal(&[Signal::KILL]).is_ok()).count() == 0 {
            return None;
        }
        std::thread::sleep(LOOK_EVERY);
    }
    Some(Cleanup { state: CleanupState::Clean, ..cleanup })
}

/// Ends the command and what is still under it. Orphans went to init, so this proves nothing.
/// It fails where the command may not be signalled, as from inside a fence.
fn by_identity(live: &Live, spared: &[Pid]) -> io::Result<Cleanup> {
    let Some(leader) = live.leader else { return Ok(Cleanup::default()) };
    let own = tenure_sys::process::own_pid();
    let find = || walk::from_root(leader, &mut |pid| pid == own || spared.contains(&pid));
    // Stopped first, so that none forks out of sight once its parent is dead.
    Member::Deeper(leader).signal(&[Signal::STOP])?;
    let mut members: Vec<Member> = Vec::new();
    for _ in 0..8 {
        let new: Vec<_> =
            find().into_iter().filter(|found| members.iter().all(|known| known.pid() != found.pid())).collect();
        if new.is_empty() {
            break;
        }
        new.iter().for_each(|member| drop(member.signal(&[Signal::STOP])));
        members.extend(new);
    }
    let cleanup = listing(members.iter().map(|member| member.pid()), live);
    members.retain(|member| member.signal(&[Signal::KILL]).is_ok());
    // A walk that could not read it has missed it, and it must not stay stopped for good.
    Member::Deeper(leader).signal(&[Signal::KILL])?;
    let mut vigil = Vigil::begin();
    while !members.is_empty() && !vigil.is_over(|| members.iter().map(|member| member.pid()).collect()) {
        std::thread::sleep(LOOK_EVERY);
        members.retain(|member| member.identity().is_some_and(procfs::is_running));
    }
    Ok(cleanup)
}
