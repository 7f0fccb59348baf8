//! Operations on a live service: restart, renew, and where it listens.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use tenure_sys::log::LogFailure;

use super::caller::Caller;
use super::find::{self, Found, Target, Unresolved};
use super::fresh::{Assessor, Refresh, Refreshed};
use super::network;
use super::serve::{self, Output, Served};
use super::stop::authorise_scope;
use super::{listening, sharing, sweep, up};
use crate::guard;
use crate::model::error::{Cannot, Error, Result};
use crate::model::fresh::Demand;
use crate::model::names::Name;
use crate::model::place::Purpose;
use crate::model::record::{Kind, Record};
use crate::model::route::Route;
use crate::net::presence::{self, Presence};
use crate::net::url;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::log::LogReader;
use crate::store::mailbox::{ANSWER_TIMEOUT, Reply, Request};

fn own_service(caller: &Caller, verb: &str, target: &Target, purpose: Purpose) -> Result<Live> {
    authorise_scope(caller, format_args!("{verb} {target}"))?;
    let live = find::live_service(caller, target, purpose)?.live;
    match purpose {
        Purpose::Use => sharing::authorise_restart(caller, format_args!("{verb} {target}"), &live)?,
        // A new term may be a shorter one, so it takes the right to stop the service.
        Purpose::Manage => sharing::authorise_stop(caller, format_args!("{verb} {target}"), &live)?,
    }
    if purpose == Purpose::Use {
        sharing::note_service(caller, &live);
    }
    Ok(live)
}

/// The live service, if the caller has the right to restart it.
pub(super) fn restartable(caller: &Caller, verb: &str, target: &Target) -> Result<Live> {
    own_service(caller, verb, target, Purpose::Use)
}

/// Returns once the next generation is ready, or has failed. A changed definition is applied.
pub fn restart(caller: &Caller, target: &Target) -> Result<Served> {
    let live = own_service(caller, "restart", target, Purpose::Use)?;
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

/// Has the keeper start the next generation, and waits until that is ready or has failed.
pub(super) fn next_generation(store: &Store, live: &Live, is_cancelled: &dyn Fn() -> bool) -> Result<Served> {
    let (title, output) = (live.record.title(), new_output(store, &live.record));
    match store.ask_until_ready(live, Request::Restart, is_cancelled).cannot(format_args!("restart {title}"))? {
        Some(Reply::Refused(why)) if live.kept => Err(Error::failed(format!("cannot restart {title}: {why}"))),
        reply => after_reply(store, live, reply, output),
    }
}

pub(super) fn new_output(store: &Store, record: &Record) -> Output {
    Output::new(store.folder_of(record).and_then(|folder| LogReader::from_end(&folder).ok()))
}

/// What became of a service whose keeper was asked to say when it is ready.
pub(super) fn after_reply(store: &Store, live: &Live, reply: Option<Reply>, mut output: Output) -> Result<Served> {
    let (current, retry_reason) = match reply {
        Some(Reply::Done) => (store.entry(&live.record.id)?, None),
        Some(Reply::Refused(why)) => (store.entry(&live.record.id)?, Some(why)),
        _ => (None, None),
    };
    let record = match current {
        Some(entry) => entry.record(),
        None => guard::stop::await_record(store, live, None)?,
    };
    let mut served = Served { record, log_tail: String::new(), existed: false, retry_reason };
    if !served.is_up() {
        served.log_tail = output.tail();
    }
    Ok(served)
}

/// The lease then runs for `ttl` from now.
pub fn renew(caller: &Caller, target: &Target, ttl: Option<Duration>) -> Result<Record> {
    let (store, live) = (caller.store()?, own_service(caller, "renew", target, Purpose::Manage)?);
    let too_late =
        || Error::denied(format!("cannot renew {target}: it is already ending; start it again with `tenure serve`"));
    match store
        .ask(&live.address(), Request::Renew { ttl }, Some(ANSWER_TIMEOUT))
        .cannot(format_args!("renew {target}"))?
    {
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
    if let Err(why) = super::sandbox::check_reach(caller, &live) {
        caller.warn(why.to_string());
    }
    let route = match kind {
        UrlKind::Direct => return direct_url(caller, &live),
        UrlKind::Pinned => Route::pinned(&live.record),
        UrlKind::Stable => Route::stable(&live.record),
    };
    check_plain_http(&live)?;
    super::proxy::url_of(caller, &route.ok_or_else(|| not_listening(&live))?, super::proxy::stable::is_in_stack(&live))
}

fn direct_url(caller: &Caller, live: &Live) -> Result<String> {
    if live.record.lease.as_ref().is_some_and(|lease| lease.url.is_some())
        && let Some(url) = network::listeners::url_from_afar(caller, live)?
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
    if let Some(from_afar) = network::listeners::url_for_reader(caller, service) {
        return from_afar;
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

pub(super) fn not_listening(live: &Live) -> Error {
    Error::failed(format!("{} is not listening on any port", live.record.title()))
}

/// The variables that tell a client where a service is.
pub fn variables(name: &str, url: &str, port: u16) -> [(String, String); 2] {
    let key: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect();
    [(format!("TENURE_URL_{key}"), url.into()), (format!("TENURE_PORT_{key}"), port.to_string())]
}

/// The variables of every service that a name reaches from here, and the URL variables that are left
/// out because several services would have them. The session's own services hide its descendants'.
pub(super) fn environment(caller: &Caller) -> Result<(BTreeMap<String, String>, Vec<String>)> {
    let store = caller.store()?;
    let mut services = sweep::inventory(store)?;
    services.retain(|entry| entry.guarded && entry.live.record.kind == Kind::Service);
    let (mut visible, mut is_shared) = (caller.visible(store), sharing::is_shared_with(caller));
    let records = services.iter().map(|entry| &entry.live.record);
    let seen = records.filter(|record| visible(&record.session) || is_shared(record));
    let names: BTreeSet<&Name> = seen.filter_map(|record| record.name.as_ref()).collect();
    let (mut claims, mut ambiguous) = (BTreeMap::<String, Vec<_>>::new(), Vec::new());
    for name in names {
        match find::by_name(caller, &services, name, Some(Kind::Service), Purpose::Use)? {
            Ok(Found::Live(entries)) => {
                for live in entries.iter().map(|entry| &entry.live) {
                    if !network::can_reach(caller, live) {
                        caller.warn(format!(
                            "{name} is left out, since it is in another network: use `tenure with {name}`"
                        ));
                        continue;
                    }
                    let Some(found) = presence::of(store, live).address() else { continue };
                    sharing::note_service(caller, live);
                    let pair = variables(name.as_str(), &url::of(store, live, found), found.port());
                    claims.entry(pair[0].0.clone()).or_default().push((live.record.session == *caller.scope(), pair));
                }
            }
            Err(Unresolved::Ambiguous(_)) => ambiguous.push(variables(name.as_str(), "", 0)[0].0.clone()),
            Ok(Found::Ended(_)) | Err(Unresolved::Missing(_)) => {}
        }
    }
    let mut environment = BTreeMap::new();
    for (name, mut claims) in claims {
        let has_own = claims.iter().any(|(is_own, _)| *is_own);
        claims.retain(|(is_own, _)| *is_own == has_own);
        match &claims[..] {
            [(_, pair)] => environment.extend(pair.clone()),
            _ => ambiguous.push(name),
        }
    }
    Ok((environment, ambiguous))
}
