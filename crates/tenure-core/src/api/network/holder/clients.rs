//! The processes that are connected to a network's holder, and the answers that they get.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use tenure_sys::log::LogFailure;
use tenure_sys::network::{Channel, Descriptor, Server};

use super::{Holder, locked};
use crate::api::network::entrants;
use crate::api::proxy;
use crate::net::private::OWN_NAMESPACE;
use crate::net::private::messages::{Envelope, Reply, Request, Welcome};
use crate::wire;

/// The pause after a failure to accept, which comes from a shortage of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Clients {
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
struct Counts {
    connected: usize,
    arrivals: u64,
    is_closed: bool,
}

impl Clients {
    /// `false` if the network is ending.
    fn arrive(&self) -> bool {
        let mut counts = locked(&self.counts);
        if !counts.is_closed {
            counts.connected += 1;
            counts.arrivals += 1;
            self.changed.notify_all();
        }
        !counts.is_closed
    }

    fn leave(&self) {
        locked(&self.counts).connected -= 1;
        self.changed.notify_all();
    }

    pub fn wait_for_first(&self, timeout: Duration) {
        drop(self.changed.wait_timeout_while(locked(&self.counts), timeout, |counts| counts.arrivals == 0));
    }

    /// Returns how many have come so far.
    pub fn wait_until_none(&self) -> u64 {
        let counts = self.changed.wait_while(locked(&self.counts), |counts| counts.connected > 0);
        counts.unwrap_or_else(PoisonError::into_inner).arrivals
    }

    /// Returns whether it has closed.
    pub fn close_unless_more_than(&self, arrivals: u64) -> bool {
        let mut counts = locked(&self.counts);
        counts.is_closed = counts.arrivals == arrivals;
        counts.is_closed
    }
}

pub(super) fn accept_all(holder: &Arc<Holder>, server: &Server) {
    loop {
        let Some(client) = server.accept().log_failure() else {
            thread::sleep(ACCEPT_PAUSE);
            continue;
        };
        // A client that is turned away starts the network again.
        if holder.clients.arrive() {
            let its_holder = holder.clone();
            let serve = move || {
                serve(&its_holder, &client).log_failure();
                its_holder.clients.leave();
            };
            if thread::Builder::new().spawn(serve).log_failure().is_none() {
                holder.clients.leave();
            }
        }
    }
}

fn serve(holder: &Holder, client: &Channel) -> io::Result<()> {
    let send = |reply: &Reply, descriptors: &[Descriptor]| client.send(&wire::encode(reply)?, descriptors);
    let (mut is_admitted, mut has_entered) = (false, false);
    while let Ok((message, mut descriptors)) = client.receive() {
        if !is_admitted && let Some(namespace) = descriptors.pop().and_then(Descriptor::into_namespace) {
            is_admitted = holder.admits(namespace);
        }
        let answered = match wire::decode::<Envelope>(&message) {
            Ok(_) if !is_admitted => Err(io::Error::other(OWN_NAMESPACE)),
            Ok(Envelope { request, .. }) => {
                has_entered |= matches!(request, Request::Enter);
                answer(holder, request, &send)
            }
            Err(_) => Err(io::Error::other("the network is held by an earlier release of Tenure")),
        };
        if let Err(why) = answered {
            send(&Reply::Refused(why.to_string()), &[])?;
        }
    }
    if has_entered {
        entrants::prune(&holder.folder());
    }
    Ok(())
}

fn answer(holder: &Holder, request: Request, send: &dyn Fn(&Reply, &[Descriptor]) -> io::Result<()>) -> io::Result<()> {
    let shared_ports = || locked(&holder.shared_ports).iter().copied().collect();
    match request {
        Request::Enter => {
            // The machine may have been given another resolver since the last command.
            holder.name_servers.update(&holder.namespaces);
            holder.share_again();
            let (copied_view, cut_off) = (holder.namespaces.copied_view, holder.pasta.problem());
            let welcome = Welcome { copied_view, shared_ports: shared_ports(), cut_off };
            send(&Reply::Welcome(welcome), holder.namespaces.descriptors())
        }
        Request::Share(ports) => {
            for port in ports {
                holder.share(port)?;
            }
            send(&Reply::Shared(shared_ports()), &[])
        }
        Request::Socket(kind) => send(&Reply::Socket, &[holder.namespaces.socket(kind)?]),
        Request::HostSocket(kind) => send(&Reply::Socket, &[holder.host.socket(kind)?]),
        Request::Proxy => {
            let port = proxy::port_for_thread(&holder.caller).map_err(io::Error::other)?;
            holder.share(port)?;
            send(&Reply::Proxy(port), &[])
        }
    }
}
