//! What the workloads around a caller allow a new one, and pass on to it.

use crate::model::caps::Limits;
use crate::model::error::{Error, Result};
use crate::model::slice::SliceName;
use crate::model::spec::Spec;
use crate::store::live::Live;

fn slice_of(live: &Live) -> Option<SliceName> {
    live.record.containment.slice.as_ref()?.parse().ok()
}

/// `enclosing` has the innermost first. A service of a worktree's stack outlives all of them, also a `session run`.
pub(super) fn admit(mut spec: Spec, enclosing: &[Live], in_worktree_stack: bool) -> Result<Spec> {
    if let Some(slice) = &spec.slice
        && slice.is_human()
        && let Some(inside) = enclosing.first()
        && !slice_of(inside).as_ref().is_some_and(SliceName::is_human)
    {
        return Err(Error::denied(format!(
            "--slice {} is denied inside workload {}: that slice is for people's own terminals",
            slice.stem(),
            inside.record.title()
        )));
    }
    if spec.is_detached() {
        inherit(&mut spec, enclosing, in_worktree_stack);
    }
    Ok(spec)
}

/// A service leaves the cgroups of the tasks that it outlives, and must not shed their caps by that.
fn inherit(spec: &mut Spec, enclosing: &[Live], outlives_all: bool) {
    let outlived = || enclosing.iter().take_while(|live| outlives_all || !live.owns_session);
    let containments = || outlived().map(|live| &live.record.containment);
    let inherited = containments().fold(Limits::default(), |caps, task| caps.tightest(task.limits));
    // A cap that the task enforced only by sampling is inherited as best effort, so that it can't get the service
    // refused.
    let by_sampling = |name: &str| containments().any(|task| task.sampled.iter().any(|sampled| sampled == name));
    spec.best_effort |= inherited.caps().any(|cap| !spec.limits.has(cap) && by_sampling(cap.name()));
    spec.limits = with_inherited(spec, inherited);
    // The service starts beside the outermost of these tasks, and so shares that task's slice. If that task has none,
    // the service takes the outermost slice among the others.
    if spec.slice.is_none()
        && spec.container.is_none()
        && outlived().last().is_some_and(|outermost| slice_of(outermost).is_none())
    {
        spec.slice = outlived().filter_map(slice_of).last();
    }
}

/// A cap that the caller has asked for takes the place of an inherited one. A project's default can only tighten it.
fn with_inherited(spec: &Spec, inherited: Limits) -> Limits {
    let of_project = spec.project_limits;
    let not_to_be_raised = Limits {
        memory_bytes: of_project.memory_bytes.and(inherited.memory_bytes),
        pids: of_project.pids.and(inherited.pids),
        cpus: of_project.cpus.and(inherited.cpus),
    };
    spec.limits.or(inherited).tightest(not_to_be_raised)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_projects_default_does_not_raise_an_inherited_cap() {
        let pids = |count| Limits { pids: Some(count), ..Limits::default() };
        let by_flag = Spec { limits: pids(500), ..Spec::new(Vec::new()) };
        let by_default = Spec { project_limits: pids(500), ..by_flag.clone() };
        assert_eq!(with_inherited(&by_flag, pids(50)), pids(500));
        assert_eq!(with_inherited(&by_default, pids(50)), pids(50));
        assert_eq!(with_inherited(&by_default, pids(900)), pids(500));
    }
}
