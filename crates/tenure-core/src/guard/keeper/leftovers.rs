//! The list of the processes that a guard has had to end, for the record.

use tenure_sys::procfs;

use crate::backend::leftovers::{MAX_LISTED, describe};
use crate::model::process::Pid;
use crate::model::record::{Cleanup, Process};
use crate::net::owner;
use crate::plan::Plan;
use crate::role::Role;

/// Only the first few leftovers are checked for listeners.
const MAX_CHECKED: usize = 12;

/// A leftover that was a server.
#[derive(Debug, Clone)]
pub(in crate::guard) struct Listening {
    pub arguments: Vec<String>,
    pub port: u16,
}

pub(in crate::guard) struct Leftovers {
    /// Its state is unknown, since only the tree can tell that.
    cleanup: Cleanup,
    /// How many had been ended before the latest attempt.
    ended_earlier: usize,
    pub listening: Option<Listening>,
    omits_arguments: bool,
}

impl Leftovers {
    pub fn new(plan: &Plan) -> Self {
        // A command that is recorded without a password may have passed that on to its children.
        let omits_arguments = plan.spec.omit_arguments || plan.recorded_command.is_some();
        Self { cleanup: Cleanup::default(), ended_earlier: 0, listening: None, omits_arguments }
    }

    pub fn begin_attempt(&mut self) {
        self.ended_earlier = self.cleanup.ended_count;
    }

    /// For a process that is about to be signalled.
    pub fn note(&mut self, pid: Pid) {
        if self.cleanup.ended.len() < MAX_LISTED {
            // A nested workload is counted by its front. A keeper with no front is already ending its tree.
            if procfs::stat(pid).is_some_and(|stat| Role::named(&stat.name) == Some(Role::Keeper)) {
                return;
            }
            let Some((process, arguments)) = describe(pid, self.omits_arguments) else { return };
            if self.cleanup.ended.len() < MAX_CHECKED && self.listening.is_none() {
                self.listening = owner::listening_port(pid).map(|port| Listening { arguments, port });
            }
            self.cleanup.ended.push(process);
        }
        self.cleanup.ended_count += 1;
    }

    /// Takes in those that the back end has ended by itself.
    pub fn add(&mut self, ended: Cleanup) {
        self.cleanup.ended.extend(ended.ended);
        self.cleanup.ended.truncate(MAX_LISTED);
        self.cleanup.ended_count += ended.ended_count;
    }

    /// Returns the list so far, and begins a new one.
    pub fn take(&mut self) -> Cleanup {
        std::mem::take(&mut self.cleanup)
    }

    /// Whether the latest attempt has left any of those in the final `cleanup`.
    pub fn are_of_latest_attempt(&self, cleanup: &Cleanup) -> bool {
        cleanup.ended_count > self.ended_earlier
    }

    /// Lists the members that are `still_there`, and takes them off the list of those that were ended.
    pub fn with_survivors(&self, mut cleanup: Cleanup, still_there: Vec<Pid>) -> Cleanup {
        let mut survivors = Vec::new();
        for pid in still_there.into_iter().take(MAX_LISTED) {
            survivors.push(match describe(pid, self.omits_arguments) {
                Some((process, _)) => process,
                None => Process { pid, start: String::new(), command: "(killed, and not yet gone)".into() },
            });
        }
        let listed = cleanup.ended.len();
        cleanup.ended.retain(|ended| survivors.iter().all(|survivor| survivor.pid != ended.pid));
        cleanup.ended_count -= listed - cleanup.ended.len();
        cleanup.with_survivors(survivors)
    }
}
