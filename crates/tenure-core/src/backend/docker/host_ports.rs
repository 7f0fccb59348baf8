//! The ports of this machine that an engine holds, for any container.

use std::io;
use std::time::Duration;

use tenure_sys::sockets::Listener;

use super::engine::Engine;
use super::rootless;
use crate::backend::Forwarded;
use crate::backend::cgroup::cgroupfs;

const ENGINE_TIMEOUT: Duration = Duration::from_secs(10);
const ENGINE_UNITS: [&str; 2] = ["docker.service", "podman.service"];

/// What a running container engine forwards from `port`. It may do so by NAT alone, with no listener to see.
/// It is an error if an engine takes the question and gives no answer.
pub(crate) fn forwarded(port: u16) -> io::Result<Vec<Forwarded>> {
    let mut running = Vec::new();
    for engine in Engine::all_running() {
        match engine.with_timeout(ENGINE_TIMEOUT).running() {
            Ok(containers) => running.extend(containers),
            Err(_) if engine.is_closed() => {}
            Err(error) => return Err(error),
        }
    }
    let mut found = Vec::new();
    for container in running {
        for published in container.ports.into_iter().flatten() {
            if published.public_port == Some(port) && published.protocol == "tcp" {
                found.push(Forwarded { address: published.address, container: container.id.clone() });
            }
        }
    }
    Ok(found)
}

/// Whether a container engine holds the listener, for a caller whom the engine does not answer.
pub(crate) fn is_container_engines(listener: &Listener) -> bool {
    let slices = ["/system.slice".to_owned(), rootless::user_manager() + "/app.slice"];
    let holds_it =
        |slice: &String| ENGINE_UNITS.iter().any(|unit| listener.cgroup == cgroupfs::id_of(&format!("{slice}/{unit}")));
    listener.cgroup.is_some() && slices.iter().any(holds_it)
}
