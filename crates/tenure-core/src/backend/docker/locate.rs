//! Finds the engine's socket, in the order that the `docker` command does.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::model::error::{Error, Result};

pub(super) const DEFAULT_SOCKET: &str = "/var/run/docker.sock";
/// Where rootless Docker and rootless Podman listen, under `XDG_RUNTIME_DIR`.
const ROOTLESS_SOCKETS: [&str; 2] = ["docker.sock", "podman/podman.sock"];

pub(super) fn socket() -> Result<PathBuf> {
    if let Some(host) = variable("DOCKER_HOST") {
        return path_of(&host).ok_or_else(|| {
            Error::usage(format!(
                "DOCKER_HOST is {}, and only a Unix socket can be used: set it to unix:///PATH, and lead that there with `ssh -L`",
                host.display()
            ))
        });
    }
    let config = config_folder();
    match context_name(config.as_deref()) {
        Some(name) if name != "default" => socket_of_context(config.as_deref(), &name),
        _ => Ok(default_socket()),
    }
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn path_of(host: &OsStr) -> Option<PathBuf> {
    let path = host.as_bytes().strip_prefix(b"unix://").filter(|path| path.starts_with(b"/"))?;
    Some(OsStr::from_bytes(path).into())
}

fn config_folder() -> Option<PathBuf> {
    match variable("DOCKER_CONFIG") {
        Some(folder) => Some(folder.into()),
        None => Some(std::env::home_dir()?.join(".docker")),
    }
}

fn read_json(path: &Path) -> Option<Value> {
    let text = std::fs::read_to_string(path).ok()?;
    serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()
}

/// Like `docker`, this goes on without a configuration that can't be read.
fn context_name(config: Option<&Path>) -> Option<String> {
    if let Some(name) = variable("DOCKER_CONTEXT") {
        return Some(name.to_string_lossy().into_owned());
    }
    let settings = read_json(&config?.join("config.json"))?;
    settings["currentContext"].as_str().filter(|name| !name.is_empty()).map(String::from)
}

fn socket_of_context(config: Option<&Path>, name: &str) -> Result<PathBuf> {
    let fix = "choose another with `docker context use`, or set DOCKER_HOST to unix:///PATH";
    // A context's folder is named after the SHA-256 of its name.
    let digest: String = Sha256::digest(name).iter().map(|byte| format!("{byte:02x}")).collect();
    let context = config.and_then(|config| read_json(&config.join("contexts/meta").join(digest).join("meta.json")));
    let Some(host) = context.as_ref().and_then(|context| context["Endpoints"]["docker"]["Host"].as_str()) else {
        return Err(Error::usage(format!("the Docker context '{name}' does not exist or names no engine: {fix}")));
    };
    path_of(host.as_ref()).ok_or_else(|| {
        Error::usage(format!("the Docker context '{name}' is for {host}, and only a Unix socket can be used: {fix}"))
    })
}

/// The machine's engine, or where there is none, the user's own.
fn default_socket() -> PathBuf {
    if !Path::new(DEFAULT_SOCKET).exists()
        && let Some(folder) = variable("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|folder| folder.is_absolute())
        && let Some(socket) = ROOTLESS_SOCKETS.iter().map(|name| folder.join(name)).find(|socket| socket.exists())
    {
        return socket;
    }
    DEFAULT_SOCKET.into()
}
