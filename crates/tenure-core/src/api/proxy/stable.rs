//! Stable URLs. In a worktree's stack they have names of two labels, as `model/route/stack.rs` says.

use std::collections::BTreeMap;

use crate::api::caller::Caller;
use crate::api::config::Project;
use crate::api::sharing;
use crate::model::error::{Cannot, Result};
use crate::model::names::Name;
use crate::model::record::Record;
use crate::model::route::{self, Route};
use crate::model::stack;
use crate::net::protocol;
use crate::store::Store;

/// The stable URL of one of a project's services, which need not be running. `caller` works in the session that the
/// service runs in. This starts the proxy if need be, and leaves no thread behind.
pub(in crate::api) fn url_in_project(caller: &Caller, project: &Project, name: &Name) -> Result<String> {
    let place = project.place();
    let is_worktrees_session = *caller.scope() == sharing::session_of(project.folder());
    let route = Route {
        session: caller.scope().clone(),
        name: name.clone(),
        place: Some(place.remembered()),
        pin: None,
        private_port: None,
    };
    let host = publish(caller.store()?, &route, project.is_worktree_stack() && is_worktrees_session)?;
    Ok(route::url(&host, super::port(caller, &caller.store()?.entries()?)?))
}

/// The stable URL of each of these services that is in a worktree's stack and speaks HTTP. If there is any, this
/// starts the proxy if need be. It leaves no thread behind.
pub fn urls_in_stack(caller: &Caller, services: &[Record]) -> Result<BTreeMap<Name, String>> {
    let store = caller.store()?;
    let entries = store.entries()?;
    let mut hosts = Vec::new();
    for live in entries.iter().map(|entry| &entry.live) {
        if let Some(record) = services.iter().find(|record| record.id == live.record.id)
            && let Some(route) = Route::stable(record)
            && stack::is_of_worktree_stack(&live.record)
            && protocol::speaks_http(record, live, &entries)
        {
            hosts.push((route.name.clone(), publish(store, &route, true)?));
        }
    }
    if hosts.is_empty() {
        return Ok(BTreeMap::new());
    }
    let port = super::port(caller, &entries)?;
    Ok(hosts.into_iter().map(|(name, host)| (name, route::url(&host, port))).collect())
}

/// Writes a route down for the proxy, and returns its host name without `.localhost`.
pub(in crate::api) fn publish(store: &Store, route: &Route, is_in_stack: bool) -> Result<String> {
    match &route.place {
        Some(place) if is_in_stack && route.pin.is_none() => {
            store.claim_host(route, place).cannot(format_args!("claim a host name for {}", route.name))
        }
        _ => store.publish_route(route).map(|()| route.label()).cannot("write down the route"),
    }
}
