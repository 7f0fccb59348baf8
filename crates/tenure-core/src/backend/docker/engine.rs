//! The calls that Tenure makes to Docker or Podman, on the engine's Unix socket.
//!
//! Requests are HTTP/1.0, so an answer is never chunked and ends with its connection. No one version
//! of the API is accepted by both old and new engines, so the engine is asked for its own first.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::locate::{self, DEFAULT_SOCKET};
use crate::model::error::Result;
use crate::model::text::clip;

const DEFAULT_PID_FILE: &str = "/var/run/docker.pid";
/// How long the engine may be silent.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// The newest version of the API that these calls have been compared with.
const NEWEST_API: (u32, u32) = (1, 52);
/// How often a listing is asked for before its refusal is believed.
const LISTING_TRIES: u32 = 5;
const MAX_HEAD: u64 = 64 * 1024;
const MAX_BODY: u64 = 64 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Engine {
    pub socket: PathBuf,
    #[serde(rename = "patience")]
    timeout: Duration,
    /// What a path starts with, such as `/v1.41`. It is not stored, because the engine may be upgraded before a sweep.
    #[serde(skip)]
    prefix: OnceLock<String>,
}

/// What matters in the head of an answer.
#[derive(Debug, PartialEq)]
struct Head {
    status: u16,
    api_version: Option<(u32, u32)>,
}

