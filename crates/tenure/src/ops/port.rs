//! Who listens on a port, and freeing it when that is the caller.

use std::io;
use std::time::Duration;

use serde::Serialize;

use super::caller::Caller;
use super::{stop, sweep};
use crate::contain::walk::{self, Member};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::{Id, Name, SessionName};
use crate::model::process::{Identity, Pid};
use crate::model::signal::Signal;
use crate::model::text::clip;
use crate::net::container::{self, Forwarded};
use crate::net::owner::{self, Holder};
use crate::store::Store;
use crate::store::live::{ContainerRef, Live};
use crate::store::mailbox::{PROMPTLY, Reply, Request};
use crate::sys::sockets::{self, Listener};
use crate::sys::{clock, process, procfs};

/// A server's workers may each hold its socket, and turn up one after another.
const MAX_ROUNDS: usize = 64;
/// So that a request fits in one message.
const TARGETS_PER_REQUEST: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Owner {
    Mine,
    Other,
    Unmanaged,
    Unknown,
}

#[derive(Debug, Serialize)]
pub(crate) struct Attributed {
    pub address: Option<String>,
    pub owner: Owner,
    pub session: Option<SessionName>,
    pub workload: Option<Id>,
    pub name: Option<Name>,
    pub pid: Option<Pid>,
    /// The full ID of the container that it leads to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(skip)]
    listener: Option<Listener>,
    #[serde(skip)]
    live: Option<Live>,
}

#[derive(Debug, Serialize)]
pub(crate) struct PortState {
    pub port: u16,
    pub listeners: Vec<Attributed>,
}

impl Attributed {
    fn new(listener: Option<&Listener>, owner: Owner) -> Self {
        let address = listener.map(|listener| listener.address.ip().to_string());
        Self {
            address,
            owner,
            session: None,
            workload: None,
            name: None,
            pid: None,
            container: None,
            listener: listener.cloned(),
            live: None,
        }
    }

    fn of(self, live: &Live, pid: Option<Pid>) -> Self {
        let record = &live.record;
        Self {
            session: Some(record.session.clone()),
            workload: Some(record.id.clone()),
            name: record.name.clone(),
            pid,
            container: live.container.as_ref().map(|container| container.id.clone()),
            live: Some(live.clone()),
            ..self
        }
    }

    /// The process outside Tenure that holds it. This searches them all.
    pub fn stranger(&self) -> Option<Pid> {
        owner::find_stranger(self.listener.as_ref()?.inode)
    }

    /// Who holds it, in words. Naming a process outside Tenure takes a `search` of them all.
    pub fn holder(&self, search: bool) -> String {
        match (&self.live, &self.listener) {
            (Some(live), None) => {
                format!("{} of session {}, in another network namespace", live.record.title(), live.record.session)
            }
            (Some(live), Some(_)) => {
                format!("{} {} of session {}", live.record.kind, live.record.title(), live.record.session)
            }
            (None, Some(listener)) if self.owner == Owner::Unmanaged => {
                match search.then(|| self.stranger()).flatten() {
                    Some(pid) => format!(
                        "`{}` (pid {pid}), which Tenure did not start",
                        clip(&procfs::arguments(pid).join(" "), 60)
                    ),
                    None => format!("a process of user {} that Tenure did not start", listener.user),
                }
            }
            (None, _) => match &self.container {
                Some(id) => format!("container {id:.12}, which is no workload that can be seen from here"),
                None => "a process that can't be seen from here".into(),
            },
        }
    }
}

