//! The fuzz target for the headers that pass through the proxy.

use hyper::header::{HOST, HeaderName, HeaderValue, LOCATION};
use hyper::{HeaderMap, Request, Response, StatusCode};
use tenure_sys::testing::Target;

use super::headers;

pub(crate) const HEADERS: Target = Target {
    name: "http",
    seeds: &[
        "GET / HTTP/1.1\r\nHost: a.localhost\r\nConnection: Upgrade, x-a\r\nUpgrade: websocket\r\nX-A: 1\r\n\r\n",
        "HTTP/1.1 302 Found\r\nLocation: http://localhost:3000/a?b\r\nTenure-Marker: a\r\nTransfer-Encoding: chunked\r\n\r\n",
        "HTTP/1.1 101 Switching\r\nConnection: upgrade,host,tenure-marker\r\nUpgrade: a\r\nContent-Length: 0\r\n\r\n",
    ],
    check: |input, _| {
        let response = response_in(input);
        as_a_request(response.headers().clone());
        as_a_response(response.headers().clone(), response.status());
        assert!(!headers::of_interim(response.headers()).contains_key("tenure-marker"));
    },
};

fn as_a_request(given: HeaderMap) {
    let mut request = Request::new(());
    *request.headers_mut() = given;
    let Some(host) = headers::host(&request) else { return };
    let is_upgrade = headers::prepare_request(request.headers_mut(), &host);
    assert!(request.headers().get_all(HOST).iter().eq([&host]), "the service would see another host");
    assert_eq!(request.headers().contains_key("upgrade"), is_upgrade);
    assert!(!request.headers().contains_key("proxy-authorization"));
}

fn as_a_response(mut given: HeaderMap, status: StatusCode) {
    let (marker, host) = (HeaderValue::from_static("own"), HeaderValue::from_static("a.localhost"));
    headers::prepare_response(&mut given, status, &marker);
    assert!(given.get_all("tenure-marker").iter().eq([&marker]), "a service could forge a marker");
    assert!(!(given.contains_key("transfer-encoding") && given.contains_key("content-length")));

    let before = given.get(LOCATION).cloned();
    headers::keep_locations_here(&mut given, ([127, 0, 0, 1], 3000).into(), &host);
    if given.get(LOCATION) != before.as_ref() {
        let rest = given[LOCATION].to_str().unwrap().strip_prefix("http://a.localhost").unwrap();
        assert!(rest.is_empty() || rest.starts_with(['/', '?', '#']), "it would lead to another host");
    }
}

/// Makes a response of any input, and leaves out the headers that an HTTP library would refuse.
pub(crate) fn response_in(input: &[u8]) -> Response<Vec<u8>> {
    let text = String::from_utf8_lossy(input);
    let (head, body) = text.split_once("\r\n\r\n").unwrap_or((&text, ""));
    let mut response = Response::new(body.into());
    *response.status_mut() = head.split(' ').nth(1).and_then(|status| status.parse().ok()).unwrap_or_default();
    for (name, value) in head.lines().filter_map(|line| line.split_once(':')) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value.trim())) {
            response.headers_mut().append(name, value);
        }
    }
    response
}

#[test]
fn the_seeds_pass() {
    HEADERS.check_seeds();
}
