//! The `http:` test of readiness and of health.

use std::net::SocketAddr;
use std::time::Duration;

use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderMap, HeaderValue, StatusCode};

use super::http::Request;

/// The status of a GET. `None` if there is no answer in time.
pub(super) fn status_of(address: SocketAddr, path: &str, timeout: Duration) -> Option<StatusCode> {
    // Some servers answer only a request that has these, as curl's does.
    let mut headers = HeaderMap::new();
    headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
    headers.insert(USER_AGENT, HeaderValue::from_static("tenure"));
    let request = Request {
        addresses: &[address],
        host: &address.to_string(),
        path,
        headers,
        connect_timeout: Duration::from_secs(2),
        timeout,
    };
    request.get().ok().map(|head| head.status)
}

/// Whether it is from 200 to 399.
pub(super) fn is_passing(status: StatusCode) -> bool {
    status.is_success() || status.is_redirection()
}
