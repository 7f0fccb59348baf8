//! What this program does inside a pod.

mod bridge;

use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::signals::Inheritance;
use tenure_sys::{process, startup};

use crate::backend::container::inside::exec::Launcher;
use crate::backend::container::inside::init::{self, Transport};
use crate::backend::container::own_program::INIT;
use crate::backend::container::timing::Timing;
use crate::role::Role;
use crate::stderr::say;

/// Where a bridge finds init.
const SOCKET: &str = "/.tenure/socket";
const TERMINATION_LOG: &str = "/dev/termination-log";
/// The role's argument in an init container. Otherwise that is the heartbeat timeout, in seconds.
pub(super) const INSTALL: &str = "install";
pub(super) const UID_VARIABLE: &str = "TENURE_POD_UID";
/// The last argument of a process that has the variable of a pod's init, and is to connect the relay to that init.
pub(super) const BRIDGE_ARGUMENT: &str = "pod-bridge";

pub(crate) fn is_bridge() -> bool {
    startup::own_arguments().is_ok_and(|words| words.last().is_some_and(|last| last == BRIDGE_ARGUMENT))
}

pub(in crate::backend) fn run(argument: &str) -> ! {
    let inheritance = Inheritance::start_afresh();
    let result = if argument == INSTALL {
        std::fs::copy(startup::own_program(), INIT).map(|_| 0)
    } else if process::own_pid() == 1 {
        run_init(inheritance, argument)
    } else {
        Role::PodInit.assume(&["bridge"]);
        bridge::run().map(|()| 0)
    };
    process::exit_now(result.unwrap_or_else(|cause| {
        say(format_args!("init has failed in its pod: {cause}"));
        125
    }))
}

/// Returns the status to exit with.
fn run_init(inheritance: Inheritance, argument: &str) -> io::Result<u8> {
    let launcher = Launcher::of_this_process();
    Role::PodInit.assume(&["init"]);
    let timeout = Duration::from_secs(argument.parse().map_err(io::Error::other)?);
    // In a container that has been restarted the socket exists, so this fails and the command is not run again.
    let listener = UnixListener::bind(SOCKET)?;
    let report = init::run(inheritance, Timing { timeout }, Transport::Bridges(listener, launcher))?;
    std::fs::write(TERMINATION_LOG, serde_json::to_vec(&report)?).log_failure();
    Ok(report.exit.map_or(137, |exit| exit.status() as u8))
}
