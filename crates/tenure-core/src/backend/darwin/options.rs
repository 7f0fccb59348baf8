//! When the `darwin` back end is chosen, and which options it can honour.

use tenure_sys::lineage;

use crate::backend::enforcement::{self, Obstacle};
use crate::model::caps::Limits;
use crate::model::error::{Error, Result};
use crate::model::record::{BackendName, Containment, Kind};
use crate::model::spec::Spec;

/// Each attempt of a task has a process waiting for it from the start.
const MAX_ATTEMPTS: u32 = 32;

/// What can be claimed for the workload. `None` if it is for another back end.
pub(super) fn containment_for(spec: &Spec) -> Result<Option<Containment>> {
    if spec.container.is_some() {
        if lineage::NEEDS_TRACKING {
            check_attempts(spec)?;
        }
        return Ok(None);
    }
    match spec.backend {
        Some(BackendName::Darwin) if !lineage::CAN_TRACK => {
            Err(Error::usage("the darwin back end is for macOS; leave out --backend"))
        }
        Some(BackendName::Darwin) => claim(spec).map(Some),
        _ if !lineage::NEEDS_TRACKING => Ok(None),
        Some(other) => Err(Error::usage(format!("macOS has no {other} back end; leave out --backend"))),
        None => claim(spec).map(Some),
    }
}

fn check_attempts(spec: &Spec) -> Result<()> {
    if spec.kind() == Kind::Task && spec.attempts > MAX_ATTEMPTS {
        return Err(Error::usage(format!("on macOS --attempts is at most {MAX_ATTEMPTS}")));
    }
    Ok(())
}

fn claim(spec: &Spec) -> Result<Containment> {
    check_attempts(spec)?;
    if spec.slice.is_some() && !spec.best_effort {
        return Err(Error::system("cannot use --slice: macOS has no slices; pass --best-effort to go without"));
    }
    let mut containment = Containment { backend: BackendName::Darwin, ..Containment::default() };
    let explain = |_| Obstacle { why: "macOS can't cap a tree of processes".into(), fix: None };
    enforcement::record_caps(spec, Limits::default(), &mut containment, explain)?;
    if spec.slice.is_some() {
        containment.unenforced.push("slice".to_owned());
    }
    Ok(containment)
}
