//! What a caller hands to the guards besides the plan.

use std::fs::File;

use tenure_sys::fd::{OwnedFd, Pipe};

use crate::model::verdict::Refusal;
use crate::net::binding::Binding;
use crate::store::event_file::EventFile;
use crate::store::record_file::RecordFile;
use crate::store::services::PortHold;

/// What a launcher writes to [`Attachments::control`] to stop the workload, with its grace period or without.
pub(super) const STOP: u8 = b's';
pub(super) const KILL: u8 = b'k';

#[derive(Default)]
pub struct Attachments {
    pub(crate) record_file: Option<RecordFile>,
    pub(crate) events: Option<EventFile>,
    /// Takes [`STOP`] or [`KILL`] from the process that launched front. Its end means that this process has gone.
    pub(crate) control: Option<Pipe>,
    /// Takes the record to that process once the workload has started, and again when it has ended.
    pub(crate) report: Option<Pipe>,
    pub(crate) port: Option<PortHold>,
    /// The keeper's claim on that port, against other state folders.
    pub(crate) port_claim: Option<OwnedFd>,
    /// The right to start a service's name, which front gives up once other callers can see the service.
    pub(crate) start_lock: Option<File>,
    /// The services that the result is to be attributed to.
    pub(crate) bindings: Vec<Binding>,
    /// Why the command is not to run, when that is to be recorded.
    pub(crate) refusal: Option<Refusal>,
}

impl Attachments {
    /// The command is not to run, and the record is to say why.
    pub fn refusing(refusal: Refusal) -> Self {
        Self { refusal: Some(refusal), ..Self::default() }
    }

    /// The final record is also written to this file.
    pub fn recording_to(self, record_file: Option<RecordFile>) -> Self {
        Self { record_file, ..self }
    }

    /// The workload's start and end are also written to this file.
    pub fn telling(self, events: Option<EventFile>) -> Self {
        Self { events, ..self }
    }
}
