//! A workload's state, as its own guards hold and publish it.

use std::io;

use tenure_sys::log::LogFailure;

use super::Store;
use super::live::{Live, LiveFile};
use crate::model::error::{Cannot, Result};
use crate::model::record::Kind;
use crate::stderr::say;

pub(crate) struct WorkloadState {
    pub live: Live,
    /// `None` before [`Self::publish`], and for a task whose state could not be written.
    pub file: Option<LiveFile>,
    /// A task can run without a state folder.
    pub store: Result<Store>,
    is_quiet: bool,
}

impl WorkloadState {
    pub fn new(live: Live, store: Result<Store>, is_quiet: bool) -> Self {
        Self { live, file: None, store, is_quiet }
    }

    pub fn store(&self) -> Option<&Store> {
        self.store.as_ref().ok()
    }

    /// The state folder, if others can find this workload in it.
    pub fn published_in(&self) -> Option<&Store> {
        self.file.as_ref().and(self.store())
    }

    /// A task runs even if this fails. A service does not, since nobody could find or stop it.
    pub fn publish(&mut self) -> Result<()> {
        let published = self.store.clone().and_then(|store| {
            LiveFile::publish(&store, &self.live).cannot(format_args!("write to {}", store.home().display()))
        });
        match published {
            Ok(file) => self.file = Some(file),
            Err(error) if self.live.record.kind == Kind::Service => return Err(error),
            // Codex takes the system's own words for a denial as a sign that the command should run outside its sandbox.
            Err(_) if crate::sandbox::current().is_some() => {
                self.warn("this run keeps no history, since Tenure's state folder can't be written from here");
            }
            Err(error) => self.warn(format_args!("this run keeps no history: {error}")),
        }
        Ok(())
    }

    /// If this fails, the state before stays readable, and the final record does not depend on it.
    #[track_caller]
    pub fn save(&mut self) {
        self.try_save().log_failure();
    }

    pub fn try_save(&mut self) -> io::Result<()> {
        match &mut self.file {
            Some(file) => file.update(&self.live),
            None => Ok(()),
        }
    }

    /// Says a line on stderr, unless the caller has asked for quiet.
    pub fn warn(&self, text: impl std::fmt::Display) {
        if !self.is_quiet {
            say(text);
        }
    }
}
