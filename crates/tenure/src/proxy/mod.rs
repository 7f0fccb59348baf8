//! The proxy: one loopback port that routes by host name, to sockets whose holder it has checked.
//!
//! It is a process of its own, with one thread for all traffic. Work that may block, such as inspecting another
//! process, runs on other threads. `docs/reference/urls.md` gives its behaviour and limits.

mod client;
mod forward;
mod front_page;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod headers;
mod interim;
mod pages;
mod shared_socket;
mod timers;
mod upstream;

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tenure_core::api::caller::Caller;
use tenure_core::api::routes::Routes;
use tenure_core::api::{proxy, say};
use tenure_core::model::error::{Cannot, Result};
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, fd, process};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;

use self::upstream::Upstream;

const MAX_CLIENTS: u64 = 4096;
/// Descriptors that are kept back from clients, for state files and for queries of the kernel.
const SPARE_DESCRIPTORS: u64 = 64;
/// The threads that a burst of connections has needed are gone this soon after it.
const THREAD_IDLE_TIMEOUT: Duration = Duration::from_millis(500);

struct Proxy {
    routes: Routes,
    port: u16,
    /// The routes that are in use, by host.
    upstreams: Mutex<HashMap<String, Arc<Upstream>>>,
    /// A request has come since the last check for idleness.
    asked: AtomicBool,
}

/// The command of the proxy's service. Returns its exit code.
pub(crate) fn become_proxy() -> Result<u8> {
    process::set_name(c"tenure-proxy");
    let caller = Caller::identify(None)?;
    let port = proxy::own_port(&caller)?;
    let Err(error) = serve(Routes::open(&caller)?, port, proxy::idle_time()?) else { return Ok(0) };
    say(&error);
    proxy::give_up(&caller)?;
    Ok(error.exit_code())
}

/// Serves until there has been no live service and no request for `idle`.
fn serve(routes: Routes, port: u16, idle: Duration) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_keep_alive(THREAD_IDLE_TIMEOUT).build();
    let runtime = runtime.cannot("start the proxy")?;
    let proxy = Arc::new(Proxy { routes, port, upstreams: Mutex::default(), asked: AtomicBool::new(false) });
    let served = runtime.block_on(async {
        // Each client may need a second descriptor for its service.
        let descriptors = fd::open_files_limit()[0].unwrap_or(u64::MAX).saturating_sub(SPARE_DESCRIPTORS);
        let permits = Arc::new(Semaphore::new((descriptors / 2).clamp(1, MAX_CLIENTS) as usize));
        for listener in listen(port).cannot(format_args!("listen on port {port}"))? {
            tokio::spawn(client::accept(proxy.clone(), listener, permits.clone()));
        }
        proxy.until_idle(idle).await;
        Ok(())
    });
    runtime.shutdown_background();
    served
}

/// Listens on both IPv4 and IPv6. Clients try both for a name under `localhost`, so no other program may hold either.
fn listen(port: u16) -> io::Result<Vec<TcpListener>> {
    let bind = |socket: io::Result<TcpSocket>, address: SocketAddr| -> io::Result<TcpSocket> {
        let socket = socket?;
        socket.set_reuseaddr(tenure_sys::LISTENERS_REUSE_ADDRESSES)?;
        socket.bind(address)?;
        Ok(socket)
    };
    let v6 = match bind(TcpSocket::new_v6(), (Ipv6Addr::LOCALHOST, port).into()) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Err(error),
        // The machine may have no IPv6.
        other => other.log_failure(),
    };
    let v4 = bind(TcpSocket::new_v4(), (Ipv4Addr::LOCALHOST, port).into())?;
    // The proxy counts as ready once either listens. IPv4 goes first, because some clients try nothing else.
    let mut listeners = vec![v4.listen(MAX_CLIENTS as u32)?];
    if let Some(v6) = v6 {
        listeners.push(v6.listen(MAX_CLIENTS as u32)?);
    }
    Ok(listeners)
}

impl Proxy {
    async fn until_idle(&self, idle: Duration) {
        let mut needed = clock::awake();
        while clock::awake() < needed + idle {
            tokio::time::sleep(idle / 20).await;
            if self.asked.swap(false, Relaxed) || self.routes.is_needed().unwrap_or(false) {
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
        let route = self.routes.find(&label)?;
        let upstream = upstreams.entry(label).or_insert_with_key(|label| {
            tokio::spawn(self.clone().expire_idle(label.clone()));
            Arc::new(Upstream::new(self.routes.clone(), route))
        });
        Some(upstream.clone())
    }

    /// Closes a route's idle connections, and forgets the route once nothing uses it.
    async fn expire_idle(self: Arc<Self>, label: String) {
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
