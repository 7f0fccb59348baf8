//! Where a workload with caps or a slice goes, and what can then be claimed for it.

use std::path::{Path, PathBuf};

use tenure_sys::fd;
use tenure_sys::process::Alone;
use tenure_sys::spawn::Program;

use super::cgroup::Cgroup;
use super::subreaper::Subreaper;
use super::systemd::{Order, Scope};
use super::{Container, cgroupfs, controllers, manager, no_cgroup};
use crate::model::caps::{Cap, Limits};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::Id;
use crate::model::record::{Backend, Containment};
use crate::model::slice::SliceName;
use crate::model::spec::Spec;

/// What the cgroup that a workload would start from can do for it.
#[derive(Debug, Clone, Copy)]
struct Ground {
    /// It is in the slice that was named, if any was.
    in_slice: bool,
    /// It is inside a workload with caps or a slice.
    nested: bool,
    gives_every_cap: bool,
}

fn needs_scope(backend: Option<Backend>, ground: Ground) -> bool {
    match backend {
        // Nested work stays under the outer caps, even if it can't have its own there.
        _ if ground.nested && ground.in_slice => false,
        None => !(ground.in_slice && ground.gives_every_cap),
        Some(backend) => backend == Backend::Systemd,
    }
}

pub(crate) struct Site {
    spec: Spec,
    id: Id,
    start: Option<PathBuf>,
    /// The cgroup to make a capped one in, or why there is none.
    parent: Result<PathBuf, String>,
    /// `parent` holds this process, and no other.
    occupied: bool,
    scoped: bool,
}

pub(crate) struct Built {
    pub container: Box<dyn Container>,
    /// Why the place that would have given everything was not to be had.
    obstacle: Option<String>,
}

fn is_in(cgroup: Option<&Path>, wanted: &SliceName) -> bool {
    cgroup.and_then(SliceName::around).is_some_and(|slice| slice.is_within(wanted))
}

/// Also says whether this process must leave it first.
fn find_parent(start: Option<&Path>) -> Result<(PathBuf, bool), String> {
    let start = start.ok_or("cgroup v2 is not mounted")?;
    cgroupfs::check_ours(start).map_err(|why| why.to_string())?;
    if controllers::holds_only_us(start) {
        return Ok((start.into(), true));
    }
    controllers::vacant_parent(start).map(|parent| (parent, false)).ok_or_else(|| {
        format!("{} holds other processes, and the kernel caps only the children of one that has none", start.display())
    })
}

/// How to get a cgroup with controllers, in the setting that this process is in.
pub(crate) fn way_to_caps() -> &'static str {
    let is_container = || ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists());
    if !manager::is_booted() && is_container() {
        "cap the container itself, or give it a writable cgroup v2 of its own with Tenure as its command"
    } else if !manager::is_booted() {
        "have root make a cgroup v2 with the cpu, memory and pids controllers, give it to you, and start you in a child of it"
    } else if manager::is_system() {
        "boot with systemd.unified_cgroup_hierarchy=1, and let Tenure reach the system bus and /sys/fs/cgroup"
    } else if manager::has_bus() {
        "have root set `Delegate=cpu memory pids` with `systemctl edit user@.service`, on cgroup v2, and log in again"
    } else {
        "start this user's systemd with `loginctl enable-linger` (it needs dbus-user-session), and let a sandbox reach its bus"
    }
}

