//! What holds a workload's processes: one interface, and a file for each back end.

pub(crate) mod cgroup;
pub(crate) mod cgroupfs;
pub(crate) mod docker;
#[allow(dead_code)]
pub(crate) mod manager;
pub(crate) mod subreaper;
pub(crate) mod walk;

use std::io;
use std::path::PathBuf;

use self::cgroup::Cgroup;
use self::subreaper::Subreaper;
use self::walk::Member;
use crate::model::error::{Error, Result};
use crate::model::names::Id;
use crate::model::process::Pid;
use crate::model::record::{Backend, Usage};
use crate::model::spec::Spec;
use crate::store::live::CgroupRef;
use crate::sys::process::Alone;
use crate::sys::spawn::{Gated, Parent, Program};

/// Picks out processes that are not the workload's to end. Their descendants are left out too.
pub(crate) type Skip<'a> = &'a mut dyn FnMut(Pid) -> bool;

pub(crate) trait Container {
    fn backend(&self) -> Backend;

    /// The process is inside before it runs any of the command.
    fn spawn(&self, program: &Program, alone: Alone, parent: Parent) -> io::Result<Gated>;

    /// Parents come before their children.
    fn members(&self, skip: Skip<'_>) -> Vec<Member>;

    fn is_empty(&self, skip: Option<Skip<'_>>) -> bool;

    /// Kills everything inside at one stroke, if the back end can. Nothing may be spawned afterwards.
    fn kill_all(&self);

    fn usage(&self) -> Usage;

    /// What a later sweep can find the members by.
    fn cgroup(&self) -> Option<CgroupRef>;

    /// Where the command can't be the keeper's child, a pilot is. These are its notes, and its bell.
    fn pilot(&self) -> Option<(&docker::notes::Notes, std::os::fd::BorrowedFd<'_>)> {
        None
    }

    /// Gives back what the container took. `false` if something still occupies it.
    fn release(&self) -> bool;
}

/// A back end that has been picked but not set up, so that its place is on record before it exists.
pub(crate) struct Choice {
    cgroup: Option<PathBuf>,
    required: bool,
}

/// `beside` is the cgroup to make the workload's own in, if not the caller's.
pub(crate) fn choose(spec: &Spec, id: &Id, beside: Option<PathBuf>) -> Result<Choice> {
    let place = || beside.map_or_else(cgroupfs::own_if_ours, Ok).map(|parent| parent.join(format!("tenure-{id}")));
    if spec.container.is_some() {
        return Ok(Choice { cgroup: None, required: true });
    }
    if !spec.limits.is_empty() || spec.slice.is_some() {
        return Err(Error::system("caps and slices are not available on this back end"));
    }
    match spec.backend {
        Some(Backend::Subreaper) => Ok(Choice { cgroup: None, required: true }),
        Some(Backend::Cgroup) => Ok(Choice { cgroup: Some(place().map_err(|why| no_cgroup(&why))?), required: true }),
        Some(Backend::Systemd) => Err(Error::system("the systemd back end is not available")),
        Some(Backend::Docker) => Err(Error::usage("the docker back end needs --image")),
        Some(Backend::Unknown) => Err(Error::usage("'unknown' is not a back end")),
        None => Ok(Choice { cgroup: place().ok(), required: false }),
    }
}

fn no_cgroup(why: &io::Error) -> Error {
    Error::system(format!("cannot use the cgroup back end: {why}; use --backend subreaper, or see `tenure doctor`"))
}

impl Choice {
    pub fn planned_cgroup(&self) -> Option<CgroupRef> {
        Some(CgroupRef { path: self.cgroup.as_ref()?.to_str()?.to_owned(), id: None })
    }

    pub fn create(self) -> Result<Box<dyn Container>> {
        match self.cgroup.map(Cgroup::create) {
            Some(Ok(cgroup)) => Ok(Box::new(cgroup)),
            Some(Err(why)) if self.required => Err(no_cgroup(&why)),
            _ => Ok(Box::new(Subreaper)),
        }
    }
}
