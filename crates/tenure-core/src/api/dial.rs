//! Connecting to the generation that a route stands for, and to nothing else. This blocks.

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::model::error::Error;
use crate::model::names::Id;
use crate::model::place::{Candidate, Lookup, Purpose, Resolution, resolve};
use crate::model::record::Record;
use crate::model::route::Route;
use crate::net::presence;
use crate::net::sighting::{self, Side};
use crate::store::Store;
use crate::store::live::{Entry, Live};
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
    let inodes = own_listeners(store, &id, address, &known)?;
    let stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT).map_err(|error| match error.kind() {
        std::io::ErrorKind::ConnectionRefused | std::io::ErrorKind::ConnectionReset => ConnectError::NotListening,
        _ => ConnectError::Unproven(format!("cannot connect to {address}: {error}")),
    })?;
    let still_held = own_listeners(store, &id, address, &inodes)?;
    let same_generation = |live: Live| live.record.lease.is_some_and(|now| now.marker == lease.marker);
    if inodes.iter().all(|inode| still_held.contains(inode))
        && store.entry(&id)?.is_some_and(|entry| same_generation(entry.live))
    {
        Ok((stream, Proof { id, marker: lease.marker, address, inodes: still_held }))
    } else {
        Err(ConnectError::NotListening)
    }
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

fn own_listeners(store: &Store, id: &Id, address: SocketAddr, known: &[u64]) -> Result<Vec<u64>, ConnectError> {
    let sightings = sighting::look(store, id, Some(address.port()), known)?;
    match sighting::side_at(&sightings, address) {
        Some(Side::Own) => Ok(sighting::own_inodes(&sightings)),
        Some(Side::Foreign(holder)) => Err(ConnectError::Taken(address.port(), holder.clone())),
        Some(Side::Unknown) => {
            Err(ConnectError::Unproven(format!("the holder of {address} can't be seen from the proxy")))
        }
        None => Err(ConnectError::NotListening),
    }
}
