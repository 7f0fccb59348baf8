//! Recording a workload whose front and keeper have both died, once what it left has been ended.

use std::time::Duration;

use tenure_sys::{debug, procfs};

use super::panic;
use crate::backend;
use crate::model::error::{Cannot, Result};
use crate::model::record::{Cleanup, CleanupState, Outcome, Record};
use crate::model::time::Timestamp;
use crate::sandbox;
use crate::store::Store;
use crate::store::live::{Entry, Live};

/// The part of a recovery that touches processes.
pub(super) trait Remains {
    /// Ends the rest of the session that `owner` owns. Returns whether all of that is proven gone, or `None` if some
    /// of it is still ending and the caller can't wait.
    fn end_session(&self, owner: &Live) -> Result<Option<bool>>;

    /// Ends the workload's own processes. `None` if only a caller with more reach can do that.
    fn end_processes(&self, live: &Live) -> Option<Cleanup>;
}

/// Ends what can be found of the workload, and records it as unknown. It waits for another process that is doing the
/// same, but not past `deadline`. `None` if this call has not recorded the workload.
pub(super) fn recover(
    store: &Store,
    entry: &Entry,
    deadline: Option<Duration>,
    remains: &impl Remains,
) -> Result<Option<Record>> {
    let id = &entry.live.record.id;
    // A caller that can't tell where it is would take the workload for one of an earlier boot.
    if !procfs::realm().knows_as_much_as(&entry.live.realm) {
        return Ok(None);
    }
    let claim = store.claim(&entry.live.address(), deadline).cannot(format_args!("settle workload {id}"))?;
    let Some(claim) = claim else { return Ok(None) };
    // The state is read again under the claim, because the guards may have written more since the listing.
    let Some(Entry { live, damaged, .. }) = store.entry(id)? else { return Ok(None) };
    debug!("recovers workload {id}");
    let mut session_is_clean = true;
    if live.owns_session && live.realm.same_boot(procfs::realm()) && !has_successor(store, &live)? {
        let Some(is_clean) = remains.end_session(&live)? else { return Ok(None) };
        session_is_clean = is_clean;
    }
    let Some(cleanup) = remains.end_processes(&live) else { return Ok(None) };
    if store.find_record(id)?.is_some() {
        claim.remove();
        return Ok(None);
    }
    let was_in_order = !damaged && live.was_in_order();
    // A container is no process of the sandbox, and outlives it.
    let has_lost_sandbox = live.realm.same_boot(procfs::realm())
        && !backend::runs_in_container(&live)
        && live.call_sandbox().is_some_and(|it| sandbox::has_ended(it, live.realm.pid_namespace));
    let mut record = live.record;
    record.outcome = Outcome::Unknown;
    record.ended = Some(Timestamp::now());
    // The cleanup of a `session run` covers its whole session, as it does when its own keeper records it.
    record.cleanup = Some(cleanup.proven_if(session_is_clean && !live.has_loose_probe));
    record.reason = Some(if damaged {
        "its state file was damaged".into()
    } else {
        "its front and keeper died before they could record its end".into()
    });
    if has_lost_sandbox {
        // This is how an agent's client stops a background call, and how a service ends that a call has left running.
        record.outcome = if was_in_order { Outcome::Stopped } else { Outcome::Unknown };
        record.cleanup = Some(Cleanup { state: CleanupState::Clean, ..Cleanup::default() });
        record.reason = Some("it was killed with its sandbox, when the call that it ran in ended".into());
    }
    panic::add_to_reason(store, id, &mut record.reason);
    // If this fails, the state file stays, and goes on reading as unknown.
    store.append(&record).cannot(format_args!("record the loss of workload {id}"))?;
    claim.remove();
    Ok(Some(record))
}

/// Whether a later `session run` has taken the session's name, and with it what is left there.
fn has_successor(store: &Store, lost: &Live) -> Result<bool> {
    let is_successor =
        |entry: &Entry| entry.guarded && entry.live.owns_session && entry.live.record.session == lost.record.session;
    Ok(store.entries()?.iter().any(is_successor))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::live::LiveFile;

    struct Fake {
        session: Option<bool>,
        is_in_reach: bool,
    }

    impl Remains for Fake {
        fn end_session(&self, _: &Live) -> Result<Option<bool>> {
            Ok(self.session)
        }

        fn end_processes(&self, _: &Live) -> Option<Cleanup> {
            self.is_in_reach.then(|| Cleanup { state: CleanupState::Clean, ..Cleanup::default() })
        }
    }

    /// The cleanup on record for an abandoned `session run`. `None` if it is left for a later caller.
    fn recovered(fake: Fake, has_loose_probe: bool) -> Option<CleanupState> {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open_at(home.path()).unwrap();
        let live = Live { owns_session: true, has_loose_probe, ..Live::new(Record::sample("a", Outcome::Running)) };
        let id = &live.record.id;
        drop(LiveFile::publish(&store, &live).unwrap());
        recover(&store, &store.entry(id).unwrap().unwrap(), None, &fake).unwrap();
        let record = store.find_record(id).unwrap();
        assert_eq!(record.is_some(), store.entry(id).unwrap().is_none(), "it must be either live or on record");
        assert!(record.iter().all(|record| record.outcome == Outcome::Unknown));
        Some(record?.cleanup?.state)
    }

    #[test]
    fn a_cleanup_is_clean_only_if_every_part_of_it_is_proven() {
        let all_gone = || Fake { session: Some(true), is_in_reach: true };
        assert_eq!(recovered(all_gone(), false), Some(CleanupState::Clean));
        assert_eq!(recovered(all_gone(), true), Some(CleanupState::Unknown));
        assert_eq!(recovered(Fake { session: Some(false), ..all_gone() }, false), Some(CleanupState::Unknown));
    }

    #[test]
    fn what_this_caller_cannot_end_is_left_for_the_next() {
        assert_eq!(recovered(Fake { session: Some(true), is_in_reach: false }, false), None);
        assert_eq!(recovered(Fake { session: None, is_in_reach: true }, false), None);
    }
}
