//! Running a `cmd:` probe as a small workload: contained, timed, fenced, and with nothing left behind.
//!
//! The readiness helper is the probe's subreaper. The keeper spares that helper with all that is under it, so nothing
//! that a probe starts is ever taken for the service's own.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tenure_sys::environment::Environment;
use tenure_sys::log::LogFailure;
use tenure_sys::signals::{Inheritance, Signals};
use tenure_sys::spawn::Parent;
use tenure_sys::{clock, fd, lineage, process, shell};

use crate::backend::cgroup::cgroupfs;
use crate::backend::cgroup::controllers::LEAF;
use crate::backend::terminate::{self, Targets};
use crate::backend::walk::Member;
use crate::backend::{Command, subreaper};
use crate::model::process::Pid;
use crate::model::signal::Signal;
use crate::store::live::Live;

pub(crate) struct ProbeRunner {
    environment: Environment,
    has_fence: bool,
    /// The service's cgroup, so that its caps hold for the probe, and a sweep finds the probe there.
    cgroup: Option<PathBuf>,
    is_loose: bool,
}

impl ProbeRunner {
    pub fn new(service: &Live, environment: Environment) -> Self {
        let mut cgroup = service.cgroup.as_ref().map(|cgroup| match cgroup.leaf {
            Some(_) => PathBuf::from(&cgroup.path).join(LEAF),
            None => PathBuf::from(&cgroup.path),
        });
        let containment = &service.record.containment;
        let mut is_loose = crate::backend::runs_in_container(service);
        // From a login's session, only systemd can put a process into a scope.
        if cgroup.as_deref().is_some_and(|path| !may_move_into(path)) {
            (cgroup, is_loose) = (None, true);
        }
        Self { environment, has_fence: containment.fence, cgroup, is_loose }
    }

    /// Whether the probe runs outside what a sweep would prove empty.
    pub fn is_loose(&self) -> bool {
        self.is_loose
    }

    /// For the readiness helper. Whether the line exits 0 within `timeout`.
    pub fn succeeds(&self, line: &str, timeout: Duration) -> bool {
        // macOS has no subreaper. There, only the probe's process group is ended with it.
        process::become_subreaper().log_failure();
        let succeeded = self.run(line, timeout).log_failure();
        terminate::end_all(&mut Descendants, Duration::ZERO).log_failure();
        succeeded == Some(true)
    }

    fn run(&self, line: &str, timeout: Duration) -> io::Result<bool> {
        let words: Vec<OsString> = shell::WORDS.into_iter().chain([line]).map(Into::into).collect();
        let command = Command { words, environment: self.environment.clone(), signals: Inheritance::start_afresh() };
        let mut program = command.into_program().map_err(io::Error::other)?;
        program.detached = Some((File::open("/dev/null")?, File::options().write(true).open("/dev/null")?));
        if self.has_fence {
            program.add_fence()?;
        }
        let signals = Signals::open()?;
        let gated = match &self.cgroup {
            Some(path) => {
                cgroupfs::spawn_into(path, &File::open(path)?, &program, Parent::ThisProcess, cgroupfs::move_into)?
            }
            None => program.spawn(Parent::ThisProcess, None)?,
        };
        let shell = gated.release();
        let deadline = clock::awake() + timeout;
        // The shell is reaped only after the kill, so the number of its group can't have changed hands.
        while !process::has_exited(shell) && clock::awake() < deadline {
            fd::is_ready(&signals, deadline.saturating_sub(clock::awake()));
            signals.take();
        }
        lineage::kill_group(shell);
        process::signal_child(shell, Signal::KILL).log_failure();
        Ok(process::reap(shell).is_some_and(|exit| exit.status() == 0))
    }
}

/// The kernel lets a process move between two cgroups if it may write to their nearest common ancestor.
fn may_move_into(cgroup: &Path) -> bool {
    let Some(own) = cgroupfs::own() else { return false };
    let common = cgroup.ancestors().find(|ancestor| own.starts_with(ancestor));
    common.is_some_and(|common| fd::may_write(&common.join("cgroup.procs")))
}

/// All that is under this process.
struct Descendants;

impl Targets for Descendants {
    fn are_gone(&mut self) -> bool {
        process::reap_all_ended();
        subreaper::is_empty(None)
    }

    fn remaining(&mut self) -> Vec<Pid> {
        subreaper::members(&mut |_| false).into_iter().map(Member::pid).collect()
    }

    fn kill(&mut self) -> io::Result<()> {
        for member in subreaper::members(&mut |_| false) {
            member.signal(&[Signal::KILL]).log_failure();
        }
        Ok(())
    }
}
