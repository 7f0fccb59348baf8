//! A client's connection, and the limits that keep one from holding the proxy's memory.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tenure_sys::log::LogFailure;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::interim::Interim;
use super::shared_socket::SendingHalf;
use super::{Proxy, forward, headers, locked};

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
    /// For how long nothing has been written to a client that has closed its sending half.
    half_closed: Option<u32>,
}

/// What a connection's socket and its current request both work on.
struct State {
    timers: Timers,
    interim: Interim,
    /// The connection to the service that has the current request.
    service: SendingHalf,
    /// It is time to look whether the client has closed. A look for each request would cost too much.
    is_look_due: bool,
}

impl State {
    /// A client that has left looks like one that has only closed its sending half, and still waits for its answer. So
    /// the service gets the same close, and decides as it would without the proxy. That comes after a quiet second, by
    /// when the request has been passed on.
    fn pass_on_half_close(&self) {
        if self.timers.is_close_due() {
            self.service.close();
        }
    }
}

impl Timers {
    /// Whether the client has closed its sending half, and a quiet second has passed.
    fn is_close_due(&self) -> bool {
        self.half_closed.is_some_and(|seconds| seconds > 0)
    }

    fn note_write(&mut self, is_blocked: bool) {
        self.blocked = if is_blocked { Some(self.blocked.unwrap_or(0)) } else { None };
    }

    /// Counts a second, and says whether the client has had too many.
    fn is_overdue(&mut self) -> bool {
        let (seconds, timeout) = match (&mut self.blocked, &mut self.phase) {
            (Some(seconds), _) => (seconds, READER_TIMEOUT),
            (None, Phase::Head(seconds)) => (seconds, HEAD_TIMEOUT),
            (None, Phase::Idle(seconds)) => (seconds, IDLE_TIMEOUT),
            (None, Phase::Answer) => match &mut self.half_closed {
                Some(seconds) => (seconds, READER_TIMEOUT),
                None => return false,
            },
        };
        *seconds += 1;
        *seconds >= timeout
    }
}

/// Lasts from a request's head to the end of its response.
pub(super) struct ActiveRequest(Arc<Mutex<State>>);

impl ActiveRequest {
    fn begin(state: &Arc<Mutex<State>>) -> Self {
        locked(state).timers.phase = Phase::Answer;
        Self(state.clone())
    }

    pub fn goes_to(&self, service: &SendingHalf) {
        locked(&self.0).service = service.clone();
    }

    /// Whether the service may have been sent the client's close.
    pub fn has_client_closed(&self) -> bool {
        locked(&self.0).timers.is_close_due()
    }

    /// Has the interim responses to `request` sent to the client.
    pub fn pass_on_interim<B>(&self, request: &mut Request<B>) {
        let state = self.0.clone();
        hyper::ext::on_informational(request, move |response| {
            // hyper has already answered `Expect: 100-continue`.
            if ![StatusCode::CONTINUE, StatusCode::SWITCHING_PROTOCOLS].contains(&response.status()) {
                locked(&state).interim.add(response.status(), &headers::of_interim(response.headers()));
            }
        });
    }

    /// The final response must not overtake them.
    pub async fn interim_sent(&self) {
        poll_fn(|_| if locked(&self.0).interim.is_empty() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        let mut state = locked(&self.0);
        (state.timers.phase, state.service) = (Phase::Idle(0), SendingHalf::default());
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
    let timers = Timers { phase: Phase::Head(0), blocked: None, silent: true, half_closed: None };
    let state = Arc::new(Mutex::new(State {
        timers,
        interim: Interim::default(),
        service: SendingHalf::default(),
        is_look_due: false,
    }));
    let service = hyper::service::service_fn(|request| {
        let (proxy, active) = (proxy.clone(), ActiveRequest::begin(&state));
        async move { Ok::<_, Infallible>(forward::answer(proxy, request, active).await) }
    });
    let socket = TokioIo::new(Socket { stream, state: state.clone(), _permit: permit });
    let mut connection =
        http1::Builder::new().max_buf_size(MAX_HEAD).half_close(true).serve_connection(socket, service).with_upgrades();
    while tokio::time::timeout(Duration::from_secs(1), &mut connection).await.is_err() {
        let mut state = locked(&state);
        state.is_look_due = true;
        state.pass_on_half_close();
        if state.timers.is_overdue() {
            return;
        }
    }
}

/// A client's socket, which updates the timers as it is used. After an upgrade it passes to the tunnel, with its
/// permit.
struct Socket {
    stream: TcpStream,
    state: Arc<Mutex<State>>,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Socket {
    fn drop(&mut self) {
        let timers = &locked(&self.state).timers;
        if timers.phase == Phase::Head(HEAD_TIMEOUT) && !timers.silent {
            self.stream.try_write(TOO_SLOW).log_failure();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if read.is_ready() {
            let timers = &mut locked(&self.state).timers;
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
        let timers = &mut locked(&self.state).timers;
        timers.note_write(written.is_pending());
        timers.half_closed = timers.half_closed.and(Some(0));
        written
    }

    /// hyper calls this whenever its task runs and it has nothing left to write.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, state, .. } = self.get_mut();
        let State { timers, interim, is_look_due, .. } = &mut *locked(state);
        // hyper does not read while it waits for an answer, and so would not see the end.
        if std::mem::take(is_look_due)
            && timers.phase == Phase::Answer
            && timers.half_closed.is_none()
            && let Poll::Ready(peeked) = stream.poll_peek(cx, &mut ReadBuf::new(&mut [0]))
            && peeked? == 0
        {
            timers.half_closed = Some(0);
        }
        let sent = interim.poll_send(stream, cx);
        timers.note_write(sent.is_pending());
        sent
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_allowed(phase: Phase, blocked: Option<u32>) -> Option<u32> {
        let mut timers = Timers { phase, blocked, silent: false, half_closed: None };
        (1..10_000).find(|_| timers.is_overdue())
    }

    #[test]
    fn only_the_service_may_take_for_ever() {
        assert_eq!(seconds_allowed(Phase::Head(0), None), Some(5));
        assert_eq!(seconds_allowed(Phase::Idle(0), None), Some(75));
        assert_eq!(seconds_allowed(Phase::Answer, Some(0)), Some(60));
        assert_eq!(seconds_allowed(Phase::Answer, None), None);
        let mut left = Timers { phase: Phase::Answer, blocked: None, silent: false, half_closed: Some(0) };
        assert_eq!((1..10_000).find(|_| left.is_overdue()), Some(60));
    }
}
