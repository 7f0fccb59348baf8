//! Noting what is on disk just before a generation starts, so that a later change can be seen.

use std::path::Path;

use tenure_sys::helper;
use tenure_sys::process::Alone;

use crate::model::attribution::Build;
use crate::model::digest::Digest;
use crate::model::origin::{Origin, Snapshot};
use crate::model::place::Folder;
use crate::store::Store;
use crate::store::services::{Note, ServiceFolder};
use crate::workspace::worktree::Worktree;
use crate::workspace::{place, sources};

/// `path` is that of the current folder. The keeper waits for this, because a server that had
/// started could have read other code than is noted here.
pub(super) fn take(
    alone: Alone,
    store: &Store,
    service: &ServiceFolder,
    origin: &Origin,
    path: &Path,
    marker: &str,
) -> (Snapshot, Option<Build>) {
    let folder = Folder { path: path.to_string_lossy().into_owned(), ..place::folder_at(Path::new(".")) };
    let worktree = place::worktree_around(path);
    if worktree.is_none() && origin.tracked.sources.is_none() {
        return (Snapshot { folder, sources: None }, None);
    }
    let look = || {
        let build = worktree.and_then(|root| note_worktree(store, service, origin, root, marker));
        (digest_of_sources(store, service, origin, path), build)
    };
    // In another process, because it starts threads and needs memory that an idle keeper should not
    // hold. Whatever is not noted can later not be called fresh, so a failure needs no more handling.
    let (sources, build) = helper::apart(alone, c"tenure-sources", look).unwrap_or_default();
    (Snapshot { folder, sources }, build)
}

fn note_worktree(store: &Store, service: &ServiceFolder, origin: &Origin, root: &Path, marker: &str) -> Option<Build> {
    let worktree = Worktree::look(root, store.home()).ok()?;
    if !origin.tracked.is_declared()
        && let Ok(state) = worktree.state()
    {
        let _ = service.write(Note::Worktree, &(marker, state));
    }
    worktree.build()
}

fn digest_of_sources(store: &Store, service: &ServiceFolder, origin: &Origin, folder: &Path) -> Option<Digest> {
    let globs = origin.tracked.sources.as_ref()?;
    let root = origin.tracked.root.as_ref().map_or(folder, Path::new);
    sources::scan(store, service, root, globs).ok().map(|scan| scan.digest)
}
