//! Waiting for a service whose reloader has closed its listener.

use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{clock, sockets};

use super::caller::Caller;
use crate::model::error::{Error, Result};
use crate::model::time::Timestamp;
use crate::net::presence::{self, Presence};
use crate::store::Store;
use crate::store::live::Live;

/// The limit for a verb that only prints an address. A reloader listens again sooner than this, and a server that has
/// crashed should not hold the verb up for long.
pub(super) const SHORT_TIMEOUT: Duration = Duration::from_secs(5);
/// With a readiness test such as `log:`, a server can be ready a moment before it listens.
const FIRST_LISTENER_TIMEOUT: Duration = Duration::from_secs(10);
/// A dying process hides its descriptors while its socket still listens, so for a moment the socket looks like another
/// process's. The wait goes on for this long even if the port seems taken.
const FOREIGN_LISTENER_TIMEOUT: Duration = Duration::from_millis(250);
const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Waited {
    pub presence: Presence,
    /// The service did not listen at once, so what the caller read before the wait may be out of date.
    pub took_time: bool,
}

/// Waits until a service that has listened does so again, for at most `limit` and its ready timeout.
/// With `for_first`, it also waits a little for one that uses `{port}` and has only just started.
pub(super) fn wait(caller: &Caller, service: &Live, limit: Duration, for_first: bool) -> Result<Waited> {
    let store = caller.store()?;
    let limit = limit.min(super::fresh::ready_timeout(service));
    let (began, mut took_time) = (clock::awake(), false);
    loop {
        let presence = presence::of(store, service);
        let waited = clock::awake() - began;
        let keeps_waiting = match presence {
            Presence::Listening(_) | Presence::Unseen(_) => false,
            Presence::Closed(address) => waited < FOREIGN_LISTENER_TIMEOUT || !is_listed(address.port()),
            Presence::Silent => for_first && may_be_about_to_listen(service),
        };
        // The wait ends if the generation is over, because the keeper reports that with a better message.
        if !keeps_waiting || waited >= limit || !is_current(store, service)? {
            return Ok(Waited { presence, took_time: took_time || keeps_waiting });
        }
        if waited >= ANNOUNCE_AFTER {
            caller.inform(format!("waiting for {} to listen", service.record.title()));
        }
        took_time = true;
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Whether the generation that `service` shows is still the one that is ready.
pub(super) fn is_current(store: &Store, service: &Live) -> Result<bool> {
    let Some(now) = store.entry(&service.record.id)? else { return Ok(false) };
    Ok(now.live.ready && now.live.record.attempts.last() == service.record.attempts.last())
}

/// Whether something is known to have the port. What the list of listeners can't show, a trial bind does.
pub(super) fn is_taken(port: u16) -> bool {
    match sockets::listeners(Some(port)).log_failure() {
        Some(listeners) => !listeners.is_empty() || sockets::has_unlisted_listener(port).log_failure() == Some(true),
        None => sockets::is_bound(port),
    }
}

/// [`is_taken`] for a loop that waits for a server. A trial bind could collide with that server's own.
fn is_listed(port: u16) -> bool {
    sockets::listeners(Some(port)).log_failure().is_some_and(|listeners| !listeners.is_empty())
}

fn may_be_about_to_listen(service: &Live) -> bool {
    let age = service.record.attempts.last().map(|attempt| Timestamp::now().since(attempt.started));
    service.origin.as_ref().is_some_and(|origin| origin.uses_port)
        && age.is_some_and(|age| age < FIRST_LISTENER_TIMEOUT)
}

pub(super) fn closed(service: &Live) -> Error {
    let title = service.record.title();
    Error::failed(format!(
        "{title} is running but not listening; see `tenure logs {title}`, and `tenure restart {title}` starts it again"
    ))
}
