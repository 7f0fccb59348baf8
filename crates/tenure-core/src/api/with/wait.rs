//! What a run waits for once its services are ready.

use std::time::Duration;

use tenure_sys::clock;

use super::survey::{Group, Member, Survey};
use crate::api::caller::Caller;
use crate::api::{listening, places};
use crate::model::error::{Error, Result};
use crate::model::place::CONFIG_LABEL;
use crate::model::record::Kind;
use crate::net::presence::Presence;
use crate::store::live::Live;

/// A step has no time limit of its own, so the run goes on after this, with a warning.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
const STEP_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The reloaders of Flask and Django look at their files once a second, and nodemon waits a second after a change.
const RELOAD_DELAY: Duration = Duration::from_secs(2);
/// Twice as long as three tries of a health test can take.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(30);
const HEALTH_POLL_INTERVAL: Duration = Duration::from_millis(10);
const ANNOUNCE_AFTER: Duration = Duration::from_secs(1);

/// Returns whether that took time, so that the survey may be out of date.
pub(super) fn for_all(caller: &Caller, survey: &Survey) -> Result<bool> {
    let mut took_time = false;
    for group in &survey.groups {
        took_time |= for_steps(caller, group)?;
    }
    if let Some((edited, name)) = &survey.last_edit
        && let Some(left) = RELOAD_DELAY.checked_sub(edited.elapsed().unwrap_or_default())
    {
        caller.inform(format!("giving {name} {:.1} s to reload", left.as_secs_f64()));
        std::thread::sleep(left);
        took_time = true;
    }
    for member in &survey.members {
        took_time |= for_listener(caller, member)?;
        took_time |= for_health(caller, &member.service)?;
    }
    Ok(took_time)
}

/// Waits for the steps that another caller is running, and that need one of these services of a worktree's stack. A
/// migration would change the data under a test. Returns whether there were any. A step that the services themselves
/// need is waited for by `up`.
fn for_steps(caller: &Caller, Group { session, project, names }: &Group) -> Result<bool> {
    // Two steps that each call `with` would wait for each other.
    let is_in_entry = caller.enclosing.iter().any(|live| live.record.labels.contains_key(CONFIG_LABEL));
    if !project.is_worktree_stack() || is_in_entry {
        return Ok(false);
    }
    let (began, place, mut has_waited) = (clock::awake(), project.place(), false);
    let is_awaited = |live: &Live| {
        let Some(step) = &live.record.name else { return false };
        live.record.kind == Kind::Task
            && live.record.session == *session
            && live.record.labels.contains_key(CONFIG_LABEL)
            && places::is_in(live, &place)
            && names.iter().any(|name| project.depends(step, name))
    };
    while let Some(step) = caller.store()?.entries()?.iter().find(|entry| entry.guarded && is_awaited(&entry.live)) {
        let title = step.live.record.title();
        if clock::awake() - began >= STEP_TIMEOUT {
            caller.warn(format!("{title} is still running, and may change things under this run"));
            break;
        }
        caller.warn(format!("waiting for {title}, which another call is running"));
        has_waited = true;
        std::thread::sleep(STEP_POLL_INTERVAL);
    }
    Ok(has_waited)
}

/// Waits for a listener that a reloader has closed. Returns whether that took time.
fn for_listener(caller: &Caller, Member { name, service, is_named, .. }: &Member) -> Result<bool> {
    let waited = listening::wait(caller, service, Duration::MAX, *is_named)?;
    // For a named service, the run's verdict reports a closed listener.
    if !is_named && let Presence::Closed(address) = waited.presence {
        let port = address.port();
        if listening::is_taken(port) {
            return Err(Error::failed(format!("cannot run against {name}: somebody else has its port {port}")));
        }
        caller.warn(listening::closed(service).to_string());
    }
    Ok(waited.took_time)
}

/// Waits for the first result of a health test, and fails if that is bad. A service that is restarted whenever it
/// becomes unhealthy would otherwise look well for most of the time. Returns whether there was anything to wait for.
fn for_health(caller: &Caller, service: &Live) -> Result<bool> {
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
        if !now.ready || !now.monitoring.awaits_health || waited >= HEALTH_TIMEOUT {
            break;
        }
        if waited >= ANNOUNCE_AFTER {
            caller.inform(format!("waiting for {title} to pass its health test"));
        }
        std::thread::sleep(HEALTH_POLL_INTERVAL);
    }
    Ok(true)
}
