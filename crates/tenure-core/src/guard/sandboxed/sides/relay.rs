//! The process outside the sandbox. It takes the command's signals, and exits when and as the command does.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io::BufReader;
use std::os::fd::AsRawFd;
use std::process::Command;

use tenure_sys::environment::Environment;
use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::signals::{self, Inheritance, Signals};
use tenure_sys::spawn;

use super::init::INSIDE;
use super::messages::{Ended, Orders};
use crate::model::error::{Cannot, Error, Result};
use crate::model::policy::Policy;
use crate::model::signal::Signal;
use crate::policy::{ROLE, VARIABLE_PREFIX};
use crate::role::Role;
use crate::wire::{self, Version};

pub(super) fn run(policy: &OsStr, command: &[OsString]) -> Result<Infallible> {
    Inheritance::start_afresh();
    Role::SandboxRelay.assume(&["sandbox"]);
    let signals = Signals::open().cannot("receive signals")?;
    let policy: Policy = wire::decode(policy.as_encoded_bytes()).cannot("read the sandbox's policy")?;
    let folder = std::env::current_dir().cannot("find the command's folder")?.into();
    let (its_orders, orders) = fd::pipe().cannot("make a pipe")?;
    let (reports, its_reports) = fd::pipe().cannot("make a pipe")?;

    let numbers = [its_orders.as_raw_fd(), its_reports.as_raw_fd()];
    let mut sandbox = Command::new(&policy.codex);
    sandbox.args(["sandbox", "--sandbox-state-json", &policy.state, "--"]);
    sandbox.arg(&policy.tenure).args([ROLE, INSIDE]).args(numbers.map(|number| number.to_string()));
    // The project chooses the command's folder, so only init goes there.
    sandbox.current_dir("/");
    let environment = take_variables(&mut sandbox);
    spawn::pass_on(&mut sandbox, numbers.into());
    spawn::unblock_signals(&mut sandbox);
    let mut sandbox = sandbox.spawn().cannot(format_args!("run {}", policy.codex.display()))?;
    drop((its_orders, its_reports));

    // If the sandbox has failed, the missing report says so.
    wire::write(&orders, &Orders { version: Version::CURRENT, command: command.into(), environment, folder })
        .log_failure();
    pass_signals_on(&signals, &orders, &reports)?;
    let Ok(Ended { exit, has_leftovers }) = wire::read(&mut BufReader::new(reports)) else {
        let status = sandbox.wait().cannot("wait for the sandbox")?;
        return Err(Error::system(format!("Codex's sandbox has ended ({status}) without a result of the command")));
    };
    // Leftovers are the keeper's to end or to wait for, and it begins when this process has gone.
    if !has_leftovers {
        sandbox.wait().log_failure();
    }
    signals::exit_as(exit)
}

/// Returns the variables that are meant for the command, and hides them from `sandbox`.
fn take_variables(sandbox: &mut Command) -> Environment {
    let mut environment = Environment::default();
    for (name, value) in std::env::vars_os() {
        if let Some(own_name) = name.to_str().and_then(|name| name.strip_prefix(VARIABLE_PREFIX)) {
            environment.set(own_name, value);
            sandbox.env_remove(name);
        }
    }
    environment
}

/// Returns once init has reported or gone.
fn pass_signals_on(signals: &Signals, orders: &Pipe, reports: &Pipe) -> Result<()> {
    loop {
        let [_, has_report] = fd::wait([Some(signals.as_fd()), Some(reports.as_fd())], None).cannot("wait")?;
        if has_report {
            return Ok(());
        }
        for received in signals.take().into_iter().filter(|received| received.signal != Signal::CHLD) {
            wire::write(orders, &received.signal).log_failure();
        }
    }
}
