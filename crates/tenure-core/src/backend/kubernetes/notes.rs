//! What is noted of a workload with pods. Each step is written down before it is taken.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kubectl::Cluster;
use super::removal;
use crate::backend::container::attempt::Attempt;
use crate::backend::container::notes;
use crate::model::error::Result;
use crate::role::Role;

pub(super) type Notes = notes::Notes<ClusterStatus>;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ClusterStatus {
    /// A workload stays with the cluster and the template of its first attempt.
    pub cluster: Option<Cluster>,
    pub template: Value,
    /// The pods that may still exist.
    pub pods: Vec<PodNote>,
    /// A pod that had a command has gone, and nobody has reported the end of its processes.
    pub lacks_proof: bool,
    pub latest: Attempt,
}

impl notes::Status for ClusterStatus {
    const FOLDER: &str = "pods";
    const RELAY: Role = Role::PodRelay;

    fn latest(&mut self) -> &mut Attempt {
        &mut self.latest
    }

    fn release(notes: &Notes) -> Result<bool> {
        removal::release(notes)
    }
}

/// A pod and the Job that owns it. They have one name.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PodNote {
    pub name: String,
    /// Each is missing until the request for it is answered.
    pub uid: Option<String>,
    pub job_uid: Option<String>,
    /// It may have been sent the command. Neither init nor the node has reported that all of its processes have ended.
    pub may_run: bool,
}
