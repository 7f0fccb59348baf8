//! Containment by a Windows job object. The command is born in it, and it kills its members when
//! the keeper's handle closes, however the keeper ends.

mod terms;

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tenure_sys::job::{Job, JobCaps, Refused};
use tenure_sys::process::{self, Alone};
use tenure_sys::spawn::{Gated, Parent, Program};
use tenure_sys::{clock, procfs};

use super::walk::Member;
use super::{Container, Skip};
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Result};
use crate::model::process::Identity;
use crate::model::record::{Backend, Containment, Usage};
use crate::model::spec::Spec;
use crate::store::live::{CgroupRef, Live};

/// A console's host leaves a moment after its last program, and a keeper a moment after its record.
const STRAGGLERS: Duration = Duration::from_secs(2);

struct InJob {
    job: Arc<Job>,
    refused: Arc<Refused>,
    /// `None` if no cap was asked for.
    held: Option<Limits>,
    /// Only a session's job has members that are spared. Other leases are born outside, and helpers are threads.
    holds_leases: bool,
}

/// Makes the job of this keeper, and says in `containment` what it has. `enclosing` has the innermost first.
pub(crate) fn create(
    spec: &Spec,
    owns_session: bool,
    keeper: Identity,
    enclosing: &[Live],
    containment: &mut Containment,
) -> Result<Box<dyn Container>> {
    let mut terms = terms::admit(spec)?;
    let job = Arc::new(Job::create(keeper, spec.allow_breakaway).cannot("make a job object")?);
    let held = (!spec.limits.is_empty()).then(|| {
        let around = enclosing.iter().filter(|live| holds_this_process(live));
        let outer_cpus = around.filter_map(|live| live.record.containment.limits.cpus).reduce(f64::min);
        let Limits { memory_bytes, pids, cpus } = spec.limits;
        let held = job.cap(spec.allow_breakaway, JobCaps { memory_bytes, pids, cpus }, outer_cpus);
        Limits { memory_bytes: held.memory_bytes, pids: held.pids, cpus: held.cpus }
    });
    terms::account(spec, held.unwrap_or_default(), &mut terms)?;
    let refused = job.watch().cannot("watch a job object")?;
    *containment = terms;
    Ok(Box::new(InJob { job, refused, held, holds_leases: owns_session }))
}

pub(crate) fn holds_this_process(live: &Live) -> bool {
    let keeper = live.keeper.filter(|_| live.realm.same_pids(procfs::realm()));
    keeper.is_some_and(|keeper| Job::of(keeper).is_ok_and(|job| job.holds(process::own_pid())))
}

/// The members of a keeper's job. `None` if that process has none, or it can't be listed.
pub(super) fn under(keeper: Identity, skip: Skip<'_>) -> Option<Vec<Member>> {
    survey(&Job::of(keeper).ok()?, skip).map(|survey| survey.members)
}

struct Survey {
    members: Vec<Member>,
    /// The job also lists a process that can't be opened, and so can be ended only with the whole job.
    has_hidden: bool,
}

fn survey(job: &Job, skip: Skip<'_>) -> Option<Survey> {
    // A listed number may have changed hands, so each is asked about again.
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

impl Container for InJob {
    fn backend(&self) -> Backend {
        Backend::Job
    }

    fn spawn(&self, program: &Program, _: Alone, _: Parent) -> io::Result<Gated> {
        program.spawn(&self.job)
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        survey(&self.job, skip).map_or_else(Vec::new, |survey| survey.members)
    }

    /// A process leaves the count a moment before it has let go of its files, so it must also have been reaped.
    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        let Some(skip) = skip.filter(|_| self.holds_leases) else {
            return self.job.is_empty() && process::children().is_empty();
        };
        // One that started another and ended during the look would hide both, so none may have been born.
        let births = self.job.births();
        survey(&self.job, skip).is_some_and(|survey| survey.members.is_empty() && !survey.has_hidden)
            && self.job.births() == births
    }

    fn kill_all(&self) {
        self.job.terminate();
    }

    fn usage(&self) -> Usage {
        let (cpu, peak) = self.job.usage().unzip();
        Usage { wall_seconds: None, cpu_seconds: cpu.map(|cpu| cpu.as_secs_f64()), peak_memory_bytes: peak }
    }

    fn cgroup(&self) -> Option<CgroupRef> {
        None
    }

    fn caps(&self) -> Option<Limits> {
        self.held
    }

    fn refused(&self) -> Arc<Refused> {
        self.refused.clone()
    }

    fn release(&self) -> bool {
        let deadline = clock::awake() + STRAGGLERS;
        loop {
            while process::next_change().is_some() {}
            let is_empty = self.is_empty(None);
            if is_empty || clock::awake() >= deadline {
                return is_empty;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
