//! What can wake the keeper's loop, and the one place where it waits.

use std::time::Duration;

use tenure_sys::fd::{self, BorrowedFd};
use tenure_sys::log::LogFailure;

/// The pause after a wait that has failed.
const RETRY_AFTER: Duration = Duration::from_millis(25);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Source {
    /// Front has sent a message, or has died.
    Front,
    /// A signal has come to the keeper itself, most often SIGCHLD.
    Signals,
    /// With `--die-with-parent`, front's parent has died.
    Parent,
    /// The process that launched front has asked for a stop, or has gone.
    Launcher,
    /// A request has come to the workload's mailbox.
    Mailbox,
    Backend,
    /// A workload that is ahead in the slot's queue has ended.
    Slot,
    /// The service has printed something.
    Output,
    /// The helper that notes a generation's sources has finished.
    Snapshot,
    /// The helper that tests a generation has finished.
    Readiness,
    /// The helper that keeps testing a ready generation has a new finding.
    Health,
    /// The source watcher has something to report.
    Watcher,
    /// The service's lease has run out.
    Lease,
    /// A service that has held that lease past its term has ended.
    Dependent,
    /// The workload's worktree may have gone.
    Worktree,
    /// A request has come to the mailbox of the kept program at this index.
    KeptMailbox(usize),
    /// The lease of that program has run out.
    KeptLease(usize),
}

/// The sources that one wait listens to.
#[derive(Default)]
pub(super) struct EventSources<'a> {
    names: Vec<Source>,
    descriptors: Vec<BorrowedFd<'a>>,
}

impl<'a> EventSources<'a> {
    pub fn add(&mut self, name: Source, descriptor: Option<BorrowedFd<'a>>) {
        if let Some(descriptor) = descriptor {
            self.names.push(name);
            self.descriptors.push(descriptor);
        }
    }

    /// Returns those that are ready.
    pub fn wait(self, timeout: Option<Duration>) -> Vec<Source> {
        let Some(ready) = fd::wait_many(&self.descriptors, timeout).log_failure() else {
            // The kernel is out of memory. Children and deadlines are still looked at, slowly.
            std::thread::sleep(RETRY_AFTER);
            return Vec::new();
        };
        self.names.into_iter().zip(ready).filter(|(_, is_ready)| *is_ready).map(|(name, _)| name).collect()
    }
}
