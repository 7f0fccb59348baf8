//! Starting a command, and dealing with it while it runs.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;
use std::{fs, iter};

use rustix::process::{Pid, Signal, kill_process_group};

use super::time::{comes_true, deadline, eventually};
use super::{Finished, Process, Terminal, World};

/// A command that has not been started. It will lead an OS session of its own.
#[must_use]
pub struct Launch<'a> {
    world: &'a World,
    command: Command,
}

impl<'a> Launch<'a> {
    pub(super) fn new(world: &'a World, command: Command) -> Self {
        Self { world, command }
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    /// Adds `sh -c SCRIPT`.
    pub fn sh(self, script: impl AsRef<OsStr>) -> Self {
        self.arg("sh").arg("-c").arg(script)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    /// Runs it to its end, with nothing on stdin.
    #[track_caller]
    pub fn run(self) -> Finished {
        self.spawn(Stdio::null(), None).expect("start the command").finish()
    }

    /// Starts it with a stdin that stays open, for [`Running::say`].
    #[track_caller]
    pub fn start(self) -> Running {
        self.spawn(Stdio::piped(), None).expect("start the command")
    }

    /// Starts it with a new controlling terminal as its stdin, stdout and stderr.
    #[track_caller]
    pub fn start_in_terminal(self) -> (Running, Terminal) {
        let (terminal, device) = Terminal::open();
        let stdin = device.try_clone().unwrap().into();
        (self.spawn(stdin, Some(device)).expect("start the command"), terminal)
    }

    /// Runs it, and says what went wrong if it did not succeed.
    pub(super) fn failure(self) -> Option<String> {
        match self.spawn(Stdio::null(), None).map(Running::finish) {
            Ok(finished) if finished.status.success() => None,
            Ok(finished) => Some(finished.stderr.trim().replace('\n', " ")),
            Err(error) => Some(error.to_string()),
        }
    }

    fn spawn(self, stdin: Stdio, terminal: Option<OwnedFd>) -> io::Result<Running> {
        let Self { world, mut command } = self;
        let words = iter::once(command.get_program()).chain(command.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        let [(stdout, stdout_file), (stderr, stderr_file)] = world.output_files(words.join(" "));
        world.isolate(&mut command, terminal.is_some());
        match terminal {
            Some(device) => command.stdout(device.try_clone()?).stderr(device),
            None => command.stdout(stdout_file).stderr(stderr_file),
        };
        let began = Instant::now();
        let child = command.stdin(stdin).spawn()?;
        let process = Process::open(child.id() as i32);
        Ok(Running { process, child, began, stdout, stderr, seen: 0 })
    }
}

/// A started command. If it is dropped while it runs, it is killed with its descendants.
#[must_use]
pub struct Running {
    /// For `tenure run`, this is front.
    pub process: Process,
    child: Child,
    began: Instant,
    stdout: PathBuf,
    stderr: PathBuf,
    seen: usize,
}

impl Running {
    /// Waits for the next line of stdout that starts with `prefix`, and returns the rest of it.
    #[track_caller]
    pub fn expect(&mut self, prefix: &str) -> String {
        let mut rest = None;
        comes_true(|| {
            let unseen = text_of(&self.stdout).split_off(self.seen);
            let mut lines = unseen.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            rest = lines.find_map(|line| {
                self.seen += line.len();
                Some(line.strip_prefix(prefix)?.trim().to_owned())
            });
            rest.is_some()
        });
        rest.unwrap_or_else(|| panic!("the command never printed {prefix:?}"))
    }

    /// Waits for a fixture's `ready PID`, and returns that process. Under `tenure run` its parent
    /// is the keeper. For a fixture in another PID namespace, use `expect("ready")`.
    #[track_caller]
    pub fn ready(&mut self) -> Process {
        let process = Process::open(self.expect("ready").parse().expect("a PID"));
        // The environment reads as empty in the middle of an exec.
        let folder = self.world_folder().to_string_lossy();
        eventually("that PID proves to be of this test", || process.read("environ").contains(&*folder));
        process
    }

    fn world_folder(&self) -> &Path {
        self.stdout.ancestors().nth(2).unwrap()
    }

    /// Writes a line to its stdin.
    #[track_caller]
    pub fn say(&mut self, line: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        stdin.write_all(format!("{line}\n").as_bytes()).expect("write to stdin");
    }

    /// [`Self::say`] for a command that may have ended.
    #[cfg(target_os = "linux")]
    pub fn say_unless_gone(&mut self, line: &str) {
        let _ = writeln!(self.child.stdin.as_mut().unwrap(), "{line}");
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// The group's number can't have been reused: its leader is not reaped before `finish`.
    #[track_caller]
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).expect("signal the group");
    }

    /// Waits for this one process to end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        assert!(self.process.ends_within(deadline()), "the command did not end");
        // `wait` would close stdin first, which a process that was left might take as its cue.
        let status = self.child.try_wait().unwrap().expect("a status");
        let _stdin = self.child.stdin.take();
        let (stdout, stderr) = (text_of(&self.stdout), text_of(&self.stderr));
        Finished { status, stdout, stderr, elapsed: self.began.elapsed(), _stdin }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.process.is_alive() {
            self.process.kill_tree();
        }
        let _ = self.child.wait();
    }
}

fn text_of(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).expect("read the output")).into_owned()
}
