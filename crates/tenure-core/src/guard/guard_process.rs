//! What front and the keeper know of their own processes.

use tenure_sys::signals::{Inheritance, Signals};
use tenure_sys::{clock, process, procfs};

use crate::model::process::{Identity, Pid};

/// What front sets up in its own process, and the keeper inherits.
pub(super) struct GuardProcess {
    /// The process that the caller waits for.
    pub front: Identity,
    /// The signal state that the command is to start with.
    pub inheritance: Inheritance,
    pub signals: Signals,
    /// Front's parent, with `--die-with-parent`.
    pub parent: Option<Parent>,
}

pub(super) struct Parent {
    pub pid: Pid,
    /// It becomes readable once the parent has died.
    pub handle: process::Handle,
}

/// The identity of a process that front or the keeper has forked. Start times are whole clock ticks on Linux, so for as
/// long as front's own tick lasts they are all the same, and `/proc` need not be asked.
pub(super) fn identity_of_younger(front: Identity, pid: Pid) -> Option<Identity> {
    let is_same_tick = clock::STARTS_ARE_TICKS && clock::ticks() == front.start;
    if is_same_tick { Some(Identity { pid, ..front }) } else { procfs::identity(pid) }
}
