//! Connecting to the generation that a route stands for, and to nothing else. This blocks.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::model::error::Error;
use crate::model::names::{Id, Name};
use crate::model::network;
use crate::model::place::{Candidate, Lookup, Purpose, Resolution, resolve};
use crate::model::record::Record;
use crate::model::route::Route;
use crate::net::private::{self, Network};
use crate::net::sighting::{self, Side};
use crate::net::{address, presence};
use crate::store::Store;
use crate::store::live::{Entry, Live};
use crate::store::services::Note;
use crate::workspace::place;

/// On loopback only a full backlog makes a connection wait.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A generation, and the listeners that it was seen to hold.
#[derive(Clone)]
pub struct Proof {
    pub id: Id,
    pub marker: String,
    pub address: SocketAddr,
    inodes: Vec<u64>,
}

/// Why there is no connection.
pub enum ConnectError {
    /// The service or its pinned generation has ended. This holds the live service of the same name, if there is one.
    Ended(Option<Box<Record>>),
    /// Another process has the port. The text says which.
    Taken(u16, String),
    /// The service is restarting, or has closed its listener. This may pass.
    NotListening,
    Unproven(String),
}

impl From<Error> for ConnectError {
    fn from(error: Error) -> Self {
        Self::Unproven(error.to_string())
    }
}

/// An `earlier` proof saves the search for the service and for the holder of its sockets.
pub(super) fn dial(store: &Store, route: &Route, earlier: Option<Proof>) -> Result<(TcpStream, Proof), ConnectError> {
    if let Some((network, port)) = &route.private_port {
        return dial_port(store, network, *port);
    }
    let live = current(store, route, earlier.as_ref().map(|proof| &proof.id))?;
    let (id, lease) = (live.record.id.clone(), live.record.lease.clone().unwrap_or_default());
    let is_ending = !live.ready && lease.url.is_some();
    match &route.pin {
        Some(pin) if pin.marker != lease.marker => return Err(ConnectError::Ended(Some(Box::new(live.record)))),
        Some(_) if is_ending => return Err(ConnectError::Ended(None)),
        _ if !live.ready => return Err(ConnectError::NotListening),
        _ => {}
    }
    let address = presence::address_of(store, &live).ok_or(ConnectError::NotListening)?;
    let known = earlier.filter(|proof| proof.marker == lease.marker).map(|proof| proof.inodes).unwrap_or_default();

    // The listeners are checked before and after connecting, because the port can change hands at any moment.
    let network = Network::of(store, &live).map_err(|error| unreachable_network(&error))?;
    let inodes = own_listeners(&network, store, &id, address, &known)?;
    let stream = connect(&network, address)?;
    let still_held = own_listeners(&network, store, &id, address, &inodes)?;
    let same_generation = |live: Live| live.record.lease.is_some_and(|now| now.marker == lease.marker);
    if inodes.iter().all(|inode| still_held.contains(inode))
        && store.entry(&id)?.is_some_and(|entry| same_generation(entry.live))
    {
        Ok((stream, Proof { id, marker: lease.marker, address, inodes: still_held }))
    } else {
        Err(ConnectError::NotListening)
    }
}

fn connect(network: &Network, address: SocketAddr) -> Result<TcpStream, ConnectError> {
    network.connect(address, CONNECT_TIMEOUT).map_err(|error| match error.kind() {
        io::ErrorKind::ConnectionRefused | io::ErrorKind::ConnectionReset => ConnectError::NotListening,
        _ => ConnectError::Unproven(format!("cannot connect to {address}: {error}")),
    })
}

fn unreachable_network(error: &io::Error) -> ConnectError {
    if private::is_absent(error) {
        // Its holder may be between two generations.
        return ConnectError::NotListening;
    }
    ConnectError::Unproven(format!("cannot reach its private network: {error}"))
}

/// Connects to whatever listens on a port of a private network. The proof is of the network, and of no service.
fn dial_port(store: &Store, name: &Name, port: u16) -> Result<(TcpStream, Proof), ConnectError> {
    let entries = store.entries()?;
    let is_holder = |entry: &&Entry| entry.guarded && network::held_by(&entry.live.record) == Some(name);
    let holder = &entries.iter().find(is_holder).ok_or(ConnectError::Ended(None))?.live.record;
    // A shared port leads back to the host, and perhaps to the proxy itself.
    let shared = store.folder_of(holder).and_then(|folder| folder.read::<Vec<u16>>(Note::SharedPorts));
    if shared.is_some_and(|shared| shared.contains(&port)) {
        return Err(ConnectError::Taken(port, "the host, which shares it with this network".into()));
    }
    let network = Network::named(store, name).map_err(|error| unreachable_network(&error))?;
    let listeners = network.listeners(Some(port)).map_err(|error| unreachable_network(&error))?;
    let address = address::best(&listeners, &[], port).ok_or(ConnectError::NotListening)?;
    let marker = holder.lease.as_ref().map(|lease| lease.marker.clone()).unwrap_or_default();
    Ok((connect(&network, address)?, Proof { id: holder.id.clone(), marker, address, inodes: Vec::new() }))
}

/// The live service of the route's name and place.
fn current(store: &Store, route: &Route, hint: Option<&Id>) -> Result<Live, ConnectError> {
    let hint = hint.or(route.pin.as_ref().map(|pin| &pin.id));
    let hinted = match hint {
        Some(id) => store.entry(id)?,
        None => None,
    };
    let entry = match hinted {
        Some(entry) if entry.guarded => Some(entry),
        hinted => look_up(store, route)?.or(hinted),
    };
    match entry {
        Some(entry) if entry.guarded && !entry.damaged => Ok(entry.live),
        Some(_) => {
            Err(ConnectError::Unproven("its state is damaged, or its guards are gone; run `tenure sweep`".into()))
        }
        None => Err(ConnectError::Ended(None)),
    }
}

fn look_up(store: &Store, route: &Route) -> Result<Option<Entry>, ConnectError> {
    let mut entries = store.entries()?;
    entries.retain(|entry| route.names(&entry.live.record));
    let candidates: Vec<Candidate> =
        entries.iter().map(|entry| place::candidate(&entry.live.record, Some(&entry.live))).collect();
    let lookup = Lookup {
        session: route.session.clone(),
        places: route.place.as_slice().to_vec(),
        // A route of the first release has no place, and means the session's only service of its name.
        is_exclusive: route.place.is_some(),
        named_the_session: true,
        purpose: Purpose::Use,
    };
    match resolve(&lookup, &candidates) {
        Resolution::Here(found) | Resolution::Elsewhere(found) => {
            Ok(found.last().map(|index| entries.swap_remove(*index)))
        }
        Resolution::Ambiguous(..) => Err(ConnectError::Unproven(
            "it is live in several folders; ask `tenure url --stable` for a new address".into(),
        )),
        Resolution::Missing(_) => Ok(None),
    }
}

fn own_listeners(
    network: &Network,
    store: &Store,
    id: &Id,
    address: SocketAddr,
    known: &[u64],
) -> Result<Vec<u64>, ConnectError> {
    let sightings = sighting::look_in(network, store, id, Some(address.port()), known)?;
    match sighting::side_at(&sightings, address) {
        Some(Side::Own) => Ok(sighting::own_inodes(&sightings)),
        Some(Side::Foreign(holder)) => Err(ConnectError::Taken(address.port(), holder.clone())),
        Some(Side::Unknown) => {
            Err(ConnectError::Unproven(format!("the holder of {address} can't be seen from the proxy")))
        }
        None => Err(ConnectError::NotListening),
    }
}
