//! Where a workload with caps or a slice goes, and what can then be claimed for it.

use std::path::{Path, PathBuf};

use tenure_sys::fd;
use tenure_sys::log::LogFailure;
use tenure_sys::spawn::Program;

use super::manager;
use super::scope_holder::{self, ScopeHolder, ScopeSpec};
use crate::backend::cgroup::{Cgroup, cgroupfs, controllers, no_cgroup};
use crate::backend::enforcement::{self, Obstacle};
use crate::model::caps::{Cap, Limits};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::names::Id;
use crate::model::record::{BackendName, Containment};
use crate::model::slice::SliceName;
use crate::model::spec::Spec;

/// What the cgroup that a workload would start from can do for it.
#[derive(Debug, Clone, Copy)]
struct StartingPoint {
    /// It is in the slice that was named, if any was.
    in_slice: bool,
    /// It is inside a workload with caps or a slice.
    nested: bool,
    gives_every_cap: bool,
}

fn needs_scope(backend: Option<BackendName>, from: StartingPoint) -> bool {
    // Nested work stays under the outer caps, even if it can't have its own there.
    if from.nested && from.in_slice {
        return false;
    }
    match backend {
        None => !(from.in_slice && from.gives_every_cap),
        Some(backend) => backend == BackendName::Systemd,
    }
}

pub(super) struct Placement {
    spec: Spec,
    id: Id,
    start: Option<PathBuf>,
    /// The cgroup to make a capped one in, or why there is none.
    parent: Result<PathBuf, String>,
    /// `parent` holds this process, and no other.
    occupied: bool,
    scoped: bool,
}

pub(super) struct Built {
    /// `None` if no cgroup can be made. The workload is then held by ancestry alone.
    pub cgroup: Option<Cgroup>,
    /// `None` if the cgroup is not in a scope of its own.
    pub holder: Option<ScopeHolder>,
    /// Why the placement that would have met every request failed.
    error: Option<String>,
}

fn is_in(cgroup: Option<&Path>, wanted: &SliceName) -> bool {
    cgroup.and_then(SliceName::around).is_some_and(|slice| slice.is_within(wanted))
}

/// Finds the cgroup to make a capped one in, and says whether this process must leave it first.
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
pub(super) fn way_to_caps() -> &'static str {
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

impl Placement {
    /// `beside` is the cgroup to start from, if not the caller's. Nothing is changed yet.
    pub fn plan(spec: &Spec, id: &Id, beside: Option<PathBuf>) -> Self {
        let start = beside.or_else(cgroupfs::own);
        let found = match spec.backend {
            Some(BackendName::Subreaper) => Err("the subreaper back end has no cgroup".into()),
            _ => find_parent(start.as_deref()),
        };
        let gives = |parent: &Path| spec.limits.caps().filter(|cap| controllers::offers(parent, *cap)).count();
        let from = StartingPoint {
            in_slice: spec.slice.as_ref().is_none_or(|slice| is_in(start.as_deref(), slice)),
            nested: start.as_deref().is_some_and(controllers::is_under_caps),
            gives_every_cap: found.as_ref().is_ok_and(|(parent, _)| gives(parent) == spec.limits.caps().count()),
        };
        // It is not worth leaving the caller's cgroup for a parent that offers none of the caps.
        let found = found.and_then(|(parent, occupied)| match spec.limits.caps().next() {
            Some(cap) if gives(&parent) == 0 => Err(lacks(&parent, cap)),
            _ => Ok((parent, occupied)),
        });
        let scoped = needs_scope(spec.backend, from);
        let occupied = found.as_ref().is_ok_and(|(_, occupied)| *occupied);
        Self { spec: spec.clone(), id: id.clone(), start, parent: found.map(|(parent, _)| parent), occupied, scoped }
    }

    /// The cgroup that front must move down from before [`Self::build`].
    pub fn to_vacate(&self) -> Option<PathBuf> {
        let parent = self.parent.as_ref().ok()?;
        if !self.occupied || (self.scoped && manager::is_booted()) {
            return None;
        }
        Some(parent.clone())
    }

    /// `None` if only systemd can tell.
    pub fn planned_cgroup(&self) -> Option<PathBuf> {
        if self.scoped {
            return None;
        }
        let parent = self.parent.as_ref().ok()?;
        Some(parent.join(cgroupfs::name_for(&self.id)))
    }

    /// Whether it needs a scope that this process could not fork into, as from a login's session.
    /// If there is then no scope, there is no cgroup at all.
    pub fn is_out_of_reach(&self) -> bool {
        let is_closed = |start: &PathBuf| !fd::may_write(&start.join("cgroup.procs"));
        self.scoped && self.start.as_ref().is_some_and(is_closed) && manager::is_booted()
    }

    /// [`Self::build`] and [`Self::record_enforcement`] together.
    pub fn create(&self, first: Option<&Program>, containment: &mut Containment) -> Result<Built> {
        let built = self.build(first)?;
        if let Err(error) = self.record_enforcement(&built, containment) {
            built.remove();
            return Err(error);
        }
        Ok(built)
    }