/// Evidence that is missing shows as a listener whose owner is unknown, never as a free port.
pub(crate) fn inspect(caller: &Caller, port: u16) -> PortState {
    let Ok(listeners) = sockets::listeners(Some(port)) else {
        return PortState { port, listeners: vec![Attributed::new(None, Owner::Unknown)] };
    };
    let Ok((store, entries)) = caller.store().and_then(|store| Ok((store, sweep::inventory(store)?))) else {
        return PortState {
            port,
            listeners: listeners.iter().map(|listener| Attributed::new(Some(listener), Owner::Unknown)).collect(),
        };
    };
    let mut holders = owner::attribute(store, &entries, &listeners);
    // The sweep, or the server itself, may have closed a socket since it was listed.
    let still = if holders.iter().all(|holder| matches!(holder, Holder::Workload { .. })) {
        None
    } else {
        sockets::listeners(Some(port)).ok()
    };
    let attributed = listeners.iter().zip(holders.drain(..)).filter_map(|(listener, holder)| match holder {
        Holder::Workload { live, pid } => {
            let owner = if caller.authorise("", &live.record.session).is_ok() { Owner::Mine } else { Owner::Other };
            Some(Attributed::new(Some(listener), owner).of(live, pid))
        }
        _ if still.as_ref().is_some_and(|still| !still.contains(listener)) => None,
        Holder::Nobody if container::is_engines(listener) => Some(Attributed::new(Some(listener), Owner::Unknown)),
        Holder::Nobody => Some(Attributed::new(Some(listener), Owner::Unmanaged)),
        Holder::Unknown => Some(Attributed::new(Some(listener), Owner::Unknown)),
    });
    let out_of_sight = entries.iter().map(|entry| &entry.live).filter(|live| {
        let here = procfs::realm().net_namespace;
        let is_visible = |it: &ContainerRef| {
            it.net_namespace == here || (!it.published.is_empty() && live.realm.net_namespace == here)
        };
        !live.container.as_ref().map_or(live.realm.net_namespace == here, is_visible)
            && live.record.lease.as_ref().is_some_and(|lease| lease.port == Some(port))
    });
    let mut listeners: Vec<_> = attributed.collect();
    if listeners.is_empty() || listeners.iter().any(|listener| listener.live.is_none()) {
        container::forwarded(port).into_iter().for_each(|forwarded| add_forwarded(&mut listeners, forwarded));
    }
    listeners.extend(out_of_sight.map(|live| Attributed::new(None, Owner::Unknown).of(live, None)));
    PortState { port, listeners }
}

/// Whatever is behind the engine can't be seen, unless it is a workload's container.
fn add_forwarded(listeners: &mut Vec<Attributed>, Forwarded { address, container }: Forwarded) {
    let unknown = Attributed { address, container: Some(container), ..Attributed::new(None, Owner::Unknown) };
    match listeners.iter_mut().find(|listener| listener.address == unknown.address) {
        Some(known) if known.live.is_some() => {}
        Some(proxy) => *proxy = unknown,
        None => listeners.push(unknown),
    }
}

/// Frees the port, or stops nothing and says why. Also returns the port as it was last seen.
pub(crate) fn release(caller: &Caller, port: u16) -> (PortState, Result<()>) {
    for _ in 0..MAX_ROUNDS {
        let state = inspect(caller, port);
        if state.listeners.is_empty() {
            return (state, Ok(()));
        }
        if let Err(error) = check_all_mine(caller, &state).and_then(|()| end_holders(caller, &state)) {
            return (state, Err(error));
        }
    }
    (
        inspect(caller, port),
        Err(Error::failed(format!(
            "port {port} is still in use: something in this session keeps listening on it again"
        ))),
    )
}

fn check_all_mine(caller: &Caller, state: &PortState) -> Result<()> {
    let port = state.port;
    let first = |owner| state.listeners.iter().find(|listener| listener.owner == owner);
    if let Some((other, session)) = first(Owner::Other).and_then(|other| Some((other, other.session.as_ref()?))) {
        caller.authorise(
            format_args!("release port {port} from {}", other.live.as_ref().map_or("", |live| live.record.title())),
            session,
        )?;
    }
    if let Some(stranger) = first(Owner::Unmanaged) {
        let holder = stranger.holder(true);
        return Err(Error::denied(format!(
            "cannot release port {port}: it is held by {holder}. Leave it running and use another port (`tenure serve` picks a free one)"
        )));
    }
    first(Owner::Unknown).map_or(Ok(()), |unknown| {
        Err(Error::unknown(format!("cannot release port {port}: it is held by {}", unknown.holder(false))))
    })
}

