//! The builder that describes a task and starts it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tenure_core::api;
use tenure_core::api::defaults::Settings;
use tenure_core::api::library::{self, Launch};
use tenure_core::api::with::Wanted;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::record::{Backend, Record};
use tenure_core::model::signal::Signal;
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

    fn change<T>(mut self, change: impl FnOnce(&mut Self) -> T) -> Self {
        change(&mut self);
        self
    }

    fn on_front(mut self, change: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        change(&mut self.front);
        self
    }

    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.change(|it| it.spec.command.extend(arguments.into_iter().map(|argument| argument.as_ref().into())))
    }

    /// Sets a variable for the command.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.change(|it| it.environment.set(name, value))
    }

    /// Hides a variable from the command.
    pub fn env_remove(self, name: impl AsRef<OsStr>) -> Self {
        self.change(|it| it.environment.remove(name))
    }

    /// Hides all of this program's variables from the command.
    pub fn env_clear(self) -> Self {
        self.change(|it| it.environment.clear())
    }

    /// Sets the folder that the command starts in, and whose `tenure.toml` gives its defaults.
    pub fn current_dir(self, folder: impl AsRef<Path>) -> Self {
        self.change(|it| it.folder = Some(folder.as_ref().into()))
    }

    /// Sets the command's input. By default it is inherited.
    pub fn stdin(self, stdin: impl Into<Stdio>) -> Self {
        self.on_front(|front| front.stdin(stdin))
    }

    /// Sets the command's output. By default it is inherited.
    pub fn stdout(self, stdout: impl Into<Stdio>) -> Self {
        self.on_front(|front| front.stdout(stdout))
    }

    /// Sets the command's error output. By default it is inherited.
    pub fn stderr(self, stderr: impl Into<Stdio>) -> Self {
        self.on_front(|front| front.stderr(stderr))
    }

    /// Collects the command's output and error output together, for [`Handle::take_output`], in place of
    /// [`Self::stdout`] and [`Self::stderr`]. Only the last `max_bytes` are kept, and the command never waits for a reader.
    pub fn capture(self, max_bytes: usize) -> Self {
        self.change(|it| it.max_output = Some(max_bytes))
    }

    /// Binds the task to a [`Service`](super::Service), or to the one of this name, as `tenure with` does.
    ///
    /// The command gets `TENURE_URL_<NAME>` and `TENURE_PORT_<NAME>`, and passes only if one generation held the service's
    /// port throughout. The record's `attribution` has the evidence. [`Self::spawn`] first waits for the service, and
    /// starts it if it is missing and `tenure.toml` names it.
    pub fn with(self, service: impl AsRef<str>) -> Self {
        self.change(|it| it.services.push(service.as_ref().into()))
    }

    /// Restarts any of its services that may be stale, and rejects a run during which their sources change.
    pub fn fresh(self, fresh: bool) -> Self {
        self.change(|it| it.wanted.fresh = fresh)
    }

    /// Gives the command URLs that reach one generation each, and wants a request to each. The proxy that answers them
    /// is started from an installed `tenure`.
    pub fn pinned(self, pinned: bool) -> Self {
        self.change(|it| it.wanted.pinned = pinned)
    }

    /// Wants each of its services to send its own `Tenure-Marker` header.
    pub fn require_marker(self, require: bool) -> Self {
        self.change(|it| it.wanted.require_marker = require)
    }

    /// Runs the command in a network with a localhost of its own: that of its git worktree, or outside git that of its
    /// topmost session. This program stays outside. Only Linux has this.
    pub fn private_ports(self, private: bool) -> Self {
        self.change(|it| it.settings.private_ports = Some(private))
    }

    /// Lets these TCP ports of the host's loopback through to the private network.
    pub fn share_ports(self, ports: impl IntoIterator<Item = u16>) -> Self {
        self.change(|it| it.settings.share_ports.get_or_insert_default().extend(ports))
    }

    /// Names the task, for `tenure stop` and `tenure report`.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.change(|it| it.name = Some(name.into()))
    }

    /// Adds a label to the record.
    pub fn label(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.change(|it| it.spec.labels.insert(key.into(), value.into()))
    }

    /// Runs the task in this session instead of the program's own.
    pub fn session(self, name: impl Into<String>) -> Self {
        self.change(|it| it.session.name = Some(name.into()))
    }

    /// Keeps state in this folder instead of `TENURE_HOME`.
    pub fn state_folder(self, folder: impl Into<PathBuf>) -> Self {
        self.change(|it| it.session.state_folder = Some(folder.into()))
    }

    /// Requires this back end instead of the strongest that is available.
    pub fn backend(self, backend: Backend) -> Self {
        self.change(|it| it.settings.backend = Some(Some(backend)))
    }

    /// Limits each attempt. Zero is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.change(|it| it.settings.timeout = Some(timeout))
    }

    /// Sets the time between asking processes to stop and killing them.
    pub fn grace(self, grace: Duration) -> Self {
        self.change(|it| it.settings.grace = Some(grace))
    }

    /// Sets the signal that asks processes to stop.
    pub fn signal(self, signal: Signal) -> Self {
        self.change(|it| it.spec.signal = signal)
    }

    /// Sets what becomes of the descendants when the command exits.
    pub fn on_exit(self, on_exit: OnExit) -> Self {
        self.change(|it| it.on_exit = Some(on_exit))
    }

    /// Makes a command fail if it succeeds and leaves processes running.
    pub fn fail_on_leak(self, fail: bool) -> Self {
        self.change(|it| it.spec.fail_on_leak = fail)
    }

    /// Has the kernel refuse every signal from the command's tree to a process outside it.
    pub fn fence(self, fence: bool) -> Self {
        self.change(|it| it.settings.fence = Some(fence))
    }

    /// Caps the whole tree's memory, swap included. At the cap it ends as `out_of_memory`.
    pub fn memory(self, bytes: u64) -> Self {
        self.change(|it| it.settings.memory = Some(Some(bytes)))
    }

    /// Caps the number of the tree's processes and threads.
    pub fn pids(self, count: u64) -> Self {
        self.change(|it| it.settings.pids = Some(Some(count)))
    }

    /// Caps the tree's CPU time to that of this many CPUs.
    pub fn cpus(self, count: f64) -> Self {
        self.change(|it| it.settings.cpus = Some(Some(count)))
    }

    /// Runs the task in this systemd slice, which must exist.
    pub fn slice(self, name: impl Into<String>) -> Self {
        self.change(|it| it.slice = Some(name.into()))
    }

    /// Waits in line until fewer than `places` of this user's workloads hold the slot `name`.
    /// The wait comes after [`Self::spawn`] has returned, and does not count towards the timeout.
    pub fn slot(self, name: impl Into<String>, places: u32) -> Self {
        self.change(|it| it.slot = Some(format!("{}={places}", name.into())))
    }

    /// Samples or goes without what the kernel can't enforce, instead of refusing to start.
    pub fn best_effort(self, allow: bool) -> Self {
        self.change(|it| it.settings.best_effort = Some(allow))
    }

    /// Counts these exit codes as success, besides 0.
    pub fn ok_codes(self, codes: impl IntoIterator<Item = u32>) -> Self {
        self.change(|it| it.spec.ok_codes = codes.into_iter().collect())
    }

    /// Runs a failing command up to this many times in all.
    pub fn attempts(self, attempts: u32) -> Self {
        self.change(|it| it.spec.attempts = attempts)
    }

    /// Sets the pause between attempts.
    pub fn backoff(self, backoff: Duration) -> Self {
        self.change(|it| it.spec.backoff = backoff)
    }

    /// Tries again only after these statuses. A timeout is 124.
    pub fn retry_on(self, statuses: impl IntoIterator<Item = u32>) -> Self {
        self.change(|it| it.spec.retry_on = statuses.into_iter().collect())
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
