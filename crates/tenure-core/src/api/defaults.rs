//! The options that have a default outside the command line, and the order of their sources.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::config::{self, UserConfig};
use super::weakening::{self, Preferences};
use crate::backend;
use crate::model::caps::{Limits, parse_cpus, parse_memory, parse_pids};
use crate::model::container::ContainerSpec;
use crate::model::error::{Error, Result};
use crate::model::keep::{self, KeepRule};
use crate::model::lease::parse_ttl;
use crate::model::network::{PrivatePorts, parse_port};
use crate::model::record::{Backend, Kind};
use crate::model::slice::{SliceName, parse_slice};
use crate::model::spec::{Spec, parse_backend};
use crate::model::text::printable;
use crate::model::time::parse_duration;
use crate::stderr::say;

/// What one source says. `None` leaves the choice to the next.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    pub timeout: Option<Duration>,
    pub grace: Option<Duration>,
    pub backend: Option<Option<Backend>>,
    pub fence: Option<bool>,
    pub private_ports: Option<bool>,
    pub share_ports: Option<Vec<u16>>,
    pub keep: Option<Vec<KeepRule>>,
    pub best_effort: Option<bool>,
    pub memory: Option<Option<u64>>,
    pub pids: Option<Option<u64>>,
    pub cpus: Option<Option<f64>>,
    pub slice: Option<Option<SliceName>>,
    pub ttl: Option<Option<Duration>>,
    pub record_arguments: Option<bool>,
}

/// What the sources outside the command line say in one folder, strongest first.
#[derive(Debug, Clone)]
pub(super) struct Defaults {
    variables: Settings,
    /// With the path of the project's file.
    project: Option<(PathBuf, Settings)>,
    user: Settings,
}

impl Defaults {
    pub fn read(folder: &Path) -> Result<Self> {
        let variables = Settings::from_environment()?;
        Ok(Self { variables, project: config::project_defaults(folder)?, user: UserConfig::load()?.defaults })
    }

    pub fn with_flags(self, flags: Settings) -> Self {
        Self { variables: flags.or(self.variables), ..self }
    }
}

/// Where the explicit settings come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum GivenBy {
    Caller,
    /// They come from a service's own table. The file's `[defaults]` may weaken these, since it asked for them itself.
    Project,
}

pub fn parse_switch(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(Error::usage(format!("'{}' is neither true nor false", printable(text)))),
    }
}

fn variable<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let Some(value) = std::env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    parse(&value.to_string_lossy()).map(Some).map_err(|why| Error::usage(format!("{name}: {why}")).caused_by(why))
}

impl Settings {
    fn from_environment() -> Result<Self> {
        Ok(Self {
            timeout: variable("TENURE_DEFAULT_TIMEOUT", parse_duration)?,
            grace: variable("TENURE_DEFAULT_GRACE", parse_duration)?,
            backend: variable("TENURE_DEFAULT_BACKEND", parse_backend)?,
            fence: variable("TENURE_DEFAULT_FENCE", parse_switch)?,
            private_ports: variable("TENURE_DEFAULT_PRIVATE_PORTS", parse_switch)?,
            share_ports: variable("TENURE_DEFAULT_SHARE_PORTS", |text| text.split(',').map(parse_port).collect())?,
            keep: variable("TENURE_DEFAULT_KEEP", keep::parse_rules)?,
            best_effort: variable("TENURE_DEFAULT_BEST_EFFORT", parse_switch)?,
            memory: variable("TENURE_DEFAULT_MEMORY", parse_memory)?,
            pids: variable("TENURE_DEFAULT_PIDS", parse_pids)?,
            cpus: variable("TENURE_DEFAULT_CPUS", parse_cpus)?,
            slice: variable("TENURE_DEFAULT_SLICE", parse_slice)?,
            ttl: variable("TENURE_DEFAULT_TTL", parse_ttl)?,
            record_arguments: variable("TENURE_RECORD_ARGUMENTS", parse_switch)?,
        })
    }

    pub(super) fn or(self, weaker: Self) -> Self {
        Self {
            timeout: self.timeout.or(weaker.timeout),
            grace: self.grace.or(weaker.grace),
            backend: self.backend.or(weaker.backend),
            fence: self.fence.or(weaker.fence),
            private_ports: self.private_ports.or(weaker.private_ports),
            // These add up, since each source names what it needs.
            share_ports: match (self.share_ports, weaker.share_ports) {
                (Some(own), Some(more)) => Some([own, more].concat()),
                (own, more) => own.or(more),
            },
            keep: self.keep.or(weaker.keep),
            best_effort: self.best_effort.or(weaker.best_effort),
            memory: self.memory.or(weaker.memory),
            pids: self.pids.or(weaker.pids),
            cpus: self.cpus.or(weaker.cpus),
            slice: self.slice.or(weaker.slice),
            ttl: self.ttl.or(weaker.ttl),
            record_arguments: self.record_arguments.or(weaker.record_arguments),
        }
    }

