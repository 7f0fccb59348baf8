//! What passes through the proxy, and what it refuses.

use std::io::Write;
use std::net::Shutdown;

use super::{Proxy, forger, log_of, serve};
use crate::support::http::{Client, get, port_of};
use crate::support::{Suite, World, eventually, json, tests};

pub fn register(suite: &mut Suite) {
    suite.add(tests![
        a_websocket_lasts_as_long_as_its_generation,
        events_come_as_they_are_sent,
        a_large_body_is_streamed_both_ways,
        connections_are_kept_alive,
        a_request_that_meets_a_close_is_repeated_only_if_that_is_safe,
        the_service_sees_the_clients_host,
        a_client_that_half_closes_gets_its_answer,
        the_service_learns_that_a_client_has_left,
        a_request_that_the_service_gives_up_for_that_is_not_repeated,
        early_hints_come_before_the_answer,
        a_created_resource_is_at_the_clients_host,
        a_request_cannot_choose_where_it_goes,
        a_malformed_or_oversized_request_is_refused,
        a_stalled_request_is_refused,
        clients_past_the_limit_are_refused_and_then_served,
    ]);
}

fn pinned(world: &World) -> (Proxy<'_>, String) {
    let proxy = Proxy(world);
    serve(world, "a", "");
    let url = proxy.url("pinned", "a");
    (proxy, url)
}

fn a_websocket_lasts_as_long_as_its_generation(world: &World) {
    let (_proxy, url) = pinned(world);
    let upgrade = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n";
    let mut client = Client::open(&url);
    client.request("GET /socket", upgrade);
    let head = client.head();
    assert_eq!(
        (head.second_word(), head.header("upgrade"), head.header("seen-key")),
        ("101", Some("websocket"), Some("a2V5"))
    );
    assert!(head.header("tenure-marker").is_some());
    for frame in [&b"\x81\x82\x01\x02\x03\x04ik"[..], b"\x89\x80\r\n\r\n"] {
        client.send(frame);
        assert_eq!(client.bytes(frame.len()), frame);
    }
    world.run("tenure restart web --session a").exits(0);
    client.assert_closed();
    let mut again = Client::open(&url);
    again.request("GET /socket", upgrade);
    again.response().has(410, "generation 2");
}

fn events_come_as_they_are_sent(world: &World) {
    let (_proxy, url) = pinned(world);
    let mut client = Client::open(&url);
    client.request("GET /events", "");
    client.expect("data: one\n\n");
    get(&url, "/release").has(200, "a-1");
    client.expect("data: two\n\n\r\n0\r\n\r\n");
    client.get("/").has(200, "a-1");
}

/// Each piece must come back before the next is sent, so a proxy that buffered either way would hang.
fn a_large_body_is_streamed_both_ways(world: &World) {
    let (_proxy, url) = pinned(world);
    let (pieces, mut piece) = (2048_u32, (0..32 * 1024).map(|at| (at % 251) as u8).collect::<Vec<_>>());
    let mut client = Client::open(&url);
    client.request("POST /echo", &format!("Content-Length: {}\r\n", pieces as usize * piece.len()));
    assert_eq!(client.head().length(), 64 << 20);
    for number in 0..pieces {
        piece[..4].copy_from_slice(&number.to_be_bytes());
        client.send(&piece);
        assert!(client.bytes(piece.len()) == piece, "piece {number} differs");
    }
    client.get("/").has(200, "a-1");
}

fn connections_are_kept_alive(world: &World) {
    let (_proxy, url) = pinned(world);
    let mut client = Client::open(&url);
    eventually("a connection to the service is used again", || client.get("/peer").body == client.get("/peer").body);
    client.request("GET /head", "");
    client.request("GET /", "Connection: close\r\n");
    client.response().has(200, "GET /head");
    client.response().has(200, "a-1");
    client.assert_closed();
}

fn a_request_that_meets_a_close_is_repeated_only_if_that_is_safe(world: &World) {
    let (_proxy, url) = pinned(world);
    let mut client = Client::open(&url);
    client.get("/last").has(200, "a-1");
    client.get("/").has(200, "a-1");
    eventually("a POST meets the close and is not sent again", || {
        client.get("/last");
        client.request("POST /", "Content-Length: 0\r\n");
        client.response().head.second_word() == "502"
    });
}

fn the_service_sees_the_clients_host(world: &World) {
    let (_proxy, url) = pinned(world);
    let mut client = Client::open(&url);
    client.request("GET /head", "Cookie: a=1\r\nConnection: x-hop\r\nX-Hop: 1\r\nX-Forwarded-Host: forged\r\n");
    let seen = client.response();
    seen.has(200, &format!("\nhost: {}\r", client.host)).has(200, "cookie: a=1");
    assert!(!seen.body.contains("x-hop") && !seen.body.contains("forged"), "{seen:?}");
    assert_eq!(client.get("/redirect").head.header("location"), Some(&*format!("{url}/in")));
}

fn a_client_that_half_closes_gets_its_answer(world: &World) {
    let (_proxy, url) = pinned(world);
    for (path, expected) in [("/echo", "body"), ("/drain", "a-1"), ("/", "a-1")] {
        let mut client = Client::open(&url);
        client.request(&format!("POST {path}"), "Content-Length: 4\r\n");
        client.send("body");
        client.stream.get_ref().shutdown(Shutdown::Write).unwrap();
        client.response().has(200, expected);
        client.assert_closed();
    }
}

fn the_service_learns_that_a_client_has_left(world: &World) {
    let (_proxy, url) = pinned(world);
    let mut client = Client::open(&url);
    client.request("GET /drain", "");
    eventually("the request has come", || log_of(world, "a-1").contains("/drain"));
    drop(client);
    eventually("the service sees the end", || log_of(world, "a-1").contains("drained"));
}

