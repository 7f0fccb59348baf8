//! Running an agent's later calls in the sandbox that its `serve --foreground` holds open.
//!
//! Each shell call has namespaces of its own, so a later call could neither reach that server nor see who listens. The
//! holder therefore runs the later call's `tenure` again, with the same arguments, variables and folder. Only a process
//! that is itself in such a sandbox holds one, so nothing runs outside.

mod forward;
mod holder;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub use self::forward::forward;
pub use self::holder::hold;
use crate::api::caller::{Caller, worktree};
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::store::held_sandbox::{HeldSandbox, Holder};
use crate::wire::Version;

/// The first message of a call. Each later one is a [`Signal`] for its command.
#[derive(Serialize, Deserialize)]
struct Request {
    version: Version,
    arguments: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    folder: OsString,
    has_input: bool,
    /// The caller's stdout and stderr are one file, and lines would change their order in two FIFOs.
    has_one_output: bool,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    /// The holder has opened the FIFOs. Nothing has run yet.
    Accepted,
    Refused(String),
    Ended(Exit),
}

const STOP_SIGNAL: Signal = Signal::TERM;

/// Whether a command here has any use for [`forward`] or [`hold`].
pub fn is_possible() -> bool {
    crate::sandbox::current().is_some_and(|sandbox| sandbox.ends_with_call)
}

pub(super) fn is_held_here(caller: &Caller) -> bool {
    sandbox_of(caller).is_some_and(|sandbox| matches!(sandbox.holder(), Ok(Some(Holder::Here))))
}

/// It is that of the caller's own session, whichever `--session` names. A subagent has its parent's session, and may have
/// a worktree of its own, to which its sandbox gives other rights.
fn sandbox_of(caller: &Caller) -> Option<HeldSandbox> {
    let store = caller.store().ok().filter(|store| is_possible() && super::may_write_state(Some(store)))?;
    Some(store.held_sandbox(&caller.actor.session, &worktree()))
}
