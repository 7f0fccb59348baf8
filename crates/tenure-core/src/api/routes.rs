//! What the proxy needs of the state folder: its routes, their request counts, and checked connections.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use super::caller::Caller;
use super::dial;
pub use super::dial::{ConnectError, Proof};
use super::list::{self, Listed};
use super::network::listeners::{self, PrivateListener};
use super::overview::{self, Staleness};
use super::proxy::{is_proxy, stable};
use crate::model::error::Result;
use crate::model::place::CONFIG_LABEL;
use crate::model::route::Route;
use crate::model::route::stack::site_folder;
use crate::model::stack;
use crate::net::protocol;
use crate::store::Store;
use crate::store::live::Entry;
pub use crate::store::routes::CountFile;
use crate::workspace::{branch, place};

#[derive(Clone)]
pub struct Routes {
    caller: Arc<Caller>,
    store: Store,
}

/// A service, as the proxy's front page shows it.
pub struct Service {
    pub listed: Listed,
    pub speaks_http: bool,
    pub is_in_stack: bool,
    /// The path of its worktree, or outside git of its place.
    pub worktree: Option<String>,
    pub branch: Option<String>,
}

impl Service {
    fn new(listed: Listed, speaks_http: bool) -> Self {
        let is_in_stack = stack::is_of_worktree_stack(&listed.record);
        let place = place::of_record(&listed.record);
        let git = place.as_ref().and_then(|place| place.git.as_ref());
        let branch = git.and_then(|git| branch::of(git.worktree.path.as_ref()));
        Self { listed, speaks_http, is_in_stack, worktree: place.as_ref().map(|it| site_folder(it).into()), branch }
    }
}

/// A kept daemon has no port.
fn can_be_reached(entry: &Entry) -> bool {
    entry.guarded && entry.live.record.port().is_some() && !is_proxy(&entry.live.record)
}

impl Routes {
    /// Also removes the routes that have long had no service, and the names of worktrees that are long gone.
    pub fn open(caller: &Caller) -> Result<Self> {
        let store = caller.store()?.clone();
        store.prune_routes();
        store.prune_hosts();
        Ok(Self { caller: Arc::new(caller.clone()), store })
    }

    /// `host` is the one or two labels before `.localhost`, in lower case.
    pub fn find(&self, host: &str) -> Option<Route> {
        if host.contains('.') { self.store.host_route(host) } else { self.store.route(host) }
    }

    /// Whether a worktree has this label.
    pub fn is_site(&self, label: &str) -> bool {
        self.store.is_site(label)
    }

    /// Writes a route down, and returns its host as [`Self::find`] takes it.
    pub fn publish(&self, route: &Route, is_in_stack: bool) -> Result<String> {
        stable::publish(&self.store, route, is_in_stack)
    }

    /// Whether the route's service has had a name in a worktree's stack.
    pub fn is_in_stack(&self, route: &Route) -> bool {
        self.store.held_host(route).is_some()
    }

    /// Whether anything is live that a route could lead to. A step counts too: the services after it may have been
    /// given stable URLs already, however long it takes.
    pub fn is_needed(&self) -> Result<bool> {
        let is_step = |entry: &Entry| entry.guarded && entry.live.record.labels.contains_key(CONFIG_LABEL);
        let entries = self.store.entries()?;
        Ok(entries.iter().any(|entry| can_be_reached(entry) || is_step(entry) || entry.live.network.is_some()))
    }

    /// The live services that a route could lead to, and those that have just died. This blocks.
    pub fn services(&self) -> Result<Vec<Service>> {
        let all = self.store.entries()?;
        let mut entries: Vec<Entry> = all.iter().filter(|entry| can_be_reached(entry)).cloned().collect();
        list::refresh_addresses(&self.store, &all, &mut entries);
        let mut staleness = Staleness::default();
        staleness.update(&self.caller, &entries);
        let mut services = Vec::new();
        for entry @ Entry { live, .. } in &entries {
            let speaks_http = protocol::speaks_http(&live.record, live, &all);
            services.push(Service::new(staleness.listed(entry), speaks_http));
        }
        for dead in overview::just_died(&self.caller, true, &all) {
            services.push(Service::new(dead, false));
        }
        Ok(services)
    }

    /// What listens in the private networks, apart from the services at their own ports. This blocks.
    pub fn private_listeners(&self) -> Result<Vec<PrivateListener>> {
        let mut found = listeners::among(&self.store, &self.store.entries()?, |_| true);
        found.retain(|listener| listener.workload.port() != Some(listener.port));
        Ok(found)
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
