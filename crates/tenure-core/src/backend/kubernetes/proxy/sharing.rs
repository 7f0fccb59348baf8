//! Which workloads may share a proxy, and how one gets it from the [`holder`](super::holder).

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tenure_sys::environment::Environment;
use tenure_sys::log::LogFailure;
use tenure_sys::{confinement, sockets};

use super::holder::{READY_LINE, SOCKET};
use crate::backend::SharedHelper;
use crate::backend::container::exec_socket::is_from_sandbox;
use crate::backend::container::{descriptors, notes};
use crate::backend::kubernetes::kubectl::{self, Cluster};
use crate::model::container::ContainerSpec;
use crate::model::spec::Spec;
use crate::role::{self, Role};
use crate::store::{self, Store};
use crate::{sandbox, wire};

const FOLDER: &str = "clusters";
/// A credential plug-in may read any variable, so all but these must be the same.
const IGNORED_NAMES: [&str; 6] = ["_", "PWD", "OLDPWD", "SHLVL", "TRACEPARENT", "KUBECONFIG"];
const IGNORED_PREFIXES: [&str; 2] = ["TENURE_", "PYTEST_"];
/// The holder may have to start `kubectl` first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(70);

/// The holder that a pod's workload would use. `None` for any other workload, or where no proxy can be shared.
pub(crate) fn describe_holder(spec: &Spec, store: &Store) -> Option<SharedHelper> {
    let Some(ContainerSpec::Image(image)) = &spec.container else { return None };
    if !image.pod.is_chosen || !sockets::IS_REACHED_BY_DESCRIPTOR || sandbox::current().is_some() {
        return None;
    }
    let kubeconfig = kubectl::kubeconfig().ok()?;
    let files = match kubeconfig.as_ref().filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(list).collect(),
        None => vec![std::env::home_dir()?.join(".kube/config")],
    };
    if !files.iter().any(|file: &PathBuf| file.exists()) {
        return None;
    }
    let mut parts = vec![format!("{:?} {:?}", image.pod.context, confinement::own()).into_bytes()];
    for file in files {
        // A FIFO can be read only once.
        if file.exists() && !file.is_file() {
            return None;
        }
        parts.push(std::fs::read(&file).unwrap_or_default());
        parts.push(file.into_os_string().into_encoded_bytes());
    }
    let name = holder_name(std::env::vars_os().collect(), &parts);

    let folder = std::path::absolute(store.home().join(FOLDER).join(&name)).ok()?;
    let mut environment = Environment::default();
    environment.set(role::VARIABLE, Role::ProxyHolder.prefix() + folder.to_str()?);
    if let Some(list) = kubeconfig {
        environment.set("KUBECONFIG", list);
    }
    Some(SharedHelper { name: name.parse().ok()?, folder, environment, ready_line: READY_LINE })
}

fn holder_name(variables: BTreeMap<OsString, OsString>, parts: &[Vec<u8>]) -> String {
    let mut digest = Sha256::new();
    let mut add = |bytes: &[u8]| {
        digest.update(bytes.len().to_be_bytes());
        digest.update(bytes);
    };
    for (name, value) in variables {
        let name = name.to_string_lossy();
        if !IGNORED_NAMES.contains(&&*name) && !IGNORED_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
            add(name.as_bytes());
            add(value.as_encoded_bytes());
        }
    }
    for part in parts {
        add(part);
    }
    let digits: String = digest.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("kubectl-{digits}")
}

/// Removes the folders of holders that were killed.
pub(in crate::backend::kubernetes) fn remove_stale_folders(store: &Store) {
    let all = store.home().join(FOLDER);
    for folder in store::names_in(&all).log_failure().unwrap_or_default().iter().map(|name| all.join(name)) {
        if notes::connect(&folder, SOCKET).is_err_and(|cause| cause.kind() == io::ErrorKind::ConnectionRefused) {
            store::log_unless_missing(std::fs::remove_dir_all(folder));
        }
    }
}

/// The holder keeps its proxy for as long as one of these lives.
pub(super) struct Share {
    _connection: UnixStream,
    pub log: PathBuf,
}

impl Share {
    /// Makes `handle` refer to the proxy's socket.
    pub fn take(folder: &Path, cluster: &Cluster, handle: &mut OwnedFd) -> io::Result<Self> {
        let mut connection = notes::connect(folder, SOCKET)?;
        if is_from_sandbox(&connection) {
            return Err(io::Error::other("the proxy's holder is in a sandbox"));
        }
        connection.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        connection.write_all(&wire::encode(cluster)?)?;
        let mut answer = [0; 8192];
        let (length, socket) = descriptors::receive_with_descriptor(&connection, &mut answer)?;
        let socket = socket.ok_or_else(|| io::Error::other("the holder has given no proxy"))?;
        let log = wire::decode(&answer[..length])?;
        rustix::io::dup2(socket, handle)?;
        rustix::io::fcntl_setfd(handle, rustix::io::FdFlags::CLOEXEC)?;
        Ok(Self { _connection: connection, log })
    }
}

#[test]
fn callers_that_could_log_in_differently_share_no_proxy() {
    let name = |variable: &str, file: &str| holder_name([(variable.into(), "a".into())].into(), &[file.into()]);
    assert_eq!(name("PWD", "x"), name("TENURE_SESSION", "x"));
    assert_ne!(name("PWD", "x"), name("AWS_PROFILE", "x"));
    assert_ne!(name("PWD", "x"), name("PWD", "y"));
}
