//! The back end of Windows, and what depends on the system rather than on a back end.

use std::time::Duration;

use tenure_sys::environment::Environment;
use tenure_sys::sockets::{self, Listener};

use super::job::{self, JobDriver};
use super::trial::{Check, Trial};
use super::{Driver, Forwarded, OUTSIDE_THE_SANDBOX};
use crate::model::error::Result;
use crate::model::names::SessionName;
use crate::model::process::Pid;
use crate::model::record::Kind;
use crate::role::Role;
use crate::store::Store;
use crate::store::live::{Entry, Live};

pub(super) const DRIVERS: &[&dyn Driver] = &[&JobDriver];

/// Tries out what belongs to no back end.
pub(super) fn add_checks(trial: &mut Trial) {
    let found = sockets::listeners(Some(1)).map(|_| "listeners can be seen and attributed");
    trial.checks.push(Check::new("ports", found, "let the sandbox read the table of TCP sockets"));
}

/// The job back end has no role of its own.
pub(crate) fn run_role(_: Role, _orders: &str) {}

/// The workloads that this process runs in, innermost first. The innermost is found by its job. A service's keeper is
/// outside the jobs of the tasks that started it, so the others come from its state.
pub(crate) fn enclosing(store: &Store) -> Result<Vec<Live>> {
    let holds_us = |entry: &Entry| entry.guarded && job::holds_this_process(&entry.live);
    let innermost = store.entries()?.into_iter().filter(holds_us).max_by_key(|entry| entry.live.enclosing.len());
    let entries = store.with_enclosing(innermost.map(|entry| entry.live.record.id))?;
    Ok(entries.into_iter().map(|entry| entry.live).collect())
}

/// No process can leave its job, so no program is kept.
pub(crate) fn leave_enclosing_tasks(_: &Store, _enclosing: &[Live], _kept: &[&Live]) {}

/// Nobody adopts an orphan here, and its parent reads as 0.
pub(crate) fn adopter_of_orphans(_: &Live) -> Option<Pid> {
    Some(0)
}

/// A warning for a caller whose latest service could not leave a job that is not Tenure's.
pub(crate) fn lease_warning(store: &Store, session: &SessionName, enclosing: &[Live]) -> Option<String> {
    // Under a `session run`, the lease is meant to end first.
    if enclosing.iter().any(|live| live.owns_session) {
        return None;
    }
    let is_ours = |live: &Live| live.record.kind == Kind::Service && live.record.session == *session;
    let latest = store.entries().ok()?.into_iter().map(|entry| entry.live).rfind(is_ours)?;
    tenure_sys::job::holds_any(latest.keeper?).then(|| {
        format!(
            "the lease can't last beyond the Windows job that this command runs in, which lets nothing leave it. \
             If that is a sandbox for one call: {}",
            OUTSIDE_THE_SANDBOX.to_lowercase()
        )
    })
}

/// Docker Desktop holds a listener for each port that it forwards, so there is nothing to ask it.
pub(crate) fn forwarded(_port: u16) -> std::io::Result<Vec<Forwarded>> {
    Ok(Vec::new())
}

pub(crate) fn is_container_engines(_: &Listener) -> bool {
    false
}

/// Runs a `cmd:` probe in a job of its own.
pub(crate) struct ProbeRunner;

impl ProbeRunner {
    /// The keeper has taken on the command's variables, so the probe inherits them.
    pub fn new(_service: &Live, _: Environment) -> Self {
        Self
    }

    /// The probe's job ends with the keeper.
    pub fn is_loose(&self) -> bool {
        false
    }

    /// For the readiness helper. Whether the line exits 0 within `timeout`.
    pub fn succeeds(&self, line: &str, timeout: Duration) -> bool {
        tenure_sys::shell::succeeds(line, timeout)
    }
}

pub(crate) fn check_on_request(_: &str) -> Option<Check> {
    None
}

pub(crate) fn relay_folder(_: &Store, _: &Live) -> Option<std::path::PathBuf> {
    None
}

pub(crate) fn is_bridge() -> bool {
    false
}

pub(crate) fn shared_helper(_: &crate::model::spec::Spec, _: &Store) -> Option<super::SharedHelper> {
    None
}
