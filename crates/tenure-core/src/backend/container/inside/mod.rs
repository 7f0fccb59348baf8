//! The container's side of a command that is reached through one connection: the init of a pod, of a Docker
//! container on another machine, or of an `exec`.

pub(crate) mod exec;
pub(crate) mod init;
mod ports;

use serde::{Deserialize, Serialize};

use crate::model::record::Exit;
use crate::model::verdict::Disruption;

/// How the command has ended. A pod's init leaves this as the container's termination message.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FinalReport {
    pub exit: Option<Exit>,
    pub disruption: Option<Disruption>,
}