fn end_holders(caller: &Caller, state: &PortState) -> Result<()> {
    let mut workloads: Vec<Live> = Vec::new();
    for (live, listener) in state.listeners.iter().filter_map(|listener| Some((listener.live.as_ref()?, listener))) {
        // Stopping the workload would end the caller itself, or a whole agent, for one stray server.
        if caller.runs_in(&live.record) || (live.owns_session && live.container.is_none()) {
            caller.authorise(format_args!("release port {}", state.port), &live.record.session)?;
            end_process(caller, live, listener)?;
        } else if workloads.iter().all(|known| known.record.id != live.record.id) {
            workloads.push(live.clone());
        }
    }
    stop::stop_all(caller, &workloads).map(drop)
}

/// Ends the member of `live` that holds the socket, with its descendants.
fn end_process(caller: &Caller, live: &Live, held: &Attributed) -> Result<()> {
    let store = caller.store()?;
    let entries = store.entries()?;
    let Some(entry) = entries.iter().find(|entry| entry.live.record.id == live.record.id) else { return Ok(()) };
    let out_of_sight = || Error::unknown("cannot release the port: the listener's process can't be seen from here");
    let members = owner::members_of(live, &entries).ok_or_else(out_of_sight)?;
    let members: Vec<Identity> = members.into_iter().filter_map(identity).collect();
    // Found again by identity: the number in `held` may have changed hands.
    let inodes = Vec::from_iter(held.listener.as_ref().map(|listener| listener.inode));
    let holdings = owner::holdings_of(store, entry, &entries, &inodes);
    let Some(&root) = members.iter().find(|member| holdings.found.iter().any(|(_, pid)| *pid == member.pid)) else {
        return if holdings.hidden { Err(out_of_sight()) } else { Ok(()) };
    };
    if live.leader == Some(root) && !caller.runs_in(&live.record) {
        return stop::stop_all(caller, std::slice::from_ref(live)).map(drop);
    }
    if procfs::ancestors().iter().any(|ancestor| ancestor.identity == root) {
        return Err(Error::failed(format!(
            "cannot release the port: it is held by pid {}, which this command runs under",
            root.pid
        )));
    }
    let tree = walk::from_root(root, &mut |pid| members.iter().all(|member| member.pid != pid));
    let mut tree: Vec<Identity> = tree.into_iter().filter_map(identity).collect();
    for (signals, patience) in [(&[Signal::TERM, Signal::CONT][..], live.grace), (&[Signal::KILL], PROMPTLY)] {
        signal_members(store, live, &tree, signals).cannot(format_args!("signal pid {}", root.pid))?;
        let deadline = clock::awake() + patience;
        while tree.iter().copied().any(procfs::is_running) && clock::awake() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
        tree.retain(|member| procfs::is_running(*member));
    }
    if tree.is_empty() {
        Ok(())
    } else {
        Err(Error::failed(format!("pid {} holds the port and could not be ended", root.pid)))
    }
}

fn identity(member: Member) -> Option<Identity> {
    if let Member::Deeper(identity) = member { Some(identity) } else { None }
}

/// Where a fence refuses the signal, the workload's keeper sends it.
fn signal_members(store: &Store, live: &Live, members: &[Identity], signals: &[Signal]) -> io::Result<()> {
    let refused: Vec<_> = members.iter().copied().filter(|member| process::signal(*member, signals).is_err()).collect();
    for targets in refused.chunks(TARGETS_PER_REQUEST) {
        let request = Request::Signal { targets: targets.to_vec(), signals: signals.to_vec() };
        if let Some(Reply::Refused(why)) = store.ask(&live.address(), request, Some(PROMPTLY))? {
            return Err(io::Error::other(why));
        }
    }
    Ok(())
}
