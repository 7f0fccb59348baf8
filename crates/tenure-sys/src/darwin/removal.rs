//! Learning that a file or a folder has been removed or moved.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::kqueue;

/// It becomes readable at the first such event, and stays so. A change within a folder does not count.
pub struct RemovalWatch {
    queue: OwnedFd,
    /// An event is registered for as long as its file is open.
    _watched: Vec<File>,
}

impl RemovalWatch {
    pub fn on(paths: &[&Path]) -> io::Result<Self> {
        let (queue, mut watched) = (kqueue::open()?, Vec::new());
        for path in paths {
            let file = File::options().read(true).custom_flags(libc::O_EVTONLY).open(path)?;
            let notes = libc::NOTE_DELETE | libc::NOTE_RENAME;
            kqueue::change(queue.as_fd(), kqueue::event(libc::EVFILT_VNODE, file.as_raw_fd() as usize, notes))?;
            watched.push(file);
        }
        Ok(Self { queue, _watched: watched })
    }
}

impl AsFd for RemovalWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}
