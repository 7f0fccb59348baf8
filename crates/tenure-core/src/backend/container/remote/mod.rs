//! This machine's side of a command that is reached through one connection, with a [`Link`](super::link::Link) on it.

pub(crate) mod attempt;
pub(crate) mod backend;
mod caller;
pub(crate) mod exchange;
pub(crate) mod lease;
mod ports;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};
use tenure_sys::{process, signals};

use self::attempt::Attempt;
use super::notes::{Notes, Status};
use super::relay;
use super::timing::Timing;
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Result};
use crate::model::names::SessionName;
use crate::model::process::Pid;
use crate::model::spec::Spec;
use crate::model::verdict::UNKNOWN;
use crate::role::Role;
use crate::stderr::say;

/// The notes of such a back end.
pub(crate) trait RemoteStatus: Status {
    const RELAY: Role;

    fn latest(&mut self) -> &mut Attempt;

    /// Gives back what the workload has taken, and returns whether its processes are proven gone.
    fn release(notes: &Notes<Self>) -> Result<bool>;
}

/// What the keeper tells the relay. The two are always the same program.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct RelayConfig<S> {
    pub keeper: Pid,
    pub notes: Notes<S>,
    pub session: SessionName,
    pub spec: Spec,
    /// A container is outside the cgroups of the workloads around it, so it gets their caps.
    pub outer_limits: Limits,
    pub timing: Timing,
}

impl<S: Status> RelayConfig<S> {
    pub fn save(&self, status: &S) -> Result<()> {
        self.notes.write(status).cannot("note the container's state")
    }
}

/// A relay's entry point. `encoded` is its configuration, from the role's variable. `work` runs the attempt.
///
/// Until the command is sent, a signal acts on the relay as it would on a command. The keeper removes what was made.
pub(crate) fn run_relay<S: RemoteStatus>(
    encoded: &str,
    work: impl FnOnce(&RelayConfig<S>, &mut S, Vec<OsString>) -> Result<()>,
) -> ! {
    let (config, command) = relay::read_launch::<RelayConfig<S>>(encoded);
    let (Ok(mut status), true) = (config.notes.read(), process::die_with(config.keeper)) else {
        process::exit_now(125)
    };
    S::RELAY.assume(&["relay", config.notes.workload.as_str()]);
    status.latest().begin(relay::attempt());
    match work(&config, &mut status, command) {
        Ok(()) => status.latest().is_complete = true,
        Err(error) if status.latest().container.is_some() => say(error),
        Err(error) => status.latest().refusal = Some(error.into()),
    }
    if let Err(error) = config.save(&status) {
        say(error);
        process::exit_now(125)
    }
    signals::exit_as(status.latest().exit.unwrap_or(UNKNOWN))
}
