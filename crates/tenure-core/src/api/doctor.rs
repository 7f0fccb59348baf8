//! What this machine can enforce. Each answer comes from trying it.

use std::io;
use std::path::Path;

use serde::Serialize;
use tenure_sys::confinement;
use tenure_sys::{fd, machine};

use super::caller::Caller;
use crate::backend;
pub use crate::backend::trial::Check;
use crate::model::names::SessionName;
use crate::model::record::Backend;

/// These checks come first, in this order. Any other follows them.
const ORDER: &[&str] =
    &["state", "job", "darwin", "subreaper", "cgroup", "pidfd", "fence", "ports", "network", "docker"];

/// The names that Linux, macOS and Windows have for file systems that several machines share.
const NETWORK_FILE_SYSTEMS: &[&str] = &[
    "afpfs",
    "afs",
    "beegfs",
    "ceph",
    "cifs",
    "fuse.glusterfs",
    "fuse.sshfs",
    "gpfs",
    "lustre",
    "nfs",
    "nfs4",
    "smb",
    "smb3",
    "smbfs",
    "webdav",
];

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// What a plain `run` would use.
    pub backend: Backend,
    pub session: SessionName,
    pub checks: Vec<Check>,
    pub system: System,
}

/// What a bug report needs to know of this machine and this executable.
#[derive(Debug, Serialize)]
pub struct System {
    pub tenure: &'static str,
    pub os: &'static str,
    pub release: String,
    pub arch: &'static str,
    /// The executable is the statically linked one of the packages for Linux.
    pub musl: bool,
    /// That of the state folder.
    pub file_system: Option<String>,
    pub no_new_privileges: bool,
    pub seccomp_filters: u32,
    pub macos_sandbox: bool,
}

pub fn state_folder(caller: &Caller) -> Option<&Path> {
    Some(caller.store().ok()?.home())
}

/// Some checks are made only if they are among the `required` ones.
pub fn diagnose(caller: &Caller, required: &[String]) -> Diagnosis {
    // In a sandbox, another folder would be one that the hooks and the user don't look in.
    let fix = super::sandbox::advice_on_state().unwrap_or(
        "set TENURE_HOME to a folder that you can write to; until then runs keep no history, and services can't start",
    );
    let mut checks = vec![Check::new("state", try_state(caller), fix)];
    let trial = backend::try_out(caller.store().ok());
    checks.extend(trial.checks);
    checks.extend(required.iter().find_map(|name| backend::os::check_on_request(name)));
    checks.push(super::network::try_out());
    let file_system = state_folder(caller).and_then(machine::file_system);
    checks.push(check_local(file_system.as_deref()));
    checks.sort_by_key(|check| ORDER.iter().position(|name| *name == check.name).unwrap_or(ORDER.len()));
    let confinement = confinement::own();
    let system = System {
        tenure: env!("CARGO_PKG_VERSION"),
        os: std::env::consts::OS,
        release: machine::release(),
        arch: std::env::consts::ARCH,
        musl: tenure_sys::IS_MUSL,
        file_system,
        no_new_privileges: confinement.no_new_privileges,
        seccomp_filters: confinement.seccomp_filters,
        macos_sandbox: confinement.has_sandbox_profile,
    };
    Diagnosis { backend: trial.takes_plain_run.unwrap_or_default(), session: caller.scope().clone(), checks, system }
}

fn check_local(file_system: Option<&str>) -> Check {
    let found = match file_system.filter(|kind| NETWORK_FILE_SYSTEMS.contains(kind)) {
        Some(kind) => Err(io::Error::other(format!(
            "the state folder is on {kind}, where another machine can garble records and can't reach a keeper"
        ))),
        None => Ok("the state folder is on no known network file system"),
    };
    Check::new("local", found, "set TENURE_HOME to a folder on this machine's own disk")
}

fn try_state(caller: &Caller) -> io::Result<String> {
    let home = caller.store().map_err(io::Error::other)?.home();
    if fd::may_write(home) {
        Ok(home.display().to_string())
    } else {
        Err(io::Error::other(format!("{} is read-only", home.display())))
    }
}

#[test]
fn a_network_file_system_is_named() {
    let check = check_local(Some("nfs4"));
    assert!(!check.available && check.detail.contains("nfs4"));
    assert!(check_local(Some("ext4")).available);
}
