//! One request to the engine, and its answer.
//!
//! Requests are HTTP/1.0, so an answer is never chunked and ends with its connection. No one version of the API is
//! accepted by both old and new engines, so the engine is asked for its own first.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Engine;
use crate::model::text::clip;

/// The newest version of the API that the calls have been compared with.
const NEWEST_API: (u32, u32) = (1, 52);
const MAX_HEAD: u64 = 64 * 1024;
pub(super) const MAX_BODY: u64 = 64 << 20;

/// What a request carries.
#[derive(Clone, Copy)]
pub(super) enum Body<'a> {
    Empty,
    Json(&'a Value),
    Archive(&'a [u8]),
    /// A stream follows, which a proxy on the way must pass on in both directions.
    Upgrade(Option<&'a Value>),
}

/// What matters in the head of an answer.
#[derive(Debug, PartialEq)]
pub(in crate::backend::docker) struct Head {
    status: u16,
    api_version: Option<(u32, u32)>,
}

/// Whether the engine answered with a refusal, and so is known not to have acted.
pub(crate) fn is_refusal(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<Refused>())
}

#[derive(Debug, thiserror::Error, Deserialize)]
#[error("{message}")]
struct Refused {
    message: String,
}

impl Engine {
    fn send(&self, method: &str, path: &str, body: Body<'_>) -> io::Result<(Head, BufReader<UnixStream>)> {
        let exchange = || {
            let mut stream = UnixStream::connect(&self.socket)?;
            stream.set_read_timeout(Some(self.timeout))?;
            stream.set_write_timeout(Some(self.timeout))?;
            stream.write_all(&request(method, path, body))?;
            let mut answer = BufReader::new(stream);
            Ok((read_head(&mut answer)?, answer))
        };
        exchange().map_err(|cause| self.unreachable(&cause))
    }

    fn prefix(&self) -> io::Result<&str> {
        if let Some(prefix) = self.prefix.get() {
            return Ok(prefix);
        }
        let (head, _) = self.send("GET", "/_ping", Body::Empty)?;
        Ok(self.prefix.get_or_init(|| prefix_for(head.api_version)))
    }

    /// Returns the connection at the start of the body. A 404 is `NotFound`.
    pub(super) fn open(&self, method: &str, path: &str, body: Body<'_>) -> io::Result<BufReader<UnixStream>> {
        let (Head { status, .. }, mut answer) = self.send(method, &format!("{}{path}", self.prefix()?), body)?;
        if status < 400 {
            return Ok(answer);
        }
        let text = self.read_rest(&mut answer)?;
        let unexplained =
            |_| Refused { message: format!("status {status}: {}", clip(&String::from_utf8_lossy(&text), 200)) };
        let kind = if status == 404 { io::ErrorKind::NotFound } else { io::ErrorKind::Other };
        Err(io::Error::new(kind, serde_json::from_slice(&text).unwrap_or_else(unexplained)))
    }

    fn unreachable(&self, cause: &io::Error) -> io::Error {
        let why = match cause.kind() {
            io::ErrorKind::WouldBlock => format!("was silent for {} s", self.timeout.as_secs()),
            io::ErrorKind::PermissionDenied => "is closed to this user; join the group that owns the socket".into(),
            _ => format!("does not answer: {cause}; start it, or set DOCKER_HOST"),
        };
        io::Error::other(format!("the Docker engine at {} {why}", self.socket.display()))
    }

    pub(super) fn read_rest(&self, answer: &mut impl Read) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        answer.take(MAX_BODY).read_to_end(&mut body).map_err(|cause| self.unreachable(&cause))?;
        Ok(body)
    }

    /// An answer that was cut short is not valid JSON, so it is never taken for an empty list.
    pub(super) fn call<T: DeserializeOwned>(&self, method: &str, path: &str, body: Body<'_>) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.read_rest(&mut self.open(method, path, body)?)?)?)
    }

    pub(super) fn open_streams(&self, path: &str, body: Body<'_>) -> io::Result<BufReader<UnixStream>> {
        let streams = self.open("POST", path, body)?;
        streams.get_ref().set_read_timeout(None)?;
        streams.get_ref().set_write_timeout(None)?;
        Ok(streams)
    }
}

