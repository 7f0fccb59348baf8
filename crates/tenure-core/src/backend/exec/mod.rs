//! A task in the container of a service, for `tenure exec`.
//!
//! ```text
//! front ── keeper ── relay ┄┄ the service's relay ┄┄ the service's init ── init ── command ── descendants …
//! ```
//!
//! It asks nothing of an engine or a cluster, and can reach no other container than the service's. Its init ends the
//! command when the connection ends. Only that init's report proves the tree gone.

pub(super) mod relay;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::container::attempt::Attempt;
use super::container::backend;
use super::container::notes::{self, Notes};
use super::container::timing::Timing;
use super::trial::Trial;
use super::{Backend, Driver, Recovery, docker, enforcement, kubernetes};
use crate::model::caps::{Cap, Limits};
use crate::model::container::{ContainerSpec, Exec};
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::Pid;
use crate::model::record::BackendName;
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::role::Role;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

#[derive(Default, Serialize, Deserialize)]
struct ExecStatus(Attempt);

impl notes::Status for ExecStatus {
    const FOLDER: &str = "execs";
    const RELAY: Role = Role::ExecRelay;

    fn latest(&mut self) -> &mut Attempt {
        &mut self.0
    }

    fn release(notes: &Notes<Self>) -> Result<bool> {
        let status = notes.read();
        notes.discard();
        let Self(attempt) = status.cannot("read what was noted of the command")?;
        Ok(!attempt.may_run() && !attempt.follows_unproven)
    }
}

/// The folder in which the service's relay listens.
pub(super) fn folder_of(store: &Store, service: &Live) -> PathBuf {
    match service.record.containment.backend {
        BackendName::Kubernetes => kubernetes::notes_folder(store, &service.record.id),
        _ => docker::notes_folder(store, &service.record.id),
    }
}

/// What the task asks for beyond the service's own caps, which are all that can hold it.
fn unenforced(spec: &Spec, outer_limits: Limits, exec: &Exec) -> Vec<String> {
    let (tightest, held) = (spec.limits.tightest(outer_limits).tightest(exec.limits), exec.limits);
    let is_tighter = |cap: Cap| tightest.only(|it| it == cap) != held.only(|it| it == cap);
    let mut names = enforcement::names(tightest.only(is_tighter));
    if spec.slice.is_some() {
        names.push("slice".into());
    }
    names
}

pub(super) struct ExecDriver;

impl Driver for ExecDriver {
    fn accepts(&self, spec: &Spec) -> Result<bool> {
        let Some(ContainerSpec::Exec(exec)) = &spec.container else { return Ok(false) };
        Timing::from_environment()?;
        if spec.fence {
            return Err(Error::usage("a task in a service's container can't be fenced from it: pass --fence=false"));
        }
        match unenforced(spec, Limits::default(), exec).first() {
            Some(name) if !spec.best_effort => Err(Error::usage(format!(
                "a task in a service's container has only that service's caps: pass --{name} none, or --best-effort"
            ))),
            _ => Ok(true),
        }
    }

    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
        let backend = backend::create::<ExecStatus>(plan, state)?;
        if let Some(ContainerSpec::Exec(exec)) = &plan.spec.container {
            let containment = &mut state.live.record.containment;
            containment.backend = exec.backend;
            containment.unenforced.extend(unenforced(&plan.spec, plan.outer_limits(), exec));
        }
        Ok(backend)
    }

    fn try_out(&self, _: Option<&Store>) -> Trial {
        Trial::default()
    }

    fn recover(&self, store: &Store, live: &Live, _: &[Pid]) -> Recovery {
        let notes = Notes::<ExecStatus>::of(Some(store), &live.record.id);
        if notes.folder.exists() { backend::recover(&notes) } else { Recovery::NoEvidence }
    }
}
