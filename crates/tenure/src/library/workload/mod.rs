//! The builder that describes a task and starts it.

mod command;
mod options;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tenure_core::api;
use tenure_core::api::defaults::Settings;
use tenure_core::api::library::{self, Launch};
use tenure_core::api::with::Wanted;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::record::Record;
use tenure_core::model::slice::parse_slice;
use tenure_core::model::spec::{OnExit, ServiceSpec, Spec};
use tenure_sys::environment::Environment;

use super::output::Capture;
use super::{Handle, Output, ServiceBuilder, Session};

/// The cap of [`Workload::output`], unless one is given.
const DEFAULT_MAX_OUTPUT: usize = 1 << 20;

/// A command to run as a task, with the guarantees and the defaults of `tenure run`.
///
/// The workload ends if this program dies, and lives on if the thread that spawned it ends.
/// Tenure prints nothing: all that it has to say is in the [`Record`].
#[derive(Debug)]
#[must_use = "a workload does nothing until it is run or spawned"]
pub struct Workload {
    spec: Spec,
    settings: Settings,
    /// The command that starts front. It holds the streams, which the workload inherits from front.
    front: Command,
    /// The variables are the command's alone, since the guards need this program's own to start at all.
    environment: Environment,
    name: Option<String>,
    session: Session,
    folder: Option<PathBuf>,
    slice: Option<String>,
    slot: Option<String>,
    /// A task and a service have different defaults for this.
    on_exit: Option<OnExit>,
    max_output: Option<usize>,
    /// The names or ids of the services to bind it to. They are parsed into `wanted` at the start.
    services: Vec<String>,
    wanted: Wanted,
}

impl Workload {
    /// Runs `program`, which is looked for on the workload's `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Session::current().workload(program)
    }

    pub(super) fn in_session(session: Session, command: Vec<OsString>) -> Self {
        Self {
            spec: Spec { quiet: true, ..Spec::new(command) },
            settings: Settings::default(),
            front: api::own_command(),
            environment: Environment::default(),
            name: None,
            session,
            folder: None,
            slice: None,
            slot: None,
            on_exit: None,
            max_output: None,
            services: Vec::new(),
            wanted: Wanted::default(),
        }
    }

    /// A task that does nothing until its input ends. A default timeout is meant for commands, so it has none.
    pub(super) fn idle(session: Session) -> Self {
        let (command, environment) = library::idle_command();
        Self { environment, ..Self::in_session(session, command) }.timeout(Duration::ZERO)
    }

    /// Makes it a service of this name instead of a task.
    pub fn service(self, name: impl Into<String>) -> ServiceBuilder {
        ServiceBuilder::new(self.name(name))
    }

    /// Starts the task.
    ///
    /// # Errors
    ///
    /// If an option is wrong, the session is another's, or Tenure's own processes can't be started. A command that can't
    /// be run is no error, nor is a service of [`Self::with`] that is missing: the record says `not_started`.
    pub fn spawn(mut self) -> Result<Handle, Error> {
        for service in &self.services {
            self.wanted.services.push(service.parse()?);
        }
        self.check_bound_options()?;
        self.spec.on_exit = self.on_exit.unwrap_or(OnExit::Kill);
        let (launch, caller) = (self.launch()?, self.session.caller()?);
        let capture = self.max_output.map(|max_bytes| Capture::start(&mut self.front, max_bytes)).transpose()?;
        Handle::new(library::start_task(&caller, self.front, launch, self.wanted)?, capture)
    }

    /// Starts the task and waits for it.
    ///
    /// # Errors
    ///
    /// As [`Self::spawn`] and [`Handle::wait`].
    pub fn run(self) -> Result<Record, Error> {
        self.spawn()?.wait()
    }

    /// [`Self::run`] with the output captured: its last MiB, or as much as [`Self::capture`] says. It returns when the
    /// task has ended, even if a process with a lease still holds the pipe.
    ///
    /// # Errors
    ///
    /// As [`Self::run`].
    pub fn output(mut self) -> Result<(Record, Output), Error> {
        self.max_output.get_or_insert(DEFAULT_MAX_OUTPUT);
        let mut handle = self.spawn()?;
        Ok((handle.wait()?, handle.take_output()))
    }

    pub(super) fn into_service(
        mut self,
        service: ServiceSpec,
        ttl: Option<Option<Duration>>,
    ) -> Result<(Session, Launch)> {
        if !self.services.is_empty() {
            return Err(Error::usage(
                "only a task can be bound with `with`: give a service the other's URL with `env`",
            ));
        }
        self.check_bound_options()?;
        (self.spec.service, self.settings.ttl) = (Some(service), ttl);
        self.spec.on_exit = self.on_exit.unwrap_or(OnExit::Wait);
        let launch = self.launch()?;
        Ok((self.session, launch))
    }

    /// To ignore these would let a caller believe in a check that was never made.
    fn check_bound_options(&self) -> Result<()> {
        let Wanted { fresh, pinned, require_marker, .. } = self.wanted;
        if self.services.is_empty() && (fresh || pinned || require_marker) {
            return Err(Error::usage("`fresh`, `pinned` and `require_marker` need a service: name one with `with`"));
        }
        Ok(())
    }

    /// Checks the options, and completes them from the defaults.
    fn launch(&self) -> Result<Launch> {
        let name = self.name.clone().map(TryInto::try_into).transpose()?;
        let slice = self.slice.as_deref().map(parse_slice).transpose()?;
        let slot = self.slot.as_deref().map(str::parse).transpose()?;
        let has_nul = |text: &OsStr| text.as_encoded_bytes().contains(&0);
        if self.environment.added().any(|(name, value)| has_nul(name) || has_nul(value)) {
            return Err(Error::usage("a variable holds a NUL byte, which no program can be given"));
        }
        for port in self.settings.share_ports.iter().flatten() {
            super::check_port(*port)?;
        }
        // If the folder is missing, the launch says so.
        let folder = self.folder.as_deref().unwrap_or(Path::new(".")).canonicalize().unwrap_or_default();
        let settings = Settings { slice, ..self.settings.clone() };
        let spec = settings.apply_with_defaults_of(&folder, Spec { name, slot, ..self.spec.clone() })?;
        Ok(Launch { spec, environment: self.environment.clone(), folder: self.folder.clone().map(Into::into) })
    }
}
