//! The sandbox around this process, as far as `/proc` shows it. Without `/proc`, none is seen.

use std::fs;

use super::procfs;
use crate::model::origin::Confinement;

pub(crate) fn own() -> Confinement {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let number = |field: &str| -> u32 {
        let value = status.lines().find_map(|line| line.strip_prefix(field));
        value.and_then(|value| value.trim().parse().ok()).unwrap_or(0)
    };
    let mut namespaces = Vec::new();
    for kind in ["pid", "net", "mnt", "user"] {
        if let Ok(name) = fs::read_link(format!("/proc/self/ns/{kind}")) {
            namespaces.push(name.to_string_lossy().into_owned());
        }
    }
    Confinement {
        namespaces,
        in_host_pid_namespace: procfs::realm().pid_namespace == procfs::HOST_PID_NAMESPACE,
        no_new_privileges: number("NoNewPrivs:") != 0,
        seccomp_filters: number("Seccomp_filters:"),
    }
}
