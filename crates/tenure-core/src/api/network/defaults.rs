//! For the callers that have no flag of their own, the hooks and the MCP server: the network that the defaults ask for.

use tenure_sys::network;

use super::owner::{owner_of, will_do_for};
use super::{admit, current};
use crate::api::caller::Caller;
use crate::api::defaults::Settings;
use crate::model::error::{Error, Result};
use crate::model::network::PrivatePorts;
use crate::model::spec::Spec;

/// For a call to the MCP server: enters the network of the server's folder, if the defaults ask.
pub fn enter_for_good(caller: &Caller) -> Result<()> {
    admit(caller, &default_spec(caller)?).map(drop)
}

/// Refuses such a server a workload that asks for private ports in the caller's folder, if that has another network.
pub fn check_folder(caller: &Caller, spec: &Spec) -> Result<()> {
    let Some(network) = current(caller) else { return Ok(()) };
    if spec.private_ports == PrivatePorts::No || will_do_for(caller, &network, &owner_of(caller)?.0) {
        return Ok(());
    }
    Err(Error::system(format!(
        "{} has a private network of its own, and this server is in another worktree's: use `tenure run` or `tenure serve` there",
        caller.folder().display()
    )))
}

/// Whether a workload in the caller's folder gets private ports without a flag.
pub fn is_default(caller: &Caller) -> bool {
    network::IS_SUPPORTED && default_spec(caller).is_ok_and(|spec| spec.private_ports != PrivatePorts::No)
}

fn default_spec(caller: &Caller) -> Result<Spec> {
    Settings::default().apply_with_defaults_of(&caller.folder(), Spec { quiet: true, ..Spec::new(vec!["true".into()]) })
}
