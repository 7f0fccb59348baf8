//! A client's connection, and the limits that keep one from holding the proxy's memory.

use std::convert::Infallible;
use std::io::{self, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Proxy, forward, locked};

/// Also the most of a body that is held at once.
const MAX_HEAD: usize = 64 * 1024;
// In seconds, which one timer for each connection counts. A request then costs no timer of its own.
const HEAD_TIMEOUT: u32 = 5;
const IDLE_TIMEOUT: u32 = 75;
const READER_TIMEOUT: u32 = 60;

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
const TOO_MANY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n";

/// What a connection is waiting for, and for how many seconds it has.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    /// Counted from its first byte, so that a trickle gains no time.
    Head(u32),
    /// The service may take as long as it likes: it could be at a breakpoint.
    Answer,
    Idle(u32),
}

struct Pace {
    phase: Phase,
    /// For how long the client has not taken what was written to it.
    blocked: Option<u32>,
    /// Nothing has come at all, as on a connection that a browser opens in advance.
    silent: bool,
}

impl Pace {
    /// Counts a second, and says whether the client has had too many.
    fn is_overdue(&mut self) -> bool {
        let (seconds, patience) = match (&mut self.blocked, &mut self.phase) {
            (Some(seconds), _) => (seconds, READER_TIMEOUT),
            (None, Phase::Head(seconds)) => (seconds, HEAD_TIMEOUT),
            (None, Phase::Idle(seconds)) => (seconds, IDLE_TIMEOUT),
            (None, Phase::Answer) => return false,
        };
        *seconds += 1;
        *seconds >= patience
    }
}

/// Lasts from a request's head to the end of its response.
pub(super) struct Turn(Arc<Mutex<Pace>>);

impl Turn {
    fn begin(pace: &Arc<Mutex<Pace>>) -> Self {
        locked(pace).phase = Phase::Answer;
        Self(pace.clone())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        locked(&self.0).phase = Phase::Idle(0);
    }
}

pub(super) async fn accept(proxy: Arc<Proxy>, listener: TcpListener, seats: Arc<Semaphore>) {
    loop {
        match (listener.accept().await, seats.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(seat)) => drop(tokio::spawn(converse(proxy.clone(), stream, seat))),
            (Ok((stream, _)), Err(_)) => drop(stream.into_std().and_then(|mut stream| stream.write(TOO_MANY))),
            // Out of descriptors or memory, which others will give back.
            (Err(_), _) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

async fn converse(proxy: Arc<Proxy>, stream: TcpStream, seat: OwnedSemaphorePermit) {
    let _ = stream.set_nodelay(true);
    let pace = Arc::new(Mutex::new(Pace { phase: Phase::Head(0), blocked: None, silent: true }));
    let service = hyper::service::service_fn(|request| {
        let (proxy, turn) = (proxy.clone(), Turn::begin(&pace));
        async move { Ok::<_, Infallible>(forward::answer(proxy, request, turn).await) }
    });
    let socket = TokioIo::new(Socket { stream, pace: pace.clone(), _seat: seat });
    let mut connection = http1::Builder::new().max_buf_size(MAX_HEAD).serve_connection(socket, service).with_upgrades();
    while tokio::time::timeout(Duration::from_secs(1), &mut connection).await.is_err() {
        if locked(&pace).is_overdue() {
            return;
        }
    }
}

/// Notes the client's pace. After an upgrade it passes to the tunnel, and the seat with it.
struct Socket {
    stream: TcpStream,
    pace: Arc<Mutex<Pace>>,
    _seat: OwnedSemaphorePermit,
}

impl Drop for Socket {
    fn drop(&mut self) {
        let pace = locked(&self.pace);
        if pace.phase == Phase::Head(HEAD_TIMEOUT) && !pace.silent {
            let _ = self.stream.try_write(TOO_SLOW);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if read.is_ready() {
            let mut pace = locked(&self.pace);
            if std::mem::take(&mut pace.silent) || matches!(pace.phase, Phase::Idle(_)) {
                pace.phase = Phase::Head(0);
            }
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        let mut pace = locked(&self.pace);
        pace.blocked = written.is_pending().then(|| pace.blocked.unwrap_or(0));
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
        let mut pace = Pace { phase, blocked, silent: false };
        (1..10_000).find(|_| pace.is_overdue())
    }

    #[test]
    fn only_the_service_may_take_for_ever() {
        assert_eq!(seconds_allowed(Phase::Head(0), None), Some(5));
        assert_eq!(seconds_allowed(Phase::Idle(0), None), Some(75));
        assert_eq!(seconds_allowed(Phase::Answer, Some(0)), Some(60));
        assert_eq!(seconds_allowed(Phase::Answer, None), None);
    }
}
