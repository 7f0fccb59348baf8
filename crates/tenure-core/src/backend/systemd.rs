//! A capped cgroup in a transient, delegated scope.
//!
//! ```text
//! agent.slice/tenure-ID.scope/anchor              the helper that talks to systemd
//! agent.slice/tenure-ID.scope/tenure-ID           the caps
//! agent.slice/tenure-ID.scope/tenure-ID/command   the command
//! ```
//!
//! systemd removes a scope as soon as it is empty. The anchor keeps it between attempts, and until
//! the keeper has read what the kernel counted. Front and keeper stay where the caller is.
//!
//! A move takes the right to write to the common ancestor, which from a login's session only root
//! has. Asking systemd for a second move takes two managers and two buses, so there the anchor is
//! the keeper's child, and forks the first attempt for it from inside.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_sys::process::{self, Alone};
use tenure_sys::signals::Signals;
use tenure_sys::spawn::{Gate, Gated, Parent, Program};
use tenure_sys::{fd, procfs};

use super::cgroup::Cgroup;
use super::controllers::LEAF;
use super::manager::{self, Manager};
use super::walk::Member;
use super::{Container, Skip, cgroupfs};
use crate::model::caps::Limits;
use crate::model::error::{Error, Result};
use crate::model::names::Id;
use crate::model::process::{Identity, Pid};
use crate::model::record::{Backend, Usage};
use crate::model::slice::SliceName;
use crate::model::text::clip;
use crate::store::live::CgroupRef;

/// The anchor gives up on systemd sooner, and says why.
const ANCHOR_PATIENCE: Duration = manager::PATIENCE.saturating_mul(2);

pub(super) struct Scope {
    cgroup: Cgroup,
    anchor: Anchor,
}

#[derive(Clone, Copy)]
pub(super) struct Order<'a> {
    pub id: &'a Id,
    pub slice: &'a SliceName,
    /// systemd would make a slice of any name, without caps.
    pub must_exist: bool,
    pub limits: Limits,
    /// For the anchor to fork, when the process that makes the scope first spawns.
    pub first: Option<&'a Program>,
}

struct Anchor {
    pid: Pid,
    identity: Option<Identity>,
    requests: File,
    replies: File,
    /// Where the first attempt will wait, until the anchor has been asked for that.
    gate: Cell<Option<Gate>>,
}

impl Scope {
    /// The error is of kind `Usage` if the slice does not exist.
    pub fn create(alone: Alone, order: Order<'_>) -> Result<Self> {
        let anchor = Anchor::start(alone, order).map_err(failure)?;
        let scope: PathBuf = anchor.reply()?;
        let cgroup = Cgroup::create_capped(scope.join(cgroupfs::name_for(order.id)), order.limits).map_err(failure)?;
        Ok(Self { cgroup, anchor })
    }
}

fn failure(cause: io::Error) -> Error {
    Error::system(cause.to_string())
}

impl Anchor {
    fn start(alone: Alone, order: Order<'_>) -> io::Result<Self> {
        let ((asked, requests), (replies, answers)) = (fd::pipe()?, fd::pipe()?);
        let mut gate = order.first.map(|_| Gate::new()).transpose()?;
        let first = &mut gate;
        let pid = alone.fork_helper(c"tenure-anchor", move || serve(alone, order, first.take(), &asked, &answers))?;
        Ok(Self { pid, identity: procfs::identity(pid), requests, replies, gate: gate.into() })
    }

    fn reply<T: DeserializeOwned>(&self) -> Result<T> {
        let mut buffer = [0; libc::PIPE_BUF];
        let length =
            if fd::is_ready(&self.replies, ANCHOR_PATIENCE) { (&self.replies).read(&mut buffer) } else { Ok(0) };
        serde_json::from_slice(&buffer[..length.map_err(failure)?])
            .unwrap_or_else(|_| Err(Error::system("the process that holds its scope was killed or stopped")))
    }

    fn ask<T: DeserializeOwned>(&self, about: Pid) -> io::Result<T> {
        // If the anchor has died, its missing reply says so.
        let _ = (&self.requests).write_all(&about.to_ne_bytes());
        self.reply().map_err(io::Error::other)
    }

    /// `None` after the first attempt, or if the anchor could not, as without `clone3`.
    fn fork_first(&self) -> Option<Gated> {
        let gate = self.gate.take()?;
        self.ask(0).ok().map(|pid| gate.holding(pid))
    }

    fn is(&self, pid: Pid) -> bool {
        pid == self.pid && self.identity.is_some_and(procfs::exists)
    }
}

/// In a guard that is not its parent this does nothing.
impl Drop for Anchor {
    fn drop(&mut self) {
        if self.is(self.pid) {
            process::end_child(self.pid);
        }
    }
}

/// In one write, which a pipe keeps whole.
fn answer(mut answers: &File, reply: &Result<impl Serialize>) {
    let _ = answers.write_all(&serde_json::to_vec(reply).unwrap_or_default());
}

