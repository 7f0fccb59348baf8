//! In a user namespace root's files seem to be `nobody`'s, and some programs refuse such a file. Each can be covered
//! with a copy that is the user's own.

use std::io;
use std::path::{Path, PathBuf};

use rustix::mount::{self, MountFlags, UnmountFlags};

use crate::log::LogFailure;

/// This process must have a mount namespace of its own. `scratch` is any folder that has none of the files.
pub(super) fn cover_with_copies(files: &[PathBuf], scratch: &Path) -> io::Result<()> {
    mount::mount("tenure", scratch, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=0700")?;
    for (index, file) in files.iter().enumerate() {
        let copy = scratch.join(index.to_string());
        // A file that can't be covered is no worse off than it was.
        std::fs::copy(file, &copy).and_then(|_| Ok(mount::mount_bind(&copy, file)?)).log_failure();
    }
    // The originals can't be written either.
    mount::mount_remount(scratch, MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV, "")?;
    Ok(mount::unmount(scratch, UnmountFlags::DETACH)?)
}
