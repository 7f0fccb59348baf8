//! The scope holder: a helper that asks systemd for a scope, and keeps it alive by staying inside.
//!
//! systemd removes a scope as soon as it is empty. The holder keeps it between attempts, and until the keeper has read
//! what the kernel counted. Front and keeper stay where the caller is.
//!
//! A move takes the right to write to the common ancestor, which from a login's session only root has. Asking systemd
//! for a second move takes two managers and two buses. So there the holder is the keeper's child, and forks the first
//! attempt for it from inside the scope.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure_sys::helper::Forked;
use tenure_sys::log::LogFailure;
use tenure_sys::signals::Signals;
use tenure_sys::spawn::{Gate, Gated, Parent, Program};
use tenure_sys::{fd, process, procfs};

use super::manager::{self, Manager};
use crate::backend::cgroup::cgroupfs;
use crate::backend::cgroup::controllers::LEAF;
use crate::model::caps::Limits;
use crate::model::error::{Error, Result};
use crate::model::names::Id;
use crate::model::process::{Identity, Pid};
use crate::model::slice::SliceName;
use crate::model::text::clip;
use crate::role::Role;
use crate::wire;

/// The holder gives up on systemd sooner than this, and says why.
const REPLY_TIMEOUT: Duration = manager::TIMEOUT.saturating_mul(2);

#[derive(Clone, Copy)]
pub(super) struct ScopeSpec<'a> {
    pub id: &'a Id,
    pub slice: &'a SliceName,
    /// Without this, systemd would make a slice of any name, with no caps.
    pub slice_must_exist: bool,
    pub limits: Limits,
    /// The program for the holder to fork, if the process that starts the holder is the keeper.
    pub first: Option<&'a Program>,
}

#[derive(Serialize, Deserialize)]
enum Request {
    ForkFirst,
    MoveInside(Pid),
}

pub(super) struct ScopeHolder {
    pid: Pid,
    identity: Option<Identity>,
    requests: File,
    replies: File,
    /// Where the first attempt will wait, until the holder has been asked for that.
    gate: Option<Gate>,
}

impl ScopeHolder {
    /// Also returns the scope's cgroup. The error is of kind `Usage` if the slice does not exist.
    pub fn start(scope: ScopeSpec<'_>) -> Result<(Self, PathBuf)> {
        let (asked, requests) = fd::pipe().map_err(failure)?;
        let (replies, answers) = fd::pipe().map_err(failure)?;
        let mut gate = scope.first.map(|_| Gate::new()).transpose().map_err(failure)?;
        let shared_gate = &mut gate;
        let work = move |forked: &Forked| serve(forked, scope, shared_gate.take(), &asked, &answers);
        let pid = Role::ScopeHolder.fork(work).map_err(failure)?;
        let holder = Self { pid, identity: procfs::identity(pid), requests, replies, gate };
        let cgroup = holder.reply()?;
        Ok((holder, cgroup))
    }

    fn reply<T: DeserializeOwned>(&self) -> Result<T> {
        let is_silent = || Error::system("the process that holds its scope was killed or stopped");
        if !fd::is_ready(&self.replies, REPLY_TIMEOUT) {
            return Err(is_silent());
        }
        // Each request has one reply, so the buffer takes nothing that belongs to the next.
        wire::read(&mut BufReader::new(&self.replies)).map_err(|_| is_silent())?
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        // If the holder has died, its missing reply says so.
        wire::send(&self.requests, request).log_failure();
        self.reply().map_err(io::Error::other)
    }

    /// `None` after the first attempt, or if the holder could not fork, as without `clone3`.
    pub fn fork_first(&mut self) -> Option<Gated> {
        let gate = self.gate.take()?;
        Some(gate.holding(self.ask(&Request::ForkFirst).log_failure()?))
    }

    /// Has systemd move a process into the command's cgroup.
    pub fn move_inside(&self, pid: Pid) -> io::Result<()> {
        self.ask(&Request::MoveInside(pid))
    }

