//! When a workload gets a container, and how that is cleaned up from outside.

use std::io;
use std::time::Duration;

use super::engine::Engine;
use super::notes::{ContainerStatus, Notes};
use super::removal;
use crate::backend::container::backend;
use crate::backend::container::timing::Timing;
use crate::backend::trial::{Check, Trial};
use crate::backend::{Backend, Driver, Recovery};
use crate::model::error::{Error, Result};
use crate::model::names::Id;
use crate::model::process::Pid;
use crate::model::record::BackendName;
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

const TRIAL_TIMEOUT: Duration = Duration::from_secs(20);

pub(in crate::backend) struct DockerDriver;

impl Driver for DockerDriver {
    fn accepts(&self, spec: &Spec) -> Result<bool> {
        match spec.container {
            Some(_) => Timing::from_environment().map(|_| true),
            None if spec.backend == Some(BackendName::Docker) => Err(Error::usage("the docker back end needs --image")),
            None => Ok(false),
        }
    }

    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
        let backend = backend::create::<ContainerStatus>(plan, state)?;
        state.live.record.containment.backend = BackendName::Docker;
        Ok(backend)
    }

    fn try_out(&self, _: Option<&Store>) -> Trial {
        let fix = "run Docker, or `systemctl --user enable --now podman.socket`; only --image and `compose` services need one";
        Trial { checks: vec![Check::new("docker", try_engine(), fix)], takes_plain_run: None }
    }

    /// The relay has died with the keeper. Without proof the notes stay, so that `sweep` can try again.
    fn recover(&self, store: &Store, live: &Live, _: &[Pid]) -> Recovery {
        if live.record.containment.backend != BackendName::Docker {
            return Recovery::NoEvidence;
        }
        backend::recover(&Notes::of(Some(store), &live.record.id))
    }

    fn time_to_release(&self, live: &Live) -> Duration {
        let is_own = live.record.containment.backend == BackendName::Docker;
        if is_own { 2 * removal::REMOVAL_TIMEOUT } else { Duration::ZERO }
    }

    fn tidy(&self, store: &Store, _: &[Id], is_sweep: bool) -> Vec<Error> {
        if is_sweep { removal::release_noted(store) } else { Vec::new() }
    }
}

fn try_engine() -> io::Result<String> {
    let engine = Engine::locate().map_err(io::Error::other)?.with_timeout(TRIAL_TIMEOUT);
    if !engine.socket.exists() {
        return Err(io::Error::other(format!("there is no engine's socket at {}", engine.socket.display())));
    }
    let version = engine.version()?;
    let place = if version.is_remote() { ", from another machine or a VM" } else { "" };
    Ok(format!("{} answers at {}{place}", version.name, engine.socket.display()))
}
