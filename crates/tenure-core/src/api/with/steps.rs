//! Waiting for a step that another caller is running. A migration would change the data under a test.

use std::time::Duration;

use tenure_sys::clock;

use crate::api::caller::Caller;
use crate::api::config::Project;
use crate::api::places;
use crate::model::error::Result;
use crate::model::names::{Name, SessionName};
use crate::model::place::CONFIG_LABEL;
use crate::model::record::Kind;
use crate::store::live::Live;

/// A step has no time limit of its own, so the run goes on after this, with a warning.
const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Waits for the steps that need one of these services of a worktree's stack. Returns whether there were any. A step that
/// the services themselves need is waited for by `up`.
pub(super) fn await_running(caller: &Caller, stack: &SessionName, project: &Project, names: &[Name]) -> Result<bool> {
    // Two steps that each call `with` would wait for each other.
    let is_in_entry = caller.enclosing.iter().any(|live| live.record.labels.contains_key(CONFIG_LABEL));
    if !project.is_worktree_stack() || is_in_entry {
        return Ok(false);
    }
    let (began, place, mut has_waited) = (clock::awake(), project.place(), false);
    let is_awaited = |live: &Live| {
        let Some(step) = live.record.name.as_ref().filter(|_| live.record.kind == Kind::Task) else { return false };
        live.record.session == *stack
            && live.record.labels.contains_key(CONFIG_LABEL)
            && places::is_in(live, &place)
            && names.iter().any(|name| project.depends(step, name))
    };
    while let Some(step) = caller.store()?.entries()?.iter().find(|entry| entry.guarded && is_awaited(&entry.live)) {
        let title = step.live.record.title();
        if clock::awake() - began >= TIMEOUT {
            caller.warn(format!("{title} is still running, and may change things under this run"));
            break;
        }
        caller.warn(format!("waiting for {title}, which another call is running"));
        has_waited = true;
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(has_waited)
}