fn next_request(mut asked: &File) -> Option<Pid> {
    let mut pid = [0; 4];
    asked.read_exact(&mut pid).ok().map(|()| Pid::from_ne_bytes(pid))
}

/// The anchor's life. It ends when its parent does.
fn serve(alone: Alone, order: Order<'_>, gate: Option<Gate>, asked: &File, answers: &File) {
    // Only a command needs the guard's descriptors, and its place in the caller's group, where a stop could hit.
    let withdraw = || {
        let own = [asked.as_raw_fd(), answers.as_raw_fd()];
        fd::silence(&Vec::from_iter(procfs::own_descriptors().into_iter().filter(|fd| !own.contains(fd))));
        let _ = process::start_os_session();
    };
    let first = order.first.zip(gate);
    if first.is_none() {
        withdraw();
    }
    let name = cgroupfs::name_for(order.id);
    let unit = format!("{name}.scope");
    let scope = match enter(order, &unit) {
        Ok(entered) => entered,
        Err(error) => return answer(answers, &Err::<(), _>(error)),
    };
    answer(answers, &Ok(&scope));
    let briefly = |why: io::Error| Error::system(clip(&why.to_string(), 512));
    if let Some((program, gate)) = first.filter(|_| next_request(asked).is_some()) {
        let forked = fork_into(&scope.join(&name).join(LEAF), program, gate, alone);
        withdraw();
        answer(answers, &forked.map_err(briefly));
    }
    while let Some(pid) = next_request(asked) {
        // Anew each time: a bus allows a user only so many connections, and queues news for each.
        let attached = Manager::connect().and_then(|manager| manager.attach(&unit, &format!("/{name}/{LEAF}"), pid));
        answer(answers, &attached.map_err(briefly));
    }
}

fn fork_into(leaf: &Path, program: &Program, gate: Gate, alone: Alone) -> io::Result<Pid> {
    let (leaf, signals) = (File::open(leaf)?, Signals::open()?);
    let pid = program.spawn_at(gate, alone, Parent::OurParent, Some(leaf.as_fd()))?.pid;
    // Front takes what was sent to the caller's group meanwhile to have reached the command. The
    // keeper does not reap before it has this number.
    signals.take().into_iter().for_each(|missed| drop(process::signal_child(pid, missed.signal)));
    Ok(pid)
}

fn enter(order: Order<'_>, unit: &str) -> Result<PathBuf> {
    let manager = Manager::connect().map_err(failure)?;
    if order.must_exist && !manager.has_slice(order.slice).map_err(failure)? {
        let fix = if SliceName::standard().contains(order.slice) { "install` makes it" } else { "list` shows some" };
        return Err(Error::usage(format!("there is no slice {}; `tenure slices {fix}", order.slice)));
    }
    let description = format!("Tenure workload {}", order.id);
    manager.enter_scope(unit, order.slice, &description, order.limits.pids.is_some()).map_err(failure)?;
    let scope = cgroupfs::own().filter(|own| own.ends_with(format!("{}/{unit}", order.slice)));
    let scope =
        scope.ok_or_else(|| Error::system(format!("the cgroup v2 folder of {unit} can't be seen from here")))?;
    let leaf = scope.join("anchor");
    fs::create_dir(&leaf)
        .and_then(|()| cgroupfs::move_into(&leaf, 0))
        .map_err(|why| Error::system(format!("{}: {why}", leaf.display())))?;
    Ok(scope)
}

impl Container for Scope {
    fn backend(&self) -> Backend {
        Backend::Systemd
    }

    fn spawn(&self, program: &Program, alone: Alone, parent: Parent) -> io::Result<Gated> {
        if let Some(born_inside) = self.anchor.fork_first() {
            return Ok(born_inside);
        }
        self.cgroup.spawn_or_move(program, alone, parent, |leaf, pid| {
            cgroupfs::move_into(leaf, pid).or_else(|_| self.anchor.ask(pid))?;
            let is_inside = cgroupfs::processes(leaf).contains(&pid);
            is_inside.then_some(()).ok_or_else(|| io::Error::other("systemd did not move it into its scope"))
        })
    }

    fn members(&self, skip: Skip<'_>) -> Vec<Member> {
        self.cgroup.members(&mut |pid| self.anchor.is(pid) || skip(pid))
    }

    fn is_empty(&self, mut skip: Option<Skip<'_>>) -> bool {
        self.cgroup.is_empty(Some(&mut |pid| self.anchor.is(pid) || skip.as_mut().is_some_and(|skip| skip(pid))))
    }

    fn kill_all(&self) {
        self.cgroup.kill_all();
    }

    fn usage(&self) -> Usage {
        self.cgroup.usage()
    }

    fn cgroup(&self) -> Option<CgroupRef> {
        self.cgroup.cgroup()
    }

    fn helper(&self) -> Option<Identity> {
        self.anchor.identity
    }

    fn caps(&self) -> Option<Limits> {
        self.cgroup.caps()
    }

    /// The scope goes once the anchor has, and any lease that was left beside this cgroup.
    fn release(&self) -> bool {
        self.cgroup.release()
    }
}
