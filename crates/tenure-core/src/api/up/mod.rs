//! `up` and `down`: the services of a `tenure.toml`, in the order of their needs.

mod pending;
mod running;
mod step;
pub(super) mod step_status;
mod turn;
mod unit;
mod update;

use std::cmp::Reverse;
use std::time::Duration;

use self::unit::{Addresses, Draft};
use self::update::Updater;
use super::caller::Caller;
use super::config::Project;
use super::fresh::Assessor;
use super::serve::Served;
use super::{places, stop, sweep};
use crate::model::error::{Error, Result};
use crate::model::fresh::Demand;
use crate::model::names::Name;
use crate::model::place::CONFIG_LABEL;
use crate::model::record::{Kind, Record};
use crate::model::signal::Signal;
use crate::store::live::Live;
use crate::workspace::place;

pub struct Request<'a> {
    /// The entries to bring up, with all that they need. An empty list means the whole file.
    pub names: &'a [Name],
    pub verb: Verb,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verb {
    Up,
    With(Demand),
    Restart,
}

impl Request<'_> {
    fn demand_on(&self, service: &Name) -> Demand {
        match self.verb {
            Verb::With(demand) => demand,
            Verb::Restart if self.names.contains(service) => Demand::Restart,
            Verb::Up | Verb::Restart => Demand::IfDeclared,
        }
    }
}

