//! The options that have a default outside the command line, and the order of their sources.

use std::time::Duration;

use super::config::{self, UserConfig};
use crate::model::caps::{Limits, parse_cpus, parse_memory, parse_pids};
use crate::model::error::{Error, Result};
use crate::model::keep::{self, KeepRule};
use crate::model::record::{Backend, Kind};
use crate::model::slice::{SliceName, parse_slice};
use crate::model::spec::{Spec, parse_backend};
use crate::model::text::printable;
use crate::model::time::parse_duration;

/// What one source says. `None` leaves the choice to the next.
#[derive(Debug, Clone, Default)]
pub(crate) struct Settings {
    pub timeout: Option<Duration>,
    pub grace: Option<Duration>,
    pub backend: Option<Option<Backend>>,
    pub fence: Option<bool>,
    pub keep: Option<Vec<KeepRule>>,
    pub best_effort: Option<bool>,
    pub memory: Option<Option<u64>>,
    pub pids: Option<Option<u64>>,
    pub cpus: Option<Option<f64>>,
    pub slice: Option<Option<SliceName>>,
    pub record_arguments: Option<bool>,
}

pub(crate) fn parse_switch(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Error::usage(format!("'{}' is neither true nor false", printable(text)))),
    }
}

fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value.map(|value| parse(&value.to_string_lossy()).map_err(|why| Error::usage(format!("{name}: {why}")))).transpose()
}

impl Settings {
    fn from_environment() -> Result<Self> {
        Ok(Self {
            timeout: variable("TENURE_DEFAULT_TIMEOUT", parse_duration)?,
            grace: variable("TENURE_DEFAULT_GRACE", parse_duration)?,
            backend: variable("TENURE_DEFAULT_BACKEND", parse_backend)?,
            fence: variable("TENURE_DEFAULT_FENCE", parse_switch)?,
            keep: variable("TENURE_DEFAULT_KEEP", keep::parse_rules)?,
            best_effort: variable("TENURE_DEFAULT_BEST_EFFORT", parse_switch)?,
            memory: variable("TENURE_DEFAULT_MEMORY", parse_memory)?,
            pids: variable("TENURE_DEFAULT_PIDS", parse_pids)?,
            cpus: variable("TENURE_DEFAULT_CPUS", parse_cpus)?,
            slice: variable("TENURE_DEFAULT_SLICE", parse_slice)?,
            record_arguments: variable("TENURE_RECORD_ARGUMENTS", parse_switch)?,
        })
    }

    fn or(self, weaker: Self) -> Self {
        Self {
            timeout: self.timeout.or(weaker.timeout),
            grace: self.grace.or(weaker.grace),
            backend: self.backend.or(weaker.backend),
            fence: self.fence.or(weaker.fence),
            keep: self.keep.or(weaker.keep),
            best_effort: self.best_effort.or(weaker.best_effort),
            memory: self.memory.or(weaker.memory),
            pids: self.pids.or(weaker.pids),
            cpus: self.cpus.or(weaker.cpus),
            slice: self.slice.or(weaker.slice),
            record_arguments: self.record_arguments.or(weaker.record_arguments),
        }
    }

    /// Completes `spec` from these explicit settings and then the defaults. What none of them
    /// mentions stays as it is.
    pub fn apply_with_defaults(self, mut spec: Spec) -> Result<Spec> {
        let mut defaults = Self::from_environment()?.or(config::project_defaults()?).or(UserConfig::load()?.defaults);
        // A default timeout is for work that ends. A service has its lease.
        defaults.timeout.take_if(|_| spec.kind() == Kind::Service);
        let settings = self.or(defaults);
        spec.timeout = settings.timeout.filter(|timeout| !timeout.is_zero());
        spec.grace = settings.grace.unwrap_or(spec.grace);
        spec.backend = settings.backend.unwrap_or(spec.backend);
        spec.fence = settings.fence.unwrap_or(spec.fence);
        spec.keep = settings.keep.unwrap_or(spec.keep);
        spec.best_effort = settings.best_effort.unwrap_or(spec.best_effort);
        spec.limits = Limits {
            memory_bytes: settings.memory.unwrap_or(spec.limits.memory_bytes),
            pids: settings.pids.unwrap_or(spec.limits.pids),
            cpus: settings.cpus.unwrap_or(spec.limits.cpus),
        };
        spec.slice = settings.slice.unwrap_or(spec.slice);
        spec.omit_arguments = settings.record_arguments == Some(false);
        spec.check().map(|()| spec)
    }
}
