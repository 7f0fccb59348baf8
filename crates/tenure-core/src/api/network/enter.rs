//! Choosing a workload's network, and moving this process into it.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::{clock, network, procfs};

use super::owner::{has_network_further_out, owner_of, will_do_for};
use super::{NO_HOLDER, ask_own_holder, current, entrants, inherited, start, tmux};
use crate::api::caller::Caller;
use crate::api::threads;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Name;
use crate::model::network::{self as rules, Membership, PrivatePorts};
use crate::model::place::Place;
use crate::model::sandbox::{Maker, Sandbox};
use crate::model::spec::Spec;
use crate::net::private::messages::{Reply, Request};
use crate::net::private::{self, Connection};
use crate::store::live::Live;

/// For how long a network that is ending, or whose holder is starting again, is waited for.
const HOLDER_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);
const THREAD_EXIT_TIMEOUT: Duration = Duration::from_millis(200);

/// The network that this process has entered. The connection keeps it in being until the workload is published.
static ENTERED: Mutex<Option<(Membership, Connection)>> = Mutex::new(None);

fn lock_entered() -> MutexGuard<'static, Option<(Membership, Connection)>> {
    ENTERED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn entered() -> Option<Membership> {
    lock_entered().as_ref().map(|(membership, _)| membership.clone())
}

enum Failure {
    /// Private ports can't work here at all.
    Unavailable(Error),
    /// The network is there, and this process is kept out of it.
    KeptOut(io::Error),
    Other(Error),
}

/// Enters the network that `spec` asks for, and returns the one that the workload will be in.
pub(in crate::api) fn admit(caller: &Caller, spec: &Spec) -> Result<Option<Membership>> {
    if spec.private_ports != PrivatePorts::No && entered().is_none() {
        enter_as_asked(caller, spec)?;
    }
    let Some(network) = current(caller) else { return Ok(None) };
    let shared_ports = share(caller, &network, &spec.share_ports)?;
    if let Some(port) = spec.service.as_ref().and_then(|service| service.port)
        && shared_ports.contains(&port)
    {
        return Err(rules::shared_and_wanted(port, spec.name.as_ref().map_or("the service", Name::as_str)));
    }
    Ok(Some(Membership { network, shared_ports }))
}

/// Enters the private network of a service, if it has one that this process is not in.
pub(in crate::api) fn follow(caller: &Caller, service: &Live) -> Result<()> {
    let Some(network) = &service.network else { return Ok(()) };
    if service.realm.net_namespace == procfs::realm().net_namespace {
        return Ok(());
    }
    let cannot = format!("cannot join the private network of {}", service.record.title());
    if entered().is_some() {
        return Err(Error::usage(format!("{cannot}: this command is in another one already")));
    }
    match enter(caller, network, None) {
        Ok(_) if service.realm.net_namespace == procfs::realm().net_namespace => Ok(()),
        Ok(_) => Err(Error::failed(format!("{cannot}: it has been made anew since then; stop and start the service"))),
        Err(Failure::KeptOut(why)) => Err(kept_out(&cannot, &why)),
        Err(Failure::Unavailable(error) | Failure::Other(error)) => Err(error.prefixed(cannot)),
    }
}

fn kept_out(cannot: &str, why: &io::Error) -> Error {
    let fix = match crate::sandbox::current() {
        Some(sandbox) if sandbox.maker != Maker::Other => {
            "the user can start the agent with `tenure session run --private-ports`"
        }
        _ => "run the command outside it",
    };
    Error::system(format!("{cannot} from this sandbox or network ({why}): {fix}"))
}

fn enter_as_asked(caller: &Caller, spec: &Spec) -> Result<()> {
    // A file asks for a localhost of the worktree's own. An agent's sandbox may have one, and no right to make another.
    let has_own_localhost = |sandbox: Sandbox| sandbox.has_own_network && sandbox.maker != Maker::Other;
    if spec.private_ports == PrivatePorts::Preferred && crate::sandbox::current().is_some_and(has_own_localhost) {
        return Ok(());
    }
    let error = match enter_own(caller) {
        Ok(cut_off) => {
            if !spec.quiet
                && !spec.fail_open
                && let Some(why) = cut_off
            {
                caller.warn(format!("the private network has only loopback: {why}"));
            }
            return Ok(());
        }
        Err(Failure::Unavailable(error)) if spec.private_ports == PrivatePorts::Preferred || spec.best_effort => error,
        Err(Failure::Unavailable(error)) => {
            return Err(Error::system(format!("--private-ports can't work here: {error}, or pass --best-effort")));
        }
        Err(Failure::KeptOut(why)) => {
            let error = kept_out("cannot join this worktree's private network", &why);
            // A file is also read by the commands in an agent's own sandbox, which is private already.
            let is_in_private_sandbox = caller.enclosing.iter().any(|live| live.network.is_some());
            if !(spec.best_effort || (spec.private_ports == PrivatePorts::Preferred && is_in_private_sandbox)) {
                return Err(error);
            }
            error
        }
        Err(Failure::Other(error)) => return Err(error),
    };
    if !spec.fail_open {
        caller.warn(format!("running without private ports: {error}"));
    }
    Ok(())
}

