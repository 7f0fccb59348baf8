//! Noting what is on disk just before a generation starts, so that a later change can be seen.

use std::path::Path;

use tenure_sys::log::LogFailure;

use super::Service;
use crate::guard::keeper::helper::Helper;
use crate::guard::keeper::tree::Tree;
use crate::model::attribution::Build;
use crate::model::digest::Digest;
use crate::model::origin::{Origin, Snapshot};
use crate::model::place::Folder;
use crate::plan::StartGroup;
use crate::role::Role;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::services::{Note, ServiceFolder};
use crate::wire;
use crate::workspace::worktree::Worktree;
use crate::workspace::{place, sources};

/// What a generation starts from, and the commit that this is.
pub(super) type Noted = (Option<Digest>, Option<Build>);

impl Service {
    /// Has a helper note the sources that this generation starts from. Returns whether there is one to wait for.
    pub fn start_snapshot(&mut self, live: &Live, tree: &mut Tree<'_>) -> bool {
        let (Some(origin), Some(lease)) = (live.origin.clone(), &live.record.lease) else { return false };
        if !has_work(&origin, &self.cwd) {
            return false;
        }
        let (store, folder, cwd, marker) =
            (self.store.clone(), self.folder.clone(), self.cwd.clone(), lease.marker.clone());
        // A later generation may follow an edit, which the group's look came before.
        let group = if self.has_started_snapshot { None } else { tree.plan.start_group.clone() };
        self.has_started_snapshot = true;
        let started = Helper::start(Role::Sources, tree, move |result| {
            let noted = take(&store, &folder, &origin, &cwd, &marker, group.as_ref());
            wire::send(result, &noted).log_failure();
        });
        self.snapshot = started.log_failure();
        self.snapshot.is_some()
    }

    /// For when that helper has written or gone. Returns whether it is done.
    pub fn take_snapshot(&mut self, live: &mut Live) -> bool {
        let Some(helper) = &mut self.snapshot else { return false };
        // A helper that has gone without a message leaves the sources unknown.
        if let Some(mut messages) = helper.receive() {
            let Some((sources, build)) = messages.pop() else { return false };
            live.build = build;
            if let Some(snapshot) = &mut live.snapshot {
                snapshot.sources = sources;
            }
        }
        self.snapshot = None;
        true
    }
}

/// The current folder, whose path is `path`. No sources are noted in it yet.
pub(super) fn of_folder(path: &Path) -> Snapshot {
    let folder = Folder { path: path.to_string_lossy().into_owned(), ..place::folder_at(Path::new(".")) };
    Snapshot { folder, sources: None, worktree: place::worktree_around(path).map(Into::into) }
}

fn has_work(origin: &Origin, path: &Path) -> bool {
    origin.tracked.sources.is_some() || place::worktree_around(path).is_some()
}

/// For a helper, since this runs git, starts threads, and needs memory that an idle keeper should not hold. The command
/// waits at its gate meanwhile, because a server that had started could have read other code than is noted here.
/// Whatever is not noted can later not be called fresh, so a failure needs no more handling.
fn take(
    store: &Store,
    service: &ServiceFolder,
    origin: &Origin,
    path: &Path,
    marker: &str,
    group: Option<&StartGroup>,
) -> Noted {
    let worktree = place::worktree_around(path).and_then(|root| match group {
        Some(group) => Worktree::look_with(group, root, store).ok(),
        None => Worktree::look(root, store.home()).ok(),
    });
    let build = worktree.and_then(|worktree| note_worktree(&worktree, service, origin, marker));
    (digest_of_sources(store, service, origin, path), build)
}

fn note_worktree(worktree: &Worktree, service: &ServiceFolder, origin: &Origin, marker: &str) -> Option<Build> {
    if !origin.tracked.is_declared()
        && let Ok(state) = worktree.state()
    {
        service.write(Note::Worktree, &(marker, state)).log_failure();
    }
    worktree.build()
}

fn digest_of_sources(store: &Store, service: &ServiceFolder, origin: &Origin, folder: &Path) -> Option<Digest> {
    let globs = origin.tracked.sources.as_ref()?;
    let root = origin.tracked.root.as_ref().map_or(folder, Path::new);
    sources::scan(store, service, root, globs).ok().map(|scan| scan.digest)
}
