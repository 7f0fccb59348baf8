//! Running this program again, and handing pipes and a lock to the new process.
//!
//! No handle is inherited, since another thread's child would get it too. The new process copies
//! its plan's pipe out of the launcher, and the launcher copies the rest into it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, OwnedHandle};
use std::process::{ChildStderr, ChildStdin, ChildStdout, Command};

use windows_sys::Win32::System::Threading::{
    CREATE_BREAKAWAY_FROM_JOB, CREATE_NO_WINDOW, GetProcessId, PROCESS_CREATE_PROCESS, PROCESS_DUP_HANDLE,
};

use super::create::{Options, create, duplicate};
use super::fd::{self, AsFd, Pipe};
use super::job::Job;
use super::{command_line, lock, owned, procfs, startup};
use crate::identity::{Identity, StartPlace};
use crate::log::LogFailure;

/// The number by which the new process finds a handle that it was handed.
pub type Number = usize;

pub struct Child {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    process: OwnedHandle,
}

impl Child {
    pub fn id(&self) -> u32 {
        // SAFETY: the handle is open for as long as `self` lives.
        unsafe { GetProcessId(self.process.as_raw_handle()) }
    }

    pub fn wait(&mut self) -> io::Result<()> {
        fd::wait([Some(self.process.as_fd())], None).map(drop)
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> fd::BorrowedFd<'_> {
        self.process.as_fd()
    }
}

pub struct Handed {
    pub child: Child,
    pub report: Number,
    pub lock: Option<Number>,
    pub lent: Lent,
}

/// What the launcher must hold until the new process has answered.
pub struct Lent {
    _plan: OwnedHandle,
    _lock: Option<File>,
}

pub fn own_command() -> Command {
    Command::new(startup::own_program())
}

/// The variable gets `prefix`, and then the text by which [`take_plan_pipe`] finds `plan`.
pub fn spawn(
    mut command: Command,
    place: StartPlace,
    (variable, prefix): (&str, &str),
    plan: Pipe,
    report: Pipe,
    lock: Option<File>,
) -> io::Result<Handed> {
    let (plan, report) = (OwnedHandle::from(plan), OwnedHandle::from(report));
    let address = (procfs::own_stat()?.identity, plan.as_raw_handle() as Number);
    command.env(variable, format!("{prefix}{}", serde_json::to_string(&address)?));
    let child = match place {
        StartPlace::Attached => {
            let mut child = command.spawn()?;
            let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
            Child { stdin, stdout, stderr, process: child.into() }
        }
        _ => detach(&command, place)?,
    };
    let give = |handle: &dyn AsHandle| {
        duplicate(None, handle.as_handle().as_raw_handle(), Some(&child.process), false).map(|copy| copy as Number)
    };
    let (report, given) = (give(&report)?, lock.as_ref().map(|file| give(file)).transpose()?);
    Ok(Handed { child, report, lock: given, lent: Lent { _plan: plan, _lock: lock } })
}

/// Starts a process with a hidden console of its own and no handle of ours.
///
/// A process can't leave a job, and a job that lets one child break away lets all. But a new
/// process takes its jobs from the parent that it is given, and a keeper is outside its own.
fn detach(command: &Command, place: StartPlace) -> io::Result<Child> {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let call = command_line::prepare(&words.map(OsString::from).collect::<Vec<_>>())?;
    let mut variables: Vec<_> = std::env::vars_os().collect();
    for (name, value) in command.get_envs() {
        variables.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        if let Some(value) = value {
            variables.push((name.into(), value.into()));
        }
    }
    let as_parent = |keeper: Identity| procfs::open_exactly(keeper, PROCESS_CREATE_PROCESS).map(Some);
    let (parent, job) = match place {
        StartPlace::Attached | StartPlace::Detached => (None, None),
        StartPlace::Beside(keeper) => (as_parent(keeper)?, None),
        StartPlace::Inside(keeper) => (as_parent(keeper)?, Some(Job::to_join(keeper)?)),
    };
    let folder = command.get_current_dir().map(std::path::absolute).transpose()?;
    let with_flags = |flags| {
        let (job, parent, variables, folder) = (job.as_ref(), parent.as_ref(), Some(&variables[..]), folder.as_deref());
        create(&call, &Options { flags, job, parent, variables, folder, ..Options::default() })
    };
    // The process also leaves a job that is not Tenure's, if that job allows it.
    let escaped =
        if job.is_none() { with_flags(CREATE_NO_WINDOW | CREATE_BREAKAWAY_FROM_JOB).log_failure() } else { None };
    let mut made = match escaped {
        Some(made) => made,
        None => with_flags(CREATE_NO_WINDOW)?,
    };
    let process = made.process.try_clone()?;
    made.resume();
    Ok(Child { stdin: None, stdout: None, stderr: None, process })
}

/// Nothing to check: [`take_plan_pipe`] copies the pipe out of exactly the process that wrote `address`.
pub fn check_launcher(_address: &str) -> io::Result<()> {
    Ok(())
}

/// Takes the pipe that the launcher has named in the variable. It fails if the launcher has died.
pub fn take_plan_pipe(address: &str) -> io::Result<Pipe> {
    let (launcher, plan): (Identity, Number) = serde_json::from_str(address)?;
    let launcher = procfs::open_exactly(launcher, PROCESS_DUP_HANDLE)?;
    let copy = duplicate(Some(&launcher), plan as _, None, false)?;
    take(copy as Number).map(Pipe::reader)
}

fn take(number: Number) -> io::Result<OwnedHandle> {
    // SAFETY: the handle was copied into this process for it to take, which it does once.
    unsafe { owned(number as _) }
}

pub fn take_report(number: Number) -> io::Result<Pipe> {
    Ok(Pipe::Writer(take(number)?.into()))
}

/// The file, with the launcher's lock on `byte`.
pub fn take_lock(number: Number, byte: u32) -> io::Result<File> {
    let file = take(number)?.into();
    lock::take_over(&file, byte).map(|()| file)
}

/// Starts a process that outlives its caller, with none of the caller's streams.
pub fn spawn_detached(command: Command) -> io::Result<Child> {
    detach(&command, StartPlace::Detached)
}

pub fn has_ended(child: &mut Child) -> bool {
    fd::is_ready(&*child, std::time::Duration::ZERO)
}
