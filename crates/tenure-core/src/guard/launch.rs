//! Starting a front in a new process, for a caller that can't become one: a threaded program, or
//! one that must return while the workload runs on.
//!
//! The caller runs its own executable again, and a constructor takes that process over before
//! `main`. So the library needs no installed `tenure`, and changes nothing in its host.

use std::ffi::OsString;
use std::io::BufReader;
use std::process::Command;
use std::sync::{Arc, Weak};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::handover::{self, Child, Handed, Lent, Number};
use tenure_sys::log::LogFailure;
use tenure_sys::{debug, startup};

use super::attachments::{Attachments, KILL, STOP};
use super::front;
use crate::host;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::StartPlace;
use crate::model::record::{Kind, Record};
use crate::plan::Plan;
use crate::role::{self, Role};
use crate::store::Store;
use crate::store::live::Live;
use crate::store::services::PortHold;
use crate::wire::{self, Version};

/// The launcher's first message. The two can be of different releases, if the launcher is in a shared library.
#[derive(Serialize, Deserialize)]
struct LaunchRequest {
    #[serde(default)]
    version: Version,
    plan: Plan,
    home: Result<OsString>,
    report: Number,
    port: Option<(u16, Number)>,
    /// The launcher, and so front, is a program that uses the library.
    #[serde(default)]
    is_library: bool,
}

/// The launcher's hold on a front. Dropping it tells the keeper that its caller has gone.
pub struct Launched {
    pub front: Child,
    pub(super) control: Arc<Pipe>,
    pub(super) reports: BufReader<Pipe>,
    pub(super) _lent: Lent,
}

/// A command that runs this program again. The caller sets its folder, variables and streams.
pub fn own_command() -> Command {
    handover::own_command()
}

/// A service outlives the tasks around it, and stays in its session unless another one holds its lease.
fn start_place(plan: &Plan) -> StartPlace {
    if plan.spec.kind() == Kind::Task {
        return StartPlace::Attached;
    }
    let is_in_session_run = plan.enclosing.iter().any(|live| live.owns_session);
    let leaves_session = is_in_session_run && plan.outlives_callers_session();
    // A service's keeper has left the tasks around it already.
    let nearest = plan.enclosing.iter().find(|live| live.owns_session || live.record.kind == Kind::Service);
    let outermost = plan.enclosing.last();
    let host = if leaves_session { outermost } else { nearest.or(outermost) };
    let Some(Live { keeper: Some(keeper), owns_session, .. }) = host else { return StartPlace::Detached };
    if *owns_session && !leaves_session { StartPlace::Inside(*keeper) } else { StartPlace::Beside(*keeper) }
}

pub(crate) fn launch(
    mut command: Command,
    mut plan: Plan,
    store: Result<&Store, &Error>,
    port: Option<PortHold>,
) -> Result<Launched> {
    check_unprivileged()?;
    if plan.policy.is_some() {
        plan.check_policy()?;
        keep_variables_from_guards(&mut command, &mut plan);
    }
    let (orders_pipe, control) = fd::pipe().cannot("make a pipe")?;
    let (reports, report_pipe) = fd::pipe().cannot("make a pipe")?;
    // The arguments are only room for the titles of front and keeper.
    command.args(["launch", plan.id.as_str()]);
    let (port, hold) = port.map(|hold| (hold.port, hold.file)).unzip();
    let variable = (role::VARIABLE, &Role::Front.prefix()[..]);
    let Handed { child, report, lock, lent } =
        handover::spawn(command, start_place(&plan), variable, orders_pipe, report_pipe, hold)
            .cannot("start Tenure's front process")?;
    debug!("has launched the front of workload {}", plan.id);
    let home = store.map(|store| store.home().into()).map_err(Error::clone);
    let (version, port, is_library) = (Version::CURRENT, port.zip(lock), host::is_library());
    // If front has died, its missing report says so.
    wire::write(&control, &LaunchRequest { version, plan, home, report, port, is_library }).log_failure();
    Ok(Launched { front: child, control: Arc::new(control), reports: BufReader::new(reports), _lent: lent })
}

/// The guards of a sandboxed command are outside the sandbox, so a project's variables must not reach them.
fn keep_variables_from_guards(front: &mut Command, plan: &mut Plan) {
    for (name, value) in front.get_envs() {
        plan.environment.change(name, value);
    }
    front.env_clear().envs(std::env::vars_os());
}

/// A program with raised privileges must not obey its environment, and so could not be given a role.
pub(super) fn check_unprivileged() -> Result<()> {
    if startup::is_privileged_exec() {
        return Err(Error::system(
            "cannot start Tenure's own processes from a program that is set-user-ID or has a file capability: \
             run the `tenure` executable from it instead",
        ));
    }
    Ok(())
}

impl Launched {
    /// Waits for the next record. There is one when the workload has started, and one when it has ended.
    pub fn next_record(&mut self) -> Result<Record> {
        wire::read(&mut self.reports).map_err(|cause| {
            Error::unknown("the workload's front and keeper both died; `tenure sweep` ends what is left")
                .caused_by(cause)
        })
    }

    /// Whether [`Self::next_record`] would return at once.
    pub fn has_record(&self, within: Duration) -> bool {
        !self.reports.buffer().is_empty() || fd::is_ready(self.as_fd(), within)
    }

    /// It does nothing if the workload has ended already.
    pub fn stop(&self, with_grace: bool) {
        self.stopper().stop(with_grace);
    }

    pub fn stopper(&self) -> Stopper {
        Stopper(Arc::downgrade(&self.control))
    }
}

/// Stops a launched workload from any thread. It does not keep the pipe open, so the keeper still sees its launcher go.
#[derive(Clone)]
pub struct Stopper(Weak<Pipe>);

impl Stopper {
    /// It does nothing if the workload has ended already.
    pub fn stop(&self, with_grace: bool) {
        if let Some(control) = self.0.upgrade() {
            fd::write_to_pipe(&control, &[if with_grace { STOP } else { KILL }]).log_failure();
        }
    }
}

impl AsFd for Launched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reports.get_ref().as_fd()
    }
}

/// The other side of [`launch`]. `address` says where the plan is. It returns only if there is no workload to run.
pub(super) fn become_front(address: &str) -> Error {
    match receive_orders(address) {
        Ok((plan, store, attachments)) => front::run_front(&plan, store, attachments),
        Err(error) => error,
    }
}

fn receive_orders(address: &str) -> Result<(Plan, Result<Store>, Attachments)> {
    let control = handover::take_plan_pipe(address).cannot("reach the program that launched this workload")?;
    // The launcher sends nothing more until it has a report, so the buffer takes no request along with this.
    let LaunchRequest { plan, home, report, port, is_library, .. } =
        wire::read(&mut BufReader::new(&control)).cannot("read the workload's description")?;
    if is_library {
        host::mark_as_library();
    }
    let mut attachments = Attachments { control: Some(control), ..Attachments::default() };
    attachments.report = Some(handover::take_report(report).cannot("take over the report pipe")?);
    if let Some((port, number)) = port {
        let file = handover::take_lock(number, port.into()).cannot("take over the port")?;
        attachments.port = Some(PortHold { port, file });
    }
    Ok((plan, home.and_then(|home| Store::open_at(home.as_ref())), attachments))
}
