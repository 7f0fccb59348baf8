//! Doctor's checks on Linux and macOS.

mod caps;

use std::io;

use tenure_sys::fence::Fence;
use tenure_sys::{lineage, process, procfs, sockets};

use super::{Check, check};
use crate::api::caller::Caller;
use crate::backend::cgroup::{Cgroup, cgroupfs};
use crate::backend::docker::engine::Engine;
use crate::model::names::Id;
use crate::model::record::Backend;

/// Also returns the back end that a plain `run` would use.
pub(super) fn checks(caller: &Caller) -> (Backend, Vec<Check>) {
    let (subreaper, cgroup) = (procfs::own_stat(), try_cgroup());
    let backend = match (&subreaper, &cgroup) {
        (Err(_), _) => Backend::Unknown,
        _ if lineage::NEEDS_TRACKING => Backend::Darwin,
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
    if lineage::NEEDS_TRACKING {
        for check in checks.iter_mut().filter(|check| check.name != "ports") {
            (check.available, check.detail, check.fix) = (false, "not on macOS".into(), None);
        }
    }
    if lineage::CAN_TRACK {
        let tracking =
            procfs::own_stat().map(|_| "descendants are tracked, and the record says if one may have been missed");
        checks.insert(0, check("darwin", tracking, "let the sandbox read information about processes"));
    }
    (backend, checks)
}

fn try_cgroup() -> io::Result<String> {
    let parent = cgroupfs::own_if_ours()?;
    Cgroup::create(parent.join(format!("tenure-{}", Id::from_random(tenure_sys::random()))))?.remove();
    Ok(format!("workloads get a cgroup in {}", parent.display()))
}

fn try_docker() -> io::Result<String> {
    let engine = Engine::locate().map_err(io::Error::other)?.with_timeout(std::time::Duration::from_secs(20));
    if !engine.socket.exists() {
        return Err(io::Error::other(format!("there is no engine's socket at {}", engine.socket.display())));
    }
    Ok(format!("Docker {} answers at {}", engine.version()?, engine.socket.display()))
}
