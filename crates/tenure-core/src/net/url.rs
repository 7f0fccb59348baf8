//! The URL that is given out for a service, which must lead to that service and to nothing else.
//!
//! The host of a `url` may not: `localhost` stands for two addresses, and another process can listen on the one that
//! the service has left free. The address that the service was seen on then takes the host's place.

use std::net::SocketAddr;

use tenure_sys::log::LogFailure;

use super::address;
use super::sighting::{self, Side, Sighting};
use crate::model::url::UrlTemplate;
use crate::store::Store;
use crate::store::live::Live;

/// The service's own `url`, if it was started with one.
pub(crate) fn template_of(service: &Live) -> Option<&UrlTemplate> {
    service.origin.as_ref()?.url.as_ref()
}

/// The URL of a service that was seen to listen on `address`, with any password in it.
pub(crate) fn of(store: &Store, service: &Live, address: SocketAddr) -> String {
    checked(store, service, template_of(service), address).fill(address.port())
}

/// [`of`] without the password, for a record.
pub(crate) fn for_record(store: &Store, service: &Live, address: SocketAddr) -> String {
    checked(store, service, template_of(service), address).without_secrets().fill(address.port())
}

/// [`for_record`] for a keeper, whose loop has no time to look at other processes. Callers look again.
pub(crate) fn for_new_lease(template: Option<&UrlTemplate>, address: SocketAddr) -> String {
    choose(template, address, &[]).without_secrets().fill(address.port())
}

/// The template, with a host that leads to the service alone.
pub(crate) fn checked(
    store: &Store,
    service: &Live,
    template: Option<&UrlTemplate>,
    address: SocketAddr,
) -> UrlTemplate {
    match template {
        Some(template) if template.addresses(address.port()) != [address] => {
            match sighting::look(store, &service.record.id, Some(address.port()), &[]).log_failure() {
                Some(sightings) => choose(Some(template), address, &sightings),
                None => template.at(address.ip()),
            }
        }
        _ => choose(template, address, &[]),
    }
}

/// Says who else a client of the service's `url` may reach, and where.
pub(crate) fn describe_rival(store: &Store, service: &Live, address: SocketAddr) -> Option<String> {
    let template = template_of(service)?;
    let sightings = sighting::look(store, &service.record.id, Some(address.port()), &[]).log_failure()?;
    rivals(template, address, &sightings).find_map(|Sighting { listener, side }| match side {
        Side::Foreign(holder) => {
            Some(format!("{} may lead to {holder}, which listens on {}", template.host(), listener.address))
        }
        Side::Own | Side::Unknown => None,
    })
}

fn choose(template: Option<&UrlTemplate>, address: SocketAddr, sightings: &[Sighting]) -> UrlTemplate {
    let Some(template) = template else { return UrlTemplate::plain(address.ip()) };
    let is_own = |target: &SocketAddr| *target == address || sighting::side_at(sightings, *target) == Some(&Side::Own);
    if template.addresses(address.port()).iter().any(is_own) && rivals(template, address, sightings).next().is_none() {
        template.clone()
    } else {
        template.at(address.ip())
    }
}

/// The listeners that the template's host reaches and `address` does not, unless they are proven to be the service's.
fn rivals<'a>(
    template: &UrlTemplate,
    address: SocketAddr,
    sightings: &'a [Sighting],
) -> impl Iterator<Item = &'a Sighting> + use<'a> {
    let targets = template.addresses(address.port());
    sightings.iter().filter(move |Sighting { listener, side }| {
        *side != Side::Own
            && !address::accepts(listener, address)
            && targets.iter().any(|target| address::accepts(listener, *target))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The service was seen on the first of the listeners.
    fn url(host: &str, listeners: &[(&str, Side)]) -> String {
        let template = format!("pg://me@{host}:{{port}}/db").parse().unwrap();
        let sighting =
            |(at, side): &(&str, Side)| Sighting { listener: address::listener(at, false), side: side.clone() };
        let sightings: Vec<_> = listeners.iter().map(sighting).collect();
        choose(Some(&template), listeners[0].0.parse().unwrap(), &sightings).fill(80)
    }

    #[test]
    fn a_host_stays_only_if_it_leads_to_the_service_alone() {
        let (v4, v6) = ("127.0.0.1:80", "[::1]:80");
        assert_eq!(url("localhost", &[(v6, Side::Own)]), "pg://me@localhost:80/db");
        assert_eq!(url("[::1]", &[(v4, Side::Own), (v6, Side::Own)]), "pg://me@[::1]:80/db");
        assert_eq!(url("127.0.0.1", &[(v6, Side::Own)]), "pg://me@[::1]:80/db");
        for side in [Side::Foreign("b".into()), Side::Unknown] {
            assert_eq!(url("localhost", &[(v4, Side::Own), (v6, side)]), "pg://me@127.0.0.1:80/db");
        }
    }
}
