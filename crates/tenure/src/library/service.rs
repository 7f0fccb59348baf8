//! A service that has been started, and work of this program's own that is bound to it.

use std::process::Stdio;

use tenure_core::api::find::{self, Target};
use tenure_core::api::{library, logs, stop};
use tenure_core::model::error::{Cannot, Error, Result};
use tenure_core::model::names::Id;
use tenure_core::model::record::Record;

use super::{Handle, Session, Verdict, Workload};

/// A service, through all of its restarts.
///
/// Dropping this leaves it running: it ends with its lease or its session. To have it end with this program, start it in
/// an [`OwnedSession`](super::OwnedSession).
#[derive(Debug, Clone)]
pub struct Service {
    session: Session,
    id: Id,
}

impl Service {
    pub(super) fn new(session: Session, record: &Record) -> Self {
        Self { session, id: record.id.clone() }
    }

    fn target(&self) -> Target {
        Target::Id(self.id.clone())
    }

    /// The workload's id, as `tenure ps` shows it.
    pub fn id(&self) -> &Id {
        &self.id
    }

    /// The URL at which this program reaches it now, such as `http://127.0.0.1:28588`.
    ///
    /// # Errors
    ///
    /// If it has ended or does not listen. Also if it has private ports, and the proxy can't lead there.
    pub fn url(&self) -> Result<String, Error> {
        library::url(&self.session.caller()?, &self.id)
    }

    /// The port that it listens on now. With private ports, that is the port inside its network.
    ///
    /// # Errors
    ///
    /// If it has ended or does not listen.
    pub fn port(&self) -> Result<u16, Error> {
        library::port(&self.session.caller()?, &self.id)
    }

    /// Its record as it is now, or its last one.
    ///
    /// # Errors
    ///
    /// If the state folder can't be read, or no longer has it.
    pub fn record(&self) -> Result<Record, Error> {
        find::record(&self.session.caller()?, &self.target())
    }

    /// What `tenure logs` prints: the output that is kept of this name's generations, also after its end.
    ///
    /// # Errors
    ///
    /// If the log can't be read, or has been removed.
    pub fn logs(&self) -> Result<Vec<u8>, Error> {
        logs::open(&self.session.caller()?, &self.target(), false)?.so_far(None).cannot("read the log")
    }

    /// Ends its processes, starts the next generation, and waits until that is ready.
    ///
    /// # Errors
    ///
    /// If it has ended or is another session's, or if the next generation does not become ready.
    pub fn restart(&mut self) -> Result<Record, Error> {
        let record = library::restart(&self.session.caller()?, &self.id)?;
        // If its entry in `tenure.toml` has changed, it has been started anew.
        self.id = record.id.clone();
        Ok(record)
    }

    /// Stops it, and returns its record once it is gone. It is no error if it has ended already.
    ///
    /// # Errors
    ///
    /// If it is another session's, or its end could not be confirmed.
    pub fn stop(&self) -> Result<Record, Error> {
        let record = stop::stop(&self.session.caller()?, &self.target())?.records.pop();
        record.ok_or_else(|| Error::unknown(format!("the end of {} was not recorded", self.id)))
    }

    /// Begins to watch it as [`Workload::with`] does, for requests that this program makes itself.
    ///
    /// ```no_run
    /// # fn get(_: &str) {}
    /// # let web = tenure::Session::current().service("web")?;
    /// let binding = web.bind()?;
    /// get(&web.url()?);
    /// binding.finish()?;
    /// # Ok::<(), tenure::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If it is not running, or somebody else has its port.
    pub fn bind(&self) -> Result<Binding, Error> {
        let workload = Workload::idle(self.session.clone()).with(self);
        let mut handle = workload.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        match handle.try_wait()? {
            Some(record) => Err(not_accepted(&record)),
            None => Ok(Binding(handle)),
        }
    }
}

/// Its id, so that [`Workload::with`] takes a service as well as a name.
impl AsRef<str> for Service {
    fn as_ref(&self) -> &str {
        self.id.as_str()
    }
}

/// A watch on a service, from [`Service::bind`]. It is a task of the session, which fails if this is dropped unfinished.
#[derive(Debug)]
#[must_use = "only `finish` says whether the service was the same throughout"]
pub struct Binding(Handle);

impl Binding {
    /// Ends the watch, and returns the record that has the attribution.
    ///
    /// # Errors
    ///
    /// Unless one generation held the service's port throughout. The kind is `Unknown` if that could not be seen.
    pub fn finish(mut self) -> Result<Record, Error> {
        let record = self.0.wait()?;
        if Verdict::of(&record).is_pass() { Ok(record) } else { Err(not_accepted(&record)) }
    }
}

fn not_accepted(record: &Record) -> Error {
    let why =
        record.reason.clone().unwrap_or_else(|| format!("the watch on the service has ended ({})", record.outcome));
    if Verdict::of(record) == Verdict::Fail { Error::failed(why) } else { Error::unknown(why) }
}
