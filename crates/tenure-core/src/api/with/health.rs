//! Waiting for the first result of a health test. A service that is restarted whenever it becomes unhealthy would
//! otherwise look well for most of the time.

use std::time::Duration;

use tenure_sys::clock;

use crate::api::caller::Caller;
use crate::model::error::{Error, Result};
use crate::store::live::Live;

/// Twice as long as three tries can take.
const TIMEOUT: Duration = Duration::from_secs(30);
const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Fails if the service turns out to be unhealthy. Returns whether there was anything to wait for.
pub(super) fn await_first_result(caller: &Caller, service: &Live) -> Result<bool> {
    if !service.ready || !service.monitoring.awaits_health {
        return Ok(false);
    }
    let (store, title, began) = (caller.store()?, service.record.title(), clock::awake());
    while let Some(now) = store.entry(&service.record.id)?.map(|entry| entry.live) {
        if now.monitoring.times_unhealthy > service.monitoring.times_unhealthy {
            return Err(Error::failed(format!(
                "cannot run against {title}: it is unhealthy; see `tenure logs {title}`"
            )));
        }
        let waited = clock::awake() - began;
        if !now.ready || !now.monitoring.awaits_health || waited >= TIMEOUT {
            break;
        }
        if waited >= ANNOUNCE_AFTER {
            caller.inform(format!("waiting for {title} to pass its health test"));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(true)
}
