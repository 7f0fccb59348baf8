//! Stopping workloads, and waiting for them.

use std::time::Duration;

use tenure_sys::clock;

use super::caller::Caller;
use super::find::{self, Found, Target};
use super::sharing;
use crate::guard;
use crate::model::error::{Error, Result};
use crate::model::record::Record;
use crate::store::live::Live;

pub struct Stopped {
    pub records: Vec<Record>,
    /// Nothing was done, and the record is that of an earlier end.
    pub had_ended: bool,
}

/// Returns once the workloads are gone and recorded. One that has already ended is no error.
pub fn stop(caller: &Caller, target: &Target) -> Result<Stopped> {
    authorise_scope(caller, format_args!("stop {target}"))?;
    match find::find(caller, target, None)? {
        Found::Live(entries) => {
            let workloads: Vec<Live> = entries.into_iter().map(|entry| entry.live).collect();
            Ok(Stopped { records: stop_all(caller, &workloads)?, had_ended: false })
        }
        Found::Ended(record) => Ok(Stopped { records: vec![*record], had_ended: true }),
    }
}

/// [`stop`] for several targets, side by side. Nothing is stopped unless all are found and may be stopped.
pub fn stop_each(caller: &Caller, targets: &[Target]) -> Result<Vec<Record>> {
    authorise_scope(caller, "stop them")?;
    let (mut workloads, mut ended): (Vec<Live>, Vec<Record>) = Default::default();
    for target in targets {
        match find::find(caller, target, None)? {
            Found::Live(entries) => {
                for live in entries.into_iter().map(|entry| entry.live) {
                    if workloads.iter().all(|known| known.record.id != live.record.id) {
                        workloads.push(live);
                    }
                }
            }
            Found::Ended(record) => {
                caller.inform(format!("{target} had already ended"));
                ended.push(*record);
            }
        }
    }
    ended.extend(stop_all(caller, &workloads)?);
    Ok(ended)
}

/// Denies a caller that has named a session which is not its own, whether or not that holds what was asked for.
pub(super) fn authorise_scope(caller: &Caller, action: impl std::fmt::Display) -> Result<()> {
    if caller.store()?.session(caller.scope()).is_some() { caller.authorise(action, caller.scope()) } else { Ok(()) }
}

/// Nothing is stopped unless the caller may stop them all.
pub(crate) fn stop_all(caller: &Caller, workloads: &[Live]) -> Result<Vec<Record>> {
    for live in workloads {
        sharing::authorise_stop(caller, format_args!("stop {}", live.record.title()), live)?;
    }
    guard::stop::stop_all(caller.store()?, workloads, None)
}

/// Every target is looked up before the first wait, so a mistake in the last is reported at once.
/// What has not ended within `timeout` is left alone, and its record has no end.
pub fn wait(caller: &Caller, targets: &[Target], timeout: Option<Duration>) -> Result<Vec<Record>> {
    let deadline = timeout.map(|timeout| clock::awake() + timeout);
    let found: Vec<Found> = targets.iter().map(|target| find::find(caller, target, None)).collect::<Result<_>>()?;
    let mut records = Vec::new();
    for found in found {
        match found {
            Found::Ended(record) => records.push(*record),
            Found::Live(entries) => {
                for entry in entries {
                    if caller.runs_in(&entry.live.record) {
                        return Err(Error::usage(format!(
                            "cannot wait for {} from inside it",
                            entry.live.record.title()
                        )));
                    }
                    let (store, left) = (caller.store()?, deadline.map(|it| it.saturating_sub(clock::awake())));
                    if guard::stop::ends_within(store, &entry.live, left)? {
                        records.push(guard::stop::await_record(store, &entry.live, None)?);
                    } else {
                        records.push(entry.live.record);
                    }
                }
            }
        }
    }
    Ok(records)
}
