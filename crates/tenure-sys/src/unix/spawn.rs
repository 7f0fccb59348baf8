//! Starts the command. The new process waits on a pipe, its gate, until the keeper is ready for it to exec.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::fence::Fence;
use super::native::spawn::environment_list;
use super::signals::Inheritance;
use super::{checked, fd, process};
use crate::environment::Environment;
use crate::identity::Pid;
use crate::log::LogFailure;
pub use crate::process_terms::{Failure, Parent};

/// Sent through the gate, this byte tells the process to discard its pending signals before the exec.
const DISCARD_SIGNALS: u8 = 2;
/// The first byte of a failure's message. The second is the error number.
const SET_UP_FAILED: u8 = 0;
pub(crate) const EXEC_FAILED: u8 = 1;

/// A command, and all that is done to its process before the exec.
pub struct Program {
    arguments: Vec<CString>,
    signals: Inheritance,
    failures: (File, File),
    pub environment: Environment,
    fence: Option<Fence>,
    /// A service's stdin and output. It also gets an OS session of its own.
    pub detached: Option<(File, File)>,
    /// The process group that it joins, if that is not its parent's.
    group: Option<Pid>,
    /// Whether the child may share the keeper's memory until its exec. The OOM killer kills every process that shares
    /// the memory of its victim, so a capped command must not.
    pub may_share_memory: bool,
}

/// A process that becomes the command when it is released, and exits if this is dropped.
pub struct Gated {
    pub pid: Pid,
    gate: File,
}

/// The pipe on which a new process waits before its exec. If it is made before a fork, either side can release the
/// process.
pub struct Gate {
    reader: File,
    writer: File,
}

impl Gate {
    pub fn new() -> io::Result<Self> {
        fd::pipe().map(|(reader, writer)| Self { reader, writer })
    }

    pub fn holding(self, pid: Pid) -> Gated {
        Gated { pid, gate: self.writer }
    }
}

impl Gated {
    pub fn release(mut self) -> Pid {
        // If the process was killed at the gate, its exit status will say so.
        self.gate.write_all(&[1]).log_failure();
        self.pid
    }

    /// Releases a process that has waited through earlier attempts. It discards their signals, which were not meant for
    /// it.
    pub fn release_discarding_signals(mut self) {
        process::signal_child(self.pid, crate::signal::Signal::CONT).log_failure();
        self.gate.write_all(&[DISCARD_SIGNALS]).log_failure();
    }
}

impl Program {
    pub fn new(command: &[OsString], environment: Environment, signals: Inheritance) -> io::Result<Self> {
        if command.is_empty() {
            return Err(io::Error::other("it is empty"));
        }
        let arguments = command.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
        let failures = fd::pipe()?;
        fd::set_nonblocking(&failures.0)?;
        Ok(Self {
            arguments,
            signals,
            failures,
            environment,
            fence: None,
            detached: None,
            group: None,
            may_share_memory: false,
        })
    }

    /// Puts the command's tree in a fence, which keeps its signals inside it. It fails where the kernel has none.
    pub fn add_fence(&mut self) -> io::Result<()> {
        self.fence = Some(Fence::new()?);
        Ok(())
    }

    /// Every later spawn joins the process group that this process is in now. This process must stay in its OS session.
    pub fn keep_process_group(&mut self) {
        self.group = process::group_of(0);
    }

