//! All that is left to `kubectl`: reading the kubeconfig and YAML, logging in, and TLS.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenure_sys::log::LogFailure;
use tenure_sys::spawn;

use crate::model::error::{Cannot, Error, Result};
use crate::model::pod::{PodOptions, parse_namespace};
use crate::model::text::clip;
use crate::role;

const MAX_TEMPLATE: u64 = 256 * 1024;
const MAX_COMPLAINT: usize = 300;

/// Enough to find the same cluster from another process, whatever its variables and its current context are by then.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Cluster {
    pub kubeconfig: Option<OsString>,
    pub context: String,
    pub namespace: String,
    /// Where a `kubectl proxy` for this kubeconfig and these variables may be on offer.
    pub shared_proxy: Option<PathBuf>,
}

pub(super) fn kubectl() -> Command {
    as_child(Command::new("kubectl"))
}

/// Its output is captured, and it is killed when this process ends.
pub(super) fn as_child(mut command: Command) -> Command {
    command.env_remove(role::VARIABLE).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    spawn::tie_to_parent(&mut command);
    command
}

pub(super) fn start(command: &mut Command) -> Result<Child> {
    match command.spawn() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            Err(Error::usage("the kubernetes back end needs kubectl: install it, and put it on PATH"))
        }
        child => child.cannot("run kubectl"),
    }
}

pub(super) fn last_line(text: &[u8]) -> String {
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
            kubeconfig: kubeconfig()?,
            context: context["name"].as_str().unwrap_or_default().into(),
            namespace: parse_namespace(namespace.unwrap_or("default"))?,
            shared_proxy: None,
        })
    }
}

/// The variable's value, with each path made absolute.
pub(super) fn kubeconfig() -> Result<Option<OsString>> {
    let Some(list) = std::env::var_os("KUBECONFIG") else { return Ok(None) };
    let paths = std::env::split_paths(&list).filter_map(|path| std::path::absolute(path).ok());
    std::env::join_paths(paths).map(Some).cannot("use KUBECONFIG")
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
