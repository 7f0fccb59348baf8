//! Leftovers that are only finishing the command's output, as `tee` is in `exec > >(tee log)`.
//!
//! A shell does not wait for such a process, so it is often still there when the command exits. Ending it would cut the
//! output short. It gets the end of its input once the other leftovers have gone, and then exits by itself.

use std::time::Duration;

use tenure_sys::procfs;

use crate::backend::walk;
use crate::model::process::{Identity, Pid};
use crate::model::teardown::Time;
use crate::net::owner::listening_port;

/// A reader that has nothing to read and does nothing for this long is not going to finish.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// A shell needs far less CPU time than this to set up the input of a process that it has forked.
const SETUP_TIME: Duration = Duration::from_millis(20);
/// A program that has closed its input needs far less CPU time than this to exit.
const EXIT_TIME: Duration = Duration::from_millis(50);

pub(super) struct PipeReader {
    pub process: Identity,
    /// Whether the pipe has been seen as its input. Until then it may only be about to read one, or have just read one.
    is_confirmed: bool,
    /// Its own CPU time at the first look.
    used_at_first: Duration,
    /// The CPU time of the reader and its descendants, at the latest look.
    used: Duration,
    active_at: Time,
}

impl PipeReader {
    /// `None` unless this orphan may be a reader of a pipe of the workload's own. `foreign_pipes` are those that came
    /// from outside.
    pub fn recognise(orphan: Pid, foreign_pipes: &[u64], now: Time) -> Option<Self> {
        // The checks are in the order of a reader's life, so one that moves on between two of them passes the later one.
        if !may_be_setting_up_a_pipe(orphan, foreign_pipes)
            && !reads_own_pipe(orphan, foreign_pipes)
            && !may_be_exiting(orphan)
        {
            return None;
        }
        Some(Self {
            process: procfs::identity(orphan)?,
            is_confirmed: false,
            used_at_first: cpu_time(orphan),
            used: Duration::ZERO,
            active_at: now,
        })
    }

    /// Whether it is worth waiting for any longer.
    pub fn may_finish(&mut self, foreign_pipes: &[u64], now: Time) -> bool {
        if !self.is_confirmed {
            let pid = self.process.pid;
            let is_setting_up = may_be_setting_up_a_pipe(pid, foreign_pipes);
            self.is_confirmed = reads_own_pipe(pid, foreign_pipes);
            if !self.is_confirmed {
                return is_setting_up || (may_be_exiting(pid) && cpu_time(pid) < self.used_at_first + EXIT_TIME);
            }
        }
        let mut is_active = false;
        let mut used = Duration::ZERO;
        for member in walk::from_root(self.process, &mut |_| false) {
            is_active |= procfs::stat(member.pid()).is_some_and(|stat| stat.busy);
            is_active |= procfs::input_pipe(member.pid()).is_some_and(|pipe| pipe.has_work);
            used += cpu_time(member.pid());
        }
        if is_active || used != self.used {
            (self.used, self.active_at) = (used, now);
        }
        now < self.active_at + IDLE_TIMEOUT
    }
}

fn reads_own_pipe(pid: Pid, foreign_pipes: &[u64]) -> bool {
    let Some(pipe) = procfs::input_pipe(pid) else { return false };
    // A server may have been started with a pipe for its input, and does not end with it.
    !foreign_pipes.contains(&pipe.inode) && listening_port(pid).is_none()
}

/// On a busy machine, the command can exit before the process that it forked has run at all. That process then has the
/// pipe open, but has not yet made it its input.
fn may_be_setting_up_a_pipe(pid: Pid, foreign_pipes: &[u64]) -> bool {
    procfs::stat(pid).is_some_and(|stat| stat.busy)
        && cpu_time(pid) < SETUP_TIME
        && procfs::pipe_inodes(pid).iter().any(|inode| !foreign_pipes.contains(inode))
}

/// `tee` and `gzip` close their input just before they exit. On a busy machine they can wait for a CPU in between.
fn may_be_exiting(pid: Pid) -> bool {
    procfs::has_closed_input(pid) && procfs::stat(pid).is_some_and(|stat| stat.busy)
}

fn cpu_time(pid: Pid) -> Duration {
    procfs::consumption(pid).unwrap_or_default().0
}
