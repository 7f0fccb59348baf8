//! What a caller asks for: a command and the terms that it runs under.

mod service;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::service::{Ready, Restart, ServiceSpec, parse_health, parse_http_path};
use super::caps::Limits;
use super::container::{self, ContainerSpec};
use super::error::{Error, Result};
use super::keep::KeepRule;
use super::labels;
use super::names::{Name, stable_hash};
use super::network::{self, MAX_SHARED_PORTS, PrivatePorts};
use super::record::{Backend, Exit, Kind};
use super::signal::Signal;
use super::slice::SliceName;
use super::slot::Slot;
use super::text::printable;
use super::time::MAX_DURATION;

pub(crate) const DEFAULT_GRACE: Duration = Duration::from_secs(5);
pub(crate) const MAX_ATTEMPTS: u32 = 10_000;
const MAX_LABELS: usize = 64;
const MAX_LABEL_KEY: usize = 64;
const MAX_LABEL_VALUE: usize = 1024;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spec {
    pub command: Vec<OsString>,
    /// The digest of the command as `tenure.toml` has it, before the ports of other services were filled in.
    pub written_digest: Option<u64>,
    pub name: Option<Name>,
    pub labels: BTreeMap<String, String>,
    pub quiet: bool,
    pub omit_arguments: bool,
    /// `None` takes the strongest that is available.
    pub backend: Option<Backend>,
    /// For each attempt.
    pub timeout: Option<Duration>,
    pub grace: Duration,
    pub signal: Signal,
    /// The signals from the caller that start the grace period. Any other is only passed on.
    #[serde(default = "default_stop_on")]
    pub stop_on: Vec<Signal>,
    pub on_exit: OnExit,
    pub fail_on_leak: bool,
    pub die_with_parent: bool,
    pub ok_codes: Vec<u32>,
    pub attempts: u32,
    pub backoff: Duration,
    /// Empty means any failure.
    pub retry_on: Vec<u32>,
    pub keep: Vec<KeepRule>,
    pub slot: Option<Slot>,
    /// For a shim: the command runs even if its slice does not exist or can't be entered.
    pub fail_open: bool,
    pub fence: bool,
    #[serde(default)]
    pub private_ports: PrivatePorts,
    /// The ports of the host that its private network is to let through.
    #[serde(default)]
    pub share_ports: Vec<u16>,
    pub allow_breakaway: bool,
    pub best_effort: bool,
    pub limits: Limits,
    /// Those of `limits` that only a project's `[defaults]` ask for.
    #[serde(default)]
    pub project_limits: Limits,
    pub slice: Option<SliceName>,
    /// With one, `command` may be empty: the image then supplies it.
    pub container: Option<ContainerSpec>,
    pub service: Option<ServiceSpec>,
}

/// What becomes of the descendants when the command exits by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum OnExit {
    /// They are asked to stop, and killed after the grace period.
    Kill,
    /// The workload goes on until they have ended too.
    Wait,
    /// They run on under one lease of the session, and the task is over. This is for tasks on Unix, outside a container.
    Session,
}

fn default_stop_on() -> Vec<Signal> {
    vec![Signal::TERM, Signal::HUP]
}

impl Spec {
    pub fn new(command: Vec<OsString>) -> Self {
        Self {
            command,
            written_digest: None,
            name: None,
            labels: BTreeMap::new(),
            quiet: false,
            omit_arguments: false,
            backend: None,
            timeout: None,
            grace: DEFAULT_GRACE,
            signal: Signal::TERM,
            stop_on: default_stop_on(),
            on_exit: OnExit::Kill,
            fail_on_leak: false,
            die_with_parent: false,
            ok_codes: Vec::new(),
            attempts: 1,
            backoff: Duration::ZERO,
            retry_on: Vec::new(),
            keep: Vec::new(),
            slot: None,
            fail_open: false,
            fence: false,
            private_ports: PrivatePorts::No,
            share_ports: Vec::new(),
            allow_breakaway: false,
            best_effort: false,
            limits: Limits::default(),
            project_limits: Limits::default(),
            slice: None,
            container: None,
            service: None,
        }
    }

    pub fn kind(&self) -> Kind {
        if self.service.is_some() { Kind::Service } else { Kind::Task }
    }

    pub(crate) fn is_foreground_service(&self) -> bool {
        self.service.as_ref().is_some_and(|service| service.foreground)
    }

    /// Whether it is a service that leaves its caller, and outlives the tasks around it.
    pub(crate) fn is_detached(&self) -> bool {
        self.service.as_ref().is_some_and(|service| !service.foreground)
    }

    pub fn program(&self) -> String {
        self.command.first().map(|program| program.to_string_lossy().into_owned()).unwrap_or_default()
    }

