//! Whether an address is answered by one generation of one service, by listener and by marker.

use std::io::ErrorKind::ConnectionRefused;
use std::net::SocketAddr;
use std::str::FromStr;

use http::Uri;
use serde::Serialize;
use tenure_sys::log::LogFailure;

use super::caller::Caller;
use super::find::{self, Target};
use super::network;
use super::proxy;
use crate::model::attribution::{self, Acceptance, Objection};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::{Id, Name};
use crate::model::network::held_by;
use crate::model::place::Purpose;
use crate::model::record::Record;
use crate::model::spec::parse_http_path;
use crate::model::text::printable;
use crate::model::url::loopback_addresses;
use crate::net::sighting::{self, Side};
use crate::net::{binding, marker, presence, url};
use crate::store::Store;
use crate::store::live::Live;

pub struct Question {
    pub service: Target,
    /// The generation that is expected. `None` means the current one.
    pub generation: Option<u64>,
    /// The URL to probe. `None` means the service's own.
    pub url: Option<LocalUrl>,
    pub path: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Probed {
    pub verdict: Acceptance,
    pub reason: String,
}

/// A plain HTTP URL whose host needs no resolver.
#[derive(Debug, Clone, PartialEq)]
pub struct LocalUrl {
    /// Every address that a client may resolve the host to. It is never empty.
    pub(super) addresses: Vec<SocketAddr>,
    host: String,
    path: String,
}

impl FromStr for LocalUrl {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let parsed = || {
            let uri: Uri = text.parse().ok()?;
            let authority =
                uri.authority().filter(|it| uri.scheme_str() == Some("http") && !it.as_str().contains('@'))?;
            let port = if authority.as_str() == authority.host() { 80 } else { authority.port_u16()? };
            let ips = Some(loopback_addresses(authority.host())).filter(|ips| !ips.is_empty())?;
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            Some(Self {
                addresses: ips.into_iter().map(|ip| SocketAddr::new(ip, port)).collect(),
                host: authority.to_string(),
                path: parse_http_path(&format!("{}{query}", uri.path())).ok()?,
            })
        };
        parsed().ok_or_else(|| {
            Error::usage(format!(
                "'{}' is not a URL on this machine: use http:// with a loopback address or a name under localhost",
                printable(text)
            ))
        })
    }
}

pub fn probe(caller: &Caller, question: Question) -> Result<Probed> {
    let store = caller.store()?;
    let examined = match find::live_service(caller, &question.service, Purpose::Use) {
        Ok(entry) => {
            // A URL that the caller gives is asked where the caller stands.
            if question.url.is_none() {
                network::follow(caller, &entry.live)?;
            }
            let is_through_proxy = question.url.as_ref().is_some_and(|url| url.host.contains(".localhost"));
            match network::check_is_beside(caller, &entry.live) {
                Err(error) if !is_through_proxy => Err(Objection::unknown(error)),
                _ => examine(store, &entry.live, network::current(caller), question),
            }
        }
        Err(error) if error.kind() == ErrorKind::Failed => Err(Objection::rejected(error)),
        Err(error) if error.kind() == ErrorKind::Unknown => Err(Objection::unknown(error)),
        Err(error) => return Err(error),
    };
    Ok(match examined {
        Ok(reason) => Probed { verdict: Acceptance::Accepted, reason },
        Err(Objection { verdict, reason }) => Probed { verdict, reason },
    })
}