pub enum Event<'a> {
    /// This comes every quarter of a second, with the latest line of output of one of the entries that are starting.
    Waiting {
        names: &'a [&'a str],
        waited: Duration,
        latest: &'a str,
    },
    /// A service is ready or a step has succeeded, now or from before.
    Up(&'a Served),
    Note(&'a str),
    /// Lines may follow on stderr, so a line of progress has to make room.
    Busy,
}

/// Why an `up` was given up.
pub enum Failure {
    /// A service that did not become ready, or a step that failed.
    Start(Box<Served>),
    /// A service that was ready, and has ended since.
    Died(Box<Served>),
    Error(crate::model::error::Error),
    /// A signal interrupted the call. The caller should now exit by that signal.
    Interrupted(Signal),
}

pub struct UpResult {
    /// The latest record of each service and step that was reached, in the order of the file.
    pub records: Vec<Record>,
    /// With a failure, what this call had started is stopped again, and nothing else.
    pub failure: Option<Failure>,
}

/// Starts what is missing, and restarts what is stale and has `sources` or `reloads`.
///
/// It leaves no thread behind, so the caller may go on to become a front. The fronts of the new
/// services stay its children.
pub fn up(
    caller: &Caller,
    project: &Project,
    request: &Request<'_>,
    on_event: &mut dyn FnMut(Event<'_>),
) -> Result<UpResult> {
    let selected = project.select(request.names)?;
    // A mistake in an entry starts nothing. `with` need not be able to start what is live already.
    let live = if request.verb == Verb::Up { Vec::new() } else { live_in_place(caller, project)? };
    for definition in &selected {
        if request.verb == Verb::Up
            || !(definition.is_step() || live.iter().any(|it| it.record.name.as_ref() == Some(&definition.name)))
        {
            Draft::new(caller, project, definition)?;
        }
    }
    let _lock = turn::take(caller, project, &selected)?;
    running::run(caller, project, request, &selected, on_event)
}

/// Restarts one service of the file, with its definition as that is now. `None` if the file does not define it.
pub(super) fn restart(caller: &Caller, project: &Project, service: &Record) -> Result<Option<Served>> {
    let Some(definition) = service.name.as_ref().and_then(|name| project.get(name)) else { return Ok(None) };
    if definition.tracked.is_declared() && !project.own_steps(&definition.name).is_empty() {
        return restart_after_steps(caller, project, &definition.name);
    }
    let updater = Updater { caller, project, is_cancelled: &|| false };
    let served = updater.update(definition, service, Demand::Restart, &Addresses::new())?;
    let mut behind = updater.with_old_addresses()?;
    behind.retain(|(_, _, moved)| moved.contains(&definition.name));
    Assessor::new(caller)?.warn(&behind.into_iter().map(|(_, live, _)| (live, true)).collect::<Vec<_>>());
    Ok(served)
}

fn restart_after_steps(caller: &Caller, project: &Project, service: &Name) -> Result<Option<Served>> {
    let is_it = |served: &Served| served.record.name.as_ref() == Some(service);
    let mut restarted = None;
    let request = Request { names: std::slice::from_ref(service), verb: Verb::Restart };
    let result = up(caller, project, &request, &mut |event| match event {
        Event::Up(served) if is_it(served) => restarted = Some(served.clone()),
        Event::Note(note) => caller.warn(note.into()),
        Event::Up(_) | Event::Waiting { .. } | Event::Busy => {}
    })?;
    match result.failure {
        None => Ok(restarted),
        Some(Failure::Start(served) | Failure::Died(served)) if is_it(&served) => Ok(Some(*served)),
        Some(Failure::Start(other) | Failure::Died(other)) => {
            let title = other.record.title();
            Err(Error::failed(format!("{service} needs {title}, which has failed; see `tenure logs {title}`")))
        }
        Some(Failure::Error(error)) => Err(error),
        Some(Failure::Interrupted(_)) => Err(Error::failed(format!("the restart of {service} was interrupted"))),
    }
}

/// Stops the file's services in the caller's session, and returns their records.
pub fn down(caller: &Caller, project: &Project) -> Result<Vec<Record>> {
    stop::authorise_scope(caller, "stop the services")?;
    // The label finds a service that has since been taken out of the file.
    let is_of_file = |record: &Record| {
        let is_named = record.name.as_ref().is_some_and(|name| project.get(name).is_some());
        record.labels.contains_key(CONFIG_LABEL) || (is_named && record.kind == Kind::Service)
    };
    let place = project.place();
    // A service whose guards have died is settled first. Its record is returned too, since it may have left processes.
    let mut records = sweep::settle_abandoned(caller.store()?, None)?.settled;
    records.retain(|record| {
        let is_here = place::of_record(record).is_some_and(|theirs| theirs.is_same(&place));
        record.session == *caller.scope() && is_of_file(record) && is_here
    });
    let mut live = live_in_scope(caller)?;
    live.retain(|live| is_of_file(&live.record));
    for service in &live {
        places::warn_if_left_behind(caller, service, &place);
    }
    live.retain(|live| places::is_in(live, &place));
    records.extend(stop_in_order(caller, project, live)?);
    Ok(records)
}

fn live_in_scope(caller: &Caller) -> Result<Vec<Live>> {
    let all = sweep::inventory_before_start(caller.store()?, caller.scope())?.into_iter().map(|entry| entry.live);
    Ok(all.filter(|live| live.record.session == *caller.scope()).collect())
}

pub(super) fn live_in_place(caller: &Caller, project: &Project) -> Result<Vec<Live>> {
    let (place, mut live) = (project.place(), live_in_scope(caller)?);
    live.retain(|live| places::is_in(live, &place));
    Ok(live)
}

/// Stops each service before those that it needs. If one can't be stopped, the rest are still stopped.
fn stop_in_order(caller: &Caller, project: &Project, mut live: Vec<Live>) -> Result<Vec<Record>> {
    // What the file no longer names goes first. Its needs are not known, but they were started before it.
    let rank = |live: &Live| match live.record.name.as_ref().and_then(|name| project.depth(name)) {
        Some(depth) => (depth, None),
        None => (usize::MAX, Some(live.record.started)),
    };
    live.sort_by_key(|live| Reverse(rank(live)));
    let mut results = Vec::new();
    for wave in live.chunk_by(|a, b| rank(a) == rank(b)) {
        results.push(stop::stop_all(caller, wave));
    }
    Ok(results.into_iter().collect::<Result<Vec<_>>>()?.concat())
}
