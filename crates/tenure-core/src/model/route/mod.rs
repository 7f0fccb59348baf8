//! The host names that the proxy answers to, and what each one stands for.

pub(crate) mod stack;

use serde::{Deserialize, Serialize};

use super::names::{Id, Name, SessionName, short_hash};
use super::place::Place;
use super::record::Record;

/// One service of one session and place: a single generation of it, or whichever is current.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub session: SessionName,
    pub name: Name,
    /// `None` for a service of the first release, which recorded no place.
    #[serde(default)]
    pub place: Option<Place>,
    pub pin: Option<Pin>,
    /// A private network and a port. The route then stands for whatever listens there, and not for a service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub private_port: Option<(Name, u16)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pin {
    pub id: Id,
    pub generation: u64,
    pub marker: String,
}

/// What a request's `Host` asks for.
#[derive(Debug, PartialEq)]
pub enum Host<'a> {
    FrontPage,
    /// Letters of either case, digits and hyphens, so it is safe as a file name.
    Label(&'a str),
    /// The two labels before `localhost`, as in `api.shop`. Any that come before those are the service's to tell apart.
    InStack(&'a str),
    Foreign,
}

const MAX_LABEL: usize = 63;

impl Route {
    pub fn stable(service: &Record) -> Option<Self> {
        let place = service.place.clone().map(Place::remembered);
        Some(Self {
            session: service.session.clone(),
            name: service.name.clone()?,
            place,
            pin: None,
            private_port: None,
        })
    }

    /// The route to the generation that the record shows.
    pub fn pinned(service: &Record) -> Option<Self> {
        let lease = service.lease.as_ref()?;
        let pin = Pin { id: service.id.clone(), generation: lease.generation, marker: lease.marker.clone() };
        Some(Self { pin: Some(pin), ..Self::stable(service)? })
    }

    /// Whether this record is of the same name in the same session, whatever its place and generation.
    pub fn names(&self, record: &Record) -> bool {
        record.lease.is_some() && record.session == self.session && record.name.as_ref() == Some(&self.name)
    }

    /// The host name is one label, because browsers take `localhost` for a public suffix: a page can set a cookie on
    /// any longer parent, but not on that. The words are for people, and the digest tells routes apart.
    pub fn label(&self) -> String {
        let (name, session) = (self.name.as_str(), self.session.as_str());
        let owner = session.split('@').find(|part| !part.is_empty()).unwrap_or_default();
        let mut words = vec![slug(name, 16), slug(owner, 15)];
        if let Some(pin) = &self.pin {
            words.push(format!("g{}", pin.generation));
        }
        let identity = match (&self.pin, &self.place) {
            // The marker's random part gives a new origin even where a state folder was made afresh.
            (Some(pin), _) => pin.marker.clone(),
            (None, Some(place)) => format!("{session}:{name}:{}", place.key()),
            (None, None) => format!("{session}:{name}"),
        };
        words.push(short_hash(identity.as_bytes(), 8));
        words.retain(|word| !word.is_empty());
        words.join("-")
    }
}

/// `host` is what comes before `.localhost`. Port 80 is left out, as it is in the `Origin` that a browser sends.
pub fn url(host: &str, proxy_port: u16) -> String {
    if proxy_port == 80 { format!("http://{host}.localhost") } else { format!("http://{host}.localhost:{proxy_port}") }
}

/// The result never has two hyphens in a row, which would make `xn--` a broken international name.
fn slug(text: &str, limit: usize) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut slug = words.join("-").to_ascii_lowercase();
    slug.truncate(limit);
    slug.trim_end_matches('-').to_owned()
}

impl<'a> Host<'a> {
    pub fn parse(authority: &'a str, own_port: u16) -> Self {
        // The colons of a bare IPv6 address do not start a port.
        let with_port = if authority.ends_with(']') { None } else { authority.rsplit_once(':') };
        let host = match with_port {
            Some((host, port)) if !port.starts_with('+') && port.parse() == Ok(own_port) => host,
            Some(_) => return Self::Foreign,
            None => authority,
        };
        let is_label = |label: &str| {
            (1..=MAX_LABEL).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        };
        match host.rsplit_once('.') {
            Some((labels, last)) if last.eq_ignore_ascii_case("localhost") && labels.split('.').all(is_label) => {
                match labels.rmatch_indices('.').nth(1) {
                    Some((dot, _)) => Self::InStack(&labels[dot + 1..]),
                    None if labels.contains('.') => Self::InStack(labels),
                    None => Self::Label(labels),
                }
            }
            _ if host.eq_ignore_ascii_case("localhost") || host == "127.0.0.1" || host == "[::1]" => Self::FrontPage,
            _ => Self::Foreign,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn route(session: &str, name: &str, generation: Option<u64>) -> Route {
        let session = session.parse().unwrap();
        let pin = generation.map(|generation| Pin {
            id: Id::from_random(1),
            generation,
            marker: crate::model::lease::marker(&session, name, generation, 7),
        });
        Route { session, name: name.parse().unwrap(), place: None, pin, private_port: None }
    }

    #[test]
    fn names_that_read_alike_get_labels_of_their_own() {
        let pairs = [("a.b", "c"), ("a_b", "c"), ("A-b", "c"), ("a-b", "c"), ("a-b@x", "c"), ("b", "c-a")];
        let labels: std::collections::HashSet<_> =
            pairs.map(|(session, name)| route(session, name, None).label()).into();
        assert_eq!(labels.len(), pairs.len());
        assert!(route("Shop@8emy515", "web", Some(3)).label().starts_with("web-shop-g3-"));
    }

    #[test]
    fn only_the_proxys_own_hosts_are_known() {
        for own in ["localhost:81", "LOCALHOST", "127.0.0.1:81", "[::1]:81", "[::1]"] {
            assert_eq!(Host::parse(own, 81), Host::FrontPage, "{own}");
        }
        let foreign =
            ["", "localhost:82", "a.localhost:82", "a..localhost", "a.localhost.test", ".localhost", "a.test"];
        for host in foreign.into_iter().chain(["../x.localhost", "u@a.localhost", "127.0.0.2:81", "localhost:+81"]) {
            assert_eq!(Host::parse(host, 81), Host::Foreign, "{host}");
        }
    }

    #[test]
    fn a_subdomain_belongs_to_the_last_two_labels() {
        for host in ["api.shop.localhost", "a.api.shop.localhost:81", "a.b.api.shop.LOCALHOST"] {
            assert_eq!(Host::parse(host, 81), Host::InStack("api.shop"), "{host}");
        }
    }

    proptest! {
        #![proptest_config(tenure_sys::testing::seeded(256))]

        #[test]
        fn every_route_has_a_valid_host(
            session in "[a-zA-Z0-9@][a-zA-Z0-9@._-]{0,63}",
            name in "[a-zA-Z][a-zA-Z0-9._-]{0,63}",
            generation: Option<u64>,
        ) {
            let label = route(&session, &name, generation).label();
            let host = format!("{label}.localhost:81");
            prop_assert_eq!(Host::parse(&host, 81), Host::Label(&label));
            prop_assert!(!label.contains("--") && !label.starts_with('-') && label == label.to_lowercase());
        }
    }
}
