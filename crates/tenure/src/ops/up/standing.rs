//! A step's last success, and whether it still stands.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Verb;
use crate::model::digest::Digest;
use crate::model::error::{Cannot, Result};
use crate::model::fresh::{Change, Demand, Doubt, Findings};
use crate::model::names::Name;
use crate::model::origin::Config;
use crate::model::place::CONFIG_LABEL;
use crate::model::record::{Kind, Outcome, Record};
use crate::model::step::{self, Facts};
use crate::model::time::Timestamp;
use crate::ops::caller::Caller;
use crate::ops::config::{Definition, Project};
use crate::ops::list;
use crate::store::Store;
use crate::store::services::{Note, ServiceFolder};
use crate::sys::{self, clock};
use crate::workspace::place;
use crate::workspace::sources::{self, Scan};

/// What a step is run with. It is noted before the run, so that an edit during the run counts as a change.
#[derive(Serialize, Deserialize)]
pub(super) struct Inputs {
    config: Config,
    sources: Option<Digest>,
    /// A worktree that is made again at the same path may get the same inode, but not the same birth time.
    born: Option<SystemTime>,
    /// When it was first run with these sources and this definition.
    since: Timestamp,
}

/// The note in a step's folder. It is `None` from the start of a run until that has succeeded.
type LastSuccess = Option<(Inputs, Record)>;

/// Where a step stands among the entries that one call brings up.
pub(in crate::ops) struct Context<'a> {
    pub project: &'a Project,
    /// The entries that the call is about.
    pub selected: &'a [&'a Definition],
    /// The latest record of each of them that is up or done.
    pub records: &'a BTreeMap<Name, Record>,
    /// The services that were not live when the call began.
    pub missing: &'a BTreeSet<Name>,
    /// The services that this call has restarted, and the steps that it has run.
    pub restarted: &'a BTreeSet<Name>,
    /// The services that it is going to restart.
    pub stale: &'a BTreeSet<Name>,
    pub verb: Verb,
}

pub(in crate::ops) struct Standing {
    pub is_due: bool,
    /// Of its last run, if that succeeded.
    pub record: Option<Record>,
    /// What has changed since that run, in words.
    pub(super) change: Option<String>,
    pub(super) inputs: Inputs,
}

fn folder(caller: &Caller, project: &Project, step: &Name) -> Result<ServiceFolder> {
    Ok(caller.store()?.service_folder(caller.scope(), step, Some(&project.place())))
}

pub(in crate::ops) fn of(
    caller: &Caller,
    context: &Context<'_>,
    step: &Definition,
    is_named: bool,
) -> Result<Standing> {
    let (project, name) = (context.project, &step.name);
    let folder = folder(caller, project, name)?;
    let scan = scan_sources(caller, project, step, &folder)?;
    let mut inputs = Inputs {
        config: step.config(sys::random()),
        sources: scan.as_ref().map(|scan| scan.digest.clone()),
        born: project.folder().metadata().and_then(|found| found.created()).ok(),
        since: clock::wall(),
    };
    let (mut change, mut is_in_doubt) = (None, step.tracked.sources.is_some());
    let record = match folder.read::<LastSuccess>(Note::Step) {
        Some(Some((then, record))) if then.born == inputs.born => {
            change = compare(&then, step, scan.as_ref()).map(|change| change.to_string());
            if change.is_none() {
                inputs.since = then.since;
            }
            is_in_doubt &= scan.as_ref().is_none_or(|scan| scan.doubt.is_some());
            Some(record)
        }
        Some(_) => None,
        None if context.verb != Verb::Up => None,
        None => success_of_first_release(caller, project, name)?,
    };

    let mut facts = Facts {
        is_named,
        is_for_with: context.verb != Verb::Up,
        must_be_fresh: context.verb == Verb::With(Demand::Fresh),
        has_sources: step.tracked.sources.is_some(),
        success_stands: record.is_some() && change.is_none() && !is_in_doubt,
        ..Facts::default()
    };
    for other in context.selected {
        let is_missing = context.missing.contains(&other.name);
        if project.depends(name, &other.name) {
            facts.has_services |= !other.is_step();
            facts.follows_a_start |= is_missing || context.restarted.contains(&other.name);
            // A database that has been restarted may have lost what the step put in it.
            let latest_start = context.records.get(&other.name).and_then(|it| it.attempts.last()).map(|it| it.started);
            facts.success_stands &= latest_start <= record.as_ref().map(|last| last.started);
        } else if project.depends(&other.name, name) && !other.is_step() {
            facts.has_services = true;
            facts.precedes_a_start |= is_missing;
            facts.precedes_a_restart |=
                context.stale.contains(&other.name) && project.own_steps(&other.name).iter().any(|it| it.name == *name);
        }
    }
    Ok(Standing { is_due: step::is_due(facts), record, change, inputs })
}

