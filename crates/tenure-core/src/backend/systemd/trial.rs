//! Trying out systemd, its slices and each cap. A cap is tried the way a run would set it up, with no command.

use std::io;

use super::manager::{self, Manager};
use super::placement::{self, Built, Placement};
use super::slices;
use crate::backend::cgroup::pending;
use crate::backend::trial::{Check, TRIAL_LIMITS};
use crate::model::caps::Cap;
use crate::model::names::Id;
use crate::model::record::{BackendName, Containment};
use crate::model::slice::SliceName;
use crate::model::spec::Spec;
use crate::store::Store;

pub(super) fn checks(store: Option<&Store>) -> Vec<Check> {
    let fix = placement::way_to_caps();
    let to_systemd = if manager::is_booted() { fix } else { "use a machine that systemd runs; caps also work without" };
    let mut checks = vec![
        Check::new("systemd", try_systemd(store), to_systemd),
        Check::new("slices", try_slices(), "run `tenure slices install`, which needs systemd"),
    ];
    checks.extend(Cap::ALL.map(|cap| Check::new(cap.name(), try_cap(cap, store), fix)));
    checks
}

fn trial<T>(spec: &Spec, store: Option<&Store>, judge: impl FnOnce(&Placement, &Built) -> T) -> io::Result<T> {
    let id = Id::from_random(tenure_sys::random());
    let placement = Placement::plan(spec, &id, None);
    if let Some((store, cgroup)) = store.zip(placement.to_vacate()) {
        pending::move_guard(store, &id, &cgroup)?;
    }
    let built = placement.build(None).map_err(io::Error::other)?;
    let verdict = judge(&placement, &built);
    built.remove();
    Ok(verdict)
}

fn try_systemd(store: Option<&Store>) -> io::Result<String> {
    Manager::connect()?;
    let spec = Spec { backend: Some(BackendName::Systemd), ..Spec::new(Vec::new()) };
    let mut containment = Containment::default();
    trial(&spec, store, |placement, built| placement.record_enforcement(built, &mut containment))?
        .map_err(io::Error::other)?;
    Ok(format!("workloads can run in a scope in {}", containment.slice.unwrap_or_default()))
}

fn try_cap(cap: Cap, store: Option<&Store>) -> io::Result<String> {
    let spec = Spec { limits: TRIAL_LIMITS.only(|other| other == cap), ..Spec::new(Vec::new()) };
    trial(&spec, store, |_, built| {
        if built.caps().has(cap) {
            Ok(format!("the kernel enforces --{}, on the {} back end", cap.name(), built.backend()))
        } else {
            Err(io::Error::other(built.why_not(cap)))
        }
    })?
}

fn try_slices() -> io::Result<&'static str> {
    let manager = Manager::connect()?;
    for name in SliceName::standard() {
        let slice = slices::describe(&manager, name, &[])?;
        if !slice.installed {
            return Err(io::Error::other(format!("{} is not installed", slice.name)));
        }
        let held = slice.limits.unwrap_or(slice.configured);
        if slice.name != SliceName::human() && held.is_empty() {
            return Err(io::Error::other(format!("{} has no caps in force", slice.name)));
        }
    }
    Ok("agent.slice, build.slice and human.slice are installed")
}
