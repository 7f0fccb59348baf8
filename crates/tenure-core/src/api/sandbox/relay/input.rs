//! Passing a caller's stdin on to its command, without taking more than that command reads.
//!
//! A script may read its own next line from the same stdin, as `while read` does. So each piece is copied first, and is
//! taken from stdin only once the command has read it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::log::LogFailure;

pub(super) struct Input(Arc<Mutex<Progress>>);

struct Progress {
    stdin: File,
    /// `None` once the input is over.
    fifo: Option<Arc<Pipe>>,
    /// The bytes that have been put in the FIFO, and are still in stdin too.
    copied: usize,
}

impl Input {
    pub fn start(fifo: Pipe) -> io::Result<Self> {
        // Such a FIFO can be written to only when it is empty, which tells that the command has read a piece.
        fd::shrink_pipe(&fifo)?;
        let (stdin, fifo) = (io::stdin().as_fd().try_clone_to_owned()?.into(), Arc::new(fifo));
        let progress = Arc::new(Mutex::new(Progress { stdin, fifo: Some(Arc::clone(&fifo)), copied: 0 }));
        let input = Self(Arc::clone(&progress));
        std::thread::Builder::new().spawn(move || {
            let input = Self(progress);
            while input.pass_piece(&fifo).log_failure() == Some(true) {}
        })?;
        Ok(input)
    }

    /// Returns whether there may be more.
    fn pass_piece(&self, fifo: &Pipe) -> io::Result<bool> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while !fd::wait([Some(io::stdin().as_fd())], None)?[0] {}
        if !lock().copy()? {
            return Ok(false);
        }
        while !fd::is_writable(fifo, Duration::MAX) {}
        lock().take_what_was_read()
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        let mut progress = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        progress.take_what_was_read().log_failure();
        progress.fifo = None;
    }
}

impl Progress {
    /// Returns whether there was anything to copy.
    fn copy(&mut self) -> io::Result<bool> {
        let Some(mut fifo) = self.fifo.as_deref() else { return Ok(false) };
        if let Some(copied) = fd::copy_without_taking(&self.stdin, fifo)? {
            self.copied = copied;
            return Ok(copied > 0);
        }
        // What a terminal has can't be looked at without taking it.
        let mut piece = [0; fd::SMALLEST_PIPE];
        let length = self.stdin.read(&mut piece)?;
        fifo.write_all(&piece[..length])?;
        Ok(length > 0)
    }

    /// Returns whether the command has read all of the piece.
    fn take_what_was_read(&mut self) -> io::Result<bool> {
        let Some(fifo) = &self.fifo else { return Ok(false) };
        let unread = fd::unread_bytes(fifo)?;
        let mut piece = vec![0; std::mem::take(&mut self.copied).saturating_sub(unread)];
        self.stdin.read_exact(&mut piece)?;
        Ok(unread == 0)
    }
}
