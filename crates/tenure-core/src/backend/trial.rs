//! What a back end finds when it is tried out on this machine, for `tenure doctor`.

use std::io;

use serde::Serialize;

use crate::model::caps::Limits;
use crate::model::record::BackendName;

/// Caps that any machine has room for.
pub(super) const TRIAL_LIMITS: Limits = Limits { memory_bytes: Some(1 << 30), pids: Some(1024), cpus: Some(1.0) };

/// Something that this machine has or lacks.
#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub available: bool,
    pub detail: String,
    /// How to get it, if it is missing.
    pub fix: Option<&'static str>,
}

impl Check {
    pub fn new(name: &'static str, result: io::Result<impl Into<String>>, fix: &'static str) -> Self {
        match result {
            Ok(detail) => Self { name, available: true, detail: detail.into(), fix: None },
            Err(why) => Self { name, available: false, detail: why.to_string(), fix: Some(fix) },
        }
    }
}

#[derive(Default)]
pub(crate) struct Trial {
    pub checks: Vec<Check>,
    /// Set if this back end would take a workload that asks for nothing.
    pub takes_plain_run: Option<BackendName>,
}

impl Trial {
    /// For a back end that takes a plain run whenever its one check passes.
    pub(super) fn of_default(name: BackendName, check: Check) -> Self {
        Self { takes_plain_run: if check.available { Some(name) } else { None }, checks: vec![check] }
    }
}
