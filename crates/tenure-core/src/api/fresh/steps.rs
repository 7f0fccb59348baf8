//! What the last runs of a service's own steps say about it. A step may be the build that makes its code.

use std::time::SystemTime;

use super::{Assessor, Inputs, LastSuccess, under_policy};
use crate::api::config::{Definition, Project};
use crate::model::fresh::{Change, Doubt, Files, Findings};
use crate::model::record::Record;
use crate::model::step;
use crate::store::live::Live;
use crate::store::services::Note;
use crate::workspace::place;
use crate::workspace::worktree::State;

impl Assessor<'_> {
    /// `None` if there is no note of the step.
    fn last_success(&self, project: &Project, service: &Record, step: &Definition) -> Option<LastSuccess> {
        self.store.service_folder(&service.session, &step.name, Some(&project.place())).read(Note::Step)
    }

    /// This reads no sources: a step whose sources have changed is run before the service is used.
    pub(super) fn compare_with_steps(&mut self, project: &Project, live: &Live, findings: &mut Findings) {
        let service = &live.record;
        let may_run_git =
            place::worktree_around(project.folder()).is_none_or(|root| under_policy::may_run_git_for(live, root));
        let (Some(name), Some(generation)) = (&service.name, service.attempts.last()) else { return };
        for step in project.own_steps(name) {
            let doubt = |why: &str| Doubt::Other(format!("{} {why}; `with --fresh` runs it again", step.name));
            match self.last_success(project, service, step) {
                None => findings.doubts.push(doubt("has no success on record")),
                Some(None) => findings.doubts.push(doubt("did not succeed the last time")),
                Some(Some((then, _))) if then.change(step, None).is_some() => {
                    findings.doubts.push(doubt("has changed"))
                }
                Some(Some((then, run))) => {
                    if let Some(other) = self.moved_since_step(project, &run, &then) {
                        findings.doubts.push(doubt(&format!("was given an address that {other} no longer has")));
                    }
                    if step::outdates(then.since.into(), generation.started.into(), &findings.tracked) {
                        findings.changes.push(Change::Step(step.name.clone()));
                    }
                    if !may_run_git {
                        findings.doubts.push(Doubt::Ordinary);
                    } else if let Some(files) = self.changes_since_step(project, &then) {
                        findings.doubts.push(Doubt::Step(step.name.clone(), files));
                    }
                }
            }
        }
    }

    /// When the latest of a service's own steps ended.
    pub(super) fn end_of_steps(&self, project: &Project, service: &Record) -> Option<SystemTime> {
        let mut latest = None;
        for step in project.own_steps(service.name.as_ref()?) {
            if let Some(Some((_, run))) = self.last_success(project, service, step) {
                latest = latest.max(run.ended.map(SystemTime::from));
            }
        }
        latest
    }

    /// The files that git tracks. With [`Self::add_untracked_files`] they stand in for the sources of a step that
    /// declares none. `None` outside git.
    pub fn tracked_files(&mut self, project: &Project) -> Option<State> {
        let (worktree, now) = self.worktree(place::worktree_around(project.folder())?).as_ref().ok()?;
        Some(worktree.tracked_part(now))
    }

    /// Adds the files that git does not track to `noted`. They are read after the step's run, so that its own output is
    /// not taken for an edit. If git gives no answer, each of them counts as a change later.
    pub fn add_untracked_files(&mut self, project: &Project, noted: &mut State) {
        let Some(root) = place::worktree_around(project.folder()) else { return };
        if let Ok((worktree, now)) = self.worktree(root) {
            worktree.copy_untracked_part(now, noted);
        }
    }

    /// The files that have changed since a step with no `sources` was run, if any have.
    pub fn changes_since_step(&mut self, project: &Project, then: &Inputs) -> Option<Files> {
        let before = then.worktree.as_ref()?;
        let root = place::worktree_around(project.folder())?;
        // A repository that has appeared since may be a sandboxed agent's. Without git, the files count as changed.
        if then.root.as_deref() != Some(root.as_os_str()) && !under_policy::may_run_git_in(root) {
            return Some(Files::default());
        }
        match self.changes_in_worktree(root, before) {
            Ok(files) if files.is_empty() => None,
            Ok(files) => Some(files),
            // If git can't compare the files, they count as changed.
            Err(_) => Some(Files::default()),
        }
    }
}
