//! `up` and `down`: the services of a `tenure.toml`, in the order of their needs.

mod down;
mod network;
mod pending;
mod running;
mod started;
mod step;
pub(super) mod step_status;
mod turn;
mod unit;
mod update;

use std::time::Duration;

pub use self::down::down;
use self::down::undo;
pub use self::network::enter_network;
pub(super) use self::network::follow_stack;
pub use self::started::{End, Started};
use self::unit::{Addresses, Draft};
use self::update::Updater;
use super::caller::Caller;
use super::config::{Definition, Project};
use super::fresh::Assessor;
use super::places::live_in_place;
use super::serve::Served;
use super::sharing;
use crate::model::error::{Error, Result};
use crate::model::fresh::Demand;
use crate::model::names::Name;
use crate::model::record::Record;
use crate::model::signal::Signal;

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
    Error(Error),
    /// A signal interrupted the call. The caller should now exit by that signal.
    Interrupted(Signal),
}

pub struct UpResult {
    /// The latest record of each service and step that was reached, in the order of the file.
    pub records: Vec<Record>,
    /// With a failure, what this call had started is stopped again, and nothing else.
    pub failure: Option<Failure>,
    /// `None` after a failure. A caller that does not stay in the foreground drops it.
    pub started: Option<Started>,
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
    enter_network(caller, project)?;
    let caller = &sharing::enter(caller, project)?;
    check_entries(caller, project, &selected, request.verb)?;
    let _lock = turn::take(caller, project, &selected)?;
    sharing::tell_of_other_stacks(caller, project, caller.scope())?;
    if caller.in_worktree_stack() {
        note_use(caller, project, &selected)?;
    }
    running::run(caller, project, request, &selected, on_event)
}

/// A mistake in an entry starts nothing, so the entries are read first. One that may not have to start is left out if
/// the verb is not `up`, or if reading it would use up a FIFO.
fn check_entries(caller: &Caller, project: &Project, selected: &[&Definition], verb: Verb) -> Result<()> {
    let is_always_read = |definition: &Definition| verb == Verb::Up && !definition.env.has_fifo();
    let live = if selected.iter().all(|it| is_always_read(it)) { Vec::new() } else { live_in_place(caller, project)? };
    for definition in selected {
        let is_live = live.iter().any(|live| live.record.name.as_ref() == Some(&definition.name));
        let has_to_start = !definition.is_step() && !is_live;
        if is_always_read(definition) || has_to_start {
            Draft::new(caller, project, definition)?;
        }
    }
    Ok(())
}

/// This comes before anything starts, so that a failed start is in the caller's report, and no lease runs out meanwhile.
fn note_use(caller: &Caller, project: &Project, selected: &[&Definition]) -> Result<()> {
    let (place, live) = (project.place(), live_in_place(caller, project)?);
    for name in selected.iter().map(|definition| &definition.name) {
        sharing::note_entry(caller, caller.scope(), name, &place);
        if let Some(service) = live.iter().find(|live| live.record.name.as_ref() == Some(name)) {
            sharing::note_service(caller, service);
        }
    }
    Ok(())
}

/// Restarts one service of the file, with its definition as that is now. `None` if the file does not define it.
pub(super) fn restart(caller: &Caller, project: &Project, service: &Record) -> Result<Option<Served>> {
    let Some(definition) = service.name.as_ref().and_then(|name| project.get(name)) else { return Ok(None) };
    if definition.tracked.is_declared() && !project.own_steps(&definition.name).is_empty() {
        return restart_after_steps(caller, project, &definition.name);
    }
    // A new definition that asks for private ports must not move one service away from the rest.
    if !service.containment.private_ports && network::is_asked_for(project, definition) {
        enter_network(caller, project)?;
    }
    let caller = &sharing::enter(caller, project)?;
    let updater = Updater { caller, project, is_cancelled: &|| false };
    let served = updater.update(definition, service, Demand::Restart, &Addresses::new())?;
    let mut referring = Vec::new();
    for outdated in update::with_old_addresses(caller, project)? {
        if outdated.moved.contains(&definition.name) {
            // Only the address is news, so their worktrees are left out, as for a service that has just started.
            referring.push((outdated.service, true));
        }
    }
    Assessor::new(caller)?.warn(&referring);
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
