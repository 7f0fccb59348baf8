//! What a caller asks of a container.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::caps::Limits;
use super::error::{Error, Result};
use super::names::Name;
use super::pod::{self, PodOptions};
use super::record::BackendName;
use super::spec::{Ready, Spec};
use super::text::printable;

/// Where Tenure's own files appear in a container.
pub(crate) const OWN_FOLDER: &str = "/.tenure";
/// The description travels in one environment variable, which the kernel limits to 128 KiB.
const MAX_DESCRIPTION: usize = 96 * 1024;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ContainerSpec {
    Image(Image),
    /// A service of the Compose file that Compose finds from the working folder.
    Compose(String),
    /// The container that a service has already.
    Exec(Exec),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exec {
    pub relay_folder: PathBuf,
    /// These two are the service's.
    pub backend: BackendName,
    pub limits: Limits,
    /// As for an [`Image`]. They are added to the service's own.
    pub variables: Vec<(String, Option<String>)>,
    /// It is taken from the folder that the service has started in.
    pub folder: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Image {
    pub reference: String,
    pub pull: bool,
    pub mounts: Vec<Mount>,
    /// Without a value, the caller's own is passed on.
    pub variables: Vec<(String, Option<String>)>,
    pub ports: Vec<Publish>,
    /// `None` is no network, or the engine's bridge if a port is published.
    pub network: Option<Network>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    #[serde(default, skip_serializing_if = "PodOptions::is_empty")]
    pub pod: Box<PodOptions>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    pub source: PathBuf,
    pub target: String,
    pub writable: bool,
}

/// A port of `None` is the one that the service was offered.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Publish {
    pub address: IpAddr,
    pub host: Option<u16>,
    pub inside: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Network {
    None,
    Host,
    /// The namespace of a container, by its ID or name.
    Container(String),
    /// The namespace of the container of one of the session's services.
    Service(Name),
    /// One of the engine's networks.
    Named(String),
}

fn invalid(what: &str, text: &str, fix: &str) -> Error {
    Error::usage(format!("'{}' is not {what}: {fix}", printable(text)))
}

/// Starts with a letter or digit, so that it is never an option or a step up in a path.
fn is_word(text: &str, punctuation: &str) -> bool {
    text.len() <= 512
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|each| each.is_ascii_alphanumeric() || punctuation.contains(each))
}

pub fn parse_reference(text: &str) -> Result<String> {
    let fix = "write it as for `docker run`, such as alpine:3";
    if is_word(text, "._-/:@[]") { Ok(text.to_owned()) } else { Err(invalid("an image", text, fix)) }
}

pub(crate) fn parse_compose_service(text: &str) -> Result<String> {
    let fix = "give a name from `services` in the Compose file";
    if is_word(text, "._-") { Ok(text.to_owned()) } else { Err(invalid("a Compose service", text, fix)) }
}

pub fn parse_variable(text: &str) -> Result<(String, Option<String>)> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), Some(value.to_owned()))),
        None if !text.is_empty() => Ok((text.to_owned(), None)),
        _ => Err(invalid("a variable", text, "write NAME=VALUE, or NAME to pass on your own")),
    }
}

pub fn parse_folder(text: &str) -> Result<String> {
    if text.starts_with('/') {
        Ok(text.to_owned())
    } else {
        Err(invalid("a container's folder", text, "start it with /"))
    }
}

impl FromStr for Mount {
    type Err = Error;

    /// The text is read from the right, so that the source may hold a colon.
    fn from_str(text: &str) -> Result<Self> {
        let (paths, writable) = match text.strip_suffix(":rw") {
            Some(paths) => (paths, true),
            None => (text.strip_suffix(":ro").unwrap_or(text), false),
        };
        let (source, target) = paths.rsplit_once(':').unwrap_or_default();
        if source.is_empty() || !target.starts_with('/') {
            return Err(invalid("a mount", text, "write PATH:/INSIDE, and add :rw to let the container write"));
        }
        let top_folder = target.split('/').find(|part| !["", "."].contains(part));
        if top_folder.is_none_or(|top| top == OWN_FOLDER.trim_start_matches('/')) {
            return Err(invalid("a place for a mount", target, "use any but / and /.tenure"));
        }
        Ok(Self { source: source.into(), target: target.into(), writable })
    }
}

impl FromStr for Publish {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let malformed = || invalid("a port to publish", text, "write [[ADDRESS:]HOST:]INSIDE, such as 8080:80");
        let port = |word: Option<&str>| match word {
            None | Some("{port}") => Ok(None),
            Some(number) => match number.parse::<u16>() {
                Ok(port @ 1..) => Ok(Some(port)),
                _ => Err(malformed()),
            },
        };
        let mut parts = text.rsplitn(3, ':');
        let inside = port(parts.next())?;
        let host = port(parts.next())?;
        let address = match parts.next() {
            Some(address) => address.trim_matches(['[', ']']).parse().map_err(|_| malformed())?,
            None => Ipv4Addr::LOCALHOST.into(),
        };
        Ok(Self { address, host, inside })
    }
}

