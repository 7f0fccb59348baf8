//! Which processes a job holds.

use std::collections::HashSet;

use tenure_sys::job::Job;
use tenure_sys::{process, procfs};

use crate::backend::walk::{Member, Skip};
use crate::model::process::Identity;
use crate::store::live::Live;

pub(crate) fn holds_this_process(live: &Live) -> bool {
    let Some(keeper) = live.keeper else { return false };
    live.realm.same_pids(procfs::realm()) && Job::of(keeper).is_ok_and(|job| job.holds(process::own_pid()))
}

/// The members of a keeper's job. `None` if that process has none, or it can't be listed.
pub(in crate::backend) fn under(keeper: Identity, skip: Skip<'_>) -> Option<Vec<Member>> {
    survey(&Job::of(keeper).ok()?, skip).map(|survey| survey.members)
}

pub(super) struct Survey {
    pub members: Vec<Member>,
    /// The job also lists a process that can't be opened, and so can be ended only with the whole job.
    pub has_hidden: bool,
}

pub(super) fn survey(job: &Job, skip: Skip<'_>) -> Option<Survey> {
    // A listed PID may have been reused, so each process is checked against the job again.
    let listed = job.processes().ok()?;
    let read = listed.iter().copied().filter_map(procfs::stat);
    let mut found: Vec<_> = read.filter(|stat| job.holds(stat.identity.pid) && procfs::exists(stat.identity)).collect();
    found.sort_by_key(|stat| stat.identity.start);
    let mut skipped = HashSet::new();
    for stat in &found {
        let pid = stat.identity.pid;
        if !skipped.contains(&pid) && (skipped.contains(&stat.parent) || skip(pid)) {
            skipped.insert(pid);
            // Ancestry alone would miss the orphans under a nested keeper.
            skipped.extend(Job::of(stat.identity).and_then(|nested| nested.processes()).unwrap_or_default());
        }
    }
    // The system starts a host for each console, which is nobody's leftover.
    found.retain(|stat| !skipped.contains(&stat.identity.pid) && stat.name != "conhost");
    let has_hidden = listed.iter().any(|pid| !skipped.contains(pid) && procfs::is_hidden(*pid));
    Some(Survey { members: found.iter().map(|stat| Member::Deeper(stat.identity)).collect(), has_hidden })
}