fn examine(store: &Store, service: &Live, network: Option<Name>, question: Question) -> Result<String, Objection> {
    let (record, lease) = (&service.record, service.record.lease.clone().unwrap_or_default());
    let (name, generation) = (record.title(), lease.generation);
    if let Some(expected) = question.generation.filter(|expected| *expected != generation) {
        return Err(Objection::rejected(format_args!("{name} is at generation {generation}, not {expected}")));
    }
    if !service.ready {
        return Err(Objection::unknown(format_args!("{name} is starting or stopping")));
    }
    let template = url::template_of(service);
    if let Some(template) = template.filter(|template| !template.is_http() && question.url.is_none()) {
        let scheme = template.scheme();
        return Err(Objection::unknown(format_args!(
            "a probe speaks only plain HTTP, and the URL of {name} is {scheme}"
        )));
    }
    let direct = || {
        let address = presence::address_of(store, service)?;
        // Clients may have been given the host of its `url`, so a stranger at any address of that counts.
        let (mut addresses, mut host) = (vec![address], address.to_string());
        if let Some(template) = template.filter(|template| template.addresses(address.port()).contains(&address)) {
            addresses.extend(template.addresses(address.port()));
            host = format!("{}:{}", template.host(), address.port());
        }
        Some(LocalUrl { addresses, host, path: "/".into() })
    };
    let url = question.url.or_else(direct).ok_or_else(|| Objection::unknown("it listens on no port"))?;
    // The proxy checks the listener behind it, and sets the marker by what it found.
    let proxy = proxy_on(store, network.as_ref(), url.addresses[0].port());
    let holder = proxy.as_ref().unwrap_or(&record.id);

    // The listeners are checked first, so that no request goes to another owner's server.
    let before = Listeners::at(store, holder, &url, &[])?;
    let answer = marker::ask(before.address, &url.host, &question.path.unwrap_or_else(|| url.path.clone()));
    let after = Listeners::at(store, holder, &url, &before.inodes)?;
    let by_marker = match answer {
        Ok(answer) if proxy.is_some() && answer.markers.is_empty() && answer.status != 502 => {
            Some(Objection::rejected(format_args!(
                "the proxy did not pass the request to a service (status {})",
                answer.status
            )))
        }
        Ok(answer) => attribution::check_markers(&lease.marker, &answer.markers),
        Err(cause) if cause.kind() == ConnectionRefused => {
            Some(Objection::rejected(format_args!("nothing listens on {}", before.address)))
        }
        Err(cause) => Some(Objection::unknown(format_args!("the server gave no marker: {cause}"))),
    };
    let is_unchanged = before.inodes.iter().all(|inode| after.inodes.contains(inode));
    let changed = if is_unchanged { None } else { Some(Objection::unknown("its listener changed during the request")) };
    let objections =
        [binding::check_lease(store, &record.id, &lease.marker), by_marker, before.doubt, after.doubt, changed];
    match Objection::gravest(objections.into_iter().flatten()) {
        Some(objection) => Err(objection),
        None => Ok(format!(
            "the listener and the marker at {} belong to {name}, generation {generation}, of session {}",
            url.host, record.session
        )),
    }
}

/// The workload that listens for the proxy, if that has this port. In a private network it is the network's holder.
fn proxy_on(store: &Store, network: Option<&Name>, port: u16) -> Option<Id> {
    let records: Vec<Record> = store.entries().log_failure()?.into_iter().map(|entry| entry.live.record).collect();
    let mut listener = records.iter().find(|record| proxy::is_proxy(record) && record.port() == Some(port))?;
    if network.is_some() {
        listener = records.iter().find(|record| held_by(record) == network)?;
    }
    Some(listener.id.clone())
}

/// What listens behind a URL, when none of it is known to be a stranger's.
struct Listeners {
    address: SocketAddr,
    inodes: Vec<u64>,
    doubt: Option<Objection>,
}

impl Listeners {
    fn at(store: &Store, holder: &Id, url: &LocalUrl, known: &[u64]) -> Result<Self, Objection> {
        let first = url.addresses[0];
        let sightings = sighting::look(store, holder, Some(first.port()), known).map_err(Objection::unknown)?;
        let reached =
            url.addresses.iter().filter_map(|address| Some((*address, sighting::side_at(&sightings, *address)?)));
        let (mut open, mut hidden) = (None, false);
        for (address, side) in reached {
            if let Side::Foreign(stranger) = side {
                return Err(Objection::rejected(format_args!("{stranger} listens on {address}")));
            }
            open.get_or_insert(address);
            hidden |= *side == Side::Unknown;
        }
        let doubt = if hidden || open.is_none() {
            Some(Objection::unknown(format_args!("the holder of port {} can't be seen", first.port())))
        } else {
            None
        };
        Ok(Self { address: open.unwrap_or(first), inodes: sighting::own_inodes(&sightings), doubt })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_must_be_plain_http_on_loopback() {
        let url: LocalUrl = "http://Web.localhost:81?x=1".parse().unwrap();
        assert_eq!((url.addresses.len(), url.host.as_str(), url.path.as_str()), (2, "Web.localhost:81", "/?x=1"));
        assert_eq!("http://[::1]/a".parse::<LocalUrl>().unwrap().addresses, ["[::1]:80".parse().unwrap()]);
        let elsewhere = ["http://example.test/", "http://192.0.2.1/", "http://localhost.test/", "http://u@localhost/"];
        for bad in elsewhere.into_iter().chain(["https://localhost/", "localhost:80", "http://localhost:99999/", ""]) {
            assert!(bad.parse::<LocalUrl>().is_err(), "{bad}");
        }
    }
}
