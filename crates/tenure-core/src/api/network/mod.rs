//! Private ports: a network of its own for each worktree. `docs/reference/private-ports.md` describes it.
//!
//! The caller's whole process enters the network before it plans a workload. So the guards, the search for a port and
//! every look at a listener are inside too, and need no case of their own.

mod defaults;
mod enter;
mod entrants;
pub mod holder;
pub mod listeners;
mod owner;
mod reach;
mod start;
mod tmux;

use std::io;

use tenure_sys::procfs;

pub use self::defaults::{check_folder, enter_for_good, is_default};
pub(super) use self::enter::{admit, follow};
pub(super) use self::reach::{can_command_reach, can_reach, check_is_beside, go_beside};
pub(super) use self::start::try_out;
use super::caller::Caller;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Name;
use crate::net::private::messages::{Reply, Request};
use crate::net::private::{self, Connection};
use crate::store::Store;
use crate::store::live::Live;

/// The argument that makes the `tenure` executable hold a network. It is internal, and may change in any release.
pub const ROLE: &str = "__network";

/// A holder must be outside, so nothing inside can start it.
const NO_HOLDER: &str =
    "the network's service has ended; any command with --private-ports from outside starts it again";

/// The network that this process is in now.
pub(super) fn current(caller: &Caller) -> Option<Name> {
    enter::entered().map(|membership| membership.network).or_else(|| inherited(caller)?.network.clone())
}

/// The innermost workload around the caller that is in the same private network as this process.
fn inherited(caller: &Caller) -> Option<&Live> {
    let is_here = |live: &&Live| live.network.is_some() && live.realm.net_namespace == procfs::realm().net_namespace;
    caller.enclosing.iter().find(is_here)
}

/// Whether the caller's own shell, and so whoever reads an address, is in a private network.
pub fn is_caller_inside(caller: &Caller) -> bool {
    caller.enclosing.first().is_some_and(|live| live.network.is_some())
}

/// Asks the holder of the network that this process is in.
fn ask_own_holder(store: &Store, network: &Name, request: Request) -> io::Result<Reply> {
    match Connection::open(store, network).and_then(|holder| holder.ask(request)) {
        Ok((reply, _)) => Ok(reply),
        Err(error) if private::is_absent(&error) => Err(io::Error::other(NO_HOLDER)),
        Err(error) => Err(error),
    }
}

/// The proxy's port. It runs outside, and that port is shared.
pub(super) fn proxy_port(caller: &Caller, network: &Name) -> Result<u16> {
    match ask_own_holder(caller.store()?, network, Request::Proxy).cannot("start the proxy from a private network")? {
        Reply::Proxy(port) => Ok(port),
        _ => Err(Error::system("the private network's holder gave no port for the proxy")),
    }
}
