//! A TCP port of the host, relayed to the same port of a private network's loopback.

use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tenure_sys::log::LogFailure;
use tenure_sys::network::Namespaces;
use tenure_sys::network_terms::SocketKind;

use super::Host;

/// For each listener. A connection takes two threads and two descriptors.
const MAX_CONNECTIONS: usize = 400;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BUSY_PAUSE: Duration = Duration::from_millis(20);
const THREAD_STACK: usize = 128 * 1024;

/// Listens on both loopback addresses inside. `localhost` may mean either, and the host's server may have only one.
pub(crate) fn share(network: &Namespaces, host: &Host, port: u16) -> io::Result<()> {
    let (v4, v6) = (SocketAddr::from((Ipv4Addr::LOCALHOST, port)), SocketAddr::from((Ipv6Addr::LOCALHOST, port)));
    let in_use = |error: io::Error| match error.kind() {
        io::ErrorKind::AddrInUse => io::Error::other(format!("port {port} is in use in the private network")),
        _ => error,
    };
    let on_v4 = listen(network, v4).map_err(in_use)?;
    let on_v6 = match listen(network, v6) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(in_use(error)),
        // The machine may have no IPv6.
        other => other.log_failure(),
    };
    start(on_v4, host, vec![v4, v6])?;
    on_v6.map_or(Ok(()), |listener| start(listener, host, vec![v6, v4]))
}

pub(crate) fn listen(network: &Namespaces, address: SocketAddr) -> io::Result<TcpListener> {
    network.socket(SocketKind::tcp_for(address))?.listen(address)
}

/// Relays each connection to the first of `targets`, which are the host's, that takes it.
pub(crate) fn start(listener: TcpListener, host: &Host, targets: Vec<SocketAddr>) -> io::Result<()> {
    let (host, targets) = (host.clone(), Arc::new(targets));
    spawn(move || {
        loop {
            // Each connection's thread holds a copy of `targets`, so the copies count the connections.
            // Further clients wait in the kernel's queue.
            let has_room = Arc::strong_count(&targets) <= MAX_CONNECTIONS;
            let accepted = if has_room { listener.accept().log_failure() } else { None };
            let Some((client, _)) = accepted else {
                thread::sleep(BUSY_PAUSE);
                continue;
            };
            let (host, targets) = (host.clone(), targets.clone());
            let serve = move || {
                relay(&client, &host, &targets).log_failure();
            };
            spawn(serve).log_failure();
        }
    })
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().stack_size(THREAD_STACK).spawn(work).map(drop)
}

fn relay(client: &TcpStream, host: &Host, targets: &[SocketAddr]) -> io::Result<()> {
    let connect = |target: SocketAddr| host.socket(SocketKind::tcp_for(target))?.connect(target, CONNECT_TIMEOUT);
    let server = targets.iter().find_map(|target| connect(*target).ok()).ok_or(io::ErrorKind::ConnectionRefused)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().stack_size(THREAD_STACK).spawn_scoped(scope, || copy(client, &server))?;
        copy(&server, client);
        Ok(())
    })
}

/// The end of one direction is passed on, and leaves the other open. A failure ends both.
fn copy(mut from: &TcpStream, mut to: &TcpStream) {
    if io::copy(&mut from, &mut to).is_ok() {
        to.shutdown(Shutdown::Write).log_failure();
    } else {
        from.shutdown(Shutdown::Both).log_failure();
        to.shutdown(Shutdown::Both).log_failure();
    }
}