/// Enters the network of the caller's worktree, or outside git of its session. Returns what [`enter`] does.
fn enter_own(caller: &Caller) -> Result<Option<String>, Failure> {
    if !network::IS_SUPPORTED {
        return Err(Failure::Unavailable(Error::system("only Linux has network namespaces; use {port} or $PORT")));
    }
    let (owner, place) = owner_of(caller).map_err(Failure::Unavailable)?;
    let Some(outer) = current(caller) else {
        return enter(caller, &owner.network(procfs::realm().net_namespace), Some(&place));
    };
    if will_do_for(caller, &outer, &owner) {
        let is_held = caller.store().is_ok_and(|store| Connection::open(store, &outer).is_ok());
        return Ok(if is_held { None } else { Some(NO_HOLDER.into()) });
    }
    match enter(caller, &owner.network(rules::host_of(&outer)), Some(&place)) {
        // A process can enter only the user namespaces that are under its own.
        Err(Failure::KeptOut(_)) => enter(caller, &owner.network_inside(&outer), Some(&place)),
        // To go on without would be to run in the first worktree's network.
        Err(Failure::Unavailable(error)) => {
            Err(Failure::Other(error.prefixed("cannot give this worktree its network")))
        }
        result => result,
    }
}

/// Returns why the network has only loopback, if it should have more. `place` is given by one who asks as its owner.
fn enter(caller: &Caller, name: &Name, place: Option<&Place>) -> Result<Option<String>, Failure> {
    // The holder and pasta would run outside the sandbox, on the terms of a file that the agent can edit.
    if crate::policy::current().is_some() {
        return Err(Failure::Unavailable(Error::denied("a call in Codex's sandbox can't enter a private network")));
    }
    let store = caller.store().map_err(Failure::Unavailable)?;
    await_single_thread().map_err(Failure::Unavailable)?;
    let (deadline, mut has_started) = (clock::awake() + HOLDER_TIMEOUT, false);
    let (holder, reply, namespaces) = loop {
        let asked = Connection::open(store, name)
            .and_then(|holder| holder.ask(Request::Enter).map(|(reply, namespaces)| (holder, reply, namespaces)));
        match asked {
            Ok(answer) => break answer,
            Err(error) if private::is_absent(&error) && clock::awake() < deadline => {}
            Err(error) => return Err(Failure::KeptOut(error)),
        }
        let host = current(caller).map_or(procfs::realm().net_namespace, |outer| rules::host_of(&outer));
        if host != rules::host_of(name) || (place.is_some() && has_network_further_out(store, name)) {
            return Err(Failure::KeptOut(io::Error::other(private::OWN_NAMESPACE)));
        }
        if has_started {
            std::thread::sleep(RETRY_INTERVAL);
        }
        start::start_holder(caller, name, place).map_err(Failure::Unavailable)?;
        has_started = true;
    };
    let Reply::Welcome(welcome) = reply else { return Err(Failure::KeptOut(io::ErrorKind::InvalidData.into())) };
    let before = procfs::realm().net_namespace;
    if let Err(error) = network::enter(&namespaces, welcome.copied_view) {
        // A process that is half inside must not go on.
        if procfs::realm().net_namespace != before {
            return Err(error).cannot("enter the private network").map_err(Failure::Other);
        }
        return Err(Failure::KeptOut(error));
    }
    entrants::add_self(&store.network_folder(name)).log_failure();
    // If the holder still answers, its next generation will see that note. Otherwise it may have made a new network.
    holder.ask(Request::Share(Vec::new())).cannot("enter the private network").map_err(Failure::Other)?;
    *lock_entered() = Some((Membership { network: name.clone(), shared_ports: welcome.shared_ports }, holder));
    tmux::keep_apart(&store.network_folder(name));
    for port in rules::ports_in_environment(|variable| std::env::var(variable).ok()) {
        if let Err(error) = share(caller, name, &[port]) {
            caller.warn(error.to_string());
        }
    }
    Ok(welcome.cut_off)
}

/// The kernel lets only a process with one thread enter a user namespace.
fn await_single_thread() -> Result<()> {
    threads::await_single(THREAD_EXIT_TIMEOUT).map_err(|_| {
        Error::system(
            "a program with several threads can't enter a network; start it under `tenure session run --private-ports`",
        )
    })
}

/// Lets these ports through, and returns all that are known to be shared.
fn share(caller: &Caller, network: &Name, ports: &[u16]) -> Result<Vec<u16>> {
    let known = match entered() {
        Some(membership) => membership.shared_ports,
        None => inherited(caller).map(|live| live.record.containment.shared_ports.clone()).unwrap_or_default(),
    };
    let new: BTreeSet<u16> = ports.iter().copied().filter(|port| !known.contains(port)).collect();
    if new.is_empty() {
        return Ok(known);
    }
    let request = Request::Share(new.into_iter().collect());
    let Reply::Shared(all) = ask_own_holder(caller.store()?, network, request).cannot("share a port")? else {
        return Err(Error::system("the private network's holder did not say what it shares"));
    };
    if let Some((membership, _)) = lock_entered().as_mut() {
        membership.shared_ports.clone_from(&all);
    }
    Ok(all)
}
