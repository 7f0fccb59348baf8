//! As much of HTTP/1.1 as the fixtures, the probes and the observer's own servers need.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire;

/// Carries the subject's marker for a service, if the subject gave it one.
pub const MARKER_HEADER: &str = "Tenure-Marker";
/// Carries the number that the receiver gave to this very process. The subject never sees it.
pub const INSTANCE_HEADER: &str = "Conform-Instance";
/// Carries the source file that the server read when it started.
pub const CODE_HEADER: &str = "Conform-Code";
const HEAD_LIMIT: u64 = 16 * 1024;

/// A URL without its last slash, if it is only a loopback host and a port.
pub fn local_origin(url: &str) -> Option<&str> {
    let origin = url.trim().trim_end_matches('/');
    let (host, port) = origin.strip_prefix("http://")?.split_once(':')?;
    let is_name = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    let is_local = host == "127.0.0.1" || host.rsplit('.').next() == Some("localhost");
    (is_name && is_local && port.parse::<u16>().is_ok()).then_some(origin)
}

/// The lines of an HTTP request or response before its body.
pub fn read_head(stream: &TcpStream) -> io::Result<Vec<String>> {
    lines_of_head(&mut BufReader::new(stream.take(HEAD_LIMIT)))
}

/// The body of a request that has at most `limit` bytes in all.
pub fn read_body(stream: &TcpStream, limit: u64) -> io::Result<Vec<u8>> {
    let mut request = BufReader::new(stream.take(limit));
    let head = lines_of_head(&mut request)?;
    let length = header(&head, "Content-Length").and_then(|length| length.parse().ok()).unwrap_or(0);
    let mut body = Vec::new();
    request.take(length).read_to_end(&mut body)?;
    Ok(body)
}

fn lines_of_head(reader: &mut impl BufRead) -> io::Result<Vec<String>> {
    reader.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect()
}

pub fn header(head: &[String], name: &str) -> Option<String> {
    let mut headers = head.iter().filter_map(|line| line.split_once(':'));
    let (_, value) = headers.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.trim().to_owned())
}

/// What a server said to `GET /result`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    pub instance: Option<usize>,
    pub marker: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
}

pub fn fetch(port: u16, patience: Duration) -> io::Result<Answer> {
    let mut stream = wire::connect(port, patience)?;
    stream.write_all(b"GET /result HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")?;
    let head = read_head(&stream)?;
    let status = head.first().and_then(|line| line.split(' ').nth(1));
    Ok(Answer {
        status: status.and_then(|status| status.parse().ok()).ok_or_else(|| io::Error::other("no HTTP response"))?,
        instance: header(&head, INSTANCE_HEADER).and_then(|number| number.parse().ok()),
        marker: header(&head, MARKER_HEADER),
        code: header(&head, CODE_HEADER),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_read_without_waiting_for_the_connection_to_end() {
        let listener = std::net::TcpListener::bind(wire::loopback(0)).unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        client.write_all(b"POST / HTTP/1.1\r\ncontent-length: 4\r\n\r\nbody").unwrap();
        assert_eq!(read_body(&listener.accept().unwrap().0, 1024).unwrap(), b"body");
    }

    #[test]
    fn a_browser_is_sent_to_loopback_only() {
        assert_eq!(local_origin("http://g1.web.localhost:80/\n"), Some("http://g1.web.localhost:80"));
        for url in ["", "http://a.test:80", "http://a.test/.localhost:80", "http://localhost:80@a.test", "file:///"] {
            assert_eq!(local_origin(url), None, "{url}");
        }
    }
}
