//! Moving a program that a keep rule has spared out of its task's cgroup.

use std::path::Path;
use std::time::Duration;

use tenure_sys::procfs;

use super::workload::Cgroup;
use super::{cgroupfs, controllers, pending};
use crate::backend::Backend;
use crate::backend::subreaper::{self, Subreaper};
use crate::backend::walk::{self, Member};
use crate::model::caps::Limits;
use crate::model::names::{Id, SessionName};
use crate::model::process::{Identity, Pid};
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

/// How often the program's tree is searched for processes that were forked before their parent was moved.
const MAX_SEARCHES: usize = 8;

/// `kept` comes with the caps that the program should have, and is left with those that it has.
pub(in crate::backend) fn split_off(plan: &Plan, task: &WorkloadState, kept: &mut Live) -> Box<dyn Backend> {
    let wanted = kept.record.containment.limits;
    let outside_tasks = cgroupfs::lease_parent(&plan.enclosing, kept.record.session == SessionName::shared());
    let parent = outside_tasks.as_deref().or_else(|| cgroupfs::locate(&task.live)?.parent());
    let cgroup = task.store().zip(parent).and_then(|(store, parent)| move_out(store, &plan.id, kept, parent, wanted));
    kept.record.containment.limits = cgroup.as_ref().and_then(Cgroup::caps).unwrap_or_default();
    let Some(cgroup) = cgroup else { return Subreaper::start(kept) };
    cgroup.describe(kept);
    Box::new(cgroup.owned_by(task.store(), &plan.id))
}

/// Gives the program a cgroup that the task's end does not touch.
fn move_out(store: &Store, task: &Id, kept: &Live, parent: &Path, limits: Limits) -> Option<Cgroup> {
    let root = kept.leader?;
    // A workload under the program keeps its own cgroup, and with that its caps.
    let guarded = store.entries().ok()?.into_iter().filter(|entry| entry.guarded);
    let guards: Vec<Pid> = guarded.flat_map(|entry| entry.live.guards()).map(|guard| guard.pid).collect();
    let vacant = if limits.is_empty() { None } else { controllers::vacant_parent(parent) };
    let path = vacant.as_deref().unwrap_or(parent).join(cgroupfs::name_for(&kept.record.id));
    // Until the lease is published, only this note leads a sweep of the task to the program.
    pending::note(store, task, &path).ok()?;
    let cgroup =
        if vacant.is_some() { Cgroup::create_capped(path.clone(), limits) } else { Cgroup::create(path.clone()) };
    let cgroup = cgroup.ok()?;
    // The keeper's own child keeps its number until it is reaped.
    let is_there = |member: Member| member.identity().is_none_or(procfs::exists);
    for _ in 0..MAX_SEARCHES {
        let inside = cgroupfs::processes(&path);
        let mut moved = Vec::new();
        for member in members(kept, root, &guards) {
            let is_outside = !inside.contains(&member.pid()) && is_there(member);
            if is_outside && cgroupfs::move_into(&cgroup.leaf(), member.pid()).is_ok() {
                moved.push(member);
            }
        }
        // Only a number can be moved. If that changed hands just then, this cgroup must never be killed.
        if moved.iter().any(|member| !is_there(*member) && cgroupfs::processes(&path).contains(&member.pid())) {
            return None;
        }
        if moved.is_empty() {
            break;
        }
    }
    if cgroupfs::processes(&path).is_empty() && cgroupfs::remove_when_empty(&path, Duration::ZERO) {
        return None;
    }
    Some(cgroup)
}

/// The program's processes, but for those under `guards`.
fn members(kept: &Live, root: Identity, guards: &[Pid]) -> Vec<Member> {
    match &kept.all_but {
        Some(others) => subreaper::members(&mut |pid| guards.contains(&pid) || others.iter().any(|it| it.pid == pid)),
        None => walk::from_root(root, &mut |pid| guards.contains(&pid)),
    }
}