    /// Forks, straight into `cgroup` if one is given.
    pub fn spawn(&self, parent: Parent, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Gated> {
        self.spawn_at(Gate::new()?, parent, cgroup)
    }

    pub fn spawn_at(&self, gate: Gate, parent: Parent, cgroup: Option<BorrowedFd<'_>>) -> io::Result<Gated> {
        process::check_single_threaded()?;
        let variables = self.variables()?;
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        if self.may_share_memory
            && parent == Parent::ThisProcess
            && self.fence.is_none()
            && self.detached.is_none()
            && self.group.is_none()
        {
            let pipes = [&gate.reader, &gate.writer, &self.failures.1].map(std::os::fd::AsRawFd::as_raw_fd);
            // An emulator may refuse such a clone, and still allow a fork.
            let path = self.environment.get("PATH");
            let command = (&self.arguments[..], &variables[..], path.as_deref());
            if let Ok(pid) = super::native::shared_memory_spawn::spawn(command, self.signals, pipes, cgroup) {
                return Ok(gate.holding(pid));
            }
        }
        let (arguments, variable_list) = (pointers_to(&self.arguments), pointers_to(&variables));
        // SAFETY: this process has one thread, and the child makes only system calls until it execs or exits.
        let pid = unsafe { super::native::spawn::fork(parent, cgroup)? };
        if pid != 0 {
            return Ok(gate.holding(pid));
        }
        let Gate { mut reader, writer } = gate;
        drop(writer);
        let mut word = [0];
        if reader.read_exact(&mut word).is_ok() {
            if word == [DISCARD_SIGNALS] {
                super::signals::discard_all();
            }
            let (stage, error) = match self.become_command(&arguments, &variable_list) {
                Err(Failure::SetUp(error)) => (SET_UP_FAILED, error),
                Err(Failure::Exec(error)) => (EXEC_FAILED, error),
            };
            // A failure is not logged, because this child must keep to plain system calls. Its exit code still shows.
            (&self.failures.1).write_all(&[stage, error.raw_os_error().unwrap_or(libc::EINVAL) as u8]).ok();
        }
        process::exit_now(127)
    }

    /// The command's `NAME=VALUE` entries. This process must have one thread.
    fn variables(&self) -> io::Result<Vec<CString>> {
        let mut variables = Vec::new();
        // SAFETY: the list is null or ends with a null, and there is no other thread to change it. Unlike
        // `std::env::vars_os`, this keeps the entries that have no `=`.
        unsafe {
            let mut next = *environment_list();
            while !next.is_null() && !(*next).is_null() {
                let entry = CStr::from_ptr(*next);
                let name = entry.to_bytes().split(|byte| *byte == b'=').next().unwrap_or_default();
                if self.environment.passes_on(OsStr::from_bytes(name)) {
                    variables.push(entry.to_owned());
                }
                next = next.add(1);
            }
        }
        for (name, value) in self.environment.added() {
            variables.push(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?);
        }
        Ok(variables)
    }

    fn become_command(&self, arguments: &[*const c_char], variables: &[*const c_char]) -> Result<Infallible, Failure> {
        self.set_up().map_err(Failure::SetUp)?;
        // SAFETY: both lists hold C strings and end with a null, and the first is never empty. This process has one
        // thread, and exits if the call returns. `execvp` looks for the program on the new list's `PATH`.
        unsafe {
            *environment_list() = variables.as_ptr();
            libc::execvp(arguments[0], arguments.as_ptr());
        }
        Err(Failure::Exec(io::Error::last_os_error()))
    }

    fn set_up(&self) -> io::Result<()> {
        if let Some((input, output)) = &self.detached {
            process::start_os_session()?;
            rustix::stdio::dup2_stdin(input)?;
            rustix::stdio::dup2_stdout(output)?;
            rustix::stdio::dup2_stderr(output)?;
        } else {
            super::startup::close_again();
        }
        // A group that is led from outside this PID namespace reads as 0, and can't be joined.
        if let Some(group) = self.group.and_then(rustix::process::Pid::from_raw) {
            rustix::process::setpgid(None, Some(group))?;
        }
        if let Some(fence) = &self.fence {
            fence.enter()?;
        }
        self.signals.restore();
        Ok(())
    }

    /// Says why the process did not become the command. Call this once it has exited: waiting for the exec instead
    /// would hang the keeper on a child that was stopped just before it.
    pub fn failure(&self) -> Option<Failure> {
        let mut message = [0; 2];
        (&self.failures.0).read_exact(&mut message).ok()?;
        let error = io::Error::from_raw_os_error(message[1].into());
        Some(if message[0] == SET_UP_FAILED { Failure::SetUp(error) } else { Failure::Exec(error) })
    }
}

fn pointers_to(words: &[CString]) -> Vec<*const c_char> {
    words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect()
}

/// Leaves these descriptors open in the child, under the same numbers.
pub fn pass_on(command: &mut Command, descriptors: Vec<RawFd>) {
    // SAFETY: the closure only calls `fcntl`, which is safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            for fd in &descriptors {
                checked(libc::fcntl(*fd, libc::F_SETFD, 0))?;
            }
            Ok(())
        })
    };
}

/// For a program that this process is about to exec: it gets SIGPIPE and the standard descriptors as Tenure did.
pub fn as_inherited(command: &mut Command) {
    // SAFETY: the closure only sets a disposition and closes descriptors.
    unsafe {
        command.pre_exec(|| {
            super::signals::set_ignored(crate::signal::Signal::PIPE, super::startup::pipe_was_ignored());
            super::startup::close_again();
            Ok(())
        })
    };
}

/// For a program that a keeper's helper runs: the child would otherwise start with every signal blocked.
pub fn unblock_signals(command: &mut Command) {
    // SAFETY: the closure only sets dispositions and the mask, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            Inheritance::start_afresh().restore();
            Ok(())
        })
    };
}

/// The child gets an OS session of its own, so that no signal to the caller's group reaches it. On Linux it is killed
/// when the thread that has started it ends.
pub fn tie_to_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    let parent = super::process::own_pid();
    // SAFETY: the closure only makes system calls that allocate nothing, which is safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            rustix::process::setsid()?;
            #[cfg(target_os = "linux")]
            if !crate::process::die_with(parent) {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            Ok(())
        })
    };
}
