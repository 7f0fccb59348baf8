//! One route while it is in use: its open connections and its count of requests.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::HeaderValue;
use hyper_util::rt::TokioIo;
use tenure_core::api::routes::{ConnectError, CountFile, Proof, Routes};
use tenure_core::model::route::Route;
use tenure_sys::log::LogFailure;
use tokio::sync::Semaphore;

use super::forward::Upload;
use super::locked;
use super::shared_socket::{SendingHalf, SharedSocket};

/// This is below the keep-alive time of common servers, so that a request seldom races with their close.
pub(super) const KEEP_IDLE: Duration = Duration::from_secs(1);
/// How long a request waits for a service that is restarting.
const RESTART_TIMEOUT: Duration = Duration::from_secs(10);
/// A dying process hides its descriptors while its socket still listens, and so can pass for a
/// stranger. A refusal has to hold for this long.
const CONFIRM_REFUSAL_TIMEOUT: Duration = Duration::from_millis(100);
const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// Each takes a thread. The limit is for one route, so that a service whose backlog is full holds up no other.
const MAX_DIALS: usize = 4;
const TURN_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_HEAD: usize = 256 * 1024;

/// A connection whose other end was proven to be one generation of the service. That can't change while it is open.
pub(super) struct Link {
    pub sender: SendRequest<Upload>,
    pub sending_half: SendingHalf,
    pub marker: HeaderValue,
    pub address: std::net::SocketAddr,
}

pub(super) struct Upstream {
    pub route: Route,
    routes: Routes,
    /// The idle connections, oldest first, each with the time that it was last used.
    idle: Mutex<Vec<(Link, Instant)>>,
    proof: Mutex<Option<Proof>>,
    count: Mutex<Count>,
    dials: Arc<Semaphore>,
}

struct Count {
    sent: u64,
    written: u64,
    file: Option<CountFile>,
}

impl Upstream {
    pub fn new(routes: Routes, route: Route) -> Self {
        let sent = routes.request_count(&route);
        let count = Mutex::new(Count { sent, written: sent, file: None });
        let dials = Arc::new(Semaphore::new(MAX_DIALS));
        Self { route, routes, idle: Mutex::default(), proof: Mutex::default(), count, dials }
    }

    pub fn take_idle(&self) -> Option<Link> {
        let mut idle = locked(&self.idle);
        let newest = idle.iter().rposition(|(link, _)| link.sender.is_ready())?;
        Some(idle.remove(newest).0)
    }

    pub fn give_back(&self, link: Link) {
        if !link.sender.is_closed() && link.sending_half.is_open() {
            locked(&self.idle).push((link, Instant::now()));
        }
    }

    /// Closes the connections that have been idle too long, and returns whether none is left.
    pub fn close_idle(&self) -> bool {
        let mut idle = locked(&self.idle);
        idle.retain(|(link, since)| since.elapsed() < KEEP_IDLE && !link.sender.is_closed());
        idle.is_empty()
    }

    pub async fn connect(self: &Arc<Self>) -> Result<Link, ConnectError> {
        let mut first_refusal = None;
        loop {
            let turn = tokio::time::timeout(TURN_TIMEOUT, self.dials.clone().acquire_owned()).await;
            let turn = turn.map_err(|_| unproven("it accepts connections too slowly"))?.map_err(unproven)?;
            let this = self.clone();
            let dialled = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                let earlier = locked(&this.proof).clone();
                this.routes.connect(&this.route, earlier)
            });
            let error = match dialled.await.map_err(unproven)? {
                Ok((stream, proof)) => return self.handshake(stream, proof).await,
                Err(error) => error,
            };
            let began = *first_refusal.get_or_insert_with(Instant::now);
            let timeout = match error {
                ConnectError::Ended(_) => Duration::ZERO,
                ConnectError::Taken(..) | ConnectError::Unproven(_) => CONFIRM_REFUSAL_TIMEOUT,
                ConnectError::NotListening => RESTART_TIMEOUT,
            };
            if began.elapsed() >= timeout {
                return Err(error);
            }
            // The pauses grow with the wait, and so add at most a twentieth to it.
            tokio::time::sleep((began.elapsed() / 20).clamp(MIN_RETRY_INTERVAL, CONFIRM_REFUSAL_TIMEOUT)).await;
        }
    }

    async fn handshake(&self, stream: std::net::TcpStream, proof: Proof) -> Result<Link, ConnectError> {
        let (marker, address) = (HeaderValue::from_str(&proof.marker).map_err(unproven)?, proof.address);
        *locked(&self.proof) = Some(proof);
        stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true)).map_err(unproven)?;
        let (stream, sending_half) = SharedSocket::new(tokio::net::TcpStream::from_std(stream).map_err(unproven)?);
        let stream = TokioIo::new(stream);
        // `send` is cheaper than `writev`, by more than the copy into one buffer costs.
        let handshake = http1::Builder::new().writev(false).max_buf_size(MAX_RESPONSE_HEAD).handshake(stream);
        let (sender, connection) = handshake.await.map_err(unproven)?;
        tokio::spawn(connection.with_upgrades());
        Ok(Link { sender, sending_half, marker, address })
    }

    /// Counts a request that is about to be sent, and returns its number.
    pub fn count_request(&self) -> u64 {
        let mut count = locked(&self.count);
        count.sent += 1;
        count.sent
    }

    /// Makes sure that a request is counted on disk before its client has an answer. One write
    /// covers every request that is under way.
    pub fn write_count(&self, request: u64) {
        let mut count = locked(&self.count);
        if count.written >= request {
            return;
        }
        if count.file.is_none() {
            count.file = self.routes.open_count(&self.route).log_failure();
        }
        // A count that can't be written leaves a run unknown. It is no reason to refuse a request.
        if count.file.as_ref().is_some_and(|file| file.write(count.sent).log_failure().is_some()) {
            count.written = count.sent;
        }
    }
}

fn unproven(cause: impl std::fmt::Display) -> ConnectError {
    ConnectError::Unproven(cause.to_string())
}
