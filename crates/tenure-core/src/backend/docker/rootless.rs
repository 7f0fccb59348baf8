//! Caps under an engine that runs as an ordinary user. Such an engine reports the caps that it was asked for, also
//! where it has no way to set them.

use tenure_sys::procfs;

use crate::backend::cgroup::{cgroupfs, controllers};
use crate::model::caps::Limits;
use crate::model::process::Pid;

/// The cgroup of the caller's own systemd, under which a rootless engine and its containers run.
pub(super) fn user_manager() -> String {
    let user = tenure_sys::user_id();
    format!("/user.slice/user-{user}.slice/user@{user}.service")
}

/// Leaves out each cap whose controller the user was not given, because Podman would fail the start. Before version
/// 252, systemd does not give `cpu`.
pub(super) fn possible(wanted: Limits) -> Limits {
    match cgroupfs::folder_of(&user_manager()) {
        Some(manager) => wanted.only(|cap| controllers::offers(&manager, cap)),
        None => wanted,
    }
}

/// Those of the `reported` caps that the kernel holds on a cgroup of the container's own.
pub(super) fn in_force(reported: Limits, id: &str, init: Pid) -> Limits {
    let mut held = Limits::default();
    if let Some(innermost) = procfs::cgroup_of(init).as_deref().and_then(cgroupfs::folder_of) {
        for folder in innermost.ancestors().take_while(|folder| folder.to_string_lossy().contains(id)) {
            held = held.or(controllers::limits(folder));
        }
    }
    reported.only(|cap| held.has(cap))
}