/// One entry in the engine's list of containers or networks.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed {
    pub id: String,
    pub names: Option<Vec<String>>,
    pub ports: Option<Vec<ListedPort>>,
    labels: Option<BTreeMap<String, String>>,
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
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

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
    /// The engine that the caller has chosen, or else the default one. It may not be running.
    pub fn locate() -> Result<Self> {
        locate::socket().map(Self::at)
    }

    /// The machine's engine and the caller's choice, where they seem to be running. Connecting to the default socket
    /// would have systemd start an idle engine.
    pub fn all_running() -> Vec<Self> {
        let mut sockets = Vec::new();
        if Path::new(DEFAULT_PID_FILE).exists() {
            sockets.push(PathBuf::from(DEFAULT_SOCKET));
        }
        sockets.extend(locate::socket().ok().filter(|socket| socket != DEFAULT_SOCKET && socket.exists()));
        sockets.into_iter().map(Self::at).collect()
    }

    fn at(socket: PathBuf) -> Self {
        Self { socket, timeout: DEFAULT_TIMEOUT, prefix: OnceLock::new() }
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Whether it has stopped, or is not for this user.
    pub fn is_closed(&self) -> bool {
        UnixStream::connect(&self.socket).is_err()
    }

    fn send(&self, method: &str, path: &str, body: Option<&Value>) -> io::Result<(Head, BufReader<UnixStream>)> {
        let exchange = || {
            let mut stream = UnixStream::connect(&self.socket)?;
            stream.set_read_timeout(Some(self.timeout))?;
            stream.set_write_timeout(Some(self.timeout))?;
            let body = body.map(Value::to_string).unwrap_or_default();
            let headers = format!("Host: docker\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
            stream.write_all(format!("{method} {path} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes())?;
            let mut answer = BufReader::new(stream);
            Ok((read_head(&mut answer)?, answer))
        };
        exchange().map_err(|cause| self.unreachable(&cause))
    }

    fn prefix(&self) -> io::Result<&str> {
        if let Some(prefix) = self.prefix.get() {
            return Ok(prefix);
        }
        let (head, _) = self.send("GET", "/_ping", None)?;
        Ok(self.prefix.get_or_init(|| prefix_for(head.api_version)))
    }

    /// Returns the connection at the start of the body. A 404 is `NotFound`.
    fn open(&self, method: &str, path: &str, body: Option<&Value>) -> io::Result<BufReader<UnixStream>> {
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

    fn read_rest(&self, answer: &mut impl Read) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        answer.take(MAX_BODY).read_to_end(&mut body).map_err(|cause| self.unreachable(&cause))?;
        Ok(body)
    }

    /// An answer that was cut short is no JSON, so it is never taken for an empty list.
    fn call<T: DeserializeOwned>(&self, method: &str, path: &str, body: Option<&Value>) -> io::Result<T> {
        Ok(serde_json::from_slice(&self.read_rest(&mut self.open(method, path, body)?)?)?)
    }

    /// Such as `Docker 20.10.24`.
    pub fn name_and_version(&self) -> io::Result<String> {
        let answer: Value = self.call("GET", "/version", None)?;
        let name = if answer["Components"][0]["Name"] == "Podman Engine" { "Podman" } else { "Docker" };
        Ok(format!("{name} {}", answer["Version"].as_str().unwrap_or("of unknown version")))
    }

    /// Whether the engine runs as an ordinary user, who is then user 0 in its containers.
    pub fn is_rootless(&self) -> io::Result<bool> {
        // The question takes an engine long to answer, and a rootless one can't have made a socket of root's.
        if self.socket.metadata().is_ok_and(|socket| socket.uid() == 0) {
            return Ok(false);
        }
        let info: Value = self.call("GET", "/info", None)?;
        let is_listed = info["SecurityOptions"].as_array().is_some_and(|all| all.contains(&json!("name=rootless")));
        // Podman 4.3 says so only in a field of its own.
        Ok(is_listed || info["Rootless"] == true)
    }

    /// Every container that carries `label`, which is `KEY=VALUE`, running or not.
    pub fn labelled(&self, label: &str) -> io::Result<Vec<Listed>> {
        self.list(&format!("/containers/json?all=1&{}", by_label(label)))
    }

    pub fn running(&self) -> io::Result<Vec<Listed>> {
        self.list("/containers/json")
    }

    /// Podman fails a listing if one of the containers is removed while it is being read. No failure is `NotFound`,
    /// since that could be taken for an answer.
    fn list(&self, path: &str) -> io::Result<Vec<Listed>> {
        let mut tries = 1;
        loop {
            match self.call("GET", path, None) {
                Err(error) if is_refusal(&error) && tries < LISTING_TRIES => tries += 1,
                listed => return listed.map_err(io::Error::other),
            }
            std::thread::sleep(Duration::from_millis(50));
        }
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
        // Without an empty `detachKeys`, Podman ends the connection when the input holds Ctrl-P and Ctrl-Q.
        let path = format!("/containers/{}/attach?stream=1&stdin=1&stdout=1&stderr=1&detachKeys=", encode(id));
        self.open_streams(&path, None)
    }

    fn open_streams(&self, path: &str, body: Option<&Value>) -> io::Result<BufReader<UnixStream>> {
        let streams = self.open("POST", path, body)?;
        streams.get_ref().set_read_timeout(None)?;
        streams.get_ref().set_write_timeout(None)?;
        Ok(streams)
    }

    pub fn start(&self, id: &str) -> io::Result<()> {
        self.open("POST", &format!("/containers/{}/start", encode(id)), None).map(drop)
    }

    /// Prepares one more command in a running container, and returns the ID of that.
    pub fn create_exec(&self, id: &str, description: &Value) -> io::Result<String> {
        Ok(self.call::<Listed>("POST", &format!("/containers/{}/exec", encode(id)), Some(description))?.id)
    }

    /// Returns the command's output, which comes in frames.
    pub fn start_exec(&self, exec: &str) -> io::Result<BufReader<UnixStream>> {
        self.open_streams(&format!("/exec/{}/start", encode(exec)), Some(&json!({ "Detach": false })))
    }

    /// `None` while the command runs.
    pub fn exec_status(&self, exec: &str) -> io::Result<Option<i64>> {
        let inspected: Value = self.call("GET", &format!("/exec/{}/json", encode(exec)), None)?;
        Ok(if inspected["Running"] == false { inspected["ExitCode"].as_i64() } else { None })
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

fn read_head(answer: &mut impl BufRead) -> io::Result<Head> {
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