    /// Sets up the best placement that is available, which may enforce less than was asked for.
    /// `first` is what this very process will spawn in it next.
    pub fn build(&self, first: Option<&Program>) -> Result<Built> {
        let mut obstacles = Vec::new();
        if self.scoped {
            match self.build_scope(first) {
                Ok(built) => return Ok(built),
                Err(error) if error.kind() == ErrorKind::Usage => return Err(error),
                Err(why) if self.spec.backend.is_some() => {
                    let message = format!("cannot use the systemd back end: {why}; see `tenure doctor`");
                    return Err(Error::system(message).caused_by(why));
                }
                Err(why) => obstacles.push(why.to_string()),
            }
        }
        let name = cgroupfs::name_for(&self.id);
        let capped = self.parent.clone().and_then(|parent| {
            Cgroup::create_capped(parent.join(&name), self.spec.limits).map_err(|why| why.to_string())
        });
        let cgroup = match capped {
            Ok(cgroup) => Some(cgroup),
            Err(why) => {
                if !self.spec.limits.is_empty() {
                    obstacles.push(why);
                }
                self.build_uncapped(&name)?
            }
        };
        Ok(Built { cgroup, holder: None, error: (!obstacles.is_empty()).then(|| obstacles.join(", and ")) })
    }

    fn build_scope(&self, first: Option<&Program>) -> Result<Built> {
        let named = self.spec.slice.as_ref();
        let slice_must_exist = named.is_some_and(|slice| !is_in(cgroupfs::own().as_deref(), slice));
        let slice = named.cloned().unwrap_or_else(SliceName::agent);
        let limits = self.spec.limits;
        let (holder, scope) =
            ScopeHolder::start(ScopeSpec { id: &self.id, slice: &slice, slice_must_exist, limits, first })?;
        let cgroup = Cgroup::create_capped(scope.join(cgroupfs::name_for(&self.id)), limits);
        Ok(Built { cgroup: Some(cgroup.map_err(scope_holder::failure)?), holder: Some(holder), error: None })
    }

    fn build_uncapped(&self, name: &str) -> Result<Option<Cgroup>> {
        let create = || {
            let start = self.start.as_ref().ok_or_else(|| std::io::Error::other("cgroup v2 is not mounted"))?;
            cgroupfs::check_ours(start)?;
            Cgroup::create(start.join(name))
        };
        match self.spec.backend {
            Some(BackendName::Subreaper) => Ok(None),
            Some(BackendName::Cgroup) => create().map(Some).map_err(no_cgroup),
            _ => Ok(create().log_failure()),
        }
    }

    /// Records in `containment` what is enforced. It fails if that is less than was asked for, without `--best-effort`.
    pub fn record_enforcement(&self, built: &Built, containment: &mut Containment) -> Result<()> {
        let spec = &self.spec;
        let cgroup = built.path().or_else(cgroupfs::own);
        let missed_slice = spec.slice.as_ref().filter(|slice| !is_in(cgroup.as_deref(), slice));
        if let Some(slice) = missed_slice
            && !spec.best_effort
        {
            let why = match &built.error {
                Some(error) if self.scoped => error.as_str(),
                _ => "that takes the systemd back end",
            };
            return Err(Error::system(format!(
                "cannot run in {slice}: {why}; see `tenure doctor`, or pass --best-effort to stay in the caller's slice"
            )));
        }
        enforcement::record_caps(spec, built.caps(), containment, |cap| {
            let fix = if spec.backend == Some(BackendName::Subreaper) { "leave out --backend" } else { way_to_caps() };
            Obstacle { why: built.why_not(cap), fix: Some(fix) }
        })?;
        containment.slice = cgroup.as_deref().and_then(SliceName::around).map(|slice| slice.to_string());
        if missed_slice.is_some() {
            containment.unenforced.push("slice".to_owned());
        }
        Ok(())
    }
}

fn lacks(parent: &Path, cap: Cap) -> String {
    format!("{} does not have the {} controller", parent.display(), controllers::controller(cap))
}

impl Built {
    /// The caps that the kernel holds.
    pub fn caps(&self) -> Limits {
        self.cgroup.as_ref().and_then(Cgroup::caps).unwrap_or_default()
    }

    pub fn backend(&self) -> BackendName {
        match (&self.cgroup, &self.holder) {
            (None, _) => BackendName::Subreaper,
            (Some(_), None) => BackendName::Cgroup,
            (Some(_), Some(_)) => BackendName::Systemd,
        }
    }

    fn path(&self) -> Option<PathBuf> {
        self.cgroup.as_ref().map(|cgroup| cgroup.path().into())
    }

    /// Removes the cgroup. Nothing may have been spawned in it.
    pub fn remove(&self) {
        if let Some(cgroup) = &self.cgroup {
            cgroup.remove();
        }
    }

    /// Explains why this cap is not enforced.
    pub fn why_not(&self, cap: Cap) -> String {
        if let Some(error) = &self.error {
            return error.clone();
        }
        let cgroup = self.path().unwrap_or_default();
        if controllers::limits(&cgroup).has(cap) {
            "this kernel does not count swap for a cgroup".into()
        } else {
            lacks(cgroup.parent().unwrap_or(&cgroup), cap)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scope_is_made_only_for_what_the_starting_point_lacks() {
        let from = |in_slice, nested, gives_every_cap| StartingPoint { in_slice, nested, gives_every_cap };
        assert!(!needs_scope(None, from(true, false, true)));
        assert!(needs_scope(None, from(true, false, false)));
        assert!(needs_scope(None, from(false, true, true)));
        assert!(needs_scope(Some(BackendName::Systemd), from(true, false, true)));
        assert!(!needs_scope(Some(BackendName::Cgroup), from(false, false, false)));
    }

    #[test]
    fn nested_work_never_leaves_the_outer_caps_for_a_scope() {
        for backend in [None, Some(BackendName::Systemd)] {
            assert!(!needs_scope(backend, StartingPoint { in_slice: true, nested: true, gives_every_cap: false }));
        }
    }
}
