//! The proxy: one loopback port that routes by host name, to sockets whose holder it has checked.
//!
//! It is a process of its own, with one thread for all traffic. What may block, as a look at
//! another process does, runs on spare threads. `docs/attribution.md` gives its behaviour and limits.

mod client;
mod dial;
mod forward;
mod headers;
mod pages;
mod upstream;

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

use self::upstream::Upstream;
use crate::model::error::{Cannot, Result};
use crate::model::names::SessionName;
use crate::model::record::Record;
use crate::store::Store;
use crate::sys::{clock, fd};

/// Its name as a service of the shared session.
pub(crate) const NAME: &str = "proxy";
const MAX_CLIENTS: u64 = 4096;
/// Descriptors that are kept back from clients, for state files and for looks at the kernel.
const SPARE_DESCRIPTORS: u64 = 64;

struct Proxy {
    store: Store,
    port: u16,
    /// The routes that are in use, by label.
    upstreams: Mutex<HashMap<String, Arc<Upstream>>>,
    /// A request has come since the last look.
    asked: AtomicBool,
}

pub(crate) fn is_proxy(record: &Record) -> bool {
    record.lease.is_some() && record.title() == NAME && record.session == SessionName::shared()
}

/// Serves until there has been no live service and no request for `idle`.
pub(crate) fn serve(store: Store, port: u16, idle: Duration) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the proxy")?;
    store.prune_routes();
    let proxy = Arc::new(Proxy { store, port, upstreams: Mutex::default(), asked: AtomicBool::new(false) });
    let served = runtime.block_on(async {
        // Each client may need a second descriptor for its service.
        let descriptors = fd::open_files_limit()[0].unwrap_or(u64::MAX).saturating_sub(SPARE_DESCRIPTORS);
        let seats = Arc::new(Semaphore::new((descriptors / 2).clamp(1, MAX_CLIENTS) as usize));
        for listener in listen(port).cannot(format_args!("listen on port {port}"))? {
            tokio::spawn(client::accept(proxy.clone(), listener, seats.clone()));
        }
        proxy.until_idle(idle).await;
        Ok(())
    });
    runtime.shutdown_background();
    served
}

/// Both families, because clients try both for a name under `localhost`, and the other one
/// must not be a stranger's.
fn listen(port: u16) -> io::Result<Vec<TcpListener>> {
    let bind = |socket: io::Result<TcpSocket>, address: SocketAddr| {
        let socket = socket?;
        // On Windows it would share the port with a live listener, and is not needed after a dead one.
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(MAX_CLIENTS as u32)
    };
    let v6 = match bind(TcpSocket::new_v6(), (Ipv6Addr::LOCALHOST, port).into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
        // The machine may have no IPv6.
        other => other.ok(),
    };
    Ok(v6.into_iter().chain([bind(TcpSocket::new_v4(), (Ipv4Addr::LOCALHOST, port).into())?]).collect())
}

impl Proxy {
    async fn until_idle(&self, idle: Duration) {
        let mut needed = clock::awake();
        while clock::awake() < needed + idle {
            tokio::time::sleep(idle / 20).await;
            // A kept daemon has no port, and so no use for a proxy.
            let could_be_asked_for = |record: &Record| record.port().is_some() && !is_proxy(record);
            let entries = self.store.entries().unwrap_or_default();
            if self.asked.swap(false, Relaxed)
                || entries.iter().any(|entry| entry.guarded && could_be_asked_for(&entry.live.record))
            {
                needed = clock::awake();
            }
        }
    }

    fn upstream(self: &Arc<Self>, label: &str) -> Option<Arc<Upstream>> {
        let mut upstreams = locked(&self.upstreams);
        if let Some(upstream) = upstreams.get(label) {
            return Some(upstream.clone());
        }
        let label = label.to_ascii_lowercase();
        let route = self.store.route(&label)?;
        let upstream = upstreams.entry(label).or_insert_with_key(|label| {
            tokio::spawn(self.clone().tend(label.clone()));
            Arc::new(Upstream::new(self.store.clone(), route))
        });
        Some(upstream.clone())
    }

    /// Closes a route's idle connections, and forgets the route once nothing uses it.
    async fn tend(self: Arc<Self>, label: String) {
        loop {
            tokio::time::sleep(upstream::KEEP_IDLE / 2).await;
            let mut upstreams = locked(&self.upstreams);
            if upstreams.get(&label).is_none_or(|upstream| upstream.close_idle() && Arc::strong_count(upstream) == 1) {
                upstreams.remove(&label);
                return;
            }
        }
    }
}

/// No lock here guards anything that a panic could leave half made.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
