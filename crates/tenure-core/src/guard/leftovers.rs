//! How a record describes the processes that a command left behind.

use tenure_sys::procfs;

use super::ledger::recordable;
use crate::backend::darwin::Tracker;
use crate::model::process::Pid;
use crate::model::record::{Cleanup, CleanupState, Process};
use crate::model::text::clip;
use crate::store::Store;

/// Reading a process's command costs more than ending it, so only this many are listed.
pub(super) const MAX_LISTED: usize = 50;
const MAX_COMMAND: usize = 200;

/// `None` for a process that is gone or on its way out, and so is no leftover.
pub(super) fn describe(pid: Pid, omit_arguments: bool) -> Option<(Process, Vec<String>)> {
    let arguments = procfs::arguments(pid);
    let stat = procfs::stat(pid).filter(|stat| !stat.dying)?;
    // A process that has set its title has it all in the first argument.
    let arguments =
        recordable(if arguments.is_empty() || omit_arguments { vec![stat.name] } else { arguments }, omit_arguments);
    let command = clip(&arguments.join(" "), MAX_COMMAND).into_owned();
    Some((Process { pid, start: stat.identity.start.to_string(), command }, arguments))
}

impl Cleanup {
    /// Lists processes that are about to be ended. It claims nothing of the result.
    pub(super) fn listing(pids: impl IntoIterator<Item = Pid>, omit_arguments: bool) -> Self {
        let described = pids.into_iter().filter_map(|pid| describe(pid, omit_arguments));
        let mut ended: Vec<_> = described.map(|(process, _)| process).collect();
        let ended_count = ended.len();
        ended.truncate(MAX_LISTED);
        Self { ended, ended_count, ..Self::default() }
    }

    /// For a tree that was not seen to be empty. With no survivor to name, its state is unknown.
    pub(super) fn with_survivors(self, survivors: Vec<Process>) -> Self {
        let state = if survivors.is_empty() { CleanupState::Unknown } else { CleanupState::Survivors };
        Self { state, survivors, ..self }
    }

    /// Lists the orphans that may be descendants, but not those that another workload has as its own.
    pub(super) fn with_suspects(mut self, tracker: &Tracker, store: Option<&Store>, omit_arguments: bool) -> Self {
        let mut suspects = tracker.suspects();
        for entry in store.filter(|_| !suspects.is_empty()).and_then(|store| store.entries().ok()).unwrap_or_default() {
            let known = entry.live.tracking.iter().flat_map(|tracking| &tracking.known).map(|member| member.process);
            let known: Vec<_> = known.chain(entry.live.leader).collect();
            suspects.retain(|suspect| !(entry.guarded && known.contains(suspect)));
        }
        let described = suspects.iter().filter_map(|suspect| describe(suspect.pid, omit_arguments));
        self.suspects = Some(described.map(|(process, _)| process).take(MAX_LISTED).collect());
        // Also if it has just gone: it may have forked.
        self.proven_if(suspects.is_empty())
    }

    /// Takes back a claim of `clean` that rests on something else which is not `proven`.
    pub(super) fn proven_if(mut self, proven: bool) -> Self {
        if !proven && self.state == CleanupState::Clean {
            self.state = CleanupState::Unknown;
        }
        self
    }
}
