//! How long a service may go on without a heartbeat.

use std::time::Duration;

use tenure_sys::log::LogFailure;

use crate::backend::container::relay::RelayConfig;
use crate::model::lease::DEFAULT_TTL;
use crate::model::names::Id;
use crate::model::time::Timestamp;
use crate::store::Store;

/// Reads how long a service's lease still lasts, which `tenure renew` may change at any time.
pub(crate) struct ServiceLease {
    /// `None` for a task.
    store: Option<Store>,
    workload: Id,
}

impl ServiceLease {
    pub fn of<S>(config: &RelayConfig<S>) -> Self {
        let store = config.spec.service.as_ref().and_then(|_| Store::open().log_failure());
        Self { store, workload: config.notes.workload.clone() }
    }

    /// A lease that lasts as long as its session counts as one of the default length that is always renewed.
    pub fn time_left(&self) -> Option<Duration> {
        let lease = self.store.as_ref()?.entry(&self.workload).log_failure()??.live.record.lease?;
        Some(lease.expires.map_or(DEFAULT_TTL, |end| end.since(Timestamp::now())))
    }
}
