//! Finding a live service that needs this one, and so holds its lease past its term.

use tenure_sys::log::LogFailure;

use crate::model::names::Name;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::Connection;

/// Returns a connection to one such service, which becomes ready when that has ended.
pub(super) fn find(store: &Store, service: &Live) -> Option<Connection> {
    for entry in store.entries().log_failure()? {
        let other = &entry.live;
        let is_beside_it = other.record.session == service.record.session
            && other.record.place.as_ref().zip(service.record.place.as_ref()).is_some_and(|(a, b)| a.is_same(b));
        // After an edit of their file, two services may each have started as needing the other.
        if entry.guarded
            && is_beside_it
            && needs(other, service.record.name.as_ref()?)
            && !other.record.name.as_ref().is_some_and(|name| needs(service, name))
            && let Some(Some(connection)) = store.connect(&other.address()).log_failure()
        {
            return Some(connection);
        }
    }
    None
}

fn needs(service: &Live, name: &Name) -> bool {
    service.origin.as_ref().is_some_and(|origin| origin.needs.contains(name))
}