/// Adds to `findings` what the last runs of a service's own steps say about it. This reads no sources.
pub(in crate::ops) fn compare_with_steps(store: &Store, project: &Project, service: &Record, findings: &mut Findings) {
    let (Some(name), [earlier @ .., current]) = (&service.name, &service.attempts[..]) else { return };
    for step in project.own_steps(name) {
        let folder = store.service_folder(&service.session, &step.name, Some(&project.place()));
        let doubt = |why: &str| Doubt::Other(format!("{} {why}; `tenure up` runs it again", step.name));
        match folder.read::<LastSuccess>(Note::Step) {
            None => findings.doubts.push(doubt("has no success on record")),
            Some(None) => findings.doubts.push(doubt("did not succeed the last time")),
            Some(Some((then, _))) if compare(&then, step, None).is_some() => findings.doubts.push(doubt("has changed")),
            // If a service that has `sources` reads what a step makes, those cover it.
            Some(Some(_)) if findings.tracked.is_declared() => {}
            Some(Some((then, _))) if step.tracked.sources.is_some() => {
                if then.since > current.started {
                    findings.changes.push(Change::Step(step.name.clone()));
                }
            }
            // After a restart without the step, it may run what the step made of earlier code.
            Some(Some((_, run))) => {
                if earlier.last().is_some_and(|previous| !(previous.started..=current.started).contains(&run.started)) {
                    findings.doubts.push(Doubt::Ordinary);
                }
            }
        }
    }
}

fn scan_sources(caller: &Caller, project: &Project, step: &Definition, folder: &ServiceFolder) -> Result<Option<Scan>> {
    let Some(globs) = &step.tracked.sources else { return Ok(None) };
    let scan = sources::scan(caller.store()?, folder, project.folder(), globs);
    if let Some(why) = scan.as_ref().map_or_else(Some, |scan| scan.doubt.as_ref()) {
        caller.warn(format!("{} runs each time, because its sources can't be compared: {why}", step.name));
    }
    Ok(scan.ok())
}

fn compare(then: &Inputs, step: &Definition, scan: Option<&Scan>) -> Option<Change> {
    let keys = then.config.changed_keys(&step.config(then.config.salt));
    if !keys.is_empty() {
        return Some(Change::Definition(keys));
    }
    match (&then.sources, scan?) {
        (Some(earlier), scan) => scan.changes_since(earlier).map(Change::Sources),
        (None, _) => Some(Change::Sources(Default::default())),
    }
}

/// That release kept no note, so its last run is looked for in the journal.
fn success_of_first_release(caller: &Caller, project: &Project, step: &Name) -> Result<Option<Record>> {
    let is_of_step = |record: &Record| {
        record.name.as_ref() == Some(step)
            && record.kind == Kind::Task
            && record.session == *caller.scope()
            && record.labels.contains_key(CONFIG_LABEL)
            && place::of_record(record).is_some_and(|theirs| theirs.path() == project.place().path())
    };
    let last = list::each_ended(caller, caller.store()?, false, |record| match record {
        Some(record) if is_of_step(&record) => ControlFlow::Break(record),
        _ => ControlFlow::Continue(()),
    })?;
    Ok(last.filter(|record| record.place.is_none() && record.outcome == Outcome::Succeeded))
}

/// Before a run. If this failed in silence, an earlier success could outlast a later failure.
pub(super) fn forget(caller: &Caller, project: &Project, step: &Name) -> Result<()> {
    folder(caller, project, step)?
        .write(Note::Step, &LastSuccess::None)
        .cannot(format_args!("note the start of {step}"))
}

pub(super) fn remember(caller: &Caller, project: &Project, step: &Name, inputs: Inputs, record: &Record) -> Result<()> {
    // If this fails, the step only runs once more than it had to.
    let _ = folder(caller, project, step)?.write(Note::Step, &Some((inputs, record)));
    Ok(())
}
