//! Containment by Docker or Podman. `docs/internals/containers.md` gives the reasons for this shape.
//!
//! Two more runs of this program carry the command into its container:
//!
//! ```text
//! front ── keeper ── relay ┄┄ socket ┄┄ init ── command ── descendants …
//!                          (the engine starts init as the container's first process)
//! ```
//!
//! The keeper treats the relay as the command. The relay ends when the keeper does, and init when the relay does. After
//! the relay has ended, the keeper removes the container and checks that it is gone.
//!
//! The socket needs an engine on this kernel, which is [`local`]. With any other, such as one in a VM, everything goes
//! through the container's own input and output, which is [`remote`].

mod additions;
mod background;
mod channel;
mod compose;
mod create;
mod describe;
mod driver;
mod engine;
mod forward;
mod frames;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod hooks;
pub(super) mod host_ports;
pub(super) mod init;
mod lifecycle;
mod local;
mod locate;
mod notes;
pub(super) mod relay;
mod remote;
mod removal;
mod rootless;
mod streams;

use std::path::PathBuf;

#[cfg(fuzzing)]
pub(crate) use self::compose::fuzz as compose_fuzz;
pub(super) use self::driver::DockerDriver;
use crate::model::names::Id;
use crate::store::Store;

pub(super) fn notes_folder(store: &Store, workload: &Id) -> PathBuf {
    notes::Notes::of(Some(store), workload).folder
}
