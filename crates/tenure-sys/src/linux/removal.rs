//! Learning that a file or a folder has been removed or moved.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// It becomes readable at the first such event, and stays so. A change within a folder does not count.
pub struct RemovalWatch(OwnedFd);

impl RemovalWatch {
    pub fn on(paths: &[&Path]) -> io::Result<Self> {
        let watch = inotify::init(CreateFlags::CLOEXEC)?;
        for path in paths {
            inotify::add_watch(
                &watch,
                *path,
                WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF | WatchFlags::DONT_FOLLOW,
            )?;
        }
        Ok(Self(watch))
    }
}

impl AsFd for RemovalWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
