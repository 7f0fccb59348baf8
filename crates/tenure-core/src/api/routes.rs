//! What the proxy needs of the state folder: its routes, their request counts, and checked connections.

use std::io;
use std::net::TcpStream;

use super::caller::Caller;
use super::dial;
pub use super::dial::{ConnectError, Proof};
use super::list::Listed;
use super::proxy::is_proxy;
use crate::model::error::Result;
use crate::model::route::Route;
use crate::store::Store;
pub use crate::store::routes::CountFile;

#[derive(Clone)]
pub struct Routes {
    store: Store,
}

impl Routes {
    /// Also removes the routes that have long had no service.
    pub fn open(caller: &Caller) -> Result<Self> {
        let store = caller.store()?.clone();
        store.prune_routes();
        Ok(Self { store })
    }

    /// `label` is the first part of the route's host name, in lower case.
    pub fn find(&self, label: &str) -> Option<Route> {
        self.store.route(label)
    }

    pub fn publish(&self, route: &Route) -> io::Result<()> {
        self.store.publish_route(route)
    }

    /// The live services that a route could lead to. A kept daemon has no port, and so is not among them.
    pub fn services(&self) -> Result<Vec<Listed>> {
        let mut services = Vec::new();
        for entry in self.store.entries()? {
            if entry.guarded && entry.live.record.port().is_some() && !is_proxy(&entry.live.record) {
                services.push(Listed::of(&entry));
            }
        }
        Ok(services)
    }

    /// Connects to the generation that the route stands for, and to nothing else. This blocks.
    /// An `earlier` proof saves the search for the service and for the holder of its sockets.
    pub fn connect(&self, route: &Route, earlier: Option<Proof>) -> Result<(TcpStream, Proof), ConnectError> {
        dial::dial(&self.store, route, earlier)
    }

    pub fn request_count(&self, route: &Route) -> u64 {
        self.store.request_count(&route.label())
    }

    pub fn open_count(&self, route: &Route) -> io::Result<CountFile> {
        self.store.open_count(&route.label())
    }
}
