//! Working inside the sandbox of an agent's shell call. `docs/reference/sandboxes.md` describes it.

#[cfg_attr(not(target_os = "linux"), path = "no_relay.rs")]
pub mod relay;

use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{clock, confinement, fd, procfs};

use super::caller::Caller;
use crate::guard::stop;
use crate::model::authority::Standing;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::sandbox::{CallSandbox, Maker, Sandbox};
use crate::sandbox::current;
use crate::store::Store;
use crate::store::live::Live;

const SETTLE_TIMEOUT: Duration = Duration::from_millis(250);
/// How a system says that a sandbox has denied a write.
const DENIALS: [&str; 3] =
    ["Read-only file system (os error 30)", "Operation not permitted (os error 1)", "Permission denied (os error 13)"];

fn may_write_state(store: Option<&Store>) -> bool {
    store.is_some_and(|store| fd::may_write(store.home()))
}

fn advice(sandbox: Sandbox, caller: &Caller) -> &'static str {
    sandbox.advice(may_write_state(caller.store().ok()))
}

/// What to do about a state folder that the sandbox keeps read-only. `None` if that is not so.
pub fn advice_on_state() -> Option<&'static str> {
    let sandbox = current()?;
    if may_write_state(Store::open().ok().as_ref()) { None } else { Some(sandbox.advice(false)) }
}

/// Names the sandbox in an error that it may have caused, and says what to do. Other errors stay as they are.
///
/// The denial is looked for in the message, because an error that has come from another process has no source. Any
/// advice that follows it there, such as to set `TENURE_HOME`, would be wrong in a sandbox.
pub fn explain(error: Error) -> Error {
    let message = error.to_string();
    if error.kind() == ErrorKind::System
        && let Some((action, _)) = DENIALS.iter().find_map(|denial| message.split_once(denial))
        && let Some(advice) = advice_on_state()
    {
        let explained = format!("{action}this sandbox keeps Tenure's state folder read-only. {advice}");
        return Error::system(explained).caused_by(error);
    }
    error
}

/// What a service that the caller starts is to note of its sandbox.
pub(super) fn of_call(caller: &Caller) -> Option<CallSandbox> {
    let sandbox = current().filter(|sandbox| sandbox.ends_with_call)?;
    let outside = caller.enclosing.iter().map(|live| &live.realm).find(|realm| !realm.same_pids(procfs::realm()));
    if let Ok(store) = caller.store() {
        store.note_sandboxed_service(&caller.actor.session).log_failure();
    }
    let of_hooks = || caller.store().ok()?.clients_namespace(&caller.actor.session);
    Some(CallSandbox {
        began: procfs::identity(1)?.start,
        is_of_own_user: confinement::is_of_own_user(1) == Some(true),
        clients_namespace: outside.map(|realm| realm.pid_namespace).or_else(of_hooks),
        has_own_network: sandbox.has_own_network,
    })
}

/// Records the services that have been killed with their sandbox. A hook does this before the agent's next `line`,
/// since a `tenure` in a sandbox of its own could not see that they are gone. A script may call that too.
pub fn settle_ended(caller: &Caller, line: &str) -> Result<()> {
    let store = caller.store()?;
    if !line.contains("tenure") && !store.has_had_sandboxed_service(caller.scope()) {
        return Ok(());
    }
    for entry in store.entries()? {
        if !entry.guarded && entry.live.call_sandbox().is_some() {
            stop::settle(store, &entry, Some(clock::awake() + SETTLE_TIMEOUT))?;
        }
    }
    Ok(())
}

/// Whether the caller's stack must be its own: it can start services, and nobody outside could reach them.
pub(super) fn needs_own_stack(caller: &Caller) -> bool {
    crate::sandbox::has_own_network()
        && caller.actor.standing != Standing::Operator
        && may_write_state(caller.store().ok())
}

/// Whether the services that the caller means by name are those in its held sandbox.
pub(super) fn has_own_stack(caller: &Caller) -> bool {
    needs_own_stack(caller) && relay::is_held(caller)
}

/// What an agent is told about a service that it has started in its sandbox.
pub(super) fn lease_warning(caller: &Caller) -> Option<String> {
    if relay::is_held_here(caller) {
        return Some("it runs in the sandbox of this session's `serve --foreground`, and ends when that does".into());
    }
    let sandbox = current().filter(|sandbox| sandbox.ends_with_call && sandbox.maker != Maker::Other)?;
    Some(format!("the lease can't last: this sandbox ends with this call. {}", advice(sandbox, caller)))
}

/// Refuses a service whose address means nothing, or somebody else, in this sandbox.
pub(super) fn check_reach(caller: &Caller, service: &Live) -> Result<()> {
    if service.record.port().is_none() || service.realm.net_namespace == procfs::realm().net_namespace {
        return Ok(());
    }
    let (title, session) = (service.record.title(), &service.record.session);
    if service.call_sandbox().is_some_and(|sandbox| sandbox.has_own_network) {
        return Err(Error::unknown(format!(
            "{title} runs in a sandbox that has a localhost of its own. Only `tenure with {title}` and `tenure exec \
             {title}` reach it, from the sandboxed calls of session {session} in the project that it was started from"
        )));
    }
    let Some(sandbox) = current().filter(|sandbox| sandbox.has_own_network) else { return Ok(()) };
    let advice = advice(sandbox, caller);
    Err(Error::unknown(format!(
        "{title} can't be reached from this sandbox, which has a localhost of its own. {advice}"
    )))
}

/// Warns that a result can't be attributed: only a service's keeper can see its process, and asking it takes a write.
pub(super) fn warn_if_hidden(caller: &Caller, service: &Live) {
    if !service.realm.same_pids(procfs::realm())
        && service.record.port().is_some()
        && let Some(advice) = advice_on_state()
    {
        let title = service.record.title();
        caller.warn(format!("from this sandbox Tenure can't see who answers for {title}. {advice}"));
    }
}

/// Refuses a caller in a sandbox that the service is not in. A restart would run what that caller has edited, outside.
pub(super) fn check_restart(service: &Live) -> Result<()> {
    let own = confinement::own();
    let is_inside = match &service.origin {
        Some(origin) => own.is_sandboxed_from(&origin.confinement),
        None => !service.realm.same_pids(procfs::realm()) && !own.in_host_pid_namespace,
    };
    if is_inside {
        return Err(Error::denied(
            "this command is in a sandbox that the service is not in. Restart it from outside the sandbox",
        ));
    }
    Ok(())
}