    pub fn accepts(&self, exit: Exit) -> bool {
        exit.code.is_some_and(|code| code == 0 || self.ok_codes.contains(&code))
    }

    /// Tells one command from another without holding its arguments.
    pub fn command_digest(&self) -> u64 {
        if let Some(digest) = self.written_digest {
            return digest;
        }
        let bytes = self.command.iter().flat_map(|word| word.as_encoded_bytes().iter().copied().chain([0]));
        let container = self.container.as_ref().map(ContainerSpec::identity).unwrap_or_default();
        stable_hash(bytes.chain(container))
    }

    /// Refuses what is past a limit, whichever way it came in.
    pub fn check(&self) -> Result<()> {
        let refuse = |why: String| Err(Error::usage(why));
        if self.command.is_empty() && self.container.is_none() {
            return refuse("no command was given".into());
        }
        if self.command.iter().any(|word| word.as_encoded_bytes().contains(&0)) {
            return refuse("an argument holds a NUL byte, which no program can be given".into());
        }
        if !(1..=MAX_ATTEMPTS).contains(&self.attempts) {
            return refuse(format!("--attempts is {}: use a number from 1 to {MAX_ATTEMPTS}", self.attempts));
        }
        self.check_labels()?;
        if [self.grace, self.backoff].into_iter().chain(self.timeout).any(|duration| duration > MAX_DURATION) {
            return refuse("a duration is longer than 3650 days".into());
        }
        if let Some(signal) =
            self.stop_on.iter().find(|signal| matches!(**signal, Signal::KILL | Signal::STOP | Signal::CHLD))
        {
            return refuse(format!(
                "--stop-on can't take {signal}, which Tenure never passes on: use TERM, HUP, INT or the like"
            ));
        }
        if self.allow_breakaway && !self.best_effort && cfg!(unix) {
            return refuse("--allow-breakaway is for Windows: use --keep, or pass --best-effort to go without".into());
        }
        self.check_on_exit()?;
        self.check_ports()?;
        container::check(self)?;
        self.limits.check()
    }

    fn check_labels(&self) -> Result<()> {
        let refuse = |why: String| Err(Error::usage(why));
        if self.labels.len() > MAX_LABELS {
            return refuse(format!("there are {} labels: the most is {MAX_LABELS}", self.labels.len()));
        }
        for (key, value) in &self.labels {
            if labels::is_reserved(key) {
                return refuse(format!("the label {key} is Tenure's own: choose another key"));
            }
            if key.is_empty() || key.len() > MAX_LABEL_KEY || value.len() > MAX_LABEL_VALUE {
                return refuse(format!(
                    "--label '{}' does not fit: a key has 1 to {MAX_LABEL_KEY} bytes and a value up to {MAX_LABEL_VALUE}",
                    printable(key)
                ));
            }
        }
        Ok(())
    }

    fn check_on_exit(&self) -> Result<()> {
        let why = match self.on_exit {
            OnExit::Kill | OnExit::Wait => return Ok(()),
            OnExit::Session if self.service.is_some() => "a service has a lease already",
            OnExit::Session if self.container.is_some() => "a container ends with its task",
            OnExit::Session if !cfg!(unix) => "on Windows no process can leave its job",
            OnExit::Session => return Ok(()),
        };
        Err(Error::usage(format!("--on-exit session can't be used, since {why}: use kill or wait")))
    }

    fn check_ports(&self) -> Result<()> {
        if self.share_ports.len() > MAX_SHARED_PORTS {
            return Err(Error::usage(format!("at most {MAX_SHARED_PORTS} ports can be shared")));
        }
        match self.service.as_ref().and_then(|service| service.port) {
            Some(port) if self.private_ports != PrivatePorts::No && self.share_ports.contains(&port) => {
                Err(network::shared_and_wanted(port, self.name.as_ref().map_or("the service", Name::as_str)))
            }
            _ => Ok(()),
        }
    }
}

fn not_one_of(text: &str, choices: &str) -> Error {
    Error::usage(format!("'{}' is not one of {choices}", printable(text)))
}

impl FromStr for OnExit {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match text {
            "kill" => Ok(Self::Kill),
            "wait" => Ok(Self::Wait),
            "session" => Ok(Self::Session),
            _ => Err(not_one_of(text, "kill, wait, session")),
        }
    }
}

/// `auto` is `None`.
pub fn parse_backend(text: &str) -> Result<Option<Backend>> {
    match text {
        "auto" => Ok(None),
        "unknown" => Err(not_one_of(text, "the back ends")),
        _ => text.parse().map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_sees_where_arguments_divide() {
        let digest = |words: &[&str]| Spec::new(words.iter().map(OsString::from).collect()).command_digest();
        assert_ne!(digest(&["a", "bc"]), digest(&["ab", "c"]));
    }
}
