//! Operations on a live service: restart, renew, and where it listens.

use std::net::SocketAddr;
use std::time::Duration;

use tenure_sys::log::LogFailure;

use super::caller::Caller;
use super::find::{self, Target};
use super::fresh::{Assessor, Refresh, Refreshed};
use super::serve::{self, Served};
use super::stop::authorise_scope;
use super::{listening, network, proxy, sandbox, sharing, up};
use crate::model::error::{Cannot, Error, Result};
use crate::model::fresh::Demand;
use crate::model::place::Purpose;
use crate::model::record::Record;
use crate::model::route::Route;
use crate::model::stack;
use crate::net::presence::{self, Presence};
use crate::net::url;
use crate::store::live::Live;
use crate::store::mailbox::{ANSWER_TIMEOUT, Reply, Request};

/// The live service, if the caller has the right to restart it. `verb` is as in "cannot VERB TARGET".
pub(super) fn restartable(caller: &Caller, verb: &str, target: &Target) -> Result<Live> {
    let action = format!("{verb} {target}");
    authorise_scope(caller, &action)?;
    let live = find::live_service(caller, target, Purpose::Use)?.live;
    sharing::authorise_restart(caller, &action, &live)?;
    sharing::note_service(caller, &live);
    Ok(live)
}

/// Returns once the next generation is ready, or has failed. A changed definition is applied.
pub fn restart(caller: &Caller, target: &Target) -> Result<Served> {
    let live = restartable(caller, "restart", target)?;
    // The keeper restarts a service from anywhere. A new definition is refused to a caller that is not beside it.
    network::follow(caller, &live).log_failure();
    // A `tenure.toml` that can't be read does not prevent the restart. The warning after the restart names it.
    let served = match Assessor::new(caller)?.project_of(&live).unwrap_or(None) {
        Some(project) => up::restart(&caller.working_in(&live.record.session), &project, &live.record)?,
        None => match Refresh::by_keeper(caller, Demand::Restart).apply(&live.record)? {
            Refreshed::Restarted(served) => Some(*served),
            Refreshed::Kept | Refreshed::Gone => None,
        },
    };
    serve::check(caller, served.ok_or_else(|| Error::failed(format!("{target} ended before it could be restarted")))?)
}

/// The lease then runs for `ttl` from now.
pub fn renew(caller: &Caller, target: &Target, ttl: Option<Duration>) -> Result<Record> {
    let (store, action) = (caller.store()?, format!("renew {target}"));
    authorise_scope(caller, &action)?;
    let live = find::live_service(caller, target, Purpose::Manage)?.live;
    // A new term may be a shorter one, so it takes the right to stop the service.
    sharing::authorise_stop(caller, &action, &live)?;
    let too_late =
        || Error::denied(format!("cannot renew {target}: it is already ending; start it again with `tenure serve`"));
    match store.ask(&live.address(), Request::Renew { ttl }, Some(ANSWER_TIMEOUT)).cannot(&action)? {
        Some(Reply::Done) => store.entry(&live.record.id)?.map(|entry| entry.record()).ok_or_else(too_late),
        Some(Reply::Refused(why)) => Err(Error::failed(format!("cannot renew {target}: {why}"))),
        _ => Err(too_late()),
    }
}

/// Which of a service's addresses is wanted.
#[derive(Debug, Clone, Copy)]
pub enum UrlKind {
    /// The server's own port.
    Direct,
    /// Through the proxy, to the current generation and no other.
    Pinned,
    /// Through the proxy, to whichever generation is running.
    Stable,
}

pub fn url(caller: &Caller, target: &Target, kind: UrlKind) -> Result<String> {
    let live = find::live_service(caller, target, Purpose::Use)?.live;
    sharing::note_service(caller, &live);
    if let Err(why) = sandbox::check_reach(caller, &live) {
        caller.warn(why.to_string());
    }
    let route = match kind {
        UrlKind::Direct => return direct_url(caller, &live),
        UrlKind::Pinned => Route::pinned(&live.record),
        UrlKind::Stable => Route::stable(&live.record),
    };
    check_plain_http(&live)?;
    proxy::url(caller, &route.ok_or_else(|| not_listening(&live))?, stack::is_of_worktree_stack(&live.record))
}

fn direct_url(caller: &Caller, live: &Live) -> Result<String> {
    if live.record.lease.as_ref().is_some_and(|lease| lease.url.is_some())
        && let Some(url) = network::listeners::url_across_networks(caller, live)?
    {
        return Ok(url);
    }
    let address = address(caller, live)?;
    warn_of_rival(caller, live, address);
    Ok(url::of(caller.store()?, live, address))
}

/// Where the service listens. It waits a moment for one that has closed its listener.
pub(super) fn address(caller: &Caller, live: &Live) -> Result<SocketAddr> {
    match listening::wait(caller, live, listening::SHORT_TIMEOUT, false)?.presence {
        Presence::Closed(_) => Err(listening::closed(live)),
        presence => presence.address().ok_or_else(|| not_listening(live)),
    }
}

/// The URL of a service that has just been started or found, with the password that its record leaves out.
pub fn url_with_password(caller: &Caller, service: &Record) -> Option<String> {
    let recorded = service.lease.as_ref()?.url.clone()?;
    if let Some(url) = network::listeners::url_for_reader(caller, service) {
        return url;
    }
    let store = caller.store().ok()?;
    match store.entry(&service.id).log_failure().flatten() {
        Some(entry) if url::template_of(&entry.live).is_some() => {
            Some(url::of(store, &entry.live, presence::address_of(store, &entry.live)?))
        }
        _ => Some(recorded),
    }
}

pub(super) fn warn_of_rival(caller: &Caller, service: &Live, address: SocketAddr) {
    if let Some(why) = caller.store().ok().and_then(|store| url::describe_rival(store, service, address)) {
        caller.warn(format!("the URL of {} has {} as its host, because {why}", service.record.title(), address.ip()));
    }
}

/// Refuses a route to a service whose `url` says that it speaks something else.
pub(super) fn check_plain_http(service: &Live) -> Result<()> {
    match url::template_of(service) {
        Some(template) if !template.is_http() => Err(Error::usage(format!(
            "the proxy speaks only plain HTTP, and the URL of {} is {}: leave out --pinned and --stable",
            service.record.title(),
            template.scheme()
        ))),
        _ => Ok(()),
    }
}

fn not_listening(live: &Live) -> Error {
    Error::failed(format!("{} is not listening on any port", live.record.title()))
}
