//! Interactive shells, which ignore TERM. Each would take the whole grace period, so it gets HUP as well, as when its
//! terminal closes.

use tenure_sys::log::LogFailure;
use tenure_sys::{process, procfs};

use crate::backend::walk::Member;
use crate::guard::keeper::tree::Tree;
use crate::model::process::{Identity, Pid};
use crate::model::shell::interactive::is_interactive;
use crate::model::signal::Signal;

/// The shells that have been asked to stop, and have not had their HUP.
#[derive(Default)]
pub(in crate::guard) struct Shells(Vec<Identity>);

impl Shells {
    /// Returns whether the process is an interactive shell.
    pub fn note(&mut self, pid: Pid) -> bool {
        let Some(identity) = procfs::identity(pid) else { return false };
        let is_shell = is_interactive(&procfs::arguments(pid), procfs::reads_terminal(pid));
        if is_shell {
            self.0.push(identity);
        }
        is_shell
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A shell passes HUP on to its jobs, which would cut their shutdown short. So it gets that once they have gone.
    pub fn hang_up_those_without_jobs(&mut self, tree: &mut Tree<'_>) {
        for shell in self.0.extract_if(.., |shell| !procfs::exists(*shell) || live_children(shell.pid).is_empty()) {
            tree.backend.signal(Member::Deeper(shell), &[Signal::HUP, Signal::CONT]).log_failure();
        }
    }
}

/// Whether an interactive shell is waiting for a line, and not for a command.
pub(super) fn is_idle(shell: Pid) -> bool {
    if procfs::stat(shell).is_none_or(|stat| stat.busy) {
        return false;
    }
    // With job control, each job has a process group of its own, and the one in the foreground has the terminal.
    let is_in_background = |child: &Identity| process::group_of(child.pid) != process::group_of(shell);
    let children = live_children(shell);
    match procfs::waits_for_input(shell) {
        // It may be in `wait`, and the job that it waits for is then its command.
        Some(false) => false,
        None => children.is_empty(),
        Some(true) => children.is_empty() || (procfs::is_in_foreground(shell) && children.iter().all(is_in_background)),
    }
}

pub(super) fn live_children(parent: Pid) -> Vec<Identity> {
    let children = procfs::children(parent).unwrap_or_default().into_iter().filter_map(procfs::stat);
    children.filter(|child| child.parent == parent && !child.dying).map(|child| child.identity).collect()
}
