//! Leftovers that are only finishing the command's output, as `tee` is in `exec > >(tee log)`.
//!
//! A shell does not wait for such a process, so it is often still there when the command exits. Ending it would cut the
//! output short. It gets the end of its input once the other leftovers have gone, and then exits by itself.

use std::time::Duration;

use tenure_sys::procfs;

use super::tree::listening_port;
use crate::backend::walk;
use crate::model::process::{Identity, Pid};
use crate::model::teardown::Time;

/// A reader that has nothing to read and does nothing for this long is not going to finish.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct PipeReader {
    pub process: Identity,
    /// The CPU time of the reader and its descendants, at the latest look.
    used: Duration,
    active_at: Time,
}

impl PipeReader {
    /// `None` unless this orphan reads a pipe of the workload's own. `foreign_pipes` are those that came from outside.
    pub fn recognise(orphan: Pid, foreign_pipes: &[u64], now: Time) -> Option<Self> {
        let pipe = procfs::input_pipe(orphan)?;
        // A server may have been started with a pipe for its input, and does not end with it.
        if foreign_pipes.contains(&pipe.inode) || listening_port(orphan).is_some() {
            return None;
        }
        Some(Self { process: procfs::identity(orphan)?, used: Duration::ZERO, active_at: now })
    }

    /// Whether it is worth waiting for any longer.
    pub fn is_at_work(&mut self, now: Time) -> bool {
        let mut is_active = false;
        let mut used = Duration::ZERO;
        for member in walk::from_root(self.process, &mut |_| false) {
            is_active |= procfs::stat(member.pid()).is_some_and(|stat| stat.busy);
            is_active |= procfs::input_pipe(member.pid()).is_some_and(|pipe| pipe.has_work);
            used += procfs::consumption(member.pid()).unwrap_or_default().0;
        }
        if is_active || used != self.used {
            (self.used, self.active_at) = (used, now);
        }
        now < self.active_at + IDLE_TIMEOUT
    }
}
