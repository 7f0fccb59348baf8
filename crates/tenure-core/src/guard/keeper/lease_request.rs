//! Asking the keepers around a workload to let it outlive them.

use crate::model::error::{Error, Result};
use crate::model::names::{Id, SessionName};
use crate::model::process::Identity;
use crate::model::record::Kind;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::{ANSWER_TIMEOUT, Reply, Request};

/// Has every enclosing keeper agree to spare `guards`. Each decides in its own loop, so a lease
/// can't race a teardown. The asker's state must be published, or a session's end could miss it.
pub(super) fn obtain_lease(
    store: &Store,
    id: &Id,
    session: &SessionName,
    enclosing: &[Live],
    guards: Vec<Identity>,
) -> Result<()> {
    if let Some(ending) = store.being_ended(&store.lineage(session)) {
        return Err(Error::denied(format!("the lease is denied: session {ending} is ending")));
    }
    let mut binding = true;
    for outer in enclosing {
        let request = Request::Lease { id: id.clone(), guards: guards.clone(), binding };
        let why = match store.ask(&outer.address(), request, Some(ANSWER_TIMEOUT)) {
            Ok(Some(Reply::Done)) => None,
            Ok(_) => Some("it is ending; ask for a lease before teardown begins".into()),
            Err(error) => Some(error.to_string()),
        };
        if binding && let Some(why) = why {
            return Err(Error::denied(format!("the lease is denied by workload {}: {why}", outer.record.title())));
        }
        // A service may already outlive the workloads beyond it, and so may what it starts.
        binding &= outer.record.kind != Kind::Service;
    }
    Ok(())
}
