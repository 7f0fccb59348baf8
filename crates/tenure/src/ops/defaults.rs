//! The options that have a default outside the command line, and the order of their sources.

use std::time::Duration;

use crate::model::error::{Error, Result};
use crate::model::keep::{self, KeepRule};
use crate::model::record::{Backend, Kind};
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
            record_arguments: self.record_arguments.or(weaker.record_arguments),
        }
    }

    /// Completes `spec` from these explicit settings and then the defaults. What none of them
    /// mentions stays as it is.
    pub fn apply_with_defaults(self, mut spec: Spec) -> Result<Spec> {
        let mut defaults = Self::from_environment()?;
        // A default timeout is for work that ends. A service has its lease.
        defaults.timeout.take_if(|_| spec.kind() == Kind::Service);
        let settings = self.or(defaults);
        spec.timeout = settings.timeout.filter(|timeout| !timeout.is_zero());
        spec.grace = settings.grace.unwrap_or(spec.grace);
        spec.backend = settings.backend.unwrap_or(spec.backend);
        spec.fence = settings.fence.unwrap_or(spec.fence);
        spec.keep = settings.keep.unwrap_or(spec.keep);
        spec.best_effort = settings.best_effort.unwrap_or(spec.best_effort);
        spec.omit_arguments = settings.record_arguments == Some(false);
        spec.check().map(|()| spec)
    }
}