impl Site {
    /// `beside` is the cgroup to start from, if not the caller's. Nothing is changed yet.
    pub fn survey(spec: &Spec, id: &Id, beside: Option<PathBuf>) -> Self {
        let start = beside.or_else(cgroupfs::own);
        let found = match spec.backend {
            Some(Backend::Subreaper) => Err("the subreaper back end has no cgroup".into()),
            _ => find_parent(start.as_deref()),
        };
        let gives = |parent: &Path| spec.limits.caps().filter(|cap| controllers::offers(parent, *cap)).count();
        let ground = Ground {
            in_slice: spec.slice.as_ref().is_none_or(|slice| is_in(start.as_deref(), slice)),
            nested: start.as_deref().is_some_and(controllers::is_under_caps),
            gives_every_cap: found.as_ref().is_ok_and(|(parent, _)| gives(parent) == spec.limits.caps().count()),
        };
        // A parent that gives nothing is not worth leaving the caller's cgroup for.
        let found = found.and_then(|(parent, occupied)| match spec.limits.caps().next() {
            Some(cap) if gives(&parent) == 0 => Err(lacks(&parent, cap)),
            _ => Ok((parent, occupied)),
        });
        let scoped = needs_scope(spec.backend, ground);
        let occupied = found.as_ref().is_ok_and(|(_, occupied)| *occupied);
        Self { spec: spec.clone(), id: id.clone(), start, parent: found.map(|(parent, _)| parent), occupied, scoped }
    }

    /// The cgroup that front must move down from before [`Self::build`].
    pub fn to_vacate(&self) -> Option<PathBuf> {
        self.parent.clone().ok().filter(|_| self.occupied && !(self.scoped && manager::is_booted()))
    }

    /// `None` if only systemd can tell.
    pub fn planned_cgroup(&self) -> Option<PathBuf> {
        let parent = self.parent.as_ref().ok().filter(|_| !self.scoped)?;
        Some(parent.join(cgroupfs::name_for(&self.id)))
    }

    /// Whether it needs a scope that this process could not fork into, as from a login's session.
    /// If there is then no scope, there is no cgroup at all.
    pub fn is_out_of_reach(&self) -> bool {
        let is_closed = |start: &PathBuf| !fd::may_write(&start.join("cgroup.procs"));
        self.scoped && self.start.as_ref().is_some_and(is_closed) && manager::is_booted()
    }

    /// Says in `containment` which caps and slice the container has.
    pub fn create(
        &self,
        alone: Alone,
        first: Option<&Program>,
        containment: &mut Containment,
    ) -> Result<Box<dyn Container>> {
        let built = self.build(alone, first)?;
        self.account(&built, containment).inspect_err(|_| _ = built.container.release())?;
        Ok(built.container)
    }

    /// Sets up the best container that there is. It may hold less than was asked for.
    /// `first` is what this very process will spawn in it next.
    pub fn build(&self, alone: Alone, first: Option<&Program>) -> Result<Built> {
        let mut obstacles = Vec::new();
        if self.scoped {
            match self.build_scope(alone, first) {
                Ok(scope) => return Ok(Built { container: Box::new(scope), obstacle: None }),
                Err(error) if error.kind() == ErrorKind::Usage => return Err(error),
                Err(why) if self.spec.backend.is_some() => {
                    return Err(Error::system(format!("cannot use the systemd back end: {why}; see `tenure doctor`")));
                }
                Err(why) => obstacles.push(why.to_string()),
            }
        }
        let name = cgroupfs::name_for(&self.id);
        let capped = self.parent.clone().and_then(|parent| {
            Cgroup::create_capped(parent.join(&name), self.spec.limits).map_err(|why| why.to_string())
        });
        let container = match capped {
            Ok(cgroup) => Box::new(cgroup),
            Err(why) => {
                obstacles.extend((!self.spec.limits.is_empty()).then_some(why));
                self.build_uncapped(&name)?
            }
        };
        Ok(Built { container, obstacle: (!obstacles.is_empty()).then(|| obstacles.join(", and ")) })
    }

    fn build_scope(&self, alone: Alone, first: Option<&Program>) -> Result<Scope> {
        let named = self.spec.slice.as_ref();
        let must_exist = named.is_some_and(|slice| !is_in(cgroupfs::own().as_deref(), slice));
        let slice = named.cloned().unwrap_or_else(SliceName::agent);
        Scope::create(alone, Order { id: &self.id, slice: &slice, must_exist, limits: self.spec.limits, first })
    }

