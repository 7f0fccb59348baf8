//! What happened to one workload. The JSON form of these types is a public interface.

mod enums;
mod parts;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
pub use tenure_sys::exit::Exit;

pub use self::enums::{Backend, CleanupState, Health, Kind, Outcome};
pub use self::parts::{Attempt, Cleanup, ContainerInfo, Containment, Lease, Process, Retained, Usage};
use super::attribution::Attribution;
use super::names::{Id, Name, SessionName};
use super::place::Place;
use super::slot::Slot;
use super::time::Timestamp;
use super::trace::Trace;

const SCHEMA: u32 = 1;

/// What happened to one workload. What was not observed is `None` or `Unknown`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Record {
    /// The version of this format.
    pub schema: u32,
    /// The workload.
    pub id: Id,
    /// The workload that this one was started in.
    pub parent: Option<Id>,
    /// Its owner.
    pub session: SessionName,
    /// Task or service.
    pub kind: Kind,
    /// The name that the caller gave it.
    pub name: Option<Name>,
    /// The labels that the caller gave it.
    pub labels: BTreeMap<String, String>,
    /// The program and its arguments, with bytes that are not UTF-8 replaced.
    pub command: Vec<String>,
    /// The folder that it started in.
    pub cwd: Option<String>,
    /// When it was asked for.
    pub started: Timestamp,
    /// When it was recorded as over.
    pub ended: Option<Timestamp>,
    /// How it went.
    pub outcome: Outcome,
    /// How the command ended in the last attempt.
    pub exit: Option<Exit>,
    /// Tenure's own exit status, as a shell shows it.
    pub tenure_exit: Option<u32>,
    /// Why, where outcome and exit don't say it all.
    pub reason: Option<String>,
    /// Each start of the command, oldest first.
    pub attempts: Vec<Attempt>,
    /// What became of the descendants. `None` while the workload runs.
    pub cleanup: Option<Cleanup>,
    /// The live leases that it asked for or kept.
    pub retained: Vec<Retained>,
    /// A service's lease.
    pub lease: Option<Lease>,
    /// For `tenure with`, the services that the result is bound to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attribution: Vec<Attribution>,
    /// What held it.
    pub containment: Containment,
    /// The slot that it holds or waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slot: Option<Slot>,
    /// What it used.
    pub usage: Usage,
    /// The soft and hard limit on open files that it ran under. `None` is unlimited or unknown.
    pub open_files_limit: [Option<u64>; 2],
    /// The trace that it joined, if its caller had a `TRACEPARENT`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    /// Whether lists or texts were cut to fit a limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shortened: bool,
    /// Whether every command here is cut down to its program, because arguments may hold secrets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub arguments_omitted: bool,
    /// The agent client on whose word this stands. Tenure neither ran nor observed the command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reported_by: Option<String>,
    /// Where a workload with a name belongs. Its content is Tenure's own, and may change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(with = "Option<serde_json::Map<String, serde_json::Value>>"))]
    #[doc(hidden)]
    pub place: Option<Place>,
}

/// The name of a back end. Inside this crate, `Backend` is the trait.
pub(crate) type BackendName = Backend;

impl Record {
    /// A record that claims nothing yet.
    #[doc(hidden)]
    pub fn blank(id: Id, session: SessionName, started: Timestamp) -> Self {
        Self {
            schema: SCHEMA,
            id,
            parent: None,
            session,
            kind: Kind::Unknown,
            name: None,
            labels: BTreeMap::new(),
            command: Vec::new(),
            cwd: None,
            started,
            ended: None,
            outcome: Outcome::Unknown,
            exit: None,
            tenure_exit: None,
            reason: None,
            attempts: Vec::new(),
            cleanup: None,
            retained: Vec::new(),
            lease: None,
            attribution: Vec::new(),
            containment: Containment::default(),
            slot: None,
            usage: Usage::default(),
            open_files_limit: [None, None],
            trace: None,
            shortened: false,
            arguments_omitted: false,
            reported_by: None,
            place: None,
        }
    }

    /// The name if there is one, else the id.
    #[doc(hidden)]
    pub fn title(&self) -> &str {
        self.name.as_ref().map_or(self.id.as_str(), Name::as_str)
    }

    /// Whether it has ended, and was seen to leave nothing.
    #[doc(hidden)]
    pub fn is_clean(&self) -> bool {
        self.cleanup.as_ref().is_some_and(|cleanup| cleanup.state == CleanupState::Clean)
    }

    /// The port of its lease.
    #[doc(hidden)]
    pub fn port(&self) -> Option<u16> {
        self.lease.as_ref()?.port
    }

    pub(crate) fn as_retained(&self) -> Option<Retained> {
        self.lease.as_ref().map(|lease| Retained {
            id: self.id.clone(),
            name: self.name.clone(),
            session: self.session.clone(),
            generation: lease.generation,
            expires: lease.expires,
        })
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        // Every key is a string and no field's serialiser can fail.
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// A task named `name` that ended cleanly with `outcome`.
    #[cfg(any(test, feature = "testing"))]
    #[doc(hidden)]
    pub fn sample(name: &str, outcome: Outcome) -> Self {
        let id = Id::from_random(super::names::stable_hash(format!("{name}{outcome}").bytes()));
        Self {
            kind: Kind::Task,
            name: name.parse().ok(),
            outcome,
            cleanup: Some(Cleanup { state: CleanupState::Clean, ..Cleanup::default() }),
            ..Self::blank(id, "a".parse().unwrap(), Timestamp::at(std::time::UNIX_EPOCH))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_file_is_current() {
        crate::schema_file::assert_current::<Record>("record.schema.json");
    }

    #[test]
    fn a_record_from_a_later_release_is_still_read() {
        let mut json = serde_json::to_value(Record::sample("unit", Outcome::Failed)).unwrap();
        json["outcome"] = "teleported".into();
        json["containment"]["backend"] = "hypervisor".into();
        json["novel"] = 1.into();
        let record: Record = serde_json::from_value(json).unwrap();
        assert_eq!((record.outcome, record.containment.backend), (Outcome::Unknown, Backend::Unknown));
    }
}
