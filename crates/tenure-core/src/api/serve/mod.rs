//! Starting a service, or finding that it is already there.

mod existing;
mod foreground;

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
use super::caller::Caller;
use super::{lease, places, sweep};
use crate::backend::{self, OUTSIDE_THE_SANDBOX};
use crate::guard;
use crate::guard::launch::{self, Launched};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::Id;
use crate::model::record::{Kind, Outcome, Record};
use crate::net::allocate::{self, Reservation};
use crate::plan::Plan;
use crate::store::Store;
use crate::store::live::Live;
use crate::store::log::{self, LogReader};
use crate::store::mailbox::{Reply, Request};
use crate::store::services::{PortHold, ServiceFolder};

pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const TAIL_LINES: usize = 20;
const TAIL_BYTES: usize = 8 * 1024;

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
    pub fn is_up(&self) -> bool {
        self.record.outcome == Outcome::Running && self.retry_reason.is_none()
    }

    /// Why it is not up.
    pub fn why_down(&self) -> String {
        let exit = self.record.exit.map(|exit| format!(" ({exit})")).unwrap_or_default();
        let reason = self.retry_reason.as_ref().or(self.record.reason.as_ref());
        reason.cloned().unwrap_or_else(|| format!("{}{exit}", self.record.outcome))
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
    let Some(name) = plan.spec.name.clone().filter(|_| plan.spec.service.is_some()) else {
        return Err(Error::usage("a service needs a name"));
    };
    let folder = store.service_folder(&plan.session, &name, plan.place.as_ref());
    let lock = folder.lock().cannot(format_args!("start {name}"))?;
    for live in sweep::inventory_before_start(store, &plan.session)?.into_iter().map(|entry| entry.live) {
        let record = &live.record;
        if record.kind != Kind::Service || record.session != plan.session || record.name.as_ref() != Some(&name) {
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

/// Waits until a live service is ready. It asks the keeper, which may know of an end that is not in the state file yet.
/// `None` if the service is now gone.
pub(super) fn join(store: &Store, existing: &Live) -> Result<Option<Served>> {
    let (title, log) = (existing.record.title(), lease::new_output(store, &existing.record));
    match store.ask_until_ready(existing, Request::AwaitReady, &|| false).cannot(format_args!("reach {title}"))? {
        Some(Reply::Ending) | None => {
            guard::stop::await_record(store, existing, None)?;
            Ok(None)
        }
        reply => Ok(Some(Served { existed: true, ..lease::after_reply(store, existing, reply, log)? })),
    }
}

impl<'a> Start<'a> {
    fn reserve_port(&mut self) -> Result<()> {
        let network = self.plan.network.as_ref().map(|membership| &membership.network);
        let is_strict = self.plan.spec.service.as_ref().is_some_and(|service| service.strict_port);
        // A strict port is offered even if it looks taken: the server may bind another address, or share it.
        if let Some(port) = self.port().filter(|_| is_strict) {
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
        if let Some(mut front) = front {
            // A caller that lives on must not collect a zombie for each service.
            std::thread::Builder::new().stack_size(64 * 1024).spawn(move || front.wait()).log_failure();
        }
        Ok(served)
    }

    /// [`Self::launch`] for a caller that waits for several.
    pub(super) fn begin(self, mut command: Command) -> Result<Starting<'a>> {
        let Self { store, plan, folder, hold, claim, _lock } = self;
        log::LogWriter::open(&folder).cannot("open the service's log")?;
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
            return Ok((
                Served { record: record?, log_tail: String::new(), existed: false, retry_reason: None },
                Some(front),
            ));
        }
        front.wait().log_failure();
        backend::tidy_after(self.store, &[self.id]);
        Ok((Served { record: record?, log_tail: self.output.tail(), existed: false, retry_reason: None }, None))
    }
}

/// The latest output of a service that is starting.
pub(super) struct Output {
    reader: Option<LogReader>,
    latest: Vec<u8>,
}

impl Output {
    pub fn new(reader: Option<LogReader>) -> Self {
        Self { reader, latest: Vec::new() }
    }

    /// Reads the log from its start, for a service that has ended already.
    pub fn of_ended(store: &Store, record: &Record) -> Self {
        Self::new(store.folder_of(record).and_then(|folder| LogReader::from_start(&folder).ok()))
    }

    pub fn latest_line(&mut self) -> String {
        self.tail().lines().next_back().unwrap_or_default().into()
    }

    pub fn tail(&mut self) -> String {
        if let Some(reader) = &mut self.reader
            && let Some(output) = reader.read_new().log_failure()
        {
            self.latest.extend(output);
        }
        self.latest.drain(..self.latest.len().saturating_sub(TAIL_BYTES));
        let text = String::from_utf8_lossy(&self.latest);
        let own: String = text.split_inclusive('\n').filter(|line| !line.starts_with("tenure: generation ")).collect();
        String::from_utf8_lossy(log::tail(own.as_bytes(), TAIL_LINES)).into_owned()
    }
}

/// A warning if the caller runs inside something that can't grant a lease, so that the service would end with it.
pub fn lease_warning(caller: &Caller) -> Option<String> {
    let warning = backend::os::lease_warning(caller.store().ok()?, caller.scope(), &caller.enclosing)?;
    Some(super::sandbox::lease_warning(caller).unwrap_or(warning))
}