    fn build_uncapped(&self, name: &str) -> Result<Box<dyn Container>> {
        let start = self.start.as_ref().ok_or_else(|| std::io::Error::other("cgroup v2 is not mounted"));
        let cgroup =
            || start.and_then(|start| cgroupfs::check_ours(start).and_then(|()| Cgroup::create(start.join(name))));
        Ok(match self.spec.backend {
            Some(Backend::Subreaper) => Box::new(Subreaper),
            Some(Backend::Cgroup) => Box::new(cgroup().map_err(|why| no_cgroup(&why))?),
            _ => cgroup().map_or_else(|_| Box::new(Subreaper) as Box<dyn Container>, |cgroup| Box::new(cgroup)),
        })
    }

    /// Says in `containment` what holds. Refuses what falls short, unless that was allowed.
    pub fn account(&self, built: &Built, containment: &mut Containment) -> Result<()> {
        let spec = &self.spec;
        let held = built.container.caps().unwrap_or_default();
        let missing = spec.limits.only(|cap| !held.has(cap));
        let cgroup = built.container.cgroup().map(|cgroup| PathBuf::from(cgroup.path)).or_else(cgroupfs::own);
        let missed_slice = spec.slice.as_ref().filter(|slice| !is_in(cgroup.as_deref(), slice));
        if let Some(slice) = missed_slice.filter(|_| !spec.best_effort) {
            let why = built.obstacle.as_deref().filter(|_| self.scoped).unwrap_or("that takes the systemd back end");
            return Err(Error::system(format!(
                "cannot run in {slice}: {why}; see `tenure doctor`, or pass --best-effort to stay in the caller's slice"
            )));
        }
        if let Some(cap) = missing.caps().next().filter(|_| !spec.best_effort) {
            let fix = if spec.backend == Some(Backend::Subreaper) { "leave out --backend" } else { way_to_caps() };
            let instead = if cap.can_be_sampled() { "sample it" } else { "go without" };
            return Err(Error::system(format!(
                "cannot enforce --{}: {}; {fix}, or pass --best-effort to {instead}",
                cap.name(),
                built.why_not(cap)
            )));
        }
        let names = |limits: Limits| limits.caps().map(|cap| cap.name().to_owned());
        containment.slice = cgroup.as_deref().and_then(SliceName::around).map(|slice| slice.to_string());
        containment.limits = held.or(missing.only(Cap::can_be_sampled));
        containment.sampled = names(missing.only(Cap::can_be_sampled)).collect();
        containment.unenforced.extend(names(missing.only(|cap| !cap.can_be_sampled())));
        containment.unenforced.extend(missed_slice.map(|_| "slice".to_owned()));
        Ok(())
    }
}

fn lacks(parent: &Path, cap: Cap) -> String {
    format!("{} does not have the {} controller", parent.display(), controllers::controller(cap))
}

impl Built {
    /// For a cap that the container does not hold.
    pub fn why_not(&self, cap: Cap) -> String {
        let cgroup = self.container.cgroup().map(|cgroup| PathBuf::from(cgroup.path)).unwrap_or_default();
        self.obstacle.clone().unwrap_or_else(|| match cgroup.parent() {
            _ if controllers::limits(&cgroup).has(cap) => "this kernel does not count swap for a cgroup".into(),
            parent => lacks(parent.unwrap_or(&cgroup), cap),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_is_made_only_for_what_the_ground_lacks() {
        let ground = |in_slice, nested, gives_every_cap| Ground { in_slice, nested, gives_every_cap };
        assert!(!needs_scope(None, ground(true, false, true)));
        assert!(needs_scope(None, ground(true, false, false)));
        assert!(needs_scope(None, ground(false, true, true)));
        assert!(needs_scope(Some(Backend::Systemd), ground(true, false, true)));
        assert!(!needs_scope(Some(Backend::Cgroup), ground(false, false, false)));
    }

    #[test]
    fn nested_work_never_leaves_the_outer_caps_for_a_scope() {
        for backend in [None, Some(Backend::Systemd)] {
            assert!(!needs_scope(backend, Ground { in_slice: true, nested: true, gives_every_cap: false }));
        }
    }
}
