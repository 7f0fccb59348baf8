//! Which services a call of `tenure mcp --sandbox` may restart or replace.

use crate::model::error::{Error, Result};
use crate::policy;
use crate::store::live::Live;

/// A keeper starts each generation as it started the first, with files that the agent may have edited since. So the
/// service must be under the very policy that this call has.
pub(super) fn check_restart(service: &Live) -> Result<()> {
    let Some(own) = policy::current() else { return Ok(()) };
    let why = match service.origin.as_ref().and_then(|origin| origin.policy) {
        Some(digest) if digest == own.digest() => return Ok(()),
        Some(_) => "it was started under another sandbox policy than this call has. Stop it, and start it again",
        None => "it runs outside the sandbox that this call is in. Ask the user to restart it",
    };
    Err(Error::denied(format!("cannot restart {}: {why}", service.record.title())))
}
