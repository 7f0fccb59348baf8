//! Containment by a Docker engine. `docs/docker.md` gives the reasons for this shape.
//!
//! Two more runs of this program carry the command into its container:
//!
//! ```text
//! front ── keeper ── relay ┄┄ socket ┄┄ init ── command ── descendants …
//!                          (the engine starts init as the container's first process)
//! ```
//!
//! The keeper treats the relay as the command. Each of the two ends when the one before it does. The keeper then
//! removes the container, and proves that.

mod additions;
mod channel;
mod compose;
mod create;
mod describe;
mod driver;
pub(crate) mod engine;
pub(super) mod init;
mod notes;
pub(super) mod relay;
mod removal;
mod streams;

pub(super) use self::driver::DockerDriver;
