//! The session operations.

use std::path::PathBuf;

use tenure_core::api::caller::Caller;
use tenure_core::api::{list, session};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::record::Record;

/// An owner of workloads, with its descendant sessions. The authority rule of the command line
/// applies: a program inside a workload can't end another session by naming it.
#[derive(Debug, Clone)]
pub struct Session {
    name: Option<String>,
    state_folder: Option<PathBuf>,
}

impl Session {
    /// The session that this program works in.
    pub fn current() -> Self {
        Self { name: None, state_folder: None }
    }

    /// The session of this name.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), state_folder: None }
    }

    /// Looks in this folder instead of `TENURE_HOME`.
    #[must_use]
    pub fn state_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { state_folder: Some(folder.into()), ..self }
    }

    fn caller(&self) -> Result<Caller> {
        super::identify(self.state_folder.as_deref(), self.name.as_deref())
    }

    /// Its live workloads, oldest first.
    ///
    /// # Errors
    ///
    /// If the state folder can't be read. That is never taken for an empty session.
    pub fn live(&self) -> Result<Vec<Record>, Error> {
        Ok(list::live(&self.caller()?, false)?.into_iter().map(|listed| listed.record).collect())
    }

    /// Up to `limit` of its ended workloads, newest first.
    ///
    /// # Errors
    ///
    /// If the state folder can't be read.
    pub fn history(&self, limit: usize) -> Result<Vec<Record>, Error> {
        Ok(list::history(&self.caller()?, &list::Filter { limit: Some(limit), ..list::Filter::default() })?.records)
    }

    /// Ends its tasks, leases and child sessions, and returns their records once they are gone.
    ///
    /// # Errors
    ///
    /// If the session is another's or does not exist, or if its end could not be confirmed.
    pub fn end(&self) -> Result<Vec<Record>, Error> {
        session::end(&self.caller()?)
    }
}
