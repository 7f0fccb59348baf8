//! The methods that say what a workload runs: its arguments, variables, folder and streams.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;

use super::Workload;

impl Workload {
    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.spec.command.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets a variable for the command.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.environment.set(name, value);
        self
    }

    /// Hides a variable from the command.
    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Self {
        self.environment.remove(name);
        self
    }

    /// Hides all of this program's variables from the command.
    pub fn env_clear(mut self) -> Self {
        self.environment.clear();
        self
    }

    /// Sets the folder that the command starts in, and whose `tenure.toml` gives its defaults.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.folder = Some(folder.as_ref().into());
        self
    }

    /// Sets the command's input. By default it is inherited.
    pub fn stdin(mut self, stdin: impl Into<Stdio>) -> Self {
        self.front.stdin(stdin);
        self
    }

    /// Sets the command's output. By default it is inherited.
    pub fn stdout(mut self, stdout: impl Into<Stdio>) -> Self {
        self.front.stdout(stdout);
        self
    }

    /// Sets the command's error output. By default it is inherited.
    pub fn stderr(mut self, stderr: impl Into<Stdio>) -> Self {
        self.front.stderr(stderr);
        self
    }

    /// Collects the command's output and error output together, for [`Handle::take_output`], in place of
    /// [`Self::stdout`] and [`Self::stderr`]. Only the last `max_bytes` are kept, and the command never waits for a reader.
    ///
    /// [`Handle::take_output`]: crate::Handle::take_output
    pub fn capture(mut self, max_bytes: usize) -> Self {
        self.max_output = Some(max_bytes);
        self
    }
}
