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

use serde::{Deserialize, Serialize};

use crate::model::names::{Id, SessionName};
use crate::model::origin::Origin;
use crate::model::place::Place;
use crate::model::spec::Spec;
use crate::model::verdict::Refusal;
use crate::net::binding::Binding;
use crate::store::live::Live;
use crate::store::record_file::RecordFile;
use crate::store::services::PortHold;
use crate::sys::fd::Pipe;

pub(crate) use notice::say;
#[cfg(windows)]
use solo::kept;

/// A workload that has been authorised and given its session.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub id: Id,
    pub spec: Spec,
    pub session: SessionName,
    /// The live workloads that the caller runs in, innermost first.
    pub enclosing: Vec<Live>,
    /// The session ends when this workload does.
    pub owns_session: bool,
    /// Where a service or a step belongs. Any other named task is placed by the folder that it starts in.
    pub place: Option<Place>,
    /// What a service is started from.
    pub origin: Option<Origin>,
}

/// What the caller hands to the guards besides the plan.
#[derive(Default)]
pub(crate) struct Attachments {
    pub record_file: Option<RecordFile>,
    /// Requests from the caller. Its end means that the caller has gone.
    pub control: Option<Pipe>,
    /// Takes the record once the workload has started, and again when it has ended.
    pub report: Option<Pipe>,
    pub has_reported: bool,
    pub port: Option<PortHold>,
    /// The services that the result is to be attributed to.
    pub bindings: Vec<Binding>,
    /// Why the command is not to run, when that is to be recorded.
    pub refusal: Option<Refusal>,
}
