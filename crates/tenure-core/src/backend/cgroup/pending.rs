//! Cgroups that a later command must remove: those that guards have moved into, and those that were still occupied when
//! their workload ended. Each is noted as a symbolic link in the state folder.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tenure_sys::log::LogFailure;

use super::cgroupfs::{self, EXIT_TIMEOUT};
use crate::model::names::Id;
use crate::store::{Store, log_unless_missing, names_in};

fn notes_folder(store: &Store) -> PathBuf {
    store.home().join("cgroups")
}

/// Leaves a cgroup for [`remove_noted`]. `owner` is the workload that needs it until it ends.
pub(in crate::backend) fn note(store: &Store, owner: &Id, cgroup: &Path) -> io::Result<()> {
    let name = format!("{owner}.{:08x}", tenure_sys::random() as u32);
    std::os::unix::fs::symlink(cgroup, notes_folder(store).join(name))
}

/// The cgroups that were noted for `owner`.
pub(in crate::backend) fn noted_for(store: &Store, owner: &Id) -> io::Result<Vec<PathBuf>> {
    let notes = notes_folder(store);
    let is_owners = |name: &String| name.split('.').next() == Some(owner.as_str());
    Ok(names_in(&notes)?.into_iter().filter(is_owners).flat_map(|name| fs::read_link(notes.join(name))).collect())
}

/// Moves this process out of the tasks that it is about to outlive. It can't remove a cgroup
/// that it is in, so a later command does.
pub(in crate::backend) fn move_guard(store: &Store, owner: &Id, parent: &Path) -> io::Result<()> {
    let cgroup = parent.join(format!("tenure-{owner}.guard"));
    note(store, owner, &cgroup)?;
    fs::create_dir(&cgroup)?;
    cgroupfs::move_into(&cgroup, 0)
}

/// Removes the noted cgroups whose owners have ended. It waits for those of `just_ended`, whose
/// guards are on their way out.
pub(in crate::backend) fn remove_noted(store: &Store, just_ended: &[Id]) {
    let notes = notes_folder(store);
    for name in names_in(&notes).log_failure().unwrap_or_default() {
        let Some(owner) = name.split('.').next().and_then(|id| id.parse().ok()) else { continue };
        let Ok(cgroup) = fs::read_link(notes.join(&name)) else { continue };
        let is_ours = cgroupfs::has_our_name(&cgroup);
        let timeout = if just_ended.contains(&owner) { EXIT_TIMEOUT } else { Duration::ZERO };
        if is_ours && matches!(store.entry(&owner), Ok(None)) && cgroupfs::remove_when_empty(&cgroup, timeout) {
            log_unless_missing(fs::remove_file(notes.join(name)));
        }
    }
}
