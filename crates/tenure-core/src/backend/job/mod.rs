//! Containment by a Windows job object. The command is born in it, and it kills its members when
//! the keeper's handle closes, however the keeper ends.

mod members;
mod options;
mod trial;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tenure_sys::fd::{AsFd, BorrowedFd};
use tenure_sys::job::{Job, JobCaps, Refused};
use tenure_sys::log::LogFailure;
use tenure_sys::spawn::{Gated, Parent, Program};
use tenure_sys::{clock, process, procfs};

use self::members::survey;
pub(super) use self::members::{holds_this_process, under};
use super::cap_counts::CapCounts;
use super::trial::Trial;
use super::walk::{Member, Skip};
use super::{Backend, Command, Driver, News, Recovery, Remaining, Wake, terminate};
use crate::model::caps::{Cap, Limits};
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Pid;
use crate::model::record::{Cleanup, Usage};
use crate::model::spec::Spec;
use crate::model::verdict::Shortage;
use crate::plan::Plan;
use crate::stderr;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

/// A console's host leaves a moment after its last program, and a keeper a moment after its record.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// MSVC's compilers share one `mspdbsrv.exe` for each value of this variable.
const PDB_SERVER: &str = "_MSPDBSRV_ENDPOINT_";
const PDB_SERVER_PREFIX: &str = "tenure-";

pub(super) struct JobDriver;

impl Driver for JobDriver {
    fn accepts(&self, spec: &Spec) -> Result<bool> {
        options::admit(spec)?;
        Ok(true)
    }

    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
        let spec = &plan.spec;
        let mut containment = options::admit(spec)?;
        let keeper = procfs::own_stat().cannot("identify the keeper")?.identity;
        let job = Arc::new(Job::create(keeper, spec.allow_breakaway).cannot("make a job object")?);
        let held = if spec.limits.is_empty() { None } else { Some(apply_caps(&job, plan)) };
        options::record_enforcement(spec, held.unwrap_or_default(), &mut containment)?;
        let refused = job.watch().cannot("watch a job object")?;
        state.live.record.containment = containment;
        // The job ends with this process, so a sweep has nothing to find that was made before this.
        state.publish()?;
        Ok(Box::new(InJob {
            job,
            refused,
            has_caps: held.is_some(),
            ends_at_memory_cap: held.is_some_and(|held| held.has(Cap::Memory)) && !plan.owns_session,
            holds_leases: plan.owns_session,
            before_attempt: CapCounts::default(),
        }))
    }

    fn try_out(&self, _: Option<&Store>) -> Trial {
        trial::try_out()
    }

    /// The system killed the members when the keeper's handle closed, but nobody saw the job empty.
    fn recover(&self, _: &Store, live: &Live, spared: &[Pid]) -> Recovery {
        match live.leader {
            Some(leader) if live.realm.same_pids(procfs::realm()) => {
                let killed = terminate::kill_tree(leader, spared, live.record.arguments_omitted);
                killed.map_or(Recovery::OutOfReach, Recovery::Done)
            }
            _ => Recovery::NoEvidence,
        }
    }
}

/// Returns the caps that the job is then seen to hold.
fn apply_caps(job: &Job, plan: &Plan) -> Limits {
    let around = plan.enclosing.iter().filter(|live| holds_this_process(live));
    let outer_cpus = around.filter_map(|live| live.record.containment.limits.cpus).reduce(f64::min);
    let Limits { memory_bytes, pids, cpus } = plan.spec.limits;
    let held = job.cap(plan.spec.allow_breakaway, JobCaps { memory_bytes, pids, cpus }, outer_cpus);
    Limits { memory_bytes: held.memory_bytes, pids: held.pids, cpus: held.cpus }
}

struct InJob {
    job: Arc<Job>,
    refused: Arc<Refused>,
    has_caps: bool,
    /// A refusal of memory ends the workload. A session's command runs many things, and can go on without one.
    ends_at_memory_cap: bool,
    /// Only a session's job has members that are spared. Other leases are born outside, and helpers are threads.
    holds_leases: bool,
    before_attempt: CapCounts,
}

