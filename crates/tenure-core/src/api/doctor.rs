//! What this machine can enforce. Each answer comes from trying it.

use std::io;

use serde::Serialize;
use tenure_sys::fd;

use super::caller::Caller;
use crate::backend;
pub use crate::backend::trial::Check;
use crate::model::names::SessionName;
use crate::model::record::Backend;

/// These checks come first, in this order. Any other follows them.
const ORDER: &[&str] = &["state", "job", "darwin", "subreaper", "cgroup", "pidfd", "fence", "ports", "docker"];

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// What a plain `run` would use.
    pub backend: Backend,
    pub session: SessionName,
    pub checks: Vec<Check>,
}

pub fn diagnose(caller: &Caller) -> Diagnosis {
    let mut checks = vec![Check::new(
        "state",
        try_state(caller),
        "set TENURE_HOME to a folder that you can write to; until then runs keep no history, and services can't start",
    )];
    let trial = backend::try_out(caller.store().ok());
    checks.extend(trial.checks);
    checks.sort_by_key(|check| ORDER.iter().position(|name| *name == check.name).unwrap_or(ORDER.len()));
    Diagnosis { backend: trial.takes_plain_run.unwrap_or_default(), session: caller.scope().clone(), checks }
}

fn try_state(caller: &Caller) -> io::Result<String> {
    let home = caller.store().map_err(io::Error::other)?.home();
    if fd::may_write(home) {
        Ok(home.display().to_string())
    } else {
        Err(io::Error::other(format!("{} is read-only", home.display())))
    }
}
