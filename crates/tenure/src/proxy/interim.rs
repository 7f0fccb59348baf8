//! Interim responses on their way to a client, such as 103 Early Hints. hyper reads them, but its server sends none.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use hyper::{HeaderMap, StatusCode};
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;

/// While a client leaves this much unread, further ones are dropped.
const MAX_QUEUED: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct Interim {
    queued: Vec<u8>,
    /// The task of the client's connection.
    task: Option<Waker>,
}

impl Interim {
    pub fn add(&mut self, status: StatusCode, headers: &HeaderMap) {
        if self.queued.len() > MAX_QUEUED {
            return;
        }
        let reason = status.canonical_reason().unwrap_or_default();
        self.queued.extend(format!("HTTP/1.1 {} {reason}\r\n", status.as_str()).bytes());
        for (name, value) in headers {
            self.queued.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        self.queued.extend(b"\r\n");
        if let Some(task) = &self.task {
            task.wake_by_ref();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queued.is_empty()
    }

    /// It must be called only when hyper has nothing left to write.
    pub fn poll_send(&mut self, stream: &mut TcpStream, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.task.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        while !self.queued.is_empty() {
            let written = ready!(Pin::new(&mut *stream).poll_write(cx, &self.queued))?;
            self.queued.drain(..written);
            // The final response may be waiting for this, in the same task.
            cx.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }
}
