//! What this machine can enforce. Each answer comes from trying it.

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::io;

use serde::Serialize;
use tenure_sys::fd;

use super::caller::Caller;
use crate::model::caps::Limits;
use crate::model::names::SessionName;
use crate::model::record::Backend;

const TRIAL_LIMITS: Limits = Limits { memory_bytes: Some(1 << 30), pids: Some(1024), cpus: Some(1.0) };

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
    match trial {
        Ok(detail) => Check { name, available: true, detail: detail.into(), fix: None },
        Err(why) => Check { name, available: false, detail: why.to_string(), fix: Some(fix) },
    }
}

pub fn diagnose(caller: &Caller) -> Diagnosis {
    let state = check(
        "state",
        try_state(caller),
        "set TENURE_HOME to a folder that you can write to; until then runs keep no history, and services can't start",
    );
    let (backend, checks) = os::checks(caller);
    Diagnosis { backend, session: caller.scope().clone(), checks: std::iter::once(state).chain(checks).collect() }
}

fn try_state(caller: &Caller) -> io::Result<String> {
    let home = caller.store().map_err(io::Error::other)?.home();
    if fd::may_write(home) {
        Ok(home.display().to_string())
    } else {
        Err(io::Error::other(format!("{} is read-only", home.display())))
    }
}
