//! A whole teardown in one call, for a guard that is outside the keeper's loop.

use std::io;
use std::time::Duration;

use tenure_sys::fd::{self, AsFd};
use tenure_sys::log::LogFailure;
use tenure_sys::signals::Signals;

use super::{Asking, Stopper, TEARDOWN_TICK};
use crate::backend::terminate::{self, Targets};
use crate::guard::keeper::tree::Tree;
use crate::model::process::Pid;

/// Returns once the tree is empty, or has been given up on. With no `grace` it starts with KILL.
pub(in crate::guard) fn end_tree(tree: &mut Tree<'_>, signals: &Signals, grace: Duration) {
    terminate::end_all(&mut WholeTree { tree, signals, stopper: Stopper::default() }, grace).log_failure();
}

struct WholeTree<'a, 'b> {
    tree: &'b mut Tree<'a>,
    signals: &'b Signals,
    stopper: Stopper,
}

impl Targets for WholeTree<'_, '_> {
    fn are_gone(&mut self) -> bool {
        self.signals.take();
        self.tree.reap(&[]);
        self.tree.is_empty()
    }

    fn remaining(&mut self) -> Vec<Pid> {
        self.tree.member_pids()
    }

    fn ask(&mut self, within: Duration) -> io::Result<()> {
        self.stopper.ask_rest(self.tree, Asking { within, asked_group: None, foreign_pipes: None });
        Ok(())
    }

    fn kill(&mut self) -> io::Result<()> {
        self.stopper.kill(self.tree, true);
        Ok(())
    }

    fn pause(&mut self) {
        fd::is_ready(self.signals.as_fd(), TEARDOWN_TICK);
    }
}
