//! Private networks: whose a network is, and which of the host's ports it lets through.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::names::{Name, SessionName, short_hash};
use super::place::Place;
use super::record::Record;
use super::route::Route;
use super::text::printable;

pub(crate) const MAX_SHARED_PORTS: usize = 128;
/// What a record lists as unenforced.
pub(crate) const FEATURE: &str = "private_ports";
const PREFIX: &str = "network-";

/// The variables whose value is a proxy or a model's server. Other URLs may be the project's own, and are left alone.
const URL_VARIABLES: &[&str] = &[
    "ALL_PROXY",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "all_proxy",
    "http_proxy",
    "https_proxy",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_BEDROCK_BASE_URL",
    "ANTHROPIC_FOUNDRY_BASE_URL",
    "ANTHROPIC_VERTEX_BASE_URL",
    "AZURE_OPENAI_ENDPOINT",
    "CODEX_OSS_BASE_URL",
    "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_VERTEX_BASE_URL",
    "OLLAMA_HOST",
    "OPENAI_API_BASE",
    "OPENAI_BASE_URL",
];
/// The variables whose value is the port of a client's IDE.
const PORT_VARIABLES: &[&str] = &["CLAUDE_CODE_SSE_PORT", "GEMINI_CLI_IDE_SERVER_PORT"];

/// Whether a workload asks for private ports.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum PrivatePorts {
    #[default]
    No,
    /// A file has asked. Where they can't work, the workload runs without.
    Preferred,
    Required,
}

/// The network that a workload runs in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// A network has the name of the service that holds it.
    pub network: Name,
    pub shared_ports: Vec<u16>,
}

/// Whose a network is.
#[derive(Debug, Clone)]
pub(crate) enum Owner {
    Worktree(Place),
    /// Outside git, it is the session at the top of the caller's family.
    Session(SessionName),
}

impl Owner {
    /// `host` is the inode of the network namespace around it. That is part of the name, so that a network which a
    /// sandbox has started, with no way out, is never taken for the machine's.
    pub fn network(&self, host: u64) -> Name {
        name_for(&self.identity(), host)
    }

    /// For a caller in the network `outer`, from which it can't enter the owner's own.
    pub fn network_inside(&self, outer: &Name) -> Name {
        name_for(&format!("{} in {outer}", self.identity()), host_of(outer))
    }

    fn identity(&self) -> String {
        match self {
            Self::Worktree(place) => format!("worktree {}", place.key()),
            Self::Session(session) => format!("session {session}"),
        }
    }
}

fn name_for(identity: &str, host: u64) -> Name {
    let digest = short_hash(identity.as_bytes(), 8);
    Name::from_valid(format!("{PREFIX}{digest}-{host:x}"))
}

/// The digest of the owner, and the host.
fn parts_of(network: &Name) -> (&str, &str) {
    network.as_str().trim_start_matches(PREFIX).split_once('-').unwrap_or_default()
}

/// The network namespace that is outside this private network, and outside any that it is nested in.
pub(crate) fn host_of(network: &Name) -> u64 {
    u64::from_str_radix(parts_of(network).1, 16).unwrap_or_default()
}

pub(crate) fn have_same_owner(one: &Name, other: &Name) -> bool {
    parts_of(one).0 == parts_of(other).0
}

/// The route to a port. Only the worktree's own network has the plain name, since others can have the same folder.
pub(crate) fn route_to(network: &Name, port: u16, place: &Place) -> Route {
    let mut name = format!("port-{port}");
    if place.git.is_none() || Owner::Worktree(place.clone()).network(host_of(network)) != *network {
        name = format!("{name}-{}", parts_of(network).0);
    }
    Route {
        session: SessionName::shared(),
        name: Name::from_valid(name),
        place: Some(place.clone().remembered()),
        pin: None,
        private_port: Some((network.clone(), port)),
    }
}

/// The name of the network that this service holds, if it holds one.
pub(crate) fn held_by(service: &Record) -> Option<&Name> {
    service.name.as_ref().filter(|name| is_holder(&service.session, name))
}

pub(crate) fn is_holder(session: &SessionName, name: &Name) -> bool {
    *session == SessionName::shared() && name.as_str().starts_with(PREFIX)
}

