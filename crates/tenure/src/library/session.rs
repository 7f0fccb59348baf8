//! The session operations.

use std::ffi::OsStr;
use std::path::PathBuf;

use tenure_core::api::caller::Caller;
use tenure_core::api::{find, library, list, port, report, session};
use tenure_core::model::error::{Error, Result};
use tenure_core::model::record::Record;
use tenure_core::model::report::Filter;

use super::{Listener, Report, Service, Workload, check_port};

/// An owner of workloads, with its descendant sessions. The authority rule of the command line
/// applies: a program inside a workload can't end another session by naming it.
#[derive(Debug, Clone)]
pub struct Session {
    pub(super) name: Option<String>,
    pub(super) state_folder: Option<PathBuf>,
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

    pub(super) fn caller(&self) -> Result<Caller> {
        library::identify(self.state_folder.as_deref(), self.name.as_deref().map(str::parse).transpose()?)
    }

    /// [`Workload::new`], in this session and its state folder.
    pub fn workload(&self, program: impl AsRef<OsStr>) -> Workload {
        Workload::in_session(self.clone(), vec![program.as_ref().into()])
    }

    /// The live service that has this name or id, whoever has started it.
    ///
    /// # Errors
    ///
    /// If there is none, or the name could mean several.
    pub fn service(&self, name: impl AsRef<str>) -> Result<Service, Error> {
        Ok(Service::new(self.clone(), &find::service(&self.caller()?, &name.as_ref().parse()?)?))
    }

    /// Who listens on this TCP port. The list is empty only if the port is seen to be free.
    ///
    /// # Errors
    ///
    /// If the port is 0, or the session's name is wrong.
    pub fn port(&self, port: u16) -> Result<Vec<Listener>, Error> {
        let mut state = port::inspect(&self.caller()?, check_port(port)?);
        state.doubt_if_sandboxed();
        Ok(state.listeners.into_iter().map(Listener::new).collect())
    }

    /// Frees this TCP port by stopping what listens there, if all of that is the session's own.
    ///
    /// # Errors
    ///
    /// If a listener is anybody else's, or can't be seen. Nothing is stopped then.
    pub fn release_port(&self, port: u16) -> Result<(), Error> {
        library::release_port(&self.caller()?, check_port(port)?)
    }

    /// Judges all that has run in it, as `tenure report` does.
    ///
    /// # Errors
    ///
    /// If the session's name is wrong. Evidence that can't be read is no error: it makes the verdict unknown.
    pub fn report(&self) -> Result<Report, Error> {
        Ok(Report::new(report::full(&self.caller()?, None, &Filter::default())))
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
