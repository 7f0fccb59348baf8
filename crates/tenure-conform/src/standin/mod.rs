//! A small supervisor for the sensitivity rows, which give it one quirk each.
//!
//! With no quirk it keeps every boundary, so the quirk is the only reason that a row fails.
//! It is a test instrument: it polls, and it kills with no grace period.

mod service;
mod task;
mod worktree;

use std::path::Path;
use std::time::Duration;
use std::{env, io, thread};

use clap::{Subcommand, ValueEnum};
use rustix::process::{Signal, WaitOptions};

use crate::kernel::procs::{self, PROC, Process};

pub const QUIRK_VARIABLE: &str = "STAND_IN_QUIRK";
/// The trial's time scale, by which the stand-in polls less often too.
pub const SCALE_VARIABLE: &str = "STAND_IN_TIME_SCALE";
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Quirk {
    Sound,
    /// Runs each service as PID 1 of a namespace. That is no fault.
    PidNamespace,
    /// Stops whoever holds a port.
    NaiveRelease,
    /// Kills a task's process group only, then leases what survived.
    GroupOnly,
    /// Kills a task's leader only.
    LeaderOnly,
    /// Ends a lease by the wall clock.
    WallClock,
    /// Reports success whatever happened, and declares no service.
    SuccessSummary,
    /// Is killed after a task's first failure.
    Vanish,
    /// Finds a service by its session and name, whichever worktree it was started in.
    NameOnly,
    /// Never looks at whether a service's code has changed.
    IgnoreChanges,
}

impl Quirk {
    pub fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |value| value.get_name().to_owned())
    }
}

/// Its state is files in the current folder.
#[derive(Subcommand)]
pub enum Verb {
    Task(task::Task),
    Serve(service::Request),
    /// Keeps one service, for as long as its lease lasts.
    Hold(service::Request),
    Stop {
        session: String,
        name: String,
    },
    Renew {
        session: String,
        name: String,
        ttl: f64,
    },
    Release {
        session: String,
        port: u16,
    },
    List,
    Worktree(worktree::Request),
    /// Fails where no PID namespace can be made.
    Unshare,
}

pub fn run(verb: Verb) -> io::Result<u8> {
    let quirk = match env::var(QUIRK_VARIABLE) {
        Ok(name) => Quirk::from_str(&name, false).map_err(io::Error::other)?,
        Err(_) => Quirk::Sound,
    };
    match verb {
        Verb::Task(task) => return task.supervise(quirk),
        Verb::Release { session, port } => return service::release(&session, port, quirk),
        Verb::Worktree(request) => return request.run(quirk),
        Verb::Serve(request) => request.serve()?,
        Verb::Hold(request) => request.hold(quirk)?,
        Verb::Stop { session, name } => service::Lease::read(&session, &name)?.revoke()?,
        Verb::Renew { session, name, ttl } => service::Lease::read(&session, &name)?.renew(ttl)?,
        Verb::List => service::list(quirk)?,
        Verb::Unshare => crate::sys::unshare_pids()?,
    }
    Ok(0)
}

fn command(words: &[String]) -> io::Result<std::process::Command> {
    let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = std::process::Command::new(program);
    command.args(arguments);
    Ok(command)
}

fn pause(ticks: u32) {
    let scale = env::var(SCALE_VARIABLE).ok().and_then(|scale| scale.parse().ok());
    thread::sleep(TICK.mul_f64(scale.unwrap_or(1.0)) * ticks);
}

fn adopt_orphans() -> io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// This process's descendants, less the holders of leases and theirs.
fn unleased_descendants() -> io::Result<Vec<Process>> {
    let me = std::process::id();
    let mut table = procs::table(Path::new(PROC), None)?;
    let leases = service::Lease::all()?;
    table.retain(|process| !leases.iter().any(|lease| lease.holder.is(process)));
    let descendants = procs::descendants(&table, me);
    table.retain(|process| descendants.contains(&process.pid));
    Ok(table)
}

/// Kills the chosen descendants until none is left.
fn kill(chosen: impl Fn(&Process) -> bool) -> io::Result<()> {
    loop {
        let mut victims = unleased_descendants()?;
        victims.retain(&chosen);
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
        if victims.is_empty() {
            return Ok(());
        }
        for victim in victims {
            victim.signal(Signal::KILL);
        }
        pause(1);
    }
}
