//! The calls that Tenure makes to Docker or Podman, on the engine's Unix socket.

pub(super) mod http;

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(super) use self::http::is_refusal;
use self::http::{Body, MAX_BODY};
use super::locate::{self, DEFAULT_SOCKET};
use crate::model::error::Result;

/// For an engine that has this kernel, or one of the same release, but other files.
pub(super) const REMOTE_VARIABLE: &str = "TENURE_DOCKER_REMOTE";
const DEFAULT_PID_FILE: &str = "/var/run/docker.pid";
/// How long the engine may be silent.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);
/// How often a listing is asked for before its refusal is believed.
const LISTING_TRIES: u32 = 5;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Engine {
    pub socket: PathBuf,
    #[serde(rename = "patience")]
    timeout: Duration,
    /// What a path starts with, such as `/v1.41`. It is not stored, because the engine may be upgraded before a sweep.
    #[serde(skip)]
    prefix: OnceLock<String>,
}

pub(crate) struct Version {
    /// Such as `Docker 20.10.24`.
    pub name: String,
    /// Such as `amd64`.
    pub architecture: String,
    kernel: Option<String>,
}

impl Version {
    /// Whether the engine is taken to share neither a kernel nor files with this machine.
    pub fn is_remote(&self) -> bool {
        let own_kernel = rustix::system::uname().release().to_string_lossy().into_owned();
        std::env::var_os(REMOTE_VARIABLE).is_some_and(|value| value == "1")
            || self.kernel.as_ref().is_some_and(|kernel| *kernel != own_kernel)
    }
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

    pub fn version(&self) -> io::Result<Version> {
        let answer: Value = self.call("GET", "/version", Body::Empty)?;
        let name = if answer["Components"][0]["Name"] == "Podman Engine" { "Podman" } else { "Docker" };
        Ok(Version {
            name: format!("{name} {}", answer["Version"].as_str().unwrap_or("of unknown version")),
            architecture: answer["Arch"].as_str().unwrap_or_default().into(),
            kernel: answer["KernelVersion"].as_str().filter(|release| !release.is_empty()).map(String::from),
        })
    }

    /// What tells this engine from another that the same socket may lead to later. Podman makes up a new ID each time.
    pub fn identity(&self) -> io::Result<String> {
        let info: Value = self.call("GET", "/info", Body::Empty)?;
        let key = if info["BuildahVersion"].is_null() { "ID" } else { "Name" };
        let identity = info[key].as_str().filter(|identity| !identity.is_empty());
        identity.map(String::from).ok_or_else(|| io::Error::other(format!("it does not say its {key}")))
    }

    /// Whether the engine runs as an ordinary user, who is then user 0 in its containers.
    pub fn is_rootless(&self, is_remote: bool) -> io::Result<bool> {
        // The question takes an engine long to answer, and a rootless one can't have made a socket of root's.
        if !is_remote && self.socket.metadata().is_ok_and(|socket| socket.uid() == 0) {
            return Ok(false);
        }
        let info: Value = self.call("GET", "/info", Body::Empty)?;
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
            match self.call("GET", path, Body::Empty) {
                Err(error) if is_refusal(&error) && tries < LISTING_TRIES => tries += 1,
                listed => return listed.map_err(io::Error::other),
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Returns the full ID.
    pub fn create(&self, name: &str, description: &Value) -> io::Result<String> {
        let path = format!("/containers/create?name={}", encode(name));
        Ok(self.call::<Listed>("POST", &path, Body::Json(description))?.id)
    }

    pub fn inspect(&self, id: &str) -> io::Result<Value> {
        self.call("GET", &format!("/containers/{}/json", encode(id)), Body::Empty)
    }

    pub fn inspect_image(&self, id: &str) -> io::Result<Value> {
        self.call("GET", &format!("/images/{}/json", encode(id)), Body::Empty)
    }

    /// The container's streams. What is written goes to its stdin, and what is read comes in frames.
    pub fn attach(&self, id: &str) -> io::Result<BufReader<UnixStream>> {
        // Without an empty `detachKeys`, Podman ends the connection when the input holds Ctrl-P and Ctrl-Q.
        let path = format!("/containers/{}/attach?stream=1&stdin=1&stdout=1&stderr=1&detachKeys=", encode(id));
        self.open_streams(&path, Body::Upgrade(None))
    }

    pub fn start(&self, id: &str) -> io::Result<()> {
        self.open("POST", &format!("/containers/{}/start", encode(id)), Body::Empty).map(drop)
    }

    /// A tar archive of one file of the container.
    pub fn download(&self, id: &str, path: &str) -> io::Result<Vec<u8>> {
        let path = format!("/containers/{}/archive?path={}", encode(id), encode(path));
        self.read_rest(&mut self.open("GET", &path, Body::Empty)?)
    }

    pub fn upload(&self, id: &str, folder: &str, archive: &[u8]) -> io::Result<()> {
        let path = format!("/containers/{}/archive?path={}", encode(id), encode(folder));
        self.open("PUT", &path, Body::Archive(archive)).map(drop)
    }

    /// The container's recent events and then its new ones, until the engine is silent. They outlast its removal.
    pub fn events(&self, id: &str) -> io::Result<impl Iterator<Item = Value> + use<>> {
        let path = format!("/events?since=1&filters={}", encode(&json!({ "container": [id] }).to_string()));
        let events = self.open("GET", &path, Body::Empty)?.take(MAX_BODY);
        Ok(serde_json::Deserializer::from_reader(events).into_iter().map_while(Result::ok))
    }

    /// Prepares one more command in a running container, and returns the ID of that.
    pub fn create_exec(&self, id: &str, description: &Value) -> io::Result<String> {
        Ok(self.call::<Listed>("POST", &format!("/containers/{}/exec", encode(id)), Body::Json(description))?.id)
    }

    /// Returns the command's output, which comes in frames.
    pub fn start_exec(&self, exec: &str) -> io::Result<BufReader<UnixStream>> {
        self.open_streams(&format!("/exec/{}/start", encode(exec)), Body::Upgrade(Some(&json!({ "Detach": false }))))
    }

    /// `None` while the command runs.
    pub fn exec_status(&self, exec: &str) -> io::Result<Option<i64>> {
        let inspected: Value = self.call("GET", &format!("/exec/{}/json", encode(exec)), Body::Empty)?;
        Ok(if inspected["Running"] == false { inspected["ExitCode"].as_i64() } else { None })
    }

    /// Kills the container, and removes it with its anonymous volumes.
    pub fn remove(&self, id: &str) -> io::Result<()> {
        self.open("DELETE", &format!("/containers/{}?force=1&v=1", encode(id)), Body::Empty).map(drop)
    }

    pub fn networks(&self, label: &str) -> io::Result<Vec<Listed>> {
        self.call("GET", &format!("/networks?{}", by_label(label)), Body::Empty)
    }

    pub fn remove_network(&self, id: &str) -> io::Result<()> {
        self.open("DELETE", &format!("/networks/{}", encode(id)), Body::Empty).map(drop)
    }

    pub fn pull(&self, reference: &str) -> io::Result<()> {
        let progress =
            self.open("POST", &format!("/images/create?fromImage={}", encode(&with_tag(reference))), Body::Empty)?;
        // A failure after the first byte is one more line of progress, under a status of 200.
        for step in serde_json::Deserializer::from_reader(progress).into_iter::<Value>() {
            if let Some(message) = step?["errorDetail"]["message"].as_str() {
                return Err(io::Error::other(message.to_owned()));
            }
        }
        Ok(())
    }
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
