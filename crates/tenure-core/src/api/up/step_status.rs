//! A step's last success, and whether the step has to run again.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use tenure_sys::log::LogFailure;

use super::Verb;
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::api::fresh::{Assessor, Inputs, LastSuccess};
use crate::api::list;
use crate::model::error::{Cannot, Result};
use crate::model::fresh::{Change, Demand};
use crate::model::names::Name;
use crate::model::place::CONFIG_LABEL;
use crate::model::record::{Kind, Outcome, Record};
use crate::model::step::{self, Facts};
use crate::model::time::Timestamp;
use crate::store::services::{Note, ServiceFolder};
use crate::workspace::place;
use crate::workspace::sources::{self, Baseline, Scan};

/// How far one call of `up` has come.
#[derive(Default)]
pub(in crate::api) struct Progress {
    /// The latest record of each entry that it has reached.
    pub records: BTreeMap<Name, Record>,
    /// The services that were not live when it began.
    pub missing: BTreeSet<Name>,
    /// The services that it has restarted, and the steps that it has run.
    pub restarted: BTreeSet<Name>,
    /// The live services that it is going to restart, of those for which that decides whether a step runs.
    pub stale: BTreeSet<Name>,
}

/// What one call of `up` knows about the entries around a step.
pub(in crate::api) struct Context<'a> {
    pub project: &'a Project,
    /// The entries that the call is about.
    pub selected: &'a [&'a Definition],
    pub progress: &'a Progress,
    pub verb: Verb,
}

pub(in crate::api) struct StepStatus {
    pub is_due: bool,
    /// The record of the step's last run, if that succeeded.
    pub record: Option<Record>,
    /// What has changed since the start of that run.
    pub change: Option<Change>,
    pub(super) inputs: Inputs,
    /// Its sources as they are now.
    pub sources: Option<Baseline>,
    /// Why those can't all be compared.
    pub doubt: Option<String>,
}

fn folder(caller: &Caller, project: &Project, step: &Name) -> Result<ServiceFolder> {
    Ok(caller.store()?.service_folder(caller.scope(), step, Some(&project.place())))
}

pub(in crate::api) fn of(
    caller: &Caller,
    assessor: &mut Assessor<'_>,
    context: &Context<'_>,
    step: &Definition,
    is_named: bool,
) -> Result<StepStatus> {
    let (project, name) = (context.project, &step.name);
    let (has_sources, must_be_fresh) = (step.tracked.sources.is_some(), context.verb == Verb::With(Demand::Fresh));
    let folder = folder(caller, project, name)?;
    let (scan, doubt) = scan_sources(caller, project, step, &folder)?;
    let mut inputs = Inputs::now(project, step, scan.as_ref());
    let (mut change, mut edited) = (None, None);
    let mut is_in_doubt = has_sources;
    let record = match folder.read::<LastSuccess>(Note::Step) {
        Some(Some((then, record))) if then.is_of_same_folder(&inputs) => {
            change = then.change(step, scan.as_ref());
            // A step with no sources may not be safe to run twice.
            if change.is_none() && (has_sources || must_be_fresh) {
                change = assessor.moved_since_step(project, &record, &then).map(Change::Address);
            }
            edited = assessor.changes_since_step(project, &then);
            // Sources that can't be listed at all may have changed, so a run with them outdates what needs the step.
            if change.is_none() && edited.is_none() && scan.is_some() == has_sources {
                inputs.since = then.since;
            }
            is_in_doubt = doubt.is_some();
            Some(record)
        }
        None if context.verb == Verb::Up => success_of_first_release(caller, project, name)?,
        Some(_) | None => None,
    };

    let mut facts = Facts {
        is_named,
        is_for_with: context.verb != Verb::Up,
        must_be_fresh,
        is_behind: edited.is_some(),
        has_sources,
        success_stands: record.is_some() && change.is_none() && !is_in_doubt,
        ..Facts::default()
    };
    add_related_entries(&mut facts, context, name, record.as_ref());
    let is_due = step::is_due(facts);
    if is_due && !has_sources {
        inputs.worktree = assessor.tracked_files(project);
    }
    let sources = scan.zip(step.tracked.sources.clone()).map(|(scan, globs)| Baseline {
        service: (caller.scope().clone(), name.clone(), Some(project.place())),
        root: project.folder().into(),
        globs,
        digest: scan.digest,
    });
    if must_be_fresh {
        change = change.or(edited.map(Change::Worktree));
    }
    Ok(StepStatus { is_due, record, change, inputs, sources, doubt })
}

