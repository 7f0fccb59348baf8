//! Giving a workload its id and its session.

use super::caller::Caller;
use super::{placement, session};
use crate::keeper::Plan;
use crate::model::error::Result;
use crate::model::names::{Id, SessionName};
use crate::model::spec::Spec;
use crate::sys;

/// A workload in the session that the caller works in.
pub(crate) fn plan(caller: &Caller, spec: Spec) -> Result<Plan> {
    let spec = placement::admit(spec, &caller.enclosing)?;
    session::enter(caller)?;
    Ok(plan_in(caller.scope().clone(), caller, spec))
}

/// A task whose session ends with it. Without a name, that is a new child of the caller's.
pub(crate) fn plan_session(caller: &Caller, spec: Spec) -> Result<Plan> {
    let mut plan = Plan { owns_session: true, ..plan(caller, spec)? };
    if caller.actor.named.is_none() {
        plan.session = SessionName::for_run(&plan.spec.program(), &plan.id);
        session::start_child(caller, &plan.session)?;
    }
    Ok(plan)
}

/// For a session that needs no authority, or where it has been checked.
pub(crate) fn plan_in(session: SessionName, caller: &Caller, spec: Spec) -> Plan {
    Plan { id: Id::from_random(sys::random()), spec, session, enclosing: caller.enclosing.clone(), owns_session: false }
}
