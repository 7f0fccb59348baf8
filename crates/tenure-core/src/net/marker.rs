//! Asking a server for its marker.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue};

use super::http::Request;

/// It is long because a dev server compiles a page on its first request.
const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq)]
pub(crate) struct Answer {
    pub status: u16,
    pub markers: Vec<String>,
}

/// Sends one GET. A redirect is not followed.
pub(crate) fn ask(address: SocketAddr, host: &str, path: &str) -> io::Result<Answer> {
    let headers = HeaderMap::from_iter([(CACHE_CONTROL, HeaderValue::from_static("no-cache"))]);
    let request = Request { addresses: &[address], host, path, headers, connect_timeout: TIMEOUT, timeout: TIMEOUT };
    let head = request.get()?;
    let mut markers = Vec::new();
    for value in head.headers.get_all("tenure-marker") {
        markers.push(String::from_utf8_lossy(value.as_bytes()).into_owned());
    }
    Ok(Answer { status: head.status.as_u16(), markers })
}
