//! The source watcher's notices of changed files, from the `notify` crate.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use notify::{Config, ErrorKind, Event, EventKindMask, PathOp, RecommendedWatcher, Watcher, WatcherKind};
use tenure_core::api::source_watcher::{self, Notice, Notifier};
use tenure_core::model::error::Result;

pub(crate) fn become_watcher() -> Result<u8> {
    source_watcher::run(System::open).map(|()| 0)
}

struct System {
    watcher: RecommendedWatcher,
    events: Receiver<notify::Result<Event>>,
    watched: BTreeSet<PathBuf>,
}

/// Only Linux takes a watch for each folder. Elsewhere one watch covers a tree, and many would cost more.
fn watches_each_folder() -> bool {
    RecommendedWatcher::kind() == WatcherKind::Inotify
}

impl System {
    fn open() -> Result<Self, String> {
        let (sender, events) = mpsc::channel();
        // Reads are left out, or each scan of the sources would cause the next. A write through a mapping shows only
        // when the file is closed.
        let config = Config::default().with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        match RecommendedWatcher::new(sender, config) {
            Ok(watcher) => Ok(Self { watcher, events, watched: BTreeSet::new() }),
            Err(error) if watches_each_folder() => Err(format!(
                "{error}. If the system's limit on watchers is reached, raise it with \
                 `sudo sysctl fs.inotify.max_user_instances=1024`, and restart the service"
            )),
            Err(error) => Err(error.to_string()),
        }
    }
}

impl Notifier for System {
    fn watch(&mut self, folders: &BTreeSet<PathBuf>) -> Result<(), String> {
        let is_inside_another = |folder: &Path| folder.ancestors().skip(1).any(|above| folders.contains(above));
        let mut wanted = folders.clone();
        wanted.retain(|folder| watches_each_folder() || !is_inside_another(folder));
        let mut steps: Vec<PathOp> = self.watched.difference(&wanted).map(PathOp::unwatch).collect();
        // A folder may have been replaced by another of its name, so each is watched again.
        let watch = if watches_each_folder() { PathOp::watch_non_recursive } else { PathOp::watch_recursive };
        steps.extend(wanted.iter().map(watch));
        while let Err(failure) = self.watcher.update_paths(steps) {
            match (&failure.source.kind, &failure.origin) {
                (ErrorKind::MaxFilesWatch, _) => {
                    return Err(format!(
                        "its {} folders pass the system's limit on watches. Raise that with \
                         `sudo sysctl fs.inotify.max_user_watches=1048576`, or narrow `sources`, and restart the service",
                        wanted.len()
                    ));
                }
                // A folder that has been removed has lost its watch already, and its parent tells of a new one.
                (ErrorKind::PathNotFound, Some(_)) | (_, Some(PathOp::Unwatch(_))) => {}
                // What is in a folder that can't be read is no part of a scan either.
                (ErrorKind::Io(error), Some(_))
                    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {}
                _ => return Err(failure.source.to_string()),
            }
            steps = failure.remaining;
        }
        self.watched = wanted;
        Ok(())
    }

    fn next_notice(&mut self, timeout: Option<Duration>) -> Option<Notice> {
        match self.events.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
            Ok(Ok(event)) if !event.need_rescan() => Some(Notice::Changed(event.paths)),
            Err(mpsc::RecvTimeoutError::Timeout) => None,
            // If the crate's thread has gone, watching the folders again fails, and that is reported.
            Ok(_) | Err(mpsc::RecvTimeoutError::Disconnected) => Some(Notice::Missed),
        }
    }
}
