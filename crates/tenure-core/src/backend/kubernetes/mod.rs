//! Containment by a pod. `docs/internals/pods.md` gives the reasons for this shape.
//!
//! ```text
//! front ── keeper ── relay ┄┄ kubectl proxy ┄┄ API server ┄┄ bridge ┄┄ init ── command ── descendants …
//!                                                            └ the pod's container ──────────────────┘
//! ```
//!
//! The keeper treats the relay as the command. The relay makes the pod, and talks to its init through a *bridge*, which
//! it starts as `kubectl exec` would. A broken connection is made again, so init ends the command only once it has
//! heard no heartbeat for a while. After the relay has ended, the keeper deletes the pod and sees its container end.

mod api;
mod describe;
mod driver;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod kubectl;
mod notes;
pub(super) mod pod;
pub(super) mod proxy;
mod quantity;
pub(super) mod relay;
mod removal;
mod rights;
mod status;
mod template;
mod transport;
#[cfg_attr(not(feature = "websocket"), path = "no_websocket.rs")]
mod websocket;

use std::path::PathBuf;

pub(super) use self::driver::KubernetesDriver;
pub(super) use self::rights::try_cluster;
use crate::model::names::Id;
use crate::store::Store;

pub(super) fn notes_folder(store: &Store, workload: &Id) -> PathBuf {
    notes::Notes::of(Some(store), workload).folder
}
