//! The builder that describes a task and starts it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tenure_core::api;
use tenure_core::api::defaults::Settings;
use tenure_core::api::run;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::record::{Backend, Record};
use tenure_core::model::signal::Signal;
use tenure_core::model::slice::parse_slice;
use tenure_core::model::spec::{OnExit, Spec};
use tenure_sys::environment::Environment;

use super::Handle;

/// A command to run as a task, with the guarantees and the defaults of `tenure run`.
///
/// The workload ends if this program dies, and lives on if the thread that spawned it ends.
/// Tenure prints nothing: all that it has to say is in the [`Record`].
#[derive(Debug)]
#[must_use = "a workload does nothing until it is run or spawned"]
pub struct Workload {
    spec: Spec,
    settings: Settings,
    /// The command that starts front. It holds the streams and the folder, which the workload inherits from front.
    front: Command,
    /// The variables are the command's alone, since the guards need this program's own to start at all.
    environment: Environment,
    name: Option<String>,
    session: Option<String>,
    slice: Option<String>,
    slot: Option<String>,
    state_folder: Option<PathBuf>,
}

impl Workload {
    /// Runs `program`, which is looked for on the workload's `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let spec = Spec { quiet: true, ..Spec::new(vec![program.as_ref().into()]) };
        Self {
            spec,
            settings: Settings::default(),
            front: api::own_command(),
            environment: Environment::default(),
            name: None,
            session: None,
            slice: None,
            slot: None,
            state_folder: None,
        }
    }

    fn with<T>(mut self, change: impl FnOnce(&mut Self) -> T) -> Self {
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
        self.with(|it| it.spec.command.extend(arguments.into_iter().map(|argument| argument.as_ref().into())))
    }

    /// Sets a variable for the command.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.with(|it| it.environment.set(name, value))
    }

    /// Hides a variable from the command.
    pub fn env_remove(self, name: impl AsRef<OsStr>) -> Self {
        self.with(|it| it.environment.remove(name))
    }

    /// Hides all of this program's variables from the command.
    pub fn env_clear(self) -> Self {
        self.with(|it| it.environment.clear())
    }

    /// Sets the folder that the command starts in, and whose `tenure.toml` gives its defaults.
    pub fn current_dir(self, folder: impl AsRef<Path>) -> Self {
        self.on_front(|front| front.current_dir(folder))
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

    /// Names the task, for `tenure stop` and `tenure report`.
    pub fn name(self, name: impl Into<String>) -> Self {
        self.with(|it| it.name = Some(name.into()))
    }

    /// Adds a label to the record.
    pub fn label(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|it| it.spec.labels.insert(key.into(), value.into()))
    }

    /// Runs the task in this session instead of the program's own.
    pub fn session(self, name: impl Into<String>) -> Self {
        self.with(|it| it.session = Some(name.into()))
    }

    /// Keeps state in this folder instead of `TENURE_HOME`.
    pub fn state_folder(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|it| it.state_folder = Some(folder.into()))
    }

    /// Requires this back end instead of the strongest that is available.
    pub fn backend(self, backend: Backend) -> Self {
        self.with(|it| it.settings.backend = Some(Some(backend)))
    }

    /// Limits each attempt. Zero is no limit.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.settings.timeout = Some(timeout))
    }

    /// Sets the time between asking processes to stop and killing them.
    pub fn grace(self, grace: Duration) -> Self {
        self.with(|it| it.settings.grace = Some(grace))
    }

    /// Sets the signal that asks processes to stop.
    pub fn signal(self, signal: Signal) -> Self {
        self.with(|it| it.spec.signal = signal)
    }

    /// Sets what becomes of the descendants when the command exits.
    pub fn on_exit(self, on_exit: OnExit) -> Self {
        self.with(|it| it.spec.on_exit = on_exit)
    }

    /// Makes a command fail if it succeeds and leaves processes running.
    pub fn fail_on_leak(self, fail: bool) -> Self {
        self.with(|it| it.spec.fail_on_leak = fail)
    }

    /// Has the kernel refuse every signal from the command's tree to a process outside it.
    pub fn fence(self, fence: bool) -> Self {
        self.with(|it| it.settings.fence = Some(fence))
    }

    /// Caps the whole tree's memory, swap included. At the cap it ends as `out_of_memory`.
    pub fn memory(self, bytes: u64) -> Self {
        self.with(|it| it.settings.memory = Some(Some(bytes)))
    }

    /// Caps the number of the tree's processes and threads.
    pub fn pids(self, count: u64) -> Self {
        self.with(|it| it.settings.pids = Some(Some(count)))
    }

    /// Caps the tree's CPU time to that of this many CPUs.
    pub fn cpus(self, count: f64) -> Self {
        self.with(|it| it.settings.cpus = Some(Some(count)))
    }

    /// Runs the task in this systemd slice, which must exist.
    pub fn slice(self, name: impl Into<String>) -> Self {
        self.with(|it| it.slice = Some(name.into()))
    }

    /// Waits in line until fewer than `places` of this user's workloads hold the slot `name`.
    /// The wait comes after [`Self::spawn`] has returned, and does not count towards the timeout.
    pub fn slot(self, name: impl Into<String>, places: u32) -> Self {
        self.with(|it| it.slot = Some(format!("{}={places}", name.into())))
    }

    /// Samples or goes without what the kernel can't enforce, instead of refusing to start.
    pub fn best_effort(self, allow: bool) -> Self {
        self.with(|it| it.settings.best_effort = Some(allow))
    }

    /// Counts these exit codes as success, besides 0.
    pub fn ok_codes(self, codes: impl IntoIterator<Item = u32>) -> Self {
        self.with(|it| it.spec.ok_codes = codes.into_iter().collect())
    }

    /// Runs a failing command up to this many times in all.
    pub fn attempts(self, attempts: u32) -> Self {
        self.with(|it| it.spec.attempts = attempts)
    }

    /// Sets the pause between attempts.
    pub fn backoff(self, backoff: Duration) -> Self {
        self.with(|it| it.spec.backoff = backoff)
    }

    /// Tries again only after these statuses. A timeout is 124.
    pub fn retry_on(self, statuses: impl IntoIterator<Item = u32>) -> Self {
        self.with(|it| it.spec.retry_on = statuses.into_iter().collect())
    }

    /// Starts the task.
    ///
    /// # Errors
    ///
    /// If an option is wrong, the session is another's, or Tenure's own processes can't be
    /// started. A command that can't be run is no error: its record says `not_started`.
    pub fn spawn(self) -> Result<Handle, Error> {
        let name = self.name.map(TryInto::try_into).transpose()?;
        let slice = self.slice.as_deref().map(parse_slice).transpose()?;
        let slot = self.slot.as_deref().map(str::parse).transpose()?;
        let has_nul = |text: &OsStr| text.as_encoded_bytes().contains(&0);
        if self.environment.added().any(|(name, value)| has_nul(name) || has_nul(value)) {
            return Err(Error::usage("a variable holds a NUL byte, which no program can be given"));
        }
        let folder = self.front.get_current_dir().unwrap_or(Path::new("."));
        // If the folder is missing, the launch says so.
        let folder = folder.canonicalize().unwrap_or_default();
        let spec =
            Settings { slice, ..self.settings }.apply_with_defaults_of(&folder, Spec { name, slot, ..self.spec })?;
        let caller = super::identify(self.state_folder.as_deref(), self.session.as_deref())?;
        Handle::new(run::launch(&caller, self.front, run::plan(&caller, spec)?.with_environment(self.environment))?)
    }

    /// Starts the task and waits for it.
    ///
    /// # Errors
    ///
    /// As [`Self::spawn`] and [`Handle::wait`].
    pub fn run(self) -> Result<Record, Error> {
        self.spawn()?.wait()
    }
}
