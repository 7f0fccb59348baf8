//! Starting a service, or finding that it is already there.

mod existing;
mod foreground;
mod output;
mod ready;

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::Duration;

use tenure_sys::fd::OwnedFd;
use tenure_sys::handover::Child;
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, process};

pub(super) use self::existing::{another_command, check_address};
pub use self::existing::{check, claim};
pub use self::foreground::claim_foreground;
pub(super) use self::output::Output;
pub(super) use self::ready::{join, next_generation};
use super::caller::Caller;
use super::{places, sweep};
use crate::backend::{self, OUTSIDE_THE_SANDBOX};
use crate::guard::launch::{self, Launched};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::record::{Outcome, Record};
use crate::net::allocate::{self, Reservation};
use crate::plan::Plan;
use crate::store::Store;
use crate::store::log::{LogReader, LogWriter};
use crate::store::services::{PortHold, ServiceFolder};

pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// How a start, or a restart, went.
#[derive(Clone)]
pub struct Served {
    /// Its outcome is `running` unless the start failed.
    pub record: Record,
    /// The end of the output of a generation that failed.
    pub log_tail: String,
    /// The service was live already, and nothing was started.
    pub existed: bool,
    /// Why the generation failed, if its keeper will try another.
    pub retry_reason: Option<String>,
}

impl Served {
    pub(super) fn new(record: Record) -> Self {
        Self { record, log_tail: String::new(), existed: false, retry_reason: None }
    }

    pub fn is_up(&self) -> bool {
        self.record.outcome == Outcome::Running && self.retry_reason.is_none()
    }

    /// Why it is not up.
    pub fn why_down(&self) -> String {
        let exit = self.record.exit.map(|exit| format!(" ({exit})")).unwrap_or_default();
        let reason = self.retry_reason.as_ref().or(self.record.reason.as_ref());
        reason.cloned().unwrap_or_else(|| format!("{}{exit}", self.record.outcome))
    }

    /// [`Self::why_down`] for a service of Tenure's own, which says that in the last line of its log.
    pub(super) fn why_helper_is_down(&self) -> String {
        match self.log_tail.lines().next_back() {
            Some(line) => line.trim_start_matches("tenure: ").into(),
            None => self.why_down(),
        }
    }
}

/// Starts the service in the caller's folder, or finds it live. `progress` is as for [`Start::launch`].
pub fn start(caller: &Caller, plan: Plan, progress: &mut dyn FnMut(Duration, &str)) -> Result<Served> {
    let served = match claim(caller, plan)? {
        Prepared::Existing(served) => *served,
        Prepared::New(start) => {
            let mut front = launch::own_command();
            if let Some(folder) = &caller.folder {
                front.current_dir(folder);
            }
            start.launch(front, progress)?
        }
    };
    check(caller, served)
}

pub enum Prepared<'a> {
    Existing(Box<Served>),
    New(Box<Start<'a>>),
}

/// The sole right to start one name, with its port chosen. Nothing runs until [`Self::launch`].
pub struct Start<'a> {
    store: &'a Store,
    plan: Plan,
    folder: ServiceFolder,
    hold: Option<PortHold>,
    claim: Option<OwnedFd>,
    _lock: File,
}

/// Waits for any other caller that is starting this name here. `plan` is of a service, and authorised.
/// A live service is returned whatever it runs.
pub(super) fn prepare(caller: &Caller, plan: Plan) -> Result<Prepared<'_>> {
    match prepare_without_port(caller, plan)? {
        Prepared::New(mut start) => start.reserve_port().map(|()| Prepared::New(start)),
        existing => Ok(existing),
    }
}

/// [`prepare`] for a service of Tenure's own that listens on no port.
pub(super) fn prepare_without_port(caller: &Caller, plan: Plan) -> Result<Prepared<'_>> {
    let store = caller.store()?;
    let (Some(name), Some(_)) = (plan.spec.name.clone(), &plan.spec.service) else {
        return Err(Error::usage("a service needs a name"));
    };
    let folder = store.service_folder(&plan.session, &name, plan.place.as_ref());
    let lock = folder.lock().cannot(format_args!("start {name}"))?;
    for live in sweep::inventory_before_start(store, &plan.session)?.into_iter().map(|entry| entry.live) {
        if live.record.session != plan.session || !places::is_service_named(&live, &name) {
            continue;
        }
        match &plan.place {
            Some(place) if !places::is_in(&live, place) => places::warn_if_left_behind(caller, &live, place),
            _ => {
                if let Some(served) = join(store, &live)? {
                    return Ok(Prepared::Existing(Box::new(served)));
                }
            }
        }
    }
    if process::own_pid() == 1 {
        return Err(Error::usage(format!(
            "the lease can't last: its PID namespace ends when this command returns. {OUTSIDE_THE_SANDBOX}"
        )));
    }
    Ok(Prepared::New(Box::new(Start { store, plan, folder, hold: None, claim: None, _lock: lock })))
}

