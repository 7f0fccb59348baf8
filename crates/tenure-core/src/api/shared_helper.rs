//! Starting the service that a back end shares between workloads.

use std::path::PathBuf;

use tenure_sys::log::LogFailure;
use tenure_sys::startup;

use super::caller::Caller;
use super::run;
use super::serve::{self, Prepared};
use crate::backend::{self, SharedHelper};
use crate::model::error::{Cannot, Result};
use crate::model::names::SessionName;
use crate::model::spec::{Ready, Restart, ServiceSpec, Spec};
use crate::plan::Plan;
use crate::role::Role;

/// Returns its folder, if the workload has such a helper. The back end can do without it, so a failure is only logged.
pub(super) fn start_for(caller: &Caller, plan: &Plan) -> Option<PathBuf> {
    if plan.network.is_some() || plan.policy.is_some() {
        return None;
    }
    let helper = backend::os::shared_helper(&plan.spec, caller.store.as_ref().ok()?)?;
    // A child does this, so that the service's front does not stay a child of the workload's.
    Role::Binder.run_in_child(|| start(caller, &helper)).log_failure()?.log_failure()?;
    Some(helper.folder)
}

fn start(caller: &Caller, helper: &SharedHelper) -> Result<()> {
    let session = SessionName::shared();
    caller.store()?.register_session(&session, None).cannot("start a shared helper")?;
    let ready = Ready::Log(format!("^{}$", helper.ready_line));
    let service = ServiceSpec { ttl: None, ready, restart: Restart::Never, ..ServiceSpec::default() };
    // The last word is only room for its title.
    let command = vec![startup::own_program().into(), helper.name.as_str().into()];
    let spec = Spec { name: Some(helper.name.clone()), service: Some(service), ..Spec::new(command) };
    let plan = Plan { environment: helper.environment.clone(), ..run::plan_in(session, caller, spec) };
    if let Prepared::New(start) = serve::prepare_without_port(caller, plan)? {
        start.launch_helper()?;
    }
    Ok(())
}
