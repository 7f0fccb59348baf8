//! A stub resolver on the host's loopback, such as systemd's, relayed to the same address inside.
//!
//! So `resolv.conf` is right as it is, and stays so when the host replaces that file.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenure_sys::log::LogFailure;
use tenure_sys::network::Namespaces;
use tenure_sys::network_terms::SocketKind;

use super::locked;
use crate::model::network::loopback_name_servers;
use crate::net::private::{Host, relay};

const PORT: u16 = 53;
const MAX_DATAGRAM: usize = 65_535;
/// A query beyond this is dropped, and its client asks again.
const MAX_PENDING: usize = 128;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// The addresses that are relayed.
#[derive(Default)]
pub(super) struct Relays(Mutex<BTreeSet<IpAddr>>);

impl Relays {
    pub fn update(&self, network: &Namespaces) {
        let text = std::fs::read("/etc/resolv.conf").unwrap_or_default();
        let mut relayed = locked(&self.0);
        for server in loopback_name_servers(&String::from_utf8_lossy(&text)) {
            if relayed.insert(server) {
                start(network, SocketAddr::new(server, PORT)).log_failure();
            }
        }
    }
}

fn start(network: &Namespaces, server: SocketAddr) -> io::Result<()> {
    let inside = Arc::new(network.socket(SocketKind::udp_for(server))?.bind_udp(server)?);
    relay::spawn(move || {
        let mut buffer = vec![0; MAX_DATAGRAM];
        while let Some((length, client)) = inside.recv_from(&mut buffer).log_failure() {
            if Arc::strong_count(&inside) <= MAX_PENDING {
                let (inside, query) = (inside.clone(), buffer[..length].to_vec());
                let answer = move || {
                    ask(server, &query).and_then(|answer| inside.send_to(&answer, client)).log_failure();
                };
                relay::spawn(answer).log_failure();
            }
        }
    })?;
    // In a nested network, what answers here is the relay of the outer one.
    relay::start(relay::listen(network, server)?, &Host::Here, vec![server])
}

fn ask(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = UdpSocket::bind((server.ip(), 0))?;
    socket.connect(server)?;
    socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    socket.send(query)?;
    let mut answer = vec![0; MAX_DATAGRAM];
    let length = socket.recv(&mut answer)?;
    answer.truncate(length);
    Ok(answer)
}
