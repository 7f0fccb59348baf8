//! What the back ends share whose command runs in a container: `docker`, `kubernetes` and `exec`.
//!
//! In each, the keeper's child is a *relay* that stands for the command, and an *init* in the container runs it. Both
//! are runs of this program. A Docker container on this kernel has its engine's streams and a socket. All others have one
//! connection for everything: [`remote`] is its end on this machine, and [`inside`] the other.

pub(super) mod attempt;
pub(super) mod backend;
pub(super) mod copy;
pub(super) mod descriptors;
pub(super) mod exec_socket;
pub(super) mod inside;
pub(super) mod link;
pub(super) mod notes;
pub(super) mod own_program;
pub(super) mod protocol;
pub(super) mod relay;
pub(super) mod remote;
pub(super) mod streams;
pub(super) mod supervisor;
pub(super) mod timing;

use crate::model::caps::Limits;
use crate::plan::Plan;

/// The label that names the workload of a container, a pod or a Job.
pub(super) const WORKLOAD_LABEL: &str = "tenure.workload";
/// These apply to an image where the caller sets no cap.
pub(super) const DEFAULT_LIMITS: Limits = Limits { memory_bytes: Some(1 << 30), pids: Some(512), cpus: Some(2.0) };

impl Plan {
    /// The tightest caps of the workloads that this one is started in.
    pub(in crate::backend) fn outer_limits(&self) -> Limits {
        self.enclosing.iter().map(|outer| outer.record.containment.limits).fold(Limits::default(), Limits::tightest)
    }
}