impl InJob {
    /// A job fails an allocation where Linux would kill.
    fn cap_counts(&self) -> CapCounts {
        if !self.has_caps {
            return CapCounts::default();
        }
        let failed = self.refused.allocations.load(SeqCst);
        CapCounts { at_cap: failed, killed: failed, own_killed: failed, forks: self.refused.processes.load(SeqCst) }
    }

    /// Waits until the job is empty, and kills what should not be there.
    fn empty_out(&self, remaining: Remaining) -> Result<()> {
        if remaining != Remaining::Survivors && (self.await_empty() || remaining == Remaining::Leases) {
            return Ok(());
        }
        if remaining == Remaining::Nothing {
            self.kill_all();
            if self.await_empty() {
                return Ok(());
            }
        }
        Err(Error::unknown("its job object is not empty"))
    }

    fn await_empty(&self) -> bool {
        let deadline = clock::awake() + EXIT_TIMEOUT;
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

impl Backend for InJob {
    fn take_charge(&mut self, _: &mut Live) -> Result<()> {
        Ok(())
    }

    /// A server that other builds shared would end with this job, and fail them. So each workload gets its own, unless
    /// the user has chosen one.
    fn program(&self, _: &Plan, mut command: Command) -> Result<Program> {
        let chosen = command.environment.get(PDB_SERVER);
        if chosen.is_none_or(|name| name.to_string_lossy().starts_with(PDB_SERVER_PREFIX)) {
            command.environment.set(PDB_SERVER, format!("{PDB_SERVER_PREFIX}{:016x}", tenure_sys::random()));
        }
        command.into_program()
    }

    fn spawn(&mut self, program: &Program, _: Parent) -> io::Result<Gated> {
        program.spawn(&self.job)
    }

    fn can_spawn_for_parent(&self) -> bool {
        false
    }

    fn begin_attempt(&mut self, _: u32) -> News {
        self.before_attempt = self.cap_counts();
        News::STARTED
    }

    fn event_source(&self) -> Option<BorrowedFd<'_>> {
        self.ends_at_memory_cap.then(|| self.refused.as_fd())
    }

    fn poll(&mut self, wake: Wake, _: &mut WorkloadState) -> News {
        if !self.ends_at_memory_cap || !(wake.by_source || wake.by_child) {
            return News::NONE;
        }
        self.refused.reset().log_failure();
        News { is_out_of_memory: self.cap_counts().killed_at_own_cap(self.before_attempt), ..News::NONE }
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        survey(&self.job, skip).map_or_else(Vec::new, |survey| survey.members)
    }

    /// No orphan comes back here.
    fn children(&self) -> Vec<Pid> {
        Vec::new()
    }

    fn listed(&self) -> Option<Vec<Pid>> {
        self.job.processes().ok()
    }

    /// A process leaves the count a moment before it has let go of its files, so it must also have been reaped.
    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool {
        let (Some(skip), true) = (skip, self.holds_leases) else {
            return self.job.is_empty() && process::children().is_empty();
        };
        // One that started another and ended during the look would hide both, so none may have been born.
        let total_processes = self.job.total_processes();
        survey(&self.job, skip).is_some_and(|survey| survey.members.is_empty() && !survey.has_hidden)
            && self.job.total_processes() == total_processes
    }

    fn kill_all(&self) {
        self.job.terminate();
    }

    fn usage(&self) -> Usage {
        let (cpu, peak) = self.job.usage().unzip();
        Usage { wall_seconds: None, cpu_seconds: cpu.map(|cpu| cpu.as_secs_f64()), peak_memory_bytes: peak }
    }

    fn shortage(&self) -> Shortage {
        self.cap_counts().shortage_since(self.before_attempt)
    }

    fn release(&mut self, remaining: Remaining, _: &mut Cleanup) -> Result<()> {
        self.empty_out(remaining)?;
        let Some(program) = process::packaged_child() else { return Ok(()) };
        let doubt = Error::unknown(format!(
            "cannot tell whether {program} has left processes running: it is from the Microsoft Store or an MSIX \
             package, whose children can start outside the job. Use a copy from an ordinary installer"
        ));
        stderr::say(&doubt);
        Err(doubt)
    }
}
