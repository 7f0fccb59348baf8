//! The two guards of a workload: a pure state machine, and the processes that feed it.
//!
//! ```text
//! caller ── front ── keeper ── command ── descendants …
//! ```
//!
//! `docs/architecture.md` gives the reasons for this shape.

pub(crate) mod closing;
#[cfg(unix)]
mod container;
pub(crate) mod front;
#[cfg(unix)]
mod kept;
pub(crate) mod launch;
mod lease_clock;
mod ledger;
mod leftovers;
mod link;
mod lookout;
mod machine;
mod notice;
mod queue;
#[cfg(unix)]
mod relay;
mod requests;
mod service;
pub(crate) mod settle;
mod snapshot;
#[cfg(windows)]
mod solo;
#[cfg(unix)]
mod spawner;
mod start;
mod starter;
mod tree;
mod warden;
mod watch;

pub use notice::say;
use serde::{Deserialize, Serialize};
#[cfg(windows)]
use solo::kept;
use tenure_sys::fd::Pipe;

use crate::model::names::{Id, SessionName};
use crate::model::origin::Origin;
use crate::model::place::Place;
use crate::model::spec::Spec;
use crate::model::verdict::Refusal;
use crate::net::binding::Binding;
use crate::store::live::Live;
use crate::store::record_file::RecordFile;
use crate::store::services::PortHold;

/// A workload that has been authorised and given its session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub(crate) id: Id,
    pub(crate) spec: Spec,
    pub(crate) session: SessionName,
    /// The live workloads that the caller runs in, innermost first.
    pub(crate) enclosing: Vec<Live>,
    /// The session ends when this workload does.
    pub(crate) owns_session: bool,
    /// Where a service or a step belongs. Any other named task is placed by the folder that it starts in.
    pub(crate) place: Option<Place>,
    /// What a service is started from.
    pub(crate) origin: Option<Origin>,
}

/// What the caller hands to the guards besides the plan.
#[derive(Default)]
pub struct Attachments {
    pub(crate) record_file: Option<RecordFile>,
    /// Requests from the caller. Its end means that the caller has gone.
    pub(crate) control: Option<Pipe>,
    /// Takes the record once the workload has started, and again when it has ended.
    pub(crate) report: Option<Pipe>,
    pub(crate) has_reported: bool,
    pub(crate) port: Option<PortHold>,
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
}
