//! A process of its own for one request of a program that has threads: the MCP server, or the library's host.
//!
//! Such a process can enter a folder, a network or a sandbox's policy, and can become a front. It is held by the same
//! two pipes as a front that [`super::launch`] has started.

use std::io::{BufReader, Read};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenure_sys::fd::{self, Pipe};
use tenure_sys::handover::{self, Handed, Number};
use tenure_sys::log::LogFailure;
use tenure_sys::process;

use super::attachments::Attachments;
use super::launch::{self, Launched};
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::StartPlace;
use crate::role::{self, Role};
use crate::wire;

/// The argument that makes the `tenure` executable run as a worker. It is internal, and may change in any release.
pub const ROLE: &str = "__call";
/// Tells the worker where to find its request.
const VARIABLE: &str = "TENURE_INTERNAL_CALL";
const GO_ON: u8 = b'g';

/// `command` comes from [`super::launch::own_command`].
pub fn start(mut command: Command, request: &impl Serialize) -> Result<Launched> {
    // The second argument is only room for the titles of front and keeper.
    command.args([ROLE, "for-an-mcp-client"]);
    spawn(command, (VARIABLE, ""), request)
}

/// [`start`] for the library's host, whose `main` knows no hidden verb.
pub(crate) fn start_before_main(mut command: Command, request: &impl Serialize) -> Result<Launched> {
    launch::check_unprivileged()?;
    // The arguments are only room for the titles of front and keeper.
    command.args(["worker", "for-the-library"]);
    spawn(command, (role::VARIABLE, &Role::LibraryWorker.prefix()), request)
}

fn spawn(command: Command, variable: (&str, &str), request: &impl Serialize) -> Result<Launched> {
    let (its_control, control) = fd::pipe().cannot("make a pipe")?;
    let (reports, its_reports) = fd::pipe().cannot("make a pipe")?;
    let Handed { child, report, lent, .. } =
        handover::spawn(command, StartPlace::Attached, variable, its_control, its_reports, None)
            .cannot("start a process for the call")?;
    // If the worker has died, its missing answer says so.
    wire::write(&control, &(report, request)).log_failure();
    Ok(Launched { front: child, control: Arc::new(control), reports: BufReader::new(reports), _lent: lent })
}

impl Launched {
    /// Waits for a worker's next message. Once it has become a front, it sends records instead.
    pub fn next_message<T: DeserializeOwned>(&mut self) -> Result<T> {
        wire::read(&mut self.reports)
            .map_err(|cause| Error::unknown("the call's process died before it had an answer").caused_by(cause))
    }

    /// The answer to [`Link::may_go_on`]. The other is [`Self::stop`].
    pub fn go_on(&self) {
        fd::write_to_pipe(&self.control, &[GO_ON]).log_failure();
    }
}

/// A worker's hold on its server.
pub struct Link {
    control: Pipe,
    reports: Pipe,
}

impl Link {
    /// The first thing that a worker does. It also returns the request.
    pub fn open<T: DeserializeOwned>() -> Result<(Self, T)> {
        let not_by_hand = |_| Error::usage("this is for Tenure's own processes: use `tenure mcp`");
        let address = std::env::var(VARIABLE).map_err(not_by_hand)?;
        process::set_variable(VARIABLE, None).cannot("prepare for the call")?;
        handover::check_launcher(&address).cannot("reach the server")?;
        Self::open_at(&address)
    }

    /// [`Self::open`] for a worker that has been told where its request is, and has checked who launched it.
    pub(crate) fn open_at<T: DeserializeOwned>(address: &str) -> Result<(Self, T)> {
        let control = handover::take_plan_pipe(address).cannot("reach the server")?;
        // The server sends nothing more until it has a message, so the buffer takes nothing along with this.
        let (reports, request): (Number, T) = wire::read(&mut BufReader::new(&control)).cannot("read the call")?;
        Ok((Self { control, reports: handover::take_report(reports).cannot("reach the server")? }, request))
    }

    pub fn send(&self, message: &impl Serialize) {
        wire::write(&self.reports, message).log_failure();
    }

    /// Waits for the server's word. It is `false` also if the server has gone.
    pub fn may_go_on(&self) -> bool {
        let mut byte = [0];
        (&self.control).read_exact(&mut byte).is_ok() && byte == [GO_ON]
    }

    /// Whether the server has gone. This holds only before the first message, when the server sends nothing.
    pub(crate) fn is_abandoned(&self) -> bool {
        fd::is_ready(&self.control, Duration::ZERO)
    }

    /// For a worker that becomes a front: the server gets the records, and the workload ends with the server.
    pub fn attach_to(self, attachments: Attachments) -> Attachments {
        Attachments { control: Some(self.control), report: Some(self.reports), ..attachments }
    }
}
