//! All that is left to `kubectl`: reading the kubeconfig and YAML, logging in, and TLS.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenure_sys::log::LogFailure;
use tenure_sys::{fd, process, sockets, spawn};

use super::api::Api;
use crate::model::error::{Cannot, Error, Result};
use crate::model::pod::{PodOptions, parse_namespace};
use crate::model::text::clip;
use crate::{role, store};

const PROXY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TEMPLATE: u64 = 256 * 1024;
const MAX_COMPLAINT: usize = 300;

/// Enough to find the same cluster from another process, whatever its variables and its current context are by then.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Cluster {
    kubeconfig: Option<OsString>,
    pub context: String,
    pub namespace: String,
}

fn kubectl() -> Command {
    let mut command = Command::new("kubectl");
    command.env_remove(role::VARIABLE).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    spawn::tie_to_parent(&mut command);
    command
}

fn start(command: &mut Command) -> Result<Child> {
    match command.spawn() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            Err(Error::usage("the kubernetes back end needs kubectl: install it, and put it on PATH"))
        }
        child => child.cannot("run kubectl"),
    }
}

fn last_line(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let line = text.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    clip(line.trim_start_matches("error: "), MAX_COMPLAINT).into_owned()
}

/// The JSON that it prints. The inner error is its own complaint.
fn output_of(child: Child) -> Result<Result<Value, String>> {
    let output = child.wait_with_output().cannot("wait for kubectl")?;
    if !output.status.success() {
        return Ok(Err(last_line(&output.stderr)));
    }
    Ok(serde_json::from_slice(&output.stdout).map_err(|_| "it does not hold exactly one object".to_owned()))
}

impl Cluster {
    pub fn locate(options: &PodOptions) -> Result<Self> {
        let mut command = kubectl();
        command.args(["config", "view", "--minify", "--output=json"]);
        command.args(options.context.iter().map(|name| format!("--context={name}")));
        let config = output_of(start(&mut command)?)?.map_err(|why| {
            Error::usage(format!(
                "there is no cluster to use: {why}; `kubectl config get-contexts` lists them for --context"
            ))
        })?;
        let context = &config["contexts"][0];
        let namespace = options.namespace.as_deref().or(context["context"]["namespace"].as_str());
        Ok(Self {
            kubeconfig: std::env::var_os("KUBECONFIG").map(absolute_paths).transpose()?,
            context: context["name"].as_str().unwrap_or_default().into(),
            namespace: parse_namespace(namespace.unwrap_or("default"))?,
        })
    }
}

fn absolute_paths(list: OsString) -> Result<OsString> {
    let paths = std::env::split_paths(&list).filter_map(|path| std::path::absolute(path).ok());
    std::env::join_paths(paths).cannot("use KUBECONFIG")
}

/// Reads a manifest exactly as `kubectl apply` would. No cluster is asked.
pub(super) fn read_manifest(path: &Path) -> Result<Value> {
    let refuse = |why: String| Error::usage(format!("--pod-template {}: {why}", path.display()));
    let mut text = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_TEMPLATE + 1).read_to_end(&mut text));
    if read.map_err(|cause| refuse(cause.to_string()))? as u64 > MAX_TEMPLATE {
        return Err(refuse("it is larger than 256 KiB: put its data in a ConfigMap".into()));
    }
    let mut command = kubectl();
    command.args(["patch", "--local", "--filename=-", "--type=merge", "--patch={}", "--output=json"]);
    let mut child = start(command.stdin(Stdio::piped()))?;
    let input = child.stdin.take();
    std::thread::scope(|scope| {
        scope.spawn(|| input.map(|mut input| input.write_all(&text).log_failure()));
        output_of(child)
    })?
    .map_err(|why| refuse(format!("{why}; write one manifest with `apiVersion: v1` and `kind: Pod`")))
}

/// A `kubectl proxy`, which serves the API as plain HTTP on a socket. It ends when this is dropped, or with its parent.
pub(super) struct Proxy {
    pub api: Api,
    command: Command,
    child: Option<Child>,
    socket: PathBuf,
    log: PathBuf,
    /// The socket, once it has no name. Its number stays the same for each new start.
    handle: OwnedFd,
}

impl Proxy {
    /// Whoever can open the socket acts as the user, so `folder` must be private.
    pub fn start(cluster: &Cluster, folder: &Path) -> Result<Self> {
        let name = format!("api-{}", process::own_pid());
        let (socket, log) = (folder.join(&name), folder.join(format!("{name}.log")));
        let handle = OwnedFd::from(File::open(folder).cannot("open the pod's folder")?);
        let mut command = kubectl();
        // By default it rejects `exec` and `attach`, and drops the path of a server's URL, which may be what names the
        // cluster. A socket's path has room for only 107 bytes, so it is relative.
        command
            .args(["proxy", "--append-server-path", "--reject-paths=^$", &format!("--unix-socket={name}")])
            .current_dir(folder);
        command.arg(format!("--context={}", cluster.context)).stderr(File::create(&log).cannot("log for kubectl")?);
        match &cluster.kubeconfig {
            Some(paths) => command.env("KUBECONFIG", paths),
            None => command.env_remove("KUBECONFIG"),
        };
        let api = Api::new(format!("/proc/self/fd/{}", handle.as_raw_fd()).into(), &cluster.namespace);
        let mut proxy = Self { api, command, child: None, socket, log, handle };
        proxy.revive()?;
        Ok(proxy)
    }

    /// Starts it unless it runs.
    pub fn revive(&mut self) -> Result<()> {
        if self.child.as_ref().is_some_and(|child| !process::has_exited(child.id().cast_signed())) {
            return Ok(());
        }
        self.end();
        // It prints a line once it listens.
        if let Some(output) = &mut self.child.insert(start(&mut self.command)?).stdout
            && fd::is_ready(&*output, PROXY_TIMEOUT)
            && output.read(&mut [0; 256]).is_ok_and(|length| length > 0)
        {
            // An agent's sandbox may see the folder, and must not get the user's rights in the cluster.
            return sockets::keep_without_name(&self.socket, &mut self.handle).cannot("open kubectl's socket");
        }
        Err(Error::system(format!("`kubectl proxy` did not start: {}", self.complaint())))
    }

    fn end(&mut self) {
        if let Some(mut child) = self.child.take() {
            // Its group also has any credential plug-in that it is waiting for.
            process::kill_group_of_child(child.id().cast_signed());
            child.wait().log_failure();
        }
        store::log_unless_missing(fs::remove_file(&self.socket));
    }

    /// The last line that it, or a credential plug-in, has written to stderr.
    pub fn complaint(&self) -> String {
        last_line(&fs::read(&self.log).unwrap_or_default())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.end();
        store::log_unless_missing(fs::remove_file(&self.log));
    }
}
