//! The runs that are nested in a tree which is being torn down. Each is left to its own keeper.

use std::collections::HashSet;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::procfs;

use crate::backend::walk::Member;
use crate::guard::keeper::tree::{Tree, is_one_of};
use crate::guard::stop;
use crate::model::process::Pid;
use crate::store::live::Live;

#[derive(Default)]
pub(super) struct NestedTasks(Vec<NestedTask>);

struct NestedTask {
    live: Live,
    /// It has been told of the current step of the teardown.
    was_told: bool,
}

impl NestedTasks {
    pub fn find(tree: &Tree<'_>) -> Self {
        let tasks = tree.started_inside().into_iter().filter(|live| !live.is_detached());
        Self(tasks.map(|live| NestedTask { live, was_told: false }).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_guard(&self, pid: Pid) -> bool {
        is_one_of(pid, self.0.iter().flat_map(|task| task.live.guards()))
    }

    pub fn forget_ended(&mut self) {
        self.0.retain(|task| task.live.guards().any(procfs::exists));
    }

    /// The members that are not `done`, nor under one that is. A nested task is not entered. Its keeper is asked to end
    /// it `within` that time instead, so that it still writes its record.
    pub fn members_outside(&mut self, tree: &mut Tree<'_>, done: &HashSet<Pid>, within: Duration) -> Vec<Member> {
        let mut met = Vec::new();
        let members = tree.backend.members(&mut |pid| {
            if let Some(index) = self.0.iter().position(|task| is_one_of(pid, task.live.guards())) {
                met.push(index);
                return true;
            }
            done.contains(&pid) || tree.is_spared(pid)
        });
        for index in met {
            let task = &mut self.0[index];
            if task.was_told {
                continue;
            }
            task.was_told = true;
            if let Some(front) = task.live.front.filter(|front| procfs::exists(*front)) {
                tree.note_leftover(front.pid);
            }
            let keeper = tree.store.as_ref().and_then(|store| store.connect(&task.live.address()).log_failure()?);
            if let Some(keeper) = keeper {
                keeper.tell(stop::request_for(&task.live, Some(within))).log_failure();
            }
        }
        members
    }
}
