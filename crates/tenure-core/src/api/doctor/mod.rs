//! What this machine can enforce. Each answer comes from trying it.

#[cfg(unix)]
mod caps;
#[cfg(windows)]
mod job;

use std::io;

use serde::Serialize;
#[cfg(unix)]
use tenure_sys::fence::Fence;
#[cfg(unix)]
use tenure_sys::lineage;
use tenure_sys::{fd, process, procfs, sockets};

use super::caller::Caller;
#[cfg(unix)]
use crate::backend::cgroup::Cgroup;
#[cfg(unix)]
use crate::backend::docker::engine::Engine;
use crate::backend::{Container, cgroupfs};
use crate::model::caps::Limits;
use crate::model::names::{Id, SessionName};
use crate::model::record::Backend;

const TRIAL: Limits = Limits { memory_bytes: Some(1 << 30), pids: Some(1024), cpus: Some(1.0) };

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub available: bool,
    pub detail: String,
    /// How to get it, if it is missing.
    pub fix: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// What a plain `run` would use.
    pub backend: Backend,
    pub session: SessionName,
    pub checks: Vec<Check>,
}

fn check(name: &'static str, trial: io::Result<impl Into<String>>, fix: &'static str) -> Check {
    let (available, fix) = (trial.is_ok(), trial.is_err().then_some(fix));
    Check { name, available, detail: trial.map_or_else(|why| why.to_string(), Into::into), fix }
}

pub fn diagnose(caller: &Caller) -> Diagnosis {
    let state = check(
        "state",
        try_state(caller),
        "set TENURE_HOME to a folder that you can write to; until then runs keep no history, and services can't start",
    );
    #[cfg(unix)]
    let (backend, checks) = checks(caller);
    #[cfg(windows)]
    let (backend, checks) = job::checks();
    Diagnosis { backend, session: caller.scope().clone(), checks: std::iter::once(state).chain(checks).collect() }
}

/// Also what a plain `run` would use.
#[cfg(unix)]
fn checks(caller: &Caller) -> (Backend, Vec<Check>) {
    let (subreaper, cgroup) = (procfs::own_stat(), try_cgroup());
    let backend = match (&subreaper, &cgroup) {
        (Err(_), _) => Backend::Unknown,
        _ if lineage::IS_NEEDED => Backend::Darwin,
        (_, Ok(_)) => Backend::Cgroup,
        (_, Err(_)) => Backend::Subreaper,
    };
    let mut checks = vec![
        check(
            "subreaper",
            subreaper.map(|_| "every descendant is found and ended, with no privilege"),
            "mount a proc file system on /proc",
        ),
        check(
            "cgroup",
            cgroup,
            "work in a delegated cgroup, as in `systemd-run --user --scope --slice=agent -p Delegate=yes $SHELL`; it matters if both guards are killed at once",
        ),
        check(
            "pidfd",
            process::open_handle(process::own_pid()).map(|_| "a signal can't reach a process that has reused a PID"),
            "use Linux 5.3 or later, and allow pidfd_open in the sandbox",
        ),
        check(
            "fence",
            Fence::new().map(|_| "--fence keeps a workload's signals inside it"),
            "use Linux 6.12 or later, with landlock among its security modules",
        ),
        check(
            "ports",
            sockets::listeners(Some(1)).map(|_| "listeners can be seen and attributed"),
            "allow netlink sockets or /proc/net in the sandbox",
        ),
        check(
            "docker",
            try_docker(),
            "run a Docker engine on this machine; only --image and `compose` services need one",
        ),
    ];
    checks.extend(caps::checks(caller.store().ok()));
    if lineage::IS_NEEDED {
        for check in checks.iter_mut().filter(|check| check.name != "ports") {
            (check.available, check.detail, check.fix) = (false, "not on macOS".into(), None);
        }
    }
    if lineage::IS_POSSIBLE {
        let tracking =
            procfs::own_stat().map(|_| "descendants are tracked, and the record says if one may have been missed");
        checks.insert(0, check("darwin", tracking, "let the sandbox read information about processes"));
    }
    (backend, checks)
}

fn try_state(caller: &Caller) -> io::Result<String> {
    let home = caller.store().map_err(io::Error::other)?.home();
    if fd::may_write(home) {
        Ok(home.display().to_string())
    } else {
        Err(io::Error::other(format!("{} is read-only", home.display())))
    }
}

#[cfg(unix)]
fn try_cgroup() -> io::Result<String> {
    let parent = cgroupfs::own_if_ours()?;
    Cgroup::create(parent.join(format!("tenure-{}", Id::from_random(tenure_sys::random()))))?.release();
    Ok(format!("workloads get a cgroup in {}", parent.display()))
}

#[cfg(unix)]
fn try_docker() -> io::Result<String> {
    let engine = Engine::locate().map_err(io::Error::other)?.with_patience(std::time::Duration::from_secs(20));
    if !engine.socket.exists() {
        return Err(io::Error::other(format!("there is no engine's socket at {}", engine.socket.display())));
    }
    Ok(format!("Docker {} answers at {}", engine.version()?, engine.socket.display()))
}
