//! Whether the addresses that a service or a step was given for other services still lead to those.

use tenure_sys::log::LogFailure;

use super::{Assessor, Inputs};
use crate::api::config::Project;
use crate::api::{listening, places, proxy};
use crate::model::names::Name;
use crate::model::record::Record;
use crate::net::presence;
use crate::store::live::Live;

impl Assessor<'_> {
    /// The services that no longer have the port which this one was given for them. One that is not live counts if
    /// somebody else has that port now.
    pub fn moved_addresses(&self, service: &Live) -> Vec<Name> {
        let (Some(origin), Some(place)) = (&service.origin, &service.record.place) else { return Vec::new() };
        let mut moved = Vec::new();
        if origin.addresses.is_empty() && origin.proxy_port.is_none() {
            return moved;
        }
        let entries = self.store.entries().log_failure().unwrap_or_default();
        if let Some(given) = origin.proxy_port {
            let has_moved = match entries.iter().find(|entry| proxy::is_proxy(&entry.live.record)) {
                Some(proxy) => proxy.live.record.port() != Some(given),
                None => listening::is_taken(given),
            };
            if has_moved {
                moved.extend(proxy::NAME.parse().ok());
            }
        }
        for (name, given) in &origin.addresses {
            let has_moved = match places::find_service(&entries, &service.record.session, place, name) {
                Some(other) => self.listens_elsewhere(other, *given),
                None => listening::is_taken(*given),
            };
            if has_moved {
                moved.push(name.clone());
            }
        }
        moved
    }

    /// A live service that listens on another port than the step's last `run` was given for it.
    pub fn moved_since_step(&self, project: &Project, run: &Record, then: &Inputs) -> Option<Name> {
        if then.addresses.is_empty() {
            return None;
        }
        let entries = self.store.entries().log_failure().unwrap_or_default();
        let place = project.place();
        for (name, given) in &then.addresses {
            if let Some(other) = places::find_service(&entries, &run.session, &place, name)
                && self.listens_elsewhere(other, *given)
            {
                return Some(name.clone());
            }
        }
        None
    }

    fn listens_elsewhere(&self, service: &Live, given: u16) -> bool {
        presence::address_of(self.store, service).is_some_and(|now| now.port() != given)
    }
}
