//! `up` and `down`: the services of a `tenure.toml`, in the order of their needs.

mod running;
mod step;
mod unit;

use std::cmp::Reverse;
use std::fs::File;
use std::time::Duration;

use super::caller::Caller;
use super::config::Project;
use super::serve::Served;
use super::{stop, sweep};
use crate::model::error::{Cannot, Result};
use crate::model::names::Name;
use crate::model::record::{Kind, Record};
use crate::model::signal::Signal;
use crate::store::live::Live;

/// Holds the file's path, so that `down` finds a service that has since been taken out of it.
pub(super) const LABEL: &str = "tenure.config";

pub(crate) enum Event<'a> {
    /// Every quarter of a second, with the latest line of output of one of them.
    Waiting {
        names: &'a [&'a str],
        waited: Duration,
        latest: &'a str,
    },
    /// A service is ready or a step has succeeded, now or from before.
    Up(&'a Served),
    Note(&'a str),
}

/// Why an `up` was given up.
pub(crate) enum Failure {
    /// A service that did not become ready, or a step that failed.
    Start(Box<Served>),
    Error(crate::model::error::Error),
    /// The caller should now die of it.
    Interrupted(Signal),
}

pub(crate) struct Upped {
    /// The latest record of each service and step that was reached, in the order of the file.
    pub records: Vec<Record>,
    /// With a failure, what this call had started is stopped again, and nothing else.
    pub failure: Option<Failure>,
}

/// Starts what is missing of `names` and their needs; of all, if there are no names.
///
/// It leaves no thread behind, so the caller may go on to become a front. The fronts of the new
/// services stay its children.
pub(crate) fn up(caller: &Caller, project: &Project, names: &[Name], tell: &mut dyn FnMut(Event<'_>)) -> Result<Upped> {
    let drafts = project.select(names)?.into_iter().map(|definition| unit::Draft::new(caller, project, definition));
    let drafts = drafts.collect::<Result<Vec<_>>>()?;
    let _turn = take_turn(caller)?;
    let (units, addresses) = unit::prepare(caller, project, drafts, names)?;
    running::run(caller, project, units, addresses, tell)
}

/// One `up` at a time in a session: a second would build on services that the first may take back.
fn take_turn(caller: &Caller) -> Result<Option<File>> {
    // A step may call `tenure with`, while the `up` that waits for it has the turn.
    if caller.enclosing.iter().any(|live| live.record.labels.contains_key(LABEL)) {
        return Ok(None);
    }
    caller.store()?.take_turn_to_start(caller.scope()).map(Some).cannot("wait for another `tenure up`")
}

/// Stops the file's services in the caller's session, and returns their records.
pub(crate) fn down(caller: &Caller, project: &Project) -> Result<Vec<Record>> {
    stop::authorise_scope(caller, "stop the services")?;
    let is_of_file = |record: &Record| {
        let is_named = record.name.as_ref().is_some_and(|name| project.get(name).is_some());
        match record.labels.get(LABEL) {
            Some(path) => *path == unit::label(project),
            None => is_named && record.kind == Kind::Service,
        }
    };
    let mut live = live_in_scope(caller)?;
    live.retain(|live| is_of_file(&live.record));
    stop_in_order(caller, project, live)
}

fn live_in_scope(caller: &Caller) -> Result<Vec<Live>> {
    let all = sweep::inventory(caller.store()?)?.into_iter().map(|entry| entry.live);
    Ok(all.filter(|live| live.record.session == *caller.scope()).collect())
}

/// Each goes before what it needs. One that can't be stopped does not spare the rest.
fn stop_in_order(caller: &Caller, project: &Project, mut live: Vec<Live>) -> Result<Vec<Record>> {
    let depth = |live: &Live| live.record.name.as_ref().and_then(|name| project.depth(name)).unwrap_or(usize::MAX);
    live.sort_by_key(|live| Reverse(depth(live)));
    let waves: Vec<_> = live.chunk_by(|a, b| depth(a) == depth(b)).map(|wave| stop::stop_all(caller, wave)).collect();
    Ok(waves.into_iter().collect::<Result<Vec<_>>>()?.concat())
}