fn a_request_that_the_service_gives_up_for_that_is_not_repeated(world: &World) {
    let (_proxy, url) = pinned(world);
    let mut client = Client::open(&url);
    eventually("a connection to the service is used again", || client.get("/peer").body == client.get("/peer").body);
    client.request("DELETE /abandon", "");
    client.stream.get_ref().shutdown(Shutdown::Write).unwrap();
    client.response().has(502, "");
    assert_eq!(log_of(world, "a-1").matches("/abandon").count(), 1);
}

fn early_hints_come_before_the_answer(world: &World) {
    let (_proxy, url) = pinned(world);
    let mut client = Client::open(&url);
    client.request("GET /hints", "");
    let first = client.head();
    assert_eq!(
        (first.second_word(), first.header("link"), first.header("tenure-marker")),
        ("103", Some("</a.css>; rel=preload"), None)
    );
    get(&url, "/release");
    assert_eq!(client.head().header("link"), Some("</b.js>"));
    client.response().has(200, "a-1");
    client.get("/").has(200, "a-1");

    client.send(format!("GET /hints HTTP/1.0\r\nHost: {}\r\n\r\n", client.host));
    get(&url, "/release");
    client.response().has(200, "a-1");
}

fn a_created_resource_is_at_the_clients_host(world: &World) {
    let (_proxy, url) = pinned(world);
    let head = get(&url, "/created").head;
    assert_eq!(["location", "content-location"].map(|name| head.header(name)), [Some(&*format!("{url}/new")); 2]);
}

fn a_request_cannot_choose_where_it_goes(world: &World) {
    let (_proxy, url) = pinned(world);
    let other = serve(world, "b", "");
    world.run("tenure stop web --session b").exits(0);
    let _bystander = forger(world, &other, &json!("x"));
    let (address, own, port) = (other.trim_start_matches("http://"), url.trim_start_matches("http://"), port_of(&url));
    for (start, host, status) in [
        ("GET /".into(), address.into(), 421),
        ("GET /".into(), format!("rebound.test:{port}"), 421),
        ("GET /".into(), format!("x.{own}"), 421),
        ("GET /".into(), own.replace(&format!(":{port}"), &format!(":{}", port_of(&other))), 421),
        ("GET /".into(), format!("../format.localhost:{port}"), 421),
        ("GET /".into(), format!("other.localhost:{port}"), 404),
        (format!("GET {other}/"), own.into(), 421),
        (format!("CONNECT {address}"), own.into(), 421),
        (format!("CONNECT {own}"), own.into(), 421),
    ] {
        let mut client = Client { host, ..Client::open(&url) };
        client.request(&start, "");
        assert!(!client.response().has(status, "").body.contains("Session"), "{start}");
    }
    assert_eq!(log_of(world, "forger") + &log_of(world, "a-1"), "");
    // As a client sends it that was told to use this port as its HTTP proxy.
    let mut client = Client::open(&url);
    client.request(&format!("GET {}/head", url.replace("web", "WEB")), "");
    client.response().has(200, "GET /head ");
}

fn a_malformed_or_oversized_request_is_refused(world: &World) {
    let (_proxy, url) = pinned(world);
    let host = format!("Host: {}\r\n", url.trim_start_matches("http://"));
    for (request, status) in [
        ("\x16\x03\x01\x02\0\x01\r\n\r\n".into(), 400),
        ("GET / HTTP/1.1\r\n\r\n".into(), 400),
        (format!("GET / HTTP/1.1\r\n{host}{host}\r\n"), 400),
        (format!("POST / HTTP/1.1\r\n{host}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"), 400),
        (format!("POST / HTTP/1.1\r\n{host}Transfer-Encoding: gzip\r\n\r\n"), 400),
        (format!("GET / HTTP/1.1\r\n{host}{}\r\n", "A: b\r\n".repeat(101)), 431),
        (format!("GET / HTTP/1.1\r\n{host}A: {}", "b".repeat(1 << 20)), 431),
    ] {
        let mut client = Client::open(&url);
        // The refusal may come before the end.
        let _ = client.stream.get_mut().write_all(request.as_bytes());
        client.response().has(status, "");
    }
    assert_eq!(log_of(world, "a-1"), "");
    get(&url, "/").has(200, "a-1");
}

fn a_stalled_request_is_refused(world: &World) {
    let (_proxy, url) = pinned(world);
    let [mut silent, mut in_head, mut in_second_head, mut in_body, mut listening] =
        [(); 5].map(|()| Client::open(&url));
    listening.request("GET /events", "");
    in_head.send("GET / HT");
    in_body.request("POST /", "Content-Length: 9\r\n");
    in_body.send("half");
    in_second_head.get("/").has(200, "a-1");
    in_second_head.send("GET / HT");
    for client in [&mut in_head, &mut in_second_head, &mut in_body] {
        client.response().has(408, "");
        client.assert_closed();
    }
    silent.assert_closed();
    // A quiet response is no stall.
    get(&url, "/release");
    listening.expect("data: two");
}

fn clients_past_the_limit_are_refused_and_then_served(world: &World) {
    let _proxy = Proxy(world);
    serve(world, "a", "");
    let url = world.sh("ulimit -n 80 && tenure url web --pinned --session a").run().exits(0).stdout.trim().to_owned();
    let seated = [(); 8].map(|()| {
        let mut client = Client::open(&url);
        client.get("/").has(200, "a-1");
        client
    });
    Client::open(&url).response().has(503, "");
    drop(seated);
    eventually("there is room again", || get(&url, "/").head.second_word() == "200");
}
