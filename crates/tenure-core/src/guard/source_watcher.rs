//! The source watcher, which tells a keeper what its service's `sources` are after each burst of changes.
//!
//! The system's notices come through threads, which a keeper must not have, and through a crate that the library must not
//! need. So the watcher is the `tenure` executable run again, and that supplies the [`Notifier`].

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenure_sys::fd::{self, AsFd, BorrowedFd, Pipe};
use tenure_sys::handover::{self, Handed, Lent, Number};
use tenure_sys::log::LogFailure;
use tenure_sys::{clock, process, procfs};

use crate::backend;
use crate::model::error::{Cannot, Error, Result};
use crate::model::process::{Pid, StartPlace};
use crate::model::text::clip;
use crate::role::Role;
use crate::store::Store;
use crate::store::live::Live;
use crate::wire::{self, Inbox, Version};
use crate::workspace::folders::Folders;
use crate::workspace::place;
use crate::workspace::sources::{self, Scan};

/// The argument that makes the `tenure` executable run as a source watcher. It is internal, and may change in any release.
pub const ROLE: &str = "__watch";
/// Tells the watcher where to find its orders.
const VARIABLE: &str = "TENURE_INTERNAL_WATCH";

/// An editor's save is a few changes, such as a rename and a write, within a few milliseconds.
const QUIET_AFTER_SAVE: Duration = Duration::from_millis(60);
/// More files than this are a tool's work, as in a `git checkout`, which can have longer gaps.
const MAX_FILES_IN_SAVE: usize = 8;
const QUIET_AFTER_MANY: Duration = Duration::from_millis(400);
/// A file that is written to without end must not hold back the others.
const MAX_BURST: Duration = Duration::from_secs(5);
/// The folders are listed again until none is new, but no more often than this for one burst.
const MAX_LISTINGS: usize = 8;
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
        let mut command = handover::own_command();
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

struct Watcher<'a, N> {
    store: &'a Store,
    service: &'a Live,
    root: &'a Path,
    globs: &'a [String],
    reports: &'a Pipe,
    notifier: N,
    folders: Folders,
    /// The files that the service has been seen to hold open for writing.
    outputs: BTreeSet<PathBuf>,
}

#[derive(Default)]
struct Burst {
    paths: BTreeSet<PathBuf>,
    /// Not all that has changed is among the paths.
    is_incomplete: bool,
}

impl<'a, N: Notifier> Watcher<'a, N> {
    fn new(store: &'a Store, service: &'a Live, reports: &'a Pipe, notifier: N) -> Result<Self, String> {
        let origin = service.origin.as_ref().ok_or("it has no folder")?;
        let root = Path::new(origin.tracked.root.as_ref().unwrap_or(&origin.folder));
        let globs = origin.tracked.sources.as_ref().ok_or("it has no `sources`")?;
        let is_place = service.record.place.as_ref().is_some_and(|own| own.folder.is_same(&place::folder_at(root)));
        let folders = Folders::new(root, !is_place, globs, store.home()).map_err(|error| error.to_string())?;
        Ok(Self { store, service, root, globs, reports, notifier, folders, outputs: BTreeSet::new() })
    }

    fn watch(&mut self) -> Result<std::convert::Infallible, String> {
        self.watch_folders()?;
        self.send(&Report::Watching)?;
        loop {
            let mut burst = self.next_burst();
            // What is at the path of a place that has been moved or removed belongs to somebody else.
            if self.service.record.place.as_ref().is_some_and(|own| !place::is_in_place(&own.folder)) {
                return Err("its folder has been moved or removed".into());
            }
            // The folders come before the scan, which then sees what was written in a new one before it was watched.
            if burst.is_incomplete || burst.paths.iter().any(|path| self.folders.may_change_with(path)) {
                self.watch_folders()?;
            }
            self.leave_out_outputs(&mut burst)?;
            // A build that has removed the service's folder will make it again, and nothing can start until then.
            if (burst.is_incomplete || !burst.paths.is_empty()) && self.root.is_dir() {
                self.report_sources()?;
            }
        }
    }

    /// A folder that is made between a listing and the watch on its parent gives no notice, so this lists them again.
    fn watch_folders(&mut self) -> Result<(), String> {
        let mut watched = None;
        for _ in 0..MAX_LISTINGS {
            let wanted = self.folders.list()?;
            if watched.as_ref() == Some(&wanted) {
                break;
            }
            self.notifier.watch(&wanted)?;
            watched = Some(wanted);
        }
        Ok(())
    }

    /// Waits for a change that matters, and then until there have been none for a moment.
    fn next_burst(&mut self) -> Burst {
        let (mut burst, mut began, mut ends) = (Burst::default(), None, None::<Duration>);
        while ends.is_none_or(|ends| clock::awake() < ends) {
            match self.notifier.next_notice(ends.map(|ends| ends.saturating_sub(clock::awake()))) {
                None => continue,
                Some(Notice::Missed) => burst.is_incomplete = true,
                Some(Notice::Changed(mut paths)) => {
                    paths.retain(|path| !self.is_output(path) && self.folders.is_affected_by(path));
                    if paths.is_empty() {
                        continue;
                    }
                    burst.paths.extend(paths);
                }
            }
            let now = clock::awake();
            let is_save = burst.paths.len() <= MAX_FILES_IN_SAVE && !burst.is_incomplete;
            let quiet = if is_save { QUIET_AFTER_SAVE } else { QUIET_AFTER_MANY };
            ends = Some((now + quiet).min(*began.get_or_insert(now) + MAX_BURST));
        }
        burst
    }

    /// SQLite keeps its database open, but makes and removes a journal beside it for each write.
    fn is_output(&self, path: &Path) -> bool {
        let database = path.to_str().and_then(|path| path.strip_suffix("-journal"));
        self.outputs.contains(database.map_or(path, Path::new))
    }

    /// No notice says who has written a file. But one that the service holds open for writing is its log or its data, and
    /// a restart for that would only lead to the next.
    fn leave_out_outputs(&mut self, burst: &mut Burst) -> Result<(), String> {
        let observer = backend::observe_from_inside(self.service);
        let members = observer.and_then(|observer| observer(&mut |pid| pid == process::own_pid())).unwrap_or_default();
        for path in members.into_iter().flat_map(|member| procfs::files_open_for_writing(member.pid())) {
            if burst.paths.contains(&path) && self.outputs.insert(path.clone()) {
                let name = path.strip_prefix(self.root).unwrap_or(&path).to_string_lossy();
                let name = clip(&name, MAX_TEXT / 3);
                self.send(&Report::Note(format!(
                    "it writes {name} itself, so that is not watched; add '!{name}' to `sources`, or it counts as stale"
                )))?;
            }
        }
        burst.paths.retain(|path| !self.is_output(path));
        Ok(())
    }

    fn report_sources(&self) -> Result<(), String> {
        let folder = self.store.folder_of(&self.service.record).ok_or("it has no name")?;
        let scan = sources::scan(self.store, &folder, self.root, self.globs)?;
        // Very long names do not fit in a message.
        self.send(&Report::Scanned(scan.clone())).or_else(|_| self.send(&Report::Scanned(scan.without_names())))
    }

    fn send(&self, report: &Report) -> Result<(), String> {
        wire::send(self.reports, report).map_err(|error| error.to_string())
    }
}
