//! Talking to the process that holds a private network.

pub(crate) mod messages;
pub(crate) mod relay;

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::network::{Channel, Descriptor};
use tenure_sys::network_terms::SocketKind;
use tenure_sys::procfs;
use tenure_sys::sockets::{self, Listener};

use self::messages::{Envelope, Reply, Request};
use crate::model::names::Name;
use crate::store::Store;
use crate::store::live::Live;
use crate::wire::{self, Version};

/// The slowest request starts the proxy.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Why a sandbox is kept out.
pub(crate) const OWN_NAMESPACE: &str = "it has a network namespace of its own";

/// While one is open, the network does not end.
pub(crate) struct Connection(Channel);

impl Connection {
    pub fn open(store: &Store, network: &Name) -> io::Result<Self> {
        Channel::connect_in(&store.network_folder(network), TIMEOUT).map(Self)
    }

    /// A refusal is an error of the kind `Other`.
    pub fn ask(&self, request: Request) -> io::Result<(Reply, Vec<Descriptor>)> {
        let message = wire::encode(&Envelope { version: Version::CURRENT, request })?;
        self.0.send(&message, &[Descriptor::of_own_namespace()?])?;
        let (message, descriptors) = self.0.receive()?;
        match wire::decode(&message)? {
            Reply::Refused(why) => Err(io::Error::other(why)),
            reply => Ok((reply, descriptors)),
        }
    }

    fn socket(&self, request: Request) -> io::Result<Descriptor> {
        self.ask(request)?.1.pop().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }
}

/// Whether the error means that nobody holds the network now.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}

/// How this process gets a socket of the host.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Host {
    Here,
    /// This process is in the private network that has this folder, and its holder is further out.
    Beyond(PathBuf),
}

impl Host {
    pub fn socket(&self, kind: SocketKind) -> io::Result<Descriptor> {
        match self {
            Self::Here => Descriptor::new_socket(kind),
            Self::Beyond(folder) => Connection(Channel::connect_in(folder, TIMEOUT)?).socket(Request::HostSocket(kind)),
        }
    }
}

/// The network in which to list listeners and make connections.
pub(crate) enum Network {
    Own,
    Private { name: Name, holder: Connection, diagnostics: Descriptor },
}

impl Network {
    pub fn named(store: &Store, network: &Name) -> io::Result<Self> {
        let holder = Connection::open(store, network)?;
        Ok(Self::Private {
            name: network.clone(),
            diagnostics: holder.socket(Request::Socket(SocketKind::Diagnostics))?,
            holder,
        })
    }

    /// The private network that the workload is in, unless this process is there too.
    pub fn of(store: &Store, workload: &Live) -> io::Result<Self> {
        match &workload.network {
            Some(network) if workload.realm.net_namespace != procfs::realm().net_namespace => {
                Self::named(store, network)
            }
            _ => Ok(Self::Own),
        }
    }

    pub fn listeners(&self, port: Option<u16>) -> io::Result<Vec<Listener>> {
        match self {
            Self::Own => sockets::listeners(port),
            Self::Private { diagnostics, .. } => diagnostics.listeners(port),
        }
    }

    pub fn connect(&self, address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        match self {
            Self::Own => TcpStream::connect_timeout(&address, timeout),
            Self::Private { holder, .. } => {
                holder.socket(Request::Socket(SocketKind::tcp_for(address)))?.connect(address, timeout)
            }
        }
    }
}