impl FromStr for Network {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.split_once(':') {
            None if text == "none" => Ok(Self::None),
            None if text == "host" => Ok(Self::Host),
            None if is_word(text, "._-") => Ok(Self::Named(text.into())),
            Some(("container", id)) if is_word(id, "._-") => Ok(Self::Container(id.into())),
            Some(("service", name)) => name.parse().map(Self::Service),
            _ => Err(invalid(
                "a network",
                text,
                "use none, host, bridge, a network's name, container:ID or service:NAME",
            )),
        }
    }
}

impl ContainerSpec {
    /// The settings that, with the command, make two services the same. As on the host, variables are not among them.
    pub(super) fn identity(&self) -> Vec<u8> {
        let bare = match self.clone() {
            Self::Image(image) => Self::Image(Image { variables: Vec::new(), pull: false, ..image }),
            other => other,
        };
        serde_json::to_vec(&bare).unwrap_or_default()
    }
}

impl Image {
    pub fn network(&self) -> Network {
        match &self.network {
            Some(network) => network.clone(),
            None if self.ports.is_empty() => Network::None,
            None => Network::Named("bridge".into()),
        }
    }

    /// The port that the server is to listen on, so that it is reached at the `offered` one.
    pub fn port_inside(&self, offered: u16) -> u16 {
        let leased = self.ports.iter().find(|port| port.host.is_none_or(|host| host == offered));
        leased.and_then(|port| port.inside).unwrap_or(offered)
    }

    /// The host's port, if every published one is fixed. The lease is then for that port.
    pub fn fixed_port(&self) -> Option<u16> {
        self.ports.iter().map(|port| port.host).collect::<Option<Vec<_>>>()?.first().copied()
    }
}

/// Refuses what contradicts itself. It makes no call to an engine.
pub(super) fn check(spec: &Spec) -> Result<()> {
    let refuse = |why: &str| Err(Error::usage(why));
    let image = match &spec.container {
        None => return Ok(()),
        Some(_) if spec.slice.is_some() && !spec.best_effort => {
            return refuse("a container runs in the engine's slice, not in yours: add --slice none or --best-effort");
        }
        Some(ContainerSpec::Compose(_) | ContainerSpec::Exec(_)) => return Ok(()),
        Some(ContainerSpec::Image(image)) => image,
    };
    if serde_json::to_vec(image).map_or(true, |json| json.len() > MAX_DESCRIPTION) {
        return refuse(
            "--env and --mount are longer than 96 KiB in all, or a path is not UTF-8: pass large values by name",
        );
    }
    if spec.service.is_none() && image.ports.iter().any(|port| port.host.and(port.inside).is_none()) {
        return refuse("a task is offered no port: write both numbers, as in --publish 8080:80");
    }
    pod::check(spec, image)?;
    if image.pod.is_chosen {
        return Ok(());
    }
    if !image.ports.is_empty() && !matches!(image.network(), Network::Named(_)) {
        return refuse(
            "--publish needs a network of the container's own: leave out --network, or name one such as bridge",
        );
    }
    let is_out_of_reach = image.ports.is_empty() && matches!(image.network(), Network::None | Network::Named(_));
    if is_out_of_reach && spec.service.as_ref().is_some_and(|service| matches!(service.ready, Ready::Http(_))) {
        return refuse("--ready http can't reach this container: add --publish with the server's port");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_read_only_unless_it_says_otherwise() {
        let mount = |source: &str, writable| Mount { source: source.into(), target: "/in".into(), writable };
        assert_eq!(".:/in".parse::<Mount>().unwrap(), mount(".", false));
        assert_eq!("a:b:/in:ro".parse::<Mount>().unwrap(), mount("a:b", false));
        assert_eq!("/a:/in:rw".parse::<Mount>().unwrap(), mount("/a", true));
        for bad in ["", "/a", ":/in", "/a:in", "/a:/in:z", "/a:/", "/a://./.tenure/x", "/a:rw"] {
            assert!(bad.parse::<Mount>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_port_is_published_on_loopback_unless_it_says_otherwise() {
        let port = |address: &str, host, inside| Publish { address: address.parse().unwrap(), host, inside };
        assert_eq!("80".parse::<Publish>().unwrap(), port("127.0.0.1", None, Some(80)));
        assert_eq!("{port}".parse::<Publish>().unwrap(), port("127.0.0.1", None, None));
        assert_eq!("8080:80".parse::<Publish>().unwrap(), port("127.0.0.1", Some(8080), Some(80)));
        assert_eq!("[::1]:{port}:80".parse::<Publish>().unwrap(), port("::1", None, Some(80)));
        for bad in ["", "0", "65536", "80/udp", ":80", "localhost:1:2", "1-2:1-2"] {
            assert!(bad.parse::<Publish>().is_err(), "{bad}");
        }
    }

    #[test]
    fn the_server_is_told_the_port_that_leads_to_its_lease() {
        let image = |ports: &[&str]| Image {
            ports: ports.iter().map(|port| port.parse().unwrap()).collect(),
            ..Image::default()
        };
        assert_eq!(image(&[]).port_inside(3000), 3000);
        assert_eq!(image(&["9229:9229", "80"]).port_inside(3000), 80);
        assert_eq!(image(&["3000:81"]).port_inside(3000), 81);
        assert_eq!(image(&["9229:9229", "80"]).fixed_port(), None);
        assert_eq!(image(&["8080:80", "9229:9229"]).fixed_port(), Some(8080));
    }
}