fn request(method: &str, path: &str, body: Body<'_>) -> Vec<u8> {
    let json = match body {
        Body::Json(value) | Body::Upgrade(Some(value)) => value.to_string(),
        _ => String::new(),
    };
    let (content_type, content) = match body {
        Body::Archive(bytes) => ("application/x-tar", bytes),
        _ => ("application/json", json.as_bytes()),
    };
    let mut head = format!("{method} {path} HTTP/1.0\r\nHost: docker\r\nContent-Type: {content_type}\r\n");
    if let Body::Upgrade(_) = body {
        head += "Connection: Upgrade\r\nUpgrade: tcp\r\n";
    }
    head += &format!("Content-Length: {}\r\n\r\n", content.len());
    [head.as_bytes(), content].concat()
}

pub(in crate::backend::docker) fn read_head(answer: &mut impl BufRead) -> io::Result<Head> {
    let mut lines = answer.take(MAX_HEAD).lines();
    let first = lines.next().transpose()?.unwrap_or_default();
    let status = first.strip_prefix("HTTP/1.").and_then(|rest| rest.split(' ').nth(1)?.parse().ok());
    let not_http = || io::Error::other("what it sent is not HTTP");
    let mut head = Head { status: status.ok_or_else(not_http)?, api_version: None };
    loop {
        let line = lines.next().ok_or_else(not_http)??;
        if line.is_empty() {
            return Ok(head);
        }
        if let Some((name, value)) = line.split_once(':')
            && name.eq_ignore_ascii_case("api-version")
            && let Some((major, minor)) = value.trim().split_once('.')
        {
            head.api_version = major.parse().ok().zip(minor.parse().ok());
        }
    }
}

/// An engine that names no version is asked without one, which means its own.
fn prefix_for(engines_version: Option<(u32, u32)>) -> String {
    let Some(engines_version) = engines_version else { return String::new() };
    let (major, minor) = engines_version.min(NEWEST_API);
    format!("/v{major}.{minor}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_body_has_its_headers() {
        let rest = |body| {
            let text = String::from_utf8(request("POST", "/a", body)).unwrap();
            text.strip_prefix("POST /a HTTP/1.0\r\nHost: docker\r\nContent-Type: application/").unwrap().to_owned()
        };
        let value = Value::from(12);
        assert_eq!(rest(Body::Empty), "json\r\nContent-Length: 0\r\n\r\n");
        assert_eq!(rest(Body::Json(&value)), "json\r\nContent-Length: 2\r\n\r\n12");
        assert_eq!(rest(Body::Archive(b"abc")), "x-tar\r\nContent-Length: 3\r\n\r\nabc");
        let upgrade = "json\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length:";
        assert_eq!(rest(Body::Upgrade(None)), format!("{upgrade} 0\r\n\r\n"));
        assert_eq!(rest(Body::Upgrade(Some(&value))), format!("{upgrade} 2\r\n\r\n12"));
    }

    #[test]
    fn a_head_is_read_to_its_end_and_no_further() {
        let mut answer = &b"HTTP/1.0 404 Not Found\r\nAPI-Version: 1.41\r\nLibpod-Api-Version: 4.3\r\n\r\n{}"[..];
        assert_eq!(read_head(&mut answer).unwrap(), Head { status: 404, api_version: Some((1, 41)) });
        assert_eq!(answer, b"{}");
        for broken in ["", "SSH-2.0\r\n\r\n", "HTTP/1.0 200 OK\r\nServer: Dock"] {
            assert!(read_head(&mut broken.as_bytes()).is_err(), "{broken}");
        }
    }

    #[test]
    fn the_older_of_the_two_versions_is_spoken() {
        assert_eq!([Some((1, 9)), Some((1, 100)), None].map(prefix_for), ["/v1.9", "/v1.52", ""]);
    }
}
