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

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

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
use crate::sys::process::{self, Alone};
use crate::sys::spawn::{Gated, Parent, Program};
use crate::sys::{fd, procfs};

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
}

struct Anchor {
    pid: Pid,
    identity: Option<Identity>,
    requests: File,
    replies: File,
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
        let pid = alone.fork_helper(c"tenure-anchor", move || {
            // It needs none of front's descriptors, and a stop of the caller's group must miss it.
            let own = [asked.as_raw_fd(), answers.as_raw_fd()];
            fd::silence(&Vec::from_iter(procfs::own_descriptors().into_iter().filter(|fd| !own.contains(fd))));
            let _ = process::start_os_session();
            serve(order, &asked, &answers);
        })?;
        Ok(Self { pid, identity: procfs::identity(pid), requests, replies })
    }

    fn reply<T: DeserializeOwned>(&self) -> Result<T> {
        let mut buffer = [0; libc::PIPE_BUF];
        let length =
            if fd::is_ready(&self.replies, ANCHOR_PATIENCE) { (&self.replies).read(&mut buffer) } else { Ok(0) };
        serde_json::from_slice(&buffer[..length.map_err(failure)?])
            .unwrap_or_else(|_| Err(Error::system("the process that holds its scope was killed or stopped")))
    }

    fn admit(&self, pid: Pid) -> io::Result<()> {
        // If the anchor has died, its missing reply says so.
        let _ = (&self.requests).write_all(&pid.to_ne_bytes());
        self.reply().map_err(io::Error::other)
    }

    fn is(&self, pid: Pid) -> bool {
        pid == self.pid && self.identity.is_some_and(procfs::exists)
    }
}

/// Only front is its parent. In the keeper this does nothing.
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

/// The anchor's life. It ends when front does.
fn serve(order: Order<'_>, mut asked: &File, answers: &File) {
    let name = cgroupfs::name_for(order.id);
    let unit = format!("{name}.scope");
    let (manager, scope) = match enter(order, &unit) {
        Ok(entered) => entered,
        Err(error) => return answer(answers, &Err::<(), _>(error)),
    };
    answer(answers, &Ok(&scope));
    let mut pid = [0; 4];
    while asked.read_exact(&mut pid).is_ok() {
        let attached = manager.attach(&unit, &format!("/{name}/{LEAF}"), Pid::from_ne_bytes(pid));
        answer(answers, &attached.map_err(|why| Error::system(clip(&why.to_string(), 512))));
    }
}

fn enter(order: Order<'_>, unit: &str) -> Result<(Manager, PathBuf)> {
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
    Ok((manager, scope))
}

impl Container for Scope {
    fn backend(&self) -> Backend {
        Backend::Systemd
    }

    /// A move takes the right to write to the common ancestor. From a login's session only root has it.
    fn spawn(&self, program: &Program, alone: Alone, parent: Parent) -> io::Result<Gated> {
        self.cgroup.spawn_or_move(program, alone, parent, |leaf, pid| {
            cgroupfs::move_into(leaf, pid).or_else(|_| self.anchor.admit(pid))?;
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

    fn caps(&self) -> Option<Limits> {
        self.cgroup.caps()
    }

    /// The scope goes once the anchor has, and any lease that was left beside this cgroup.
    fn release(&self) -> bool {
        self.cgroup.release()
    }
}
