//! Starting the service that holds a network.

use std::io;
use std::time::Duration;

use tenure_sys::network::Namespaces;
use tenure_sys::startup;

use super::holder::{self, READY_LINE};
use super::{ROLE, current};
use crate::api::caller::Caller;
use crate::api::run;
use crate::api::serve::{self, Prepared};
use crate::backend::trial::Check;
use crate::host;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::{Name, SessionName};
use crate::model::network::Membership;
use crate::model::place::Place;
use crate::model::spec::{Ready, Restart, ServiceSpec, Spec};
use crate::plan::Plan;
use crate::role::{self, Role};
use crate::store::services::Note;

/// Returns once the network's service is ready, whoever started it.
pub(super) fn start_holder(caller: &Caller, network: &Name, place: Option<&Place>) -> Result<()> {
    // A child does this, so that the service's front does not stay a child of the workload's.
    Role::Binder.run_in_child(|| start(caller, network, place)).cannot("start a private network")?
}

fn start(caller: &Caller, network: &Name, place: Option<&Place>) -> Result<()> {
    let (store, session) = (caller.store()?, SessionName::shared());
    store.register_session(&session, None).cannot("start a private network")?;
    let service = ServiceSpec {
        ttl: None,
        ready: Ready::Log(format!("^{READY_LINE}$")),
        restart: Restart::OnFailure,
        ..ServiceSpec::default()
    };
    let spec = Spec {
        name: Some(network.clone()),
        labels: place.iter().map(|place| ("folder".into(), place.path().into())).collect(),
        backoff: Duration::from_millis(50),
        service: Some(service),
        ..Spec::new(vec![startup::own_program().into(), ROLE.into()])
    };
    // A network inside another one is a workload of that one, and keeps it in being.
    let outer = current(caller).map(|network| Membership { network, shared_ports: Vec::new() });
    let mut plan = Plan { network: outer, ..run::plan_in(session, caller, spec) };
    if host::is_library() {
        // The `main` of a library user's program knows no hidden verb, so the holder takes over before it.
        plan.environment.set(role::VARIABLE, Role::NetworkHolder.prefix());
    }
    let served = match serve::prepare_without_port(caller, plan)? {
        // One that is between two generations is waited for by the caller.
        Prepared::Existing(_) => return Ok(()),
        Prepared::New(start) => {
            if let Some(place) = place {
                store.network_notes(network).write(Note::NetworkPlace, place).cannot("start a private network")?;
            }
            start.launch_helper()?.0
        }
    };
    if served.is_up() { Ok(()) } else { Err(Error::system(served.why_helper_is_down())) }
}

/// Makes a network and ends it again, for `tenure doctor`.
pub(in crate::api) fn try_out() -> Check {
    let tried = Namespaces::open(None, &[], "/".as_ref()).map(|namespaces| match holder::try_pasta(&namespaces) {
        None => "--private-ports gives a worktree a network of its own".to_owned(),
        Some(why) => format!("--private-ports gives a network that has only loopback: {why}"),
    });
    let fix = if tenure_sys::network::IS_SUPPORTED { holder::ALLOW_NAMESPACES } else { "use Linux" };
    Check::new("network", tried.map_err(io::Error::other), fix)
}
