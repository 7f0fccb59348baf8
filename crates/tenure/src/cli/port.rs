//! `tenure port`: says who listens on a port, and frees it on request.

use std::io::IsTerminal;

use clap::Args;
use tenure_core::api::network;
use tenure_core::api::port::{self, Owner, PortState};
use tenure_core::model::error::Result;
use tenure_sys::procfs;

use super::table::{Cell, Tone, table};
use super::{Common, Format};

/// Naming a process outside Tenure means opening every descriptor on the machine. That is always
/// done for a person at a terminal, and otherwise only while it is quick.
const QUICK_TO_SEARCH: usize = 500;

#[derive(Args)]
pub(super) struct Arguments {
    /// The TCP port
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub port: u16,
    /// Stop what listens there, if all of it is yours
    #[arg(long)]
    pub release: bool,
    #[command(flatten)]
    pub format: Format,
}

pub(super) fn main(arguments: Arguments, common: &Common) -> Result<u8> {
    let caller = common.caller()?;
    let (mut state, released) = if arguments.release {
        port::release(&caller, arguments.port)
    } else {
        (port::inspect(&caller, arguments.port), Ok(()))
    };
    state.doubt_if_sandboxed();
    // The error names the holder already.
    arguments.format.print(&state, || if released.is_ok() { describe(&state) } else { String::new() })?;
    if !arguments.format.json
        && let Some(workload) = network::listeners::behind_port(&caller, state.port)
    {
        let (title, port) = (workload.title(), state.port);
        caller.inform(format!(
            "in this worktree's private network {title} has that port: see `tenure url --port {port}`"
        ));
    }
    released.map(|()| 0)
}

fn describe(state: &PortState) -> String {
    if state.listeners.is_empty() {
        return format!("Port {} is free.\n", state.port);
    }
    let search =
        || std::io::stdout().is_terminal() || procfs::task_count().is_some_and(|count| count <= QUICK_TO_SEARCH);
    let rows = state.listeners.iter().map(|listener| {
        let owner = match listener.owner {
            Owner::Mine => Cell::toned("mine", Tone::Good),
            Owner::Other => Cell::new("other"),
            Owner::Unmanaged => Cell::new("unmanaged"),
            Owner::Unknown => Cell::toned("unknown", Tone::Doubt),
        };
        let holder = listener.holder(listener.owner == Owner::Unmanaged && search());
        [Cell::optional(listener.address.as_ref()), owner, Cell::optional(listener.pid), Cell::new(holder)]
    });
    table(["ADDRESS", "OWNER", "PID", "HELD BY"], rows)
}
