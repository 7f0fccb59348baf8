//! Starting the command in its job, suspended until its keeper is ready for it.

use std::cell::Cell;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsHandle;
use std::process::Command;

use windows_sys::Win32::Foundation::{ERROR_ACCESS_DENIED, ERROR_NOT_ENOUGH_QUOTA, ERROR_NOT_SUPPORTED};
use windows_sys::Win32::Storage::FileSystem::FILE_EXECUTE;

use super::command_line::{self, Call};
use super::create::{Options, Suspended, create};
use super::job::Job;
use super::pipe::Pipe;
use super::signals::{self, Inheritance};
use super::{is_error, process};
use crate::environment::Environment;
use crate::identity::Pid;
pub use crate::process_terms::{Failure, Parent};

pub struct Program {
    words: Vec<OsString>,
    failure: Cell<Option<Failure>>,
    pub environment: Environment,
    /// A service's output. The file is not used, since here each generation has an input of its own.
    pub detached: Option<(File, Pipe)>,
}

/// A process that becomes the command when it is released, and is terminated if this is dropped.
pub struct Gated {
    pub pid: Pid,
    process: Suspended,
}

impl Gated {
    pub fn release(mut self) -> Pid {
        signals::begin_attempt();
        self.process.resume();
        self.pid
    }

    /// No signal can be pending in a suspended process.
    pub fn release_discarding_signals(self) {
        self.release();
    }
}

impl Program {
    pub fn new(command: &[OsString], environment: Environment, _: Inheritance) -> io::Result<Self> {
        Ok(Self { words: command.to_vec(), failure: Cell::new(None), environment, detached: None })
    }

    /// Nothing to do: a command shares its keeper's console.
    pub fn keep_process_group(&mut self) {}

    /// The job back end has refused `--fence` or recorded it as unenforced by now.
    pub fn add_fence(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// The search for the program, the command and a probe all use this process's own variables. Unlike on Unix,
    /// changing those is safe, and the keeper has loaded all that it needs.
    fn adopt_environment(&self) -> io::Result<()> {
        for (name, _) in std::env::vars_os() {
            // The names that start with `=` hold the current folder of each drive.
            if !self.environment.passes_on(&name) && !name.as_encoded_bytes().starts_with(b"=") {
                process::set_variable(name, None)?;
            }
        }
        for (name, value) in self.environment.added() {
            let has_nul = |text: &std::ffi::OsStr| text.as_encoded_bytes().contains(&0);
            if name.is_empty() || name.as_encoded_bytes().contains(&b'=') || has_nul(name) || has_nul(value) {
                return Err(io::Error::other("a variable has no name, `=` in its name, or a NUL"));
            }
            process::set_variable(name, Some(value))?;
        }
        Ok(())
    }

    /// After an error, [`Self::failure`] has the cause.
    pub fn spawn(&self, job: &Job) -> io::Result<Gated> {
        self.try_spawn(job).map_err(|failure| {
            self.failure.set(Some(failure));
            io::ErrorKind::Other.into()
        })
    }

    fn try_spawn(&self, job: &Job) -> Result<Gated, Failure> {
        self.adopt_environment().map_err(Failure::SetUp)?;
        let call = command_line::prepare(&self.words).map_err(Failure::Exec)?;
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        let service_input;
        let streams = match &self.detached {
            Some((_, Pipe::Writer(output))) => {
                service_input = signals::new_service_input().map_err(Failure::SetUp)?;
                [service_input.as_handle(), output.as_handle(), output.as_handle()]
            }
            _ => [input.as_handle(), output.as_handle(), errors.as_handle()],
        };
        let with_descriptors = self.detached.is_none();
        let options = Options { job: Some(job), streams: Some(streams), with_descriptors, ..Options::default() };
        let process = create(&call, &options).map_err(|error| blame(error, &call))?;
        process.process.try_clone().and_then(|copy| process::adopt(process.pid, copy)).map_err(Failure::SetUp)?;
        Ok(Gated { pid: process.pid, process })
    }

    pub fn failure(&self) -> Option<Failure> {
        self.failure.take()
    }
}

/// One call both loads the program and joins the job, and either can be denied.
fn blame(error: io::Error, call: &Call) -> Failure {
    let may_execute = || File::options().access_mode(FILE_EXECUTE).open(&call.program).is_ok();
    let is_jobs = error.raw_os_error().is_none()
        || [ERROR_NOT_ENOUGH_QUOTA, ERROR_NOT_SUPPORTED].iter().any(|code| is_error(&error, *code))
        || (is_error(&error, ERROR_ACCESS_DENIED) && may_execute());
    if is_jobs {
        Failure::SetUp(io::Error::other(format!("it can't be put in a job object: {error}")))
    } else {
        Failure::Exec(error)
    }
}

/// A keeper blocks nothing that a child would inherit.
pub fn unblock_signals(_command: &mut Command) {}
