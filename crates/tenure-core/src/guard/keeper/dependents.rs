//! Finding a live service that needs this one, and so holds its lease past its term.

use tenure_sys::log::LogFailure;

use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::Connection;

/// Returns a connection to one such service, which becomes ready when that has ended.
pub(super) fn find(store: &Store, service: &Live) -> Option<Connection> {
    for entry in store.entries().log_failure()? {
        // After an edit of their file, two services may each have started as needing the other.
        if entry.guarded
            && entry.live.needs(service)
            && !service.needs(&entry.live)
            && let Some(Some(connection)) = store.connect(&entry.live.address()).log_failure()
        {
            return Some(connection);
        }
    }
    None
}
