//! Noticing that the worktree of a stack's service or step has been removed or moved.
//!
//! A folder that is some process's current one is not freed when it is removed, and so gives no event. The worktree's
//! `.git` entry does.

use std::io;
use std::path::Path;
use std::time::Duration;

use tenure_sys::clock::{self, Alarm};
use tenure_sys::fd::AsFd;
use tenure_sys::log::LogFailure;
use tenure_sys::removal::RemovalWatch;

use super::event_sources::{EventSources, Source};
use crate::model::error::{Cannot, Result};
use crate::model::place::Folder;
use crate::model::stack;
use crate::store::live::Live;
use crate::workspace::place;

/// How often the worktree is looked at where the system gives no event, as when the user has no watches left.
const LOOK_EVERY: Duration = Duration::from_secs(5);

pub(super) struct WorktreeWatch {
    root: Folder,
    events: Option<RemovalWatch>,
    next_look: Alarm,
}

impl WorktreeWatch {
    /// `None` unless the workload is of a worktree's stack, and in git.
    pub fn of(workload: &Live) -> Result<Option<Self>> {
        let checkout = workload.record.place.as_ref().and_then(|place| place.git.as_ref());
        let is_of_stack = stack::is_of_worktree_stack(&workload.record);
        let (Some(checkout), true) = (checkout, is_of_stack) else { return Ok(None) };
        let next_look = Alarm::new().cannot("set a timer for the worktree")?;
        let mut watch = Self { root: checkout.worktree.clone(), events: None, next_look };
        watch.start();
        Ok(Some(watch))
    }

    fn start(&mut self) {
        let root = Path::new(&self.root.path);
        self.events = RemovalWatch::on(&[root, &root.join(".git")]).log_failure();
        // The look comes after the watch has begun, so that no removal falls between the two.
        let pause = match self.events {
            _ if self.is_gone() => Some(Duration::ZERO),
            Some(_) => None,
            None => Some(LOOK_EVERY),
        };
        self.next_look.set(pause.map(|pause| clock::uptime().total + pause)).log_failure();
    }

    pub fn add_event_sources<'a>(&'a self, sources: &mut EventSources<'a>) {
        sources.add(Source::Worktree, self.events.as_ref().map(AsFd::as_fd));
        sources.add(Source::Worktree, Some(self.next_look.as_fd()));
    }

    /// For when one of its sources is ready. After `true` they are all quiet.
    pub fn has_gone(&mut self) -> bool {
        if !self.is_gone() {
            // The entry may have been replaced, and the new one is not watched yet.
            self.start();
            return false;
        }
        self.events = None;
        self.next_look.set(None).log_failure();
        true
    }

    /// A folder that can't be read for another reason, as on a network that is down, is taken to be there.
    fn is_gone(&self) -> bool {
        let root = Path::new(&self.root.path);
        match root.join(".git").symlink_metadata() {
            Ok(_) => {
                let now = place::folder_at(root);
                now.device.is_some() && !now.is_same(&self.root)
            }
            Err(error) => matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory),
        }
    }
}
