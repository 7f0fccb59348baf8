//! What git says of the worktree that a service was started in.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tenure_sys::log::LogFailure;

use super::{Assessor, folder_of, under_policy};
use crate::api::caller;
use crate::model::fresh::{Change, Doubt, Files, Findings};
use crate::store::live::Live;
use crate::store::services::Note;
use crate::workspace::worktree::{State, Worktree};
use crate::workspace::{marker, place};

impl Assessor<'_> {
    pub(super) fn compare_worktree(&mut self, service: &Live, findings: &mut Findings) {
        let Some(origin) = &service.origin else { return };
        let (Some(root), Some(snapshot)) = (worktree_of(service), &service.snapshot) else {
            findings.doubts.push(Doubt::Ordinary);
            return;
        };
        // The outer repository may no longer list the new files in there.
        if place::worktree_around(&folder_of(origin, snapshot)) != Some(&root) {
            findings.doubts.push(Doubt::Other("its folder has become part of another git repository".into()));
        }
        let noted = self.store.folder_of(&service.record).and_then(|it| it.read::<(String, State)>(Note::Worktree));
        // The note names the generation that it was made for.
        let marker = service.record.lease.as_ref().map(|lease| &lease.marker);
        let changes = match (self.worktree(&root), noted) {
            (Err(why), _) => Err(why.clone()),
            (Ok((worktree, now)), Some((of, before))) if Some(&of) == marker => worktree.changes(&before, now),
            (Ok(_), _) => Err("its worktree could not be noted at its start; `tenure restart` tries again".into()),
        };
        match changes {
            Ok(files) if files.is_empty() => {}
            Ok(files) => findings.changes.push(Change::Worktree(files)),
            Err(why) => findings.doubts.push(Doubt::Other(why)),
        }
    }

    /// For a service that `reloads`: the time of the latest edit or step, if that is after its start.
    pub fn edit_to_reload(&mut self, service: &Live) -> Option<SystemTime> {
        let project = self.project_of(service).ok().flatten();
        let built = project.and_then(|project| self.end_of_steps(&project, &service.record));
        let edited = self.last_edit(service).max(built)?;
        if edited > service.record.attempts.last()?.started.into() { Some(edited) } else { None }
    }

    fn last_edit(&mut self, service: &Live) -> Option<SystemTime> {
        let folder = self.store.folder_of(&service.record)?;
        let (worktree, now) = self.worktree(&worktree_of(service)?).as_ref().ok()?;
        // A file whose edit has been undone is no longer uncommitted, so it is known only from the state that was last
        // saved.
        let earlier = folder.read::<State>(Note::LastSeen);
        if earlier.as_ref() != Some(now) {
            // If this write fails, `with` does not wait for the reload of such a file.
            folder.write(Note::LastSeen, now).log_failure();
        }
        worktree.last_edit(&[now, earlier.as_ref().unwrap_or(now)])
    }

    /// The files that differ from `before`, or why git can't tell.
    pub(super) fn changes_in_worktree(&mut self, root: &Path, before: &State) -> Result<Files, String> {
        match self.worktree(root) {
            Ok((worktree, now)) => worktree.changes(before, now),
            Err(why) => Err(why.clone()),
        }
    }

    pub(super) fn worktree(&mut self, root: &Path) -> &Result<(Worktree, State), String> {
        let state_folder = self.store.home();
        self.worktrees.entry(root.into()).or_insert_with(|| {
            let worktree = Worktree::look(root, state_folder)?;
            let state = worktree.state()?;
            Ok((worktree, state))
        })
    }
}

/// The root of the worktree that a service was started in, if git may be asked about it.
pub(super) fn worktree_of(service: &Live) -> Option<PathBuf> {
    let Some(root) = service.snapshot.as_ref()?.worktree.as_ref().map(Path::new) else {
        // The repository was made after the start, so it is asked only if the caller is in it.
        let root = caller::worktree();
        let is_inside = Path::new(&service.origin.as_ref()?.folder).starts_with(&root);
        let may_ask = is_inside && marker::is_worktree_root(&root) && under_policy::may_run_git_in(&root);
        return if may_ask { Some(root) } else { None };
    };
    if marker::is_worktree_root(root) && under_policy::may_run_git_for(service, root) {
        Some(root.into())
    } else {
        None
    }
}
