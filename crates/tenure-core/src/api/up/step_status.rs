//! A step's last success, and whether the step has to run again.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tenure_sys::log::LogFailure;

use super::Verb;
use crate::api::caller::Caller;
use crate::api::config::{Definition, Project};
use crate::api::fresh::Assessor;
use crate::api::list;
use crate::model::digest::Digest;
use crate::model::error::{Cannot, Result};
use crate::model::fresh::{Change, Demand};
use crate::model::names::Name;
use crate::model::origin::Config;
use crate::model::place::CONFIG_LABEL;
use crate::model::record::{Kind, Outcome, Record};
use crate::model::step::{self, Facts};
use crate::model::time::Timestamp;
use crate::store::services::{Note, ServiceFolder};
use crate::workspace::place;
use crate::workspace::sources::{self, Baseline, Scan};
use crate::workspace::worktree::State;

/// What a step is run with. All but the untracked files is noted before the run, so that an edit during the run
/// counts as a change.
#[derive(Serialize, Deserialize)]
pub(in crate::api) struct Inputs {
    config: Config,
    sources: Option<Digest>,
    /// Its worktree, if it has no `sources`. The untracked files are as the run has left them.
    pub worktree: Option<State>,
    /// The root of the worktree that the project was in.
    #[serde(default)]
    pub root: Option<OsString>,
    /// The birth time of the project's folder. A worktree that is made again at the same path may get the same inode,
    /// but not the same birth time.
    born: Option<SystemTime>,
    /// The ports that it was given for the services that it refers to. A build may have written them into its output.
    #[serde(default)]
    pub addresses: BTreeMap<Name, u16>,
    /// When it was first run with these inputs.
    pub since: Timestamp,
}

impl Inputs {
    pub fn has_definition(&self, step: &Definition) -> bool {
        self.config.changed_keys(&step.config(self.config.salt)).is_empty()
    }
}

/// The note in a step's folder. It is `None` from the start of a run until that has succeeded.
pub(in crate::api) type LastSuccess = Option<(Inputs, Record)>;

/// What one call of `up` knows about the entries around a step.
pub(in crate::api) struct Context<'a> {
    pub project: &'a Project,
    /// The entries that the call is about.
    pub selected: &'a [&'a Definition],
    /// The latest record of each of them that is up or done.
    pub records: &'a BTreeMap<Name, Record>,
    /// The services that were not live when the call began.
    pub missing: &'a BTreeSet<Name>,
    /// The services that this call has restarted, and the steps that it has run.
    pub restarted: &'a BTreeSet<Name>,
    /// The services that this call is going to restart.
    pub stale: &'a BTreeSet<Name>,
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
    let folder = folder(caller, project, name)?;
    let scan = scan_sources(caller, project, step, &folder)?;
    let mut inputs = Inputs {
        config: step.config(tenure_sys::random()),
        sources: scan.as_ref().map(|scan| scan.digest.clone()),
        born: project.folder().metadata().and_then(|found| found.created()).ok(),
        worktree: None,
        root: place::worktree_around(project.folder()).map(Into::into),
        addresses: BTreeMap::new(),
        since: Timestamp::now(),
    };
    let (mut change, mut edited, mut is_in_doubt) = (None, None, step.tracked.sources.is_some());
    let record = match folder.read::<LastSuccess>(Note::Step) {
        Some(Some((then, record))) if then.born == inputs.born => {
            change = compare(&then, step, scan.as_ref());
            // A step with no sources may not be safe to run twice.
            if step.tracked.sources.is_some() || context.verb == Verb::With(Demand::Fresh) {
                change = change.or_else(|| assessor.moved_since_step(project, &record, &then).map(Change::Address));
            }
            edited = assessor.changes_since_step(project, &then);
            if change.is_none() && edited.is_none() {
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
        is_behind: edited.is_some(),
        has_sources: step.tracked.sources.is_some(),
        success_stands: record.is_some() && change.is_none() && !is_in_doubt,
        ..Facts::default()
    };
    for other in context.selected {
        let is_missing = context.missing.contains(&other.name);
        if project.depends(name, &other.name) {
            facts.has_services |= !other.is_step();
            facts.follows_a_start |= is_missing || context.restarted.contains(&other.name);
            let started = context.records.get(&other.name).and_then(|it| start_that_counts(project, it));
            facts.success_stands &= started <= record.as_ref().map(|last| last.started);
        } else if project.depends(&other.name, name) && !other.is_step() {
            facts.has_services = true;
            facts.precedes_a_start |= is_missing;
            facts.precedes_a_restart |=
                context.stale.contains(&other.name) && project.own_steps(&other.name).iter().any(|it| it.name == *name);
        }
    }
    let is_due = step::is_due(facts);
    if is_due && step.tracked.sources.is_none() {
        inputs.worktree = assessor.tracked_files(project);
    }
    let sources = scan.zip(step.tracked.sources.clone()).map(|(scan, globs)| Baseline {
        service: (caller.scope().clone(), name.clone(), Some(project.place())),
        root: project.folder().into(),
        globs,
        digest: scan.digest,
    });
    if facts.must_be_fresh {
        change = change.or(edited.map(Change::Worktree));
    }
    Ok(StepStatus { is_due, record, change, inputs, sources })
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

fn scan_sources(caller: &Caller, project: &Project, step: &Definition, folder: &ServiceFolder) -> Result<Option<Scan>> {
    let Some(globs) = &step.tracked.sources else { return Ok(None) };
    let scan = sources::scan(caller.store()?, folder, project.folder(), globs);
    let doubt = match &scan {
        Ok(scan) => scan.doubt.as_ref(),
        Err(why) => Some(why),
    };
    if let Some(why) = doubt {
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
