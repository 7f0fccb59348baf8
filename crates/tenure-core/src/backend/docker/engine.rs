//! The calls that Tenure makes to a Docker engine, on its Unix socket.
//!
//! Requests are HTTP/1.0, so an answer is never chunked and ends with its connection. Paths carry
//! no API version: no one version is accepted by both old and new engines.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::error::{Error, Result};
use crate::model::text::clip;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
const DEFAULT_PID_FILE: &str = "/var/run/docker.pid";
/// How long the engine may be silent.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_HEAD: u64 = 64 * 1024;
const MAX_BODY: u64 = 64 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Engine {
    pub socket: PathBuf,
    #[serde(rename = "patience")]
    timeout: Duration,
}

/// One entry in the engine's list of containers or networks.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed {
    pub id: String,
    pub names: Option<Vec<String>>,
    pub ports: Option<Vec<ListedPort>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct ListedPort {
    #[serde(rename = "IP")]
    pub address: Option<String>,
    pub public_port: Option<u16>,
    #[serde(rename = "Type")]
    pub protocol: String,
}

impl Listed {
    pub fn is_named(&self, name: &str) -> bool {
        self.names.iter().flatten().any(|listed| listed.strip_prefix('/') == Some(name))
    }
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
    /// The engine that `DOCKER_HOST` names, or else the default one. It may not be running.
    pub fn locate() -> Result<Self> {
        let socket = match std::env::var_os("DOCKER_HOST").filter(|host| !host.is_empty()) {
            None => PathBuf::from(DEFAULT_SOCKET),
            Some(host) => match host.as_bytes().strip_prefix(b"unix://").filter(|path| path.starts_with(b"/")) {
                Some(path) => PathBuf::from(std::ffi::OsStr::from_bytes(path)),
                None => {
                    return Err(Error::usage(format!(
                        "DOCKER_HOST is {}, and only an engine on this machine can be used: set it to unix:///PATH",
                        host.display()
                    )));
                }
            },
        };
        Ok(Self { socket, timeout: DEFAULT_TIMEOUT })
    }

