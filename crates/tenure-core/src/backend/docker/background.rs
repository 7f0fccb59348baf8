//! Work in a thread, whose end a loop can wait for among its other descriptors.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::{self, JoinHandle};

use tenure_sys::fd;

pub(super) struct Background {
    /// A pipe that ends when the thread has its result.
    finished: File,
    thread: JoinHandle<io::Result<()>>,
}

impl Background {
    pub fn start(work: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        let (finished, unfinished) = fd::pipe()?;
        let thread = thread::Builder::new().spawn(move || {
            let result = work();
            drop(unfinished);
            result
        })?;
        Ok(Self { finished, thread })
    }

    /// Waits for the work to end.
    pub fn result(self) -> io::Result<()> {
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread has failed")))
    }
}

/// It becomes readable when the work has ended.
impl AsFd for Background {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.finished.as_fd()
    }
}
