//! The source watcher, which tells a keeper what its service's `sources` are after each burst of changes.
//!
//! The system's notices come through threads, which a keeper must not have, and through a crate that the library must not
//! need. So the watcher is the `tenure` executable run again, and that supplies the [`Notifier`].

mod watcher;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::handover::{self, Handed, Lent, Number};
use tenure_sys::log::LogFailure;
use tenure_sys::process;

use self::watcher::Watcher;
use crate::host;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::{Pid, StartPlace};
use crate::model::text::clip;
use crate::role::Role;
use crate::store::Store;
use crate::store::live::Live;
use crate::wire::{self, Inbox, Version};
use crate::workspace::sources::Scan;

/// The argument that makes the `tenure` executable run as a source watcher. It is internal, and may change in any release.
pub const ROLE: &str = "__watch";
/// Tells the watcher where to find its orders.
const VARIABLE: &str = "TENURE_INTERNAL_WATCH";

/// With this limit on its text, a report fits in one message.
const MAX_TEXT: usize = 600;

/// The system's notices of changed files.
pub trait Notifier {
    /// From now on, reports the entries of these folders. The error is a sentence with the cause and the fix.
    fn watch(&mut self, folders: &BTreeSet<PathBuf>) -> Result<(), String>;

    /// `None` if there was none within `timeout`.
    fn next_notice(&mut self, timeout: Option<Duration>) -> Option<Notice>;
}

pub enum Notice {
    Changed(Vec<PathBuf>),
    /// Some changes have not been reported, as when the system's queue was full.
    Missed,
}

#[derive(Serialize, Deserialize)]
struct Orders {
    version: Version,
    home: OsString,
    reports: Number,
    service: Live,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Report {
    /// Every change from now on will be seen.
    Watching,
    /// This comes after each burst, also if nothing differs from the last report. A generation may have started between
    /// an edit and its undoing, so only the keeper can compare.
    Scanned(Scan),
    /// A line for the service's log.
    Note(String),
    GivesUp(String),
}

/// A keeper's hold on its watcher, which exits when this is dropped or the keeper dies.
pub(super) struct SourceWatcher {
    pub pid: Pid,
    reports: Inbox<Report>,
    _orders: Pipe,
    _lent: Lent,
}

impl SourceWatcher {
    pub fn start(store: &Store, service: &Live) -> io::Result<Self> {
        let ((its_orders, orders), (reports, its_reports)) = (fd::pipe()?, fd::pipe()?);
        fd::set_nonblocking(&reports)?;
        let mut command = if host::is_library() { Command::new(host::executable()?) } else { handover::own_command() };
        command.arg(ROLE).current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let Handed { child, report, lent, .. } =
            handover::spawn(command, StartPlace::Attached, (VARIABLE, ""), its_orders, its_reports, None)?;
        let (version, home) = (Version::CURRENT, store.home().into());
        // If the watcher has died, the end of its reports says so.
        wire::write(&orders, &Orders { version, home, reports: report, service: service.clone() }).log_failure();
        Ok(Self { pid: child.id().cast_signed(), reports: Inbox::new(reports), _orders: orders, _lent: lent })
    }

    /// The reports that have come. `None` once the watcher has gone, and there are no more.
    pub fn receive(&mut self) -> Option<Vec<Report>> {
        self.reports.receive()
    }
}

impl AsFd for SourceWatcher {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }
}

/// The whole of the watcher's process. It returns once it has told the keeper why it can't go on.
pub fn run<N: Notifier>(open: impl FnOnce() -> Result<N, String>) -> Result<()> {
    let not_by_hand = |_| Error::usage("the source watcher starts by itself: use `tenure serve --watch`");
    let address = std::env::var(VARIABLE).map_err(not_by_hand)?;
    // The keeper stops this process before it kills it. If the keeper dies in between, no thread here can notice.
    process::die_with(process::parent_pid());
    handover::check_launcher(&address).cannot("reach the keeper")?;
    let mut from_keeper = BufReader::new(handover::take_plan_pipe(&address).cannot("reach the keeper")?);
    let Orders { home, reports, service, .. } = wire::read(&mut from_keeper).cannot("read what to watch")?;
    let reports = handover::take_report(reports).cannot("take over the report pipe")?;
    // The keeper may still have had its caller's descriptors, and a reader of those waits until all have closed.
    fd::close_inherited();
    Role::SourceWatcher.assume(&["watch"]);
    let exit_with_keeper = move || {
        // The keeper writes nothing more, and the pipe closes however the keeper ends.
        io::copy(&mut from_keeper, &mut io::sink()).log_failure();
        process::exit_now(0)
    };
    std::thread::Builder::new().spawn(exit_with_keeper).cannot("start a thread")?;

    let store = Store::open_at(home.as_ref())?;
    let Err(why) = open().and_then(|notifier| Watcher::new(&store, &service, &reports, notifier)?.watch());
    wire::send(&reports, &Report::GivesUp(clip(&why, MAX_TEXT).into())).cannot("reach the keeper")
}
