//! A connection to a service. hyper owns it, but the proxy must be able to end its sending half.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::locked;

pub(super) struct SharedSocket(Arc<Mutex<State>>);

/// It does not keep the connection open.
#[derive(Clone, Default)]
pub(super) struct SendingHalf(Weak<Mutex<State>>);

struct State {
    stream: TcpStream,
    /// The service has not taken all that was written to it.
    is_blocked: bool,
    is_closed: bool,
}

impl SharedSocket {
    pub fn new(stream: TcpStream) -> (Self, SendingHalf) {
        let state = Arc::new(Mutex::new(State { stream, is_blocked: false, is_closed: false }));
        let half = SendingHalf(Arc::downgrade(&state));
        (Self(state), half)
    }
}

impl SendingHalf {
    /// It does nothing while a part of the request is still to be sent.
    pub fn close(&self) {
        let Some(state) = self.0.upgrade() else { return };
        let mut state = locked(&state);
        if !state.is_blocked && !state.is_closed {
            // A socket's shutdown never waits. If it fails, the connection is over anyway.
            let _ = Pin::new(&mut state.stream).poll_shutdown(&mut Context::from_waker(Waker::noop()));
            state.is_closed = true;
        }
    }

    pub fn is_open(&self) -> bool {
        self.0.upgrade().is_some_and(|state| !locked(&state).is_closed)
    }
}

impl AsyncRead for SharedSocket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut locked(&self.0).stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for SharedSocket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut state = locked(&self.0);
        let written = Pin::new(&mut state.stream).poll_write(cx, bytes);
        state.is_blocked = written.is_pending();
        written
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut locked(&self.0).stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut locked(&self.0).stream).poll_shutdown(cx)
    }
}
