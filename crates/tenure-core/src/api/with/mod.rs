//! Binding a run to the services that it tests.

mod bind;
mod env;
mod survey;
mod wait;

use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tenure_sys::log::LogFailure;

use self::survey::Survey;
use super::caller::Caller;
use super::config::Project;
use super::find::{self, Target};
use super::fresh::{Refresh, Refreshed};
use super::serve::Served;
use super::{network, up, variables};
use crate::guard::attachments::Attachments;
use crate::model::error::{Error, Result};
use crate::model::fresh::Demand;
use crate::model::names::{Name, SessionName};
use crate::model::place::Purpose;
use crate::model::record::Record;
use crate::model::spec::Spec;
use crate::model::verdict::Refusal;
use crate::net::url;
use crate::plan::Plan;

const MAX_SERVICES: usize = 32;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Wanted {
    pub services: Vec<Target>,
    pub pinned: bool,
    pub require_marker: bool,
    pub fresh: bool,
}

/// What has to be done before the run.
pub enum Task {
    /// Bring up these names of a file, in the session that has them.
    Up { session: SessionName, project: Rc<Project>, names: Vec<Name> },
    /// Restart a service of `tenure serve`.
    Restart(Box<Record>),
}

impl Wanted {
    /// Refuses a request that is wrong regardless of which services are live.
    pub fn check(&self) -> Result<()> {
        let mut distinct: Vec<&Target> = Vec::new();
        for target in &self.services {
            if !distinct.contains(&target) {
                distinct.push(target);
            }
            if distinct.len() > MAX_SERVICES {
                return Err(Error::usage(format!("a run can be bound to at most {MAX_SERVICES} services")));
            }
        }
        let mut names = Vec::new();
        for target in distinct {
            if let Target::Name(name) = target {
                names.push(name);
            }
        }
        variables::check_distinct(&names)
    }

    pub fn demand(&self) -> Demand {
        if self.fresh { Demand::Fresh } else { Demand::IfDeclared }
    }
}

impl Task {
    /// Does a [`Task::Restart`]. Returns the start that failed, if it did.
    pub fn restart(caller: &Caller, wanted: &Wanted, service: &Record) -> Result<Option<Served>> {
        match Refresh::by_keeper(caller, wanted.demand()).apply(service)? {
            Refreshed::Restarted(served) if !served.is_up() => Ok(Some(*served)),
            Refreshed::Restarted(_) | Refreshed::Kept | Refreshed::Gone => Ok(None),
        }
    }
}

/// Moves this process to the private network that the services are in, or will be. This comes before the run is planned.
pub fn enter_network(caller: &Caller, wanted: &Wanted, spec: &mut Spec) -> Result<()> {
    // A run that finds no service, or no file, says so later.
    let mut missing = Vec::new();
    for target in &wanted.services {
        match find::live_service(caller, target, Purpose::Use) {
            Ok(entry) => network::go_beside(caller, &entry.live, spec)?,
            Err(_) => missing.push(target),
        }
    }
    if !missing.is_empty()
        && let Ok(Some(project)) = Project::in_use(caller)
        && missing.iter().any(|target| matches!(target, Target::Name(name) if project.get(name).is_some()))
    {
        up::enter_network(caller, &project)?;
    }
    Ok(())
}

/// Gets the services ready, exports their URLs, and returns what the front needs to watch them. `carry_out` does what
/// has to be done first, and tells of it in the caller's own way.
pub fn prepare(
    caller: &Caller,
    wanted: &Wanted,
    plan: &mut Plan,
    carry_out: &dyn Fn(&Task) -> Result<(), Refusal>,
) -> Result<Attachments, Refusal> {
    let first = Survey::take(caller, wanted)?;
    for task in &first.tasks {
        carry_out(task)?;
    }
    let mut latest = if first.tasks.is_empty() { None } else { Some(first.take_again(caller, wanted)?) };
    // A step may rewrite one of its own sources, as `npm install` does its lock file. A second run leaves that as it is.
    if let Some(second) = latest.as_ref().filter(|second| second.has_edited_step) {
        second.tasks.iter().try_for_each(carry_out)?;
        latest = Some(first.take_again(caller, wanted)?);
    }
    if wait::for_all(caller, latest.as_ref().unwrap_or(&first))? {
        latest = Some(first.take_again(caller, wanted)?);
    }
    let survey = latest.as_ref().unwrap_or(&first);
    survey.check_all_up()?;
    Ok(bind::attach(caller, wanted, survey, plan)?)
}

/// Keeps the password in a live service's `url` out of the record of a command that was given that URL.
pub fn hide_passwords(caller: &Caller, plan: &mut Plan) {
    let written: Vec<_> = plan.spec.command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    if !written.iter().any(|word| word.contains("://")) {
        return;
    }
    let entries = caller.store().ok().and_then(|store| store.entries().log_failure()).unwrap_or_default();
    let mut words = written.clone();
    for template in entries.iter().filter_map(|entry| url::template_of(&entry.live)) {
        for word in &mut words {
            *word = template.hide_secrets_in(word);
        }
    }
    if words != written {
        plan.recorded_command = Some(words.into_iter().map(Into::into).collect());
    }
}
