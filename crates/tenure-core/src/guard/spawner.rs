//! Starts a task's later attempts.
//!
//! The command belongs in the caller's OS session, which the keeper has left by then. So a helper
//! stays there, with the caller's descriptors, and forks each attempt as a child of the keeper.

use std::fs::File;
use std::io::{self, Read, Write};

use tenure_sys::fd;
use tenure_sys::process::{self, Alone};
use tenure_sys::spawn::{Parent, Program};

use super::starter::set_attempt;
use crate::backend::Container;
use crate::model::process::Pid;
use crate::model::signal::Signal;

pub(super) struct Spawner {
    pub pid: Pid,
    attempts: File,
    results: File,
}

impl Spawner {
    pub fn start(alone: Alone, container: &dyn Container, program: &Program) -> io::Result<Self> {
        let ((mut next_attempt, attempts), (results, mut report)) = (fd::pipe()?, fd::pipe()?);
        let pid = alone.fork_helper(c"tenure-spawner", move || {
            let mut attempt = [0; 4];
            while next_attempt.read_exact(&mut attempt).is_ok() {
                set_attempt(alone, u32::from_ne_bytes(attempt));
                let spawned = container.spawn(program, alone, Parent::OurParent);
                let result =
                    spawned.as_ref().map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EIO), |gated| gated.pid);
                // The keeper hears of its child before that child can act.
                if report.write_all(&result.to_ne_bytes()).is_ok() {
                    let _ = spawned.map(|gated| gated.release());
                }
            }
        })?;
        Ok(Self { pid, attempts, results })
    }

    /// The helper must not have been reaped.
    pub fn spawn(&mut self, attempt: u32) -> io::Result<Pid> {
        self.attempts.write_all(&attempt.to_ne_bytes())?;
        // A SIGSTOP of the caller's group stops the helper too.
        while process::signal_child(self.pid, Signal::CONT).is_ok()
            && !fd::is_ready(&self.results, super::tree::TEARDOWN_TICK)
        {}
        let mut result = [0; 4];
        self.results.read_exact(&mut result)?;
        match i32::from_ne_bytes(result) {
            pid if pid > 0 => Ok(pid),
            errno => Err(io::Error::from_raw_os_error(-errno)),
        }
    }
}
