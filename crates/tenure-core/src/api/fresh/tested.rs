//! The code that a `with` ran against, so that `report` can say whether it has changed since.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::worktree::worktree_of;
use super::{Assessment, Assessor, under_policy};
use crate::api::caller::Caller;
use crate::model::error::Result;
use crate::model::record::Record;
use crate::store::live::Live;
use crate::workspace::sources::Baseline;
use crate::workspace::worktree::State;
use crate::workspace::{git, marker};

#[derive(Default, Serialize, Deserialize)]
pub(in crate::api) struct Tested {
    pub sources: Vec<Baseline>,
    worktrees: Vec<(OsString, State)>,
    /// A sandboxed call has chosen those worktrees.
    #[serde(default)]
    is_under_policy: bool,
}

impl Tested {
    pub fn add(&mut self, assessor: &mut Assessor<'_>, service: &Live, assessment: &Assessment) {
        self.is_under_policy = under_policy::is_sandboxed();
        self.sources.extend(assessment.sources.clone());
        // Without `sources`, or with a reloader that follows other files too, its code is the worktree.
        let tracked = &assessment.findings.tracked;
        if (tracked.sources.is_none() || tracked.reloads)
            && let Some(root) = worktree_of(service)
            && self.worktrees.iter().all(|(known, _)| *known != root)
            && let Ok((_, state)) = assessor.worktree(&root)
        {
            self.worktrees.push((root.into(), state.clone()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.worktrees.is_empty()
    }
}

/// The sentence that says what has changed, if anything has. An error says why the code can't be compared.
type Comparison = Result<Option<String>, String>;

/// Compares passes with the code that they ran against.
pub(in crate::api) struct Comparer<'a> {
    assessor: Assessor<'a>,
    /// Many passes are of the same code, and a scan can take a tenth of a second.
    scanned: Vec<(Baseline, Comparison)>,
}

impl<'a> Comparer<'a> {
    pub fn new(caller: &'a Caller) -> Result<Self> {
        Ok(Self { assessor: Assessor::new(caller)?, scanned: Vec::new() })
    }

    /// `None` unless its code was stale, has changed since or can't be compared from here.
    pub fn why_stale(&mut self, pass: &Record) -> Option<String> {
        if let Some(service) = pass.attribution.iter().find(|service| service.fresh == Some(false)) {
            return Some(format!("{} was stale during the run", service.name));
        }
        let tested: Tested = self.assessor.store.tested(&pass.session, &pass.id)?;
        // A known change says more than a doubt.
        let mut doubt = None;
        for baseline in tested.sources {
            match self.compare_sources(baseline) {
                Ok(None) => {}
                Ok(Some(change)) => return Some(change),
                Err(why) => doubt = doubt.or(Some(why)),
            }
        }
        for (root, before) in tested.worktrees {
            match self.compare_worktree(Path::new(&root), &before, tested.is_under_policy) {
                Ok(None) => {}
                Ok(Some(change)) => return Some(change),
                Err(why) => doubt = doubt.or(Some(why)),
            }
        }
        doubt.map(|why| format!("not compared: {why}"))
    }

    fn compare_sources(&mut self, baseline: Baseline) -> Comparison {
        if let Some((_, comparison)) = self.scanned.iter().find(|(known, _)| *known == baseline) {
            return comparison.clone();
        }
        let (_, service, _) = &baseline.service;
        let comparison = match baseline.changes(self.assessor.store) {
            Ok(Some(files)) => Ok(Some(format!("the sources of {service} have changed since{files}"))),
            Ok(None) => Ok(None),
            Err(why) => Err(why),
        };
        self.scanned.push((baseline, comparison.clone()));
        comparison
    }

    fn compare_worktree(&mut self, root: &Path, before: &State, is_under_policy: bool) -> Comparison {
        // Only a worktree that is known to be removed has no code left to compare.
        if let Err(cause) = root.join(".git").try_exists() {
            return Err(format!("cannot look at {}: {cause}", root.join(".git").display()));
        }
        if !marker::is_worktree_root(root) {
            return Ok(None);
        }
        if git::is_forbidden() {
            return Err("this server runs no git; `tenure report` in a shell does".into());
        }
        if is_under_policy && !under_policy::may_run_git_in(root) {
            let root = root.display();
            return Err(format!("a sandboxed call chose {root}, and git would obey that repository's settings"));
        }
        let files = self.assessor.changes_in_worktree(root, before)?;
        Ok(if files.is_empty() { None } else { Some(format!("the worktree has changed since{files}")) })
    }
}
