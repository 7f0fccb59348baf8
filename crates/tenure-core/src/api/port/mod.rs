//! Who listens on a port.

mod background;
mod owners;
mod release;

use std::io;
use std::sync::OnceLock;

use serde::Serialize;
use tenure_sys::log::LogFailure;
use tenure_sys::procfs;
use tenure_sys::sockets::{self, Listener};

pub use self::release::release;
use super::caller::Caller;
use crate::model::names::{Id, Name, SessionName};
use crate::model::network::held_by;
use crate::model::process::{Identity, Pid};
use crate::model::text::clip;
use crate::net::owner;
use crate::store::Store;
use crate::store::live::Live;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Mine,
    Other,
    Unmanaged,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Attributed {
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
    /// Why it is not known whether anything listens at all.
    #[serde(skip)]
    doubt: Option<String>,
    /// The holder, if the caller's conversation has started it outside any workload.
    #[serde(skip)]
    background: Option<Identity>,
    #[serde(skip)]
    stranger: OnceLock<Option<Pid>>,
}

#[derive(Debug, Serialize)]
pub struct PortState {
    pub port: u16,
    pub listeners: Vec<Attributed>,
}

impl PortState {
    /// For an answer to a person or an agent, who means the machine's port also when asking from a sandbox.
    pub fn doubt_if_sandboxed(&mut self) {
        if self.listeners.is_empty() && crate::sandbox::has_own_network() {
            let why = "this sandbox has a localhost of its own: the port is free in it, and the machine's is hidden";
            self.listeners.push(Attributed::in_doubt(why.into()));
        }
    }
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
            doubt: None,
            background: None,
            stranger: OnceLock::new(),
        }
    }

    /// Stands for a listener that there may be.
    fn in_doubt(why: String) -> Self {
        Self { doubt: Some(why), ..Self::new(None, Owner::Unknown) }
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

    /// The process outside Tenure that holds the listener. This searches every process.
    pub fn stranger(&self) -> Option<Pid> {
        *self.stranger.get_or_init(|| owner::find_stranger(self.listener.as_ref()?.inode))
    }

    /// Describes who holds the listener. A process outside Tenure is named only with `search`, which reads every
    /// process.
    pub fn holder(&self, search: bool) -> String {
        if let Some(Identity { pid, .. }) = self.background {
            return format!("`{}` (pid {pid}), which you started, with no lease", command_of(pid));
        }
        match (&self.live, &self.listener) {
            (Some(live), _) if held_by(&live.record).is_some() => "the host, which shares it with this network".into(),
            (Some(live), None) => {
                format!("{} of session {}, in another network namespace", live.record.title(), live.record.session)
            }
            (Some(live), Some(_)) => {
                format!("{} {} of session {}", live.record.kind, live.record.title(), live.record.session)
            }
            (None, Some(listener)) if self.owner == Owner::Unmanaged => {
                let pid = if search { self.stranger() } else { None };
                match pid {
                    Some(pid) => format!("`{}` (pid {pid}), which Tenure did not start", command_of(pid)),
                    None => format!("a process of user {} that Tenure did not start", listener.user),
                }
            }
            (None, _) => match (&self.container, &self.doubt) {
                (Some(id), _) => format!("container {id:.12}, which is no workload that can be seen from here"),
                (None, Some(why)) => format!("a process that can't be seen from here, if any ({why})"),
                (None, None) => "a process that can't be seen from here".into(),
            },
        }
    }
}

fn command_of(pid: Pid) -> String {
    clip(&procfs::arguments(pid).join(" "), 60).into_owned()
}

/// Evidence that is missing shows as a listener whose owner is unknown, never as a free port.
pub fn inspect(caller: &Caller, port: u16) -> PortState {
    let mut listeners = match sockets::listeners(Some(port)) {
        Ok(listeners) => owners::attribute(caller, port, &listeners),
        Err(cause) => vec![Attributed::in_doubt(format!("cannot list the listening sockets: {cause}"))],
    };
    if listeners.is_empty() {
        match has_unlisted_listener(caller, port) {
            Ok(false) => {}
            Ok(true) => listeners.push(Attributed::new(None, Owner::Unknown)),
            Err(cause) => listeners.push(Attributed::in_doubt(format!("cannot try to bind the port: {cause}"))),
        }
    }
    background::mark_own(caller, &mut listeners);
    PortState { port, listeners }
}

/// Where listeners are found by their descriptors, only a trial bind shows that of a dying process.
fn has_unlisted_listener(caller: &Caller, port: u16) -> io::Result<bool> {
    if !sockets::has_unlisted_listener(port)? {
        return Ok(false);
    }
    if let Some(entries) = caller.store().and_then(Store::entries).log_failure() {
        owner::wait_for_dying(&entries, &[]);
    }
    sockets::has_unlisted_listener(port)
}
