//! What the proxy changes in a message's head.

use std::net::SocketAddr;

use hyper::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_LOCATION, EXPECT, HOST, HeaderMap, HeaderName, HeaderValue, LOCATION,
    TRANSFER_ENCODING, UPGRADE,
};
use hyper::{Request, StatusCode};

static MARKER: HeaderName = HeaderName::from_static("tenure-marker");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The one host that a request is for. A target in absolute form overrides the header.
pub(super) fn host<B>(request: &Request<B>) -> Option<HeaderValue> {
    let mut hosts = request.headers().get_all(HOST).iter();
    let only = hosts.next()?;
    if hosts.next().is_some() {
        return None;
    }
    request.uri().authority().map_or_else(|| Some(only.clone()), |target| target.as_str().parse().ok())
}

/// Returns whether the client asks for an upgrade. The service sees the host that the client used,
/// so that its links and its checks of `Origin` hold.
pub(super) fn prepare_request(headers: &mut HeaderMap, host: &HeaderValue) -> bool {
    let protocol = drop_hop_headers(headers);
    // hyper has already answered `Expect: 100-continue`.
    headers.remove(EXPECT);
    headers.insert(HOST, host.clone());
    headers.insert(&FORWARDED_HOST, host.clone());
    headers.insert(&FORWARDED_PROTO, HeaderValue::from_static("http"));
    let Some(protocol) = protocol else { return false };
    ask_for_upgrade(headers, protocol);
    true
}

pub(super) fn prepare_response(headers: &mut HeaderMap, status: StatusCode, marker: &HeaderValue) {
    if let Some(protocol) = drop_hop_headers(headers)
        && status == StatusCode::SWITCHING_PROTOCOLS
    {
        ask_for_upgrade(headers, protocol);
    }
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    headers.insert(&MARKER, marker.clone());
}

/// An interim response has no body. It gets no marker, and must not bring one.
pub(super) fn of_interim(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    drop_hop_headers(&mut headers);
    for name in [&CONTENT_LENGTH, &TRANSFER_ENCODING, &MARKER] {
        headers.remove(name);
    }
    headers
}

fn ask_for_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, protocol);
}

/// Removes what concerns only one connection, and returns the protocol of an upgrade.
/// `Transfer-Encoding` stays, since hyper frames the next hop by it.
fn drop_hop_headers(headers: &mut HeaderMap) -> Option<HeaderValue> {
    let is_listed = |name: &str| {
        let lists = headers.get_all(CONNECTION).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
        lists.into_iter().any(|token| token.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
    };
    let protocol = match headers.get(UPGRADE) {
        Some(protocol) if is_listed("upgrade") => Some(protocol.clone()),
        _ => None,
    };
    let has_options = headers.get_all(CONNECTION).iter().any(|list| list != "keep-alive");
    let is_hop = |name: &&HeaderName| match name.as_str() {
        "connection" | "keep-alive" | "proxy-connection" | "proxy-authorization" | "upgrade" => true,
        "content-length" | "transfer-encoding" => false,
        other => has_options && is_listed(other),
    };
    for name in headers.keys().filter(is_hop).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
    protocol
}

/// A location at the service's own port would take the client off its pinned origin.
pub(super) fn keep_locations_here(headers: &mut HeaderMap, service: SocketAddr, host: &HeaderValue) {
    for name in [LOCATION, CONTENT_LOCATION] {
        if let Some(location) = headers.get(&name).and_then(|location| at_host(location, service, host)) {
            headers.insert(name, location);
        }
    }
}

/// `None` if the location is not at the service's own port.
fn at_host(location: &HeaderValue, service: SocketAddr, host: &HeaderValue) -> Option<HeaderValue> {
    let target = location.to_str().ok()?.strip_prefix("http://")?;
    let (authority, rest) = target.split_at(target.find(['/', '?', '#']).unwrap_or(target.len()));
    let name = authority.strip_suffix(&format!(":{}", service.port()))?;
    let is_own = ["localhost", "127.0.0.1", "[::1]", "0.0.0.0"].contains(&name) || authority == service.to_string();
    if !is_own {
        return None;
    }
    format!("http://{}{rest}", host.to_str().ok()?).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect()
    }

    #[test]
    fn a_client_cannot_list_away_the_framing_or_the_host() {
        let mut headers = map(&[
            ("connection", "close, X-Private, host, content-length"),
            ("x-private", "1"),
            ("content-length", "3"),
            ("upgrade", "websocket"),
            ("x-forwarded-host", "forged"),
        ]);
        assert!(!prepare_request(&mut headers, &HeaderValue::from_static("a")));
        let expected =
            [("content-length", "3"), ("host", "a"), ("x-forwarded-host", "a"), ("x-forwarded-proto", "http")];
        assert_eq!(headers, map(&expected));
    }

    #[test]
    fn only_a_redirect_to_the_service_itself_is_rewritten() {
        let after = |location: &str| {
            let mut headers = map(&[("location", location)]);
            keep_locations_here(&mut headers, "127.0.0.1:3000".parse().unwrap(), &HeaderValue::from_static("a:81"));
            headers[LOCATION].to_str().unwrap().to_owned()
        };
        assert_eq!(after("http://localhost:3000/in?x#y"), "http://a:81/in?x#y");
        assert_eq!(after("http://127.0.0.1:3000"), "http://a:81");
        for other in ["/in", "http://localhost:30001/", "http://example.test:3000/", "https://localhost:3000/"] {
            assert_eq!(after(other), other);
        }
    }
}
