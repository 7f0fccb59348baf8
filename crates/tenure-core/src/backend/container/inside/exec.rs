//! Each `tenure exec` has an init of its own in the container, which the service's init starts. It is a subreaper, so
//! that it finds all of its command's tree and nothing of the service's.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Command, Stdio};
use std::time::Duration;

use tenure_sys::signals::Inheritance;
use tenure_sys::{process, startup};

use super::init::{self, Transport};
use crate::backend::container::protocol::InitConfig;
use crate::backend::container::timing::Timing;
use crate::role::{self, Role};

/// These say that a process is the service itself.
const NOT_PASSED_ON: [&str; 4] = ["TENURE_SERVICE", "TENURE_GENERATION", "TENURE_MARKER", "TRACEPARENT"];

/// What runs this program in this container.
pub(crate) struct Launcher(Vec<OsString>);

impl Launcher {
    /// Call this before the title replaces the arguments. With a loader they are more than one word.
    pub fn of_this_process() -> Self {
        Self(startup::own_arguments().unwrap_or_default())
    }

    /// The new init gets the service's variables, and `connection` as its input. The caller reaps it with its orphans.
    pub fn start(&self, connection: OwnedFd, service: &InitConfig) -> io::Result<()> {
        let (program, arguments) = self.0.split_first().ok_or(io::ErrorKind::NotFound)?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(connection).stdout(Stdio::null()).stderr(Stdio::null());
        for (name, value) in service.variables.iter().filter(|(name, _)| !NOT_PASSED_ON.contains(&name.as_str())) {
            command.env(name, value);
        }
        command
            .env(role::VARIABLE, format!("{}{}", Role::ExecInit.prefix(), service.grace.as_millis()))
            .spawn()
            .map(drop)
    }
}

/// `argument` is the grace period of the service, in milliseconds.
pub(in crate::backend) fn run(argument: &str) -> ! {
    let inheritance = Inheritance::start_afresh();
    Role::ExecInit.assume(&["exec"]);
    let connection = process::become_subreaper().and_then(|()| io::stdin().as_fd().try_clone_to_owned());
    // The service may have only half of its grace left when it tells this init to stop, and then kills it.
    let last_grace = Duration::from_millis(argument.parse().unwrap_or(0)) / 4;
    let ran = connection
        .and_then(|connection| init::run(inheritance, Timing::DEFAULT, Transport::Once(connection.into(), last_grace)));
    process::exit_now(if ran.is_ok() { 0 } else { 125 })
}
