//! Running an agent's later calls in the sandbox that its `serve --foreground` holds open.
//!
//! Each shell call has namespaces of its own, so a later call could neither reach that server nor see who listens. The
//! holder therefore runs the later call's `tenure` again, with the same arguments, variables and folder. Only a process
//! that is itself in such a sandbox holds one, so nothing runs outside.

mod forward;
mod holder;
mod input;

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::forward::forward;
pub use self::holder::hold;
use crate::api::caller::Caller;
use crate::api::config;
use crate::model::authority::Standing;
use crate::model::record::Exit;
use crate::model::signal::Signal;
use crate::store::held_sandbox::{HeldSandbox, Holder};
use crate::wire::Version;
use crate::workspace::place;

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

pub(super) fn is_held(caller: &Caller) -> bool {
    sandbox_of(caller).is_some_and(|sandbox| matches!(sandbox.holder(), Ok(Some(_))))
}

/// It is that of the caller's own session, whichever `--session` names. A subagent has its parent's session, and may have
/// a worktree of its own, to which its sandbox gives other rights.
fn sandbox_of(caller: &Caller) -> Option<HeldSandbox> {
    let store = caller.store().ok().filter(|store| is_possible() && super::may_write_state(Some(store)))?;
    // The calls of one agent have one policy. A person's sandboxes may have any, and one must not lead into another.
    if caller.actor.standing == Standing::Operator {
        return None;
    }
    let here = std::env::current_dir().ok()?;
    let file = config::find_project_from(&here);
    let root = place::worktree_around(&here).or(file.as_deref().and_then(Path::parent)).unwrap_or(&here);
    Some(store.held_sandbox(&caller.actor.session, root))
}