    /// Leaves out the keys of `[defaults]` that `stronger` gives.
    fn without(self, stronger: &Self) -> Self {
        fn unless<T>(own: Option<T>, is_given: bool) -> Option<T> {
            if is_given { None } else { own }
        }
        Self {
            timeout: unless(self.timeout, stronger.timeout.is_some()),
            grace: unless(self.grace, stronger.grace.is_some()),
            backend: unless(self.backend, stronger.backend.is_some()),
            fence: unless(self.fence, stronger.fence.is_some()),
            private_ports: unless(self.private_ports, stronger.private_ports.is_some()),
            keep: unless(self.keep, stronger.keep.is_some()),
            best_effort: unless(self.best_effort, stronger.best_effort.is_some()),
            memory: unless(self.memory, stronger.memory.is_some()),
            pids: unless(self.pids, stronger.pids.is_some()),
            cpus: unless(self.cpus, stronger.cpus.is_some()),
            slice: unless(self.slice, stronger.slice.is_some()),
            ttl: unless(self.ttl, stronger.ttl.is_some()),
            ..self
        }
    }

    /// [`Self::complete`] in the current folder, with its warnings on stderr.
    pub fn apply_with_defaults(self, spec: Spec) -> Result<Spec> {
        self.apply_with_defaults_of(&std::env::current_dir().unwrap_or_default(), spec)
    }

    /// [`Self::apply_with_defaults`] for a command that starts in `folder`.
    pub fn apply_with_defaults_of(self, folder: &Path, spec: Spec) -> Result<Spec> {
        let (spec, warnings) = self.complete(GivenBy::Caller, spec, Defaults::read(folder)?)?;
        for warning in warnings {
            say(warning);
        }
        Ok(spec)
    }

    /// Completes `spec` from these explicit settings and then the defaults. What none of them mentions stays as it is.
    /// Also returns what the caller should be warned of.
    pub(super) fn complete(self, given: GivenBy, mut spec: Spec, defaults: Defaults) -> Result<(Spec, Vec<String>)> {
        let Defaults { mut variables, project, mut user } = defaults;
        if spec.kind() == Kind::Service {
            // A default timeout is for work that ends. A service has its lease.
            (variables.timeout, user.timeout) = (None, None);
        }
        let mut warnings = Vec::new();
        let mut project_settings = Self::default();
        if let Some((path, defaults)) = project {
            project_settings = defaults.without(&self).without(&variables);
            if spec.kind() == Kind::Service {
                project_settings.timeout = None;
            } else {
                project_settings.ttl = None;
            }
            let is_entry = given == GivenBy::Project;
            let caller = if is_entry { variables.clone() } else { self.clone().or(variables.clone()) };
            let has_slot = spec.slot.is_some() && !is_entry;
            let preferences = Preferences { caller: &caller, user: &user, fail_on_leak: spec.fail_on_leak, has_slot };
            for weakening in weakening::remove_weakenings(&mut project_settings, &preferences) {
                warnings.push(format!("{}: {}", path.display(), weakening.describe()));
            }
        }
        spec.project_limits = Limits {
            memory_bytes: project_settings.memory.flatten(),
            pids: project_settings.pids.flatten(),
            cpus: project_settings.cpus.flatten(),
        };
        let requires_private_ports =
            (given == GivenBy::Caller && self.private_ports.is_some()) || variables.private_ports.is_some();
        let names_backend = self.backend.is_some();
        let mut spec = self.or(variables).or(project_settings).or(user).apply_to(spec);
        if requires_private_ports && spec.private_ports == PrivatePorts::Preferred {
            spec.private_ports = PrivatePorts::Required;
        }
        if spec.backend.is_some_and(backend::leaves_the_machine) {
            match &mut spec.container {
                Some(ContainerSpec::Image(image)) => image.pod.is_chosen = true,
                // As a default this says where images run. A session's holder, for one, has none and stays here.
                None if !names_backend => spec.backend = None,
                _ => {}
            }
        }
        spec.check()?;
        backend::check_choice(&spec)?;
        // A shim (`fail_open`) stands in for another program, and must not add warnings to that program's output.
        if spec.quiet || spec.fail_open {
            warnings.clear();
        }
        Ok((spec, warnings))
    }

    fn apply_to(self, mut spec: Spec) -> Spec {
        spec.timeout = self.timeout.filter(|timeout| !timeout.is_zero());
        spec.grace = self.grace.unwrap_or(spec.grace);
        spec.backend = self.backend.unwrap_or(spec.backend);
        spec.fence = self.fence.unwrap_or(spec.fence);
        spec.private_ports = if self.private_ports == Some(true) { PrivatePorts::Preferred } else { PrivatePorts::No };
        spec.share_ports = self.share_ports.unwrap_or_default();
        spec.keep = self.keep.unwrap_or(spec.keep);
        spec.best_effort = self.best_effort.unwrap_or(spec.best_effort);
        spec.limits = Limits {
            memory_bytes: self.memory.unwrap_or(spec.limits.memory_bytes),
            pids: self.pids.unwrap_or(spec.limits.pids),
            cpus: self.cpus.unwrap_or(spec.limits.cpus),
        };
        spec.slice = self.slice.unwrap_or(spec.slice);
        if let Some(service) = &mut spec.service {
            service.ttl = self.ttl.unwrap_or(service.ttl);
        }
        spec.omit_arguments = self.record_arguments == Some(false);
        spec
    }
}

/// Whether commands are recorded with their arguments. A setting that can't be read might forbid that, so it counts as
/// no.
pub fn records_arguments() -> bool {
    match (variable("TENURE_RECORD_ARGUMENTS", parse_switch), UserConfig::load()) {
        (Ok(variable), Ok(user)) => variable.or(user.defaults.record_arguments) != Some(false),
        _ => false,
    }
}
