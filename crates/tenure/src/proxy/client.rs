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
use super::timers::{Phase, Timers};
use super::{Proxy, forward, headers, locked};

/// The largest request head. It is also the most of a body that is held at once.
const MAX_HEAD: usize = 64 * 1024;

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
const TOO_MANY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\ncontent-length: 0\r\n\r\n";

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
    let state = Arc::new(Mutex::new(State {
        timers: Timers::new(),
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
        if locked(&self.state).timers.is_head_too_slow() {
            self.stream.try_write(TOO_SLOW).log_failure();
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if read.is_ready() {
            locked(&self.state).timers.note_read();
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        let timers = &mut locked(&self.state).timers;
        timers.note_write(written.is_pending());
        if let Some(quiet_seconds) = &mut timers.half_closed {
            *quiet_seconds = 0;
        }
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
