//! Connects the caller's standard streams to pipes of the relay's own.
//!
//! The caller's descriptors are shared with other processes, so they can't be set not to block. Threads copy them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::thread::{self, JoinHandle};

use tenure_sys::fd;
use tenure_sys::log::LogFailure;

use crate::backend::container::copy::{copy_without_splice, duplicate};
use crate::backend::container::streams::{Stream, Streams};
use crate::stderr::say;

pub(super) struct CallerStreams {
    /// The caller's stdout and stderr are one file.
    pub is_merged: bool,
    writers: Vec<JoinHandle<io::Result<()>>>,
    /// A pipe that ends when all of the writers have.
    finished: File,
}

impl CallerStreams {
    /// Signals must be blocked by now, so that the threads inherit that.
    pub fn connect(streams: &mut Streams) -> io::Result<Self> {
        let (from_input, mut input) = fd::pipe()?;
        streams.add_source(Stream::Input, from_input)?;
        thread::Builder::new().spawn(move || copy_without_splice(&mut io::stdin(), &mut input).log_failure())?;

        let (output, errors) = (duplicate(io::stdout())?, duplicate(io::stderr())?);
        let [of_output, of_errors] = [rustix::fs::fstat(&output)?, rustix::fs::fstat(&errors)?];
        let is_merged = (of_output.st_dev, of_output.st_ino) == (of_errors.st_dev, of_errors.st_ino);
        let mut targets = vec![(Stream::Output, output)];
        if !is_merged {
            targets.push((Stream::Errors, errors));
        }
        let (finished, unfinished) = fd::pipe()?;
        let mut writers = Vec::new();
        for (stream, mut target) in targets {
            let (mut source, sink) = fd::pipe()?;
            streams.add_sink(stream, sink)?;
            let unfinished = unfinished.try_clone()?;
            writers.push(thread::Builder::new().spawn(move || {
                let _unfinished = unfinished;
                copy_without_splice(&mut source, &mut target)
            })?);
        }
        Ok(Self { is_merged, writers, finished })
    }

    /// Becomes readable when all output has been written, after the sinks have been closed.
    pub fn event_source(&self) -> BorrowedFd<'_> {
        self.finished.as_fd()
    }

    /// Returns whether no output was lost. A reader that has gone wants no more, so that is no loss.
    pub fn finish(self) -> bool {
        let mut is_whole = true;
        for writer in self.writers {
            if let Ok(Err(cause)) = writer.join()
                && cause.kind() != io::ErrorKind::BrokenPipe
            {
                say(format_args!("cannot write the command's output: {cause}"));
                is_whole = false;
            }
        }
        is_whole
    }
}
