//! One `git status` for all the services that an `up` starts at the same moment.
//!
//! Each of their commands waits for a look at the worktree. The first to ask runs git and leaves the result in a note,
//! and the others read that. An edit between that look and a command's start makes the service seem stale.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::clock;
use tenure_sys::log::LogFailure;

use super::git::{self, Status};
use crate::plan::StartGroup;
use crate::store::Store;
use crate::store::services::Note;

/// A service that was held up for longer, as by a queue or the pull of an image, has to look again.
const MAX_AGE: Duration = Duration::from_secs(1);
/// The lock is polled, because its holder may have been stopped.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(200);

#[derive(Serialize, Deserialize)]
struct Shared {
    group: StartGroup,
    root: PathBuf,
    /// By [`clock::awake`].
    finished: Duration,
    status: Status,
}

impl Shared {
    fn serves(&self, group: &StartGroup, root: &Path, now: Duration) -> bool {
        self.group == *group && self.root == root && now <= self.finished + MAX_AGE
    }
}

pub(super) fn status(store: &Store, group: &StartGroup, root: &Path) -> Result<Status, String> {
    let folder = store.service_folder(&group.session, &group.name, group.place.as_ref());
    let began = clock::awake();
    let _lock = loop {
        let waited = clock::awake() - began;
        match folder.try_lock_status().log_failure() {
            Some(Some(lock)) => break lock,
            Some(None) if waited < git::TIMEOUT => std::thread::sleep(MIN_POLL_INTERVAL.max(waited / 50)),
            _ => return git::status(root),
        }
    };
    if let Some(shared) = folder.read::<Shared>(Note::Status)
        && shared.serves(group, root, clock::awake())
    {
        return Ok(shared.status);
    }
    let status = git::status(root)?;
    let shared = Shared { group: group.clone(), root: root.into(), finished: clock::awake(), status };
    folder.write(Note::Status, &shared).log_failure();
    Ok(shared.status)
}
