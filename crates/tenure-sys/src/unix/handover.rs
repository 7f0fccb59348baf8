//! Running this program again, and handing pipes and a lock to the new process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
pub use std::process::Child;
use std::process::Command;

use super::fd::{self, Pipe};
use super::{process, spawn, startup};
use crate::identity::StartPlace;

/// The number by which the new process finds a descriptor that it was handed.
pub type Number = i32;

pub struct Handed {
    pub child: Child,
    pub report: Number,
    pub lock: Option<Number>,
    pub lent: Lent,
}

/// What the launcher must keep open until the new process has answered. On Unix that is nothing, since a child inherits
/// its descriptors as it starts.
pub struct Lent;

pub fn own_command() -> Command {
    let mut command = Command::new(startup::own_program());
    command.arg0("tenure");
    command
}

/// Starts the process. The variable is set to `prefix`, followed by the text by which [`take_plan_pipe`] finds `plan`. A
/// process that is to be detached detaches itself.
pub fn spawn(
    mut command: Command,
    _: StartPlace,
    (variable, prefix): (&str, &str),
    plan: Pipe,
    report: Pipe,
    lock: Option<File>,
) -> io::Result<Handed> {
    let plan = above_standard_streams(plan)?;
    let report = above_standard_streams(report)?;
    let lock = lock.map(above_standard_streams).transpose()?;
    let passed = [Some(&plan), Some(&report), lock.as_ref()];
    spawn::pass_on(&mut command, passed.iter().flatten().map(|file| file.as_raw_fd()).collect());
    let child = command.env(variable, format!("{prefix}{}:{}", process::own_pid(), plan.as_raw_fd())).spawn()?;
    Ok(Handed { child, report: report.as_raw_fd(), lock: lock.as_ref().map(File::as_raw_fd), lent: Lent })
}

/// In a program that has closed a standard stream, a new pipe takes that number. The child would take it for the stream.
fn above_standard_streams(file: File) -> io::Result<File> {
    if file.as_raw_fd() > 2 { Ok(file) } else { Ok(rustix::io::fcntl_dupfd_cloexec(&file, 3)?.into()) }
}

/// Fails unless this process's parent is the launcher that wrote `address`.
pub fn check_launcher(address: &str) -> io::Result<()> {
    match address.split_once(':') {
        Some((launcher, _)) if launcher.parse() == Ok(process::parent_pid()) => Ok(()),
        _ => Err(io::Error::other("it is not this process's parent")),
    }
}

/// Takes the pipe that the launcher has named in the variable.
pub fn take_plan_pipe(address: &str) -> io::Result<Pipe> {
    let number = address.split_once(':').and_then(|(_, number)| number.parse().ok());
    fd::adopt(number.ok_or(io::ErrorKind::InvalidInput)?)
}

pub fn take_report(number: Number) -> io::Result<Pipe> {
    fd::adopt(number)
}

/// The file, with the launcher's lock on `_byte`.
pub fn take_lock(number: Number, _byte: u32) -> io::Result<File> {
    fd::adopt(number)
}

/// Starts a process that outlives its caller, with none of the caller's streams. It leaves the OS session by itself.
pub fn spawn_detached(mut command: Command) -> io::Result<Child> {
    use std::process::Stdio;
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

pub fn has_ended(child: &mut Child) -> bool {
    !matches!(child.try_wait(), Ok(None))
}
