//! What a keeper does before its loop: it takes charge, prepares the command, and spawns the first attempt.

use tenure_sys::environment::Environment;
use tenure_sys::spawn::Program;
use tenure_sys::{debug, fd, process};

use super::attempts::Attempts;
use super::lease_request;
use super::service::Service;
use super::tree::Tree;
use crate::backend::Command;
use crate::guard::guard_process::{GuardProcess, identity_of_younger};
use crate::model::error::{Cannot, Error, Result};
use crate::model::text::with_port;
use crate::model::trace;
use crate::model::verdict::Refusal;
use crate::plan::Plan;
use crate::store::state::WorkloadState;

/// A workload whose first attempt waits at its gate.
pub(super) struct Started {
    pub attempts: Attempts,
    pub service: Option<Service>,
    /// The inodes of the pipes that the command gets from outside the workload.
    pub foreign_pipes: Vec<u64>,
}

pub(super) fn start(
    process: &GuardProcess,
    state: &mut WorkloadState,
    tree: &mut Tree<'_>,
) -> Result<Started, Refusal> {
    let plan = tree.plan;
    state.live.keeper = identity_of_younger(process.front, process::own_pid());
    tree.backend.take_charge(&mut state.live)?;
    if let Some(file) = &mut state.file {
        file.take_as_keeper().cannot("lock the workload's state")?;
    }
    let environment = environment_of(plan, state);
    let words = with_port(&plan.spec.command, plan.spec.service.as_ref().and_then(|service| service.port));
    let command = Command { words, environment, signals: process.inheritance };
    let mut program = tree.backend.program(plan, command)?;
    add_fence(plan, &mut program, state)?;

    let mut service = None;
    if let Some(spec) = &plan.spec.service {
        // `Live::guards` would be empty where a sandbox hides the boot's id.
        let guards: Option<Vec<_>> = [state.live.front, state.live.keeper].into_iter().collect();
        let guards = guards.ok_or("they can't be read").cannot("identify the service's guards")?;
        // A service in the foreground ends with the tasks around it, as its caller does.
        let outlived = if spec.foreground { &[] } else { &plan.enclosing[..] };
        lease_request::obtain_lease(&state.store.clone()?, &plan.id, &plan.session, outlived, guards)?;
        let service = service.insert(Service::new(spec, state, &mut program)?);
        service.begin_generation(&mut state.live, &mut program.environment)?;
    }
    let mut attempts = Attempts::new(program, plan.recorded_program(), process.front);
    attempts.spawn_first(tree, &mut state.live)?;
    debug!("has spawned the command, on the {} back end", state.live.record.containment.backend);
    // From here on a kill of the caller's process group misses the keeper, so the command may run.
    let left =
        if plan.spec.is_foreground_service() { process::start_process_group() } else { process::leave_process_group() };
    left.cannot("leave the caller's process group")?;

    let mut foreign_pipes = fd::inherited_inodes();
    foreign_pipes.extend(service.as_ref().and_then(Service::stdin_inode));
    Ok(Started { attempts, service, foreign_pipes })
}

fn environment_of(plan: &Plan, state: &WorkloadState) -> Environment {
    let mut environment = plan.environment.clone();
    if let Some(store) = state.store() {
        environment.set("TENURE_HOME", store.home());
    }
    environment.set("TENURE_SESSION", plan.session.as_str());
    environment.set("TENURE_WORKLOAD", plan.id.as_str());
    if let Some(joined) = &state.live.record.trace {
        environment.set(trace::VARIABLE, joined.traceparent());
    }
    environment
}

fn add_fence(plan: &Plan, program: &mut Program, state: &mut WorkloadState) -> Result<()> {
    let containment = &mut state.live.record.containment;
    // A back end may have written the containment afresh.
    plan.note_network(containment);
    if !plan.spec.fence || containment.unenforced.iter().any(|what| what == "fence") {
        return Ok(());
    }
    match program.add_fence() {
        Ok(()) => containment.fence = true,
        Err(_) if plan.spec.best_effort => containment.unenforced.push("fence".into()),
        Err(cause) => {
            let fix = "it needs Landlock signal scoping (Linux 6.12), and --best-effort runs without it";
            return Err(Error::system(format!("cannot set up --fence: {cause}; {fix}")).caused_by(cause));
        }
    }
    Ok(())
}
