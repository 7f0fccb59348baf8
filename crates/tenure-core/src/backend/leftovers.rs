//! How a record describes the processes that a command left behind.

use tenure_sys::procfs;

use crate::model::process::Pid;
use crate::model::record::{Cleanup, CleanupState, Process};
use crate::model::text::clip;
use crate::model::url::hide_passwords;

/// Reading a process's command costs more than ending it, so only this many are listed.
pub(crate) const MAX_LISTED: usize = 50;
const MAX_COMMAND: usize = 200;

/// `None` for a process that is gone or on its way out, and so is no leftover.
pub(crate) fn describe(pid: Pid, omit_arguments: bool) -> Option<(Process, Vec<String>)> {
    let arguments = procfs::arguments(pid);
    let stat = procfs::stat(pid).filter(|stat| !stat.dying)?;
    // A process that has set its title has it all in the first argument.
    let arguments =
        recordable(if arguments.is_empty() || omit_arguments { vec![stat.name] } else { arguments }, omit_arguments);
    let command = clip(&hide_passwords(&arguments.join(" ")), MAX_COMMAND).into_owned();
    Some((Process { pid, start: stat.identity.start.to_string(), command }, arguments))
}

/// The command as it may be recorded.
pub(crate) fn recordable(mut words: Vec<String>, omit_arguments: bool) -> Vec<String> {
    if omit_arguments {
        words.truncate(1);
    }
    words
}

/// Lists processes that are about to be ended. The state of the cleanup stays unknown.
pub(crate) fn listing(pids: impl IntoIterator<Item = Pid>, omit_arguments: bool) -> Cleanup {
    let described = pids.into_iter().filter_map(|pid| describe(pid, omit_arguments));
    let mut ended: Vec<_> = described.map(|(process, _)| process).collect();
    let ended_count = ended.len();
    ended.truncate(MAX_LISTED);
    Cleanup { ended, ended_count, ..Cleanup::default() }
}

impl Cleanup {
    /// Marks a tree that was not seen to be empty. With no survivor to name, its state is unknown.
    pub(crate) fn with_survivors(self, survivors: Vec<Process>) -> Self {
        let state = if survivors.is_empty() { CleanupState::Unknown } else { CleanupState::Survivors };
        Self { state, survivors, ..self }
    }

    /// Turns `clean` into `unknown`, unless the other fact that it depends on is `proven`.
    pub(crate) fn proven_if(mut self, proven: bool) -> Self {
        if !proven && self.state == CleanupState::Clean {
            self.state = CleanupState::Unknown;
        }
        self
    }
}
