//! Whether a service's address means the same thing to the caller. In another network it is somebody else's.

use super::{current, follow, is_caller_inside};
use crate::api::caller::Caller;
use crate::model::error::{Error, Result};
use crate::model::network::PrivatePorts;
use crate::model::spec::Spec;
use crate::store::live::Live;

/// Whether the service's own address leads the caller's shell to it.
pub(in crate::api) fn can_reach(caller: &Caller, service: &Live) -> bool {
    let own = caller.enclosing.first();
    let is_shared = |port| own.is_some_and(|own| own.record.containment.shared_ports.contains(&port));
    own.and_then(|own| own.network.as_ref()) == service.network.as_ref()
        || (service.network.is_none() && service.record.port().is_some_and(is_shared))
}

/// [`can_reach`] for a command that this process starts. It may have entered a network that the shell is not in.
pub(in crate::api) fn can_command_reach(caller: &Caller, service: &Live) -> bool {
    service.network == current(caller) || (is_caller_inside(caller) && can_reach(caller, service))
}

/// Moves this process to the service's network. A file's wish for private ports gives way to a service on the host.
pub(in crate::api) fn go_beside(caller: &Caller, service: &Live, spec: &mut Spec) -> Result<()> {
    if service.network.is_none() && spec.private_ports == PrivatePorts::Preferred {
        spec.private_ports = PrivatePorts::No;
    }
    follow(caller, service)
}

/// Refuses a service that is not in this process's network, where its listener could not be told from a stranger's.
pub(in crate::api) fn check_is_beside(caller: &Caller, service: &Live) -> Result<()> {
    crate::api::sandbox::check_reach(caller, service)?;
    if service.network == current(caller) {
        return Ok(());
    }
    let (place, fix) = match service.network {
        Some(_) => {
            ("in a private network that this command is not in", "`tenure down`, and start them all in one network")
        }
        None => ("outside this private network", "run this outside, or start the service inside"),
    };
    let title = service.record.title();
    Err(Error::unknown(format!("{title} runs {place}, so its address here would be somebody else's: {fix}")))
}
