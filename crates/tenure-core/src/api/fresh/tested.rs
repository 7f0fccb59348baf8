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

/// Compares passes with the code that they ran against.
pub(in crate::api) struct Comparer<'a> {
    assessor: Assessor<'a>,
    /// Many passes are of the same code, and a scan can take a tenth of a second.
    scanned: Vec<(Baseline, Option<String>)>,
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
        let mut reasons: Vec<String> = Vec::new();
        for baseline in tested.sources {
            reasons.extend(self.compare_sources(baseline));
        }
        for (root, before) in tested.worktrees {
            reasons.extend(self.compare_worktree(Path::new(&root), &before, tested.is_under_policy));
        }
        // A known change says more than a doubt.
        reasons.into_iter().min_by_key(|reason| reason.starts_with("not compared"))
    }

    fn compare_sources(&mut self, baseline: Baseline) -> Option<String> {
        if let Some((_, why)) = self.scanned.iter().find(|(known, _)| *known == baseline) {
            return why.clone();
        }
        let (_, service, _) = &baseline.service;
        let why = match baseline.changes(self.assessor.store) {
            Ok(changed) => changed.map(|files| format!("the sources of {service} have changed since{files}")),
            Err(why) => Some(format!("not compared: {why}")),
        };
        self.scanned.push((baseline, why.clone()));
        why
    }

    fn compare_worktree(&mut self, root: &Path, before: &State, is_under_policy: bool) -> Option<String> {
        if !marker::is_worktree_root(root) {
            return None;
        }
        if git::is_forbidden() {
            return Some("not compared: this server runs no git; `tenure report` in a shell does".into());
        }
        if is_under_policy && !under_policy::may_run_git_in(root) {
            return Some(format!(
                "not compared: a sandboxed call chose {}, and git would obey that repository's settings",
                root.display()
            ));
        }
        match self.assessor.changes_in_worktree(root, before) {
            Ok(files) if files.is_empty() => None,
            Ok(files) => Some(format!("the worktree has changed since{files}")),
            Err(why) => Some(format!("not compared: {why}")),
        }
    }
}
