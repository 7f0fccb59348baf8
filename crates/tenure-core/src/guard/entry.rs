//! The one way into a role for a process that is this program run again.
//!
//! A constructor calls this before `main`, in every program that contains Tenure. A process that was launched into a
//! role never returns from here. Its `main` may be a library user's, and would launch yet another.

use std::ffi::OsString;

use tenure_sys::startup::{self, BeforeMain};
use tenure_sys::{handover, process};

use super::{client_watcher, launch};
use crate::backend;
use crate::model::error::{Cannot, Error, Result};
use crate::role::{self, Role};
use crate::stderr::say;

/// The first release had a variable for each role. It still launches this one, as a container's init after an upgrade,
/// or as front from a shared library.
const OLD_VARIABLES: [(&str, Role); 2] = [("TENURE_FRONT", Role::Front), ("TENURE_CONTAINER", Role::ContainerInit)];

/// Runs a role whose code is in `api`. It returns `Ok` if the role is none of those.
type RunApiRole = fn(Role, &str) -> Result<()>;

pub(crate) fn enter_role_if_launched(before_main: BeforeMain, run_api_role: RunApiRole) {
    let Some((variable, value)) = find_variable() else { return };
    let value = value.to_string_lossy();
    let role = Role::parse(&value);
    // A container has init's variable in its own settings, so whatever `docker exec` or `kubectl exec` starts has it too.
    if matches!(role, Some((Role::ContainerInit | Role::PodInit, _)))
        && process::own_pid() != 1
        && !backend::os::is_bridge()
    {
        return;
    }
    let error = match role {
        Some((role, argument)) => enter(before_main, variable, role, argument, run_api_role).err(),
        None => None,
    };
    let error = error.unwrap_or_else(|| Error::usage(format!("{variable} is for Tenure's own processes: unset it")));
    say(&error);
    process::exit_now(error.exit_code())
}

/// The name of the variable that is set, and its value in today's form.
fn find_variable() -> Option<(&'static str, OsString)> {
    if let Some(value) = std::env::var_os(role::VARIABLE).filter(|value| !value.is_empty()) {
        return Some((role::VARIABLE, value));
    }
    for (variable, role) in OLD_VARIABLES {
        if let Some(argument) = std::env::var_os(variable) {
            let mut value = OsString::from(role.prefix());
            value.push(argument);
            return Some((variable, value));
        }
    }
    None
}

/// Returns `Ok` only if `role` is none that a process is launched into.
fn enter(before_main: BeforeMain, variable: &str, role: Role, argument: &str, run_api_role: RunApiRole) -> Result<()> {
    launch::check_unprivileged()?;
    if matches!(role, Role::Front | Role::LibraryWorker) {
        handover::check_launcher(argument).cannot("reach the program that launched this workload")?;
    }
    // The relay must stay the keeper's own child. Threads do it no harm, and it keeps the variable from its children.
    if !matches!(role, Role::ContainerRelay | Role::PodRelay | Role::ExecRelay) {
        before_main.leave_threads_behind().cannot("start a keeper")?;
        // Without this, each descendant that contains Tenure would take itself for the role.
        process::set_variable(variable, None).cannot("start a keeper")?;
    }
    startup::prepare();
    match role {
        Role::Front => return Err(launch::become_front(argument)),
        Role::ClientWatcher => client_watcher::run(argument),
        _ => backend::os::run_role(role, argument),
    }
    run_api_role(role, argument)
}
