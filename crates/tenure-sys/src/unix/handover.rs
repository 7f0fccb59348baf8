//! Running this program again, and handing pipes and a lock to the new process.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
pub use std::process::Child;
use std::process::Command;

use super::fd::{self, Pipe};
use super::{process, spawn, startup};
use crate::identity::Berth;

/// How the new process knows something that it was handed.
pub type Number = i32;

pub struct Handed {
    pub child: Child,
    pub report: Number,
    pub lock: Option<Number>,
    pub lent: Lent,
}

/// What the launcher must hold until the new process has answered. A child inherits all at once.
pub struct Lent;

pub fn own_command() -> Command {
    let mut command = Command::new(startup::own_program());
    command.arg0("tenure");
    command
}

/// `variable` tells the new process where `orders` is. One that is to be detached sees to that itself.
pub fn spawn(
    mut command: Command,
    _: Berth,
    variable: &str,
    orders: Pipe,
    report: Pipe,
    lock: Option<File>,
) -> io::Result<Handed> {
    let passed = [Some(&orders), Some(&report), lock.as_ref()];
    spawn::pass_on(&mut command, passed.iter().flatten().map(|file| file.as_raw_fd()).collect());
    let child = command.env(variable, format!("{}:{}", process::own_pid(), orders.as_raw_fd())).spawn()?;
    Ok(Handed { child, report: report.as_raw_fd(), lock: lock.as_ref().map(File::as_raw_fd), lent: Lent })
}

/// From the variable's value. `None` if it is not meant for this process, and an error if the launcher has died.
pub fn take_orders(value: &str) -> Option<io::Result<Pipe>> {
    let (launcher, orders) = value.split_once(':')?;
    let orders = fd::adopt(orders.parse().ok()?).ok()?;
    Some((launcher.parse() == Ok(process::parent_pid())).then_some(orders).ok_or(io::ErrorKind::NotFound.into()))
}

pub fn take_report(number: Number) -> io::Result<Pipe> {
    fd::adopt(number)
}

/// The file, with the launcher's lock on `_byte`.
pub fn take_lock(number: Number, _byte: u32) -> io::Result<File> {
    fd::adopt(number)
}
