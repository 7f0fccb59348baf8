//! The relay of a container whose engine shares no kernel or files with this machine, as in a VM.
//!
//! Init is copied to a volume. The container's input and output carry the same link as a pod's connection does, with the
//! command's streams, signals and ports. That connection can't be made again, so the container ends with it.

mod attached;
mod init_files;
mod running;

use std::ffi::OsString;
use std::net::Ipv4Addr;

use serde_json::Value;
use tenure_sys::clock;
use tenure_sys::signals::Signals;

use self::attached::Attached;
use self::running::RunningContainer;
use super::engine::Version;
use super::relay::{INIT_TIMEOUT, Made, Prepared, Relay, RelayConfig};
use super::{additions, describe};
use crate::backend::container::relay;
use crate::backend::container::remote::connection::read_greeting;
use crate::backend::container::remote::exchange::{self, Start};
use crate::backend::container::timing::GRACE_MARGIN;
use crate::model::caps::Limits;
use crate::model::container::{ContainerSpec, Network, OWN_FOLDER};
use crate::model::error::{Cannot, Error, Result};
use crate::model::text::clip;
use crate::store::live::Published;

const MAX_COMPLAINT: usize = 300;

pub(super) fn run(mut relay: Relay<'_>, version: &Version, command: Vec<OsString>) -> Result<()> {
    let config = relay.config;
    check_binding(config)?;
    let init = init_files::gather(&mut relay, version)?;
    let made = relay.make(&additions::for_remote(config, relay.status.latest.number, init.command))?;
    let signals = Signals::open().cannot("receive signals")?;
    relay.give_up_if_signalled(&signals);
    relay.engine.upload(&made.id, OWN_FOLDER, &init.archive).cannot("copy Tenure's init to the container")?;
    drop(init.archive);
    let mut connection = relay.engine.attach(&made.id).and_then(Attached::new).cannot("attach to the container")?;
    relay.start(&made)?;
    let received = await_init(&mut connection)?;

    // Init waits to be sent its command, so nothing runs unless all of these checks pass.
    let inspected = relay.engine.inspect(&made.id).cannot("inspect the container")?;
    // A rootless engine also reports the caps that it could not set, and its kernel can't be asked from here.
    let limits = if relay.is_rootless { Limits::default() } else { describe::limits(&inspected, true) };
    relay.check_limits(limits)?;
    let published = published(config, &made, &inspected);
    let Prepared { container, config: init_config, lifecycle } = relay.prepare(made, &inspected, command)?;
    relay.give_up_if_signalled(&signals);
    drop(signals);
    // Init counts the grace period from the end of `pre_stop`.
    relay.status.latest.grace = Some(lifecycle.time_for_pre_stop() + lifecycle.grace + GRACE_MARGIN);
    let mut running = RunningContainer { id: container.id.clone(), relay, lifecycle };
    let start = Start { config: init_config, folder: None, container, limits, published };
    exchange::run(config, &mut running, (connection, received), start)
}

/// The URL of a service on this machine would lead such a container to nothing, or to some other server.
fn check_binding(config: &RelayConfig) -> Result<()> {
    let Some(ContainerSpec::Image(image)) = &config.spec.container else { return Ok(()) };
    if config.bound_to.iter().all(|service| image.network() == Network::Service(service.clone())) {
        return Ok(());
    }
    Err(Error::usage(
        "a container on another machine or in a VM can't reach this machine's services: name one service that is in a \
         container, with --network service:NAME, or leave out --image",
    ))
}

/// Returns what came after init's greeting.
fn await_init(connection: &mut Attached) -> Result<Vec<u8>> {
    let (_, rest) = read_greeting(connection, clock::awake() + INIT_TIMEOUT).map_err(|cause| {
        let complaint = String::from_utf8_lossy(&connection.complaint);
        let why = if complaint.is_empty() { cause.to_string().into() } else { clip(complaint.trim(), MAX_COMPLAINT) };
        Error::system(format!(
            "Tenure's init did not start in the container: {why}; an --init-image must have this release, linked \
             statically and for the engine's processor"
        ))
    })?;
    Ok(rest)
}

/// The addresses here that lead to the container.
fn published(config: &RelayConfig, made: &Made, inspected: &Value) -> Vec<Published> {
    let offered = config.offered_port();
    let mut ports = match (&made.compose, &config.spec.container) {
        (Some(service), _) => service.private_ports.clone(),
        (None, Some(ContainerSpec::Image(image))) => return relay::tunnelled_ports(image, offered),
        (None, _) => Vec::new(),
    };
    // Outside a private network, the numbers in a Compose file would collide between sessions.
    ports.retain(|port| config.host.is_some() || Some(port.host.port()) == offered);
    // The readiness test can see only a port that leads here.
    if ports.is_empty()
        && let Some((port, inside)) = offered.zip(describe::first_exposed(inspected))
    {
        ports.push(Published { host: (Ipv4Addr::LOCALHOST, port).into(), inside });
    }
    ports
}
