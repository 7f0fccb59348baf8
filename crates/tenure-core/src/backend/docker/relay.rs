//! The relay stands for the command outside its container. This is what it does for an engine of either kind.

use std::ffi::OsString;
use std::time::Duration;

use serde_json::Value;
use tenure_sys::log::LogFailure;
use tenure_sys::signals::{self, Signals};

use super::compose::Service;
use super::describe::{self, Additions, Overrides};
use super::engine::Engine;
use super::hooks::{Hooks, Stage};
use super::lifecycle::Lifecycle;
use super::notes::ContainerStatus;
use super::{local, remote, rootless};
use crate::backend::container::protocol::{InitConfig, port_inside};
use crate::backend::container::{DEFAULT_LIMITS, relay};
use crate::model::caps::Limits;
use crate::model::container::ContainerSpec;
use crate::model::error::{Cannot, Error, Result};
use crate::model::record::{ContainerInfo, Exit};
use crate::model::signal::Signal;
use crate::model::spec::DEFAULT_GRACE;
use crate::model::text::with_port;
use crate::model::time::format_duration;
use crate::stderr::say;

/// How long init has to answer, once the engine has started it.
pub(super) const INIT_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type RelayConfig = relay::RelayConfig<ContainerStatus>;

pub(super) struct Relay<'a> {
    pub config: &'a RelayConfig,
    pub status: &'a mut ContainerStatus,
    pub engine: Engine,
    pub is_remote: bool,
    pub is_rootless: bool,
}

/// A container that has been made for this attempt.
pub(super) struct Made {
    /// The full ID.
    pub id: String,
    pub compose: Option<Service>,
}

/// All that is needed to send the command.
pub(super) struct Prepared {
    pub container: ContainerInfo,
    pub config: InitConfig,
    pub lifecycle: Lifecycle,
}

pub(in crate::backend) fn run(encoded: &str) -> ! {
    relay::run(encoded, run_attempt)
}

fn run_attempt(config: &RelayConfig, status: &mut ContainerStatus, command: Vec<OsString>) -> Result<()> {
    // A workload stays with the engine of its first attempt, which has its images, volumes and neighbours.
    let engine = match &status.request {
        Some(earlier) => earlier.engine.clone(),
        None => Engine::locate()?,
    };
    let mut relay = Relay { config, status, engine, is_remote: false, is_rootless: false };
    relay.remove_earlier()?;
    let version = relay.engine.version().cannot("use the engine")?;
    relay.is_remote = version.is_remote();
    relay.is_rootless = relay.engine.is_rootless(relay.is_remote).cannot("use the engine")?;
    if relay.is_remote { remote::run(relay, &version, command) } else { local::run(relay, command) }
}

