//! Starting a front in a new process, for a caller that can't become one: a threaded program, or
//! one that must return while the workload runs on.
//!
//! The caller runs its own executable again, and a constructor takes that process over before
//! `main`. So the library needs no installed `tenure`, and changes nothing in its host.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::handover::{self, Child, Handed, Lent, Number};
use tenure_sys::process::{self, Alone};
use tenure_sys::{procfs, startup};

use super::{Attachments, Plan, front, say};
use crate::model::error::{Cannot, Error, Result};
use crate::model::names::SessionName;
use crate::model::process::Berth;
use crate::model::record::{Kind, Record};
use crate::store::Store;
use crate::store::services::PortHold;

/// Names the launcher, and the pipe that the orders come on.
const VARIABLE: &str = "TENURE_FRONT";
const STOP: u8 = b's';
pub(super) const KILL: u8 = b'k';

#[derive(Serialize, Deserialize)]
struct Orders {
    plan: Plan,
    home: Result<OsString>,
    report: Number,
    port: Option<(u16, Number)>,
}

/// The launcher's hold on a front. Dropping it tells the keeper that its caller has gone.
pub struct Launched {
    pub front: Child,
    control: Pipe,
    reports: BufReader<Pipe>,
    _lent: Lent,
}

/// A command that runs this program again. The caller sets its folder, environment and streams.
pub fn own_command() -> Command {
    handover::own_command()
}

/// A service outlives the tasks around it, and stays in its session unless that is the shared one.
fn berth(plan: &Plan) -> Berth {
    if plan.spec.kind() == Kind::Task {
        return Berth::Attached;
    }
    let stays = plan.session != SessionName::shared() || plan.enclosing.iter().all(|live| !live.owns_session);
    // A service's keeper has left the tasks around it already.
    let host = plan.enclosing.iter().find(|live| stays && (live.owns_session || live.record.kind == Kind::Service));
    match host.or(plan.enclosing.last()).and_then(|live| Some((live.keeper?, stays && live.owns_session))) {
        Some((keeper, true)) => Berth::Inside(keeper),
        Some((keeper, false)) => Berth::Beside(keeper),
        None => Berth::Detached,
    }
}

pub(crate) fn launch(
    mut command: Command,
    plan: Plan,
    store: Result<&Store, &Error>,
    port: Option<PortHold>,
) -> Result<Launched> {
    let ((orders_out, mut control), (reports, report_in)) =
        (fd::pipe().cannot("make a pipe")?, fd::pipe().cannot("make a pipe")?);
    // The arguments are only room for the titles of front and keeper.
    command.args(["launch", plan.id.as_str()]);
    let (port, hold) = port.map(|hold| (hold.port, hold.file)).unzip();
    let Handed { child, report, lock, lent } =
        handover::spawn(command, berth(&plan), VARIABLE, orders_out, report_in, hold)
            .cannot("start Tenure's front process")?;
    let home = store.map(|store| store.home().into()).map_err(Error::clone);
    let orders = Orders { plan, home, report, port: port.zip(lock) };
    let line = [serde_json::to_vec(&orders).cannot("describe the workload")?, vec![b'\n']].concat();
    // If front has died, its missing report says so.
    let _ = control.write_all(&line);
    Ok(Launched { front: child, control, reports: BufReader::new(reports), _lent: lent })
}

impl Launched {
    /// Waits for the next record: one when the workload has started, and one when it has ended.
    pub fn next_record(&mut self) -> Result<Record> {
        let mut line = Vec::new();
        self.reports.read_until(b'\n', &mut line).cannot("read the workload's record")?;
        serde_json::from_slice(&line)
            .map_err(|_| Error::unknown("the workload's front and keeper both died; `tenure sweep` ends what is left"))
    }

    /// Whether [`Self::next_record`] would return at once.
    pub fn has_record(&self, within: std::time::Duration) -> bool {
        !self.reports.buffer().is_empty() || fd::is_ready(self.as_fd(), within)
    }

    pub fn stop(&self, with_grace: bool) {
        // It may have ended already.
        let _ = (&self.control).write(&[if with_grace { STOP } else { KILL }]);
    }
}

impl AsFd for Launched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reports.get_ref().as_fd()
    }
}

/// Runs before `main`. Returns at once unless [`launch`] started this process.
pub(crate) fn take_over_if_launched() {
    #[cfg(unix)]
    super::container::take_over_if_launched();
    let Some(value) = std::env::var_os(VARIABLE).filter(|_| !startup::is_privileged_exec()) else { return };
    let Some(control) = value.to_str().and_then(handover::take_orders) else { return };
    // If the launcher has died, the host's `main` must still not run.
    match control.map_err(|_| Error::system("the program that launched this workload has died")).and_then(receive) {
        Ok((plan, store, attachments)) => front::run(&plan, store, attachments),
        Err(error) => {
            say(&error);
            process::exit_now(error.exit_code())
        }
    }
}

fn receive(control: Pipe) -> Result<(Plan, Result<Store>, Attachments)> {
    procfs::own_stat().and_then(|own| Alone::check(&own)).cannot("start a keeper")?.set_variable(VARIABLE, None);
    // The launcher sends nothing more until it has a report, so no request is read along with this.
    let mut line = Vec::new();
    BufReader::new(&control).read_until(b'\n', &mut line).cannot("read the workload's description")?;
    let Orders { plan, home, report, port } =
        serde_json::from_slice(&line).cannot("read the workload's description")?;
    let port = port
        .map(|(port, number)| handover::take_lock(number, port.into()).map(|file| PortHold { port, file }))
        .transpose()
        .cannot("take over the port")?;
    let report = Some(handover::take_report(report).cannot("take over the report pipe")?);
    Ok((
        plan,
        home.and_then(|home| Store::open_at(home.as_ref())),
        Attachments { control: Some(control), report, port, ..Attachments::default() },
    ))
}
