//! The work of the source watcher's process: it gathers notices into bursts, and scans the sources after each.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tenure_sys::fd::Pipe;
use tenure_sys::{clock, process, procfs};

use super::{MAX_TEXT, Notice, Notifier, Report};
use crate::model::process::Pid;
use crate::model::text::clip;
use crate::store::Store;
use crate::store::live::Live;
use crate::workspace::folders::Folders;
use crate::workspace::{place, sources};
use crate::{backend, wire};

/// An editor's save is a few changes, such as a rename and a write, within a few milliseconds.
const QUIET_AFTER_SAVE: Duration = Duration::from_millis(60);
/// More files than this are a tool's work, as in a `git checkout`, which can have longer gaps.
const MAX_FILES_IN_SAVE: usize = 8;
const QUIET_AFTER_MANY: Duration = Duration::from_millis(400);
/// A file that is written to without end must not hold back the others.
const MAX_BURST: Duration = Duration::from_secs(5);
/// The folders are listed again until none is new, but no more often than this for one burst.
const MAX_LISTINGS: usize = 8;

pub(super) struct Watcher<'a, N> {
    store: &'a Store,
    service: &'a Live,
    root: &'a Path,
    globs: &'a [String],
    reports: &'a Pipe,
    notifier: N,
    folders: Folders,
    /// The files that the service has been seen to hold open for writing, each with the process that last did.
    outputs: BTreeMap<PathBuf, Pid>,
}

#[derive(Default)]
struct Burst {
    paths: BTreeSet<PathBuf>,
    /// Not all that has changed is among the paths.
    is_incomplete: bool,
}

impl<'a, N: Notifier> Watcher<'a, N> {
    pub fn new(store: &'a Store, service: &'a Live, reports: &'a Pipe, notifier: N) -> Result<Self, String> {
        let origin = service.origin.as_ref().ok_or("it has no folder")?;
        let root = Path::new(origin.tracked.root.as_ref().unwrap_or(&origin.folder));
        let globs = origin.tracked.sources.as_ref().ok_or("it has no `sources`")?;
        let is_place = service.record.place.as_ref().is_some_and(|own| own.folder.is_same(&place::folder_at(root)));
        let folders = Folders::new(root, !is_place, globs, store.home()).map_err(|error| error.to_string())?;
        Ok(Self { store, service, root, globs, reports, notifier, folders, outputs: BTreeMap::new() })
    }

    pub fn watch(&mut self) -> Result<std::convert::Infallible, String> {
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

    /// A file that the service has closed is a source again, as one that it has generated or formatted.
    ///
    /// SQLite keeps its database open, but makes and removes a journal beside it for each write.
    fn is_output(&self, path: &Path) -> bool {
        let database = path.to_str().and_then(|path| path.strip_suffix("-journal"));
        let path = database.map_or(path, Path::new);
        self.outputs.get(path).is_some_and(|writer| procfs::files_open_for_writing(*writer).iter().any(|it| it == path))
    }

    /// No notice says who has written a file. But one that the service holds open for writing is its log or its data, and
    /// a restart for that would only lead to the next.
    fn leave_out_outputs(&mut self, burst: &mut Burst) -> Result<(), String> {
        let observer = backend::observe_from_inside(self.service);
        let members = observer.and_then(|observer| observer(&mut |pid| pid == process::own_pid())).unwrap_or_default();
        for writer in members.into_iter().map(|member| member.pid()) {
            for path in procfs::files_open_for_writing(writer) {
                if burst.paths.contains(&path) && self.outputs.insert(path.clone(), writer).is_none() {
                    let name = path.strip_prefix(self.root).unwrap_or(&path).to_string_lossy();
                    let name = clip(&name, MAX_TEXT / 3);
                    self.send(&Report::Note(format!(
                        "it writes {name} itself, so that is not watched; add '!{name}' to `sources`, or it counts as stale"
                    )))?;
                }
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
