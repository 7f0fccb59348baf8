//! When a workload gets a pod, and how that is cleaned up from outside.

use std::time::Duration;

use super::notes::{ClusterStatus, Notes};
use super::{proxy, removal};
use crate::backend::container::backend;
use crate::backend::container::timing::Timing;
use crate::backend::trial::Trial;
use crate::backend::{Backend, Driver, Recovery};
use crate::model::container::ContainerSpec;
use crate::model::error::{Error, Result};
use crate::model::names::Id;
use crate::model::process::Pid;
use crate::model::record::BackendName;
use crate::model::spec::Spec;
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::state::WorkloadState;

pub(in crate::backend) struct KubernetesDriver;

impl Driver for KubernetesDriver {
    fn accepts(&self, spec: &Spec) -> Result<bool> {
        match &spec.container {
            _ if spec.backend != Some(BackendName::Kubernetes) => Ok(false),
            Some(ContainerSpec::Image(_)) => Timing::from_environment().map(|_| true),
            Some(_) => Ok(false),
            None => Err(Error::usage("the kubernetes back end needs --image")),
        }
    }

    fn create(&self, plan: &Plan, state: &mut WorkloadState) -> Result<Box<dyn Backend>> {
        if !state.live.record.attribution.is_empty() {
            return Err(Error::usage(
                "a pod can't reach this machine's services: use `tenure run`, or --backend docker",
            ));
        }
        let backend = backend::create::<ClusterStatus>(plan, state)?;
        let containment = &mut state.live.record.containment;
        containment.backend = BackendName::Kubernetes;
        // A Docker container has both by default. In a cluster, only its administrator can set them.
        containment.unenforced.extend(["pids".into(), "network".into()]);
        if plan.spec.slice.is_some() {
            containment.unenforced.push("slice".into());
        }
        Ok(backend)
    }

    /// A cluster is tried only on request, since that may start a login.
    fn try_out(&self, _: Option<&Store>) -> Trial {
        Trial::default()
    }

    fn recover(&self, store: &Store, live: &Live, _: &[Pid]) -> Recovery {
        if live.record.containment.backend != BackendName::Kubernetes {
            return Recovery::NoEvidence;
        }
        backend::recover(&Notes::of(Some(store), &live.record.id))
    }

    fn time_to_release(&self, live: &Live) -> Duration {
        let is_own = live.record.containment.backend == BackendName::Kubernetes;
        if is_own { 2 * removal::REMOVAL_TIMEOUT } else { Duration::ZERO }
    }

    fn tidy(&self, store: &Store, _: &[Id], is_sweep: bool) -> Vec<Error> {
        if !is_sweep {
            return Vec::new();
        }
        proxy::remove_stale_folders(store);
        removal::release_noted(store)
    }
}
