//! Doctor's checks on Windows. A cap is tried the way a run would set it up, with no command.

use std::io;

use tenure_sys::job::{Job, JobCaps};
use tenure_sys::{procfs, sockets};

use super::{Check, TRIAL_LIMITS, check};
use crate::api::caller::Caller;
use crate::model::caps::{Cap, Limits};
use crate::model::record::Backend;

/// Also returns the back end that a plain `run` would use.
pub(super) fn checks(_: &Caller) -> (Backend, Vec<Check>) {
    let job = procfs::own_stat().and_then(|own| Job::create(own.identity, false));
    let Limits { memory_bytes, pids, cpus } = TRIAL_LIMITS;
    let held = job.as_ref().map(|job| job.cap(false, JobCaps { memory_bytes, pids, cpus }, None)).unwrap_or_default();
    let held = Limits { memory_bytes: held.memory_bytes, pids: held.pids, cpus: held.cpus };
    let backend = if job.is_ok() { Backend::Job } else { Backend::Unknown };
    let mut checks = vec![
        check("job", job.map(|_| "every descendant is held in a job object"), "let the sandbox make job objects"),
        check(
            "ports",
            sockets::listeners(Some(1)).map(|_| "listeners can be seen and attributed"),
            "let the sandbox read the table of TCP sockets",
        ),
    ];
    checks.extend(Cap::ALL.map(|cap| {
        let trial = if held.has(cap) {
            Ok(format!("the job object enforces --{}", cap.name()))
        } else {
            Err(io::Error::other("this system's job objects do not hold that limit"))
        };
        check(cap.name(), trial, "use Windows 10 or later, or pass --best-effort")
    }));
    (backend, checks)
}
