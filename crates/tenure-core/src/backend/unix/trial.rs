//! Trying out what belongs to no back end.

use tenure_sys::fence::Fence;
use tenure_sys::{lineage, process, procfs, sockets};

use crate::backend::trial::{Check, Trial};

pub(in crate::backend) fn add_checks(trial: &mut Trial) {
    trial.checks.extend([
        Check::new(
            "pidfd",
            process::open_handle(process::own_pid()).map(|_| "a signal can't reach a process that has reused a PID"),
            "use Linux 5.3 or later, and allow pidfd_open in the sandbox",
        ),
        Check::new(
            "fence",
            Fence::new().map(|_| "--fence keeps a workload's signals inside it"),
            "use Linux 6.12 or later, with landlock among its security modules",
        ),
        Check::new(
            "ports",
            sockets::listeners(Some(1)).map(|_| "listeners can be seen and attributed"),
            if lineage::NEEDS_TRACKING {
                "allow process-info* in the sandbox"
            } else {
                "allow netlink sockets or /proc/net in the sandbox"
            },
        ),
    ]);
    // Without a view of processes no run can start, whatever else is there.
    if procfs::own_stat().is_err() {
        trial.takes_plain_run = None;
    }
    if lineage::NEEDS_TRACKING {
        for check in &mut trial.checks {
            if !["darwin", "ports"].contains(&check.name) {
                (check.available, check.detail, check.fix) = (false, "not on macOS".into(), None);
            }
        }
    }
}