    /// The engine, if it seems to be running. Connecting to the default socket would have systemd start an idle one.
    pub fn if_running() -> Option<Self> {
        let is_up = |socket: &Path| {
            Path::new(if socket == DEFAULT_SOCKET { DEFAULT_PID_FILE.as_ref() } else { socket }).exists()
        };
        Self::locate().ok().filter(|engine| is_up(&engine.socket))
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Returns the connection at the start of the body. A 404 is `NotFound`.
    fn open(&self, method: &str, path: &str, body: Option<&Value>) -> io::Result<BufReader<UnixStream>> {
        let exchange = || {
            let mut stream = UnixStream::connect(&self.socket)?;
            stream.set_read_timeout(Some(self.timeout))?;
            stream.set_write_timeout(Some(self.timeout))?;
            let body = body.map(Value::to_string).unwrap_or_default();
            let headers = format!("Host: docker\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
            stream.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
            let mut answer = BufReader::new(stream);
            Ok((read_status(&mut answer)?, answer))
        };
        let (status, mut answer) = exchange().map_err(|cause| self.unreachable(&cause))?;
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

    fn read_rest(&self, answer: &mut impl Read) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        answer.take(MAX_BODY).read_to_end(&mut body).map_err(|cause| self.unreachable(&cause))?;
        Ok(body)
    }

    /// An answer that was cut short is no JSON, so it is never taken for an empty list.
    fn call<T: DeserializeOwned>(&self, method: &str, path: &str, body: Option<&Value>) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.read_rest(&mut self.open(method, path, body)?)?)?)
    }

    pub fn version(&self) -> io::Result<String> {
        Ok(self.call::<Value>("GET", "/version", None)?["Version"].as_str().unwrap_or("of unknown version").into())
    }

    /// Every container that carries `label`, which is `KEY=VALUE`, running or not.
    pub fn labelled(&self, label: &str) -> io::Result<Vec<Listed>> {
        self.call("GET", &format!("/containers/json?all=1&{}", by_label(label)), None)
    }

    pub fn running(&self) -> io::Result<Vec<Listed>> {
        self.call("GET", "/containers/json", None)
    }

    /// Returns the full ID.
    pub fn create(&self, name: &str, description: &Value) -> io::Result<String> {
        let path = format!("/containers/create?name={}", encode(name));
        Ok(self.call::<Listed>("POST", &path, Some(description))?.id)
    }

    pub fn inspect(&self, id: &str) -> io::Result<Value> {
        self.call("GET", &format!("/containers/{}/json", encode(id)), None)
    }

    pub fn inspect_image(&self, id: &str) -> io::Result<Value> {
        self.call("GET", &format!("/images/{}/json", encode(id)), None)
    }

    /// The container's streams. What is written goes to its stdin, and what is read comes in frames.
    pub fn attach(&self, id: &str) -> io::Result<BufReader<UnixStream>> {
        let path = format!("/containers/{}/attach?stream=1&stdin=1&stdout=1&stderr=1", encode(id));
        let streams = self.open("POST", &path, None)?;
        streams.get_ref().set_read_timeout(None)?;
        streams.get_ref().set_write_timeout(None)?;
        Ok(streams)
    }

    pub fn start(&self, id: &str) -> io::Result<()> {
        self.open("POST", &format!("/containers/{}/start", encode(id)), None).map(drop)
    }

    /// Kills the container, and removes it with its anonymous volumes.
    pub fn remove(&self, id: &str) -> io::Result<()> {
        self.open("DELETE", &format!("/containers/{}?force=1&v=1", encode(id)), None).map(drop)
    }

    pub fn networks(&self, label: &str) -> io::Result<Vec<Listed>> {
        self.call("GET", &format!("/networks?{}", by_label(label)), None)
    }

    pub fn remove_network(&self, id: &str) -> io::Result<()> {
        self.open("DELETE", &format!("/networks/{}", encode(id)), None).map(drop)
    }

    pub fn pull(&self, reference: &str) -> io::Result<()> {
        let progress =
            self.open("POST", &format!("/images/create?fromImage={}", encode(&with_tag(reference))), None)?;
        // A failure after the first byte is one more line of progress, under a status of 200.
        for step in serde_json::Deserializer::from_reader(progress).into_iter::<Value>() {
            if let Some(message) = step?["errorDetail"]["message"].as_str() {
                return Err(io::Error::other(message.to_owned()));
            }
        }
        Ok(())
    }
}

/// Reads the head of an answer, of which only the status matters.
fn read_status(answer: &mut impl BufRead) -> io::Result<u16> {
    let mut lines = answer.take(MAX_HEAD).lines();
    let first = lines.next().transpose()?.unwrap_or_default();
    let status = first.strip_prefix("HTTP/1.").and_then(|rest| rest.split(' ').nth(1)?.parse().ok());
    let not_http = || io::Error::other("what it sent is not HTTP");
    let status = status.ok_or_else(not_http)?;
    while !lines.next().ok_or_else(not_http)??.is_empty() {}
    Ok(status)
}

fn by_label(label: &str) -> String {
    format!("filters={}", encode(&json!({ "label": [label] }).to_string()))
}

fn encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// Given a bare name, the engine would pull every tag.
fn with_tag(reference: &str) -> String {
    let is_tagged = reference.rsplit('/').next().is_some_and(|last| last.contains(':'));
    format!("{reference}{}", if is_tagged { "" } else { ":latest" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_is_read_to_its_end_and_no_further() {
        let mut answer = &b"HTTP/1.0 404 Not Found\r\nServer: Docker\r\n\r\n{}"[..];
        assert_eq!((read_status(&mut answer).unwrap(), answer), (404, &b"{}"[..]));
        for broken in ["", "SSH-2.0\r\n\r\n", "HTTP/1.0 200 OK\r\nServer: Dock"] {
            assert!(read_status(&mut broken.as_bytes()).is_err(), "{broken}");
        }
    }

    #[test]
    fn a_pull_names_one_tag() {
        assert_eq!(with_tag("localhost:5000/app"), "localhost:5000/app:latest");
        assert_eq!(with_tag("app:1"), "app:1");
        assert_eq!(with_tag("app@sha256:00"), "app@sha256:00");
    }

    #[test]
    fn text_stays_inside_its_part_of_a_request() {
        assert_eq!(encode("a/b?c d\r\n"), "a%2Fb%3Fc%20d%0D%0A");
    }
}
