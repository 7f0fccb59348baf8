//! Operations on a live service: restart, renew, and where it listens.

use std::collections::BTreeMap;
use std::time::Duration;

use super::caller::Caller;
use super::find::{self, Target};
use super::list;
use super::serve::{Output, Served};
use super::stop::authorise_scope;
use crate::keeper::closing;
use crate::model::error::{Cannot, Error, Result};
use crate::model::record::Record;
use crate::net::{address, sighting};
use crate::store::Store;
use crate::store::live::Live;
use crate::store::log::LogReader;
use crate::store::mailbox::{PROMPTLY, Reply, Request};

fn own_service(caller: &Caller, verb: &str, target: &Target) -> Result<Live> {
    authorise_scope(caller, format_args!("{verb} {target}"))?;
    let live = find::live_service(caller, target)?.live;
    caller.authorise(format_args!("{verb} {target}"), &live.record.session).map(|()| live)
}

/// Returns once the next generation is ready, or has failed.
pub(crate) fn restart(caller: &Caller, target: &Target) -> Result<Served> {
    let (store, live) = (caller.store()?, own_service(caller, "restart", target)?);
    let output = new_output(store, &live.record);
    match store.ask_until_ready(&live, Request::Restart).cannot(format_args!("restart {target}"))? {
        Some(Reply::Refused(why)) if live.kept => Err(Error::failed(format!("cannot restart {target}: {why}"))),
        reply => after_reply(store, &live, reply, output),
    }
}

pub(super) fn new_output(store: &Store, record: &Record) -> Output {
    Output::new(
        record.name.as_ref().and_then(|name| LogReader::from_end(&store.service_folder(&record.session, name)).ok()),
    )
}

/// What became of a service whose keeper was asked to say when it is ready.
pub(super) fn after_reply(store: &Store, live: &Live, reply: Option<Reply>, mut output: Output) -> Result<Served> {
    let (current, setback) = match reply {
        Some(Reply::Done) => (store.entry(&live.record.id)?, None),
        Some(Reply::Refused(why)) => (store.entry(&live.record.id)?, Some(why)),
        _ => (None, None),
    };
    let record = current.map_or_else(|| closing::await_record(store, live, None), |entry| Ok(entry.record()))?;
    let mut served = Served { record, log_tail: String::new(), existed: false, setback };
    if !served.is_up() {
        served.log_tail = output.tail();
    }
    Ok(served)
}

/// The lease then runs for `ttl` from now.
pub(crate) fn renew(caller: &Caller, target: &Target, ttl: Option<Duration>) -> Result<Record> {
    let (store, live) = (caller.store()?, own_service(caller, "renew", target)?);
    let too_late =
        || Error::denied(format!("cannot renew {target}: it is already ending; start it again with `tenure serve`"));
    match store.ask(&live.address(), Request::Renew { ttl }, Some(PROMPTLY)).cannot(format_args!("renew {target}"))? {
        Some(Reply::Done) => store.entry(&live.record.id)?.map(|entry| entry.record()).ok_or_else(too_late),
        Some(Reply::Refused(why)) => Err(Error::failed(format!("cannot renew {target}: {why}"))),
        _ => Err(too_late()),
    }
}

/// The service's direct URL and its port.
pub(crate) fn url(store: &Store, live: &Live) -> Option<(String, u16)> {
    sighting::address_of(store, live).map(|found| (address::url(found), found.port()))
}

/// The variables that tell a client where a service is.
pub(crate) fn variables(name: &str, url: &str, port: u16) -> [(String, String); 2] {
    let key: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect();
    [(format!("TENURE_URL_{key}"), url.into()), (format!("TENURE_PORT_{key}"), port.to_string())]
}

/// The variables of every service that the caller sees, and the URL variables that are left out
/// because several services would have them. The session's own services hide its descendants'.
pub(crate) fn environment(caller: &Caller) -> Result<(BTreeMap<String, String>, Vec<String>)> {
    let store = caller.store()?;
    let mut claims = BTreeMap::<String, Vec<_>>::new();
    for live in list::live(caller, false)?.into_iter().filter(|entry| entry.guarded).map(|entry| entry.live) {
        if let Some((url, port)) = url(store, &live) {
            let pair = variables(live.record.title(), &url, port);
            claims.entry(pair[0].0.clone()).or_default().push((live.record.session == *caller.scope(), pair));
        }
    }
    let (mut environment, mut ambiguous) = (BTreeMap::new(), Vec::new());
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
