//! Which options the `job` back end can honour.

use crate::backend::enforcement::{self, Obstacle};
use crate::model::caps::Limits;
use crate::model::error::{Error, Result};
use crate::model::record::{BackendName, Containment, Kind};
use crate::model::signal::Signal;
use crate::model::spec::Spec;

/// Checks the options, and returns what the record can claim for the workload, apart from its caps.
pub(super) fn admit(spec: &Spec) -> Result<Containment> {
    if spec.container.is_some() {
        return Err(Error::usage(
            "--image and `compose` services need Linux or macOS; on Windows, run `docker run` as the command",
        ));
    }
    if let Some(other) = spec.backend.filter(|backend| *backend != BackendName::Job) {
        return Err(Error::usage(format!("Windows has no {other} back end; leave out --backend")));
    }
    match (spec.signal, spec.kind()) {
        (Signal::TERM | Signal::KILL, _) | (Signal::INT, Kind::Service) => {}
        (Signal::INT, _) => {
            return Err(Error::usage(
                "on Windows --signal INT is for services: a task shares your console, and a Ctrl-C would reach all on it",
            ));
        }
        (other, _) => return Err(Error::usage(format!("Windows has no signal {other}; leave out --signal"))),
    }
    let lacking = [
        (spec.fence, "fence", "Windows can't keep a tree from ending other processes"),
        (!spec.keep.is_empty(), "keep", "on Windows no process can leave its job, so start it with `tenure serve`"),
        (spec.slice.is_some(), "slice", "Windows has no slices"),
    ];
    let mut unenforced = Vec::new();
    for (is_asked, flag, why) in lacking {
        if !is_asked {
            continue;
        }
        if !spec.best_effort {
            return Err(Error::system(format!("cannot use --{flag}: {why}; pass --best-effort to go without")));
        }
        unenforced.push(flag.to_owned());
    }
    Ok(Containment { backend: BackendName::Job, breakaway: spec.allow_breakaway, unenforced, ..Containment::default() })
}

/// Adds the caps to `containment`. `held` are those that were read back from the job.
pub(super) fn record_enforcement(spec: &Spec, held: Limits, containment: &mut Containment) -> Result<()> {
    let explain = |_| Obstacle { why: "this system's job objects do not hold that limit".into(), fix: None };
    enforcement::record_caps(spec, held, containment, explain)
}
