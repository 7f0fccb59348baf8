//! A client's connection, and the limits that keep one from holding the proxy's memory.

use std::convert::Infallible;
use std::io::{self, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tenure_sys::log::LogFailure;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Proxy, forward, locked};

/// The largest request head. It is also the most of a body that is held at once.
const MAX_HEAD: usize = 64 * 1024;
// These timeouts are in seconds. Each connection has one timer that counts them, so a request needs no timer of its
// own.
const HEAD_TIMEOUT: u32 = 5;
const IDLE_TIMEOUT: u32 = 75;
const READER_TIMEOUT: u32 = 60;

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
const TOO_MANY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n";

/// What a connection is waiting for, and for how many seconds it has.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    /// The time counts from the head's first byte, so that a client gains nothing by sending slowly.
    Head(u32),
    /// The service may take as long as it likes: it could be at a breakpoint.
    Answer,
    Idle(u32),
}

struct Timers {
    phase: Phase,
    /// For how long the client has not taken what was written to it.
    blocked: Option<u32>,
    /// Nothing has come at all, as on a connection that a browser opens in advance.
    silent: bool,
}

impl Timers {
    /// Counts a second, and says whether the client has had too many.
    fn is_overdue(&mut self) -> bool {
        let (seconds, timeout) = match (&mut self.blocked, &mut self.phase) {
            (Some(seconds), _) => (seconds, READER_TIMEOUT),
            (None, Phase::Head(seconds)) => (seconds, HEAD_TIMEOUT),
            (None, Phase::Idle(seconds)) => (seconds, IDLE_TIMEOUT),
            (None, Phase::Answer) => return false,
        };
        *seconds += 1;
        *seconds >= timeout
    }
}

/// Lasts from a request's head to the end of its response.
pub(super) struct ActiveRequest(Arc<Mutex<Timers>>);

impl ActiveRequest {
    fn begin(timers: &Arc<Mutex<Timers>>) -> Self {
        locked(timers).phase = Phase::Answer;
        Self(timers.clone())
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        locked(&self.0).phase = Phase::Idle(0);
    }
}

pub(super) async fn accept(proxy: Arc<Proxy>, listener: TcpListener, permits: Arc<Semaphore>) {
    loop {
        match (listener.accept().await, permits.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(permit)) => drop(tokio::spawn(serve_connection(proxy.clone(), stream, permit))),
            (Ok((stream, _)), Err(_)) => {
                stream.into_std().and_then(|mut stream| stream.write(TOO_MANY)).log_failure();
            }
            // The process is out of descriptors or memory, which other connections will give back.
            (Err(_), _) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

async fn serve_connection(proxy: Arc<Proxy>, stream: TcpStream, permit: OwnedSemaphorePermit) {
    stream.set_nodelay(true).log_failure();
    let timers = Arc::new(Mutex::new(Timers { phase: Phase::Head(0), blocked: None, silent: true }));
    let service = hyper::service::service_fn(|request| {
        let (proxy, active) = (proxy.clone(), ActiveRequest::begin(&timers));
        async move { Ok::<_, Infallible>(forward::answer(proxy, request, active).await) }
    });
    let socket = TokioIo::new(Socket { stream, timers: timers.clone(), _permit: permit });
    let mut connection = http1::Builder::new().max_buf_size(MAX_HEAD).serve_connection(socket, service).with_upgrades();
    while tokio::time::timeout(Duration::from_secs(1), &mut connection).await.is_err() {
        if locked(&timers).is_overdue() {
            return;
        }
    }
}

/// A client's socket, which updates the timers as it is used. After an upgrade it passes to the tunnel, with its
/// permit.
struct Socket {
    stream: TcpStream,
    timers: Arc<Mutex<Timers>>,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Socket {
    fn drop(&mut self) {
        let timers = locked(&self.timers);
        if timers.phase == Phase::Head(HEAD_TIMEOUT) && !timers.silent {
            self.stream.try_write(TOO_SLOW).log_failure();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if read.is_ready() {
            let mut timers = locked(&self.timers);
            if std::mem::take(&mut timers.silent) || matches!(timers.phase, Phase::Idle(_)) {
                timers.phase = Phase::Head(0);
            }
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        let mut timers = locked(&self.timers);
        timers.blocked = if written.is_pending() { Some(timers.blocked.unwrap_or(0)) } else { None };
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_allowed(phase: Phase, blocked: Option<u32>) -> Option<u32> {
        let mut timers = Timers { phase, blocked, silent: false };
        (1..10_000).find(|_| timers.is_overdue())
    }

    #[test]
    fn only_the_service_may_take_for_ever() {
        assert_eq!(seconds_allowed(Phase::Head(0), None), Some(5));
        assert_eq!(seconds_allowed(Phase::Idle(0), None), Some(75));
        assert_eq!(seconds_allowed(Phase::Answer, Some(0)), Some(60));
        assert_eq!(seconds_allowed(Phase::Answer, None), None);
    }
}
