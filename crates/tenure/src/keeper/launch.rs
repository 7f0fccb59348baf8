//! Starting a front in a new process, for a caller that can't become one: a threaded program, or
//! one that must return while the workload runs on.
//!
//! The caller runs its own executable again, and a constructor takes that process over before
//! `main`. So the library needs no installed `tenure`, and changes nothing in its host.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use serde::{Deserialize, Serialize};

use super::{Attachments, Plan, front, say};
use crate::model::error::{Cannot, Error, Result};
use crate::model::record::Record;
use crate::store::Store;
use crate::store::services::PortHold;
use crate::sys::process::{self, Alone};
use crate::sys::{fd, procfs, spawn, startup};

/// Holds the launcher's PID and the descriptor that the orders come on.
const VARIABLE: &str = "TENURE_FRONT";
const STOP: u8 = b's';
pub(super) const KILL: u8 = b'k';

#[derive(Serialize, Deserialize)]
struct Orders {
    plan: Plan,
    home: Result<OsString>,
    report: i32,
    port: Option<(u16, i32)>,
}

/// The launcher's hold on a front. Dropping it tells the keeper that its caller has gone.
pub(crate) struct Launched {
    pub front: Child,
    control: File,
    reports: BufReader<File>,
}

/// A command that runs this program again. The caller sets its folder, environment and streams.
pub(crate) fn own_command() -> Command {
    let mut command = Command::new(startup::own_program());
    command.arg0("tenure");
    command
}

pub(crate) fn launch(
    mut command: Command,
    plan: Plan,
    store: Result<&Store, &Error>,
    port: Option<PortHold>,
) -> Result<Launched> {
    let ((orders_out, mut control), (reports, report_in)) =
        (fd::pipe().cannot("make a pipe")?, fd::pipe().cannot("make a pipe")?);
    let passed = [Some(&orders_out), Some(&report_in), port.as_ref().map(|hold| &hold.file)];
    spawn::pass_on(&mut command, passed.iter().flatten().map(|file| file.as_raw_fd()).collect());
    // The arguments are only room for the titles of front and keeper.
    command
        .args(["launch", plan.id.as_str()])
        .env(VARIABLE, format!("{}:{}", process::own_pid(), orders_out.as_raw_fd()));
    let front = command.spawn().cannot("start Tenure's front process")?;

    let home = store.map(|store| store.home().into()).map_err(Error::clone);
    let orders = Orders {
        plan,
        home,
        report: report_in.as_raw_fd(),
        port: port.as_ref().map(|hold| (hold.port, hold.file.as_raw_fd())),
    };
    drop((orders_out, report_in, command));
    let line = [serde_json::to_vec(&orders).cannot("describe the workload")?, vec![b'\n']].concat();
    // If front has died, its missing report says so.
    let _ = control.write_all(&line);
    Ok(Launched { front, control, reports: BufReader::new(reports) })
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
    super::container::take_over_if_launched();
    let Some(value) = std::env::var_os(VARIABLE).filter(|_| !startup::is_privileged_exec()) else { return };
    let Some((launcher, orders)) = value.to_str().and_then(|value| value.split_once(':')) else { return };
    // If the launcher has died, the host's `main` must still not run.
    let Ok(control) = orders.parse().map_err(std::io::Error::other).and_then(fd::adopt) else { return };
    let received = receive(control).and_then(|received| match launcher.parse() == Ok(process::parent_pid()) {
        true => Ok(received),
        false => Err(Error::system("the program that launched this workload has died")),
    });
    match received {
        Ok((plan, store, attachments)) => front::run(&plan, store, attachments),
        Err(error) => {
            say(&error);
            process::exit_now(error.exit_code())
        }
    }
}

fn receive(control: File) -> Result<(Plan, Result<Store>, Attachments)> {
    procfs::own_stat().and_then(|own| Alone::check(&own)).cannot("start a keeper")?.set_variable(VARIABLE, None);
    // The launcher sends nothing more until it has a report, so no request is read along with this.
    let mut line = Vec::new();
    BufReader::new(&control).read_until(b'\n', &mut line).cannot("read the workload's description")?;
    let Orders { plan, home, report, port } =
        serde_json::from_slice(&line).cannot("read the workload's description")?;
    let port = port
        .map(|(port, fd)| fd::adopt(fd).map(|file| PortHold { port, file }))
        .transpose()
        .cannot("take over the port")?;
    let report = Some(fd::adopt(report).cannot("take over the report pipe")?);
    Ok((
        plan,
        home.and_then(|home| Store::open_at(home.as_ref())),
        Attachments { control: Some(control), report, port, ..Attachments::default() },
    ))
}