    pub fn is(&self, pid: Pid) -> bool {
        pid == self.pid && self.identity.is_some_and(procfs::exists)
    }
}

/// In a guard that is not the holder's parent, this does nothing.
impl Drop for ScopeHolder {
    fn drop(&mut self) {
        if self.is(self.pid) {
            process::end_child(self.pid);
        }
    }
}

pub(super) fn failure(cause: io::Error) -> Error {
    Error::system(cause.to_string()).caused_by(cause)
}

/// All that the holder does. It ends when its parent does.
fn serve(forked: &Forked, scope: ScopeSpec<'_>, gate: Option<Gate>, asked: &File, answers: &File) {
    // Only a command needs the guard's descriptors, and its place in the caller's group, where a stop could hit it.
    let detach = || {
        forked.silence_all_but(&[asked.as_fd(), answers.as_fd()]);
        process::start_os_session().log_failure();
    };
    let mut first = scope.first.zip(gate);
    if first.is_none() {
        detach();
    }
    let name = cgroupfs::name_for(scope.id);
    let unit = format!("{name}.scope");
    let entered = enter(scope, &unit);
    wire::send(answers, &entered).log_failure();
    let Ok(cgroup) = entered else { return };

    let briefly = |why: io::Error| Error::system(clip(&why.to_string(), 512));
    let mut requests = BufReader::new(asked);
    while let Ok(request) = wire::read(&mut requests) {
        let sent = match request {
            Request::ForkFirst => {
                let Some((program, gate)) = first.take() else { return };
                let forked = fork_into(&cgroup.join(&name).join(LEAF), program, gate);
                detach();
                wire::send(answers, &forked.map_err(briefly))
            }
            Request::MoveInside(pid) => {
                // It connects anew each time, because a bus allows a user only so many connections, and queues news
                // for each of them.
                let moved =
                    Manager::connect().and_then(|manager| manager.attach(&unit, &format!("/{name}/{LEAF}"), pid));
                wire::send(answers, &moved.map_err(briefly))
            }
        };
        sent.log_failure();
    }
}

fn fork_into(leaf: &Path, program: &Program, gate: Gate) -> io::Result<Pid> {
    let (leaf, signals) = (File::open(leaf)?, Signals::open()?);
    let pid = program.spawn_at(gate, Parent::OurParent, Some(leaf.as_fd()))?.pid;
    // Front takes what was sent to the caller's group in the meantime to have reached the command, so it is passed on.
    // The number is safe to use, because the keeper reaps nothing before it has this reply.
    for missed in signals.take() {
        process::signal_child(pid, missed.signal).log_failure();
    }
    Ok(pid)
}

/// Moves this process into a new scope, and returns the cgroup of that.
fn enter(spec: ScopeSpec<'_>, unit: &str) -> Result<PathBuf> {
    let manager = Manager::connect().map_err(failure)?;
    if spec.slice_must_exist && !manager.has_slice(spec.slice).map_err(failure)? {
        let fix = if SliceName::standard().contains(spec.slice) { "install` makes it" } else { "list` shows some" };
        return Err(Error::usage(format!("there is no slice {}; `tenure slices {fix}", spec.slice)));
    }
    let description = format!("Tenure workload {}", spec.id);
    manager.enter_scope(unit, spec.slice, &description, spec.limits.pids.is_some()).map_err(failure)?;
    let is_the_scope = |own: &PathBuf| own.ends_with(unit) && SliceName::around(own).as_ref() == Some(spec.slice);
    let Some(scope) = cgroupfs::own().filter(is_the_scope) else {
        return Err(Error::system(format!("the cgroup v2 folder of {unit} can't be seen from here")));
    };
    let leaf = scope.join("anchor");
    fs::create_dir(&leaf)
        .and_then(|()| cgroupfs::move_into(&leaf, 0))
        .map_err(|why| Error::system(format!("{}: {why}", leaf.display())))?;
    Ok(scope)
}
