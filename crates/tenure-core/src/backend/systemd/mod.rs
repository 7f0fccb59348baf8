//! The back end for a workload with caps or a slice: a capped cgroup in a transient, delegated scope.
//!
//! ```text
//! agent.slice/tenure-ID.scope/anchor              the scope holder, which talks to systemd
//! agent.slice/tenure-ID.scope/tenure-ID           the caps
//! agent.slice/tenure-ID.scope/tenure-ID/command   the command
//! ```
//!
//! Where the caller's own cgroup can give all that was asked for, [`placement`] makes a capped cgroup there instead.

mod driver;
pub(crate) mod manager;
mod placement;
mod scope;
mod scope_holder;
pub(crate) mod slices;
mod trial;

pub(super) use self::driver::SystemdDriver;
