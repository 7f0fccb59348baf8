//! What a network's holder is asked, and what it answers. It outlives an upgrade, so the rules of `wire` apply.

use serde::{Deserialize, Serialize};
use tenure_sys::network_terms::{FileView, SocketKind};

use crate::wire::Version;

/// It comes with the sender's network namespace.
#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub version: Version,
    pub request: Request,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// The answer comes with the namespaces.
    Enter,
    /// Let these ports of the host through, from now on.
    Share(Vec<u16>),
    /// The answer comes with a new socket of the network.
    Socket(SocketKind),
    /// The answer comes with a new socket of the host.
    HostSocket(SocketKind),
    /// Start the proxy outside if need be, and share its port.
    Proxy,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Welcome(Welcome),
    /// All the ports that are shared now.
    Shared(Vec<u16>),
    Socket,
    Proxy(u16),
    Refused(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Welcome {
    pub copied_view: Option<FileView>,
    pub shared_ports: Vec<u16>,
    /// Why the network has only loopback, although the machine has a route.
    pub cut_off: Option<String>,
}
