//! A session that ends with the program.

use std::ops::Deref;
use std::path::PathBuf;

use tenure_core::api::library;
use tenure_core::model::error::{Error, Result};
use tenure_core::model::names::SessionName;

use super::{Handle, Report, Session};

/// A new session that ends, with its tasks and services, when this is dropped or the program dies, even of SIGKILL.
///
/// It is a child of the program's own session, and has the methods of a [`Session`]. Dropping it gives each workload its
/// grace period, and waits until all are gone. Nothing can be started in it afterwards.
#[derive(Debug)]
#[must_use = "dropping it ends the session"]
pub struct OwnedSession {
    session: Session,
    name: SessionName,
    /// However this task ends, its keeper then ends the session, and each workload there has its own grace period.
    holder: Handle,
}

impl OwnedSession {
    /// `title` is any text that tells people what the session is for. The name starts with what fits of it.
    ///
    /// # Errors
    ///
    /// If the state folder can't be used, or Tenure's own processes can't be started.
    pub fn start(title: impl AsRef<str>) -> Result<Self, Error> {
        Self::start_under(Session::current(), title.as_ref())
    }

    /// [`Self::start`] with its state in this folder instead of `TENURE_HOME`.
    ///
    /// # Errors
    ///
    /// As [`Self::start`].
    pub fn start_in(state_folder: impl Into<PathBuf>, title: impl AsRef<str>) -> Result<Self, Error> {
        Self::start_under(Session::current().state_folder(state_folder), title.as_ref())
    }

    fn start_under(parent: Session, title: &str) -> Result<Self> {
        let caller = parent.caller()?;
        let (name, launched) = library::hold_session(&caller, title)?;
        let mut holder = Handle::new(launched, None)?;
        if let Some(record) = holder.try_wait()? {
            let why = record.reason.unwrap_or_else(|| record.outcome.to_string());
            return Err(Error::system(format!("cannot start a session: {why}")));
        }
        // The session stays where it is if the program changes its folder.
        let state_folder =
            parent.state_folder.as_deref().map(|folder| std::path::absolute(folder).unwrap_or(folder.into()));
        Ok(Self { session: Session { name: Some(name.to_string()), state_folder }, name, holder })
    }

    /// Its name, for `tenure --session`.
    pub fn name(&self) -> &SessionName {
        &self.name
    }

    /// Ends the session, and then judges all that has run in it. A task that had to be stopped for this has failed.
    ///
    /// # Errors
    ///
    /// If both of the processes that held the session were killed, so that its end is not known.
    pub fn finish(mut self) -> Result<Report, Error> {
        self.holder.wait()?;
        self.session.report()
    }
}

impl Deref for OwnedSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}
