//! Trying out a job object. A cap is tried the way a run would set it up, with no command.

use std::io;

use tenure_sys::job::{Job, JobCaps};
use tenure_sys::procfs;

use crate::backend::trial::{Check, TRIAL_LIMITS, Trial};
use crate::model::caps::{Cap, Limits};
use crate::model::record::BackendName;

pub(super) fn try_out() -> Trial {
    let job = procfs::own_stat().and_then(|own| Job::create(own.identity, false));
    let Limits { memory_bytes, pids, cpus } = TRIAL_LIMITS;
    let held = job.as_ref().map(|job| job.cap(false, JobCaps { memory_bytes, pids, cpus }, None)).unwrap_or_default();
    let held = Limits { memory_bytes: held.memory_bytes, pids: held.pids, cpus: held.cpus };
    let found = job.map(|_| "every descendant is held in a job object");
    let mut trial = Trial::of_default(BackendName::Job, Check::new("job", found, "let the sandbox make job objects"));
    for cap in Cap::ALL {
        let found = if held.has(cap) {
            Ok(format!("the job object enforces --{}", cap.name()))
        } else {
            Err(io::Error::other("this system's job objects do not hold that limit"))
        };
        trial.checks.push(Check::new(cap.name(), found, "use Windows 10 or later, or pass --best-effort"));
    }
    trial
}
