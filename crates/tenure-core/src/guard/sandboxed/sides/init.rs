//! The process inside the sandbox. It starts the command, and keeps the sandbox in being while any descendant lives.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::io::{self, BufReader};
use std::time::Duration;

use tenure_sys::fd::{self, AsFd, Pipe};
use tenure_sys::log::LogFailure;
use tenure_sys::process::{self, Change};
use tenure_sys::signals::{self, Inheritance, Signals};
use tenure_sys::spawn::{Parent, Program};

use super::messages::{Ended, Orders};
use crate::model::error::{Cannot, Result};
use crate::model::process::Pid;
use crate::model::record::Exit;
use crate::model::verdict::Refusal;
use crate::role::Role;
use crate::stderr::say;
use crate::wire;

pub(super) const INSIDE: &str = "inside";

pub(super) fn run(orders: &OsStr, reports: &OsStr) -> Result<Infallible> {
    let inheritance = Inheritance::start_afresh();
    Role::SandboxInit.assume(&["inside"]);
    let mut orders = BufReader::new(adopt(orders).cannot("reach Tenure from inside the sandbox")?);
    let reports = adopt(reports).cannot("reach Tenure from inside the sandbox")?;
    let signals = Signals::open().cannot("receive signals")?;
    process::become_subreaper().cannot("adopt the command's orphans")?;

    let Orders { command, environment, folder, .. } = wire::read(&mut orders).cannot("read what to run")?;
    std::env::set_current_dir(&folder).cannot(format_args!("enter {} in the sandbox", folder.display()))?;
    let program = Program::new(&command, environment, inheritance).cannot("prepare the command")?;
    let leader = program.spawn(Parent::ThisProcess, None).cannot("start the command")?.release();

    let mut exit = await_command(leader, &signals, orders).cannot("wait for the command")?;
    if let Some(failure) = program.failure() {
        let refusal = Refusal::of_failed_start(failure, &command[0].to_string_lossy());
        say(refusal.reason);
        exit = Exit::with_code(refusal.code.into());
    }
    process::reap_all_ended();
    wire::write(&reports, &Ended { exit, has_leftovers: process::has_children() }).log_failure();
    // A service that has outlived its command ends as its last process did.
    while process::has_children() {
        fd::wait([Some(signals.as_fd())], None).cannot("wait for the command's descendants")?;
        signals.take();
        while let Some((_, change)) = process::next_change() {
            if let Change::Ended(last) = change {
                exit = last;
            }
        }
    }
    signals::exit_as(exit)
}

fn adopt(number: &OsStr) -> io::Result<Pipe> {
    fd::adopt(number.to_string_lossy().parse().map_err(io::Error::other)?)
}

/// Gives the command the relay's signals until it has ended.
fn await_command(leader: Pid, signals: &Signals, mut orders: BufReader<Pipe>) -> io::Result<Exit> {
    let mut is_open = true;
    loop {
        let is_buffered = !orders.buffer().is_empty();
        let sources = [Some(signals.as_fd()), is_open.then(|| orders.get_ref().as_fd())];
        let [_, has_order] = fd::wait(sources, is_buffered.then_some(Duration::ZERO))?;
        if has_order || is_buffered {
            match wire::read(&mut orders) {
                Ok(signal) => _ = process::signal_child(leader, signal).log_failure(),
                Err(_) => is_open = false,
            }
        }
        signals.take();
        while let Some((pid, change)) = process::next_change() {
            if let Change::Ended(exit) = change
                && pid == leader
            {
                return Ok(exit);
            }
        }
    }
}
