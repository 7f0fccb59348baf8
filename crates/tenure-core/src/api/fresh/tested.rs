//! The code that a `with` ran against, so that `report` can say whether it has changed since.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::assess::{self, Assessment, Assessor};
use super::under_policy;
use crate::api::caller::Caller;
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
            && let Some(root) = assess::worktree_of(service)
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

/// Those of `passes` that were against stale code, or code that has changed since or may not be compared from
/// here. Each has that as its reason.
pub(in crate::api) fn stale_passes(caller: &Caller, passes: &[Record]) -> Vec<Record> {
    let (Ok(store), Ok(mut assessor)) = (caller.store(), Assessor::new(caller)) else { return Vec::new() };
    // Many passes are of the same code, and a scan can take a tenth of a second.
    let mut scanned: Vec<(Baseline, Option<String>)> = Vec::new();
    let mut stale = Vec::new();
    for pass in passes.iter().filter(|pass| !pass.attribution.is_empty()) {
        let was_stale = pass.attribution.iter().find(|service| service.fresh == Some(false));
        let mut reason = was_stale.map(|service| format!("{} was stale during the run", service.name));
        let tested: Tested = store.tested(&pass.session, &pass.id).unwrap_or_default();
        for baseline in tested.sources {
            if !scanned.iter().any(|(known, _)| *known == baseline) {
                let changed = baseline.changes(store).ok().flatten();
                let why =
                    changed.map(|files| format!("the sources of {} have changed since{files}", baseline.service.1));
                scanned.push((baseline.clone(), why));
            }
            reason = reason.or(scanned.iter().find(|(known, _)| *known == baseline).and_then(|(_, why)| why.clone()));
        }
        for (root, before) in tested.worktrees {
            let root = Path::new(&root);
            if reason.is_some() || !marker::is_worktree_root(root) {
                continue;
            }
            if git::is_forbidden() {
                reason = Some("not compared: this server runs no git; `tenure report` in a shell does".into());
            } else if tested.is_under_policy && !under_policy::may_run_git_in(root) {
                reason = Some(format!(
                    "not compared: a sandboxed call chose {}, and git would obey that repository's settings",
                    root.display()
                ));
            } else if let Ok((worktree, now)) = assessor.worktree(root)
                && let Ok(files) = worktree.changes(&before, now)
                && !files.is_empty()
            {
                reason = Some(format!("the worktree has changed since{files}"));
            }
        }
        if reason.is_some() {
            stale.push(Record { reason, ..pass.clone() });
        }
    }
    stale
}