/// Adds what follows from the entries that the step needs, and from the services that need it.
fn add_related_entries(facts: &mut Facts, context: &Context<'_>, step: &Name, last_success: Option<&Record>) {
    let Context { project, selected, progress, .. } = *context;
    for other in selected {
        let is_missing = progress.missing.contains(&other.name);
        if project.depends(step, &other.name) {
            facts.has_services |= !other.is_step();
            facts.follows_a_start |= is_missing || progress.restarted.contains(&other.name);
            let started = progress.records.get(&other.name).and_then(|it| start_that_counts(project, it));
            facts.success_stands &= started <= last_success.map(|last| last.started);
        } else if project.depends(&other.name, step) && !other.is_step() {
            facts.has_services = true;
            facts.precedes_a_start |= is_missing;
            facts.precedes_a_restart |= progress.stale.contains(&other.name) && project.is_own_step(&other.name, step);
        }
    }
}

/// When something that a step needs was last started. The step has to run again if that is after its own last run,
/// because a restarted database may have lost what the step put in it. In a file that uses neither `sources` nor
/// `reloads`, steps may not be safe to run twice, so only a service's first start counts there.
fn start_that_counts(project: &Project, needed: &Record) -> Option<Timestamp> {
    match needed.kind {
        _ if project.declares_any() => needed.attempts.last().map(|attempt| attempt.started),
        Kind::Service => Some(needed.started),
        _ => None,
    }
}

/// Returns the scan, if there is one, and why it is missing or incomplete.
fn scan_sources(
    caller: &Caller,
    project: &Project,
    step: &Definition,
    folder: &ServiceFolder,
) -> Result<(Option<Scan>, Option<String>)> {
    let Some(globs) = &step.tracked.sources else { return Ok((None, None)) };
    let scan = sources::scan(caller.store()?, folder, project.folder(), globs);
    let doubt = match &scan {
        Ok(scan) => scan.doubt.clone(),
        Err(why) => Some(why.clone()),
    };
    if let Some(why) = &doubt {
        caller.warn(format!("{} runs each time, because its sources can't be compared: {why}", step.name));
    }
    Ok((scan.ok(), doubt))
}

/// The first release kept no note for a step, so the step's last run is looked for in the journal.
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

/// Clears the step's last success before a run. A failure here is an error, because that success could otherwise
/// outlast a later failed run.
pub(super) fn forget(caller: &Caller, project: &Project, step: &Name) -> Result<()> {
    folder(caller, project, step)?
        .write(Note::Step, &LastSuccess::None)
        .cannot(format_args!("note the start of {step}"))
}

/// Notes the successes of the steps that one call has run so far. The earlier ones are noted again, because what a later
/// step has written is no edit for them either.
pub(super) fn remember(caller: &Caller, project: &Project, steps: &mut [(Name, Inputs, Record)]) -> Result<()> {
    let mut assessor = Assessor::new(caller)?;
    for (step, inputs, record) in steps {
        if let Some(noted) = &mut inputs.worktree {
            assessor.add_untracked_files(project, noted);
        }
        // If this fails, the step only runs once more than it had to.
        folder(caller, project, step)?.write(Note::Step, &Some((inputs, record))).log_failure();
    }
    Ok(())
}
