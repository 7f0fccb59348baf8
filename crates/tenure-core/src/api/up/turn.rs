//! One `up` at a time in a session and place. A second would rely on services that the first stops if it fails.

use std::time::Duration;

use tenure_sys::{clock, procfs};

use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::model::error::{Cannot, Error, Result};
use crate::model::place::CONFIG_LABEL;
use crate::model::record::Record;
use crate::model::spec::ServiceSpec;
use crate::store::services::UpLock;

/// The lock is polled, because a wait for it could have no time limit.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A shorter wait is not worth a line.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Waits for the caller's turn, which lasts until the lock is dropped.
///
/// An `up` that is at work has time limits of its own. One that has been stopped, as by Ctrl-Z, is waited for only as
/// long as the slowest of the `selected` services may take to become ready.
pub(super) fn take(caller: &Caller, project: &Project, selected: &[&Definition]) -> Result<Option<UpLock>> {
    // The `up` that holds the lock may be waiting for the step or the `with` that this caller runs in.
    let is_awaited = |record: &Record| record.labels.contains_key(CONFIG_LABEL) || !record.attribution.is_empty();
    if caller.enclosing.iter().any(|live| is_awaited(&live.record)) {
        return Ok(None);
    }
    let what = "wait for another `tenure up`";
    let lock = caller.store()?.lock_for_up(caller.scope(), &project.place()).cannot(what)?;
    let (began, limit) = (clock::awake(), longest_ready_timeout(selected));
    let mut seen_at_work = began;
    while !lock.try_take().cannot(what)? {
        let now = clock::awake();
        let holder = lock.holder().and_then(|noted| procfs::stat(noted.pid).filter(|stat| stat.identity == noted));
        let pid = holder.as_ref().map(|stat| format!(" (pid {})", stat.identity.pid)).unwrap_or_default();
        if !holder.is_some_and(|stat| stat.halted) {
            seen_at_work = now;
            if now >= began + QUIET_WAIT {
                caller.inform(format!("waiting for another tenure{pid}, which is starting these services"));
            }
        } else if now >= seen_at_work + QUIET_WAIT {
            let obstacle = format!("another tenure{pid} was stopped while starting these services, as by Ctrl-Z");
            if limit.is_some_and(|limit| now >= seen_at_work + limit) {
                return Err(Error::failed(format!("{obstacle}: continue it with `fg`, or end it")));
            }
            caller.warn(format!("waiting, because {obstacle}"));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(Some(lock))
}

/// `None` if one of them has no limit.
fn longest_ready_timeout(selected: &[&Definition]) -> Option<Duration> {
    let mut longest = None;
    for service in selected.iter().filter_map(|definition| definition.spec.service.as_ref()) {
        longest = longest.max(Some(service.ready_timeout?));
    }
    longest.or(ServiceSpec::default().ready_timeout)
}
