//! The client against servers on loopback that answer badly.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use super::*;

const LONG: Duration = Duration::from_secs(30);

/// Takes one request without a body. The thread returns the request's head.
fn serve_on(listener: TcpListener, answer: impl FnOnce(TcpStream) + Send + 'static) -> JoinHandle<String> {
    thread::spawn(move || {
        let (mut stream, mut head) = (BufReader::new(listener.accept().unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut head).unwrap() > 0);
        }
        answer(stream.into_inner());
        head
    })
}

/// Sends `start`, and then `repeated` until the client hangs up. Without `repeated` it closes the connection.
fn serve(start: &'static str, repeated: &'static str) -> [SocketAddr; 1] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    serve_on(listener, move |mut stream| {
        stream.write_all(start.as_bytes()).unwrap();
        while !repeated.is_empty() && stream.write_all(repeated.as_bytes()).is_ok() {}
    });
    [address]
}

/// Sends `start`, and then nothing until the client hangs up.
fn serve_and_stall(start: &'static str) -> [SocketAddr; 1] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    serve_on(listener, move |mut stream| {
        stream.write_all(start.as_bytes()).unwrap();
        let _ = stream.read(&mut [0]);
    });
    [address]
}

fn request(addresses: &[SocketAddr]) -> Request<'_> {
    let (host, path) = ("web.localhost:81", "/");
    Request { addresses, host, path, headers: HeaderMap::new(), connect_timeout: LONG, timeout: LONG }
}

#[test]
fn only_the_head_of_the_final_response_counts() {
    let sent = "HTTP/1.1 103 Early\r\nTenure-Marker: a\r\n\r\n\
                HTTP/1.0 404 No\r\ntenure-marker: b\r\n\r\nTenure-Marker: c";
    let head = request(&serve_and_stall(sent)).get().unwrap();
    assert_eq!(head.status, 404);
    assert_eq!(Vec::from_iter(head.headers.get_all("tenure-marker")), ["b"]);
}

#[test]
fn a_status_is_returned_whatever_follows_the_head() {
    for (start, repeated, status) in [
        ("HTTP/1.1 302 Found\r\nLocation: /elsewhere\r\n\r\n", "", 302),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", "", 200),
        ("HTTP/1.1 200 OK\n\nbare newlines", "", 200),
        ("HTTP/1.1 500\r\n\r\n", "endless", 500),
    ] {
        assert_eq!(request(&serve(start, repeated)).get().unwrap().status, status, "{start}");
    }
}

#[test]
fn the_request_names_the_given_host_and_reaches_the_given_address() {
    for loopback in ["127.0.0.1:0", "[::1]:0"] {
        // Some containers have no IPv6.
        let Ok(listener) = TcpListener::bind(loopback) else { continue };
        let addresses = [listener.local_addr().unwrap()];
        let server = serve_on(listener, |mut stream| stream.write_all(b"HTTP/1.1 204 No\r\n\r\n").unwrap());
        Request { path: "/a%20<b>?c=\"{d}\"", ..request(&addresses) }.get().unwrap();
        assert_eq!(
            server.join().unwrap(),
            "GET /a%20%3Cb%3E?c=%22{d}%22 HTTP/1.1\r\nhost: web.localhost:81\r\nconnection: close\r\n\r\n"
        );
    }
}

#[test]
fn every_path_that_a_user_may_give_can_be_sent() {
    let all: String = ('!'..='~').filter(|c| !"?#".contains(*c)).collect();
    let path = crate::model::spec::parse_http_path(&format!("/{all}?{all}#{all}")).unwrap();
    assert!(Request { path: &path, ..request(&serve("HTTP/1.1 200 OK\r\n\r\n", "")) }.get().is_ok());
}

#[test]
fn an_error_says_what_the_server_did() {
    for (start, repeated, error) in [
        ("-ERR unknown command\r\n", "", "it is not HTTP"),
        ("", "", "it closed the connection"),
        ("HTTP/1.1 200 OK\r\nTenure-Mar", "", "it closed the connection"),
        ("HTTP/1.1 200 OK\r\nEndless: ", "aaaaaaaaaaaaaaaa", "its headers are larger than 64 KiB"),
    ] {
        let found = request(&serve(start, repeated)).get().unwrap_err().to_string();
        assert!(found.starts_with(error), "{start}: {found}");
    }
}

#[test]
fn a_server_that_is_not_http_is_known_without_waiting_for_a_whole_head() {
    let error = request(&serve_and_stall("-ERR unknown command\r\n")).get().unwrap_err();
    assert!(error.to_string().starts_with("it is not HTTP"), "{error}");
}

#[test]
fn the_timeout_is_for_the_whole_exchange() {
    let timeout = Duration::from_millis(200);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let trickling = [listener.local_addr().unwrap()];
    serve_on(listener, move |mut stream| {
        while stream.write_all(b"HTTP/1.1 103 Early\r\n\r\n").is_ok() {
            thread::sleep(timeout / 10);
        }
    });
    for addresses in [serve_and_stall(""), trickling] {
        assert_eq!(Request { timeout, ..request(&addresses) }.get().unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
    let addresses = serve_and_stall("HTTP/1.1 200 OK\r\n\r\n{");
    assert_eq!(Request { timeout, ..request(&addresses) }.post(b"", 9).unwrap_err().kind(), io::ErrorKind::TimedOut);
}

#[test]
fn a_refused_connection_keeps_its_kind_and_the_next_address_is_tried() {
    // Nothing listens on the port of a client, and nothing can take that port while the client is open.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let closed = client.local_addr().unwrap();
    assert_eq!(request(&[closed]).get().unwrap_err().kind(), io::ErrorKind::ConnectionRefused);

    let mut addresses = vec![closed, serve("HTTP/1.1 200 OK\r\n\r\n", "")[0]];
    addresses.resize(MAX_ADDRESSES + 1, closed);
    assert_eq!(request(&addresses).get().unwrap().status, 200);
}

#[test]
fn the_answer_to_a_post_is_cut_at_the_limit() {
    assert_eq!(request(&serve("HTTP/1.1 200 OK\r\n\r\n", "ab")).post(b"", 5).unwrap().body(), b"ababa");
}