pub fn parse_port(text: &str) -> Result<u16> {
    match text.trim().parse() {
        Ok(port @ 1..) => Ok(port),
        _ => Err(Error::usage(format!("'{}' is not a port: use a number from 1 to 65535", printable(text)))),
    }
}

pub(crate) fn shared_and_wanted(port: u16, service: &str) -> Error {
    Error::usage(format!(
        "port {port} is shared from the host, so {service} can't listen on it: give {service} another port, or don't share it"
    ))
}

/// The loopback ports that a command needs in order to reach its proxy, its model or its IDE.
pub(crate) fn ports_in_environment(variable: impl Fn(&str) -> Option<String>) -> BTreeSet<u16> {
    let mut ports = BTreeSet::new();
    for name in URL_VARIABLES {
        ports.extend(variable(name).and_then(|url| loopback_port(&url)));
    }
    for name in PORT_VARIABLES {
        ports.extend(variable(name).and_then(|port| parse_port(&port).ok()));
    }
    ports
}

fn loopback_port(url: &str) -> Option<u16> {
    let uri: http::Uri = url.trim().parse().ok()?;
    let host = uri.host()?.trim_matches(['[', ']']);
    let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
    if !host.eq_ignore_ascii_case("localhost") && !host.parse().is_ok_and(is_local) {
        return None;
    }
    let default = match uri.scheme_str() {
        Some("http") => Some(80),
        Some("https") => Some(443),
        _ => None,
    };
    uri.port_u16().or(default).filter(|port| *port != 0)
}

/// The name servers of a `resolv.conf` that are on loopback, and so out of a private network's reach.
pub(crate) fn loopback_name_servers(resolv_conf: &str) -> Vec<IpAddr> {
    let mut servers = Vec::new();
    for line in resolv_conf.lines() {
        let mut words = line.split_whitespace();
        if words.next() == Some("nameserver")
            && let Some(address) = words.next().and_then(|word| word.parse::<IpAddr>().ok())
            && address.is_loopback()
        {
            servers.push(address);
        }
    }
    servers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::place::Checkout;

    #[test]
    fn only_the_loopback_ports_of_known_variables_are_shared() {
        let environment = [
            ("HTTPS_PROXY", "http://user:secret@localhost:3128/"),
            ("all_proxy", "socks5h://[::1]:1080"),
            ("http_proxy", "http://proxy.test:8080"),
            ("OLLAMA_HOST", "0.0.0.0:11434"),
            ("OPENAI_BASE_URL", "https://127.0.0.1/v1"),
            ("ANTHROPIC_BASE_URL", "http://localhost.test:9/"),
            ("CLAUDE_CODE_SSE_PORT", "41000"),
            ("GEMINI_CLI_IDE_SERVER_PORT", "0"),
            ("API_BASE_URL", "http://localhost:3000"),
        ];
        let variable = |name: &str| environment.iter().find(|(key, _)| *key == name).map(|(_, it)| it.to_string());
        assert_eq!(Vec::from_iter(ports_in_environment(variable)), [443, 1080, 3128, 11_434, 41_000]);
    }

    #[test]
    fn only_a_worktrees_own_network_has_the_plain_name() {
        let plain = Place::unseen("/shop");
        let git = Some(Checkout { worktree: plain.folder.clone(), repository: "/shop/.git".into() });
        let place = Place { git, ..plain.clone() };
        let (owner, session) = (Owner::Worktree(place.clone()), Owner::Session("a".parse().unwrap()).network(7));
        let nested = owner.network_inside(&session);
        assert_eq!(route_to(&owner.network(7), 3000, &place).name.as_str(), "port-3000");
        assert!(route_to(&nested, 3000, &place).name.as_str().starts_with("port-3000-"));
        assert!(route_to(&session, 3000, &plain).name.as_str().starts_with("port-3000-"));
        assert_eq!(host_of(&nested), 7);
        assert!(have_same_owner(&owner.network(7), &owner.network(8)) && !have_same_owner(&owner.network(7), &nested));
    }

    #[test]
    fn a_name_server_elsewhere_needs_no_relay() {
        let text =
            "# nameserver 127.0.0.9\nnameserver 127.0.0.53\r\nnameserver 192.0.2.1\n nameserver\t::1 # own\nnameserver";
        assert_eq!(loopback_name_servers(text), ["127.0.0.53", "::1"].map(|ip| ip.parse::<IpAddr>().unwrap()));
    }
}
