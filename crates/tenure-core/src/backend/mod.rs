//! What holds a workload's processes: one interface, and a file for each back end.

#[cfg(windows)]
mod absent;
#[cfg(unix)]
pub(crate) mod cgroup;
#[cfg(unix)]
pub(crate) mod cgroupfs;
#[cfg(unix)]
pub(crate) mod controllers;
#[cfg(unix)]
pub(crate) mod darwin;
#[cfg(unix)]
pub(crate) mod docker;
pub(crate) mod gauge;
#[cfg(windows)]
pub(crate) mod job;
#[cfg(unix)]
pub(crate) mod manager;
#[cfg(unix)]
mod postponed;
#[cfg(unix)]
pub(crate) mod site;
#[cfg(unix)]
pub(crate) mod subreaper;
#[cfg(unix)]
mod systemd;
pub(crate) mod vigil;
pub(crate) mod walk;

use std::io;
use std::path::PathBuf;

use tenure_sys::process::Alone;
use tenure_sys::spawn::{Gated, Parent, Program};

#[cfg(windows)]
pub(crate) use self::absent::{cgroupfs, darwin, docker};
#[cfg(unix)]
use self::cgroup::Cgroup;
use self::darwin::Tracker;
#[cfg(unix)]
use self::postponed::Postponed;
#[cfg(unix)]
use self::site::Site;
#[cfg(unix)]
use self::subreaper::Subreaper;
use self::walk::Member;
use crate::model::caps::Limits;
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::process::{Identity, Pid};
use crate::model::record::{Backend, Containment, Usage};
use crate::model::spec::Spec;
use crate::store::live::CgroupRef;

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
    fn pilot(&self) -> Option<(&docker::notes::Notes, tenure_sys::fd::BorrowedFd<'_>)> {
        None
    }

    /// The container to use in this one's place, if only the keeper can set that up. It asks once
    /// `program` and its environment are ready, and spawns that next.
    fn successor(&self, _: &Program, _: Alone, _: &mut Containment) -> Option<Result<Box<dyn Container>>> {
        None
    }

    /// A child of the guard that serves the container, and is no member.
    fn helper(&self) -> Option<Identity> {
        None
    }

    /// Where orphans do not come back to the keeper, this follows them.
    fn tracker(&self) -> Option<&Tracker> {
        None
    }

    /// The caps that the kernel holds. `None` if the container was not made for caps or a slice.
    fn caps(&self) -> Option<Limits> {
        None
    }

    /// What its caps have refused.
    #[cfg(windows)]
    fn refused(&self) -> std::sync::Arc<tenure_sys::job::Refused>;

    /// Gives back what the container took. `false` if something still occupies it.
    fn release(&self) -> bool;
}

/// A back end that has been picked but not set up, so that its place is on record before it exists.
#[cfg(unix)]
pub(crate) struct Choice {
    cgroup: Option<PathBuf>,
    required: bool,
    site: Option<Site>,
    /// With the `darwin` back end: what can be claimed.
    tracked: Option<Containment>,
}

/// `beside` is the cgroup to make the workload's own in, if not the caller's.
#[cfg(unix)]
pub(crate) fn choose(spec: &Spec, id: &Id, beside: Option<PathBuf>) -> Result<Choice> {
    if let Some(containment) = darwin::terms::of(spec)? {
        return Ok(Choice { cgroup: None, required: true, site: None, tracked: Some(containment) });
    }
    if spec.container.is_some() {
        return Ok(Choice { cgroup: None, required: true, site: None, tracked: None });
    }
    if !spec.limits.is_empty() || spec.slice.is_some() || spec.backend == Some(Backend::Systemd) {
        let site = Site::survey(spec, id, beside);
        return Ok(Choice { cgroup: site.planned_cgroup(), required: true, site: Some(site), tracked: None });
    }
    let place = || beside.map_or_else(cgroupfs::own_if_ours, Ok).map(|parent| parent.join(cgroupfs::name_for(id)));
    let (cgroup, required) = match spec.backend {
        Some(Backend::Subreaper) => (None, true),
        Some(Backend::Cgroup) => (Some(place().map_err(|why| no_cgroup(&why))?), true),
        Some(Backend::Docker) => return Err(Error::usage("the docker back end needs --image")),
        Some(other) => return Err(Error::usage(format!("'{other}' is not a back end"))),
        None => (place().ok(), false),
    };
    Ok(Choice { cgroup, required, site: None, tracked: None })
}

fn no_cgroup(why: &io::Error) -> Error {
    Error::system(format!("cannot use the cgroup back end: {why}; use --backend subreaper, or see `tenure doctor`"))
}

#[cfg(unix)]
impl Choice {
    pub fn planned_cgroup(&self) -> Option<CgroupRef> {
        Some(CgroupRef { path: self.cgroup.as_ref()?.to_str()?.to_owned(), id: None, leaf: None })
    }

    /// Whether the guards are to be subreapers.
    pub fn adopts_orphans(&self) -> bool {
        self.tracked.is_none()
    }

    /// A cgroup that this process must move down from first.
    pub fn to_vacate(&self) -> Option<PathBuf> {
        self.site.as_ref()?.to_vacate()
    }

    /// Says in `containment` which caps and slice the container has.
    pub fn create(self, alone: Alone, containment: &mut Containment) -> Result<Box<dyn Container>> {
        if let Some(tracked) = self.tracked {
            *containment = tracked;
            return Ok(Box::new(Tracker::new(alone).cannot("track processes")?));
        }
        if let Some(site) = self.site {
            return if site.is_out_of_reach() {
                Ok(Box::new(Postponed(site)))
            } else {
                site.create(alone, None, containment)
            };
        }
        match self.cgroup.map(Cgroup::create) {
            Some(Ok(cgroup)) => Ok(Box::new(cgroup)),
            Some(Err(why)) if self.required => Err(no_cgroup(&why)),
            _ => Ok(Box::new(Subreaper)),
        }
    }
}
