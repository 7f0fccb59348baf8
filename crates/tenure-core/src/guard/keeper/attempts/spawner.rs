//! The spawner: a helper that starts a task's later attempts.
//!
//! The command belongs in the caller's OS session, which the keeper has left by then. So the spawner stays there, with
//! the caller's descriptors, and forks each attempt as a child of the keeper.

use std::io::{self, BufReader};
use std::time::Duration;

use tenure_sys::fd::{self, Pipe};
use tenure_sys::process;
use tenure_sys::spawn::{Parent, Program};

use crate::backend::Backend;
use crate::model::process::Pid;
use crate::model::signal::Signal;
use crate::role::Role;
use crate::wire;

pub(super) const ATTEMPT_VARIABLE: &str = "TENURE_ATTEMPT";
const CONTINUE_EVERY: Duration = Duration::from_millis(25);

pub(super) struct Spawner {
    pub pid: Pid,
    attempts: Pipe,
    results: BufReader<Pipe>,
}

impl Spawner {
    pub fn start(backend: &mut dyn Backend, program: &mut Program) -> io::Result<Self> {
        let (next_attempt, attempts) = fd::pipe()?;
        let (results, report) = fd::pipe()?;
        let pid = Role::Spawner.fork(move |_| {
            let mut next_attempt = BufReader::new(next_attempt);
            while let Ok((attempt, is_last)) = wire::read::<(u32, bool)>(&mut next_attempt) {
                program.environment.set(ATTEMPT_VARIABLE, attempt.to_string());
                let spawned = backend.spawn(program, Parent::OurParent);
                let result = spawned.as_ref().map(|gated| gated.pid).map_err(io::Error::to_string);
                // The keeper hears of its child before that child can act.
                if let (Ok(()), Ok(gated)) = (wire::send(&report, &result), spawned) {
                    gated.release();
                }
                // No end of file would come, since the fork has a copy of the pipe's other end.
                if is_last {
                    return;
                }
            }
        })?;
        Ok(Self { pid, attempts, results: BufReader::new(results) })
    }

    /// Returns the attempt's process, which the spawner releases itself. The spawner must not have been reaped.
    /// After the last attempt it exits, and so closes the caller's descriptors.
    pub fn spawn(&mut self, attempt: u32, is_last: bool) -> io::Result<Pid> {
        wire::send(&self.attempts, &(attempt, is_last))?;
        // A SIGSTOP of the caller's group stops the spawner too.
        while process::signal_child(self.pid, Signal::CONT).is_ok()
            && !fd::is_ready(self.results.get_ref(), CONTINUE_EVERY)
        {}
        wire::read::<Result<Pid, String>>(&mut self.results)?.map_err(io::Error::other)
    }
}