fn set_offered_port(plan: &mut Plan, port: Option<u16>) {
    if let Some(service) = &mut plan.spec.service {
        service.port = port;
    }
    if let Some(origin) = &mut plan.origin {
        origin.offered_port = port;
    }
}

impl<'a> Start<'a> {
    fn reserve_port(&mut self) -> Result<()> {
        let network = self.plan.network.as_ref().map(|membership| &membership.network);
        let is_strict = self.plan.spec.service.as_ref().is_some_and(|service| service.strict_port);
        // A strict port is offered even if it looks taken: the server may bind another address, or share it.
        if is_strict && let Some(port) = self.port() {
            self.hold = self.store.hold_port(network, port).cannot("reserve a port")?;
            set_offered_port(&mut self.plan, Some(port));
        } else {
            let Reservation { port, hold, claim } = allocate::reserve(self.store, &self.folder, network, self.port())?;
            (self.hold, self.claim) = (Some(hold), claim);
            set_offered_port(&mut self.plan, Some(port));
        }
        Ok(())
    }

    /// The port that the command will be offered.
    pub fn port(&self) -> Option<u16> {
        self.plan.spec.service.as_ref()?.port
    }

    /// Notes the port now, for those who refer to the service while this start waits for its turn.
    pub(super) fn announce_port(&self) {
        if let Some(port) = self.port() {
            self.folder.remember_port(port);
        }
    }

    /// Takes a fuller plan of the same service. The port stays.
    pub(super) fn with_plan(self, mut plan: Plan) -> Self {
        set_offered_port(&mut plan, self.port());
        Self { plan, ..self }
    }

    /// Returns once the service is ready, or has failed and left nothing. `command` comes from
    /// [`launch::own_command`]. `progress` gets the time so far and the latest line of output.
    pub fn launch(self, command: Command, progress: &mut dyn FnMut(Duration, &str)) -> Result<Served> {
        let (began, mut starting) = (clock::awake(), self.begin(command)?);
        while !starting.launched.has_record(PROGRESS_INTERVAL) {
            progress(clock::awake() - began, &starting.output.latest_line());
        }
        let (served, front) = starting.finish()?;
        reap_in_background(front);
        Ok(served)
    }

    /// Starts a service of Tenure's own, and returns what [`Starting::finish`] does. It may outlive the caller's
    /// folder, so it does not run there.
    pub(super) fn launch_helper(self) -> Result<(Served, Option<Child>)> {
        let mut command = launch::own_command();
        command.current_dir("/");
        self.begin(command)?.finish()
    }

    /// [`Self::launch`] for a caller that waits for several.
    pub(super) fn begin(self, mut command: Command) -> Result<Starting<'a>> {
        let Self { store, plan, folder, hold, claim, _lock } = self;
        LogWriter::open(&folder).cannot("open the service's log")?;
        let (output, id) = (Output::new(LogReader::from_end(&folder).log_failure()), plan.id.clone());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Starting {
            store,
            id,
            launched: launch::launch(command, plan, Ok(store), hold)?,
            output,
            _claim: claim,
            _lock,
        })
    }
}

/// A caller that lives on, as the MCP server does, must not collect a zombie for each service. This starts a thread.
pub(super) fn reap_in_background(front: Option<Child>) {
    if let Some(mut front) = front {
        std::thread::Builder::new().stack_size(64 * 1024).spawn(move || front.wait()).log_failure();
    }
}

/// A service that is on its way up.
pub(super) struct Starting<'a> {
    store: &'a Store,
    id: Id,
    pub launched: Launched,
    pub output: Output,
    _claim: Option<OwnedFd>,
    _lock: File,
}

impl Starting<'_> {
    /// Waits for the result. A service that is up comes with its front, which is the caller's child.
    pub fn finish(mut self) -> Result<(Served, Option<Child>)> {
        let record = self.launched.next_record();
        let mut front = self.launched.front;
        if record.as_ref().is_ok_and(|record| record.outcome == Outcome::Running) {
            return Ok((Served::new(record?), Some(front)));
        }
        front.wait().log_failure();
        backend::tidy_after(self.store, &[self.id]);
        Ok((Served { log_tail: self.output.tail(), ..Served::new(record?) }, None))
    }
}

/// A warning if the caller runs inside something that can't grant a lease, so that the service would end with it.
pub fn lease_warning(caller: &Caller) -> Option<String> {
    let warning = backend::os::lease_warning(caller.store().ok()?, caller.scope(), &caller.enclosing)?;
    Some(super::sandbox::lease_warning(caller).unwrap_or(warning))
}
