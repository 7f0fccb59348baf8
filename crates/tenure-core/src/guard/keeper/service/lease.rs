//! A service's lease. It lasts past its term while another service needs this one, or a `with` runs against it.

use std::time::Duration;

use tenure_sys::log::LogFailure;

use super::Service;
use crate::net::binding;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::mailbox::{Connection, Reply};
use crate::store::state::WorkloadState;

/// How often a lease that has run out is looked at again, while a `with` holds it.
const HELD_LEASE_PAUSE: Duration = Duration::from_millis(250);
/// How long it lasts after a service that held it has ended. That one may be about to start with a new definition.
const AFTER_DEPENDENT: Duration = Duration::from_secs(2);

impl Service {
    /// For when the lease's timer has fired.
    pub fn has_expired(&mut self, state: &mut WorkloadState) -> bool {
        if !self.timer.has_expired(&mut state.live) {
            state.save();
            return false;
        }
        self.dependent = find_dependent(&self.store, &state.live);
        if self.dependent.is_some() {
            return false;
        }
        let is_held = binding::runs_bound_to(&self.store, &state.live).is_ok_and(|runs| !runs.is_empty());
        let is_extended = is_held && self.timer.start(Some(HELD_LEASE_PAUSE)).is_ok();
        !is_extended
    }

    pub fn on_dependent_ended(&mut self) {
        self.dependent = None;
        self.timer.start(Some(AFTER_DEPENDENT)).log_failure();
    }

    /// Starts the term that the service was given afresh.
    pub fn restart_term(&mut self, state: &mut WorkloadState) {
        self.renew(self.spec.ttl, state);
    }

    pub fn renew(&mut self, ttl: Option<Duration>, state: &mut WorkloadState) -> Reply {
        self.dependent = None;
        self.timer.renew(ttl, state)
    }
}

/// A connection to a live service that needs this one. It becomes ready when that service has ended.
fn find_dependent(store: &Store, service: &Live) -> Option<Connection> {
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
