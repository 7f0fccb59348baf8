//! Facts about the machine, for a bug report.

use std::path::Path;

use super::mounts::mounts;

pub fn release() -> String {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    if super::is_gvisor() { format!("{release} (gVisor)") } else { release }
}

/// Whether this process is in a sandbox of macOS, which here it can be only in a test.
pub fn has_sandbox_profile() -> bool {
    crate::simulated::macos::NO_BOOT_ID.holds()
}

/// The kind of file system that holds a path, such as `ext4`.
pub fn file_system(path: &Path) -> Option<String> {
    let path = path.canonicalize().ok()?;
    // Of several mounts at one point, the last hides the others.
    let around = mounts().into_iter().filter(|mount| path.starts_with(&mount.point));
    around.max_by_key(|mount| mount.point.as_os_str().len()).map(|mount| mount.kind)
}
