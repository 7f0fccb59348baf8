//! Who listens on a port.

use tenure_core::api::port::{self, Attributed};
use tenure_core::model::names::{Id, Name, SessionName};

/// A listening socket, as `tenure port` shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listener {
    /// Whose it is, as seen from the session that asked.
    pub owner: Owner,
    /// The IP address that it is bound to, if that can be seen.
    pub address: Option<String>,
    /// The session of the workload that holds it.
    pub session: Option<SessionName>,
    /// The workload that holds it.
    pub workload: Option<Id>,
    /// That workload's name.
    pub name: Option<Name>,
    /// The process of that workload which holds it.
    pub pid: Option<u32>,
}

/// Whose a [`Listener`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Owner {
    /// The session's own, or a descendant's.
    Mine,
    /// Another session's.
    Other,
    /// That of a process which Tenure did not start.
    Unmanaged,
    /// The evidence is missing. There may not even be a listener.
    Unknown,
}

impl Listener {
    pub(super) fn new(Attributed { owner, address, session, workload, name, pid, .. }: Attributed) -> Self {
        let owner = match owner {
            port::Owner::Mine => Owner::Mine,
            port::Owner::Other => Owner::Other,
            port::Owner::Unmanaged => Owner::Unmanaged,
            port::Owner::Unknown => Owner::Unknown,
        };
        Self { owner, address, session, workload, name, pid: pid.map(i32::cast_unsigned) }
    }
}
