//! A workload that has been authorised, and is ready for its guards.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tenure_sys::environment::Environment;

use crate::model::error::Result;
use crate::model::names::{Id, Name, SessionName};
use crate::model::network::{self, Membership, PrivatePorts};
use crate::model::origin::Origin;
use crate::model::place::Place;
use crate::model::policy::Policy;
use crate::model::record::Containment;
use crate::model::spec::Spec;
use crate::store::live::Live;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub(crate) id: Id,
    pub(crate) spec: Spec,
    pub(crate) session: SessionName,
    /// The live workloads that the caller runs in, innermost first.
    pub(crate) enclosing: Vec<Live>,
    /// The session ends when this workload does.
    pub(crate) owns_session: bool,
    /// Where a service or a step belongs. Any other named task is placed by the folder that it starts in.
    pub(crate) place: Option<Place>,
    /// What a service is started from.
    pub(crate) origin: Option<Origin>,
    /// Variables that are for the command alone, and not for its guards.
    #[serde(default)]
    pub(crate) environment: Environment,
    /// The command for the record, if a URL with a password was filled in to the real one.
    #[serde(default)]
    pub(crate) recorded_command: Option<Vec<OsString>>,
    /// The entries of its `tenure.toml` that it needs, however indirectly.
    #[serde(default)]
    pub(crate) needs: Vec<Name>,
    /// The private network that the caller, and so front, is in.
    #[serde(default)]
    pub(crate) network: Option<Membership>,
    #[serde(default)]
    pub(crate) start_group: Option<StartGroup>,
    /// The sandbox that the command, its probes and git run in.
    #[serde(default)]
    pub(crate) policy: Option<Box<Policy>>,
    /// The services whose addresses `tenure with` gives the command.
    #[serde(default)]
    pub(crate) bound_to: Vec<Name>,
    /// The folder of a service that its back end shares with other workloads.
    #[serde(default)]
    pub(crate) shared_helper: Option<PathBuf>,
}

/// The services that an `up` starts one after another, with no wait between them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StartGroup {
    /// The workload that was started first.
    pub id: Id,
    /// These name that service's folder, in which the group keeps what it shares.
    pub session: SessionName,
    pub name: Name,
    pub place: Option<Place>,
}

impl StartGroup {
    pub fn led_by(plan: &Plan, name: &Name) -> Self {
        Self { id: plan.id.clone(), session: plan.session.clone(), name: name.clone(), place: plan.place.clone() }
    }
}

impl Plan {
    pub(crate) fn new(id: Id, spec: Spec, session: SessionName, enclosing: Vec<Live>) -> Self {
        let environment = Environment::default();
        Self {
            id,
            spec,
            session,
            enclosing,
            owns_session: false,
            place: None,
            origin: None,
            recorded_command: None,
            needs: Vec::new(),
            network: None,
            start_group: None,
            bound_to: Vec::new(),
            shared_helper: None,
            policy: crate::policy::current().cloned().map(Box::new),
            environment,
        }
    }

    /// Refuses a workload that its sandbox could not hold.
    pub fn check_policy(&self) -> Result<()> {
        self.policy.as_ref().map_or(Ok(()), |policy| policy.admit(&self.spec))
    }

    /// The program's name for a message or a record.
    pub(crate) fn recorded_program(&self) -> String {
        let recorded = self.recorded_command.as_ref().and_then(|command| command.first());
        recorded.map_or_else(|| self.spec.program(), |program| program.to_string_lossy().into_owned())
    }

    /// Whether a service's lease belongs to a session that no `session run` around its caller ends.
    pub(crate) fn outlives_callers_session(&self) -> bool {
        self.session == SessionName::shared() || self.origin.as_ref().is_some_and(|origin| origin.starter.is_some())
    }

    /// Says in a record whether the workload has the private ports that it may have asked for.
    pub(crate) fn note_network(&self, containment: &mut Containment) {
        let is_noted = containment.unenforced.iter().any(|what| what == network::FEATURE);
        match &self.network {
            Some(membership) => {
                containment.private_ports = true;
                containment.shared_ports.clone_from(&membership.shared_ports);
            }
            None if self.spec.private_ports != PrivatePorts::No && !is_noted => {
                containment.unenforced.push(network::FEATURE.into());
            }
            None => {}
        }
    }

    pub fn with_environment(self, environment: Environment) -> Self {
        Self { environment, ..self }
    }
}