impl Relay<'_> {
    pub fn save(&self) -> Result<()> {
        self.config.save(self.status)
    }

    /// Tells the keeper if the hooks have changed the attempt.
    pub fn note_hooks(&mut self, lifecycle: &Lifecycle) {
        if lifecycle.update(&mut self.status.latest, &self.config.spec) {
            self.save().log_failure();
            self.config.notes.notify();
        }
    }

    fn wanted_limits(&self) -> Limits {
        let is_image = matches!(self.config.spec.container, Some(ContainerSpec::Image(_)));
        let defaults = if is_image { DEFAULT_LIMITS } else { Limits::default() };
        self.config.spec.limits.or(defaults).tightest(self.config.outer_limits)
    }

    pub fn limits_to_ask_for(&self) -> Limits {
        if self.is_rootless && !self.is_remote {
            rootless::possible(self.wanted_limits())
        } else {
            self.wanted_limits()
        }
    }

    pub fn make(&mut self, additions: &Additions) -> Result<Made> {
        match &self.config.spec.container {
            Some(ContainerSpec::Image(image)) => {
                Ok(Made { id: self.make_from_image(image, additions)?, compose: None })
            }
            Some(ContainerSpec::Compose(name)) => self.make_from_compose(name, additions),
            Some(ContainerSpec::Exec(_)) | None => Err(Error::usage("the docker back end needs --image")),
        }
    }

    pub fn start(&self, made: &Made) -> Result<()> {
        let started = match &made.compose {
            Some(service) => service.start(&made.id),
            None => self.engine.start(&made.id),
        };
        started.cannot("start the container")
    }

    /// A signal that came before the command can only mean that it is not to start.
    pub fn give_up_if_signalled(&self, signals: &Signals) {
        let ends = [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT, self.config.spec.signal];
        let ending =
            signals.take().into_iter().find(|it| ends.contains(&it.signal) && !signals::was_ignored(it.signal));
        if let Some(received) = ending {
            signals::exit_as(Exit::by_signal(received.signal));
        }
    }

    /// Notes the caps that are in force, and refuses to go without one that the caller has asked for.
    pub fn check_limits(&mut self, in_force: Limits) -> Result<()> {
        self.status.latest.limits = in_force;
        self.status.latest.unenforced = describe::dropped(self.wanted_limits(), in_force);
        if self.config.spec.slice.is_some() {
            self.status.latest.unenforced.push("slice".into());
        }
        match describe::dropped(self.config.spec.limits, in_force).first() {
            Some(cap) if !self.config.spec.best_effort => Err(Error::system(format!(
                "the engine can't enforce --{cap}: `docker info` or `podman info` says what it lacks, and \
                 --best-effort runs without it"
            ))),
            _ => Ok(()),
        }
    }

    pub fn prepare(&mut self, made: Made, inspected: &Value, command: Vec<OsString>) -> Result<Prepared> {
        let spec = &self.config.spec;
        let (mut lifecycle, mut overrides) = (Lifecycle::new(spec, None, None), Overrides::default());
        if let Some(service) = made.compose {
            let has_grace_period = service.has_grace_period();
            let post_start = Hooks::of(Stage::PostStart, &self.engine, &made.id, service.post_start);
            let pre_stop = Hooks::of(Stage::PreStop, &self.engine, &made.id, service.pre_stop);
            (lifecycle, overrides) = (Lifecycle::new(spec, post_start, pre_stop), service.overrides);
            if has_grace_period {
                take_grace_period(&mut lifecycle, inspected);
            }
        }
        let command = if command.is_empty() {
            take_stop_signal(&mut lifecycle, inspected);
            self.own_command(inspected, overrides)?
        } else {
            with_port(&command, port_inside(spec))
        };
        lifecycle.update(&mut self.status.latest, spec);
        let image = inspected["Config"]["Image"].as_str().unwrap_or_default().into();
        let config = InitConfig::new(spec, command, lifecycle.grace);
        Ok(Prepared { container: ContainerInfo { id: made.id, image }, config, lifecycle })
    }

    fn own_command(&mut self, inspected: &Value, overrides: Overrides) -> Result<Vec<OsString>> {
        let image = self.engine.inspect_image(inspected["Image"].as_str().unwrap_or_default());
        let words = describe::own_command(&image.cannot("inspect the image")?, overrides);
        if words.is_empty() {
            return Err(Error::usage("the image has no command of its own: give one"));
        }
        self.status.latest.own_command.clone_from(&words);
        Ok(words.into_iter().map(OsString::from).collect())
    }
}

/// The file's `stop_grace_period` replaces only the default.
fn take_grace_period(lifecycle: &mut Lifecycle, inspected: &Value) {
    let Some(period) = describe::stop_timeout(inspected) else { return };
    if lifecycle.grace == DEFAULT_GRACE {
        lifecycle.grace = period;
    } else if lifecycle.grace < period {
        let [grace, period] = [lifecycle.grace, period].map(format_duration);
        say(format_args!("the Compose file's `stop_grace_period` of {period} gives way to a `grace` of {grace}"));
    }
}

/// The image's own stop signal replaces only the default.
fn take_stop_signal(lifecycle: &mut Lifecycle, inspected: &Value) {
    if lifecycle.stop_signal != Signal::TERM {
        return;
    }
    let Some(name) = describe::stop_signal(inspected) else { return };
    match name.parse() {
        Ok(signal) => lifecycle.stop_signal = signal,
        Err(_) => say(format_args!("`stop_signal` is ignored: Tenure sends TERM, since it does not know {name:?}")),
    }
}
